"""Checks a parsed TOML or JSON table against a schema. Settings, themes and extensions' files all go through here.

A schema is a dataclass or a pydantic model. Lull's own are dataclasses, as importing pydantic would add 80 ms to
every start. A dataclass field can carry these rules in its `metadata`, which then hold for all that it contains:

    ge, le    the smallest and the largest number allowed
    aliases   other names for the key
    hints     advice for keys that people often put in this table by mistake, by key
    secret    True if the value must never be quoted in a message
    parse     a function that replaces the type check: it returns the value to use, or raises ValueError
"""

import dataclasses
import json
import re
from collections.abc import Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Any, Generic, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from lull_runtime.errors import suggest
from lull_runtime.immutable import immutable

Keys = tuple[str, ...]
Table = dict[str, Any]
Schema = TypeVar("Schema")

_TYPE_NAMES = {str: "text in quotes", int: "a whole number", float: "a number", bool: "true or false"}
_LARGEST_EXACT_NUMBER = 2**53
_QUOTED_CHARS = 60
_INVALID: Any = object()


@immutable
class Fault:
    """One mistake in a table. `keys` lead to it, and `cause` is a sentence that names it."""

    keys: Keys
    cause: str
    unknown_key: bool = False
    missing: bool = False  # the table at `keys` lacks a required key


@immutable
class Checked(Generic[Schema]):
    """The result of a check. A mistake costs only its own key, which then has its default."""

    value: Schema | None  # None if a required key is missing
    table: Table  # the valid part of what was given
    faults: list[Fault]


def check_config(
    schema: type[Schema], table: Mapping[str, Any], *, at: Keys = (), any_spelling: bool = False
) -> Checked[Schema]:
    """Check `table` against a dataclass or a pydantic model, and build an instance from what is valid.

    `at` is where the table stands in its file, for messages. With `any_spelling`, letter case, spaces, `-` and `_`
    make no difference to a dataclass's keys.
    """
    if not dataclasses.is_dataclass(schema):
        return _check_with_pydantic(schema, table, at)
    checker = _Checker(schema, at, any_spelling)
    valid = checker.members(schema, table, at, rules={})
    value = None
    if checker.is_complete(schema, valid, at):
        value = build(schema, valid)
    return Checked(value, valid, checker.faults)


def build(kind: Any, value: Any) -> Any:
    """Turn a value that has passed the check into an instance of `kind`."""
    for option in _options(kind):
        if isinstance(value, dict) and isinstance(option, type) and dataclasses.is_dataclass(option):
            kinds = _field_types(option)
            return option(**{key: build(kinds[key], member) for key, member in value.items()})
        if isinstance(value, dict) and get_origin(option) is dict:
            return {key: build(get_args(option)[1], member) for key, member in value.items()}
        if isinstance(value, list) and get_origin(option) is list:
            return [build(get_args(option)[0], item) for item in value]
    return value


def dotted(keys: Keys) -> str:
    """The keys as TOML writes them, such as `providers."my box".api`."""
    parts = []
    for key in keys:
        if key.replace("-", "_").isidentifier():
            parts.append(key)
        else:
            parts.append(json.dumps(key))
    return ".".join(parts)


