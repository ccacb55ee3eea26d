"""Notices the files that someone else changed after the model saw them."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from lull_runtime.agent.current_session import CurrentSession
from lull_runtime.errors import LullError
from lull_runtime.messages import AssistantMessage, Message
from lull_runtime.system.safe_text import escape_name
from lull_runtime.system.user_files import Stamp, stamp
from lull_runtime.tools.paths import resolve_path
from lull_runtime.tools.types import Workspace

_FILE_TOOLS = ("read", "edit", "write")
_NAMES_SHOWN = 20
_FILES_IN_A_GLANCE = 20
_FILES_CHECKED_ON_RESUME = 500  # the first request waits for this


class OutsideEdits:
    """Compares the files that the model has seen with how its last tool calls left them.

    What changes while those calls run is taken for the model's own doing.
    """

    def __init__(self, cwd: Path, current: CurrentSession) -> None:
        self._cwd = cwd
        self._current = current
        self._workspace: Workspace | None = None  # a new one means that another session was opened
        self._stamps: dict[Path, Stamp | None] = {}  # None for a file that is gone
        self._changed: dict[Path, None] = {}  # not told yet, in order

    @contextmanager
    def own_changes(self, *, read_only: bool) -> Iterator[None]:
        """Stand around the model's tool calls. With `read_only` ones no change can be mistaken, so a glance will do."""
        self._look(latest=_FILES_IN_A_GLANCE if read_only else None)
        try:
            yield
        finally:
            seen = self._current.workspace.seen
            if read_only:
                self._stamps |= {path: seen[path].stamp for path in seen.keys() - self._stamps.keys()}
            else:
                self._stamps = {path: _stamp_of(path) for path in seen}
            self._changed = {path: None for path in self._changed if not self._is_as_seen(path)}

    def take_note(self, *, look: bool) -> str:
        """Name, once, each file that has changed. Without `look`, only those noticed before the last tool calls."""
        if look:
            self._look()
        names = [self._name(path) for path in self._changed]
        self._changed = {}
        if not names:
            return ""
        if len(names) > _NAMES_SHOWN:
            names[_NAMES_SHOWN:] = [f"and {len(names) - _NAMES_SHOWN} more"]
        return (
            f"Changed by the user or another program since you last read them: {', '.join(names)}. "
            "Read them again before you rely on them, and keep those changes."
        )

    def _look(self, latest: int | None = None) -> None:
        """Note which files have changed: of all that the model has seen, or of the `latest` ones."""
        workspace = self._current.workspace
        if workspace is not self._workspace:
            self._workspace = workspace
            self._stamps = {}
            self._changed = dict.fromkeys(self._changed_while_closed())
        paths = list(self._stamps)
        for path in paths[-latest:] if latest else paths:
            now = _stamp_of(path)
            if now == self._stamps[path]:
                continue
            self._stamps[path] = now
            if path in workspace.seen and not self._is_as_seen(path):
                self._changed[path] = None

    def _is_as_seen(self, path: Path) -> bool:
        seen = self._current.workspace.seen.get(path)
        try:
            status = os.stat(path)
            if seen is None or status.st_size != seen.stamp.size or not path.is_file():
                return False
            return seen.matches(status, b"" if seen.digest is None else path.read_bytes())
        except OSError:
            return False

    def _changed_while_closed(self) -> Iterator[Path]:
        """The files that the history's latest calls name, and that were written after its last entry."""
        history = self._current.history
        names = _latest_file_names(history.messages)
        if not names:
            return
        closed_at = self._current.log.get(history.sources[-1]).data.get("timestamp")
        for written in names:
            with suppress(LullError, OSError, ValueError):
                modified = os.path.getmtime(os.path.join(self._cwd, os.path.expanduser(written)))
                if modified > datetime.fromisoformat(str(closed_at)).timestamp():
                    yield resolve_path(self._cwd, written)

    def _name(self, path: Path) -> str:
        name = escape_name(str(path.relative_to(self._cwd) if path.is_relative_to(self._cwd) else path))
        return name if os.path.exists(path) else f"{name} (deleted)"


def _latest_file_names(messages: Sequence[Message]) -> list[str]:
    """The paths of the latest calls of the file tools, as written, the oldest first."""
    names: dict[str, None] = {}
    for message in reversed(messages):
        if len(names) >= _FILES_CHECKED_ON_RESUME:
            break
        if isinstance(message, AssistantMessage):
            for call in reversed(message.calls):
                if call.name in _FILE_TOOLS:
                    names[str(call.arguments.get("path"))] = None
    return list(reversed(names))


def _stamp_of(path: Path) -> Stamp | None:
    try:
        return stamp(os.stat(path))
    except OSError:
        return None
