"""Works out a tool's JSON Schema from its function, and how the model's arguments reach that function."""

import inspect
import re
import typing
from collections.abc import Callable
from functools import cache
from typing import Any

from lull_extensions.state import explain
from lull_runtime.errors import RegistrationError
from lull_runtime.immutable import immutable
from lull_runtime.messages import Json
from lull_runtime.system.plain_json import checked_copy, to_line
from lull_runtime.tools.types import ToolError

Parameter = inspect.Parameter
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


@immutable
class ToolSchema:
    """A schema, with the function that turns arguments that fit it into keyword arguments."""

    json: Json
    to_keywords: Callable[[Json], Json]


@cache
def warm_up() -> None:
    """Import what the first tool with parameters needs. Blocks."""
    derive_schema("first", [Parameter("text", Parameter.KEYWORD_ONLY, annotation=str)])


def derive_schema(tool: str, parameters: list[Parameter]) -> ToolSchema:
    """Make a schema from annotated parameters. Raises `RegistrationError` if they have none."""
    if not parameters:
        return ToolSchema({"type": "object", "properties": {}, "additionalProperties": False}, dict)
    import pydantic

    fields: dict[str, Any] = {}
    annotated: Any = typing.Annotated
    for number, parameter in enumerate(parameters):
        if parameter.kind in _VARIADIC or parameter.annotation is Parameter.empty:
            raise RegistrationError(f'the tool "{tool}" has no schema for `{parameter}`; give it a name and a type')
        # Under an alias, since a pydantic field cannot have every name that a parameter can.
        annotation = annotated[parameter.annotation, pydantic.Field(alias=parameter.name)]
        default = ... if parameter.default is Parameter.empty else parameter.default
        fields[f"field{number}"] = (annotation, default)
    try:
        model = pydantic.create_model("arguments", __config__=pydantic.ConfigDict(extra="forbid"), **fields)
        schema = model.model_json_schema()
    except Exception as error:
        first_sentence = re.split(r"\. |\n", str(error))[0]
        raise RegistrationError(
            f'the tool "{tool}" has no schema: {first_sentence}; use plain types, or schema='
        ) from error
    for described in (schema, *schema["properties"].values()):
        described.pop("title", None)

    def to_keywords(args: Json) -> Json:
        # `conform` drops nulls, which a required parameter may accept.
        nulls = {key: None for key in schema.get("required", ()) if key not in args}
        try:
            values = model.model_validate_json(to_line(nulls | args))
        except pydantic.ValidationError as error:
            raise ToolError(f"Wrong arguments for {tool}: {explain(error)}") from None
        return {parameter.name: getattr(values, field) for parameter, field in zip(parameters, fields, strict=True)}

    return ToolSchema(schema, to_keywords)


def match_schema(tool: str, parameters: list[Parameter], given: Json) -> ToolSchema:
    """Check a schema that the author wrote against the parameters. Raises `RegistrationError` if they disagree."""
    try:
        schema = {"type": "object", "properties": {}} | checked_copy(given)
        if schema["type"] != "object" or not isinstance(schema["properties"], dict):
            raise ValueError('its type must be "object"')
    except (TypeError, ValueError) as error:
        raise RegistrationError(f'the schema of the tool "{tool}" is wrong: {error}') from error
    properties = set(schema["properties"])
    named = [parameter for parameter in parameters if parameter.kind not in _VARIADIC]
    if len(parameters) == 1 and named and named[0].name not in properties:
        # Its only parameter takes all the arguments as one dict.
        return ToolSchema(schema, lambda args: {named[0].name: args})
    unmatched = {parameter.name for parameter in named if parameter.default is Parameter.empty} - properties
    if not any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters):
        unmatched |= properties - {parameter.name for parameter in named}
    if unmatched:
        raise RegistrationError(f'the schema and the function of the tool "{tool}" disagree about "{min(unmatched)}"')
    return ToolSchema(schema, dict)
