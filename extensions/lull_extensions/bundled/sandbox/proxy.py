"""The HTTP proxy that is a command's only way to other hosts. It never looks inside TLS."""

import asyncio
import base64
import urllib.request
from dataclasses import dataclass
from urllib.parse import SplitResult, unquote, urlsplit

from .backend import Backend, Gatekeeper
from .connections import TcpConnection, relay
from .destinations import Destination

_CONNECT_SECONDS = 60
_DEFAULT_PORTS = {"http": 80, "https": 443}
_OWN_HEADERS = ("connection", "keep-alive", "proxy-connection", "proxy-authorization")


@dataclass(frozen=True)
class ProxyRequest:
    """The head of a request to the proxy."""

    method: str
    target: str
    version: str
    headers: list[str]  # without those that are meant for the proxy
    url: SplitResult
    destination: Destination

    @classmethod
    def parse(cls, head: bytes) -> "ProxyRequest":
        """Read `CONNECT host:port` or a request for an http URL. Raises ValueError for anything else."""
        first, *lines = head.decode("latin-1").strip("\r\n").split("\r\n")
        method, target, version = first.split(" ")
        url = urlsplit(f"https://{target}" if method == "CONNECT" else target)
        if method != "CONNECT" and url.scheme != "http":
            raise ValueError("expected CONNECT or an http:// address")
        destination = Destination.of(url.hostname or "", url.port or _DEFAULT_PORTS[url.scheme])
        headers = [line for line in lines if line.partition(":")[0].lower() not in _OWN_HEADERS]
        return cls(method, target, version, headers, url, destination)

    @property
    def is_tunnel(self) -> bool:
        """Whether the client wants a plain connection, as it does for HTTPS."""
        return self.method == "CONNECT"

    def for_server(self) -> bytes:
        """The head to send to the destination itself."""
        path = self.url.path or "/"
        if self.url.query:
            path += f"?{self.url.query}"
        return self._encode(path, [])

    def for_proxy(self, proxy: SplitResult) -> bytes:
        """The head to send to the user's own proxy."""
        if proxy.username is None:
            return self._encode(self.target, [])
        login = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
        return self._encode(self.target, [f"Proxy-Authorization: Basic {base64.b64encode(login.encode()).decode()}"])

    def _encode(self, target: str, more_headers: list[str]) -> bytes:
        lines = [f"{self.method} {target} {self.version}", *self.headers, *more_headers]
        if not self.is_tunnel:
            lines.append("Connection: close")  # the client's next request may be for another host
        return "\r\n".join([*lines, "", ""]).encode("latin-1")


class Proxy:
    """Serves the connections that commands make to the proxy's port."""

    def __init__(self, backend: Backend, gatekeeper: Gatekeeper) -> None:
        self._backend = backend
        self._gatekeeper = gatekeeper

    async def serve(self, client: TcpConnection) -> None:
        """Answer one request, or carry one tunnel."""
        try:
            request = ProxyRequest.parse(await client.reader.readuntil(b"\r\n\r\n"))
        except (ValueError, EOFError, asyncio.LimitOverrunError) as error:
            _answer(client, "400 Bad Request", f"Lull's sandbox proxy cannot read this request: {error}")
            return
        destination = request.destination
        if not await self._permits(destination, client):
            _answer(client, "403 Forbidden", f"Lull's sandbox does not allow {destination.name}")
            return
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                server = await self._open(request, client)
        except (OSError, ValueError) as error:
            cause = str(error) or "timed out"
            _answer(client, "502 Bad Gateway", f"Lull's sandbox proxy could not reach {destination.name}: {cause}")
            return
        await relay(client, server)

    async def _permits(self, destination: Destination, client: TcpConnection) -> bool:
        if destination.is_local:
            return True  # the backend judges it, like a direct connection to that port
        if self._gatekeeper.verdict(destination):
            return True
        return await self._gatekeeper.permits(destination, self._backend.client_at(client.peer_port))

    async def _open(self, request: ProxyRequest, client: TcpConnection) -> TcpConnection:
        """Connect to the destination, or to the user's proxy for it, and pass the request on."""
        destination = request.destination
        proxy = _users_proxy(request)
        if proxy:
            port = proxy.port or _DEFAULT_PORTS[proxy.scheme]
            server = TcpConnection(*await asyncio.open_connection(proxy.hostname, port, ssl=proxy.scheme == "https"))
            server.writer.write(request.for_proxy(proxy))
            return server
        if destination.is_local:
            server = await self._backend.connect_locally(destination.port)
        else:
            server = TcpConnection(*await asyncio.open_connection(destination.host, destination.port))
        if request.is_tunnel:
            client.writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        else:
            server.writer.write(request.for_server())
        return server


def _users_proxy(request: ProxyRequest) -> SplitResult | None:
    """The proxy that the user's environment names for a request. Raises ValueError if it is no HTTP proxy."""
    destination = request.destination
    proxies = urllib.request.getproxies()
    address = proxies.get(request.url.scheme) or proxies.get("all")
    if not address or destination.is_local or urllib.request.proxy_bypass(f"{destination.host}:{destination.port}"):
        return None
    proxy = urlsplit(address if "://" in address else f"http://{address}")
    if proxy.scheme not in _DEFAULT_PORTS:
        raise ValueError(f"your proxy is of the kind {proxy.scheme}, and only http and https proxies are supported")
    return proxy


def _answer(client: TcpConnection, status: str, text: str) -> None:
    body = f"{text}\n".encode()
    head = f"HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    client.writer.write(head.encode() + body)
