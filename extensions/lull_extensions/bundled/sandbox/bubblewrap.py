"""The sandbox on Linux: one network and process space for the session, and fresh mounts for each command.

The mounts are fresh because replacing a file, as editors and git do, drops a mount that covered it.
"""

import asyncio
import json
import os
import shutil
import socket
import stat
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing
from pathlib import Path

from lull import Process, one_line

from . import procfs
from .backend import Gatekeeper, Layout, OpenProcess, SandboxError, is_below, real
from .connections import Listeners, TcpConnection
from .destinations import ConnectingProgram
from .ports import Ports

_HOLDER = Path(__file__).with_name("holder.py")
_HOLDER_SECONDS = 5
_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_CONTAINER_MARKS = ("/.dockerenv", "/run/.containerenv")


class Bubblewrap:
    """Runs commands in the namespaces of a holder process."""

    name = "bubblewrap"
    has_own_tmp = True

    def __init__(
        self, holder: Process, pid: int, line: socket.socket, listeners: Listeners, gatekeeper: Gatekeeper
    ) -> None:
        self._holder = holder
        self._pid = pid
        self._line = line
        # Found once: a command's own PATH may name a folder that commands can write to.
        self._nsenter = _find("nsenter", "util-linux")
        self._bwrap = _find("bwrap", "bubblewrap")
        self.ports = Ports(pid, self.new_socket, listeners, gatekeeper)

    @property
    def is_alive(self) -> bool:
        """Whether the holder still runs."""
        return not self._holder.exited.done()

    def wrap(self, argv: Sequence[str], cwd: Path, layout: Layout) -> list[str]:
        """Return the command line that runs `argv` inside."""
        enter = [self._nsenter, "-t", str(self._pid), "-U", "-n", "-p", "-i", "-m", "--preserve-credentials"]
        # No --new-session: Lull finds a command's processes by their session.
        confine = [self._bwrap, "--unshare-user", "--cap-drop", "ALL", *_mounts(layout), "--chdir", str(cwd)]
        return [*enter, *confine, "--", *argv]

    def new_socket(self, family: socket.AddressFamily) -> socket.socket:
        """Have the holder make a socket in its network."""
        self._line.send(bytes([family]))
        _, descriptors, _, _ = socket.recv_fds(self._line, 1, 1)
        if not descriptors:
            raise OSError("the sandbox could not make a socket")
        os.set_inheritable(descriptors[0], False)
        return socket.socket(fileno=descriptors[0])

    def keep_private(self, port: int) -> None:
        """Do not publish this port on the host."""
        self.ports.private.add(port)

    async def connect_locally(self, port: int) -> TcpConnection:
        """Connect to a server inside, or to the door of one outside."""
        return await TcpConnection.through(self.new_socket(socket.AF_INET), ("127.0.0.1", port))

    def client_at(self, port: int) -> ConnectingProgram | None:
        """The process inside that connects from this port."""
        return procfs.client_at(self._pid, port)

    def running(self) -> AbstractAsyncContextManager[None]:
        """Keep the doors and the published servers up to date while a command runs."""
        return self.ports.running()

    def closed_ports(self) -> set[int]:
        """The ports of the host's servers that have no door."""
        return self.ports.closed


@asynccontextmanager
async def open_bubblewrap(
    open_process: OpenProcess, folder: Path, listeners: Listeners, gatekeeper: Gatekeeper
) -> AsyncIterator[Bubblewrap]:
    """Start a holder. Every process inside ends with the block. Raises SandboxError."""
    address = folder / "holder"
    spaces = ["--unshare-user", "--unshare-net", "--unshare-pid", "--unshare-ipc", "--as-pid-1"]
    mounts = ["--dev-bind", "/", "/", "--proc", "/proc"]
    program = [sys.executable, "-I", "-S", str(_HOLDER), str(address)]
    argv = [_find("bwrap", "bubblewrap"), *spaces, *mounts, "--clearenv", "--info-fd", "1", "--", *program]
    address.unlink(missing_ok=True)
    with socket.create_server(str(address), family=socket.AF_UNIX) as server:
        async with open_process(argv) as holder:
            # Closed first, which ends the holder at once. As a first process it would ignore SIGTERM.
            with await _accept(server, holder) as line:
                address.unlink()
                info = json.loads(await holder.stdout.readuntil(b"}"))
                sandbox = Bubblewrap(holder, info["child-pid"], line, listeners, gatekeeper)
                with closing(sandbox.ports):
                    yield sandbox


