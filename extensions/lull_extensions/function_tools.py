"""Turns a Python function into a tool, and describes tools to extensions."""

import inspect
import os
import re
import traceback
from collections.abc import Iterable
from dataclasses import field, replace
from functools import partial
from typing import Any, get_args

from lull_extensions.binding import Binding
from lull_extensions.calling import Caller, is_generator
from lull_extensions.context import Context
from lull_extensions.extension import Exited, Extension, Function
from lull_extensions.tool_schemas import derive_schema, match_schema
from lull_runtime.agent.tool_calls import CLEAN_UP_SECONDS
from lull_runtime.errors import RegistrationError, ToolError
from lull_runtime.immutable import immutable
from lull_runtime.messages import Image, Json, ToolCall
from lull_runtime.system.images import problem
from lull_runtime.system.plain_json import checked_copy
from lull_runtime.tools.arguments import conform
from lull_runtime.tools.subjects import Subject, call_subject
from lull_runtime.tools.toolbox import Toolbox
from lull_runtime.tools.types import Risk, Tool, ToolResult, ToolUse, Writes

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


@immutable
class ToolInfo:
    """A tool as the catalogue lists it."""

    name: str
    description: str
    schema: Json
    read_only: bool
    risk: Risk
    tags: tuple[str, ...]
    extension: str | None  # None for a built-in tool
    active: bool
    label: str = ""  # what front ends call it: its name, unless it was given a label
    behind: str | None = None  # the tool that stands for it in requests
    _subject: Subject | None = field(default=None, init=False, repr=False, compare=False)
    _writes: Writes | None = field(default=None, init=False, repr=False, compare=False)

    def subject(self, args: Json) -> str:
        """What a call with these arguments is about, such as its path or command, safe to show. It never raises."""
        return call_subject(self.name, args, self._subject)

    def written_paths(self, args: Json) -> list[str] | None:
        """The files that a call with these checked arguments may write, as it spells them. `None` if it may be any."""
        paths = self._writes(args) if self._writes else None
        return None if paths is None else list(paths)


def describe_tools(toolbox: Toolbox, only: str | None = None) -> list[ToolInfo]:
    """List every tool, or `only` the one of that name."""
    return [_describe(tool, toolbox.is_active(tool)) for tool in toolbox.all.values() if only in (None, tool.name)]


def _describe(tool: Tool, active: bool) -> ToolInfo:
    info = ToolInfo(
        name=tool.name,
        description=tool.description,
        schema=tool.schema,
        read_only=tool.read_only,
        risk=tool.risk,
        tags=tool.tags,
        extension=tool.extension,
        active=active,
        label=tool.title,
        behind=tool.behind,
    )
    object.__setattr__(info, "_subject", tool.subject)  # the public constructor takes plain data only
    object.__setattr__(info, "_writes", tool.writes)
    return info


def check_metadata(risk: object, tags: Iterable[str]) -> tuple[str, ...]:
    """Return the tags as a tuple. Raises `RegistrationError` if they, or the risk, are wrong."""
    if risk not in get_args(Risk):
        raise RegistrationError(f"risk must be one of {', '.join(get_args(Risk))}, not {risk!r}")
    listed = tuple(tags)
    if isinstance(tags, str) or not all(isinstance(tag, str) for tag in listed):
        raise RegistrationError(f"tags must be a list of strings, not {tags!r}")
    return listed


