"""Starts a stdio server, keeps the end of its error output, and ends it in good order."""

import asyncio
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from lull import ExtensionAPI, Process

from .config import Config

_KEPT_BYTES = 16_000
_GRACE = 0.5  # seconds between the end of its input and SIGTERM
# A server gets these of the user's variables and no others, so that it never sees a model's key.
_INHERITED = re.compile(
    r"HOME|LOGNAME|USER|PATH|SHELL|TERM|TMPDIR|TZ|LANG|LC_\w+|XDG_\w+|(WAYLAND_)?DISPLAY|DOCKER_HOST"
    r"|(?i:(https?|all|no)_proxy)|SSL_CERT_(FILE|DIR)|REQUESTS_CA_BUNDLE|NODE_EXTRA_CA_CERTS"
)


class Log:
    def __init__(self) -> None:
        self._kept = b""

    def add(self, data: bytes) -> None:
        self._kept += data
        if len(self._kept) > _KEPT_BYTES:  # cut between lines, as half a secret would not be recognised
            self._kept = self._kept[self._kept.find(b"\n", -_KEPT_BYTES, -1) + 1 or -_KEPT_BYTES :]

    def __str__(self) -> str:
        return self._kept.decode(errors="replace").strip()


@asynccontextmanager
async def run_program(pi: ExtensionAPI, config: Config, log: Log) -> AsyncIterator[Process]:
    withheld = {name: None for name in os.environ if not _INHERITED.fullmatch(name)}
    cwd = pi.context.project_root / (config.cwd or "")

    async def keep_errors() -> None:
        while data := await process.stderr.read(65_536):
            log.add(data)

    async with pi.open_process(config.argv, cwd=cwd, env={**withheld, **config.env}) as process:
        keeping = asyncio.create_task(keep_errors())
        try:
            yield process
        finally:
            try:
                process.stdin.close()
                ending: list[asyncio.Future[int] | asyncio.Task[None]] = [process.exited, keeping]
                await asyncio.wait(ending, timeout=_GRACE)
            finally:
                keeping.cancel()
