"""The half of `ExtensionAPI` that adds things to Lull. Every mistake fails here, when it is made."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace as changed
from functools import partial
from typing import Any, TypedDict, TypeVar, Unpack, overload

from lull_extensions.calling import require_signature
from lull_extensions.command_runners import guarded_runner
from lull_extensions.commands import Command, CommandResult, Commands, Completer, make_command
from lull_extensions.context import CommandContext, Context
from lull_extensions.descriptors import Descriptor
from lull_extensions.endpoint import Endpoint, as_preset
from lull_extensions.event_types import TypedOn
from lull_extensions.extension import Extension, Function, ToolMetadata
from lull_extensions.flags import TAKEN_LATER, Flag, FlagValue
from lull_extensions.function_tools import FunctionTool, check_metadata
from lull_extensions.guards import GuardedProvider, guarded_redactor, guarded_resolver
from lull_extensions.host import Host
from lull_extensions.registry import is_lower
from lull_extensions.scopes import check_scopes
from lull_extensions.state import SessionState, is_model
from lull_extensions.subscriptions import event_class
from lull_extensions.threads import ExtensionHandle, live
from lull_runtime.errors import NotFoundError, RegistrationError, suggest
from lull_runtime.events import ToolCallEvent
from lull_runtime.messages import Json
from lull_runtime.models import Model, Provider
from lull_runtime.system.command_runner import CommandWrapper
from lull_runtime.tools.subjects import Subject
from lull_runtime.tools.toolbox import CallResolver
from lull_runtime.tools.types import Risk, Writes

CommandAnswer = str | CommandResult | None
F = TypeVar("F", bound=Function)
C = TypeVar("C", bound=Callable[[str, CommandContext], CommandAnswer | Awaitable[CommandAnswer]])
T = TypeVar("T")

_SHORTCUT = re.compile(r"((ctrl|alt|shift|super)\+)+\w+|f\d\d?", re.IGNORECASE)
_TRIGGER = re.compile(r"[^\w\s/!]\S*")  # "/" and "!" begin commands


class ToolOptions(TypedDict, total=False):
    """The keywords of `register_tool`. `_add_tool` has their defaults."""

    name: str | None
    description: str | None
    risk: Risk
    tags: Sequence[str]
    replace: bool
    schema: Json | None
    read_only: bool
    label: str
    subject: Subject | None
    behind: str | None
    writes: Writes | None


def check_descriptor(descriptor: Descriptor, states: Mapping[str, SessionState[Any]], commands: Commands) -> None:
    """Raise `RegistrationError` if a UI descriptor names a state, field or command that does not exist."""
    what = f'the UI descriptor "{descriptor.id}"'
    if descriptor.state is not None:
        state = states.get(descriptor.state)
        if state is None:
            raise RegistrationError(f'{what} names the unknown state "{descriptor.state}"; register that too')
        known = state._fields | state._shown().keys()
        unknown = descriptor.fields - known
        if unknown:
            raise RegistrationError(f'{what} names the unknown field "{min(unknown)}"{suggest(min(unknown), known)}')
    for action in descriptor.actions:
        if not commands.is_known(action.command):
            hint = suggest(action.command.split()[0].removeprefix("/"), commands.all)
            raise RegistrationError(f'{what} names the unknown command "{action.command}"{hint}')


# Extensions had tools of these names before Lull did, and go on working without replace=True.
_YIELDING_TOOLS = ("apply_patch", "web_fetch")


class Registration(ExtensionHandle, TypedOn):
    """The `on` and `register_*` methods of `ExtensionAPI`."""

    def __init__(self, host: Host, extension: Extension) -> None:
        super().__init__(extension, host.runtime.loop)
        self._host = host
        self._runtime = host.runtime
        self._registry = host.registry

    @live
    def _on(self, name: str, handler: Function | None) -> Function:
        event_class(name)
        if handler is None:
            return self._decorator(f'on("{name}")', partial(self._on, name))
        require_signature(handler, f'the handler of "{name}"', "event", "ctx")
        self._extension.handlers.setdefault(name, []).append(handler)
        self._registry.merge_handlers()
        return handler

    @overload
    def register_tool(self, fn: F, **options: Unpack[ToolOptions]) -> F: ...

    @overload
    def register_tool(self, **options: Unpack[ToolOptions]) -> Callable[[F], F]: ...

    def register_tool(self, fn: Function | None = None, **options: Any) -> Function:
        """Offer a function to the model. Its signature gives the schema, and its docstring the description."""
        if fn is None:
            return self._decorator("register_tool()", lambda fn: self._add_tool(fn, **options))
        return self._add_tool(fn, **options)

    @live
    def _add_tool(
        self,
        fn: Function,
        *,
        name: str | None = None,
        description: str | None = None,
        risk: Risk = "high",
        tags: Sequence[str] = (),
        replace: bool = False,
        schema: Json | None = None,
        read_only: bool = False,
        label: str = "",
        subject: Subject | None = None,
        behind: str | None = None,
        writes: Writes | None = None,
    ) -> Function:
        tags = check_metadata(risk, tags)
        if not isinstance(label, str):
            raise RegistrationError(f"the label of a tool must be a string, not {label!r}")
        function_tool = FunctionTool(self._host.binding, self._host.caller, self._extension, fn, name, schema)
        tool = changed(function_tool.as_tool(description), risk=risk, tags=tags, read_only=bool(read_only), label=label)
        if behind is not None:
            if not isinstance(behind, str) or behind == tool.name:
                raise RegistrationError(f"behind= takes the name of another tool, not {behind!r}")
            tool = changed(tool, behind=behind)
        if subject is not None:
            require_signature(subject, f'the subject of the tool "{tool.name}"', "args", sync=True)
            tool = changed(tool, subject=function_tool.guard_subject(subject))
        if writes is not None:
            require_signature(writes, f'the writes function of the tool "{tool.name}"', "args", sync=True)
            tool = changed(tool, writes=function_tool.guard_writes(writes))
        old = self._runtime.toolbox.all.get(tool.name)
        if old and not replace and (old.from_user or old.name not in _YIELDING_TOOLS):
            owner = old.extension or "Lull"
            raise RegistrationError(f'the tool name "{tool.name}" is taken by {owner}; pass replace=True')
        # Otherwise the tool of an extension that loaded later would go on winning.
        extensions = self._registry.all
        for later in extensions[extensions.index(self._extension) + 1 :]:
            later.tools.pop(tool.name, None)
        self._extension.tools[tool.name] = tool
        if replace:
            self._extension.replacing.add(tool.name)
        self._registry.merge_tools()
        return fn

    @live
    def unregister_tool(self, name: str) -> None:
        """Remove one of this extension's tools. One that it had replaced comes back."""
        if self._extension.tools.pop(name, None) is None:
            raise NotFoundError(f'{self._extension.id} has no tool "{name}"; to hide another, use pi.set_active_tools')
        self._registry.merge_tools()

    @live
    def register_tool_metadata(
        self, name: str, *, risk: Risk | None = None, tags: Sequence[str] = (), label: str = "", description: str = ""
    ) -> None:
        """Add tags to any tool, or change its risk, label or description. Lowering another's risk needs trust."""
        if not (isinstance(label, str) and isinstance(description, str)):
            raise RegistrationError(f'the label and the description of "{name}" must be strings')
        extension = self._extension
        tags = check_metadata(risk or "high", tags)
        tools = self._runtime.toolbox.all
        if name not in tools:
            raise RegistrationError(f'unknown tool "{name}"{suggest(name, tools)}')
        if risk and is_lower(risk, tools[name].risk) and tools[name].extension != extension.id:
            extension.require_trust(f'lowering the risk of "{name}"')
        earlier = extension.tool_metadata.get(name, ToolMetadata())
        extension.tool_metadata[name] = ToolMetadata(
            risk or earlier.risk, (*earlier.tags, *tags), label or earlier.label, description or earlier.description
        )
        self._registry.merge_tools()

    @live
    def register_call_resolver(self, fn: CallResolver) -> CallResolver:
        """Let `fn(call)` return the `ToolCall` that a model's call stands for, before anything judges or shows it."""
        require_signature(fn, "a call resolver", "call", sync=True)
        self._extension.resolvers.append(guarded_resolver(self._host.caller, self._extension, fn))
        self._registry.merge_tools()
        return fn

    @live
    def register_tool_policy(self, handler: Callable[[ToolCallEvent, Context], object]) -> None:
        """Judge every call before ordinary handlers do, and again if they change it. For trusted extensions."""
        self._extension.require_trust("a tool policy")
        require_signature(handler, "a tool policy", "event", "ctx")
        self._extension.policies.append(handler)
        self._registry.merge_handlers()

    @live
    def register_command_runner(self, runner: CommandWrapper) -> None:
        """Decide how and where commands run: `runner(launch, run)` awaits `run` with a changed launch. Needs trust."""
        self._extension.require_trust("a command runner")
        require_signature(runner, "a command runner", "launch", "run")
        self._extension.command_runners.append(guarded_runner(self._host.caller, self._extension, runner))
        self._registry.merge_handlers()

    @overload
    def register_command(
        self,
        name: str,
        handler: C,
        *,
        description: str = "",
        required_scopes: Iterable[str] = (),
        complete: Completer | None = None,
        argument_hint: str = "",
    ) -> C: ...

    @overload
    def register_command(
        self,
        name: str,
        *,
        description: str = "",
        required_scopes: Iterable[str] = (),
        complete: Completer | None = None,
        argument_hint: str = "",
    ) -> Callable[[C], C]: ...

    def register_command(self, name: str, handler: Function | None = None, **options: Any) -> Function:
        """Add `/name`. `handler(args, ctx)` runs at once, mid-run too; `complete(prefix)` lists arguments."""
        if callable(name):
            raise RegistrationError('register_command needs a name: @pi.register_command("name")')
        if handler is None:
            return self._decorator(f'register_command("{name}")', lambda fn: self._add_command(name, fn, **options))
        return self._add_command(name, handler, **options)

    @live
    def _add_command(
        self,
        name: str,
        handler: Function,
        *,
        description: str = "",
        required_scopes: Iterable[str] = (),
        complete: Completer | None = None,
        argument_hint: str = "",
    ) -> Function:
        description = description or (handler.__doc__ or "").strip().partition("\n")[0]
        command = make_command(self._extension, name, handler, description, required_scopes, complete, argument_hint)
        self._host.commands.add(command)
        return handler

    @live
    def register_shortcut(
        self, key: str, handler: Callable[[CommandContext], object], *, description: str = ""
    ) -> None:
        """Run `handler(ctx)` when the key, such as "ctrl+alt+p", is pressed in the terminal app."""
        if not (isinstance(key, str) and _SHORTCUT.fullmatch(key)):
            raise RegistrationError(f'{key!r} cannot be a shortcut; name a key such as "ctrl+alt+p" or "f5"')
        key = key.lower()
        require_signature(handler, f"the handler of {key}", "ctx")
        shortcut = Command(key, description, (), lambda args, ctx: handler(ctx), None, self._extension)
        self._host.commands.add_shortcut(shortcut)

    @live
    def register_completion(self, trigger: str, provider: Completer) -> None:
        """Offer the strings of `provider(prefix)` in the editor, for a word that begins with `trigger`."""
        if not (isinstance(trigger, str) and _TRIGGER.fullmatch(trigger)) or trigger == "@":
            raise RegistrationError(
                f'{trigger!r} cannot be a trigger; use a sign such as "#" or "@team:" ("/", "!" and "@" are taken)'
            )
        require_signature(provider, f'the completer of "{trigger}"', "prefix")
        owner = self._registry.last_that(lambda other: trigger in other.completers)
        if owner:
            raise RegistrationError(f'the completion after "{trigger}" is taken by {owner.id}')
        self._extension.completers[trigger] = provider

    @live
    def register_flag(
        self,
        name: str,
        *,
        type: type[str | int | float | bool] | None = None,
        default: FlagValue = None,
        choices: Sequence[str] = (),
        description: str = "",
    ) -> None:
        """Add `--name` to the command line. Its type is that of `default`; with neither it is a switch."""
        if type:
            kind: Any = type
        elif default is not None:
            kind = default.__class__
        else:
            kind = str if choices else bool
        if kind is bool and default is None:
            default = False
        flag = Flag(name.removeprefix("--"), kind, default, tuple(choices), description, self._extension.id)
        self._host.flags.register(flag)
        if flag.name in TAKEN_LATER:
            text = f"--{flag.name} is now Lull's own flag, so {flag.extension} gets only its default; rename it there."
            self._runtime.notify(text, "warning")

    @live
    def register_provider(self, name: str, provider: Provider | Endpoint, models: Sequence[Model]) -> None:
        """Add models, as `name/id`. Their requests go to an `Endpoint`, or to `provider.stream(request)`."""
        catalog = self._runtime.catalog
        if not all(isinstance(model, Model) for model in models or ()):
            raise RegistrationError(f'the models of the provider "{name}" must be a list of lull.Model')
        if isinstance(provider, Endpoint):
            owner = self._registry.last_that(lambda other: name in other.providers)
            if owner or name in self._extension.providers:
                raise RegistrationError(f'there already is a provider named "{name}"; choose another name')
            catalog.endpoints.add(name, as_preset(name, provider, models, self._host.caller, self._extension))
            self._extension.on_unload.add(lambda: catalog.endpoints.remove(name))
        elif callable(getattr(provider, "stream", None)) and models:
            guarded = GuardedProvider(self._host.caller, self._extension, provider)
            catalog.register(name, guarded, [changed(model, provider=name) for model in models])
        else:
            raise RegistrationError(f'the provider "{name}" needs a stream(request) method and a list of lull.Model')
        self._extension.providers.append(name)

    @live
    def register_renderer(self, name: str, renderer: Callable[[Any], object]) -> None:
        """Draw the results of the tool `name`, or the messages of the extension `name`, with a Rich renderable."""
        require_signature(renderer, f'the renderer of "{name}"', "message", sync=True)
        owner = self._registry.last_that(lambda other: name in other.renderers)
        if owner:
            raise RegistrationError(f'the renderer of "{name}" is taken by {owner.id}')
        self._extension.renderers[name] = renderer

    @live
    def register_redactor(self, fn: Callable[[str], str]) -> Callable[[str], str]:
        """Pass every text through `fn` before it is stored or sent. It must leave its own output unchanged."""
        require_signature(fn, "a redactor", "text", sync=True)
        self._extension.redactors.append(guarded_redactor(self._host.caller, self._extension, fn))
        self._registry.merge_redactors()
        return fn

    @live
    def register_session_state(
        self, namespace: str, model: type[T], *, project: Callable[[T], Any] | None = None, patch_scope: str = "admin"
    ) -> SessionState[T]:
        """Add state that is stored in the session and follows the branch. Listings show `project(value)` of it."""
        is_name = isinstance(namespace, str) and re.fullmatch(r"[\w.-]+", namespace)
        if not is_name or namespace in self._host.states.of(self._extension):
            raise RegistrationError(f"{namespace!r} cannot name a state: it is taken, or more than letters and digits")
        if project is not None:
            require_signature(project, f'the projection of "{namespace}"', "value", sync=True)
        check_scopes([patch_scope])
        return self._host.states.add(self._extension, namespace, model, project, patch_scope)

    @live
    def register_settings(self, model: type[T]) -> T:
        """Check this extension's table in the settings against a dataclass or a pydantic model, and return it as one.

        The user is told of each mistake with its file and line, and that key keeps its default.
        Raises `RegistrationError` if a key that has no default is missing or wrong.
        """
        if not is_model(model):
            raise RegistrationError(f"register_settings needs a pydantic model or a dataclass, not {model!r}")
        self._extension.settings_schemas.append(model)
        value, problems = self._host.extension_tables.for_extension(self._extension.id, model)
        if value is None:
            raise RegistrationError("; ".join(problems))
        if self._registry.ready.is_set():
            for problem in problems:
                self._runtime.notify(problem, "warning")
        else:  # they are told with the load's other problems, once the front end has drawn the session
            self._host.results.problems += problems
        return value

    @live
    def register_ui(self, descriptor: Mapping[str, Any]) -> None:
        """Show a status item, badge or card, described as JSON and filled in from session state."""
        extension = self._extension
        parsed = Descriptor(descriptor)
        if parsed.id in extension.descriptors:
            raise RegistrationError(f'the UI descriptor id "{parsed.id}" is taken')
        if not extension.in_setup:  # else when setup ends, as what it names may be registered after it
            check_descriptor(parsed, self._host.states.of(extension), self._host.commands)
        extension.descriptors[parsed.id] = parsed
        self._runtime.changed()

    def _decorator(self, call: str, register: Function) -> Function:
        """Make a decorator that registers its function. If it is never applied, that is reported when setup ends."""
        unapplied = self._extension.unapplied
        unapplied.append(call)

        def apply(function: Function) -> Any:
            if call in unapplied:
                unapplied.remove(call)
            return register(function)

        return apply
