"""The folder of session files: creates, opens, finds and deletes them."""

import asyncio
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args

from lull_runtime.errors import NotFoundError, StorageError
from lull_runtime.messages import Json
from lull_runtime.storage import reader, writer
from lull_runtime.storage.entries import ENTRY_TYPES, ROLES, Entry, now_iso
from lull_runtime.storage.gaps import close_gaps
from lull_runtime.storage.lines import parse_line
from lull_runtime.storage.log import SessionLog
from lull_runtime.storage.redaction import Redactor
from lull_runtime.system import units
from lull_runtime.system.ids import new_id, path_key
from lull_runtime.system.safe_text import one_line

# The reply that is streaming, the summary for listings, and the `!commands` that are running.
SideFileKind = Literal["partial", "summary", "commands"]

_DAMAGED_LINES_NAMED = 5


def side_folder(sessions_folder: Path) -> Path:
    """The folder that holds the side files of a project's sessions."""
    return sessions_folder / ".side"


def side_file(session: Path, kind: SideFileKind) -> Path:
    """The path of a small file that goes with a session, and that can be deleted without harm."""
    return side_folder(session.parent) / f"{session.stem}.{kind}"


def children_folder(session: Path) -> Path:
    """The folder of a session's stored subagents, where no listing of sessions looks."""
    return session.parent / ".subagents" / session.stem


class Store:
    """The sessions under `root`, in a folder for each project. With `persist=False`, they stay in memory."""

    def __init__(self, root: Path, cwd: Path, redactor: Redactor | None = None, *, persist: bool = True) -> None:
        self.root = root.resolve()
        self.folder = self.root / _folder_name(cwd)
        self._cwd = cwd
        self._redactor = redactor or Redactor()
        self._persist = persist

    def create(self, entries: Iterable[Entry] = (), parent: Path | None = None) -> SessionLog:
        """Start a session that holds `entries`. Its file appears with the first entry that is appended."""
        header: Json = {
            "type": "session",
            "version": reader.VERSION,
            "id": new_id(),
            "timestamp": now_iso(),
            "cwd": str(self._cwd),
            "lull": reader.LULL_VERSION,
        }
        if parent:
            header["parentSession"] = str(parent)
        log = SessionLog(header, entries, self._redactor)
        if self._persist:
            created = re.sub("[:.]", "-", header["timestamp"])
            log.writer = writer.Writer(self.folder / f"{created}_{log.id}.jsonl", log)
        return log

    def open(self, path: Path) -> SessionLog:
        """Lock and read a session. One that Lull did not create continues in a copy."""
        if not (self._persist and reader.is_ours(path)):
            contents = _read_whole(path)
            log = self.create(contents.entries, path)
            log.header = contents.header | log.header
        else:
            descriptor = writer.open_locked(path)
            try:
                contents = _read_whole(path)
                log = SessionLog(contents.header, contents.entries, self._redactor)
                log.writer = writer.Writer(path, log, descriptor)
            except BaseException:
                os.close(descriptor)
                raise
        log.problems += _notices(path, contents)
        return log

    async def open_in_thread(self, path: Path) -> SessionLog:
        """Open a session off the event loop, so that keys are echoed while a long one is read."""

        def release(opened: asyncio.Future[SessionLog]) -> None:
            if not opened.exception():
                opened.result().close()

        opening = asyncio.get_running_loop().run_in_executor(None, self.open, path)
        try:
            return await asyncio.shield(opening)
        except asyncio.CancelledError:
            opening.add_done_callback(release)
            raise

    def read(self, path: Path) -> SessionLog:
        """Read a session without locking it. What is appended to it stays in memory."""
        contents = _read_whole(path)
        log = SessionLog(contents.header, contents.entries, self._redactor)
        log.problems += _notices(path, contents)
        return log

    def fork(self, path: Path) -> SessionLog:
        """Start a session that holds the current branch of the one at `path`, which may be in use."""
        source = self.read(path)
        log = self.copy(source, source.branch, path)
        log.problems += source.problems
        return log

    def copy(self, source: SessionLog, branch: Sequence[Entry], path: Path | None) -> SessionLog:
        """Start a session that holds `branch` of `source`, whose file is `path`."""
        log = self.create(source.copy_of(branch), path)
        for entry in log.entries:
            if entry.type != "model_change":
                continue
            endpoint = self.endpoint(entry.data, source.id, path)
            if endpoint:
                entry.data = entry.data | {"endpoint": endpoint | {"session": log.id}}
        return log

    def endpoint(self, change: Json, session_id: str, path: Path | None) -> Json | None:
        """The server of a `model_change`, if the user chose it: someone else's file must not say where text goes."""
        stored = change.get("endpoint")
        if not isinstance(stored, dict) or stored.get("session") != session_id:
            return None
        if path is None or not path.is_relative_to(self.root):
            return None
        return stored

    def files(self, *, everywhere: bool = False) -> list[Path]:
        """This project's session files, or all, the last changed first."""
        paths = self.root.glob("*/*.jsonl") if everywhere else self.folder.glob("*.jsonl")
        modified = {}
        for path in paths:
            with suppress(OSError):
                modified[path] = path.stat().st_mtime_ns
        return sorted(modified, key=lambda path: (modified[path], path.name), reverse=True)

    def last(self) -> Path | None:
        """This project's last changed session. Files without a whole header are skipped."""
        return next((path for path in self.files() if not _is_empty(path)), None)

    def find(self, id_or_path: str | os.PathLike[str]) -> Path:
        """Find a session's file by its path, its id or the start of its id. Raises NotFoundError."""
        text = os.fspath(id_or_path).strip()
        path = self._cwd / os.path.expanduser(text)
        if text and os.path.exists(path):
            return path.resolve()
        found = [file for file in self.files(everywhere=True) if _id_in_name(file).startswith(text)]
        if not text or not found:
            raise NotFoundError(f'no session has the path or id "{text}"; list them with: lull sessions')
        if len(found) > 1:
            raise NotFoundError(f'{len(found)} sessions have an id that starts with "{text}"; give more of it')
        return found[0]

    def find_exact(self, session_id: str) -> Path | None:
        """Find a session's file by its whole id, never by a path or the start of an id."""
        for path in self.files(everywhere=True):
            if session_id and _id_in_name(path) == session_id:
                return path
        return None

    def delete(self, path: Path) -> str:
        """Delete a session that no process has open. Returns its id."""
        if not reader.is_ours(path):
            raise StorageError(f"Lull did not create {path}, so it does not delete it")
        session_id = reader.read_header(path)["id"]
        descriptor = writer.open_locked(path)
        try:
            path.unlink(missing_ok=True)
            for kind in get_args(SideFileKind):
                side_file(path, kind).unlink(missing_ok=True)
            if children_folder(path).is_dir():
                shutil.rmtree(children_folder(path))
        except OSError as error:
            raise StorageError(f"could not delete {path}: {error.strerror}") from error
        finally:
            os.close(descriptor)
        return str(session_id)


