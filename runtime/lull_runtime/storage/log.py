"""The session log: an append-only tree of entries, and the position in it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lull_runtime import limits
from lull_runtime.errors import NotFoundError, StorageError
from lull_runtime.messages import Json
from lull_runtime.storage.entries import Entry, now_iso
from lull_runtime.storage.redaction import Redactor
from lull_runtime.storage.unloading import Unloader
from lull_runtime.storage.writer import Writer
from lull_runtime.system import units
from lull_runtime.system.ids import short_id
from lull_runtime.system.plain_json import to_line

# The kinds of Lull's own records.
INBOX = "lull.inbox"  # a message was admitted, withdrawn or moved
POSITION = "lull.position"  # its parent is now the leaf
STATE = "lull.state"  # an extension's state
FORGET = "lull.forget"  # an extension's earlier state is void

_BATCH_ENTRIES = 100


def record(kind: str, data: Any = None) -> Json:
    """Make the body of a record: an entry of the type `custom`, which no model sees."""
    return {"type": "custom", "customType": kind, "data": data}


def is_bookkeeping(entry: Entry) -> bool:
    """Whether the entry is a record about the session as a whole, which belongs to no branch."""
    return entry.type == "custom" and entry.custom_type in (INBOX, POSITION, FORGET)


def record_data(entry: Entry, kind: str) -> Json | None:
    """The data of the entry if it is a record of this kind, else None."""
    if entry.type != "custom" or entry.custom_type != kind:
        return None
    data = entry.data.get("data")
    return data if isinstance(data, dict) else None


@dataclass(frozen=True)
class _EncodedBatch:
    """Some entries with their lines, encoded ahead of time and not yet redacted."""

    entries: list[Entry]
    lines: bytes | None  # None: some are unloaded, and must not all come into memory at once


class SessionLog:
    """The entries of one session. The leaf is the current entry, and the branch is the path from the root to it.

    Bookkeeping, labels and names hang beside the leaf without becoming it. The last line of the file thus always leads
    to the leaf, for Lull and for pi alike.
    """

    def __init__(self, header: Json, entries: Iterable[Entry], redactor: Redactor) -> None:
        self.header = header
        self.id: str = header["id"]
        self.writer: Writer | None = None  # None: kept in memory only
        self.problems: list[str] = []  # found when it was opened, for the user
        self.entries: list[Entry] = []  # in the order of the file
        self.leaf_id: str | None = None
        self.name: str | None = None
        self.labels: dict[str, str] = {}  # by entry id
        self._redactor = redactor
        self._by_id: dict[str, Entry] = {}
        self._forgotten: set[str] = set()  # state entries of extensions that were disabled
        self._branch: list[Entry] | None = None  # None: to be computed, as for the states
        self._states: dict[tuple[str, str], Json] | None = None
        self._encoded: list[_EncodedBatch] = []
        self._encoded_count = 0
        self._unloader = Unloader()
        for entry in entries:
            parent = entry.parent_id
            if parent is None or (isinstance(parent, str) and parent in self._by_id):
                self._index(entry)
            else:
                self._index(entry.with_parent(self.leaf_id))  # its parent was on a damaged line

    @property
    def path(self) -> Path | None:
        """Where the session is saved, or will be with its first entry. None if it is kept in memory only."""
        return self.writer.path if self.writer else None

    def get(self, entry_id: str) -> Entry:
        """Find an entry on any branch. Raises NotFoundError."""
        if entry_id not in self._by_id:
            raise NotFoundError(f'this session has no entry "{entry_id}"')
        return self._by_id[entry_id]

    @property
    def branch(self) -> list[Entry]:
        """The entries from the root to the leaf. Appending extends this very list; moving the leaf starts another."""
        if self._branch is None:
            self._branch = self.path_to(self.leaf_id)
        return self._branch

    def path_to(self, entry_id: str | None) -> list[Entry]:
        """The entries from the root to this one."""
        path = []
        while entry_id is not None:
            entry = self.get(entry_id)
            path.append(entry)
            entry_id = entry.parent_id
        path.reverse()
        return path

    @property
    def states(self) -> dict[tuple[str, str], Json]:
        """The last state record on the branch, by extension and namespace."""
        if self._states is None:
            self._states = {}
            for entry in self.branch:
                self._fold_state(entry)
        return self._states

    def append(self, *bodies: Json, happened: bool = False) -> list[Entry]:
        """Store all of `bodies` after the leaf, or none. Raises StorageError or RedactionError.

        What has `happened` already, such as a tool's result, is refused neither by a full disk nor by a redactor.
        """
        entries = []
        parent_id = self.leaf_id
        for body in bodies:
            entry = Entry(self._stamp(body["type"], parent_id) | self._redactor.entry(body, lenient=happened))
            entries.append(entry)
            parent_id = leaf_after(entry)
        if self.writer:
            lines = _encode_within_limit(entries)
            if happened:
                self.writer.write_or_hold(lines)
            else:
                self.writer.write(lines)
        for entry in entries:
            self._index(entry)
            if entry.type == "compaction":
                self._unload_replaced(entry)
        return entries

    def set_name(self, name: str | None) -> None:
        """Name the session, or take its name away."""
        words = (name or "").split()
        self.append({"type": "session_info", "name": " ".join(words)})

    def set_label(self, entry_id: str, label: str | None) -> None:
        """Label an entry, or take its label away. Raises NotFoundError."""
        body = {"type": "label", "targetId": self.get(entry_id).id}
        if label:
            body["label"] = str(label)
        self.append(body)

    def new_id(self) -> str:
        """Make an id that no entry of this session has."""
        entry_id = short_id()
        while entry_id in self._by_id:
            entry_id = short_id()
        return entry_id

    def copy_of(self, branch: Sequence[Entry]) -> list[Entry]:
        """The entries of a fork: the branch and its labels, without the inbox, which stays with this session."""
        copies = []
        for entry in branch:
            if is_bookkeeping(entry) or entry.id in self._forgotten:
                copies.append(Entry(entry.data | record(POSITION)))  # emptied, not dropped: the next is its child
            else:
                copies.append(entry.with_parent(entry.parent_id))
        for entry in branch:
            if entry.id in self.labels:
                label = {"targetId": entry.id, "label": self.labels[entry.id]}
                copies.append(Entry(self._stamp("label", branch[-1].id) | label))
        return copies

    def opening(self) -> Iterator[bytes]:
        """Encode the whole session, as the start of its new file. It comes in parts, which spares a copy of it all."""
        while self.prepare_opening():
            pass
        batches = self._encoded
        self._encoded = []
        self._encoded_count = 0
        yield to_line(self.header)
        for batch in batches:
            if batch.lines is not None and self._redactor.leaves_unchanged(batch.lines):
                yield batch.lines
            else:
                yield from map(self._redacted_line, batch.entries)

    def prepare_opening(self) -> bool:
        """Encode a few more entries for `opening` ahead of time. Returns False if none was left."""
        entries = self.entries[self._encoded_count : self._encoded_count + _BATCH_ENTRIES]
        if not entries:
            return False
        lines = None
        if all(entry.is_loaded for entry in entries):
            lines = b"".join(to_line(entry.data) for entry in entries)
        self._encoded.append(_EncodedBatch(entries, lines))
        self._encoded_count += len(entries)
        return True

    def check(self) -> None:
        """Raise StorageError unless every entry is written, and there is room for more."""
        if self.writer:
            self.writer.check()

    def sync(self) -> None:
        """Wait until what was written is on the disk."""
        if self.writer:
            self.writer.sync()

    def _redacted_line(self, entry: Entry) -> bytes:
        line = to_line(entry.data)
        if self._redactor.leaves_unchanged(line):
            return line
        return to_line(self._redactor.entry(entry.data, lenient=True))

    def _unload_replaced(self, compaction: Entry) -> None:
        if self.writer and self.writer.exists:
            first_kept = str(compaction.data.get("firstKeptEntryId"))
            if first_kept not in self._by_id:
                first_kept = compaction.id
            self._unloader.unload_before(first_kept, self.writer.path, self._by_id)

    def _stamp(self, entry_type: str, parent_id: str | None) -> Json:
        return {"type": entry_type, "id": self.new_id(), "parentId": parent_id, "timestamp": now_iso()}

    def _index(self, entry: Entry) -> None:
        self.entries.append(entry)
        self._by_id[entry.id] = entry
        if entry.parent_id != self.leaf_id:
            self._branch = None
            self._states = None
        # Most entries are messages, and this runs for each one when a session is opened.
        self.leaf_id = entry.id if entry.type == "message" else leaf_after(entry)
        if self.leaf_id != entry.id:
            self._apply_side_entry(entry)
        elif self._branch is not None:
            self._branch.append(entry)
            self._fold_state(entry)

    def _apply_side_entry(self, entry: Entry) -> None:
        if entry.type == "session_info":
            name = entry.data.get("name")
            self.name = str(name) if name else None
        elif entry.type == "label":
            target = str(entry.data.get("targetId"))
            self.labels.pop(target, None)
            if entry.data.get("label"):
                self.labels[target] = str(entry.data["label"])
        else:
            forget = record_data(entry, FORGET)
            if forget:
                self._forget_states(forget.get("extension"))

    def _forget_states(self, extension: object) -> None:
        for entry in self.entries:
            data = record_data(entry, STATE)
            if data and data.get("extension") == extension:
                self._forgotten.add(entry.id)
        self._states = None

    def _fold_state(self, entry: Entry) -> None:
        if self._states is None:
            return
        data = record_data(entry, STATE)
        if data and entry.id not in self._forgotten:
            self._states[str(data.get("extension")), str(data.get("namespace"))] = data


def leaf_after(entry: Entry) -> str | None:
    """The id of the leaf once this entry has been appended."""
    if entry.type in ("label", "session_info") or is_bookkeeping(entry):
        return entry.parent_id
    return entry.id


def _encode_within_limit(entries: list[Entry]) -> bytes:
    lines = [to_line(entry.data) for entry in entries]
    if any(len(line) >= limits.SESSION_LINE_BYTES for line in lines):
        raise StorageError(f"an entry of over {units.size(limits.SESSION_LINE_BYTES)} cannot be stored")
    return b"".join(lines)
