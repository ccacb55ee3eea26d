"""How messages are written in a session's entries: pi's session format, version 3."""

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

# What decoding raises for stored data of the wrong shape.
DAMAGE_ERRORS = (KeyError, TypeError, ValueError, AttributeError, OverflowError)

_STORED_API = {"anthropic": "anthropic-messages", "openai-chat": "openai-completions", "gemini": "google-generative-ai"}
_API = {stored: api for api, stored in _STORED_API.items()}
_USER_BLOCKS = (Text, Image)
_ASSISTANT_BLOCKS = (Text, Thinking, ToolCall)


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