def _folder_name(cwd: Path) -> str:
    readable = re.sub(r"[^A-Za-z0-9_.]+", "-", str(cwd))[-80:].strip("-.")
    digest = path_key(cwd, 8)  # keeps /a/b-c and /a-b/c apart
    return f"{readable}-{digest}"


def _id_in_name(path: Path) -> str:
    return path.stem.partition("_")[2]


def _read_whole(path: Path) -> reader.SessionContents:
    contents = reader.read_session(path)
    if contents.damaged:
        contents.entries = close_gaps(contents.entries)
    return contents


def _notices(path: Path, contents: reader.SessionContents) -> list[str]:
    notices = _damage_notices(path, contents.damaged)
    unknown = sorted({entry.type for entry in contents.entries} - ENTRY_TYPES)
    unknown += sorted(f"message of {role}" for role in {entry.role for entry in contents.entries} - ROLES if role)
    if unknown:
        types = one_line(", ".join(unknown), 100)
        notices.append(f"{path.name}: entries of an unknown type ({types}) are kept, but neither shown nor sent")
    return notices


def _is_empty(path: Path) -> bool:
    """Whether the file holds nothing, only the NULs that a power cut leaves, or only the start of a header."""
    try:
        with path.open("rb") as file:
            first = next((line for line in file if line.strip(b"\0 \r\n")), b"")
            return not first.endswith(b"\n") and parse_line(first) is None
    except OSError:
        return False  # opening it says why


def _damage_notices(path: Path, lines: list[int]) -> list[str]:
    if not lines:
        return []
    noun = "line" if len(lines) == 1 else "lines"
    numbers = units.first_few([str(number) for number in lines], _DAMAGED_LINES_NAMED)
    return [f"{path.name}: skipped damaged {noun} {numbers}; the rest of the session is whole"]
