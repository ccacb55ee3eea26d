"""Runs commands so that none can take the terminal, flood Lull or outlive it."""

import asyncio
import fcntl
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from lull_runtime.system import kill_watcher as watcher
from lull_runtime.system.command_output import Capture, Live
from lull_runtime.system.paths import project_root
from lull_runtime.tools.types import ToolError, Workspace

_READ_BYTES = 256 * 1024
_DRAIN_SECONDS = 0.1
# The child starts with the watcher's pipe as its input and signs in itself. The pipe cannot end before it has,
# so there is no moment at which Lull's death would leave it unwatched.
_SIGN_IN = 'echo "+$$" >&0; exec "$@" {stdin}'
_UNATTENDED = {"GIT_EDITOR": "true", "GIT_TERMINAL_PROMPT": "0", "GIT_PAGER": "cat", "PAGER": "cat"}


@dataclass(frozen=True)
class CommandOutput:
    output: str  # stdout and stderr as clean text; if too long, a note and the end
    exit_code: int  # 128 + N after signal N, as shells have it; never 0 after a timeout
    signal: int | None = None
    timed_out: bool = False
    full_output_path: Path | None = None


@dataclass(frozen=True)
class Process:
    pid: int
    stdin: asyncio.StreamWriter
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader  # read it too, or the program blocks once the pipe is full
    exited: "asyncio.Future[int]"  # its status: -N after signal N, 127 if there is no such program


async def run_command(
    command: str | Sequence[str],
    workspace: Workspace,
    *,
    timeout: float | None = None,
    on_output: Callable[[str], None] | None = None,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> CommandOutput:
    """Run a string in the shell, or a sequence as it is. `env` adds to the user's environment.

    Cancelling ends all the command's processes. Raises ToolError if it cannot be started.
    """
    argv = [_shell(), "-c", "--", command] if isinstance(command, str) else list(command)
    capture = Capture(workspace)
    live = Live(on_output) if on_output else None

    def feed(data: bytes) -> None:
        capture.feed(data)
        if live:
            live.feed(data)

    try:
        environment = {**_environment(workspace.cwd), **(env or {})}
        status, timed_out = await stream(argv, workspace.cwd / (cwd or ""), feed, env=environment, timeout=timeout)
        output, path = capture.finish()
    finally:
        capture.close()
        if live:
            live.close()
    exit_code = 128 - status if status < 0 else status or (124 if timed_out else 0)
    return CommandOutput(output, exit_code, -status if status < 0 else None, timed_out, path)


async def stream(
    argv: Sequence[str],
    cwd: Path,
    feed: Callable[[bytes], None],
    *,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> tuple[int, bool]:
    """Give `feed` all that the program prints; return its status and whether it timed out.

    If `feed` raises, the program is ended and the error goes to the caller.
    """
    loop = asyncio.get_running_loop()
    child, pipe = _start(argv, cwd, env)
    exited = _reap(child)
    closed: asyncio.Future[None] = loop.create_future()
    broken: asyncio.Future[Exception] = loop.create_future()

    def read() -> bool:
        # One read a turn of the loop, so that a flood leaves time for everything else.
        try:
            if data := os.read(pipe, _READ_BYTES):
                feed(data)
                return True
            closed.set_result(None)
        except BlockingIOError:
            return False
        except Exception as error:
            broken.set_result(error)
        loop.remove_reader(pipe)
        return False

    try:
        loop.add_reader(pipe, read)
        first: list[asyncio.Future[int] | asyncio.Future[Exception]] = [exited, broken]
        done, _ = await asyncio.wait(first, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        if not done:
            await _end(child.pid)
            await asyncio.wait([exited], timeout=1)
        if not closed.done() and not broken.done():
            # A background child may hold the pipe for ever. What the command itself printed is already in it,
            # and is read even if a busy loop lets the time run out.
            await asyncio.wait([closed], timeout=_DRAIN_SECONDS)
            for _read in range(16):
                if closed.done() or broken.done() or not read():
                    break
        if broken.done():
            raise broken.result()
        return -9 if child.returncode is None else child.returncode, not done
    except BaseException:
        await _end(child.pid)
        raise
    finally:
        loop.remove_reader(pipe)
        if closed.done():
            os.close(pipe)
        else:
            threading.Thread(target=_discard, args=(pipe,), name="lull-command", daemon=True).start()


@asynccontextmanager
async def open_process(
    argv: Sequence[str], project: Path, *, cwd: Path | None = None, env: Mapping[str, str | None] | None = None
) -> AsyncIterator[Process]:
    """Start a program with a pipe for each of its streams. Raises ToolError if it cannot be started."""
    if isinstance(argv, str):
        raise ToolError(f'a program is given as a list of arguments, such as ["sh", "-c", {argv!r}]')
    loop = asyncio.get_running_loop()
    environment = {name: value for name, value in {**_environment(project), **(env or {})}.items() if value is not None}
    with ExitStack() as ours:
        with ExitStack() as theirs:
            (source, stdin), (stderr, sink) = os.pipe(), os.pipe()
            theirs.callback(os.close, source)
            theirs.callback(os.close, sink)
            to_stdin, from_stderr = ours.enter_context(open(stdin, "wb", 0)), ours.enter_context(open(stderr, "rb", 0))
            child, stdout = _start(argv, project / (cwd or ""), environment, source, sink)
        exited = _reap(child)
        try:
            readers = asyncio.StreamReader(), asyncio.StreamReader()
            for pipe, reader in zip((ours.enter_context(open(stdout, "rb", 0)), from_stderr), readers, strict=True):
                reading, _ = await loop.connect_read_pipe(partial(asyncio.StreamReaderProtocol, reader), pipe)
                ours.callback(reading.close)
            writing, flow = await loop.connect_write_pipe(asyncio.streams.FlowControlMixin, to_stdin)
            ours.callback(lambda: writing.abort() if writing.get_write_buffer_size() else writing.close())
            yield Process(child.pid, asyncio.StreamWriter(writing, flow, None, loop), *readers, exited)
        finally:
            if _sessions.holds(child.pid):
                await _end(child.pid)


def end_all() -> None:
    """End every command and whatever they left in the background. Blocks for about a second at most."""
    _sessions.end_all()


async def _end(session: int) -> None:
    # Shielded, so that a second abort cannot withdraw it.
    await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, watcher.end, {session}))


def _reap(child: "subprocess.Popen[bytes]") -> "asyncio.Future[int]":
    loop = asyncio.get_running_loop()
    exited: asyncio.Future[int] = loop.create_future()

    def reap() -> None:
        status = child.wait()
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(lambda: None if exited.done() else exited.set_result(status))
        while watcher.members({child.pid}):
            time.sleep(1)
        _sessions.forget(child.pid)

    threading.Thread(target=reap, name="lull-command", daemon=True).start()
    return exited


def _discard(pipe: int) -> None:
    """Closing the pipe instead would kill a background child at its next line of output."""
    os.set_blocking(pipe, True)
    while os.read(pipe, _READ_BYTES):
        time.sleep(0.01)
    os.close(pipe)


def _start(
    argv: Sequence[str], cwd: Path, env: Mapping[str, str] | None, stdin: int | None = None, stderr: int | None = None
) -> tuple["subprocess.Popen[bytes]", int]:
    if not argv:
        raise ToolError("the command is empty; name a program to run")
    if not os.path.isdir(cwd):
        raise ToolError(f"could not start the command: the folder {cwd} does not exist")
    try:
        pipe, sink = os.pipe()
        try:
            child = _sessions.start(argv, cwd, env, stdin, sink, sink if stderr is None else stderr)
        except BaseException:
            os.close(pipe)
            raise
        finally:
            os.close(sink)
    except OSError as error:
        hint = "; put it in a file and run that" if sum(map(len, argv)) > 100_000 else ""
        raise ToolError(f"could not start the command: {error.strerror}{hint}") from error
    except ValueError:
        raise ToolError("could not start the command: it holds a NUL or half a surrogate pair; escape it") from None
    os.set_blocking(pipe, False)
    if sys.platform == "linux":
        with suppress(OSError):  # a larger pipe takes a flood in fewer turns of the loop
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _READ_BYTES)
    return child, pipe


