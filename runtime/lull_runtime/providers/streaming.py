"""Sends one request and yields its reply as it streams in, within the time limits."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import cast

import httpx

from lull_runtime.config.settings import TimeoutSettings
from lull_runtime.messages import AssistantMessage
from lull_runtime.models import Delta, ProviderError, Request
from lull_runtime.providers.formats import wire_format
from lull_runtime.providers.model_server import ModelServer
from lull_runtime.providers.repetition import RepetitionWatch
from lull_runtime.providers.request_encoder import RequestEncoder, to_json
from lull_runtime.providers.server_errors import NoQuotaError
from lull_runtime.providers.stream_parser import StreamParser
from lull_runtime.providers.transport import ConnectionBrokeError, Transport, as_provider_errors
from lull_runtime.system.pacing import give_way

_USAGE_WAIT = 5.0  # seconds to wait for the token counts that follow a complete reply
_CLOSE_WAIT = 0.2  # seconds to wait for the end of the response, which makes the connection reusable
_SURPLUS_CHUNKS = 3  # after this many chunks past the reply's end, the connection is given up

# A read from the network costs far more than an event does, so a fast trickle of small reads is left to pile up.
_GATHER_SECONDS = 0.03  # about one frame of the screen
_TRICKLE_READS = 50
_TRICKLE_BYTES = 16_000

# With this much at once the server is ahead of us, and reading on would starve the other tasks.
_FLOOD_BYTES = 32_000

_MESSAGES_JOINED_AT_ONCE = 10_000  # the body of a longer request is built in a thread


async def stream_reply(
    transport: Transport, encoder: RequestEncoder, timeouts: TimeoutSettings
) -> AsyncGenerator[Delta | AssistantMessage, None]:
    """Make one attempt: yield deltas and then the whole reply, or raise ProviderError."""
    server = encoder.server
    parser = wire_format(server.api).parser()
    repetition = RepetitionWatch()
    headers = encoder.all_headers()
    is_long = len(encoder.request.messages) > _MESSAGES_JOINED_AT_ONCE
    body = await asyncio.to_thread(encoder.body) if is_long else encoder.body()
    body = await _apply_before_send(encoder.request, body, headers)
    after_response = encoder.request.after_response
    received: list[bytes] | None = [] if after_response else None
    try:
        response = await transport.send(server, encoder.url(), headers, body, timeouts, on_refusal=after_response)
        del body  # it can be many megabytes, and the reply can take minutes
        async with aclosing(_ResponseReader(server, response, parser, received)) as reader:
            while await reader.wait_for_more(timeouts.idle):
                for delta in parser.take_deltas():
                    yield delta
                    if not parser.complete:
                        repetition.add(delta)
            for delta in parser.take_deltas():
                yield delta
            if after_response:
                await after_response(response.status_code, dict(response.headers), b"".join(received or ()))
            reader.raise_if_failed()
        message = parser.finish()
    except ProviderError as error:
        raise _for_the_user(server, encoder.model.id, error) from None
    for delta in parser.take_deltas():
        yield delta
    yield message


async def _apply_before_send(request: Request, body: bytes, headers: dict[str, str]) -> bytes:
    """Let extensions change the payload and the headers. Returns the body to send."""
    if request.before_send is None:
        return body
    payload = json.loads(body)
    await request.before_send(payload, headers)
    try:
        return to_json(payload)
    except (TypeError, ValueError, RecursionError) as error:
        raise ProviderError(f"an extension left a payload that is not JSON: {error}") from None


def _for_the_user(server: ModelServer, model_id: str, error: ProviderError) -> ProviderError:
    """The same error, with the provider's name and without its key."""
    message = f"{server.name}: {server.quote(str(error))}"
    if error.kind == "auth":
        message += f"; {server.key_hint}"
    elif isinstance(error, NoQuotaError) and server.rules.free_model not in (None, model_id):
        advice = f"{model_id} is not on the free tier; try --model {server.name}/{server.rules.free_model}"
        message = f"{server.name}: {advice} ({server.quote(str(error))})"
    named = ProviderError(
        message, error.kind, retry_after=error.retry_after, context_window=error.context_window, status=error.status
    )
    named._servers_words = error._servers_words
    return named


