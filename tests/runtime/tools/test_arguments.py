import pytest

from lull_runtime.tools.arguments import conform
from lull_runtime.tools.types import ToolError

EDIT = {"oldText": "a", "newText": "b"}


@pytest.mark.parametrize(
    ("tool", "sent", "meant"),
    [
        ("read", {"path": "1", "offset": "5", "limit": None}, {"path": "1", "offset": 5}),
        ("read", {"path": "f", "limit": 5.0}, {"path": "f", "limit": 5}),
        ("grep", {"pattern": "true", "literal": "True"}, {"pattern": "true", "literal": True}),
        ("edit", {"path": "f", "edits": '[{"oldText": "a", "newText": "b"}]'}, {"path": "f", "edits": [EDIT]}),
        ("edit", {"path": "f", "edits": EDIT}, {"path": "f", "edits": [EDIT]}),
        ("edit", {"path": "f", **EDIT}, {"path": "f", "edits": [EDIT]}),
    ],
)
def test_harmless_shapes_are_accepted(tools, tool, sent, meant):
    assert tools.by_name[tool].prepare(sent) == meant


@pytest.mark.parametrize(
    ("tool", "sent", "message"),
    [
        ("read", {}, 'missing argument "path"'),
        ("read", {"file_path": "f"}, 'unknown argument "file_path"; did you mean "path"?'),
        ("read", {"path": None}, '"path" must be a string, not null'),
        ("read", {"path": "f", "limit": True}, '"limit" must be a whole number, not true'),
        ("read", {"path": "f", "offset": -3}, '"offset" must be at least 0'),
        ("bash", {"command": "x", "timeout": "NaN"}, '"timeout" must be a number'),
        ("edit", {"path": "f", "edits": [{"oldText": "a"}]}, 'missing argument "edits[0].newText"'),
    ],
)
def test_a_wrong_argument_is_named(tools, tool, sent, message):
    with pytest.raises(ToolError) as raised:
        tools.by_name[tool].prepare(sent)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    "schema",
    [
        {},
        {"properties": {"a": True, "b": {"$ref": "#/$defs/b"}}},
        {"properties": {"a": {"anyOf": [{"type": "string"}]}}, "additionalProperties": True},
        {"properties": {"a": {"type": ["string", "integer"]}}, "patternProperties": {"^b": {}}},
        {"properties": {"a": {"type": "novel"}, "b": {"type": "object"}}, "required": True},
    ],
)
def test_what_it_does_not_know_of_a_schema_passes(schema):
    args = {"a": "1", "b": {"c": None}}
    assert conform(schema, args) == args


def test_a_null_that_the_schema_allows_is_kept():
    schema = {"properties": {"due": {"type": ["string", "null"]}, "to": {"anyOf": [{"type": "null"}]}}}
    assert conform(schema, {"due": None, "to": None}) == {"due": None, "to": None}
