"""Connects a running program's pipes to the event loop, so that it can neither block Lull nor flood it."""

import asyncio
import fcntl
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import Any

from lull_runtime.errors import ToolError
from lull_runtime.immutable import immutable
from lull_runtime.system import kill_watcher
from lull_runtime.system.environment import command_environment
from lull_runtime.system.supervisor import ProcessSupervisor, helpers

_READ_BYTES = 64 * 1024  # a larger block would be new memory from the system each time, which is slow to touch
_TURN_SECONDS = 0.001  # of reading, in one turn of the loop
_FLOOD_BYTES = 256 * 1024
_FLOOD_PIPE_BYTES = 1024 * 1024
_REFILL_SECONDS = 0.001
_DRAIN_SECONDS = 0.1
_DRAIN_READS = 64
_BEFORE_FIRST_LOOK_SECONDS = 0.03  # a look goes through all processes, and would hold up the next request


@immutable
class Ending:
    """How a program ended."""

    status: int  # -N after signal N
    timed_out: bool


@immutable
class Process:
    """A running program, with a pipe for each of its streams."""

    pid: int
    stdin: asyncio.StreamWriter
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader  # read it too, or the program blocks once the pipe is full
    exited: "asyncio.Future[int]"  # its status: -N after signal N, 127 if there is no such program


async def stream(
    argv: Sequence[str],
    cwd: Path,
    feed: Callable[[bytes], None],
    *,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    supervisor: ProcessSupervisor = helpers,
) -> Ending:
    """Run a program and give `feed` all that it prints, as it comes. Raises ToolError if it cannot be started.

    If `feed` raises, the program is ended and the error goes to the caller.
    """
    child, pipe = _start(supervisor, argv, cwd, env)
    exited = _reap(supervisor, child)
    reader = _PipeReader(pipe, feed)
    try:
        first: list[asyncio.Future[Any]] = [exited, reader.failed]
        done, _ = await asyncio.wait(first, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        timed_out = not done
        if timed_out:
            await _end(supervisor, child.pid)
            await asyncio.wait([exited], timeout=1)
        await reader.drain()
        if child.returncode is None:
            return Ending(-signal.SIGKILL, timed_out)
        return Ending(child.returncode, timed_out)
    except BaseException:
        await _end(supervisor, child.pid)
        raise
    finally:
        reader.close()


class _PipeReader:
    """Reads a pipe for a moment in each turn of the loop, so that a flood leaves time for everything else.

    A flood gets a larger pipe, and time to refill it: waking for each write would cost more than the reading.
    """

    def __init__(self, pipe: int, feed: Callable[[bytes], None]) -> None:
        self._pipe = pipe
        self._feed = feed
        self._loop = asyncio.get_running_loop()
        self._at_end: asyncio.Future[None] = self._loop.create_future()
        self.failed: asyncio.Future[Exception] = self._loop.create_future()  # holds what `feed` raised
        self._total = 0
        self._has_grown = False
        self._refilling: asyncio.TimerHandle | None = None
        self._listen()

    async def drain(self) -> None:
        """Take in the rest of an ended program's output, and raise what `feed` raised."""
        if self._is_reading():
            # A background child may hold the pipe for ever. What the command itself printed is already in it,
            # and is read even if a busy loop lets the time run out.
            await asyncio.wait([self._at_end], timeout=_DRAIN_SECONDS)
            for _ in range(_DRAIN_READS):
                if not self._is_reading() or not self._read():
                    break
        if self.failed.done():
            raise self.failed.result()

    def close(self) -> None:
        if self._refilling:
            self._refilling.cancel()
        self._loop.remove_reader(self._pipe)
        if self._at_end.done():
            os.close(self._pipe)
        else:
            # Closing the pipe now would kill a background child at its next line of output.
            threading.Thread(target=self._discard_rest, name="lull-command", daemon=True).start()

    def _is_reading(self) -> bool:
        return not self._at_end.done() and not self.failed.done()

    def _listen(self) -> None:
        self._loop.add_reader(self._pipe, self._read_for_a_turn)

    def _read_for_a_turn(self) -> None:
        deadline = time.monotonic() + _TURN_SECONDS
        while self._read() == _READ_BYTES:
            if time.monotonic() > deadline:
                return
        if self._has_grown and self._is_reading():
            self._loop.remove_reader(self._pipe)
            self._refilling = self._loop.call_later(_REFILL_SECONDS, self._listen)

    def _read(self) -> int:
        """Pass on one block. Returns its size, or 0 if there was none."""
        try:
            data = os.read(self._pipe, _READ_BYTES)
            if data:
                self._count(len(data))
                self._feed(data)
                return len(data)
            self._at_end.set_result(None)
        except BlockingIOError:
            return 0
        except Exception as error:
            self.failed.set_result(error)
        self._loop.remove_reader(self._pipe)
        return 0

    def _count(self, size: int) -> None:
        was_flood = self._total > _FLOOD_BYTES
        self._total += size
        if sys.platform == "linux" and self._total > _FLOOD_BYTES and not was_flood:
            with suppress(OSError):  # the user's pipes have used up their allowance
                fcntl.fcntl(self._pipe, fcntl.F_SETPIPE_SZ, _FLOOD_PIPE_BYTES)
                self._has_grown = True

    def _discard_rest(self) -> None:
        os.set_blocking(self._pipe, True)
        while os.read(self._pipe, _READ_BYTES):
            time.sleep(0.01)
        os.close(self._pipe)


@asynccontextmanager
async def open_process(
    argv: Sequence[str], project: Path, *, cwd: Path | None = None, env: Mapping[str, str | None] | None = None
) -> AsyncIterator[Process]:
    """Start a program to talk to, which ends with the block. Raises ToolError if it cannot be started."""
    if isinstance(argv, str):
        raise ToolError(f'a program is given as a list of arguments, such as ["sh", "-c", {argv!r}]')
    environment = command_environment(project, env)
    with ExitStack() as our_ends:
        with ExitStack() as its_ends:
            its_stdin, our_stdin = os.pipe()
            its_ends.callback(os.close, its_stdin)
            stdin = our_ends.enter_context(FileIO(our_stdin, "w"))
            our_stderr, its_stderr = os.pipe()
            its_ends.callback(os.close, its_stderr)
            stderr = our_ends.enter_context(FileIO(our_stderr))
            child, our_stdout = _start(helpers, argv, project / (cwd or ""), environment, its_stdin, its_stderr)
        exited = _reap(helpers, child)
        try:
            stdout = our_ends.enter_context(FileIO(our_stdout))
            yield Process(
                pid=child.pid,
                stdout=await _connect_reader(stdout, our_ends),
                stderr=await _connect_reader(stderr, our_ends),
                stdin=await _connect_writer(stdin, our_ends),
                exited=exited,
            )
        finally:
            await _end(helpers, child.pid)


async def _connect_reader(pipe: FileIO, cleanup: ExitStack) -> asyncio.StreamReader:
    reader = asyncio.StreamReader()
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), pipe
    )
    cleanup.callback(transport.close)
    return reader


