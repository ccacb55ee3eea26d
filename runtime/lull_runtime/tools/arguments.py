"""Brings a model's arguments into the shape that a tool's JSON Schema asks for."""

import json
import math
from typing import Any, NamedTuple

from lull_runtime.errors import ToolError, suggest
from lull_runtime.messages import Json
from lull_runtime.system.json_schemas import COMBINATORS, alternatives, follow, with_real_names


class _JsonType(NamedTuple):
    """A type of JSON Schema: the Python classes that have it, and what an error calls it."""

    classes: tuple[type, ...]
    phrase: str


_TYPES = {
    "string": _JsonType((str,), "a string"),
    "integer": _JsonType((int,), "a whole number"),
    "number": _JsonType((int, float), "a number"),
    "boolean": _JsonType((bool,), "true or false"),
    "array": _JsonType((list,), "an array"),
    "object": _JsonType((dict,), "an object"),
    "null": _JsonType((type(None),), "null"),
}
# With one of these, "properties" may not be the whole list.
_OPEN = ("patternProperties", "allOf", "anyOf", "oneOf", "$ref", "if", "dependentSchemas", "unevaluatedProperties")


def conform(schema: Json, args: Json) -> Json:
    """Return a copy of `args` that fits, or raise ToolError. What this does not know of JSON Schema goes unchecked."""
    conformed = _conform({**schema, "type": "object"}, with_real_names(schema, args), "")
    decoded: Json = _decode_nested([schema], conformed, schema)
    return decoded


def _conform(schema: object, value: Any, where: str) -> Any:
    if not isinstance(schema, dict):
        return value
    kinds = _declared_types(schema)
    if kinds and all(isinstance(kind, str) and kind in _TYPES for kind in kinds):
        value = _as_type([_TYPES[kind] for kind in kinds], value, where)
    choices = schema.get("enum")
    if isinstance(choices, list) and value not in choices:
        raise _wrong(where, "one of " + ", ".join(map(json.dumps, choices)), value)
    if type(value) in (int, float):
        _check_range(schema, value, where)
    if isinstance(value, list) and "prefixItems" not in schema:
        return [_conform(schema.get("items"), item, f"{where}[{index}]") for index, item in enumerate(value)]
    if isinstance(value, dict):
        return _members(schema, value, where)
    return value


def _decode_nested(schemas: list[Any], value: Any, root: Json) -> Any:
    """Decode JSON inside a string wherever none of the schemas, behind `$ref` and `anyOf` too, takes a string."""
    forms = _forms(schemas, root)
    if isinstance(value, str):
        value = _decoded_for(forms, value)
    if isinstance(value, list):
        items = [form.get("items") for form in forms if "prefixItems" not in form]
        return [_decode_nested(items, item, root) for item in value]
    if isinstance(value, dict):
        return {name: _decode_nested(_of_member(forms, name), member, root) for name, member in value.items()}
    return value


def _forms(schemas: list[Any], root: Json) -> list[Json]:
    """The schemas, and all the alternatives that they list."""
    forms: list[Json] = []
    waiting = [schema for schema in schemas if isinstance(schema, dict)]
    while waiting:
        form = follow(waiting.pop(), root)
        if form not in forms:
            forms.append(form)
            for combinator in COMBINATORS:
                waiting += alternatives(form, combinator)
    return forms


def _of_member(forms: list[Json], name: str) -> list[Any]:
    """The schemas that an object's member has in any of the object's forms."""
    found = []
    for form in forms:
        properties = form.get("properties")
        if isinstance(properties, dict) and name in properties:
            found.append(properties[name])
        elif "patternProperties" not in form:
            found.append(form.get("additionalProperties"))
    return found


