"""The sandbox on macOS: a Seatbelt profile for each command.

There is no private network, so commands share the host's loopback, less the ports that had a server at the start.
"""

import re
import socket
from collections.abc import Iterable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path

from lull import run_program_async

from .backend import Gatekeeper, Layout
from .connections import TcpConnection
from .destinations import LOCAL, ConnectingProgram, Destination

CURE = "macOS did not apply the profile, as happens inside another sandbox"
_SANDBOX_EXEC = "/usr/bin/sandbox-exec"
_LISTENER = re.compile(r"^tcp\S*\s+\d+\s+\d+\s+\S+\.(\d+)\s+\S+\s+LISTEN", re.MULTILINE)
_DEVICES = r'(regex #"^/dev/(null|zero|tty|ptmx|ttys[0-9]+|fd/[0-9]+|dtracehelper)$")'


class Seatbelt:
    """Runs commands under `sandbox-exec`."""

    name = "Seatbelt"
    has_own_tmp = False
    is_alive = True

    def __init__(self, host_ports: set[int], gatekeeper: Gatekeeper) -> None:
        self._host_ports = host_ports
        self._gatekeeper = gatekeeper

    @classmethod
    async def start(cls, gatekeeper: Gatekeeper) -> "Seatbelt":
        """Note which ports belong to the host's servers."""
        listing = await run_program_async(["/usr/sbin/netstat", "-an", "-p", "tcp"])
        ports = {int(port) for port in _LISTENER.findall(listing.stdout.decode(errors="replace"))}
        return cls(ports, gatekeeper)

    def wrap(self, argv: Sequence[str], cwd: Path, layout: Layout) -> list[str]:
        """Return the command line that runs `argv` inside."""
        return [_SANDBOX_EXEC, "-p", profile(layout, self.closed_ports()), *argv]

    def new_socket(self, family: socket.AddressFamily) -> socket.socket:
        """Make a socket in the host's network, which commands share."""
        return socket.socket(family)

    def keep_private(self, port: int) -> None:
        """Do nothing: every port is the host's too."""

    async def connect_locally(self, port: int) -> TcpConnection:
        """Connect to a local port, unless it is closed to commands."""
        if port in self.closed_ports():
            raise PermissionError(f"the sandbox does not allow {LOCAL}:{port}")
        return await TcpConnection.through(socket.socket(), ("127.0.0.1", port))

    def client_at(self, port: int) -> ConnectingProgram | None:
        """Return `None`: macOS has no quick way to tell."""
        return None

    def running(self) -> AbstractAsyncContextManager[None]:
        """Do nothing: servers need no publishing."""
        return nullcontext()

    def closed_ports(self) -> set[int]:
        """The ports of the host's servers that the user has not allowed."""
        return {port for port in self._host_ports if not self._gatekeeper.verdict(Destination(LOCAL, port))}


def profile(layout: Layout, closed_ports: Iterable[int]) -> str:
    """Write a layout in Seatbelt's language, in which the last rule that matches wins."""
    rules = [
        "(version 1)",
        "(allow default)",
        # Each of these would have another process act for the command.
        "(deny appleevent-send lsopen job-creation)",
        '(deny mach-lookup (global-name "com.apple.SecurityServer"))',
        "(deny signal)",
        "(allow signal (target same-sandbox))",
        "(deny file-write*)",
        f"(allow file-write* {_DEVICES})",
        "(deny network-outbound)",
        '(allow network-outbound (remote ip "localhost:*"))',
        f"(allow network-outbound (remote unix-socket {_subpath(layout.temp)}))",
    ]
    rules += [f'(deny network-outbound (remote ip "localhost:{port}"))' for port in sorted(closed_ports)]
    rules += [f"(allow file-write* {_subpath(path)})" for path in [layout.temp, *layout.writable]]
    rules += [f"(deny file-write* {_subpath(path)})" for path in layout.guarded]
    rules += [f"(deny file-read-data file-write* {_subpath(path)})" for path in layout.hidden]
    return "\n".join(rules)


def _subpath(path: Path) -> str:
    escaped = str(path).replace("\\", "\\\\").replace('"', '\\"')
    return f'(subpath "{escaped}")'
