"""A session: an append-only tree of entries, and the position in it."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from lull_runtime import limits
from lull_runtime.errors import NotFoundError, StorageError
from lull_runtime.messages import Json
from lull_runtime.storage.entries import Entry, now_iso
from lull_runtime.storage.redaction import Redactor
from lull_runtime.storage.writer import Writer
from lull_runtime.system.plain_json import to_line

INBOX, POSITION, STATE, FORGET = "lull.inbox", "lull.position", "lull.state", "lull.forget"
_BATCH = 100  # entries


def record(kind: str, data: Any = None) -> Json:
    return {"type": "custom", "customType": kind, "data": data}


def is_bookkeeping(entry: Entry) -> bool:
    return entry.type == "custom" and entry.data.get("customType") in (INBOX, POSITION, FORGET)


def record_data(entry: Entry, kind: str) -> Json | None:
    if entry.type != "custom" or entry.data.get("customType") != kind:
        return None
    data = entry.data.get("data")
    return data if isinstance(data, dict) else None


class SessionLog:
    """Bookkeeping, labels and names hang beside the leaf without becoming it.

    The last line of the file thus always leads to the leaf, for Lull and for pi alike.
    """

    def __init__(self, header: Json, rows: Iterable[Json], redactor: Redactor) -> None:
        self.header = header
        self.id: str = header["id"]
        self.writer: Writer | None = None  # None: kept in memory only
        self.problems: list[str] = []  # found when it was opened, for the user
        self.entries: list[Entry] = []  # in the order of the file
        self.leaf_id: str | None = None
        self.name: str | None = None
        self.labels: dict[str, str] = {}
        self._redactor = redactor
        self._by_id: dict[str, Entry] = {}
        self._forgotten: set[str] = set()  # state entries of extensions that were disabled
        self._branch: list[Entry] | None = None
        self._states: dict[tuple[str, str], Json] | None = None
        self._encoded: list[tuple[list[Entry], bytes]] = []
        self._encoded_entries = 0
        for row in rows:
            parent = row.get("parentId")
            if parent is not None and not (isinstance(parent, str) and parent in self._by_id):
                row["parentId"] = self.leaf_id  # its parent was on a damaged line
            self._index(Entry(row))

    @property
    def path(self) -> Path | None:
        return self.writer.path if self.writer else None

    def get(self, entry_id: str) -> Entry:
        if entry_id not in self._by_id:
            raise NotFoundError(f'this session has no entry "{entry_id}"')
        return self._by_id[entry_id]

    @property
    def branch(self) -> list[Entry]:
        """From the root to the leaf. Appending extends this very list; moving the leaf starts another."""
        if self._branch is None:
            self._branch = self.path_to(self.leaf_id)
        return self._branch

    def path_to(self, entry_id: str | None) -> list[Entry]:
        path = []
        while entry_id is not None:
            path.append(self.get(entry_id))
            entry_id = path[-1].parent_id
        return path[::-1]

    @property
    def states(self) -> dict[tuple[str, str], Json]:
        """The last state record on the branch, by extension and namespace."""
        if self._states is None:
            self._states = {}
            for entry in self.branch:
                self._fold_state(entry)
        return self._states

    def append(self, *bodies: Json, happened: bool = False) -> list[Entry]:
        """Store all of `bodies` or none. What has `happened` already is never refused; see `Writer.keep`."""
        entries, parent = [], self.leaf_id
        for body in bodies:
            stamp = {"type": body["type"], "id": self.new_id(), "parentId": parent, "timestamp": now_iso()}
            entries.append(Entry(stamp | self._redactor.entry(body, lenient=happened)))
            parent = self._leaf_after(entries[-1])
        if self.writer:
            lines = [to_line(entry.data) for entry in entries]
            if max(map(len, lines), default=0) >= limits.SESSION_LINE_BYTES:
                raise StorageError(f"an entry of over {limits.SESSION_LINE_BYTES // limits.MB} MB cannot be stored")
            (self.writer.keep if happened else self.writer.write)(b"".join(lines))
        for entry in entries:
            self._index(entry)
        return entries

    def set_name(self, name: str | None) -> None:
        self.append({"type": "session_info", "name": " ".join((name or "").split())})

    def set_label(self, entry_id: str, label: str | None) -> None:
        self.append({"type": "label", "targetId": self.get(entry_id).id} | ({"label": str(label)} if label else {}))

    def new_id(self) -> str:
        while (entry_id := os.urandom(4).hex()) in self._by_id:
            pass
        return entry_id

    def copy_of(self, branch: Sequence[Entry]) -> list[Json]:
        """The rows of a fork: the branch and its labels, without the inbox, which stays with this session."""
        blank = record(POSITION)
        rows = [e.data | blank if is_bookkeeping(e) or e.id in self._forgotten else e.data for e in branch]
        for entry in branch:
            if entry.id in self.labels:
                stamp = {"type": "label", "id": self.new_id(), "parentId": branch[-1].id, "timestamp": now_iso()}
                rows.append(stamp | {"targetId": entry.id, "label": self.labels[entry.id]})
        return rows

    def opening(self) -> list[bytes]:
        """The whole session, as the start of a new file. In parts, which spares a copy of it all."""
        while self.prepare_opening():
            pass
        batches, self._encoded, self._encoded_entries = self._encoded, [], 0
        parts = [to_line(self.header)]
        for entries, lines in batches:
            if self._redactor.spares(lines):
                parts.append(lines)
            else:
                parts.append(b"".join(to_line(self._redactor.entry(entry.data, lenient=True)) for entry in entries))
        return parts

    def prepare_opening(self) -> bool:
        """Encode a few more entries for `opening`, unredacted and in memory. False if none was left."""
        if batch := self.entries[self._encoded_entries : self._encoded_entries + _BATCH]:
            self._encoded.append((batch, b"".join(to_line(entry.data) for entry in batch)))
            self._encoded_entries += len(batch)
        return bool(batch)

    def check(self) -> None:
        if self.writer:
            self.writer.check()

    def sync(self) -> None:
        if self.writer:
            self.writer.sync()

    def _leaf_after(self, entry: Entry) -> str | None:
        return entry.parent_id if entry.type in ("label", "session_info") or is_bookkeeping(entry) else entry.id

    def _index(self, entry: Entry) -> None:
        self.entries.append(entry)
        self._by_id[entry.id] = entry
        if entry.parent_id != self.leaf_id:
            self._branch = self._states = None
        self.leaf_id = entry.id if entry.type == "message" else self._leaf_after(entry)
        if self.leaf_id == entry.id:
            if self._branch is not None:
                self._branch.append(entry)
                self._fold_state(entry)
        elif entry.type == "session_info":
            self.name = str(entry.data.get("name") or "") or None
        elif entry.type == "label":
            target = str(entry.data.get("targetId"))
            self.labels.pop(target, None)
            if label := entry.data.get("label"):
                self.labels[target] = str(label)
        elif forget := record_data(entry, FORGET):
            states = ((e.id, record_data(e, STATE)) for e in self.entries)
            self._forgotten |= {
                key for key, data in states if data and data.get("extension") == forget.get("extension")
            }
            self._states = None

    def _fold_state(self, entry: Entry) -> None:
        if self._states is not None and (data := record_data(entry, STATE)) and entry.id not in self._forgotten:
            self._states[str(data.get("extension")), str(data.get("namespace"))] = data
