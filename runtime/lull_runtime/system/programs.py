"""Runs a helper program, such as git, to its end. A session's commands go through `command_runner.py` instead."""

import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Literal, TypedDict, Unpack

from lull_runtime.errors import ProgramNotFoundError
from lull_runtime.immutable import immutable
from lull_runtime.system.supervisor import helpers


class ProgramOptions(TypedDict, total=False):
    """How to run a program."""

    cwd: str | Path | None
    env: Mapping[str, str] | None  # the whole environment; by default, Lull's own
    input: bytes
    timeout: float | None  # in seconds
    merge_stderr: bool  # send the error output to `stdout` too
    # "watched" (the default): it has no terminal, and all its processes end with the call, or if Lull dies.
    # "terminal": it may use Lull's terminal, to ask for a password say.
    # "detached": it has no terminal and may outlive Lull, as a clipboard's server must.
    mode: Literal["watched", "terminal", "detached"]
    screen: int  # with mode="terminal": it reads Lull's input and draws on this descriptor, as an editor does


@immutable
class ProgramResult:
    """How a program ended, and what it printed until then."""

    status: int  # -N after signal N
    stdout: bytes
    stderr: bytes
    timed_out: bool

    @property
    def ok(self) -> bool:
        """Whether it ended in time, with status 0."""
        return self.status == 0 and not self.timed_out


def run_program(argv: Sequence[str | Path], **options: Unpack[ProgramOptions]) -> ProgramResult:
    """Run a program and wait for it. Raises ProgramNotFoundError, or OSError if it cannot be started."""
    return _Program(argv, options).finish()


async def run_program_async(argv: Sequence[str | Path], **options: Unpack[ProgramOptions]) -> ProgramResult:
    """Like `run_program`, without blocking the event loop. Cancelling it ends the program."""
    program = _Program(argv, options)
    # Shielded, because only `finish` reaps the program and closes its files.
    finishing = asyncio.get_running_loop().run_in_executor(None, program.finish)
    try:
        return await asyncio.shield(finishing)
    except asyncio.CancelledError:
        program.end_soon()
        raise


class _Program:
    """A started program. Its streams are unnamed files, since a child that it leaves could hold a pipe open."""

    def __init__(self, argv: Sequence[str | Path], options: ProgramOptions) -> None:
        self._options = options
        self._mode = options.get("mode", "watched")
        self._timed_out = False
        words = [os.fspath(word) for word in argv]
        _require_program(words[0], options)
        with ExitStack() as files:
            stdin = files.enter_context(_unnamed_file())
            stdin.write(options.get("input", b""))
            stdin.seek(0)
            self._stdout = files.enter_context(_unnamed_file())
            self._stderr = files.enter_context(_unnamed_file())
            self._child = self._start(words, stdin.fileno())
            self._files = files.pop_all()

    def finish(self) -> ProgramResult:
        with self._files:
            self._wait()
            self._stdout.seek(0)
            self._stderr.seek(0)
            return ProgramResult(self._child.returncode, self._stdout.read(), self._stderr.read(), self._timed_out)

    def end_soon(self) -> None:
        if self._mode == "terminal":
            self._child.terminate()  # an editor gets the chance to restore the terminal
        else:
            threading.Thread(target=self._end, name="lull-program", daemon=True).start()

    def _start(self, argv: list[str], stdin: int) -> "subprocess.Popen[bytes]":
        cwd = self._options.get("cwd")
        env = self._options.get("env")
        stdout = self._stdout.fileno()
        stderr = stdout if self._options.get("merge_stderr") else self._stderr.fileno()
        if self._mode == "watched":
            return helpers.start(argv, cwd=cwd, env=env, stdin=stdin, stdout=stdout, stderr=stderr)
        if "screen" in self._options:
            stdin = 0
            stdout = stderr = self._options["screen"]
        detached = self._mode == "detached"
        return subprocess.Popen(
            argv, cwd=cwd, env=env, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=detached
        )

    def _wait(self) -> None:
        # A timer, because `Popen.wait(timeout)` polls, which adds up to 50 ms to each run.
        timer = None
        timeout = self._options.get("timeout")
        if timeout is not None:
            timer = threading.Timer(timeout, self._time_out)
            timer.daemon = True
            timer.start()
        try:
            self._child.wait()
        finally:
            if timer:
                timer.cancel()
            self._end()
            self._child.wait()
            if self._mode == "watched":
                helpers.forget(self._child.pid)

    def _time_out(self) -> None:
        self._timed_out = True
        self._end()

    def _end(self) -> None:
        if self._mode == "watched":
            helpers.end(self._child.pid)
        else:
            self._child.kill()


def _require_program(name: str, options: ProgramOptions) -> None:
    path = (options.get("env") or os.environ).get("PATH", os.defpath)
    wanted = name
    if "/" in name:
        wanted = os.path.join(options.get("cwd") or "", name)
    if shutil.which(wanted, path=path) is None:
        raise ProgramNotFoundError(name)


def _unnamed_file() -> IO[bytes]:
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        return open(os.memfd_create("lull-program"), "w+b")  # in memory, so it works on a full disk
    return tempfile.TemporaryFile()