class FunctionTool:
    """An extension's function, with the steps that the runtime takes to call it as a tool."""

    def __init__(
        self,
        binding: Binding,
        caller: Caller,
        extension: Extension,
        function: Function,
        name: str | None,
        schema: Json | None,
    ) -> None:
        if not callable(function) or is_generator(function):
            raise RegistrationError(f"a tool must be a function that returns its result, not {function!r}")
        name = name or getattr(function, "__name__", "")
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise RegistrationError(f'"{name}" cannot name a tool; give name= up to 64 letters, digits, _ and -')
        try:
            self._parameters = list(_signature(function).parameters.values())
        except Exception as error:
            raise RegistrationError(f'the annotations of the tool "{name}" cannot be read: {error}') from error
        self._binding = binding
        self._caller = caller
        self._extension = extension
        self._function = function
        self._name = name
        self._what = f"the tool {name}"
        from_model = [parameter for parameter in self._parameters if not _takes_context(parameter)]
        self._schema = derive_schema(name, from_model) if schema is None else match_schema(name, from_model, schema)

    def as_tool(self, description: str | None) -> Tool:
        """The runtime's form of it. Without a description, the function's docstring is used."""
        documented = self._function.func if isinstance(self._function, partial) else self._function
        text = description or inspect.getdoc(documented) or self._name
        tool = Tool(self._name, str(text), self._schema.json, self._run, self._prepare, extension=self._extension.id)
        return replace(tool, from_user=self._extension.source.kind != "bundled")

    def guard_subject(self, subject: Subject) -> Subject:
        """Wrap the extension's `subject` function, so that its failure is reported and the default is shown."""

        def guarded(args: Json) -> str | None:
            try:
                return self._caller.now(self._extension, f"the subject of {self._name}", subject, dict(args))
            except KeyError:  # the arguments may still be streaming, or be the model's mistake
                return None
            except Exception as error:
                self._caller.report_once(self._extension, f"the subject of {self._name}", self._extension.locate(error))
                return None

        return guarded

    def guard_writes(self, writes: Writes) -> Writes:
        """Wrap the extension's `writes` function, so that its failure is reported and means "any file"."""
        what = f"the writes function of {self._name}"

        def guarded(args: Json) -> list[str] | None:
            try:
                paths = self._caller.now(self._extension, what, writes, dict(args))
                if isinstance(paths, str):
                    raise TypeError("writes must return a list of paths, not one string")
                return None if paths is None else [os.fsdecode(path) for path in paths]
            except Exception as error:
                self._caller.report_once(self._extension, what, self._extension.locate(error))
                return None

        return guarded

    def _prepare(self, args: Json) -> Json:
        args = conform(self._schema.json, args)
        # Converted here too, so that wrong arguments are refused before anyone is asked to approve them.
        self._caller.now(self._extension, self._what, self._schema.to_keywords, args)
        return args

    async def _run(self, args: Json, use: ToolUse) -> ToolResult:
        extension = self._extension
        extension.check()
        try:
            result = await self._caller.call(
                extension, self._what, self._call, args, use, interruptible=False, grace=CLEAN_UP_SECONDS
            )
        except ToolError:
            raise
        except Exception as error:
            if isinstance(error, Exited):
                self._caller.report(extension, self._what, error)
            raise ToolError(extension.locate(error)) from error
        return _checked_result(self._name, result)

    async def _call(self, args: Json, use: ToolUse) -> object:
        keywords = self._schema.to_keywords(args)
        positional = []
        for parameter in self._parameters:
            if _takes_context(parameter):
                call = ToolCall(use.call_id, self._name, args)
                context = Context(self._binding.working_in(use.workspace), self._extension, use, call)
                if parameter.kind is parameter.POSITIONAL_ONLY:  # the model may have an argument of the same name
                    positional.append(context)
                else:
                    keywords[parameter.name] = context
            elif parameter.kind is parameter.POSITIONAL_ONLY:
                positional.append(keywords.pop(parameter.name))
        bound = partial(self._function, *positional, **keywords)
        if _is_async(self._function):
            result = bound()
        else:
            result = await self._caller.in_thread(self._extension, bound)
        return await result if inspect.isawaitable(result) else result


def _takes_context(parameter: inspect.Parameter) -> bool:
    return Context in (parameter.annotation, *get_args(parameter.annotation))


def _is_async(function: Function) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def _signature(function: Function) -> inspect.Signature:
    """Evaluate postponed annotations, which may name what is local to `setup` or imported only for type checkers."""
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


def _checked_result(name: str, result: object) -> ToolResult:
    """Make what the function returned safe to store and send. An image that is not is left out, with a note."""
    if isinstance(result, str):
        return ToolResult(result)
    if not (isinstance(result, ToolResult) and isinstance(result.text, str)):
        raise ToolError(f"The tool {name} ran, but returned {type(result).__name__} in place of str or ToolResult.")
    text = result.text
    images = []
    for image in result.images:
        fault = problem(image) if isinstance(image, Image) else "it is no lull.Image"
        if fault:
            text += f"\n[An image was left out: {fault}]"
        else:
            images.append(image)
    try:
        details = checked_copy(result.details)
    except ValueError as error:
        raise ToolError(f"{text}\n\nThe tool {name} ran, but its details are not plain JSON: {error}") from error
    return ToolResult(text, bool(result.is_error), tuple(images), details, bool(result.terminate))
