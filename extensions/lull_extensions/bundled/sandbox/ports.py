"""Joins the loopback of the sandbox's own network to the host's, port by port.

A server inside is published on the host, for the user's browser. A server on the host gets a door inside,
which passes a connection on once the user has allowed that port.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

from . import procfs
from .backend import Gatekeeper
from .connections import Handler, Listeners, TcpConnection, relay
from .destinations import LOCAL, Destination
from .procfs import Address
from .servers import NewSocket, host_socket, on_loopback

_POLL_SECONDS = 0.25
_DNS_PORT = 53  # a resolver would knock there before any command had asked for a host


class _Forwards:
    """The addresses that Lull listens on in one network, on behalf of servers in the other."""

    def __init__(self, listeners: Listeners, new_socket: NewSocket, handler_for: Callable[[Address], Handler]) -> None:
        self._listeners = listeners
        self._new_socket = new_socket
        self._handler_for = handler_for
        self.open: dict[Address, asyncio.Server] = {}

    async def update(self, wanted: set[Address]) -> None:
        for address in self.open.keys() - wanted:
            self._listeners.stop(self.open.pop(address))
        for address in wanted - self.open.keys():
            with suppress(OSError):  # that network has a server of its own there
                unbound = self._new_socket(address.family)
                self.open[address] = await self._listeners.listen(unbound, address, self._handler_for(address))


class Ports:
    """The published servers and the doors of one sandbox."""

    def __init__(self, holder: int, inside_socket: NewSocket, listeners: Listeners, gatekeeper: Gatekeeper) -> None:
        self._holder = holder
        self._inside_socket = inside_socket
        self._gatekeeper = gatekeeper
        self._published = _Forwards(listeners, host_socket, lambda address: partial(self._pass_in, address))
        self._doors = _Forwards(listeners, inside_socket, lambda address: partial(self._pass_out, address))
        self._updating = asyncio.Lock()
        self._commands = 0
        self._poller: asyncio.Task[None] | None = None
        self.private: set[int] = set()  # ports inside that are not to be published
        self.closed: set[int] = set()  # ports of the host that have no door

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Open the doors for a command, and publish what it starts for as long as any process is left inside."""
        await self._update_doors()
        self._commands += 1
        if self._poller is None or self._poller.done():
            self._poller = asyncio.create_task(self._poll())
        try:
            yield
        finally:
            self._commands -= 1
        if self._published.open or procfs.processes_beside(self._holder):
            await self._publish()

    def close(self) -> None:
        """Stop looking for servers."""
        if self._poller:
            self._poller.cancel()

    async def _poll(self) -> None:
        while self._commands or self._published.open or procfs.processes_beside(self._holder):
            await asyncio.sleep(_POLL_SECONDS)
            await self._publish()

    async def _publish(self) -> None:
        async with self._updating:
            servers = on_loopback(self._inside_socket, self._holder) - self._doors.open.keys()
            await self._published.update({address for address in servers if address.port not in self.private})

    async def _update_doors(self) -> None:
        async with self._updating:
            servers = on_loopback(host_socket, os.getpid()) - self._published.open.keys()
            ports = {address.port for address in servers} - {_DNS_PORT}
            self.closed = {port for port in ports if self._gatekeeper.verdict(Destination(LOCAL, port)) is False}
            await self._doors.update({address for address in servers if address.port in ports - self.closed})

    async def _pass_in(self, address: Address, client: TcpConnection) -> None:
        await relay(client, await TcpConnection.through(self._inside_socket(address.family), address))

    async def _pass_out(self, address: Address, client: TcpConnection) -> None:
        destination = Destination(LOCAL, address.port)
        allowed = self._gatekeeper.verdict(destination)
        if allowed or await self._gatekeeper.permits(destination, procfs.client_at(self._holder, client.peer_port)):
            await relay(client, await TcpConnection.through(host_socket(address.family), address))