def _decoded_for(forms: list[Json], text: str) -> Any:
    """The value that the text spells, if it fits one of the forms and the text itself fits none."""
    accepted: list[type] = []
    for form in forms:
        kinds = [kind for kind in _declared_types(form) if isinstance(kind, str) and kind in _TYPES]
        if not kinds and not any(combinator in form for combinator in COMBINATORS):
            return text  # this form takes any type
        for kind in kinds:
            accepted += _TYPES[kind].classes
    if not accepted or str in accepted:
        return text
    meant = _parsed(text, may_be_boolean=bool in accepted)
    is_infinite = isinstance(meant, float) and not math.isfinite(meant)
    if type(meant) in accepted and not is_infinite:
        return meant
    return text


def _declared_types(schema: Json) -> list[Any]:
    declared = schema.get("type")
    return declared if isinstance(declared, list) else [declared]


def _check_range(schema: Json, number: float, where: str) -> None:
    least = schema.get("minimum")
    if isinstance(least, int | float) and number < least:
        raise _wrong(where, f"at least {least}", number)
    most = schema.get("maximum")
    if isinstance(most, int | float) and number > most:
        raise _wrong(where, f"at most {most}", number)


def _as_type(types: list[_JsonType], value: Any, where: str) -> Any:
    """Correct the slips that models make: JSON inside a string, 3.0 for 3, one object for a list of one."""
    accepted = [cls for json_type in types for cls in json_type.classes]
    meant = value
    if isinstance(value, str) and str not in accepted:
        meant = _parsed(value, may_be_boolean=bool in accepted)
    if isinstance(meant, float) and float not in accepted and meant.is_integer():
        meant = int(meant)
    if isinstance(meant, dict) and accepted == [list]:
        meant = [meant]
    is_infinite = isinstance(meant, float) and not math.isfinite(meant)
    if type(meant) not in accepted or is_infinite:
        raise _wrong(where, " or ".join(json_type.phrase for json_type in types), value)
    return meant


def _parsed(text: str, *, may_be_boolean: bool) -> Any:
    """Return the JSON value that the text spells, or else the text."""
    if may_be_boolean and len(text) <= len("false"):
        text = text.lower()
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return text


def _members(schema: Json, given: Json, where: str) -> Json:
    known = schema.get("properties")
    if not isinstance(known, dict):
        known = {}
    required = _required(schema)
    # Unless the schema invites more, an unlisted name is a slip that the tool would silently ignore.
    others = schema.get("additionalProperties", not known)
    is_closed = others is False and not any(keyword in schema for keyword in _OPEN)
    if "patternProperties" in schema:
        others = None
    prefix = f"{where}." if where else ""
    members = {}
    for name, value in given.items():
        if name not in required:
            null_means_absent = (is_closed or name in known) and not _nullable(known.get(name))
            if value is None and null_means_absent:
                continue
            if is_closed and name not in known:
                hint = suggest(name, known) or f"; expected {', '.join(known) or 'none'}"
                raise ToolError(f'unknown argument "{prefix}{name[:100]}"{hint}')
        members[name] = _conform(known.get(name, others), value, prefix + name)
    missing = [f'"{prefix}{name}"' for name in required if name not in members]
    if missing:
        raise ToolError(f"missing argument {', '.join(missing)}")
    return members


def _required(schema: Json) -> list[str]:
    names = schema.get("required")
    if not isinstance(names, list):
        return []
    return [name for name in names if isinstance(name, str)]


def _nullable(schema: object) -> bool:
    """Whether null is a value of its own here, such as "clear this field", and not just a way to omit one."""
    if not isinstance(schema, dict):
        return False
    if "default" in schema and schema["default"] is None:
        return False
    options = schema.get("anyOf") or schema.get("oneOf")
    if isinstance(options, list):
        return any(map(_nullable, options))
    return "null" in _declared_types(schema)


def _wrong(where: str, expected: str, value: object) -> ToolError:
    subject = f'argument "{where}"' if where else "the arguments"
    return ToolError(f"{subject} must be {expected}, not {json.dumps(value, default=repr)[:80]}")
