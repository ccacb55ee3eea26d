"""Finds the way through a JSON Schema: its parts, its references, and the property names that need a stand-in."""

import re
import zlib
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]

COMBINATORS = ("allOf", "anyOf", "oneOf")
# The keywords that hold schemas by name, and those that hold one schema or a list of them.
_TABLES = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_NESTED = (
    *COMBINATORS,
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "not", "if", "then", "else"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
)
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")


def rewrite(schema: Schema, change: Callable[[Schema], None]) -> Schema:
    """Return a copy in which `change` has edited each schema, the innermost first. Data, such as a default, stays."""

    def rewritten(part: object) -> object:
        if isinstance(part, list):
            return [rewritten(item) for item in part]
        if isinstance(part, dict):
            return rewrite(part, change)
        return part

    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in _NESTED:
            copy[keyword] = rewritten(value)
        elif keyword in _TABLES and isinstance(value, dict):
            copy[keyword] = {name: rewritten(member) for name, member in value.items()}
    change(copy)
    return copy


def follow(schema: Schema, root: Schema) -> Schema:
    """Return the schema with its `$ref` filled in. One that leads nowhere in `root`, or in a circle, stays."""
    seen = []
    while isinstance(schema.get("$ref"), str) and schema["$ref"] not in seen:
        seen.append(schema["$ref"])
        target = _look_up(schema["$ref"], root)
        if not isinstance(target, dict):
            break
        schema = target | {keyword: value for keyword, value in schema.items() if keyword != "$ref"}
    return schema


def alternatives(schema: Schema, combinator: str) -> list[Schema]:
    """The schemas that are listed under one of the `COMBINATORS`."""
    listed = schema.get(combinator)
    if not isinstance(listed, list):
        return []
    return [item for item in listed if isinstance(item, dict)]


def plain_name(name: str) -> str:
    """The property name itself if every provider takes it, else a stand-in: `filter_45d2` for `$filter`."""
    if _PLAIN_NAME.fullmatch(name):
        return name
    stem = re.sub(r"[^A-Za-z0-9_.-]+", "_", name).strip("_")[:58]
    checksum = zlib.crc32(ascii(name).encode()) & 0xFFFF
    return f"{stem}_{checksum:04x}"


def with_real_names(root: Schema, args: Any) -> Any:
    """Return the arguments with each stand-in of `plain_name` replaced by the name in the schema."""
    real_names: dict[str, str] = {}

    def collect(schema: Schema) -> None:
        if isinstance(schema.get("properties"), dict):
            real_names.update({plain_name(name): name for name in schema["properties"] if plain_name(name) != name})

    def restore(value: Any) -> Any:
        if isinstance(value, list):
            return [restore(item) for item in value]
        if isinstance(value, dict):
            return {real_names.get(name, name): restore(member) for name, member in value.items()}
        return value

    rewrite(root, collect)
    if not real_names:
        return args
    return restore(args)


def _look_up(reference: str, root: Schema) -> object:
    start, *steps = unquote(reference).split("/")
    if start != "#":
        return None
    found: object = root
    for step in steps:
        if isinstance(found, list):
            found = {str(index): item for index, item in enumerate(found)}
        if not isinstance(found, dict):
            return None
        found = found.get(step.replace("~1", "/").replace("~0", "~"))
    return found
