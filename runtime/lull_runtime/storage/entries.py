"""Session entries, and how messages are written in them: pi's session format, version 3."""

from __future__ import annotations

import weakref
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from lull_runtime.messages import (
    AnyMessage,
    AssistantMessage,
    Cost,
    CustomMessage,
    Image,
    Json,
    ShellMessage,
    SummaryMessage,
    Text,
    Thinking,
    ToolCall,
    ToolResultMessage,
    Usage,
    UserMessage,
)
from lull_runtime.system.plain_json import frozen, to_line

if TYPE_CHECKING:
    from lull_runtime.storage.outlines import LineSource, Outline, RecordOutline, UsageOutline

# Those that Lull or pi writes.
ENTRY_TYPES = {
    *("message", "custom_message", "compaction", "branch_summary", "context_edit"),
    *("model_change", "thinking_level_change", "usage", "label", "session_info", "custom"),
}
ROLES = {"user", "assistant", "toolResult", "bashExecution", "custom", "system"}  # the last is pi's system prompt
# What decoding raises for stored data of the wrong shape.
DAMAGE_ERRORS = (KeyError, TypeError, ValueError, AttributeError, OverflowError)

_STORED_API = {"anthropic": "anthropic-messages", "openai-chat": "openai-completions", "gemini": "google-generative-ai"}
_API = {stored: api for api, stored in _STORED_API.items()}
_FAILURES = ("error", "aborted")  # among the reasons why a reply stopped
_OF_UNLOADED_ENTRY = (
    *("id", "type", "timestamp", "role", "custom_type", "inbox_key"),
    *("_message", "_source", "_offset", "_length", "_spent", "_record"),
)
_USER_BLOCKS = (Text, Image)
_ASSISTANT_BLOCKS = (Text, Thinking, ToolCall)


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
    def unloaded(outline: Outline, source: LineSource, offset: int, length: int) -> Entry:
        """Make an entry whose line has not been parsed. For the reader alone."""
        entry = object.__new__(Entry)
        entry.id = outline.id
        entry.parent_id = outline.parent_id
        entry.type = outline.type
        entry.timestamp = outline.timestamp
        entry.custom_type = outline.custom_type
        entry.inbox_key = outline.inbox_key
        entry._source = source
        entry._offset = offset
        entry._length = length
        message = outline.message
        if message is None:
            entry._spent = outline.usage
            entry._record = outline.data
            return entry
        if entry.type == "message":
            entry.role = message.role
        usage = message.usage
        if usage is not None and (message.stop_reason not in _FAILURES or usage.total):
            entry._spent = usage
        return entry

    def __repr__(self) -> str:
        return f"Entry({self.type} {self.id})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Entry, (self.data,)  # an open file can be neither copied nor pickled

    @property
    def data(self) -> Json:
        """The line as stored, unknown fields included. Do not change it."""
        if self._data is not None:
            return self._data
        row = self._source.read(self.id, self._offset, self._length)
        if row is None:
            return {"type": self.type, "id": self.id, "parentId": self.parent_id, "timestamp": self.timestamp}
        if row.get("parentId") != self.parent_id:
            return row | {"parentId": self.parent_id}
        return row

    @data.setter
    def data(self, data: Json) -> None:
        self._data = data

    @property
    def message(self) -> AnyMessage | None:
        """The message that this entry holds, if any. Built on first use, so opening a long session stays cheap."""
        known = self._message
        message = known() if isinstance(known, weakref.ref) else known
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
        """Whether this is a reply with tool calls and no text. It is cheap: the message is not decoded."""
        if self.role != "assistant":
            return False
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
        """The entry as a line of a session file."""
        if not self.is_loaded:
            stored = self._source.read_verbatim(self.id, self.parent_id, self._offset, self._length)
            if stored is not None:
                return stored
        return to_line(self.data)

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


def encode_message(message: AnyMessage) -> Json:
    """Make the body of the entry that stores `message`. The log adds its id, parent and time."""
    if isinstance(message, SummaryMessage):
        kind = "compaction" if message.kind == "compaction" else "branch_summary"
        return {"type": kind, "summary": message.content, "tokensBefore": message.tokens_before}
    if isinstance(message, CustomMessage):
        return _encode_custom(message)
    if isinstance(message, AssistantMessage):
        fields = _assistant_fields(message)
    elif isinstance(message, ToolResultMessage):
        fields = _result_fields(message)
    elif isinstance(message, ShellMessage):
        fields = _shell_fields(message)
    else:
        fields = {"content": _encode_blocks(message)}
    return {"type": "message", "message": {"role": message.role, **fields, "timestamp": message.timestamp}}


