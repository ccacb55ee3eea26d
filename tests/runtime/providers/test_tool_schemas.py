"""Schemas as real servers write them are made fit for each format, and the arguments find their way back."""

import jsonschema
import pytest

from lull_runtime.providers.tool_schemas import for_anthropic, for_gemini, for_openai
from lull_runtime.tools.arguments import conform

TEXT = {"type": "string"}
POINT = {"type": "object", "properties": {"x": {"type": "integer"}}}


@pytest.mark.parametrize("adapt", [for_openai, for_anthropic])
def test_alternatives_at_the_root_become_one_object(adapt):
    by_id = {"properties": {"kind": {"const": "id"}, "id": TEXT}, "required": ["kind", "id"]}
    by_name = {"properties": {"kind": {"const": "name"}}, "required": ["kind"]}
    both = {"properties": {"page": TEXT}, "required": ["page"]}
    adapted = adapt({"oneOf": [{"$ref": "#/definitions/a"}, by_name], "allOf": [both], "definitions": {"a": by_id}})

    assert set(adapted) == {"type", "properties", "required", "definitions"}
    assert adapted["required"] == ["page", "kind"]
    assert adapted["properties"]["kind"] == {"anyOf": [{"const": "id"}, {"const": "name"}]}


@pytest.mark.parametrize("adapt", [for_openai, for_anthropic, for_gemini])
def test_older_drafts_are_respelled(adapt):
    pair = {"type": "array", "items": [TEXT, TEXT], "additionalItems": False, "default": {"items": [1]}}
    size = {"type": "number", "minimum": 0, "exclusiveMinimum": True, "required": True}
    adapted = adapt({"type": "object", "properties": {"items": pair, "size": size, "more": {"properties": []}}})

    jsonschema.Draft202012Validator.check_schema(adapted)
    assert adapted["properties"]["items"]["prefixItems"] == [TEXT, TEXT]
    assert adapted["properties"]["items"]["default"] == {"items": [1]}
    assert adapted["properties"]["size"] == {"type": "number", "exclusiveMinimum": 0}


def test_a_name_that_anthropic_refuses_has_a_stand_in_that_never_reaches_the_tool():
    schema = {"type": "object", "properties": {"$filter": TEXT, "filter": TEXT}, "required": ["$filter"]}
    adapted = for_anthropic(schema)
    (stand_in,) = adapted["required"]

    assert stand_in.isidentifier()
    assert list(adapted["properties"]) == [stand_in, "filter"]
    assert conform(schema, {stand_in: "a", "filter": "b"}) == {"$filter": "a", "filter": "b"}


def test_gemini_gets_const_as_an_enum():
    assert for_gemini({"properties": {"const": {"const": "a"}}}) == {"properties": {"const": {"enum": ["a"]}}}


@pytest.mark.parametrize(
    ("form", "given", "meant"),
    [
        ({"$ref": "#/$defs/point"}, '{"x": "1"}', {"x": 1}),
        ({"anyOf": [{"$ref": "#/$defs/point"}, {"type": "null"}]}, '{"x": 1}', {"x": 1}),
        ({"allOf": [{"type": "array", "items": {"$ref": "#/$defs/point"}}]}, ['{"x": 1}'], [{"x": 1}]),
        ({"anyOf": [POINT, TEXT]}, '{"x": 1}', '{"x": 1}'),
        ({"anyOf": [POINT, {}]}, '{"x": 1}', '{"x": 1}'),
        ({"$ref": "#/$defs/circle"}, "[1]", "[1]"),
        ({"$ref": "https://example.com/schema"}, "[1]", "[1]"),
    ],
)
def test_json_in_a_string_is_decoded_behind_references_and_alternatives(form, given, meant):
    definitions = {"point": POINT, "circle": {"anyOf": [{"$ref": "#/$defs/circle"}]}}
    assert conform({"properties": {"a": form}, "$defs": definitions}, {"a": given}) == {"a": meant}
