"""Which sessions are open in some Lull process right now, and what each is doing.

For each session that it has open, a process keeps a record in the `live` folder and holds the lock file beside it.
A record whose lock is free was left by a process that was killed. The records are hints: no session depends on one.
"""

import dataclasses
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

from lull_runtime.immutable import immutable
from lull_runtime.system.files import make_private_dir, write_whole
from lull_runtime.system.locks import is_locked, lock_descriptor

SessionStatus = Literal["waiting", "working", "idle", "closed"]

BY_URGENCY: tuple[SessionStatus, ...] = ("waiting", "working", "idle", "closed")


@immutable
class LiveSession:
    """What a process says of a session that it has open."""

    id: str
    path: str | None  # None until the session is saved
    cwd: str
    title: str
    status: SessionStatus  # "waiting" is for an answer; "closed" if the process was killed
    changed: float  # seconds since the epoch
    pid: int
    version: str  # of the Lull that runs it
    socket: str | None = None  # where a terminal can attach; only the terminal app has one
    detached: bool = False  # it has left the terminal that started it, whether or not another is attached now
    earlier_ids: list[str] = dataclasses.field(default_factory=list)  # of the sessions that its process has left


class LiveRecord:
    """This process's record of one session."""

    def __init__(self, folder: Path, name: str) -> None:
        """Take the lock. `name` must be new. Raises OSError."""
        make_private_dir(folder)
        self._path = folder / f"{name}.json"
        self._lock = os.open(_lock_path(self._path), os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        lock_descriptor(self._lock)

    def write(self, session: LiveSession) -> None:
        """Replace what the record says. Raises StorageError."""
        write_whole(self._path, json.dumps(dataclasses.asdict(session)).encode(), sync=False)

    def remove(self) -> None:
        """Delete the record, and free its lock."""
        _remove(self._path)
        os.close(self._lock)


def live_sessions(folder: Path) -> list[LiveSession]:
    """The sessions that are open, those that wait for an answer first, and else the last changed first."""
    sessions = [session for session in _read_all(folder).values() if session.status != "closed"]
    return sorted(sessions, key=lambda session: (BY_URGENCY.index(session.status), -session.changed))


def killed_sessions(folder: Path) -> list[LiveSession]:
    """The sessions whose process ended without closing them."""
    return [session for session in _read_all(folder).values() if session.status == "closed"]


def forget_killed(folder: Path, sessions: list[LiveSession]) -> None:
    """Delete the records and the sockets of some of the `killed_sessions`."""
    for path, session in _read_all(folder).items():
        if session in sessions:
            _remove(path)
            if session.socket:
                remove_socket(folder, Path(session.socket))


def remove_socket(folder: Path, socket: Path) -> None:
    """Delete a session's socket. One that is not in the `live` folder has a folder of its own, which goes too."""
    with suppress(OSError):
        if socket.is_socket():
            socket.unlink()
            if socket.parent != folder:
                socket.parent.rmdir()


def _read_all(folder: Path) -> dict[Path, LiveSession]:
    known = {field.name for field in dataclasses.fields(LiveSession)}
    sessions = {}
    for path in folder.glob("*.json"):
        # It may be gone by now, or come from a later Lull that writes other fields.
        with suppress(OSError, ValueError, TypeError, AttributeError):
            fields = {name: value for name, value in json.loads(path.read_bytes()).items() if name in known}
            if not is_locked(_lock_path(path)):
                fields["status"] = "closed"
            elif fields.get("status") not in BY_URGENCY:
                fields["status"] = "working"
            sessions[path] = LiveSession(**fields)
    return sessions


def _remove(record: Path) -> None:
    for path in (record, _lock_path(record)):
        with suppress(OSError):
            path.unlink()


def _lock_path(record: Path) -> Path:
    return record.with_suffix(".lock")
