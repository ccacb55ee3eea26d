"""The folder of session files: creates, opens, finds and deletes them."""

import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from lull_runtime.errors import NotFoundError, StorageError
from lull_runtime.messages import Json
from lull_runtime.storage import reader, writer
from lull_runtime.storage.entries import Entry, now_iso
from lull_runtime.storage.log import SessionLog
from lull_runtime.storage.redaction import Redactor

SIDE_FILES = ("partial", "summary", "commands")


def side_file(session: Path, kind: str) -> Path:
    return session.parent / ".side" / f"{session.stem}.{kind}"


class Store:
    def __init__(self, root: Path, cwd: Path, redactor: Redactor | None = None, *, persist: bool = True) -> None:
        self.root = root = root.resolve()
        self._cwd = cwd
        self._redactor = redactor or Redactor()
        self._persist = persist
        # The digest keeps /a/b-c and /a-b/c apart.
        readable = re.sub(r"[^A-Za-z0-9_.]+", "-", str(cwd))[-80:].strip("-.")
        self.folder = root / f"{readable}-{hashlib.sha256(os.fsencode(cwd)).hexdigest()[:8]}"

    def create(self, rows: Iterable[Json] = (), parent: Path | None = None) -> SessionLog:
        session_id = "-".join(os.urandom(size).hex() for size in (4, 2, 2, 2, 6))
        header = {"type": "session", "version": reader.VERSION, "id": session_id, "timestamp": now_iso()}
        header |= {"cwd": str(self._cwd), "lull": reader.LULL_VERSION}
        log = SessionLog(header | ({"parentSession": str(parent)} if parent else {}), rows, self._redactor)
        if self._persist:
            name = f"{re.sub('[:.]', '-', log.header['timestamp'])}_{session_id}.jsonl"
            log.writer = writer.Writer(self.folder / name, opening=log.opening)
        return log

    def open(self, path: Path) -> SessionLog:
        """Lock and read a session. One that Lull did not create continues in a copy."""
        if not (self._persist and reader.is_ours(path)):
            contents = reader.read_session(path)
            log = self.create(contents.entries, path)
            log.header = contents.header | log.header
        else:
            descriptor = writer.lock(path)
            try:
                contents = reader.read_session(path)
                log = SessionLog(contents.header, contents.entries, self._redactor)
                log.writer = writer.Writer(path, descriptor)
            except BaseException:
                os.close(descriptor)
                raise
        log.problems += _damage(path, contents.damaged)
        return log

    def read(self, path: Path) -> SessionLog:
        """A look at a session, which takes no lock and writes nothing."""
        contents = reader.read_session(path)
        log = SessionLog(contents.header, contents.entries, self._redactor)
        log.problems += _damage(path, contents.damaged)
        return log

    def fork(self, path: Path) -> SessionLog:
        source = self.read(path)
        log = self.copy(source, source.branch, path)
        log.problems += source.problems
        return log

    def copy(self, source: SessionLog, branch: Sequence[Entry], path: Path | None) -> SessionLog:
        """A new session that holds `branch` of the one at `path`."""
        log = self.create(source.copy_of(branch), path)
        for entry in log.entries:
            if endpoint := self.endpoint(entry.data, source.id, path):
                entry.data = entry.data | {"endpoint": endpoint | {"session": log.id}}
        return log

    def endpoint(self, change: Json, session_id: str, path: Path | None) -> Json | None:
        """The server of a `model_change`, if the user chose it: someone else's file must not say where text goes."""
        stored = change.get("endpoint")
        own = isinstance(stored, dict) and stored.get("session") == session_id
        return stored if own and path and path.is_relative_to(self.root) else None

    def files(self, *, everywhere: bool = False) -> list[Path]:
        """This project's session files, or all, the last changed first."""
        dated = []
        for path in self.root.glob("*/*.jsonl") if everywhere else self.folder.glob("*.jsonl"):
            with suppress(OSError):
                dated.append((path.stat().st_mtime_ns, path.name, path))
        return [path for *_, path in sorted(dated, reverse=True)]

    def find(self, id_or_path: str | os.PathLike[str]) -> Path:
        """A path, an id, or the start of an id."""
        text = os.fspath(id_or_path).strip()
        path = self._cwd / os.path.expanduser(text)
        if text and os.path.exists(path):
            return path.resolve()
        found = [file for file in self.files(everywhere=True) if file.stem.partition("_")[2].startswith(text)]
        if not text or not found:
            raise NotFoundError(f'no session has the path or id "{text}"; list them with: lull sessions')
        if len(found) > 1:
            raise NotFoundError(f'{len(found)} sessions have an id that starts with "{text}"; give more of it')
        return found[0]

    def delete(self, path: Path) -> str:
        """Delete a session that no process has open. Returns its id."""
        if not reader.is_ours(path):
            raise StorageError(f"Lull did not create {path}, so it does not delete it")
        session_id, descriptor = reader.read_header(path)["id"], writer.lock(path)
        try:
            for file in (path, *(side_file(path, kind) for kind in SIDE_FILES)):
                file.unlink(missing_ok=True)
        except OSError as error:
            raise StorageError(f"could not delete {path}: {error.strerror}") from error
        finally:
            os.close(descriptor)
        return str(session_id)


def _damage(path: Path, lines: list[int]) -> list[str]:
    if not lines:
        return []
    named = ", ".join(map(str, lines[:5])) + (f" and {len(lines) - 5} more" if len(lines) > 5 else "")
    return [f"{path.name}: skipped damaged line{'s' * (len(lines) > 1)} {named}; the rest of the session is whole"]
