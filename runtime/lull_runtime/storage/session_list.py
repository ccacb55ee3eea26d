"""Lists and searches sessions. A small summary is kept beside each file, so a listing need not read them."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from lull_runtime.errors import LullError
from lull_runtime.immutable import immutable
from lull_runtime.messages import AssistantMessage, Json, UserMessage
from lull_runtime.storage.entries import Entry
from lull_runtime.storage.live_sessions import LiveSession, SessionStatus
from lull_runtime.storage.log import SessionLog
from lull_runtime.storage.store import Store, side_file
from lull_runtime.system import files
from lull_runtime.system.pacing import freeing
from lull_runtime.system.plain_json import strings, to_line

_PROMPT_CHARS = 300


@immutable
class SessionInfo:
    """What a list of sessions shows of one."""

    path: Path
    modified: float  # seconds since the epoch
    id: str = ""
    name: str | None = None
    cwd: str = ""
    first_prompt: str = ""
    messages: int = 0
    parent: str | None = None  # the file that it was forked or copied from
    state: dict[str, Json] | None = None  # projections, by extension and namespace
    error: str | None = None  # why the file cannot be opened
    status: SessionStatus = "closed"  # what the process that has it open is doing

    @property
    def check_result(self) -> str:
        """Whether the last work passed its `--until` check or goal, in a few words. Empty if it had none."""
        last_check = (self.state or {}).get("until", {}).get("last_check")
        if self.status == "working" or not isinstance(last_check, dict) or not last_check.get("text"):
            return ""
        return "check passed" if last_check.get("passed") else "check not passed"


class _FileStamp(NamedTuple):
    """Saved with a summary, to tell whether the session has changed since."""

    size: int
    modified_ns: int


def list_sessions(store: Store, *, everywhere: bool = False) -> list[SessionInfo]:
    """List this project's sessions, or all, the last changed first."""
    found = []
    for path in store.files(everywhere=everywhere):
        with suppress(OSError):  # deleted meanwhile
            found.append(_info(store, path))
    return found


def with_running(
    sessions: Iterable[SessionInfo], running: Sequence[LiveSession], *, add_unlisted: bool = False
) -> list[SessionInfo]:
    """Give each session its status. `add_unlisted` adds the running ones that are not saved, or of other folders."""
    unlisted = {session.id: session for session in running}
    listed = []
    for session in sessions:
        live = unlisted.pop(session.id, None)
        listed.append(replace(session, status=live.status if live else "closed"))
    if add_unlisted:
        for live in unlisted.values():
            path = Path(live.path or "")
            listed.append(SessionInfo(path, live.changed, live.id, None, live.cwd, live.title, status=live.status))
    return listed


def save_summary(log: SessionLog, path: Path) -> None:
    """Save the summary of a session whose file is up to date, so that the next listing need not read it."""
    with suppress(OSError):
        _save(path, _stamp(path), _summarise(log))


def containing(sessions: Iterable[SessionInfo], text: str) -> Iterator[SessionInfo]:
    """Yield the sessions whose name or messages hold `text`, in any letter case. It reads their files: use a thread."""
    wanted = text.casefold()
    for session in sessions:
        if wanted in (session.name or "").casefold() or _file_contains(session.path, wanted):
            yield session


def _file_contains(path: Path, wanted: str) -> bool:
    # Parsing is slow, so only the lines that hold the longest plain word of the text are parsed.
    word = max(re.findall(r"[a-z0-9]+", wanted), key=len, default="").encode()
    try:
        with path.open("rb") as file:
            return any(word in line.lower() and _line_contains(line, wanted) for line in file)
    except OSError:
        return False


def _line_contains(line: bytes, wanted: str) -> bool:
    try:
        message = Entry(json.loads(line)).message
    except (ValueError, KeyError, TypeError, RecursionError):
        return False
    if message is None:
        return False
    texts = [message.text]
    if isinstance(message, AssistantMessage):
        texts += strings([call.arguments for call in message.calls])
    return any(wanted in text.casefold() for text in texts)


def _info(store: Store, path: Path) -> SessionInfo:
    stamp = _stamp(path)
    modified = stamp.modified_ns / 1e9
    with suppress(OSError, ValueError, TypeError):
        saved_stamp, summary = json.loads(side_file(path, "summary").read_bytes())
        if _FileStamp(*saved_stamp) == stamp:
            return SessionInfo(path, modified, **summary)
    try:
        log = store.read(path)
    except LullError as error:
        return SessionInfo(path, modified, error=str(error))
    summary = _summarise(log)
    entries = log.entries
    del log
    for _ in freeing(entries):
        pass
    _save(path, stamp, summary)
    return SessionInfo(path, modified, **summary)


def _stamp(path: Path) -> _FileStamp:
    status = path.stat()
    return _FileStamp(status.st_size, status.st_mtime_ns)


def _save(path: Path, stamp: _FileStamp, summary: Json) -> None:
    with suppress(LullError, OSError):  # it only saves time
        files.write_whole(side_file(path, "summary"), to_line([list(stamp), summary]), sync=False)


def _summarise(log: SessionLog) -> Json:
    """The fields of `SessionInfo` that come from the file's contents."""
    projections: dict[str, Json] = {}
    for (extension, namespace), data in log.states.items():
        if "projection" in data:
            projections.setdefault(extension, {})[namespace] = data["projection"]
    parent = log.header.get("parentSession")
    return {
        "id": log.id,
        "name": log.name,
        "cwd": str(log.header.get("cwd", "")),
        "first_prompt": _first_prompt(log.entries)[:_PROMPT_CHARS],
        "messages": log.message_count,
        "parent": str(parent) if parent else None,
        "state": projections,
    }


def _first_prompt(entries: list[Entry]) -> str:
    for entry in entries:
        if entry.role == "user" and isinstance(entry.message, UserMessage):
            return entry.message.text
    return ""
