"""Carries the SDK's messages over a watched process's pipes, or over HTTP, with a limit on their size."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter

from lull import LullError, Process

from .config import Config
from .program import Log

LARGEST_MESSAGE = 32_000_000
TOO_LARGE = f"it sent a message of more than {LARGEST_MESSAGE // 1_000_000} MB"
Streams = tuple[Any, Any]


@asynccontextmanager
async def over_pipes(process: Process, log: Log, on_end: Callable[[str | None], None]) -> AsyncIterator[Streams]:
    """The SDK's own stdio transport starts the process itself, and that one would outlive a killed Lull."""
    deliver, received = anyio.create_memory_object_stream[SessionMessage](0)
    send, outgoing = anyio.create_memory_object_stream[SessionMessage](0)

    async def take(line: bytes) -> None:
        try:
            message = jsonrpc_message_adapter.validate_json(line.decode("utf-8-sig", "replace"), by_name=False)
        except ValueError:
            if (message := _repaired(line)) is None:
                log.add(b"[not a protocol message] " + line + b"\n" if line.strip() else b"")
                return
        await deliver.send(SessionMessage(message))

    async def read() -> None:
        pending, why = bytearray(), None
        with deliver, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            while why is None and (data := await process.stdout.read(262_144)):
                pending += data
                if len(pending) > LARGEST_MESSAGE:
                    why = TOO_LARGE
                elif b"\n" in data:
                    *lines, pending = pending.split(b"\n")
                    for line in lines:
                        await take(bytes(line))
            on_end(why)

    async def write() -> None:
        with outgoing:
            async for item in outgoing:
                if not process.stdin.is_closing():  # else the reader is about to see the end too
                    process.stdin.write(
                        item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n"
                    )
                    with suppress(OSError):
                        await process.stdin.drain()

    async def watch() -> None:
        await asyncio.wait([process.exited])
        await asyncio.wait([reading], timeout=0.2)
        reading.cancel()  # a child of the server keeps the pipe open
        on_end(None)

    pumps = [reading := asyncio.create_task(read()), asyncio.create_task(write()), asyncio.create_task(watch())]
    try:
        with received, send:
            yield received, send
    finally:
        for pump in pumps:
            pump.cancel()


def _repaired(line: bytes) -> Any:
    """JavaScript servers that cut a string can send half a surrogate pair, which the SDK's parser refuses."""
    if not line.lstrip().startswith(b"{"):
        return None
    try:
        text = json.dumps(json.loads(line.decode(errors="replace")), ensure_ascii=False)
        return jsonrpc_message_adapter.validate_json(text.encode(errors="replace"), by_name=False)
    except (ValueError, RecursionError):
        return None


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for data in self._stream:
            if (size := size + len(data)) > LARGEST_MESSAGE:
                raise httpx2.ReadError(TOO_LARGE)
            yield data

    async def aclose(self) -> None:
        await self._stream.aclose()


@asynccontextmanager
async def over_http(config: Config, on_status: Callable[[int], None]) -> AsyncIterator[Streams]:
    """The SDK follows a redirect only within the server's own origin, so headers reach no other host."""

    async def inspect(response: httpx2.Response) -> None:
        if response.request.method == "POST" or config.transport == "sse":
            on_status(response.status_code)
        if not response.headers.get("content-type", "").lower().startswith("text/event-stream"):
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            response.stream = _Bounded(response.stream)

    timeout = httpx2.Timeout(30, read=None)  # each request has a deadline of its own
    try:
        http = await asyncio.to_thread(  # it loads the certificates
            httpx2.AsyncClient, headers=config.headers, timeout=timeout, event_hooks={"response": [inspect]}
        )
    except (OSError, ImportError, ValueError) as error:
        raise LullError(f"the proxy or certificate variables cannot be used ({type(error).__name__})") from None
    if config.transport == "sse":
        async with sse_client(
            config.url, httpx_client_factory=lambda *_, **__: http, max_sse_event_size=LARGEST_MESSAGE
        ) as streams:
            yield streams
    else:
        async with (
            http,
            streamable_http_client(
                config.url, http_client=http, max_sse_event_size=LARGEST_MESSAGE, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams
