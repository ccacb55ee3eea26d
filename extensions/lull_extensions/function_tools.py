"""Turns a Python function into a tool."""

import inspect
import re
import traceback
import typing
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import TYPE_CHECKING, Any, get_args

from lull_extensions.context import Context
from lull_extensions.extension import Exited, Extension, Function
from lull_extensions.state import explain
from lull_runtime.agent.tool_calls import CLEAN_UP_SECONDS
from lull_runtime.errors import RegistrationError
from lull_runtime.messages import Image, Json
from lull_runtime.system.images import problem
from lull_runtime.system.plain_json import checked_copy, to_line
from lull_runtime.tools.arguments import conform
from lull_runtime.tools.types import Risk, Tool, ToolError, ToolResult, ToolUse

if TYPE_CHECKING:
    from lull_extensions.host import Host

Parameter = inspect.Parameter
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


def check_metadata(risk: object, tags: Iterable[str]) -> tuple[str, ...]:
    if risk not in get_args(Risk):
        raise RegistrationError(f"risk must be one of {', '.join(get_args(Risk))}, not {risk!r}")
    listed = tuple(tags)
    if isinstance(tags, str) or not all(isinstance(tag, str) for tag in listed):
        raise RegistrationError(f"tags must be a list of strings, not {tags!r}")
    return listed


def function_tool(
    host: "Host",
    extension: Extension,
    function: Function,
    name: str | None,
    description: str | None,
    schema: Json | None,
) -> Tool:
    if not callable(function) or inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise RegistrationError(f"a tool must be a function that returns its result, not {function!r}")
    name = name or getattr(function, "__name__", "")
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise RegistrationError(f'"{name}" cannot name a tool; give name= up to 64 letters, digits, _ and -')
    try:
        parameters = list(_signature(function).parameters.values())
    except Exception as error:
        raise RegistrationError(f'the annotations of the tool "{name}" cannot be read: {error}') from error
    supplied = [p for p in parameters if Context in (p.annotation, *get_args(p.annotation))]
    from_model = [p for p in parameters if p not in supplied]
    schema, convert = _derived(name, from_model) if schema is None else _given(name, from_model, schema)
    is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)

    def prepare(args: Json) -> Json:
        args = conform(schema, args)
        host.caller.now(extension, f"the tool {name}", convert, args)
        return args

    async def call(args: Json, use: ToolUse) -> object:
        named, context = convert(args), Context(host, extension, use)
        by_place = [context if p in supplied else named.pop(p.name) for p in parameters if p.kind is p.POSITIONAL_ONLY]
        named |= {p.name: context for p in supplied if p.kind is not p.POSITIONAL_ONLY}
        bound = partial(function, *by_place, **named)
        result = bound() if is_async else await host.caller.in_thread(extension, bound)
        return await result if inspect.isawaitable(result) else result

    async def run(args: Json, use: ToolUse) -> ToolResult:
        extension.check()
        try:
            what = f"the tool {name}"
            result = await host.caller.call(
                extension, what, call, args, use, interruptible=False, grace=CLEAN_UP_SECONDS
            )
        except ToolError:
            raise
        except Exception as error:
            if isinstance(error, Exited):
                host.caller.report(extension, what, error)
            raise ToolError(extension.locate(error)) from error
        return _checked(name, result)

    text = description or inspect.getdoc(function.func if isinstance(function, partial) else function) or name
    return Tool(name, str(text), schema, run, prepare, extension=extension.id)


@cache
def warm_up() -> None:
    """Load what a first tool with parameters needs. Blocks."""
    _derived("first", [Parameter("text", Parameter.KEYWORD_ONLY, annotation=str)])


