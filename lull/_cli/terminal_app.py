"""Shows a session in this terminal: a new process for it, or the one that it already runs in."""

import os
import shlex
import signal
from argparse import Namespace
from functools import partial
from typing import TYPE_CHECKING

from lull._cli import arguments
from lull._process.console import print_error
from lull_runtime.errors import SetupError
from lull_tui.detach.launcher import Lender, run_apart
from lull_tui.detach.messages import AttachRequest, Goodbye

if TYPE_CHECKING:
    from lull_runtime.storage.live_sessions import LiveSession

_WAYS_TO_NAME_A_SESSION = ("attach", "session", "continue_last")


def run_terminal_app(flags: Namespace, rest: list[str]) -> int:
    """Show the session that the flags ask for, then any that the user switches to. Returns the exit status."""
    arguments.current_folder()  # it raises if the folder is gone
    while True:
        goodbye = _show_session(flags, rest)
        for error in goodbye.errors:
            print_error(error)
        if goodbye.text:
            print(goodbye.text, end="", flush=True)
        if goodbye.killed_by:
            _die_by(goodbye.killed_by)
        if goodbye.attach_next is None:
            return goodbye.status
        flags, rest = arguments.parse(["--attach", goodbye.attach_next])


def _die_by(number: int) -> None:
    """End as the session's process did, so that whoever started `lull` sees one process."""
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def _show_session(flags: Namespace, rest: list[str]) -> Goodbye:
    notices: list[str] = []
    names_a_session = any(getattr(flags, name) for name in _WAYS_TO_NAME_A_SESSION)
    if names_a_session and not flags.detach:
        from lull._cli.running_sessions import session_to_attach

        running = session_to_attach(flags, notices)
        if running:
            try:
                return _attach(running, flags, rest)
            except OSError as error:
                notices.append(
                    f"That session's process does not answer ({error.strerror or error}). "
                    f"To go on with it here, first end it with: lull --stop {running.id}"
                )
    for notice in notices:  # the app shows them too, but may not get as far
        print_error(notice)
    return run_apart(partial(_run_session, flags, rest, notices))


def _run_session(flags: Namespace, rest: list[str], notices: list[str], lender: Lender) -> int:
    from lull._cli.launch import launch_terminal_app

    return launch_terminal_app(flags, rest, lender, notices)


def _attach(running: "LiveSession", flags: Namespace, rest: list[str]) -> Goodbye:
    from lull_tui.detach.client import attach

    if not os.isatty(0):
        raise SetupError("that session is running, and cannot take piped input; attach without it, and name a file")
    defaults, _ = arguments.parse([])
    changed = [name for name, value in vars(flags).items() if value != getattr(defaults, name)]
    unused = []
    if set(changed) - set(_WAYS_TO_NAME_A_SESSION):
        unused.append("This session keeps the flags that it was started with; those that you gave now do not apply.")
    # Only a session that is starting can tell an extension's flag and its value from the words of a prompt.
    if any(word.startswith(("-", "@")) for word in rest):
        unused.append(f"This was not passed on to the running session: {shlex.join(rest)}")
        rest = []
    return attach(running, AttachRequest(" ".join(rest), unused))
