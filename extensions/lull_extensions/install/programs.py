"""Runs git, installers and trial loads, so that none of their processes outlives the command."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from lull_runtime.errors import SetupError


def run_program(
    command: Sequence[str | Path],
    cwd: Path,
    *,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    may_ask: bool = False,
) -> tuple[int | None, str]:
    """Its exit status, `None` if the time ran out, and the end of its output. With `may_ask` it keeps the terminal."""
    with tempfile.TemporaryFile() as output:
        try:
            child = subprocess.Popen(
                command,
                cwd=cwd,
                env={**os.environ, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=not may_ask,
            )
        except FileNotFoundError:
            raise SetupError(f"{command[0]} is needed for that and is not on PATH; install it") from None
        try:
            status: int | None = child.wait(timeout)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            with suppress(OSError):
                child.kill() if may_ask else os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        output.seek(max(0, output.seek(0, os.SEEK_END) - 20_000))
        return status, output.read().decode("utf-8", "replace")