def decode_message(body: Json) -> AnyMessage | None:
    """Read the message in an entry's body, or None if it holds none. Raises one of `DAMAGE_ERRORS`."""
    kind = body["type"]
    if kind in ("compaction", "branch_summary"):
        return _decode_summary(body)
    if kind == "custom_message":
        return _decode_custom(body)
    if kind != "message":
        return None
    stored = body["message"]
    match stored["role"]:
        case "user":
            return UserMessage(_decode_blocks(stored["content"], _USER_BLOCKS), _timestamp(stored))
        case "assistant":
            return _decode_assistant(stored)
        case "toolResult":
            return _decode_result(stored)
        case "bashExecution":
            return _decode_shell(stored)
        case "custom" | "hookMessage":
            return _decode_custom(stored)
    return None  # such as pi's own system prompt


def encode_usage(usage: Usage) -> Json:
    """Make the stored form of a request's tokens and cost."""
    cost = usage.cost or Cost()
    stored: Json = {
        "input": usage.input,
        "output": usage.output,
        "cacheRead": usage.cache_read,
        "cacheWrite": usage.cache_write,
        "totalTokens": usage.total,
        "cost": {
            "input": cost.input,
            "output": cost.output,
            "cacheRead": cost.cache_read,
            "cacheWrite": cost.cache_write,
            "total": cost.total,
        },
    }
    if usage.cost is None:
        stored["costUnknown"] = True  # the format has no way to leave `cost` out
    return stored


def decode_usage(stored: Json | None) -> Usage:
    """Read what `encode_usage` wrote. Missing figures are 0."""
    if not stored:
        return Usage()
    cost = None
    dollars = stored.get("cost")
    if dollars and not stored.get("costUnknown"):
        cost = Cost(
            float(dollars.get("input") or 0),
            float(dollars.get("output") or 0),
            float(dollars.get("cacheRead") or 0),
            float(dollars.get("cacheWrite") or 0),
            float(dollars.get("total") or 0),
        )
    return Usage(
        int(stored.get("input") or 0),
        int(stored.get("output") or 0),
        int(stored.get("cacheRead") or 0),
        int(stored.get("cacheWrite") or 0),
        cost,
    )


