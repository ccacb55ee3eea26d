"""HTTP connections to servers: their reuse, deadlines and failures. Redirects are never followed."""

import asyncio
import json
import os
import ssl
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import httpx

from lull_runtime import limits
from lull_runtime.config.settings import TimeoutSettings
from lull_runtime.models import AfterResponse, ErrorKind, ProviderError
from lull_runtime.providers import server_errors
from lull_runtime.providers.model_server import ModelServer, without_query
from lull_runtime.providers.network import certificate_advice, certificates, proxy_for

_ERROR_BYTES = 64_000
_SIGN_IN_BYTES = 1_000_000
_PART_BYTES = 1_000_000  # of a large request's body


class UnreachableError(ProviderError):
    """No connection to the server could be made."""


class ConnectionBrokeError(ProviderError):
    """The connection broke while the request or its answer was under way."""


class Transport:
    """Sends HTTP requests, with a pool of connections for each server."""

    def __init__(self) -> None:
        self._pools: dict[tuple[str, bytes], httpx.AsyncHTTPTransport] = {}

    async def send(
        self,
        server: ModelServer,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None,
        timeouts: TimeoutSettings,
        on_refusal: AfterResponse | None = None,
    ) -> httpx.Response:
        """POST `body`, or GET. Returns a successful response, unread, for the caller to close."""
        sent = {}
        if body is not None:
            sent["content-type"] = "application/json"
        sent.update(headers)
        with as_provider_errors(server):
            response = await self._open(server, url, server.with_credentials(sent, url, body), body, timeouts)
        if response.is_success:
            return response
        error_body = bytearray()
        with suppress(httpx.HTTPError, OSError):  # the status is enough to go on
            await _read_into(response, error_body, _ERROR_BYTES, min(timeouts.idle, 10))
        if on_refusal:
            await on_refusal(response.status_code, dict(response.headers), bytes(error_body))
        raise server_errors.from_response(response.status_code, response.headers, bytes(error_body))

    async def json(self, server: ModelServer, url: str, body: object = None, *, seconds: float) -> Any:
        """POST `body` as JSON, or GET, and return the parsed answer."""
        sent = None if body is None else json.dumps(body).encode()
        response = await self.send(server, url, {}, sent, TimeoutSettings(seconds, seconds * 1.1, seconds))
        data = bytearray()
        with as_provider_errors(server):
            await _read_into(response, data, limits.STREAM_EVENT_BYTES, seconds)
        try:
            return json.loads(data)
        except (ValueError, RecursionError):
            raise ProviderError(f"{without_query(url)} did not answer with JSON") from None

    async def exchange(
        self, url: str, headers: Mapping[str, str], body: bytes | None, seconds: float
    ) -> tuple[int, bytes]:
        """POST `body`, or GET, with no key. Returns the status and the body of the answer, be it a refusal."""
        server = ModelServer("", "openai-chat", url)  # only to name the address in errors
        data = bytearray()
        with as_provider_errors(server):
            response = await self._open(server, url, headers, body, TimeoutSettings(seconds, seconds, seconds))
            await _read_into(response, data, _SIGN_IN_BYTES, seconds)
        return response.status_code, bytes(data)

    async def aclose(self) -> None:
        """Close every connection. A later request opens a new one."""
        while self._pools:
            _, pool = self._pools.popitem()
            await pool.aclose()

    async def _open(
        self, server: ModelServer, url: str, headers: Mapping[str, str], body: bytes | None, timeouts: TimeoutSettings
    ) -> httpx.Response:
        content: bytes | AsyncIterator[bytes] | None = body
        if body is not None and len(body) > _PART_BYTES:
            content = _in_parts(body)
            headers = {**headers, "content-length": str(len(body))}
        request = httpx.Request(
            "GET" if body is None else "POST",
            url,
            headers={"user-agent": "lull", **headers},
            content=content,
            extensions={"timeout": {"connect": timeouts.connect}},
        )
        pool = await self._pool(request.url)
        try:
            async with asyncio.timeout(timeouts.headers):
                return await pool.handle_async_request(request)
        except TimeoutError:
            message = f"no answer from {server.address} in {timeouts.headers:g} s"
            if server.name:
                message += " (setting: timeouts.headers)"
            raise ProviderError(message, "transient") from None

    async def _pool(self, url: httpx.URL) -> httpx.AsyncHTTPTransport:
        origin = (url.scheme, url.netloc)
        if origin in self._pools:
            return self._pools[origin]
        verify: ssl.SSLContext | bool = False  # plain HTTP has no use for the certificates, which are slow to load
        if url.scheme == "https":
            verify = await asyncio.to_thread(certificates)
        reuse = httpx.Limits(max_connections=None, max_keepalive_connections=8, keepalive_expiry=60)
        try:
            pool = httpx.AsyncHTTPTransport(verify, limits=reuse, proxy=proxy_for(url))
        except ImportError:
            raise ProviderError("a SOCKS proxy needs the socksio package; install it beside Lull") from None
        return self._pools.setdefault(origin, pool)  # another request may have made one meanwhile


@contextmanager
def as_provider_errors(server: ModelServer) -> Iterator[None]:
    """Raise network failures as ProviderError."""
    try:
        yield
    except (httpx.LocalProtocolError, httpx.InvalidURL, UnicodeError):  # their text can quote a header
        raise ProviderError("the URL or a header holds a character that HTTP forbids; check the settings") from None
    except httpx.ProxyError as error:
        kind: ErrorKind = "invalid" if str(error).startswith("4") else "transient"
        raise UnreachableError(f"the proxy refused to reach {server.address}: {error}", kind) from None
    except (httpx.ConnectError, httpx.ConnectTimeout) as error:
        cause = "no answer in time" if isinstance(error, httpx.ConnectTimeout) else _cause(error)
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            advice = certificate_advice(cause)
            raise UnreachableError(f"the certificate of {server.address} was refused: {cause}; {advice}") from None
        raise UnreachableError(f"could not connect to {server.address}: {cause}", "transient") from None
    except (httpx.HTTPError, OSError) as error:
        raise ConnectionBrokeError(f"the connection to {server.address} broke: {_cause(error)}", "transient") from None


async def _in_parts(body: bytes) -> AsyncIterator[bytes]:
    """Yield a body in parts. In one piece, it would be copied several times, and encrypted, while keys wait."""
    for start in range(0, len(body), _PART_BYTES):
        yield body[start : start + _PART_BYTES]


def _cause(error: BaseException) -> str:
    """The innermost reason: the outer ones say little more than that something failed."""
    text = str(error) or type(error).__name__
    inner: BaseException | None = error
    for _ in range(10):
        if isinstance(inner, BaseExceptionGroup):
            inner = inner.exceptions[0]
        if isinstance(inner, ConnectionError) and inner.errno:
            return os.strerror(inner.errno).lower()
        if inner is None:
            break
        inner = inner.__cause__ or inner.__context__
    return text


async def _read_into(response: httpx.Response, data: bytearray, most: int, seconds: float) -> None:
    """Read about `most` bytes at most, and close the response. What arrived stays in `data` if reading fails."""
    try:
        async with asyncio.timeout(seconds):
            async for chunk in response.aiter_bytes():
                data += chunk
                if len(data) > most:
                    break
    finally:
        await response.aclose()
