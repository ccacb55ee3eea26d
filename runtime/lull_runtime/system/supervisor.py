"""Starts processes and keeps track of them, so that none outlives its owner or Lull."""

import os
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from lull_runtime.system import kill_watcher
from lull_runtime.system.shell import system_shell

# The child starts with the watcher's pipe as its input and signs in itself. The pipe cannot end before it has,
# so there is no moment at which Lull's death would leave it unwatched.
_SIGN_IN = 'echo "+$$" >&0; exec "$@" {stdin}'


def _as_bytes(word: str) -> bytes:
    try:
        return os.fsencode(word)
    except UnicodeEncodeError:  # the locale, such as Latin-1, lacks one of its characters
        return word.encode("utf-8", "surrogateescape")


class ProcessSupervisor:
    """A set of running programs, with the kill watcher that ends them if Lull dies. Any thread may use it.

    Each program leads a POSIX session, whose id is the program's pid and which holds all that it starts.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._leaders: set[int] = set()
        self._watcher: subprocess.Popen[bytes] | None = None

    def start(
        self,
        argv: Sequence[str],
        *,
        cwd: str | Path | None,
        env: Mapping[str, str] | None,
        stdin: int | None,
        stdout: int,
        stderr: int,
    ) -> "subprocess.Popen[bytes]":
        """Start a program on these descriptors; with `stdin=None` its input is empty."""
        if stdin is None:
            redirection = "</dev/null"
            passed = []
        else:
            redirection = f"<&{stdin} {stdin}<&-"
            passed = [stdin]
        with self._lock:
            watcher = self._living_watcher()
            child = subprocess.Popen(
                [system_shell(), "-c", _SIGN_IN.format(stdin=redirection), "lull", *map(_as_bytes, argv)],
                stdin=watcher.stdin,
                stdout=stdout,
                stderr=stderr,
                pass_fds=passed,
                cwd=cwd,
                env=env,
                start_new_session=True,
            )
            self._leaders.add(child.pid)
            return child

    def end(self, pid: int) -> None:
        """End the program and all that it started. Blocks for about a second at most."""
        if pid in self._leaders:
            kill_watcher.end({pid})

    def forget(self, pid: int) -> None:
        """Stop tracking a program whose processes are all gone. The pid can be reused from here on."""
        with self._lock:
            self._leaders.discard(pid)
            self._tell_watcher(f"-{pid}\n")

    @property
    def has_programs(self) -> bool:
        """Whether a program, or something that one left in the background, is still running."""
        with self._lock:
            return bool(self._leaders and kill_watcher.members(self._leaders))

    @property
    def is_in_use(self) -> bool:
        """Whether `end_all` has anything to do."""
        return self._watcher is not None

    def end_all(self) -> None:
        """End every program, what they left in the background, and the watcher. Blocks for about a second at most."""
        with self._lock:
            kill_watcher.end(self._leaders)
            self._leaders.clear()
            self._stop_watcher()

    def _living_watcher(self) -> "subprocess.Popen[bytes]":
        if self._watcher is not None and self._watcher.poll() is None:
            return self._watcher
        self._stop_watcher()
        self._watcher = subprocess.Popen(
            kill_watcher.WATCHER_COMMAND,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            cwd="/",
            start_new_session=True,
        )
        for pid in self._leaders:
            self._tell_watcher(f"+{pid}\n")
        return self._watcher

    def _tell_watcher(self, line: str) -> None:
        if self._watcher and self._watcher.stdin:
            with suppress(OSError):  # it was killed; the next program starts another
                self._watcher.stdin.write(line.encode())

    def _stop_watcher(self) -> None:
        if self._watcher and self._watcher.stdin:
            self._watcher.stdin.close()
            self._watcher.kill()
            self._watcher.wait()
        self._watcher = None


# Lull's own helpers, such as git and ripgrep, end with the call that started them, so they share one watcher.
# A session's commands can linger, and belong to its `CommandRunner`.
helpers = ProcessSupervisor()
