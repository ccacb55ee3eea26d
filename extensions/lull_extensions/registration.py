"""The half of `ExtensionAPI` that adds things to Lull. Every mistake fails here, when it is made."""

import re
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace as changed
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, overload

from lull_extensions.calling import require_signature
from lull_extensions.commands import RESERVED, Command, CommandResult, Completer, check_scopes, make_command, parse
from lull_extensions.context import CommandContext, Context
from lull_extensions.descriptors import Descriptor
from lull_extensions.event_types import TypedOn
from lull_extensions.extension import Extension, Function
from lull_extensions.flags import Flag, FlagValue
from lull_extensions.function_tools import check_metadata, function_tool
from lull_extensions.state import SessionState
from lull_extensions.subscriptions import event_class
from lull_extensions.threads import live
from lull_runtime.errors import LullError, NotFoundError, NotPermittedError, RegistrationError, suggest
from lull_runtime.events import ToolCallEvent
from lull_runtime.messages import AssistantMessage, Json
from lull_runtime.models import Delta, Model, Provider, ProviderError, Request
from lull_runtime.storage.redaction import RedactionError
from lull_runtime.tools.types import Risk

if TYPE_CHECKING:
    from collections.abc import Awaitable

    from lull_extensions.host import Host

    Reply = str | CommandResult | None

F = TypeVar("F", bound=Function)
C = TypeVar("C", bound="Callable[[str, CommandContext], Reply | Awaitable[Reply]]")
T = TypeVar("T")


def check_descriptor(host: "Host", extension: Extension, descriptor: Descriptor) -> None:
    what = f'the UI descriptor "{descriptor.id}"'
    if descriptor.state is not None:
        if (state := extension.states.get(descriptor.state)) is None:
            raise RegistrationError(f'{what} names the unknown state "{descriptor.state}"; register that too')
        for name in sorted(descriptor.fields - (known := state._fields | state._shown().keys())):
            raise RegistrationError(f'{what} names the unknown field "{name}"{suggest(name, known)}')
    for action in descriptor.actions:
        if (name := (parse(action.command) or [""])[0]) not in RESERVED and name not in host.commands.all:
            raise RegistrationError(
                f'{what} names the unknown command "{action.command}"{suggest(name, host.commands.all)}'
            )


