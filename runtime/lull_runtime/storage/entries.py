"""A session's entries, whether they are in memory or still in its file."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from lull_runtime.messages import AnyMessage, AssistantMessage, CustomMessage, Json, Text, Usage
from lull_runtime.storage.message_format import DAMAGE_ERRORS, decode_message, decode_usage, encode_message
from lull_runtime.system.plain_json import to_line

if TYPE_CHECKING:
    from lull_runtime.storage.outlines import LineSource, Outline, RecordOutline, UsageOutline

# Those that Lull or pi writes.
ENTRY_TYPES = {
    *("message", "custom_message", "compaction", "branch_summary", "context_edit"),
    *("model_change", "thinking_level_change", "usage", "label", "session_info", "custom"),
}
ROLES = {"user", "assistant", "toolResult", "bashExecution", "custom", "system"}  # the last is pi's system prompt

_FAILURES = ("error", "aborted")  # among the reasons why a reply stopped
_OF_UNLOADED_ENTRY = (
    *("id", "type", "timestamp", "role", "custom_type", "inbox_key", "is_lost"),
    *("_message", "_source", "_offset", "_length", "_spent", "_record"),
)


class Entry:
    """One line of a session file.

    An entry of a large session may be unloaded: its `data` is then read from the file each time that it is asked for,
    and so is its `message` unless something still holds that.
    """

    # A long session is gone through several times as it opens, so what each pass asks is a plain attribute.
    # Most entries never get a value of their own for these, which saves it time and memory.
    role: str | None = None  # as stored, in an entry of the type `message`
    custom_type: str | None = None  # the kind of a record, or the source of an extension's message
    inbox_key: str | None = None  # of the admitted message that this entry delivered, if it did
    is_lost = False  # its line was not found when it was last looked for, so `data` is a stand-in
    _data: Json | None = None  # None while the entry is unloaded
    _message: AnyMessage | weakref.ref[AnyMessage] | None = None  # weak while it is

    # What an unloaded entry has in place of its data.
    _source: LineSource
    _offset: int
    _length = 0
    _spent: Usage | UsageOutline | None = None
    _record: RecordOutline | None = None

    def __init__(self, data: Json) -> None:
        self.id: str = data["id"]
        self.parent_id: str | None = data.get("parentId")
        self.type: str = data["type"]
        self.timestamp: Any = data.get("timestamp")  # as stored
        self._data = data
        if self.type == "message":
            self.role = _text_or_none(self._stored_message().get("role"))
        if "customType" in data:
            self.custom_type = _text_or_none(data["customType"])
        if "inboxKey" in data:
            self.inbox_key = _text_or_none(data["inboxKey"])

    @staticmethod
    def unloaded(outlines: Iterable[Outline], source: LineSource, offset: int, lines: Iterable[bytes]) -> list[Entry]:
        """Make the entries of a run of lines that starts at `offset`, without parsing them. For the reader alone."""
        entries = []
        leaf_id = None
        for outline, line in zip(outlines, lines, strict=True):
            entry = object.__new__(Entry)
            entries.append(entry)
            entry.id = outline.id
            entry.parent_id = leaf_id if outline.parent_id == leaf_id else outline.parent_id  # one string serves both
            entry.type = outline.type
            entry.timestamp = outline.timestamp
            entry.custom_type = outline.custom_type
            entry.inbox_key = outline.inbox_key
            entry._source = source
            entry._offset = offset
            entry._length = len(line)
            offset += entry._length
            message = outline.message
            if message is None:
                entry._spent = outline.usage
                entry._record = outline.data
                continue
            if entry.type == "message":
                entry.role = message.role
                leaf_id = entry.id
            usage = message.usage
            if usage is not None and (message.stop_reason not in _FAILURES or usage.total):
                entry._spent = usage
        return entries

    def __repr__(self) -> str:
        return f"Entry({self.type} {self.id})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Entry, (self.data,)  # an open file can be neither copied nor pickled

    @property
    def data(self) -> Json:
        """The line as stored, unknown fields included. Do not change it."""
        if self._data is not None:
            return self._data
        try:
            return self._read()
        except OSError:
            return self._place() | {"type": self.type}  # which shows as damaged

    @data.setter
    def data(self, data: Json) -> None:
        self._data = data

    @property
    def message(self) -> AnyMessage | None:
        """The message that this entry holds, if any. Built on first use, so opening a long session stays cheap."""
        message = self._message_in_memory()
        if message is not None or self.type == "custom":
            return message
        try:
            message = decode_message(self.data)
        except DAMAGE_ERRORS:
            message = CustomMessage("lull", f"[Entry {self.id} of this session is damaged and could not be read.]")
        if message is not None:
            self._message = message if self.is_loaded else weakref.ref(message)
        return message

    @property
    def is_calls_only(self) -> bool:
        """Whether this is a reply with tool calls and no text. The message is not decoded for it."""
        if self.role != "assistant":
            return False
        message = self._message_in_memory()
        if isinstance(message, AssistantMessage):  # this spares an unloaded entry a read of the file
            return bool(message.calls) and not any(isinstance(block, Text) for block in message.content)
        content = self._stored_message().get("content")
        if not isinstance(content, list):
            return False
        types = [block.get("type") for block in content if isinstance(block, dict)]
        return "toolCall" in types and "text" not in types

    @property
    def detail(self) -> str:
        """The model or thinking level that the entry changed to, or its custom type. Empty if it has none."""
        if self.type in ("message", "custom_message", "custom"):
            return self.custom_type or ""
        return str(self.data.get("modelId") or self.data.get("thinkingLevel") or self.data.get("customType") or "")

    @property
    def is_loaded(self) -> bool:
        """Whether `data` is in memory."""
        return self._data is not None

    def source(self) -> LineSource | None:
        """The file that an unloaded entry is read from."""
        return self._source if self._data is None else None

    def load(self) -> None:
        """Keep `data` in memory, where nothing that happens to the file can take it away."""
        if self._data is not None:
            return
        with suppress(OSError):  # it stays unloaded, as the next read may succeed
            data = self._read()
            if not self.is_lost:
                self._data = data

    def bytes_to_read(self) -> int:
        """The length of an unloaded entry's line, and 0 for a loaded one."""
        return self._length if self._data is None else 0

    def spent(self) -> Usage | UsageOutline | None:
        """The tokens and cost of the request that the entry records. None if there was none, or it failed for free."""
        if self._data is None:
            return self._spent
        fields = self._data.get("message") or self._data
        if not isinstance(fields, dict) or fields.get("usage") is None:
            return None
        try:
            usage = decode_usage(fields["usage"])
        except DAMAGE_ERRORS:
            return None
        if fields.get("stopReason") in _FAILURES and not usage.total:
            return None
        return usage

    def record_field(self, name: str) -> str | None:
        """A text in a record's data, without reading the file: its `op`, `key`, `extension` or `namespace`."""
        if self._data is None:
            return getattr(self._record, name, None)
        data = self._data.get("data")
        return _text_or_none(data.get(name)) if isinstance(data, dict) else None

    def line(self) -> bytes:
        """The entry as a line of a session file. Raises OSError, so that no copy gets holes."""
        if self._data is not None:
            return to_line(self._data)
        stored = self._source.read_verbatim(self.id, self.parent_id, self._offset, self._length)
        return stored or to_line(self._read())

    def unload(self, record: RecordOutline | None, source: LineSource, offset: int, length: int) -> None:
        """Let go of the data, which is at that place in the file. For the session log alone."""
        self._source = source
        self._offset = offset
        self._length = length
        self._spent = self.spent()
        self._record = record
        self._data = None
        if self._message is not None and not isinstance(self._message, weakref.ref):
            self._message = weakref.ref(self._message)

    def with_parent(self, parent_id: str | None) -> Entry:
        """Make a copy that hangs from that parent. An unloaded entry is not read for it."""
        if self._data is not None:
            return Entry(self._data if parent_id == self.parent_id else self._data | {"parentId": parent_id})
        copy = object.__new__(Entry)
        for name in _OF_UNLOADED_ENTRY:  # `vars` would give both entries a dictionary, which takes far more memory
            setattr(copy, name, getattr(self, name))
        copy.parent_id = parent_id
        return copy

    def _read(self) -> Json:
        """Read an unloaded entry's data from the file. Raises OSError."""
        row = self._source.read(self.id, self._offset, self._length)
        if row is None:
            return self._without_line()
        if self.is_lost:
            self.is_lost = False
        if row.get("parentId") != self.parent_id:
            return row | {"parentId": self.parent_id}
        return row

    def _message_in_memory(self) -> AnyMessage | None:
        known = self._message
        return known() if isinstance(known, weakref.ref) else known

    def _without_line(self) -> Json:
        """The data of an entry whose line is gone: made anew from its message if that is in use, or else a stand-in."""
        from lull_runtime.storage.lost_lines import stand_in

        message = self._message_in_memory()
        # A lost entry's message is the stand-in's own, and a compaction's does not say what was kept.
        if message is None or self.is_lost or self.type == "compaction":
            self.is_lost = True
            return self._place() | stand_in(self.type, self.custom_type, self._record, self._spent)
        self._data = self._place() | encode_message(message)
        return self._data

    def _place(self) -> Json:
        place = {"id": self.id, "parentId": self.parent_id, "timestamp": self.timestamp}
        if self.inbox_key is not None:
            place["inboxKey"] = self.inbox_key
        return place

    def _stored_message(self) -> Json:
        stored = self.data.get("message")
        if self.type == "message" and isinstance(stored, dict):
            return stored
        return {}


def _text_or_none(value: object) -> str | None:
    return value if isinstance(value, str) else None


def now_iso() -> str:
    """The time now, as an entry's timestamp."""
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
