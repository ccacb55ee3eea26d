"""Session entries, and how messages are written in them: pi's session format, version 3."""

from datetime import UTC, datetime
from functools import cached_property
from typing import Any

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
from lull_runtime.system.plain_json import frozen

_STORED_API = {"anthropic": "anthropic-messages", "openai-chat": "openai-completions", "gemini": "google-generative-ai"}
_API = {stored: api for api, stored in _STORED_API.items()}


class Entry:
    """One line of a session file. `data` is the line as stored, unknown fields included; do not change it."""

    def __init__(self, data: Json) -> None:
        self.data = data
        self.id: str = data["id"]
        self.parent_id: str | None = data.get("parentId")
        self.type: str = data["type"]

    def __repr__(self) -> str:
        return f"Entry({self.type} {self.id})"

    @cached_property
    def message(self) -> AnyMessage | None:
        """The message that this entry holds, if any. Built on first use, so opening a long session stays cheap."""
        try:
            return decode_message(self.data)
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
            return CustomMessage("lull", f"[Entry {self.id} of this session is damaged and could not be read.]")


def now_iso() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def encode_message(message: AnyMessage) -> Json:
    """The body of the entry that stores `message`."""
    if isinstance(message, SummaryMessage):
        kind = "compaction" if message.kind == "compaction" else "branch_summary"
        return {"type": kind, "summary": message.content, "tokensBefore": message.tokens_before}
    if isinstance(message, CustomMessage):
        body = {"type": "custom_message", "customType": message.source, "content": _content(message.content)}
        return body | _present(display=message.display, details=message.metadata, route=message.route)
    fields: Json = {"content": [_encode_block(block) for block in message.blocks]}
    if isinstance(message, AssistantMessage):
        fields |= {"api": _STORED_API.get(message.api, message.api), "provider": message.provider}
        fields |= {"model": message.model, "usage": encode_usage(message.usage), "stopReason": message.stop_reason}
        fields |= _present(errorMessage=message.error)
    elif isinstance(message, ToolResultMessage):
        fields |= {"toolCallId": message.call_id, "toolName": message.name, "isError": message.is_error}
        milliseconds = None if message.duration is None else round(message.duration * 1000)
        fields |= _present(details=message.details, durationMs=milliseconds)
    elif isinstance(message, ShellMessage):
        fields = {"command": message.command, "output": message.content, "cancelled": message.cancelled}
        fields |= {"truncated": message.full_output_path is not None, "excludeFromContext": message.private}
        fields |= _present(exitCode=message.exit_code, fullOutputPath=message.full_output_path)
    return {"type": "message", "message": {"role": message.role, **fields, "timestamp": message.timestamp}}


def decode_message(body: Json) -> AnyMessage | None:
    kind = body["type"]
    if kind in ("compaction", "branch_summary"):
        summary, tokens = _string(body["summary"]), int(body.get("tokensBefore") or 0)
        return SummaryMessage("compaction" if kind == "compaction" else "branch", summary, tokens, 0)
    if kind not in ("message", "custom_message"):
        return None
    stored = body["message"] if kind == "message" else body
    role, stamp = stored["role"] if kind == "message" else "custom", stored.get("timestamp")
    when = stamp if isinstance(stamp, int) else 0
    if role == "user":
        return UserMessage(_blocks(stored["content"], Text | Image), when)
    if role == "assistant":
        api, stop = stored.get("api", ""), stored.get("stopReason", "stop")
        return AssistantMessage(
            _blocks(stored["content"], Text | Thinking | ToolCall),
            _API.get(api, api),
            str(stored.get("provider", "")),
            str(stored.get("model", "")),
            decode_usage(stored.get("usage")),
            stop if stop in ("stop", "length", "toolUse", "error") else "aborted",
            str(stored["errorMessage"]) if stored.get("errorMessage") else None,
            when,
        )
    if role == "toolResult":
        milliseconds = stored.get("durationMs")
        return ToolResultMessage(
            _string(stored["toolCallId"]),
            str(stored.get("toolName", "")),
            _blocks(stored["content"], Text | Image),
            bool(stored.get("isError")),
            stored.get("details"),
            None if milliseconds is None else milliseconds / 1000,
            when,
        )
    if role == "bashExecution":
        return ShellMessage(
            _string(stored["command"]),
            _string(stored.get("output", "")),
            stored.get("exitCode"),
            bool(stored.get("cancelled")),
            stored.get("fullOutputPath"),
            bool(stored.get("excludeFromContext")),
            when,
        )
    if role in ("custom", "hookMessage"):
        source, content = str(stored.get("customType", "")), _blocks(stored["content"], Text | Image)
        route = stored.get("route", "message")
        return CustomMessage(source, content, bool(stored.get("display", True)), stored.get("details"), route, when)
    return None  # such as pi's own system prompt


def encode_usage(usage: Usage) -> Json:
    cost = usage.cost or Cost()
    prices = {"input": cost.input, "output": cost.output, "cacheRead": cost.cache_read, "cacheWrite": cost.cache_write}
    stored: Json = {"input": usage.input, "output": usage.output, "cacheRead": usage.cache_read}
    stored |= {"cacheWrite": usage.cache_write, "totalTokens": usage.total, "cost": prices | {"total": cost.total}}
    return stored if usage.cost else stored | {"costUnknown": True}  # the format has no way to leave `cost` out


def decode_usage(stored: Json | None) -> Usage:
    if not stored:
        return Usage()
    names, prices = ("input", "output", "cacheRead", "cacheWrite"), stored.get("cost")
    known = prices and not stored.get("costUnknown")
    cost = Cost(*(float(prices.get(name) or 0) for name in (*names, "total"))) if prices and known else None
    tokens = [int(stored.get(name) or 0) for name in names]
    return Usage(tokens[0], tokens[1], tokens[2], tokens[3], cost)


def _present(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _string(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError("expected text")
    return value


def _content(content: str | tuple[Text | Image, ...]) -> Any:
    return content if isinstance(content, str) else [_encode_block(block) for block in content]


def _encode_block(block: Text | Image | Thinking | ToolCall) -> Json:
    if isinstance(block, Text):
        return _present(type="text", text=block.text, textSignature=block.signature)
    if isinstance(block, Image):
        return {"type": "image", "data": block.data, "mimeType": block.mime_type}
    if isinstance(block, Thinking):
        hidden = block.redacted or None
        return _present(type="thinking", thinking=block.text, thinkingSignature=block.signature, redacted=hidden)
    call = {"type": "toolCall", "id": block.id, "name": block.name, "arguments": block.arguments}
    return call | _present(thoughtSignature=block.signature, malformed=block.malformed)


def _blocks(content: Any, allowed: Any) -> tuple[Any, ...]:
    if isinstance(content, str):
        return (Text(content),)
    return tuple(block for stored in content or () if isinstance(block := _decode_block(stored), allowed))


def _decode_block(stored: Json) -> Text | Image | Thinking | ToolCall | None:
    match stored["type"]:
        case "text":
            return Text(_string(stored["text"]), stored.get("textSignature"))
        case "image":
            return Image(_string(stored["data"]), _string(stored["mimeType"]))
        case "thinking":
            return Thinking(_string(stored["thinking"]), stored.get("thinkingSignature"), bool(stored.get("redacted")))
        case "toolCall":
            call_id, name, arguments = _string(stored["id"]), _string(stored["name"]), dict(stored["arguments"] or {})
            return ToolCall(call_id, name, frozen(arguments), stored.get("thoughtSignature"), stored.get("malformed"))
    return None
