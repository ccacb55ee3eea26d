"""`--attach` and `--stop`, and `-c` or `--session` for a session that runs detached: finds the process that has it."""

import os
import signal
import time
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from lull import __version__
from lull._process.console import DONE, print_error, print_line
from lull_runtime.errors import LullError, NotFoundError, SetupError
from lull_runtime.storage.live_sessions import LiveSession, forget_killed, killed_sessions, live_sessions
from lull_runtime.system.paths import Paths
from lull_tui.own_command import own_command

_STOP_SECONDS = 15.0  # extensions get several seconds to shut down
_POLL_SECONDS = 0.02


def session_to_attach(flags: Namespace, notices: list[str]) -> LiveSession | None:
    """The running session that the flags name, if this Lull can attach to it.

    Otherwise `flags` are left to open the stored session, and `notices` get a line that says why, where that is news.
    """
    folder = Paths.locate().live
    if flags.attach:
        running = _named_now_or_earlier(flags.attach, live_sessions(folder))
        flags.session = running.id if running else flags.attach
    else:
        running = _stored_as_chosen(flags, [one for one in live_sessions(folder) if one.detached])
    if running is None:
        _tell_why_not_running(flags, folder, notices)
        return None
    if running.socket is None:
        raise SetupError(f"that session belongs to a script or an editor (process {running.pid}), and has no screen")
    if running.version != __version__:
        notices.append(
            f"That session runs in Lull {running.version}, and this is {__version__}, which cannot attach to it. "
            f"To go on with it here, first end it with: {own_command()} --stop {running.id}"
        )
        return None
    return running


def stop_session(name: str) -> int:
    """End a running session as quitting would, with its commands. Returns the exit status."""
    folder = Paths.locate().live
    running = _named_now_or_earlier(name, live_sessions(folder))
    if running is None:
        _find_stored(name)  # it raises if there is no such session at all
        print_line("That session is not running.")
        return DONE
    if running.socket is None:
        raise SetupError(f"that session belongs to a script or an editor (process {running.pid}); end it there")

    def has_ended() -> bool:
        return all(session.pid != running.pid for session in live_sessions(folder))

    if not _signal_and_wait(running.pid, signal.SIGTERM, has_ended):
        print_error(f"the session did not end within {_STOP_SECONDS:g} s, so its process was killed")
        if not _signal_and_wait(running.pid, signal.SIGKILL, has_ended):
            raise LullError(f"process {running.pid} does not end, even when killed")
        forget_killed(folder, [session for session in killed_sessions(folder) if session.id == running.id])
    print_line(f"Stopped. To resume: {own_command()} --session {running.id}" if running.path else "Stopped.")
    return DONE


def _signal_and_wait(pid: int, number: int, has_ended: Callable[[], bool]) -> bool:
    try:
        os.kill(pid, number)
    except OSError as error:
        if not has_ended():
            raise LullError(f"could not signal the session's process {pid}: {error.strerror}") from None
    deadline = time.monotonic() + _STOP_SECONDS
    while not has_ended() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return has_ended()


def _named(name: str, sessions: list[LiveSession]) -> LiveSession | None:
    """The session with that path, that id, or an id that starts so."""
    name = name.strip()
    path = os.path.realpath(os.path.expanduser(name))
    found = [session for session in sessions if session.path == path or (name and session.id.startswith(name))]
    if len(found) > 1:
        raise SetupError(f'{len(found)} running sessions have an id that starts with "{name}"; give more of it')
    return found[0] if found else None


def _named_now_or_earlier(name: str, sessions: list[LiveSession]) -> LiveSession | None:
    """Like `_named`. The id that `--detach` printed also finds a process that has gone on in a new session."""
    name = name.strip()
    successors = [one for one in sessions if one.detached and any(old.startswith(name) for old in one.earlier_ids)]
    running = _named(name, sessions)
    if running is None and name and len(successors) == 1:
        return successors[0]
    return running


def _stored_as_chosen(flags: Namespace, sessions: list[LiveSession]) -> LiveSession | None:
    """The one of `sessions` that `--session` or `-c` would open."""
    if not sessions:
        return None
    if flags.session:
        return _named(flags.session, sessions)
    from lull_runtime.storage.store import Store

    last = Store(Paths.locate().sessions, Path.cwd()).last()
    return _named(str(last), sessions) if last else None


def _tell_why_not_running(flags: Namespace, folder: Path, notices: list[str]) -> None:
    killed = None
    with suppress(SetupError):  # it was killed more than once
        killed = _stored_as_chosen(flags, [one for one in killed_sessions(folder) if one.detached])
    if killed:
        forget_killed(folder, [killed])
        notices.append("The process of this detached session has ended unexpectedly. This is the stored session.")
    elif flags.attach:
        _find_stored(flags.attach)
        notices.append("This session was not running, so it was opened as stored.")


def _find_stored(name: str) -> Path:
    from lull_runtime.storage.store import Store

    try:
        return Store(Paths.locate().sessions, Path.cwd()).find(name)
    except NotFoundError as error:
        raise SetupError(str(error)) from None
