"""What the sandbox of each operating system is told, and what it offers."""

import os
import socket
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from lull import LullError, Process

from .connections import TcpConnection
from .destinations import ConnectingProgram, Destination

TMP = Path("/tmp")
# On Linux commands get their own, as these hold the sockets of agents, desktops and daemons.
_REPLACED = (TMP, Path("/run"))

OpenProcess = Callable[[Sequence[str]], AbstractAsyncContextManager[Process]]


class SandboxError(LullError):
    """The sandbox cannot be used here. The message gives the cause and the cure."""


@dataclass(frozen=True)
class Layout:
    """The files as one command sees them. All others can be read and not changed."""

    temp: Path  # the commands' own temporary folder
    visible: Sequence[Path] = ()  # read-only, although they lie in a folder that the sandbox replaces, such as /tmp
    writable: Sequence[Path] = ()
    guarded: Sequence[Path] = ()  # read-only, although they lie in a writable folder
    hidden: Sequence[Path] = ()
    stand_ins: Mapping[Path, Path] = field(default_factory=dict)  # files, and the file that is shown in place of each
    reasons: Mapping[Path, str] = field(default_factory=dict)  # why a policy wants some of `guarded` read-only

    def shows(self, path: Path) -> bool:
        """Whether a path of the host's means the same file to a command on Linux."""
        return not is_replaced(path) or is_below(path, [*self.visible, *self.writable])


def is_below(path: Path, folders: Iterable[Path]) -> bool:
    """Whether the path is one of the folders, or lies in one."""
    return any(f"{path}/".startswith(f"{folder}/") for folder in folders)  # pathlib's test takes 20 times as long


def is_replaced(path: Path) -> bool:
    """Whether the path lies in a folder of which commands on Linux have their own."""
    return is_below(path, _REPLACED)


def real(path: str | Path) -> Path:
    """The path with `~` expanded and every link followed."""
    return Path(os.path.realpath(os.path.expanduser(path)))


class Gatekeeper(Protocol):
    """Decides what commands may reach."""

    def verdict(self, destination: Destination) -> bool | None:
        """Whether it may be reached; `None` if the user has to be asked."""

    async def permits(self, destination: Destination, client: ConnectingProgram | None) -> bool:
        """Decide about one connection, asking if need be."""


class Backend(Protocol):
    """A started sandbox, which all the commands of a session share."""

    name: str
    has_own_tmp: bool  # whether commands see `Layout.temp` as /tmp

    @property
    def is_alive(self) -> bool:
        """Whether it can still run commands."""

    def wrap(self, argv: Sequence[str], cwd: Path, layout: Layout) -> list[str]:
        """Return the command line that runs `argv` inside."""

    def new_socket(self, family: socket.AddressFamily) -> socket.socket:
        """Make a TCP socket in the network that commands see."""

    def keep_private(self, port: int) -> None:
        """Do not offer this port of the commands' network to the host."""

    async def connect_locally(self, port: int) -> TcpConnection:
        """Connect to a local port as a command would. Raises OSError if a command could not."""

    def client_at(self, port: int) -> ConnectingProgram | None:
        """The process inside that connects from this port, if that can be told."""

    def running(self) -> AbstractAsyncContextManager[None]:
        """Keep the local ports up to date while a command runs."""

    def closed_ports(self) -> set[int]:
        """The ports of the host's own servers that commands cannot connect to."""
