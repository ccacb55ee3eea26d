"""Carries the SDK's messages over a watched process's pipes, or over HTTP, with a limit on their size."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp_types import JSONRPCMessage, jsonrpc_message_adapter

from lull import LullError, Process, format_size

from .config import ServerConfig
from .program import ErrorLog

MAX_MESSAGE_BYTES = 32_000_000
_TOO_LARGE = f"it sent a message of more than {format_size(MAX_MESSAGE_BYTES)}"
_READ_BYTES = 262_144
_DRAIN_SECONDS = 0.2

Streams = tuple[Any, Any]  # the SDK's pair: messages from the server, and messages to it


@asynccontextmanager
async def over_pipes(process: Process, log: ErrorLog, on_end: Callable[[str | None], None]) -> AsyncIterator[Streams]:
    """A transport over the process's stdin and stdout. `on_end` is called when it ends, with the reason if known.

    The SDK's own stdio transport starts the process itself, and that process would outlive a killed Lull.
    """
    to_sdk, incoming = anyio.create_memory_object_stream[SessionMessage](0)
    outgoing, from_sdk = anyio.create_memory_object_stream[SessionMessage](0)

    async def read() -> None:
        with to_sdk, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            reason = await _read_messages(process, to_sdk, log)
            on_end(reason)

    async def watch_for_exit() -> None:
        await asyncio.wait([process.exited])
        await asyncio.wait([reading], timeout=_DRAIN_SECONDS)
        reading.cancel()  # a child of the server may keep the pipe open
        on_end(None)

    reading = asyncio.create_task(read())
    writing = asyncio.create_task(_write_messages(process, from_sdk))
    watching = asyncio.create_task(watch_for_exit())
    try:
        with incoming, outgoing:
            yield incoming, outgoing
    finally:
        reading.cancel()
        writing.cancel()
        watching.cancel()


async def _read_messages(process: Process, to_sdk: MemoryObjectSendStream[SessionMessage], log: ErrorLog) -> str | None:
    """Pass on each line of output as a message. Returns why it stopped early, or `None` at the end of the output."""
    pending = bytearray()
    while data := await process.stdout.read(_READ_BYTES):
        pending += data
        if len(pending) > MAX_MESSAGE_BYTES:
            return _TOO_LARGE
        if b"\n" not in data:
            continue
        lines = pending.split(b"\n")
        pending = lines.pop()
        for line in lines:
            message = _parse_message(bytes(line))
            if message is not None:
                await to_sdk.send(SessionMessage(message))
            elif line.strip():
                log.add(b"[not a protocol message] " + line + b"\n")
    return None


async def _write_messages(process: Process, from_sdk: MemoryObjectReceiveStream[SessionMessage]) -> None:
    with from_sdk:
        async for item in from_sdk:
            if process.stdin.is_closing():
                continue  # the reader is about to see the end too
            line = item.message.model_dump_json(by_alias=True, exclude_unset=True)
            process.stdin.write(line.encode() + b"\n")
            with suppress(OSError):
                await process.stdin.drain()


def _parse_message(line: bytes) -> JSONRPCMessage | None:
    text = line.decode("utf-8-sig", "replace")
    with suppress(ValueError):
        return jsonrpc_message_adapter.validate_json(text, by_name=False)
    if not text.lstrip().startswith("{"):
        return None
    # JavaScript servers that cut a string can send half a surrogate pair, which the SDK's parser refuses.
    try:
        repaired = json.dumps(json.loads(text), ensure_ascii=False).encode(errors="replace")
        return jsonrpc_message_adapter.validate_json(repaired, by_name=False)
    except (ValueError, RecursionError):
        return None


class _LimitedBody(httpx2.AsyncByteStream):
    """A response body that fails once it is larger than a message may be."""

    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for data in self._stream:
            size += len(data)
            if size > MAX_MESSAGE_BYTES:
                raise httpx2.ReadError(_TOO_LARGE)
            yield data

    async def aclose(self) -> None:
        await self._stream.aclose()


@asynccontextmanager
async def over_http(
    config: ServerConfig, auth: httpx2.Auth | None, on_status: Callable[[int], None]
) -> AsyncIterator[Streams]:
    """A transport over streamable HTTP or SSE. `on_status` is given the status of each answer to a message.

    The SDK follows a redirect only within the server's own origin, so headers reach no other host.
    """

    async def on_response(response: httpx2.Response) -> None:
        if response.request.method == "POST" or config.transport == "sse":
            on_status(response.status_code)
        content_type = response.headers.get("content-type", "").lower()
        if not content_type.startswith("text/event-stream"):  # the SDK limits each event of a stream
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            response.stream = _LimitedBody(response.stream)

    timeout = httpx2.Timeout(30, read=None)  # each request has a deadline of its own
    try:
        http = await asyncio.to_thread(  # it loads the certificates
            httpx2.AsyncClient,
            headers=config.headers,
            auth=auth,
            timeout=timeout,
            event_hooks={"response": [on_response]},
        )
    except (OSError, ImportError, ValueError) as error:
        raise LullError(f"the proxy or certificate variables cannot be used ({type(error).__name__})") from None

    def give_client(*args: object, **options: object) -> httpx2.AsyncClient:
        return http

    if config.transport == "sse":
        transport = sse_client(config.url, httpx_client_factory=give_client, max_sse_event_size=MAX_MESSAGE_BYTES)
        async with transport as streams:  # it closes the client
            yield streams
    else:
        transport = streamable_http_client(
            config.url, http_client=http, max_sse_event_size=MAX_MESSAGE_BYTES, keep_open_on_network_error=True
        )
        async with http, transport as streams:
            yield streams