class _Checker:
    """Walks a table beside its dataclass, and collects the faults."""

    def __init__(self, schema: Any, at: Keys, any_spelling: bool) -> None:
        self.faults: list[Fault] = []
        self._schema = schema
        self._at = at
        self._any_spelling = any_spelling

    def members(self, schema: Any, table: Mapping[str, Any], keys: Keys, rules: Mapping[str, Any]) -> Table:
        """The valid members of a table, under their fields' names."""
        fields = self._fields_by_spelling(schema)
        valid = {}
        seen = set()
        for key, value in table.items():
            place = (*keys, key)
            field = fields.get(self._spelling(key))
            if field is None:
                hint = rules.get("hints", {}).get(key) or self._hint(key, schema)
                self.faults.append(Fault(place, f"unknown key {dotted(place)}{hint}", unknown_key=True))
                continue
            if field.name in seen:
                self.faults.append(Fault(place, f"{dotted(place)} is set twice; keep one"))
                continue
            seen.add(field.name)
            if value is None:  # JSON's null means that the key is not set
                continue
            member = self._field(_field_types(schema)[field.name], value, place, {**rules, **field.metadata})
            if member is not _INVALID:
                valid[field.name] = member
        return valid

    def is_complete(self, schema: Any, valid: Table, keys: Keys) -> bool:
        """Whether every required key is there. If not, that is recorded as a fault."""
        missing = []
        for field in dataclasses.fields(schema):
            required = field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING
            if required and field.name not in valid:
                missing.append(field.name)
        if missing:
            self.faults.append(_lacks(keys, missing))
        return not missing

    def _field(self, kind: Any, value: Any, keys: Keys, rules: Mapping[str, Any]) -> Any:
        if "parse" not in rules:
            return self._value(kind, value, keys, rules)
        try:
            return rules["parse"](value)
        except ValueError as error:
            self.faults.append(Fault(keys, f"{dotted(keys)}: {error}"))
            return _INVALID

    def _value(self, kind: Any, value: Any, keys: Keys, rules: Mapping[str, Any]) -> Any:
        for option in _options(kind):
            if isinstance(value, Mapping) and dataclasses.is_dataclass(option):
                valid = self.members(option, value, keys, rules)
                return valid if self.is_complete(option, valid, keys) else _INVALID
            if isinstance(value, Mapping) and get_origin(option) is dict:
                return self._dict(get_args(option)[1], value, keys, rules)
            if isinstance(value, list) and _is_list_of_tables(option):
                items = [self._value(get_args(option)[0], item, keys, rules) for item in value]
                return [item for item in items if item is not _INVALID]
            plain = _plain(option, value)
            if plain is _INVALID:
                continue
            if option in (int, float):
                return self._number(plain, value, keys, rules)
            return plain
        expected = " or ".join(_describe(option) for option in _options(kind))
        self.faults.append(Fault(keys, f"{dotted(keys)} must be {expected}{_not_this(value, rules)}"))
        return _INVALID

    def _dict(self, kind: Any, table: Mapping[str, Any], keys: Keys, rules: Mapping[str, Any]) -> Table:
        valid = {}
        for key, value in table.items():
            member = self._value(kind, value, (*keys, key), rules)
            if member is not _INVALID:
                valid[key] = member
        return valid

    def _number(self, number: float, written: object, keys: Keys, rules: Mapping[str, Any]) -> Any:
        if "ge" in rules and number < rules["ge"]:
            bound = f"at least {rules['ge']:g}"
        elif "le" in rules and number > rules["le"]:
            bound = f"at most {rules['le']:g}"
        else:
            return number
        self.faults.append(Fault(keys, f"{dotted(keys)} must be {bound}, not {written}"))
        return _INVALID

    def _hint(self, key: str, schema: Any) -> str:
        """Advice on an unknown key: the table where it belongs, the nearest name, or the names that exist."""
        spelling = self._spelling(key)
        if spelling in self._fields_by_spelling(self._schema):
            if self._at:
                return f"; it belongs under [{dotted(self._at)}]"
            return "; move it above the first [table]"
        for name, kind in _field_types(self._schema).items():
            if dataclasses.is_dataclass(kind) and spelling in self._fields_by_spelling(kind):
                return f"; it belongs under [{dotted((*self._at, name))}]"
        return _nearest_key(key, list(_field_types(schema)))

    def _fields_by_spelling(self, schema: Any) -> dict[str, dataclasses.Field[Any]]:
        fields = {}
        for field in dataclasses.fields(schema):
            for name in (field.name, *field.metadata.get("aliases", ())):
                fields[self._spelling(name)] = field
        return fields

    def _spelling(self, key: str) -> str:
        if self._any_spelling:
            return re.sub(r"[\s_-]", "", key).casefold()
        return key


