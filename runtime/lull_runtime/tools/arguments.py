"""Brings a model's arguments into the shape that a tool's JSON Schema asks for."""

import json
import math
from typing import Any

from lull_runtime.errors import suggest
from lull_runtime.messages import Json
from lull_runtime.tools.types import ToolError

_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "string": ((str,), "a string"),
    "integer": ((int,), "a whole number"),
    "number": ((int, float), "a number"),
    "boolean": ((bool,), "true or false"),
    "array": ((list,), "an array"),
    "object": ((dict,), "an object"),
    "null": ((type(None),), "null"),
}
# With one of these, "properties" may not be the whole list.
_OPEN = ("patternProperties", "allOf", "anyOf", "oneOf", "$ref", "if", "dependentSchemas", "unevaluatedProperties")


def conform(schema: Json, args: Json) -> Json:
    """A copy of `args` that fits, or ToolError. What this does not know of JSON Schema passes unchecked."""
    conformed: Json = _conform({**schema, "type": "object"}, args, "")
    return conformed


def _conform(schema: object, value: Any, where: str) -> Any:
    if not isinstance(schema, dict):
        return value
    declared = schema.get("type")
    kinds = declared if isinstance(declared, list) else [declared]
    if kinds and all(isinstance(kind, str) and kind in _TYPES for kind in kinds):
        value = _typed(kinds, value, where)
    if isinstance(choices := schema.get("enum"), list) and value not in choices:
        raise _wrong(where, "one of " + ", ".join(map(json.dumps, choices)), value)
    if type(value) in (int, float):
        if isinstance(least := schema.get("minimum"), int | float) and value < least:
            raise _wrong(where, f"at least {least}", value)
        if isinstance(most := schema.get("maximum"), int | float) and value > most:
            raise _wrong(where, f"at most {most}", value)
    if isinstance(value, list) and "prefixItems" not in schema:
        return [_conform(schema.get("items"), item, f"{where}[{index}]") for index, item in enumerate(value)]
    return _members(schema, value, where) if isinstance(value, dict) else value


def _typed(kinds: list[Any], value: Any, where: str) -> Any:
    accepted = [cls for kind in kinds for cls in _TYPES[kind][0]]
    meant = value
    if isinstance(value, str) and str not in accepted:
        try:
            meant = json.loads(
                value.lower() if len(value) <= len("false") and bool in accepted else value, strict=False
            )
        except (ValueError, RecursionError):
            meant = value
    if isinstance(meant, float) and float not in accepted and meant.is_integer():
        meant = int(meant)
    if isinstance(meant, dict) and accepted == [list]:
        meant = [meant]
    if type(meant) not in accepted or (isinstance(meant, float) and not math.isfinite(meant)):
        raise _wrong(where, " or ".join(_TYPES[kind][1] for kind in kinds), value)
    return meant


def _members(schema: Json, given: Json, where: str) -> Json:
    listed, needed = schema.get("properties"), schema.get("required")
    known = listed if isinstance(listed, dict) else {}
    required = [name for name in needed if isinstance(name, str)] if isinstance(needed, list) else []
    # Unless the schema invites more, an unlisted name is a slip that the tool would silently ignore.
    others = schema.get("additionalProperties", not known)
    closed = others is False and not any(keyword in schema for keyword in _OPEN)
    prefix = f"{where}." if where else ""
    members = {}
    for name, value in given.items():
        if value is None and name not in required and (closed or name in known) and not _nullable(known.get(name)):
            continue
        if closed and name not in known and name not in required:
            hint = suggest(name, known) or f"; expected {', '.join(known) or 'none'}"
            raise ToolError(f'unknown argument "{prefix}{name[:100]}"{hint}')
        members[name] = _conform(
            known.get(name, others if "patternProperties" not in schema else None), value, prefix + name
        )
    if missing := [f'"{prefix}{name}"' for name in required if name not in members]:
        raise ToolError(f"missing argument {', '.join(missing)}")
    return members


def _nullable(schema: object) -> bool:
    """Whether null is a value of its own here, such as "clear this field", and not just a way to omit one."""
    if not isinstance(schema, dict) or schema.get("default", ...) is None:
        return False
    declared, options = schema.get("type"), schema.get("anyOf") or schema.get("oneOf")
    if isinstance(options, list):
        return any(map(_nullable, options))
    return declared == "null" or (isinstance(declared, list) and "null" in declared)


def _wrong(where: str, expected: str, value: object) -> ToolError:
    subject = f'argument "{where}"' if where else "the arguments"
    return ToolError(f"{subject} must be {expected}, not {json.dumps(value, default=repr)[:80]}")