class Registration(TypedOn):
    def __init__(self, host: "Host", extension: Extension) -> None:
        self._host = host
        self._extension = extension

    @live
    def _on(self, name: str, handler: Function | None) -> Function:
        event_class(name)
        if handler is None:
            return self._decorator(f'on("{name}")', partial(self._on, name))
        require_signature(handler, f'the handler of "{name}"', "event", "ctx")
        self._extension.handlers.setdefault(name, []).append(handler)
        self._host.merge_handlers()
        return handler

    @overload
    def register_tool(
        self,
        fn: F,
        *,
        name: str | None = None,
        description: str | None = None,
        risk: Risk = "high",
        tags: Sequence[str] = (),
        replace: bool = False,
        schema: Json | None = None,
        read_only: bool = False,
    ) -> F: ...

    @overload
    def register_tool(
        self,
        *,
        name: str | None = None,
        description: str | None = None,
        risk: Risk = "high",
        tags: Sequence[str] = (),
        replace: bool = False,
        schema: Json | None = None,
        read_only: bool = False,
    ) -> Callable[[F], F]: ...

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
    ) -> Function:
        host, tags = self._host, check_metadata(risk, tags)
        tool = function_tool(host, self._extension, fn, name, description, schema)
        if (old := host.runtime.toolbox.all.get(tool.name)) and not replace:
            raise RegistrationError(
                f'the tool name "{tool.name}" is taken by {old.extension or "Lull"}; pass replace=True'
            )
        later = host.loaded[host.loaded.index(self._extension) + 1 :]
        for extension in later:
            extension.tools.pop(tool.name, None)
        self._extension.tools[tool.name] = changed(tool, risk=risk, tags=tags, read_only=bool(read_only))
        host.merge_tools()
        return fn

    @live
    def unregister_tool(self, name: str) -> None:
        """Remove one of this extension's tools. One that it had replaced comes back."""
        if self._extension.tools.pop(name, None) is None:
            raise NotFoundError(f'{self._extension.id} has no tool "{name}"; to hide another, use pi.set_active_tools')
        self._host.merge_tools()

    @live
    def register_tool_metadata(self, name: str, *, risk: Risk | None = None, tags: Sequence[str] = ()) -> None:
        """Add tags to any tool, or change its risk. Only a trusted extension can lower the risk of another's."""
        toolbox, extension, levels = self._host.runtime.toolbox, self._extension, ("low", "medium", "high")
        tags = check_metadata(risk or "high", tags)
        if (tool := toolbox.all.get(name)) is None:
            raise RegistrationError(f'unknown tool "{name}"{suggest(name, toolbox.all)}')
        if risk and levels.index(risk) < levels.index(tool.risk) and tool.extension != extension.id:
            self._require_trust(f'lowering the risk of "{name}"')
        old_risk, old_tags = extension.tool_metadata.get(name, (None, ()))
        extension.tool_metadata[name] = risk or old_risk, (*old_tags, *tags)
        self._host.merge_tools()

    @live
    def register_tool_policy(self, handler: Callable[[ToolCallEvent, Context], object]) -> None:
        """Judge every call before ordinary handlers do, and again if they change it. For trusted extensions."""
        self._require_trust("a tool policy")
        require_signature(handler, "a tool policy", "event", "ctx")
        self._extension.policies.append(handler)
        self._host.merge_handlers()

    @overload
    def register_command(
        self,
        name: str,
        handler: C,
        *,
        description: str = "",
        required_scopes: Iterable[str] = (),
        complete: Completer | None = None,
    ) -> C: ...

    @overload
    def register_command(
        self,
        name: str,
        *,
        description: str = "",
        required_scopes: Iterable[str] = (),
        complete: Completer | None = None,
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
    ) -> Function:
        extension = self._extension
        description = description or (handler.__doc__ or "").strip().partition("\n")[0]
        command = make_command(extension, name, handler, description, required_scopes, complete)
        if command.name in RESERVED and extension.source.kind != "bundled":
            raise RegistrationError(f"/{command.name} is a built-in command; choose another name")
        self._require_free(f"the command /{command.name}", lambda other: command.name in other.commands)
        extension.commands[command.name] = command
        self._host.runtime.bus.changed()
        return handler

    @live
    def register_shortcut(
        self, key: str, handler: Callable[[CommandContext], object], *, description: str = ""
    ) -> None:
        """Run `handler(ctx)` when the key, such as "ctrl+alt+p", is pressed in the terminal app."""
        if not (isinstance(key, str) and re.fullmatch(r"((ctrl|alt|shift|super)\+)+\w+|f\d\d?", key := key.lower())):
            raise RegistrationError(f'{key!r} cannot be a shortcut; name a key such as "ctrl+alt+p" or "f5"')
        require_signature(handler, f"the handler of {key}", "ctx")
        self._require_free(f"the shortcut {key}", lambda other: key in other.shortcuts)
        self._extension.shortcuts[key] = Command(
            key, description, (), lambda _, ctx: handler(ctx), None, self._extension
        )
        self._host.runtime.bus.changed()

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
        kind = type or (default.__class__ if default is not None else str if choices else bool)
        default = False if kind is bool and default is None else default
        flag = Flag(name.removeprefix("--"), kind, default, tuple(choices), description, self._extension.id)
        self._host.flags.register(flag)

    @live
    def register_provider(self, name: str, provider: Provider, models: Sequence[Model]) -> None:
        """Add models, as `name/id`, whose requests go to `provider.stream(request)`."""
        if not (callable(getattr(provider, "stream", None)) and models and all(isinstance(m, Model) for m in models)):
            raise RegistrationError(f'the provider "{name}" needs a stream(request) method and a list of lull.Model')
        guarded = _GuardedProvider(self._host, self._extension, provider)
        self._host.runtime.catalog.register(name, guarded, [changed(model, provider=name) for model in models])
        self._extension.providers.append(name)

    @live
    def register_renderer(self, name: str, renderer: Callable[[Any], object]) -> None:
        """Draw the results of the tool `name`, or the messages of the extension `name`, with a Rich renderable."""
        require_signature(renderer, f'the renderer of "{name}"', "message", sync=True)
        self._require_free(f'the renderer of "{name}"', lambda other: name in other.renderers)
        self._extension.renderers[name] = renderer

    @live
    def register_redactor(self, fn: Callable[[str], str]) -> Callable[[str], str]:
        """Pass every text through `fn` before it is stored or sent. It must leave its own output unchanged."""
        host, extension = self._host, self._extension
        require_signature(fn, "a redactor", "text", sync=True)

        def rule(text: str) -> str:
            try:
                if not isinstance(result := fn(text), str):
                    raise TypeError
            except BaseException as error:
                # Only the kind of error is told: its message may quote the text.
                failure = RedactionError(
                    f"the redactor of {extension.id} failed ({extension.locate(error, quote=False)})"
                )
                host.report_once(extension, "redacting", str(failure))
                raise failure from None
            return result

        extension.redactors.append(rule)
        host.merge_redactors()
        return fn

    @live
    def register_session_state(
        self, namespace: str, model: type[T], *, project: Callable[[T], Any] | None = None, patch_scope: str = "admin"
    ) -> SessionState[T]:
        """State that is stored in the session and follows the branch. `project(value)` is what listings show of it."""
        if (
            not (isinstance(namespace, str) and re.fullmatch(r"[\w.-]+", namespace))
            or namespace in self._extension.states
        ):
            raise RegistrationError(f"{namespace!r} cannot name a state: it is taken, or more than letters and digits")
        if project is not None:
            require_signature(project, f'the projection of "{namespace}"', "value", sync=True)
        state = SessionState(self._host, self._extension, namespace, model, project, *check_scopes([patch_scope]))
        self._extension.states[namespace] = state
        return state

    @live
    def register_ui(self, descriptor: Mapping[str, Any]) -> None:
        """Show a status item, badge or card, described as JSON and filled in from session state."""
        parsed, extension = Descriptor(descriptor), self._extension
        if parsed.id in extension.descriptors:
            raise RegistrationError(f'the UI descriptor id "{parsed.id}" is taken')
        if not extension.in_setup:  # else when setup ends, as what it names may be registered after it
            check_descriptor(self._host, extension, parsed)
        extension.descriptors[parsed.id] = parsed
        self._host.runtime.bus.changed()

    def _decorator(self, call: str, register: Function) -> Function:
        """One that is never applied registered nothing, which is reported when setup ends."""
        unapplied = self._extension.unapplied
        unapplied.append(call)

        def apply(function: Function) -> Any:
            if call in unapplied:
                unapplied.remove(call)
            return register(function)

        return apply

    def _require_free(self, what: str, has: Callable[[Extension], object]) -> None:
        if owner := self._host.owner(has):
            raise RegistrationError(f"{what} is taken by {owner.id}")

    def _require_trust(self, what: str) -> None:
        if not self._extension.trusted:
            raise NotPermittedError(
                f'{what} needs trust; add "{self._extension.id}" to trusted_extensions in your settings'
            )


class _GuardedProvider:
    def __init__(self, host: "Host", extension: Extension, provider: Provider) -> None:
        self._caller, self._extension, self._provider = host.caller, extension, provider

    async def stream(self, request: Request) -> AsyncGenerator[Delta | AssistantMessage, None]:
        try:
            async with aclosing(
                self._caller.now(self._extension, "the provider", self._provider.stream, request)
            ) as pieces:
                while piece := await self._caller.guarded(self._extension, "the provider", anext(pieces, None)):
                    if not isinstance(piece, Delta | AssistantMessage):
                        raise LullError(f"it yielded {piece.__class__.__name__} in place of Delta or AssistantMessage")
                    yield piece
        except ProviderError:
            raise
        except Exception as error:
            raise ProviderError(
                f"the provider of {self._extension.id} failed: {self._extension.locate(error)}"
            ) from error
