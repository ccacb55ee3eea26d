"""Checks parsed TOML against the settings dataclasses, and builds them. Pydantic would cost every start 80 ms."""

import dataclasses
import json
from collections.abc import Iterator
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from lull_runtime.config.settings import Settings
from lull_runtime.errors import suggest

Keys = tuple[str, ...]
Fault = tuple[Keys, str]

_NAMES = {str: "text in quotes", int: "a whole number", float: "a number", bool: "true or false"}
_WRONG: Any = object()


def check(table: dict[str, Any]) -> tuple[dict[str, Any], list[Fault]]:
    """What is sound in `table`, and what is wrong with the rest."""
    faults: list[Fault] = []
    return _check(Settings, table, (), faults), faults


def build(kind: Any, value: Any) -> Any:
    """An instance of `kind` from a checked value."""
    if isinstance(value, dict):
        for option in _options(kind):
            if dataclasses.is_dataclass(option) and isinstance(option, type):
                kinds = {field.name: field.type for field in dataclasses.fields(option)}
                return option(**{key: build(kinds[key], member) for key, member in value.items()})
            if get_origin(option) is dict:
                return {key: build(get_args(option)[1], member) for key, member in value.items()}
    return value


def dotted(keys: Keys) -> str:
    return ".".join(key if key.replace("-", "_").isidentifier() else json.dumps(key) for key in keys)


def _options(kind: Any) -> list[Any]:
    return [arg for arg in get_args(kind) if arg is not NoneType] if get_origin(kind) in (Union, UnionType) else [kind]


def _check(kind: Any, value: Any, keys: Keys, faults: list[Fault], least: float = 0) -> Any:
    for option in _options(kind):
        if isinstance(value, dict) and dataclasses.is_dataclass(option):
            return _table(option, value, keys, faults)
        if isinstance(value, dict) and get_origin(option) is dict:
            members = {key: _check(get_args(option)[1], item, (*keys, key), faults) for key, item in value.items()}
            return {key: member for key, member in members.items() if member is not _WRONG}
        if (plain := _plain(option, value)) is not _WRONG:
            if option not in (int, float) or plain >= least:
                return plain
            faults.append((keys, f"{dotted(keys)} must be at least {least:g}, not {value}"))
            return _WRONG
    # A header's value may be a key, so it is never quoted back.
    given = (
        ""
        if "headers" in keys[2:] or isinstance(value, dict)
        else f", not {json.dumps(value, default=str, ensure_ascii=False)[:60]}"
    )
    faults.append((keys, f"{dotted(keys)} must be {' or '.join(map(_describe, _options(kind)))}{given}"))
    return _WRONG


def _table(cls: Any, table: dict[str, Any], keys: Keys, faults: list[Fault]) -> Any:
    fields = {field.name: field for field in dataclasses.fields(cls)}
    sound = {}
    for key, value in table.items():
        if (field := fields.get(key)) is None:
            faults.append(((*keys, key), f"unknown key {dotted((*keys, key))}{_hint(key, keys, fields)}"))
        elif (member := _check(field.type, value, (*keys, key), faults, field.metadata.get("ge", 0))) is not _WRONG:
            sound[key] = member
    if missing := [name for name in _required(cls) if name not in sound]:
        faults.append((keys, f"{dotted(keys)} needs {' and '.join(missing)}"))
        return _WRONG
    return sound


def _hint(key: str, keys: Keys, fields: dict[str, Any]) -> str:
    if keys and key in Settings.__dataclass_fields__:
        return "; move it above the first [table]"
    if key == "api_key":
        return "; use /login, or name a variable with api_key_env"
    return suggest(key, fields) or f"; the keys here are {', '.join(fields)}"


def _required(cls: Any) -> Iterator[str]:
    for field in dataclasses.fields(cls):
        if field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING:
            yield field.name


def _plain(kind: Any, value: Any) -> Any:
    if kind is Any:
        return value
    if isinstance(value, str):
        value = value.strip()
        if get_origin(kind) is Literal:
            return value.lower() if value.lower() in get_args(kind) else _WRONG
    if get_origin(kind) is list and isinstance(value, list):
        items = [_plain(get_args(kind)[0], item) for item in value]
        return _WRONG if _WRONG in items else items
    if kind in (int, float) and type(value) in (int, float):
        return kind(value) if abs(value) < 2**53 and kind(value) == value else _WRONG  # nan and inf fail too
    return value if type(value) is kind else _WRONG


def _describe(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return "one of " + ", ".join(map(json.dumps, get_args(kind)))
    return _NAMES.get(kind) or ('a list such as ["a", "b"]' if get_origin(kind) is list else "a table")