def cure() -> str:
    """What to do on this machine when bubblewrap is installed and does not work."""
    if any(os.path.exists(mark) for mark in _CONTAINER_MARKS):
        return "this container forbids it; if the container is protection enough, use --permissions all"
    if _APPARMOR_SWITCH.exists() and _APPARMOR_SWITCH.read_text().strip() == "1":
        return "AppArmor restricts it; load the profile bwrap-userns-restrict from the package apparmor-profiles"
    return "it needs bubblewrap 0.5 or later, and user namespaces (see sysctl user.max_user_namespaces)"


async def _accept(server: socket.socket, holder: Process) -> socket.socket:
    """Wait for the holder's connection. `loop.sock_accept` would log an error if it was cancelled just as that came."""
    loop = asyncio.get_running_loop()
    connected_or_ended = asyncio.Event()
    holder.exited.add_done_callback(lambda _: connected_or_ended.set())
    loop.add_reader(server, connected_or_ended.set)
    try:
        await connected_or_ended.wait()
    finally:
        loop.remove_reader(server)
    if holder.exited.done():
        said = one_line((await holder.stderr.read()).decode(errors="replace"), 200)
        raise SandboxError(f"bubblewrap does not start ({said or 'it says nothing'}): {cure()}")
    line, _ = server.accept()
    line.settimeout(_HOLDER_SECONDS)
    return line


def _find(program: str, package: str) -> str:
    path = shutil.which(program)
    if path is None:
        raise SandboxError(f"{program} is missing: install the package {package}")
    return path


def _mounts(layout: Layout) -> list[str]:
    """Each mount covers those before it."""
    mounts = ["--ro-bind", "/", "/", "--dev", "/dev", "--bind", "/proc", "/proc"]
    if os.geteuid() == 0:  # root owns the kernel's settings, and needs no capability to change them
        for path in ("/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus"):
            mounts += ["--ro-bind-try", path, path]
    mounts += ["--tmpfs", "/run", "--bind", str(layout.temp), "/tmp"]
    options = dict.fromkeys(layout.visible, "--ro-bind")
    options |= dict.fromkeys(layout.writable, "--bind")
    options |= dict.fromkeys(layout.guarded, "--ro-bind")
    for place in sorted(options):  # outer folders first
        mounts += [options[place], str(place), str(place)]
    for hidden in [*layout.hidden, *_reachable_sockets(layout)]:
        if hidden.is_dir():
            mounts += ["--perms", "0000", "--tmpfs", str(hidden), "--remount-ro", str(hidden)]
        else:
            mounts += ["--ro-bind", "/dev/null", str(hidden)]  # a device on such a mount gives "Permission denied"
    for original, stand_in in layout.stand_ins.items():
        mounts += ["--ro-bind", str(stand_in), str(original)]
    return mounts


def _reachable_sockets(layout: Layout) -> list[Path]:
    """The sockets of the host's servers that commands would see. A read-only mount does not stop a connection."""
    found = set()
    for named in procfs.unix_servers():
        path = real(named)
        is_covered = is_below(path, [*layout.hidden, Path("/dev")])
        if layout.shows(path) and not is_covered and os.path.exists(path) and _is_within_reach(path):
            found.add(path)
    return sorted(found)


def _is_within_reach(path: Path) -> bool:
    """Inside, root cannot enter another user's private folder, not even to mount something there."""
    if os.geteuid() != 0:
        return True
    folders = [parent.stat() for parent in path.parents]
    return all(folder.st_uid == 0 or folder.st_mode & stat.S_IXOTH for folder in folders)
