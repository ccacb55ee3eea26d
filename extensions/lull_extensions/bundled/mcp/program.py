"""Starts the program of a stdio server, keeps the end of its error output, and stops it cleanly."""

import asyncio
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from lull import ExtensionAPI, Process

from .config import ServerConfig

_KEPT_BYTES = 16_000
_READ_BYTES = 65_536
_GRACE_SECONDS = 0.5  # between the end of its input and SIGTERM
# A server gets these of the user's variables and no others, so that it never sees a model's key.
_INHERITED_VARIABLES = re.compile(
    r"HOME|LOGNAME|USER|PATH|SHELL|TERM|TMPDIR|TZ|LANG|LC_\w+|XDG_\w+|(WAYLAND_)?DISPLAY|DOCKER_HOST"
    r"|(?i:(https?|all|no)_proxy)|SSL_CERT_(FILE|DIR)|REQUESTS_CA_BUNDLE|NODE_EXTRA_CA_CERTS"
)


class ErrorLog:
    """The end of a server's error output, for `/mcp log`."""

    def __init__(self) -> None:
        self._kept = b""

    def add(self, data: bytes) -> None:
        """Append output, and drop what is too old."""
        self._kept += data
        if len(self._kept) <= _KEPT_BYTES:
            return
        # Cut between lines where possible, because half a secret would not be recognised.
        line_break = self._kept.find(b"\n", -_KEPT_BYTES, -1)
        if line_break == -1:
            self._kept = self._kept[-_KEPT_BYTES:]
        else:
            self._kept = self._kept[line_break + 1 :]

    def text(self) -> str:
        """What is kept. Secrets are not hidden yet."""
        return self._kept.decode(errors="replace").strip()


@asynccontextmanager
async def start_program(pi: ExtensionAPI, config: ServerConfig, log: ErrorLog) -> AsyncIterator[Process]:
    """Run the server's program until the block ends, with its error output going to `log`."""
    withheld = {name: None for name in os.environ if not _INHERITED_VARIABLES.fullmatch(name)}
    cwd = pi.context.project_root / (config.cwd or "")
    async with pi.open_process(config.argv, cwd=cwd, env={**withheld, **config.env}) as process:
        copying = asyncio.create_task(_copy_errors(process, log))
        try:
            yield process
        finally:
            try:
                process.stdin.close()
                ending: list[asyncio.Future[int] | asyncio.Task[None]] = [process.exited, copying]
                await asyncio.wait(ending, timeout=_GRACE_SECONDS)
            finally:
                copying.cancel()


async def _copy_errors(process: Process, log: ErrorLog) -> None:
    while data := await process.stderr.read(_READ_BYTES):
        log.add(data)
