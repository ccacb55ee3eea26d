"""Adapts a tool's JSON Schema to what a wire format accepts. One schema that is refused fails the whole request."""

from collections.abc import Callable

from lull_runtime.models import ToolSpec
from lull_runtime.system.json_schemas import COMBINATORS, Schema, alternatives, follow, plain_name, rewrite

_NOT_AT_THE_ROOT = (*COMBINATORS, "$ref", "$schema", "enum", "const", "not")
_DEEPEST_ALTERNATIVE = 8


def adapted(tool: ToolSpec, adapt: Callable[[Schema], Schema]) -> Schema:
    """The tool's schema after one of the functions below. It is worked out once, not for each request."""
    if adapt not in tool._memo:
        tool._memo[adapt] = adapt(tool.schema)
    schema: Schema = tool._memo[adapt]
    return schema


def for_anthropic(schema: Schema) -> Schema:
    """Draft 2020-12, with a plain object at the root and plain property names. `conform` restores the names."""
    modern = rewrite(_with_plain_root(schema), _modernise)
    return rewrite(modern, _use_plain_names)


def for_openai(schema: Schema) -> Schema:
    """A plain object at the root, and `items` in every array."""
    modern = rewrite(_with_plain_root(schema), _modernise)
    return rewrite(modern, _require_items)


def for_gemini(schema: Schema) -> Schema:
    """Draft 2020-12 without `const`, which Gemini ignores."""
    modern = rewrite(schema, _modernise)
    return rewrite(modern, _const_as_enum)


def _with_plain_root(schema: Schema) -> Schema:
    """Move the properties of the root's alternatives up to it. The tool still checks which go together."""
    merged = _merge_alternatives(schema, schema, _DEEPEST_ALTERNATIVE)
    root = {keyword: value for keyword, value in merged.items() if keyword not in _NOT_AT_THE_ROOT}
    root["type"] = "object"
    return root


def _merge_alternatives(schema: Schema, root: Schema, depth: int) -> Schema:
    schema = follow(schema, root)
    if depth == 0 or not any(combinator in schema for combinator in COMBINATORS):
        return schema
    forms: dict[str, list[object]] = {}  # of each property, among the alternatives
    required = _required(schema)
    for combinator in COMBINATORS:
        parts = [_merge_alternatives(part, root, depth - 1) for part in alternatives(schema, combinator)]
        for part in parts:
            for name, form in _properties(part).items():
                if form not in forms.setdefault(name, []):
                    forms[name].append(form)
            for name in _required(part):
                if combinator == "allOf" or all(name in _required(other) for other in parts):
                    required.append(name)
    properties = {name: found[0] if len(found) == 1 else {"anyOf": found} for name, found in forms.items()}
    merged = schema | {"properties": properties | _properties(schema)}
    if required:
        merged["required"] = list(dict.fromkeys(required))
    return merged


def _properties(schema: Schema) -> Schema:
    properties = schema.get("properties")
    return properties if isinstance(properties, dict) else {}


def _required(schema: Schema) -> list[str]:
    names = schema.get("required")
    if not isinstance(names, list):
        return []
    return [name for name in names if isinstance(name, str)]


def _modernise(schema: Schema) -> None:
    """Respell what older drafts allowed and draft 2020-12 does not."""
    if isinstance(schema.get("items"), list):
        positions = schema.pop("items")
        if positions:
            schema["prefixItems"] = positions
        if "additionalItems" in schema:
            schema["items"] = schema.pop("additionalItems")
    for exclusive, inclusive in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(exclusive), bool):
            is_exclusive = schema.pop(exclusive)
            if is_exclusive and inclusive in schema:
                schema[exclusive] = schema.pop(inclusive)
    if not isinstance(schema.get("required", []), list):
        del schema["required"]
    if not isinstance(schema.get("properties", {}), dict):  # PHP writes an empty object as []
        schema["properties"] = {}


def _use_plain_names(schema: Schema) -> None:
    if "properties" in schema:
        schema["properties"] = {plain_name(name): form for name, form in schema["properties"].items()}
    if "required" in schema:
        schema["required"] = [plain_name(name) for name in _required(schema)]


def _require_items(schema: Schema) -> None:
    declared = schema.get("type")
    is_array = declared == "array" or (isinstance(declared, list) and "array" in declared)
    if is_array and not isinstance(schema.get("items"), dict):
        schema["items"] = {}


def _const_as_enum(schema: Schema) -> None:
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
