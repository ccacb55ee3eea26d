"""Lists and searches sessions. A small summary is kept beside each file, so a listing need not read them."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lull_runtime.errors import LullError
from lull_runtime.messages import Json, UserMessage
from lull_runtime.storage.entries import Entry
from lull_runtime.storage.log import SessionLog
from lull_runtime.storage.store import Store, side_file
from lull_runtime.system import files
from lull_runtime.system.plain_json import strings, to_line


@dataclass(frozen=True)
class SessionInfo:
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


def list_sessions(store: Store, *, everywhere: bool = False) -> list[SessionInfo]:
    """The last changed first."""
    found = []
    for path in store.files(everywhere=everywhere):
        with suppress(OSError):  # deleted meanwhile
            found.append(_info(store, path))
    return found


def save_summary(log: SessionLog, path: Path, stamp: list[int] | None = None) -> Json:
    prompts = (entry.message for entry in log.entries if isinstance(entry.message, UserMessage))
    state: dict[str, Json] = {}
    for (extension, namespace), data in log.states.items():
        if "projection" in data:
            state.setdefault(extension, {})[namespace] = data["projection"]
    summary = {
        "id": log.id,
        "name": log.name,
        "cwd": str(log.header.get("cwd", "")),
        "first_prompt": next((prompt.text[:300] for prompt in prompts), ""),
        "messages": sum(entry.type in ("message", "custom_message") for entry in log.entries),
        "parent": str(log.header.get("parentSession") or "") or None,
        "state": state,
    }
    with suppress(LullError, OSError):  # it only saves time
        files.write_whole(side_file(path, "summary"), to_line([stamp or _stamp(path), summary]), sync=False)
    return summary


def containing(sessions: Iterable[SessionInfo], text: str) -> Iterator[SessionInfo]:
    """The sessions whose name or messages hold `text`, in any letter case. It reads their files: use a thread."""
    wanted = text.casefold()
    # Only lines that hold its longest plain word are parsed.
    word = max(re.findall(r"[a-z0-9]+", wanted), key=len, default="").encode()
    for session in sessions:
        if wanted in (session.name or "").casefold():
            yield session
            continue
        with suppress(OSError), session.path.open("rb") as file:
            if any(word in line.lower() and _says(line, wanted) for line in file):
                yield session


def _says(line: bytes, wanted: str) -> bool:
    try:
        message = Entry(json.loads(line)).message
    except (ValueError, KeyError, TypeError, RecursionError):
        return False
    arguments = [call.arguments for call in getattr(message, "calls", ())]
    return message is not None and any(wanted in text.casefold() for text in (message.text, *strings(arguments)))


def _stamp(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]


def _info(store: Store, path: Path) -> SessionInfo:
    stamp = _stamp(path)
    modified = stamp[1] / 1e9
    with suppress(OSError, ValueError, TypeError):
        saved_at, summary = json.loads(side_file(path, "summary").read_bytes())
        if saved_at == stamp:
            return SessionInfo(path, modified, **summary)
    try:
        return SessionInfo(path, modified, **save_summary(store.read(path), path, stamp))
    except LullError as error:
        return SessionInfo(path, modified, error=str(error))
