"""The stored sessions as a client sees them: in pages, and under ids that follow a conversation into a new session."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from lull_runtime.errors import NotFoundError, SetupError
from lull_runtime.storage.session_list import SessionInfo, list_sessions
from lull_runtime.storage.store import Store
from lull_runtime.storage.voided import without_void_state
from lull_runtime.system import files
from lull_runtime.system.paths import Paths
from lull_runtime.system.plain_json import to_line

PAGE_SIZE = 100
_CURSOR = re.compile(r"(?P<modified>\d+\.\d+) (?P<file_name>.+)")


class SessionPage(NamedTuple):
    """One page of sessions, the last changed first."""

    sessions: list[SessionInfo]
    next_cursor: str | None


class _Position(NamedTuple):
    """A session's place in the order. A cursor names one, so a session that changes between pages hides no other."""

    modified: float
    file_name: str


def absolute_folder(cwd: str) -> Path:
    """The folder that a client named. Raises `SetupError` unless the path is absolute."""
    if not Path(cwd).is_absolute() or "\0" in cwd:
        raise SetupError(f'cwd must be an absolute path, not "{cwd}"')
    return Path(cwd).resolve()


class StoredSessions:
    """Lists and finds sessions on disk, and records in which session each client's id goes on."""

    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._redirects_folder = paths.data / "acp"

    def page(self, cwd: str | None, cursor: str | None) -> SessionPage:
        """The sessions of one folder, or of all, that come after `cursor`."""
        folder = Path("/") if cwd is None else absolute_folder(cwd)
        sessions = list_sessions(Store(self._paths.sessions, folder), everywhere=cwd is None)
        sessions = sorted(without_void_state(sessions, self._paths), key=_position, reverse=True)
        if cursor:
            last_seen = _parse_cursor(cursor)
            sessions = [info for info in sessions if _position(info) < last_seen]
        if len(sessions) <= PAGE_SIZE:
            return SessionPage(sessions, None)
        last = _position(sessions[PAGE_SIZE - 1])
        return SessionPage(sessions[:PAGE_SIZE], f"{last.modified!r} {last.file_name}")

    def find(self, session_id: str) -> Path:
        """The file in which the conversation with that id goes on. Raises `NotFoundError`."""
        store = Store(self._paths.sessions, Path("/"))
        path = store.find_exact(self._current_id(session_id)) or store.find_exact(session_id)
        if path is None:
            raise NotFoundError(f'no stored session has the id "{session_id}"; session/list lists them')
        return path

    def redirect(self, session_id: str, current_id: str) -> None:
        """Record that the client's `session_id` now stands for the session `current_id`."""
        if self._current_id(session_id) != current_id:
            files.write_whole(self._redirects_folder / f"{session_id}.json", to_line({"session": current_id}))

    def _current_id(self, session_id: str) -> str:
        """The session that the id was redirected to, or else the id itself."""
        if not re.fullmatch(r"[\w-]+", session_id):  # it becomes part of a path
            return session_id
        try:
            redirect = json.loads((self._redirects_folder / f"{session_id}.json").read_bytes())
            return str(redirect["session"])
        except (OSError, ValueError, LookupError, TypeError):
            return session_id


def _position(info: SessionInfo) -> _Position:
    return _Position(info.modified, info.path.name)


def _parse_cursor(cursor: str) -> _Position:
    match = _CURSOR.fullmatch(cursor)
    if match is None:
        raise SetupError("that cursor is not one that Lull gave; list again without it")
    return _Position(float(match["modified"]), match["file_name"])
