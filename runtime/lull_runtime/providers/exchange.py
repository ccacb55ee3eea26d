"""One attempt at a request: send it, and yield the reply as it streams in."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING, cast

from lull_runtime.config.settings import TimeoutSettings
from lull_runtime.messages import AssistantMessage
from lull_runtime.models import Delta, ProviderError, Request
from lull_runtime.providers.formats import FORMATS
from lull_runtime.providers.request_encoder import to_json
from lull_runtime.providers.server import Server
from lull_runtime.providers.stream_parser import Reply
from lull_runtime.providers.transport import BrokenError, Transport, translated
from lull_runtime.system.pacing import give_way

if TYPE_CHECKING:
    import httpx

_USAGE_WAIT = 5.0  # seconds, for the figures that follow a whole reply
_CLOSE_WAIT = 0.2  # for the end of the response, which makes the connection reusable
_GATHER = 0.012  # for a fast trickle to pile up: a read costs far more than an event does
_TRICKLE_READS, _TRICKLE_BYTES = 50, 2_000
_FLOOD_BYTES = 16_000  # in one read: the server is ahead of us, and the next read would not wait


async def exchange(
    transport: Transport, server: Server, request: Request, timeouts: TimeoutSettings
) -> AsyncGenerator[Delta | AssistantMessage, None]:
    encoder_type, reply_type = FORMATS[server.api]
    encoder, reply = encoder_type(server, request), reply_type()
    body, headers = encoder.body(), {"accept": "text/event-stream", **encoder.headers()}
    if request.before_send:
        payload = json.loads(body)
        await request.before_send(payload, headers)
        try:
            body = to_json(payload)
        except (TypeError, ValueError, RecursionError) as error:
            raise ProviderError(f"an extension left a payload that is not JSON: {error}") from None
    try:
        response = await transport.send(server, server.url(encoder.path()), headers, body, timeouts)
        del body
        # The reader has its own task, so that all events of one network read are in before any delta goes out.
        arrived = asyncio.Event()
        reader = asyncio.create_task(_read(server, response, reply, arrived))
        reader.add_done_callback(lambda _: arrived.set())
        try:
            while not reader.done():
                patience = _CLOSE_WAIT if reply.ended else _USAGE_WAIT if reply.complete else timeouts.idle
                try:
                    async with asyncio.timeout(min(patience, timeouts.idle)):
                        await arrived.wait()
                except TimeoutError:
                    if reply.complete or reply.ended:
                        break
                    stalled = f"the reply stalled for {timeouts.idle:g} s (setting: timeouts.idle)"
                    raise ProviderError(stalled, "transient") from None
                arrived.clear()
                for delta in reply.deltas():
                    yield delta
            for delta in reply.deltas():
                yield delta
            if reader.done():
                reader.result()
        finally:
            reader.cancel()
            await asyncio.gather(reader, return_exceptions=True)
            await response.aclose()
        message = reply.finish()
    except ProviderError as error:
        hint = f"; {server.key_hint}" if error.kind == "auth" else ""
        words = f"{server.name}: {server.quote(str(error))}{hint}"
        raise ProviderError(
            words, error.kind, retry_after=error.retry_after, context_window=error.context_window
        ) from None
    for delta in reply.deltas():
        yield delta
    yield message


async def _read(server: Server, response: "httpx.Response", reply: Reply, arrived: asyncio.Event) -> None:
    reusable = response.headers.get("server") != "llama.cpp"  # it sometimes drops a connection after a stream
    # The decoding layers add to the cost of every event, and Lull asks for no compression.
    plain = "content-encoding" not in response.headers
    chunks = cast("httpx.AsyncByteStream", response.stream) if plain else response.aiter_bytes()
    reads, size, last_read, surplus = 0, 0, 0.0, 0
    try:
        with translated(server):
            async for chunk in chunks:
                if reply.ended:
                    if (surplus := surplus + 1) > 3:
                        return
                    continue
                if not arrived.is_set():
                    now = time.monotonic()
                    if reads > _TRICKLE_READS and size < _TRICKLE_BYTES and now - last_read < _GATHER / 2:
                        await asyncio.sleep(_GATHER)
                    reads, size, last_read = reads + 1, 0, now
                size += len(chunk)
                reply.feed(chunk)
                arrived.set()
                if reply.ended and not reusable:
                    return
                if len(chunk) > _FLOOD_BYTES and not reply.ended:
                    await give_way()
    except BrokenError:
        if not reply.complete:
            raise
