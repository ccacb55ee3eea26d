"""Lends this process's terminal to a session that runs in another, and waits until it is given back."""

import os
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from lull_runtime.storage.live_sessions import LiveSession
from lull_tui.detach.messages import AttachRequest, Goodbye, send_request, wait_for_goodbye
from lull_tui.own_command import own_command
from lull_tui.terminal.modes import SavedTerminal

# The terminal sends these to its own foreground job, which is this process and not the session's.
_FORWARDED_SIGNALS = (signal.SIGWINCH, signal.SIGINT, signal.SIGQUIT)
_LEAVING_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
_ANSWER_SECONDS = 2.0


class _AskedToLeaveError(Exception):
    """A signal asked this process to end. The session goes on."""

    def __init__(self, number: int) -> None:
        self.number = number


def attach(session: LiveSession, request: AttachRequest) -> Goodbye:
    """Show the session in this terminal until it ends or detaches. Raises OSError if its socket does not answer."""
    terminal = SavedTerminal()
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_ANSWER_SECONDS)
        connection.connect(session.socket or "")
        connection.settimeout(None)
        try:
            with _handling_signals(session.pid):
                _send_terminal(connection, request)
                goodbye = wait_for_goodbye(connection)
        except _AskedToLeaveError as asked:
            _ask_for_terminal_back(connection)
            goodbye = Goodbye(128 + asked.number)
    terminal.restore_if_changed()
    if goodbye is None:
        way_back = f"{own_command()} --session {session.id}"
        return Goodbye(1, errors=[f"the session's process was killed; to go on: {way_back}"])
    return goodbye


def _send_terminal(connection: socket.socket, request: AttachRequest) -> None:
    try:
        # A descriptor of its own can be non-blocking, so that a stalled terminal cannot hold the session up.
        output = os.open(os.ttyname(1), os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
    except PermissionError:  # after `su`, the terminal belongs to another user
        output = os.dup(1)
    try:
        send_request(connection, request, [0, output])
    finally:
        os.close(output)


def _ask_for_terminal_back(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_WR)
        connection.settimeout(_ANSWER_SECONDS)
        wait_for_goodbye(connection)


@contextmanager
def _handling_signals(session_pid: int) -> Iterator[None]:
    def forward(number: int, frame: object) -> None:
        with suppress(OSError):
            os.killpg(session_pid, number)  # the group, as it may have an editor open

    def leave(number: int, frame: object) -> None:
        raise _AskedToLeaveError(number)

    handlers = dict.fromkeys(_FORWARDED_SIGNALS, forward) | dict.fromkeys(_LEAVING_SIGNALS, leave)
    earlier_handlers = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        yield
    finally:
        for number, handler in earlier_handlers.items():
            signal.signal(number, handler)