class _Sessions:
    """The commands that still have processes, and the watcher that ends them if Lull cannot."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ids: set[int] = set()
        self._watcher: subprocess.Popen[bytes] | None = None

    def start(
        self, argv: Sequence[str], cwd: Path, env: Mapping[str, str] | None, stdin: int | None, stdout: int, stderr: int
    ) -> "subprocess.Popen[bytes]":
        sign_in = _SIGN_IN.format(stdin="</dev/null" if stdin is None else f"<&{stdin} {stdin}<&-")
        with self._lock:
            if self._watcher is None or self._watcher.poll() is not None:
                self._dismiss()
                self._watcher = subprocess.Popen(
                    [sys.executable, "-I", "-S", watcher.__file__],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    bufsize=0,
                    cwd="/",
                    start_new_session=True,
                )
                for session in self._ids:
                    self._tell(f"+{session}\n")
            child = subprocess.Popen(
                [_shell(), "-c", sign_in, "lull", *argv],
                stdin=self._watcher.stdin,
                stdout=stdout,
                stderr=stderr,
                pass_fds=() if stdin is None else (stdin,),
                cwd=cwd,
                env=env,
                start_new_session=True,
            )
            self._ids.add(child.pid)
            return child

    def holds(self, session: int) -> bool:
        return session in self._ids

    def forget(self, session: int) -> None:
        """The system may now give this number to a stranger."""
        with self._lock:
            self._ids.discard(session)
            self._tell(f"-{session}\n")

    def end_all(self) -> None:
        with self._lock:
            watcher.end(self._ids)
            self._ids.clear()
            self._dismiss()

    def _tell(self, line: str) -> None:
        if self._watcher and self._watcher.stdin:
            with suppress(OSError):  # it was killed; the next command starts another
                self._watcher.stdin.write(line.encode())

    def _dismiss(self) -> None:
        if self._watcher and self._watcher.stdin:
            self._watcher.stdin.close()
            self._watcher.kill()
            self._watcher.wait()
        self._watcher = None


_sessions = _Sessions()


def _shell() -> str:
    return "/bin/bash" if os.path.exists("/bin/bash") else shutil.which("bash") or "/bin/sh"


def _environment(cwd: Path) -> dict[str, str]:
    """The user's environment without Lull's own virtual environment, unless that is the project's too."""
    env = {**os.environ, **_UNATTENDED}
    env.pop("__PYVENV_LAUNCHER__", None)
    own = Path(os.path.realpath(sys.prefix))
    if sys.prefix == sys.base_prefix or own.parent in (real := cwd.resolve(), project_root(real)):
        return env
    if "VIRTUAL_ENV" in env and Path(os.path.realpath(env["VIRTUAL_ENV"])) == own:
        del env["VIRTUAL_ENV"]
        env.pop("VIRTUAL_ENV_PROMPT", None)
    if "PATH" in env:
        folders = env["PATH"].split(os.pathsep)
        env["PATH"] = os.pathsep.join(folder for folder in folders if os.path.realpath(folder) != str(own / "bin"))
    return env