def _signature(function: Function) -> inspect.Signature:
    """Postponed annotations may name what is local to `setup`, or is imported only for type checkers."""
    found: dict[str, Any] = {}
    while True:
        try:
            return inspect.signature(function, locals=found, eval_str=True)
        except NameError as error:
            frames = [frame for frame, _ in traceback.walk_stack(inspect.currentframe())]
            scopes = [frame.f_locals for frame in frames if frame.f_globals.get("__package__") != __package__]
            scopes.append({"Context": Context, "ToolResult": ToolResult})
            scope = next((scope for scope in scopes if error.name in scope), None)
            if scope is None or error.name is None or error.name in found:
                raise
            found[error.name] = scope[error.name]


def _derived(name: str, parameters: list[Parameter]) -> tuple[Json, Callable[[Json], Json]]:
    if not parameters:
        return {"type": "object", "properties": {}, "additionalProperties": False}, dict
    import pydantic

    fields: dict[str, Any] = {}
    annotated: Any = typing.Annotated
    for number, parameter in enumerate(parameters):
        if (
            parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
            or parameter.annotation is Parameter.empty
        ):
            raise RegistrationError(f'the tool "{name}" has no schema for `{parameter}`; give it a name and a type')
        # Under an alias, since a pydantic field cannot have every name that a parameter can.
        annotation = annotated[parameter.annotation, pydantic.Field(alias=parameter.name)]
        fields[f"field{number}"] = annotation, ... if parameter.default is Parameter.empty else parameter.default
    try:
        model = pydantic.create_model("arguments", __config__=pydantic.ConfigDict(extra="forbid"), **fields)
        schema = model.model_json_schema()
    except Exception as error:
        cause = re.split(r"\. |\n", str(error))[0]
        raise RegistrationError(f'the tool "{name}" has no schema: {cause}; use plain types, or schema=') from error
    for described in (schema, *schema["properties"].values()):
        described.pop("title", None)

    def convert(args: Json) -> Json:
        needed = {key: None for key in schema.get("required", ()) if key not in args}  # nulls that `conform` dropped
        try:
            values = model.model_validate_json(to_line(needed | args))
        except pydantic.ValidationError as error:
            raise ToolError(f"Wrong arguments for {name}: {explain(error)}") from None
        return {parameter.name: getattr(values, field) for parameter, field in zip(parameters, fields, strict=True)}

    return schema, convert


def _given(name: str, parameters: list[Parameter], given: Json) -> tuple[Json, Callable[[Json], Json]]:
    try:
        schema = {"type": "object", "properties": {}} | checked_copy(given)
        if schema["type"] != "object" or not isinstance(schema["properties"], dict):
            raise ValueError('its type must be "object"')
    except (TypeError, ValueError) as error:
        raise RegistrationError(f'the schema of the tool "{name}" is wrong: {error}') from error
    named = [p for p in parameters if p.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)]
    if len(parameters) == 1 and named and named[0].name not in schema["properties"]:
        return schema, lambda args: {named[0].name: args}
    lacking = {p.name for p in named if p.default is Parameter.empty} - schema["properties"].keys()
    takes_any = any(p.kind is Parameter.VAR_KEYWORD for p in parameters)
    if odd := lacking | (set() if takes_any else schema["properties"].keys() - {p.name for p in named}):
        raise RegistrationError(f'the schema and the function of the tool "{name}" disagree about "{min(odd)}"')
    return schema, dict


def _checked(name: str, result: object) -> ToolResult:
    if isinstance(result, str):
        return ToolResult(result)
    if not (isinstance(result, ToolResult) and isinstance(result.text, str)):
        raise ToolError(f"The tool {name} ran, but returned {type(result).__name__} in place of str or ToolResult.")
    faults = [problem(image) if isinstance(image, Image) else "it is no lull.Image" for image in result.images]
    text = result.text + "".join(f"\n[An image was left out: {fault}]" for fault in faults if fault)
    images = tuple(image for image, fault in zip(result.images, faults, strict=True) if not fault)
    try:
        return ToolResult(text, bool(result.is_error), images, checked_copy(result.details))
    except ValueError as error:
        raise ToolError(f"{text}\n\nThe tool {name} ran, but its details are not plain JSON: {error}") from error
