"""Splits the `lull` command in two: a launcher that the shell waits for, and the session's own process.

A shell gets its prompt back only when the process that it started ends. So for `/detach` to work, the session must
run in another process from the start. Until it detaches, the two behave as one: they share the terminal and the job,
signals to the launcher reach the session, and killing the launcher kills it too.
"""

import os
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from lull_tui.detach.messages import Goodbye, say_goodbye, wait_for_goodbye
from lull_tui.terminal.modes import SavedTerminal

ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)
# How long the session's process has to end or detach. It cannot see to that itself while it is frozen in C code.
DEADLINE_SECONDS: dict[int, int] = {signal.SIGTERM: 8, signal.SIGHUP: 15}


class Lender:
    """In the session's process, stands for whichever process has lent it a terminal: the launcher, a client or none."""

    def __init__(self, launcher: socket.socket) -> None:
        self.connection: socket.socket | None = launcher
        self.has_left_launcher = False
        threading.Thread(target=self._die_with_launcher, args=(launcher,), name="launcher", daemon=True).start()

    def leave(self, goodbye: Goodbye) -> None:
        """Let the lender return to its shell. From here on, the session belongs to no terminal and no job."""
        was_launcher = not self.has_left_launcher
        if was_launcher:
            self.has_left_launcher = True
            os.setsid()
        if self.connection:
            say_goodbye(self.connection, goodbye)
            if not was_launcher:  # the launcher's is closed by the thread that waits on it
                self.connection.close()
        self.connection = None

    def report_end(self, status: int) -> None:
        """Tell a client the exit status. The launcher gets that as any parent does."""
        if self.connection and self.has_left_launcher:
            say_goodbye(self.connection, Goodbye(status, ending=True))

    def _die_with_launcher(self, launcher: socket.socket) -> None:
        with suppress(OSError):
            launcher.recv(1)  # it never writes, so this returns when it has gone
        if not self.has_left_launcher:
            os.kill(os.getpid(), signal.SIGKILL)
        launcher.close()


def run_apart(run_session: Callable[[Lender], int]) -> Goodbye:
    """Call `run_session` in a new process, and wait until that ends or detaches. Call this before any thread starts.

    It returns in both processes: in the session's with its exit status, and in the launcher with what to tell the user.
    """
    terminal = SavedTerminal()
    launcher_end, session_end = socket.socketpair()
    # A signal between the fork and the launcher's handlers would end the launcher alone.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, ENDING_SIGNALS)
    pid = os.fork()
    if pid == 0:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        launcher_end.close()
        return Goodbye(_run_session(run_session, Lender(session_end)))

    def forward(number: int, frame: object) -> None:
        with suppress(ProcessLookupError):
            os.kill(pid, number)
        if number in DEADLINE_SECONDS and not signal.getitimer(signal.ITIMER_REAL)[0]:
            signal.alarm(DEADLINE_SECONDS[number])

    session_end.close()
    earlier_handlers = {number: signal.signal(number, forward) for number in ENDING_SIGNALS}
    earlier_handlers[signal.SIGALRM] = signal.signal(signal.SIGALRM, lambda *_: forward(signal.SIGKILL, None))
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    try:
        return wait_for_goodbye(launcher_end) or _wait_for_exit(pid, terminal)
    finally:
        signal.alarm(0)
        launcher_end.close()
        for number, handler in earlier_handlers.items():
            signal.signal(number, handler)


def _run_session(run_session: Callable[[Lender], int], lender: Lender) -> int:
    status = 1
    try:
        status = run_session(lender)
    finally:
        lender.report_end(status)
    return status


def _wait_for_exit(pid: int, terminal: SavedTerminal) -> Goodbye:
    _, wait_status = os.waitpid(pid, 0)
    terminal.restore_if_changed()
    if not os.WIFSIGNALED(wait_status):
        return Goodbye(os.WEXITSTATUS(wait_status))
    from lull_tui.own_command import own_command

    number = os.WTERMSIG(wait_status)
    error = f"the session's process was ended ({signal.strsignal(number)}); to go on: {own_command()} -c"
    return Goodbye(128 + number, errors=[error], killed_by=number)
