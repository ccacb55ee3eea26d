"""Starts this machine's sandbox, and proves that it holds before any command relies on it."""

import asyncio
import os
import select
import socket
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from pathlib import Path

from lull import ProgramNotFoundError, one_line, run_program_async

from . import bubblewrap, seatbelt
from .backend import Backend, Gatekeeper, Layout, OpenProcess, SandboxError, is_replaced, real
from .connections import Listeners
from .destinations import ConnectingProgram, Destination
from .folder import SessionFolder

_SECONDS = 30
# The last step must work, or the failures of the first two would prove nothing.
_SCRIPT = '(: >"$1"); (: <>"/dev/tcp/127.0.0.1/$2") && exit 3; : >"$3"'


class _AllowNothing:
    """The gatekeeper of a sandbox that is only probed."""

    def verdict(self, destination: Destination) -> bool:
        return False

    async def permits(self, destination: Destination, client: ConnectingProgram | None) -> bool:
        return False


@asynccontextmanager
async def open_backend(
    open_process: OpenProcess, folder: SessionFolder, listeners: Listeners, gatekeeper: Gatekeeper
) -> AsyncIterator[Backend]:
    """Start the sandbox of this system and probe it. Raises SandboxError if it cannot be relied on."""
    async with AsyncExitStack() as stack:
        backend: Backend
        try:
            async with asyncio.timeout(_SECONDS):
                with socket.create_server(("127.0.0.1", 0)) as listener:
                    if sys.platform == "linux":
                        opening = bubblewrap.open_bubblewrap(open_process, folder.path, listeners, gatekeeper)
                        backend = await stack.enter_async_context(opening)
                        cure = bubblewrap.cure()
                    elif sys.platform == "darwin":
                        backend = await seatbelt.Seatbelt.start(gatekeeper)
                        cure = seatbelt.CURE
                    else:
                        raise SandboxError(f"there is none for {sys.platform}")
                    failure = await _probe(backend, folder, listener)
        except (ProgramNotFoundError, OSError) as error:
            raise SandboxError(f"it could not be started: {str(error) or 'it took too long'}") from error
        if failure:
            raise SandboxError(f"{backend.name} failed its probe ({failure}): {cure}")
        yield backend


async def check(open_process: OpenProcess) -> str:
    """Start a sandbox just to probe it, and return its name. Raises SandboxError."""
    with closing(SessionFolder()) as folder, closing(Listeners()) as listeners:
        async with open_backend(open_process, folder, listeners, _AllowNothing()) as backend:
            return backend.name


async def _probe(backend: Backend, folder: SessionFolder, listener: socket.socket) -> str | None:
    """Try to write outside and to connect to the listener. Returns what went wrong, if anything."""
    with tempfile.TemporaryDirectory(prefix="lull-", dir=_outside_folder(folder.path)) as scratch:
        outside = real(scratch)
        inside = outside / "inside"
        inside.mkdir()
        layout = Layout(folder.temp, visible=[outside] if is_replaced(outside) else [], writable=[inside])
        port = listener.getsockname()[1]
        argv = ["bash", "-c", _SCRIPT, "probe", str(outside / "written"), str(port), str(inside / "written")]
        result = await run_program_async(backend.wrap(argv, inside, layout), cwd=inside)
        if (outside / "written").exists():
            return "a command could write outside"
        if select.select([listener], [], [], 0)[0]:
            return "a command could connect to a server outside"
        if not result.ok or not (inside / "written").exists():
            return one_line(result.stderr.decode(errors="replace"), 200) or "a command could not run"
    return None


def _outside_folder(fallback: Path) -> Path:
    """A folder that only the sandbox keeps a command from writing to; if possible not in /tmp, which it replaces."""
    return Path("/var/tmp") if os.access("/var/tmp", os.W_OK) else fallback
