"""The session log: an append-only tree of entries, and the position in it."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from lull_runtime import limits
from lull_runtime.errors import NotFoundError, StorageError
from lull_runtime.messages import Json
from lull_runtime.storage import reader
from lull_runtime.storage.entries import Entry, now_iso
from lull_runtime.storage.lines import numbered_lines, parse_line
from lull_runtime.storage.redaction import Redactor
from lull_runtime.storage.writer import Writer
from lull_runtime.system import units
from lull_runtime.system.ids import short_id
from lull_runtime.system.plain_json import to_line

if TYPE_CHECKING:
    from lull_runtime.storage.outlines import LineSource
    from lull_runtime.storage.unloading import Unloader

# The kinds of Lull's own records.
INBOX = "lull.inbox"  # a message was admitted, withdrawn or moved
POSITION = "lull.position"  # its parent is now the leaf
STATE = "lull.state"  # an extension's state
FORGET = "lull.forget"  # an extension's earlier state is void

_BATCH_BYTES = 256 * 1024
_COPY_MARK = " (copy)"  # tells a fork from its source, in the footer and in lists


def record(kind: str, data: Any = None) -> Json:
    """Make the body of a record: an entry of the type `custom`, which no model sees."""
    return {"type": "custom", "customType": kind, "data": data}


def is_bookkeeping(entry: Entry) -> bool:
    """Whether the entry is a record about the session as a whole, which belongs to no branch."""
    return entry.type == "custom" and entry.custom_type in (INBOX, POSITION, FORGET)


def is_record(entry: Entry, kind: str) -> bool:
    """Whether the entry is a record of this kind."""
    return entry.type == "custom" and entry.custom_type == kind


def record_data(entry: Entry, kind: str) -> Json | None:
    """The data of the entry if it is a record of this kind, else None."""
    if not is_record(entry, kind):
        return None
    data = entry.data.get("data")
    return data if isinstance(data, dict) else None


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
        self.warn: Callable[[str], None] = self.problems.append  # of what is found later
        self.entries: list[Entry] = []  # in the order of the file
        self.leaf_id: str | None = None
        self.name: str | None = None
        self.labels: dict[str, str] = {}  # by entry id
        self.message_count = 0  # on every branch, those of extensions included
        self.may_pass_bookkeeping = False  # whether a path can lead through such a record, as in a fork or after pi
        self._redactor = redactor
        self._by_id: dict[str, Entry] = {}
        self._forgotten: set[str] = set()  # state entries of extensions that were disabled
        self._branch: list[Entry] | None = []  # None: to be computed, as for the states
        self._states: dict[tuple[str, str], Json] | None = None
        # By type: the branch that was searched for it, how long that was, and what was found.
        self._searched: dict[str, tuple[list[Entry], int, Entry | None]] = {}
        self._in_force: dict[object, Json] = {}  # the lines that set the name, each label and state, and the model
        self._unloader: Unloader | None = None
        self._copied_from: set[LineSource | None] = set()  # by the last `opening`
        self._lost_count = 0  # the entries whose lines it did not find
        self._index_all(entries)
        self._preparing = asyncio.Lock()
        self._was_long = len(self.entries) > limits.MANY_MESSAGES or not all(one.is_loaded for one in self.entries)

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

    def last_of_type(self, kind: str) -> Entry | None:
        """The last entry of this type on the branch. Only what is new since the last call is searched."""
        branch = self.branch
        searched, length, found = self._searched.get(kind, (None, 0, None))
        if searched is not branch:
            length = 0
            found = None
        new_entries = islice(reversed(branch), len(branch) - length)
        found = next((entry for entry in new_entries if entry.type == kind), found)
        self._searched[kind] = (branch, len(branch), found)
        return found

    def path_to(self, entry_id: str | None) -> list[Entry]:
        """The entries from the root to this one."""
        path = []
        if entry_id is not None:
            self.get(entry_id)
        while entry_id is not None:
            entry = self._by_id[entry_id]
            path.append(entry)
            entry_id = entry.parent_id
        path.reverse()
        return path

    @property
    def states(self) -> dict[tuple[str, str], Json]:
        """The last state record on the branch, by extension and namespace."""
        if self._states is None:
            records = [entry for entry in self.branch if entry.type == "custom" and self._is_live_state(entry)]
            last = {_state_key(entry): entry for entry in records}  # so that only these are read from the file
            self._states = {}
            for entry in last.values():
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
        """The entries of a fork: the branch, its labels and the name. The inbox stays with this session."""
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
        if self.name:
            leaf_id = branch[-1].id if branch else None
            name = self.name.removesuffix(_COPY_MARK) + _COPY_MARK
            copies.append(Entry(self._stamp("session_info", leaf_id) | {"name": name}))
        return copies

    def opening(self) -> Iterator[bytes]:
        """Encode the whole session, as the start of its new file. It comes in parts, which spares a copy of it all."""
        if self.writer and self.writer.exists:  # the file was overwritten, and these lines may be gone
            for row in self._in_force.values():
                entry = self._by_id[row["id"]]
                if not entry.is_loaded:
                    entry.data = row
        yield to_line(self.header)
        batch: list[Entry] = []
        lines = bytearray()
        sources = set()
        lost = 0
        for entry in self.entries.copy():
            batch.append(entry)
            lines += entry.line()
            sources.add(entry.source())
            lost += entry.is_lost
            if len(lines) >= _BATCH_BYTES:
                yield self._redacted(batch, bytes(lines))
                batch = []
                lines.clear()
        self._copied_from = sources
        self._lost_count = lost
        yield self._redacted(batch, bytes(lines))

    def is_whole_in(self, file: BinaryIO) -> bool:
        """Whether a file starts with this session's header, and has a line for each of its entries."""
        rows = (parse_line(line) for _, _, line in numbered_lines(file))
        ids = [str(row.get("id")) for row in rows if row is not None]
        return ids[:1] == [self.id] and self._by_id.keys() <= set(ids)

    def on_new_file(self, set_aside: Path | None) -> None:
        """Let unloaded entries fall back on the file that was just written, and tell the user what it lacks."""
        sources = self._copied_from
        self._copied_from = set()  # or their files would stay open
        if any(sources) and self.path:
            from lull_runtime.storage.outlines import LineSource

            with suppress(OSError), self.path.open("rb") as file:
                copy = LineSource(file)
                for source in filter(None, sources):
                    source.add_copy(copy)
        if set_aside or self._lost_count:
            from lull_runtime.storage.lost_lines import describe_loss

            self.warn(describe_loss(set_aside, self._lost_count, len(self.entries)))

    async def prepare_to_append(self) -> None:
        """Do off the event loop what the first `append` and `sync` of a long session would wait for."""
        async with self._preparing:  # callers go on in the order in which they came
            if self.writer is None or not self._was_long:
                return
            if self.writer.exists:
                await asyncio.to_thread(self.writer.sync)  # the file may have just been copied here
            else:
                await self.writer.create_in_thread()
            self._was_long = False

    def check(self) -> None:
        """Raise StorageError unless every entry is written, and there is room for more."""
        if self.writer:
            self.writer.check()

    def sync(self) -> None:
        """Wait until what was written is on the disk."""
        if self.writer:
            self.writer.sync()

    def close(self) -> None:
        """Write what is still held, and free the file. Raises StorageError if something stays unwritten."""
        if self.writer:
            self.writer.close()

    def _redacted(self, entries: list[Entry], lines: bytes) -> bytes:
        if self._redactor.leaves_unchanged(lines):
            return lines
        return b"".join(to_line(self._redactor.entry(entry.data, lenient=True)) for entry in entries)

    def _unload_replaced(self, compaction: Entry) -> None:
        if self.writer is None or not reader.is_large(self.writer.path):
            return
        from lull_runtime.storage.unloading import Unloader

        first_kept = str(compaction.data.get("firstKeptEntryId"))
        if first_kept not in self._by_id:
            first_kept = compaction.id
        self._unloader = self._unloader or Unloader()
        self._unloader.unload_before(first_kept, self.writer.path, self._by_id)

    def _stamp(self, entry_type: str, parent_id: str | None) -> Json:
        return {"type": entry_type, "id": self.new_id(), "parentId": parent_id, "timestamp": now_iso()}

    def _index_all(self, entries: Iterable[Entry]) -> None:
        """Index the entries that the session opens with. The two commonest kinds are spared the general way."""
        for entry in entries:
            parent = entry.parent_id
            if parent == self.leaf_id and entry.type == "message":
                self.entries.append(entry)
                self._by_id[entry.id] = entry
                self.leaf_id = entry.id
                self.message_count += 1
                if self._branch is not None:
                    self._branch.append(entry)
            elif parent == self.leaf_id and entry.type == "custom" and entry.custom_type == INBOX:
                self.entries.append(entry)
                self._by_id[entry.id] = entry
            elif parent == self.leaf_id or parent is None or (isinstance(parent, str) and parent in self._by_id):
                self._index(entry)
            else:
                self._index(entry.with_parent(self.leaf_id))  # its parent was on a damaged line

    def _index(self, entry: Entry) -> None:
        self.entries.append(entry)
        self._by_id[entry.id] = entry
        if entry.parent_id != self.leaf_id:
            self._branch = None
            self._states = None
            if entry.parent_id in self._by_id and is_bookkeeping(self._by_id[entry.parent_id]):
                self.may_pass_bookkeeping = True
        if entry.type in ("message", "custom_message"):
            self.message_count += 1
        if entry.type in ("model_change", "thinking_level_change"):
            self._in_force[entry.type] = entry.data
        self.leaf_id = leaf_after(entry)
        if self.leaf_id != entry.id:
            self._apply_side_entry(entry)
        elif self._branch is not None:
            self._branch.append(entry)
            if entry.type == "custom":
                self._fold_state(entry)

    def _apply_side_entry(self, entry: Entry) -> None:
        if entry.type == "session_info":
            self._in_force[entry.type] = entry.data
            name = entry.data.get("name")
            self.name = str(name) if name else None
        elif entry.type == "label":
            target = str(entry.data.get("targetId"))
            self._in_force[target] = entry.data
            self.labels.pop(target, None)
            if entry.data.get("label"):
                self.labels[target] = str(entry.data["label"])
        elif entry.custom_type == FORGET:
            self._forget_states(entry.record_field("extension"))

    def _forget_states(self, extension: str | None) -> None:
        for entry in self.entries:
            if is_record(entry, STATE) and entry.record_field("extension") == extension:
                self._forgotten.add(entry.id)
        self._states = None

    def _is_live_state(self, entry: Entry) -> bool:
        return is_record(entry, STATE) and entry.id not in self._forgotten

    def _fold_state(self, entry: Entry) -> None:
        if self._states is None or not self._is_live_state(entry):
            return
        data = record_data(entry, STATE)
        if data:
            self._states[_state_key(entry)] = data
            self._in_force[_state_key(entry)] = entry.data


def _state_key(entry: Entry) -> tuple[str, str]:
    return str(entry.record_field("extension")), str(entry.record_field("namespace"))


def leaf_after(entry: Entry) -> str | None:
    """The id of the leaf once this entry has been appended."""
    if is_bookkeeping(entry) or entry.type in ("label", "session_info"):
        return entry.parent_id
    return entry.id


def _encode_within_limit(entries: list[Entry]) -> bytes:
    lines = [to_line(entry.data) for entry in entries]
    if any(len(line) >= limits.SESSION_LINE_BYTES for line in lines):
        raise StorageError(f"an entry of over {units.size(limits.SESSION_LINE_BYTES)} cannot be stored")
    return b"".join(lines)