@cache
def _field_types(schema: Any) -> dict[str, Any]:
    types = {field.name: field.type for field in dataclasses.fields(schema)}
    if any(isinstance(kind, str) for kind in types.values()):  # under `from __future__ import annotations`
        resolved = get_type_hints(schema)
        return {name: resolved[name] for name in types}
    return types


def _options(kind: Any) -> list[Any]:
    """The members of a union other than None, or else the type alone."""
    if get_origin(kind) in (Union, UnionType):
        return [option for option in get_args(kind) if option is not NoneType]
    return [kind]


def _is_list_of_tables(kind: Any) -> bool:
    return get_origin(kind) is list and dataclasses.is_dataclass(get_args(kind)[0])


def _plain(kind: Any, value: Any) -> Any:
    """A text, number, switch or list of those as `kind`, or `_INVALID`."""
    if kind is Any:
        return value
    if isinstance(value, str):
        value = value.strip()
    if get_origin(kind) is Literal:
        for choice in get_args(kind):
            if type(choice) is type(value) and str(choice).lower() == str(value).lower():
                return choice
        return _INVALID
    if get_origin(kind) is list and isinstance(value, list):
        items = [_plain(get_args(kind)[0], item) for item in value]
        return _INVALID if _INVALID in items else items
    if kind in (int, float) and type(value) in (int, float):
        exact = abs(value) < _LARGEST_EXACT_NUMBER and kind(value) == value  # nan and inf are not
        return kind(value) if exact else _INVALID
    return value if type(value) is kind else _INVALID


def _describe(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return "one of " + ", ".join(json.dumps(choice) for choice in get_args(kind))
    if _is_list_of_tables(kind):
        return "a list of tables"
    if get_origin(kind) is list:
        return 'a list such as ["a", "b"]'
    return _TYPE_NAMES.get(kind, "a table")


def _not_this(value: object, rules: Mapping[str, Any]) -> str:
    """The end of a message, which quotes the wrong value."""
    if rules.get("secret") or isinstance(value, Mapping):
        return ""
    quoted = json.dumps(value, default=str, ensure_ascii=False)
    return f", not {quoted[:_QUOTED_CHARS]}"


def _nearest_key(key: str, known: list[str]) -> str:
    return suggest(key, known) or f"; the keys here are {', '.join(known)}"


def _lacks(keys: Keys, names: list[str]) -> Fault:
    return Fault(keys, f"{dotted(keys) or 'it'} needs {' and '.join(names)}", missing=True)


def _check_with_pydantic(model: Any, table: Mapping[str, Any], at: Keys) -> Checked[Any]:
    from pydantic import ValidationError

    valid = dict(table)
    faults: list[Fault] = []
    extra = "allow" if model.model_config.get("extra") == "allow" else "forbid"
    while True:
        try:
            return Checked(model.model_validate(valid, extra=extra), valid, faults)
        except ValidationError as error:
            details = error.errors()
        wrong = [detail for detail in details if detail["loc"] and detail["loc"][0] in valid]
        faults += [_pydantic_fault(model, detail, at) for detail in wrong or details]
        if not wrong:  # leaving out more keys cannot help
            return Checked(None, valid, faults)
        for detail in wrong:
            valid.pop(str(detail["loc"][0]), None)


def _pydantic_fault(model: Any, detail: Mapping[str, Any], at: Keys) -> Fault:
    """One of pydantic's errors, in the words that Lull's own settings get."""
    keys = (*at, *(part for part in detail["loc"] if isinstance(part, str)))
    if detail["type"] == "missing":
        return _lacks(keys[:-1], [keys[-1]])
    if detail["type"] == "extra_forbidden":
        hint = ""
        if len(detail["loc"]) == 1:
            known = [field.alias or name for name, field in model.model_fields.items()]
            hint = _nearest_key(keys[-1], known)
        return Fault(keys, f"unknown key {dotted(keys)}{hint}", unknown_key=True)
    message = detail["msg"]
    return Fault(keys, f"{dotted(keys)}: {message[:1].lower()}{message[1:]}")
