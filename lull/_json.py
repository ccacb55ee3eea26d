"""Converts events, and the objects in them, to the JSON that `--mode json` and ACP send."""

import dataclasses
from pathlib import Path
from typing import Any

from lull_runtime.events import Event
from lull_runtime.messages import AnyMessage, Image, Text, Thinking, ToolCall

_BLOCK_TYPES = {Text: "text", Image: "image", Thinking: "thinking", ToolCall: "tool_call"}


def to_json(value: Any) -> Any:
    """Convert to lists and dicts. Fields keep their names; events and blocks get a "type", and messages a "role"."""
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    if isinstance(value, dict):
        return {key: to_json(item) for key, item in value.items()}
    if not dataclasses.is_dataclass(value):
        return str(value) if isinstance(value, Path) else value

    fields = {}
    for field in dataclasses.fields(value):
        if not field.name.startswith("_"):
            fields[field.name] = to_json(getattr(value, field.name))
    if isinstance(value, AnyMessage):
        return {"role": value.role, **fields, "content": to_json(value.blocks)}
    if isinstance(value, Event):
        return {"type": value.type, **fields}
    if type(value) in _BLOCK_TYPES:
        return {"type": _BLOCK_TYPES[type(value)], **fields}
    return fields
