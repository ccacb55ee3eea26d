"""The stored sessions as a client sees them: in pages, and under ids that follow a rollover."""

import json
import re
from contextlib import suppress
from pathlib import Path

from lull_runtime.errors import NotFoundError, SetupError
from lull_runtime.storage.session_list import SessionInfo, list_sessions
from lull_runtime.storage.store import Store
from lull_runtime.system import files
from lull_runtime.system.paths import Paths
from lull_runtime.system.plain_json import to_line

PAGE = 100


def folder(cwd: str) -> Path:
    if not Path(cwd).is_absolute() or "\0" in cwd:
        raise SetupError(f'cwd must be an absolute path, not "{cwd}"')
    return Path(cwd).resolve()


class Directory:
    def __init__(self, paths: Paths) -> None:
        self._sessions, self._moves = paths.sessions, paths.data / "acp"

    def page(self, cwd: str | None, cursor: str | None) -> tuple[list[SessionInfo], str | None]:
        """The cursor names a place in the order, so a session that changes between pages hides no other."""
        store = Store(self._sessions, folder(cwd) if cwd is not None else Path("/"))
        found = sorted(list_sessions(store, everywhere=cwd is None), key=_place, reverse=True)
        if cursor:
            if not (parts := re.fullmatch(r"(\d+\.\d+) (.+)", cursor)):
                raise SetupError("that cursor is not one that Lull gave; list again without it")
            found = [info for info in found if _place(info) < (float(parts[1]), parts[2])]
        return found[:PAGE], "{!r} {}".format(*_place(found[PAGE - 1])) if len(found) > PAGE else None

    def find(self, session_id: str) -> Path:
        """The file in which that conversation goes on."""
        stored = {path.stem.partition("_")[2]: path for path in Store(self._sessions, Path("/")).files(everywhere=True)}
        if path := stored.get(self.moved_to(session_id) or session_id) or stored.get(session_id):
            return path
        raise NotFoundError(f'no stored session has the id "{session_id}"; session/list lists them')

    def moved_to(self, session_id: str) -> str | None:
        with suppress(OSError, ValueError, LookupError, TypeError):
            if re.fullmatch(r"[\w-]+", session_id):
                return str(json.loads((self._moves / f"{session_id}.json").read_bytes())["session"])
        return None

    def move(self, session_id: str, current_id: str) -> None:
        if (self.moved_to(session_id) or session_id) != current_id:
            files.write_whole(self._moves / f"{session_id}.json", to_line({"session": current_id}))


def _place(info: SessionInfo) -> tuple[float, str]:
    return info.modified, info.path.name