async def _connect_writer(pipe: FileIO, cleanup: ExitStack) -> asyncio.StreamWriter:
    loop = asyncio.get_running_loop()
    transport, protocol = await loop.connect_write_pipe(asyncio.streams.FlowControlMixin, pipe)

    def close() -> None:
        if transport.get_write_buffer_size():
            transport.abort()  # `close` would wait for a reader that is gone
        else:
            transport.close()

    cleanup.callback(close)
    return asyncio.StreamWriter(transport, protocol, None, loop)


def end_all() -> None:
    """End the helper programs that still run, as the process exits. Blocks for about a second at most."""
    helpers.end_all()


async def _end(supervisor: ProcessSupervisor, pid: int) -> None:
    # Shielded, so that a second abort cannot withdraw it.
    await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, supervisor.end, pid))


def _reap(supervisor: ProcessSupervisor, child: "subprocess.Popen[bytes]") -> "asyncio.Future[int]":
    """Wait in a thread for the program's status, and then for the last process that it left."""
    loop = asyncio.get_running_loop()
    exited: asyncio.Future[int] = loop.create_future()

    def announce(status: int) -> None:
        if not exited.done():
            exited.set_result(status)

    def reap() -> None:
        status = child.wait()
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(announce, status)
        time.sleep(_BEFORE_FIRST_LOOK_SECONDS)
        while kill_watcher.members({child.pid}):
            time.sleep(1)
        supervisor.forget(child.pid)

    threading.Thread(target=reap, name="lull-command", daemon=True).start()
    return exited


def _start(
    supervisor: ProcessSupervisor,
    argv: Sequence[str],
    cwd: Path,
    env: Mapping[str, str] | None,
    stdin: int | None = None,
    stderr: int | None = None,
) -> tuple["subprocess.Popen[bytes]", int]:
    """Start a program. Returns it and the pipe that carries its output, and its errors unless `stderr` is given."""
    if not argv:
        raise ToolError("the command is empty; name a program to run")
    if not os.path.isdir(cwd):
        raise ToolError(f"could not start the command: the folder {cwd} does not exist")
    try:
        pipe, stdout = os.pipe()
        if stderr is None:
            stderr = stdout
        try:
            child = supervisor.start(argv, cwd=cwd, env=env, stdin=stdin, stdout=stdout, stderr=stderr)
        except BaseException:
            os.close(pipe)
            raise
        finally:
            os.close(stdout)
    except OSError as error:
        message = f"could not start the command: {error.strerror}"
        if sum(map(len, argv)) > 100_000:
            message += "; put it in a file and run that"
        raise ToolError(message) from error
    except ValueError:
        raise ToolError("could not start the command: it holds a NUL or half a surrogate pair; escape it") from None
    os.set_blocking(pipe, False)
    return child, pipe
