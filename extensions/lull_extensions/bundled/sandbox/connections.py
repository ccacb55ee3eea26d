"""Accepts TCP connections and passes their bytes on."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from dataclasses import dataclass

_BLOCK = 256 * 1024
_BACKLOG = 512


@dataclass(frozen=True)
class TcpConnection:
    """Both directions of a TCP connection."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    @classmethod
    async def through(cls, unconnected: socket.socket, address: tuple[str, int]) -> "TcpConnection":
        """Connect a socket, which may belong to another network than Lull's."""
        try:
            unconnected.setblocking(False)
            await asyncio.get_running_loop().sock_connect(unconnected, address)
            return cls(*await asyncio.open_connection(sock=unconnected))
        except BaseException:
            unconnected.close()
            raise

    @property
    def peer_port(self) -> int:
        """The port of the other end; 0 if it has already gone."""
        peer = self.writer.get_extra_info("peername")
        return int(peer[1]) if peer else 0

    def close(self) -> None:
        """Close it once what was written has been sent."""
        self.writer.close()


Handler = Callable[[TcpConnection], Awaitable[None]]


class Listeners:
    """Listening sockets and the connections that they have accepted, which all end together."""

    def __init__(self) -> None:
        self._servers: set[asyncio.Server] = set()
        self._handlers: set[asyncio.Task[None]] = set()

    async def listen(self, unbound: socket.socket, address: tuple[str, int], handle: Handler) -> asyncio.Server:
        """Give each connection to `handle`, and close it afterwards. Raises OSError if the address is taken."""

        async def serve(connection: TcpConnection) -> None:
            # Either end may go away at any time, and the other learns of it from the closed connection.
            with closing(connection), suppress(OSError):
                await handle(connection)

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            task = asyncio.create_task(serve(TcpConnection(reader, writer)))
            self._handlers.add(task)
            task.add_done_callback(self._handlers.discard)

        try:
            unbound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            unbound.bind(address)
            server = await asyncio.start_server(accept, sock=unbound, backlog=_BACKLOG)
        except BaseException:
            unbound.close()
            raise
        self._servers.add(server)
        return server

    def stop(self, server: asyncio.Server) -> None:
        """Free one address. Its open connections go on."""
        self._servers.discard(server)
        server.close()

    def close(self) -> None:
        """Free every address and end every connection."""
        for server in list(self._servers):
            self.stop(server)
        for task in self._handlers:
            task.cancel()


async def relay(client: TcpConnection, server: TcpConnection) -> None:
    """Copy bytes both ways until both ends have finished, and then close `server`."""
    with closing(server):
        await asyncio.gather(_copy(client, server), _copy(server, client))


async def _copy(source: TcpConnection, target: TcpConnection) -> None:
    try:
        while data := await source.reader.read(_BLOCK):
            target.writer.write(data)
            await target.writer.drain()
        if target.writer.can_write_eof():
            target.writer.write_eof()
        else:
            target.close()
    except OSError:
        source.close()
        target.close()
