"""Outlines: the few fields of an entry that stay in memory while the rest of it is in the file.

msgspec reads them from a line without building the other fields, several times faster than a whole parse. Only large
sessions import this module.
"""

import os
import weakref
from typing import Any, BinaryIO, Literal

import msgspec
from msgspec import Struct, field

from lull_runtime.messages import Json
from lull_runtime.storage.lines import checked_row, numbered_lines, parse_line

# A `Literal` makes all outlines share one string. A line with another value is parsed whole.
_Type = Literal[
    "message",
    "custom",
    "custom_message",
    "compaction",
    "branch_summary",
    "model_change",
    "thinking_level_change",
    "usage",
]
_Role = Literal["user", "assistant", "toolResult", "bashExecution", "custom"]
_StopReason = Literal["stop", "length", "toolUse", "error", "aborted"]

_READ_AHEAD_BYTES = 256 * 1024

PARSE_ERRORS = (msgspec.MsgspecError, ValueError, RecursionError)


class CostOutline(Struct, gc=False):
    """What a request cost, in US dollars."""

    total: float


class UsageOutline(Struct, gc=False, rename="camel"):
    """The tokens and the cost of a request."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    stated_cost: CostOutline | None = field(default=None, name="cost")
    cost_unknown: bool = False

    @property
    def cost(self) -> CostOutline | None:
        """What it cost, if that is known."""
        return None if self.cost_unknown else self.stated_cost

    @property
    def total(self) -> int:
        """All of the tokens."""
        return self.input + self.output + self.cache_read + self.cache_write


class MessageOutline(Struct, gc=False, rename="camel"):
    """A message without its content."""

    role: _Role
    stop_reason: _StopReason | None = None
    usage: UsageOutline | None = None


class RecordOutline(Struct, gc=False):
    """The fields that say what one of Lull's own records is about."""

    op: Literal["add", "remove", "move"] | None = None
    key: str | None = None
    extension: str | None = None
    namespace: str | None = None


class Outline(Struct, gc=False, rename="camel"):
    """What is asked of every entry in a session."""

    type: _Type
    id: str
    parent_id: str | None = None
    timestamp: str | None = None
    custom_type: str | None = None
    inbox_key: str | None = None
    message: MessageOutline | None = None
    usage: UsageOutline | None = None
    data: RecordOutline | None = None


decode_outline = msgspec.json.Decoder(Outline).decode
"""Read the outline of a line. Raises one of `PARSE_ERRORS` if the line is damaged, or in any way unusual."""

_decode_row = msgspec.json.Decoder(dict[str, Any]).decode


class LineSource:
    """A session file that is kept open for as long as an entry may be read from it. Threads may share it.

    It holds no lock, and goes on working after the file is renamed, replaced or deleted.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)
        self._last: Json | None = None  # callers tend to ask for one entry several times running
        self._ahead = (0, b"")  # an offset and the bytes from there on, as a copy takes one line after another
        self._moved: dict[str, tuple[int, int]] = {}  # offsets and lengths by id, once the file has been rewritten
        self._searched: tuple[int, int] | None = None  # the file's size and time when `_moved` was made
        self._copies: list[LineSource] = []

    def add_copy(self, copy: "LineSource") -> None:
        """Name a file that the lines were copied to, in which to look for those that go missing from this one."""
        self._copies.append(copy)

    def is_same_file(self, file: BinaryIO) -> bool:
        """Whether `file` is the one that this reads."""
        return os.path.sameopenfile(self._descriptor, file.fileno())

    def read(self, entry_id: str, offset: int, length: int) -> Json | None:
        """Read an entry's line. None if another program has taken it out of the file. Raises OSError."""
        row = self._last
        if row is not None and row["id"] == entry_id:
            return row
        row = self._read_at(entry_id, *self._moved.get(entry_id, (offset, length)))
        if row is None:
            self._find_moved_lines()
            row = self._read_at(entry_id, *self._moved.get(entry_id, (0, 0)))
        for copy in self._copies:
            row = row or copy.read(entry_id, 0, 0)
        self._last = row
        return row

    def read_verbatim(self, entry_id: str, parent_id: str | None, offset: int, length: int) -> bytes | None:
        """An entry's line, if it can go into another file as it is. Raises OSError, so that no copy gets holes."""
        line = self._read_ahead(offset, length)
        try:
            line.decode()
            outline = decode_outline(line)
        except PARSE_ERRORS:
            return None
        if outline.id != entry_id or outline.parent_id != parent_id or not line.endswith(b"\n"):
            return None
        if b"\\u00" in line or b"\\/" in line:  # other programs may spell a key so, and a search would miss it
            return None
        return line

    def _read_ahead(self, offset: int, length: int) -> bytes:
        """A thread that reads each line by itself takes the interpreter back before the event loop can wake."""
        if length >= _READ_AHEAD_BYTES:
            return os.pread(self._descriptor, length, offset)
        start, block = self._ahead
        if offset < start or offset + length > start + len(block):
            start = offset
            block = os.pread(self._descriptor, _READ_AHEAD_BYTES, offset)
            self._ahead = (start, block)
        return block[offset - start : offset - start + length]

    def _read_at(self, entry_id: str, offset: int, length: int) -> Json | None:
        if not length:
            return None
        line = os.pread(self._descriptor, length, offset)
        try:
            row = checked_row(_decode_row(line))
        except PARSE_ERRORS:
            row = parse_line(line)
        if row is None or row.get("id") != entry_id:
            return None
        return row

    def _find_moved_lines(self) -> None:
        """An editor may have saved the file in place, which moves every line after the change."""
        status = os.fstat(self._descriptor)
        stamp = (status.st_size, status.st_mtime_ns)
        if stamp == self._searched:
            return
        moved: dict[str, tuple[int, int]] = {}
        with open(self._descriptor, "rb", closefd=False) as file:
            file.seek(0)
            for _, offset, line in numbered_lines(file):
                row = parse_line(line)
                if row is not None:
                    moved.setdefault(str(row.get("id")), (offset, len(line)))
        self._moved = moved
        self._searched = stamp