class _ResponseReader:
    """Reads a response in a task of its own, so that one network read gives one batch of deltas.

    httpx hands over each chunk of the body alone, and servers send one for each event. Parsing them one by one
    costs several times as much, so they are collected until the task has to wait.
    """

    def __init__(
        self, server: ModelServer, response: httpx.Response, parser: StreamParser, received: list[bytes] | None
    ) -> None:
        self._received = received  # gets the body, if it is a list
        self._server = server
        self._response = response
        self._parser = parser
        self._arrived = asyncio.Event()
        self._unparsed: list[bytes] = []
        self._failure: Exception | None = None  # what the parser raised
        self._reads = 0
        self._read_bytes = 0  # of the latest read
        self._read_time = 0.0
        self._task = asyncio.create_task(self._read())
        self._task.add_done_callback(lambda _: self._arrived.set())

    async def wait_for_more(self, idle_seconds: float) -> bool:
        """Wait until more has been parsed. Returns False if nothing more will come."""
        if self._task.done() or self._failure:
            return False
        seconds = idle_seconds
        if self._parser.ended:
            seconds = min(seconds, _CLOSE_WAIT)
        elif self._parser.complete:
            seconds = min(seconds, _USAGE_WAIT)
        try:
            async with asyncio.timeout(seconds):
                await self._arrived.wait()
        except TimeoutError:
            await self._end_body_here()
            if self._parser.complete or self._parser.ended:
                return False
            message = f"the reply stalled for {idle_seconds:g} s (setting: timeouts.idle)"
            raise ProviderError(message, "transient") from None
        self._arrived.clear()
        return True

    async def _end_body_here(self) -> None:
        """Stop waiting, and let the parser take in a last event that the server never terminated."""
        self._task.cancel()
        await asyncio.wait([self._task])
        self._parse(is_last=True)
        self.raise_if_failed()

    def raise_if_failed(self) -> None:
        """Raise the error that ended the reading, if one did."""
        if self._failure:
            raise self._failure
        if self._task.done() and not self._task.cancelled():
            self._task.result()

    async def aclose(self) -> None:
        """Stop reading, and close the response."""
        self._task.cancel()
        await asyncio.gather(self._task, return_exceptions=True)
        if self._response.headers.get("server") == "llama.cpp":  # it sometimes drops a connection after a stream
            await self._response.extensions["network_stream"].aclose()
        await self._response.aclose()

    async def _read(self) -> None:
        try:
            with as_provider_errors(self._server):
                await self._collect_chunks()
        except ConnectionBrokeError:
            self._parse()
            if not self._parser.complete:
                raise
        self._parse(is_last=True)

    async def _collect_chunks(self) -> None:
        response = self._response
        # httpx's decoding layers add to the cost of every event, and Lull asks for no compression.
        compressed = "content-encoding" in response.headers
        chunks = response.aiter_bytes() if compressed else cast(httpx.AsyncByteStream, response.stream)
        surplus_chunks = 0
        async for chunk in chunks:
            if self._parser.ended or self._failure:
                surplus_chunks += 1
                if surplus_chunks > _SURPLUS_CHUNKS:
                    return
                continue
            if not self._unparsed:
                await self._begin_read()
                asyncio.get_running_loop().call_soon(self._parse)
            self._unparsed.append(chunk)
            self._read_bytes += len(chunk)
            if self._read_bytes > _FLOOD_BYTES:
                await give_way()

    def _parse(self, *, is_last: bool = False) -> None:
        """Give the parser what has been collected. This also runs outside the task, so it keeps an error for later."""
        data = b"".join(self._unparsed)
        self._unparsed.clear()
        if self._failure or not (data or is_last):
            return
        if self._received is not None:
            self._received.append(data)
        try:
            self._parser.feed(data)
            if is_last:
                self._parser.end_body()
        except Exception as error:
            self._failure = error
        self._arrived.set()

    async def _begin_read(self) -> None:
        """Count one more read, and pause first if the reads have been small and close together."""
        now = time.monotonic()
        small = self._read_bytes < _TRICKLE_BYTES
        close_together = now - self._read_time < _GATHER_SECONDS / 2
        if self._reads > _TRICKLE_READS and small and close_together:
            await asyncio.sleep(_GATHER_SECONDS)
        self._reads += 1
        self._read_bytes = 0
        self._read_time = now