def _without_none(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _encode_custom(message: CustomMessage) -> Json:
    content = message.content if isinstance(message.content, str) else _encode_blocks(message)
    return _without_none(
        type="custom_message",
        customType=message.source,
        content=content,
        display=message.display,
        details=message.metadata,
        route=message.route,
    )


def _assistant_fields(message: AssistantMessage) -> Json:
    return _without_none(
        content=_encode_blocks(message),
        api=_STORED_API.get(message.api, message.api),
        provider=message.provider,
        model=message.model,
        usage=encode_usage(message.usage),
        stopReason=message.stop_reason,
        errorMessage=message.error,
    )


def _result_fields(message: ToolResultMessage) -> Json:
    milliseconds = None if message.duration is None else round(message.duration * 1000)
    return _without_none(
        content=_encode_blocks(message),
        toolCallId=message.call_id,
        toolName=message.name,
        isError=message.is_error,
        details=message.details,
        durationMs=milliseconds,
    )


def _shell_fields(message: ShellMessage) -> Json:
    return _without_none(
        command=message.command,
        output=message.content,
        cancelled=message.cancelled,
        truncated=message.full_output_path is not None,
        excludeFromContext=message.private,
        exitCode=message.exit_code,
        fullOutputPath=message.full_output_path,
    )


def _encode_blocks(message: AnyMessage) -> list[Json]:
    return [_encode_block(block) for block in message.blocks]


def _encode_block(block: Text | Image | Thinking | ToolCall) -> Json:
    if isinstance(block, Text):
        return _without_none(type="text", text=block.text, textSignature=block.signature)
    if isinstance(block, Image):
        return {"type": "image", "data": block.data, "mimeType": block.mime_type}
    if isinstance(block, Thinking):
        stored = _without_none(type="thinking", thinking=block.text, thinkingSignature=block.signature)
        if block.redacted:
            stored["redacted"] = True
        return stored
    call = {"type": "toolCall", "id": block.id, "name": block.name, "arguments": block.arguments}
    if block.written:
        call["written"] = {"name": block.written.name, "arguments": block.written.arguments}
    return call | _without_none(thoughtSignature=block.signature, malformed=block.malformed)


def _string(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError("expected text")
    return value


def _timestamp(stored: Json) -> int:
    timestamp = stored.get("timestamp")
    return timestamp if isinstance(timestamp, int) else 0


def _decode_summary(body: Json) -> SummaryMessage:
    return SummaryMessage(
        kind="compaction" if body["type"] == "compaction" else "branch",
        content=_string(body["summary"]),
        tokens_before=int(body.get("tokensBefore") or 0),
        timestamp=0,
    )


def _decode_assistant(stored: Json) -> AssistantMessage:
    api: str = stored.get("api", "")
    stop_reason = stored.get("stopReason", "stop")
    if stop_reason not in ("stop", "length", "toolUse", "error"):
        stop_reason = "aborted"
    error = stored.get("errorMessage")
    return AssistantMessage(
        content=_decode_blocks(stored["content"], _ASSISTANT_BLOCKS),
        api=_API.get(api, api),
        provider=str(stored.get("provider", "")),
        model=str(stored.get("model", "")),
        usage=decode_usage(stored.get("usage")),
        stop_reason=stop_reason,
        error=str(error) if error else None,
        timestamp=_timestamp(stored),
    )


def _decode_result(stored: Json) -> ToolResultMessage:
    milliseconds = stored.get("durationMs")
    return ToolResultMessage(
        call_id=_string(stored["toolCallId"]),
        name=str(stored.get("toolName", "")),
        content=_decode_blocks(stored["content"], _USER_BLOCKS),
        is_error=bool(stored.get("isError")),
        details=stored.get("details"),
        duration=None if milliseconds is None else milliseconds / 1000,
        timestamp=_timestamp(stored),
    )


def _decode_shell(stored: Json) -> ShellMessage:
    return ShellMessage(
        command=_string(stored["command"]),
        content=_string(stored.get("output", "")),
        exit_code=stored.get("exitCode"),
        cancelled=bool(stored.get("cancelled")),
        full_output_path=stored.get("fullOutputPath"),
        private=bool(stored.get("excludeFromContext")),
        timestamp=_timestamp(stored),
    )


def _decode_custom(stored: Json) -> CustomMessage:
    return CustomMessage(
        source=str(stored.get("customType", "")),
        content=_decode_blocks(stored["content"], _USER_BLOCKS),
        display=bool(stored.get("display", True)),
        metadata=stored.get("details"),
        route=stored.get("route", "message"),
        timestamp=_timestamp(stored),
    )


def _decode_blocks(content: Any, allowed: tuple[type, ...]) -> tuple[Any, ...]:
    """Blocks of an unknown type, or of one that this kind of message cannot hold, are left out."""
    if isinstance(content, str):
        return (Text(content),)
    blocks = []
    for stored in content or ():
        block = _decode_block(stored)
        if isinstance(block, allowed):
            blocks.append(block)
    return tuple(blocks)


def _decode_block(stored: Json) -> Text | Image | Thinking | ToolCall | None:
    match stored["type"]:
        case "text":
            return Text(_string(stored["text"]), stored.get("textSignature"))
        case "image":
            return Image(_string(stored["data"]), _string(stored["mimeType"]))
        case "thinking":
            return Thinking(_string(stored["thinking"]), stored.get("thinkingSignature"), bool(stored.get("redacted")))
        case "toolCall":
            return _decode_call(stored)
    return None


def _decode_call(stored: Json) -> ToolCall:
    written = None
    if stored.get("written"):
        written = _decode_call(stored | stored["written"] | {"written": None})
    return ToolCall(
        _string(stored["id"]),
        _string(stored["name"]),
        frozen(dict(stored["arguments"] or {})),
        stored.get("thoughtSignature"),
        stored.get("malformed"),
        written,
    )
