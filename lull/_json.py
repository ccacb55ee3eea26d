"""Events and the things in them, as plain JSON."""

import dataclasses
from pathlib import Path
from typing import Any

from lull_runtime.events import Event
from lull_runtime.messages import AnyMessage, Image, Text, Thinking, ToolCall

_BLOCKS = {Text: "text", Image: "image", Thinking: "thinking", ToolCall: "tool_call"}


def to_json(value: Any) -> Any:
    """Fields keep their Python names. Events and content blocks get a "type", and messages a "role"."""
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    if isinstance(value, dict):
        return {key: to_json(item) for key, item in value.items()}
    if not dataclasses.is_dataclass(value):
        return str(value) if isinstance(value, Path) else value
    fields = {f.name: to_json(getattr(value, f.name)) for f in dataclasses.fields(value) if not f.name.startswith("_")}
    if isinstance(value, AnyMessage):
        return {"role": value.role, **fields, "content": to_json(value.blocks)}
    kind = value.type if isinstance(value, Event) else _BLOCKS.get(type(value))
    return {"type": kind, **fields} if kind else fields
