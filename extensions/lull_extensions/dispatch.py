"""Hands each event to its handlers in load order, and decides what their failures mean."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from typing import Self

from lull_extensions.binding import Binding
from lull_extensions.calling import Caller, Interrupted, SwitchedOff
from lull_extensions.context import Context
from lull_extensions.extension import Extension
from lull_extensions.registry import Handler
from lull_extensions.tool_gate import ToolGate
from lull_runtime.agent.activity import Activity
from lull_runtime.agent.bus import HookError
from lull_runtime.errors import LullError
from lull_runtime.events import (
    BeforeAgentStart,
    ContextEvent,
    Event,
    Heartbeat,
    Input,
    SessionGate,
    Synthetic,
    ToolCallEvent,
)
from lull_runtime.messages import Message
from lull_runtime.models import ToolSpec
from lull_runtime.system.plain_json import checked_copy

# A child session passes the same gates and filters as its parent. Its other events reach no handler.
CHILD_EVENTS = frozenset(
    {"synthetic", "context", "before_provider_request", "after_provider_response", "tool_call", "tool_result"}
)
SECOND_CHANCE_SECONDS = 1.0


class _SystemSections(list[str]):
    """The list in `event.system`. It refuses `+= "text"`, which a plain list would take letter by letter."""

    def extend(self, sections: Iterable[str]) -> None:
        if isinstance(sections, str):
            raise TypeError("event.system is a list of sections; use event.system.append(text)")
        super().extend(sections)

    def __iadd__(self, sections: Iterable[str]) -> Self:  # type: ignore[override,misc]
        self.extend(sections)
        return self


class Dispatcher:
    """The hooks of one session's runtime. Its handlers get contexts that are bound to that session."""

    def __init__(self, binding: Binding, caller: Caller) -> None:
        self._binding = binding
        self._registry = binding.registry
        self._caller = caller
        self._is_child = binding.parent is not None
        self._stops: Counter[int] = Counter()  # how often each handler's function was stopped since the abort

    def handles(self, name: str) -> bool:
        """Whether any handler wants events of that name."""
        if self._is_child and name not in CHILD_EVENTS:
            return False
        return name in self._registry.handlers or (name == "tool_call" and bool(self._registry.policies))

    def running(self) -> list[Activity]:
        """The handlers that are being awaited. The top session lists those of its children too."""
        if self._is_child:
            return []
        return [Activity("extension_code", code.what, code.extension) for code in self._caller.awaited()]

    def interrupt(self) -> None:
        """Stop waiting for those handlers."""
        if not self._is_child:
            self._caller.interrupt()

    async def dispatch(self, event: Event, to: Extension | None = None) -> None:
        """Await each handler of the event, or only those of the extension `to`."""
        if isinstance(event, ToolCallEvent):
            await ToolGate(event, self._binding, self._caller, self._call).judge()
            return
        for handler in self._registry.handlers.get(event.type, ()):
            if handler.extension.alive and to in (None, handler.extension):
                await self._handle(event, handler)
            if isinstance(event, SessionGate) and event._cancels:
                return
            if isinstance(event, Input) and event._handled:
                return

    async def _handle(self, event: Event, handler: Handler) -> None:
        """Call one handler, and note which text it wrote, so that filters are told its origin."""
        if isinstance(event, ContextEvent):
            await self._handle_context(event, handler)
            return
        if isinstance(event, Synthetic):
            handler.extension.running_filters += 1
            try:
                await self._call(event, handler)
            finally:
                handler.extension.running_filters -= 1
            return
        summary_before = getattr(event, "summary", None)
        await self._call(event, handler)
        if isinstance(event, BeforeAgentStart | Heartbeat):
            for addition in event._added:
                addition.extension = addition.extension or handler.extension.id
        elif isinstance(event, SessionGate) and getattr(event, "summary", None) != summary_before:
            event._authors.append(handler.extension.id)

    async def _handle_context(self, event: ContextEvent, handler: Handler) -> None:
        """Undo the changes of a handler that leaves something that cannot be sent."""
        system = list(event.system)
        messages = list(event.messages)
        tools = dict(event.tools)
        event.system = _SystemSections(system)
        await self._call(event, handler)
        problem = _unsendable(event, messages)
        if problem:
            event.system = system
            event.messages = messages
            event.tools = tools
            self._caller.report(handler.extension, "context", LullError(f"{problem}; its changes were undone"))

    async def _call(self, event: Event, handler: Handler) -> None:
        """Call one handler and report its failure. Raises `HookError` if the event fails closed."""
        try:
            result = await self._await(event, handler)
            if result is not None and event.category != "notice":
                name = getattr(handler.function, "__name__", "handler")
                raise LullError(f"{name} returned {type(result).__name__}; change the event in place and return None")
            if isinstance(event, ToolCallEvent):
                event.args = checked_copy(event.args)
        except SwitchedOff as error:
            if event.fails_closed:
                self._binding.top.runtime.notify(f"Refused by the {event.type} guard: {error}.", "warning")
                raise HookError(str(error)) from error
        except Interrupted as error:
            text = str(error)
            self._binding.top.runtime.notify(f"{text[0].upper()}{text[1:]}.", "warning")
            if event.fails_closed:
                raise HookError(text) from error
        except Exception as error:
            self._failed(event, handler.extension, error)

    def _failed(self, event: Event, extension: Extension, error: Exception) -> None:
        failure = f"the {event.type} handler of {extension.id} failed"
        if event.fails_closed and event.category == "change":
            # A filter's error may quote the very text that it was to remove, so its words go into no file.
            line = extension.locate(error, quote=False)
            if isinstance(event, Synthetic):  # the sender is told, and no event may fire for the message
                extension.note_error(line)
            else:
                self._caller.report(extension, event.type, error, log=False)
            raise HookError(f"{failure} ({line})") from None
        line = self._caller.report(extension, event.type, error)
        if event.fails_closed:
            raise HookError(f"{failure} ({line})") from error

    async def _await(self, event: Event, handler: Handler) -> object:
        """One Esc is enough, however many notices remain: a handler that it stopped gets one short try more."""
        if not self._binding.runtime.aborted:
            self._stops.clear()
        key = id(handler.function)
        stops = self._stops[key] if event.category == "notice" else 0
        if stops > 1:
            return None
        patience = SECOND_CHANCE_SECONDS if stops else None
        what = f"the {event.type} handler"
        context = Context(self._binding, handler.extension)
        try:
            return await self._caller.call(handler.extension, what, handler.function, event, context, patience=patience)
        except (Interrupted, asyncio.CancelledError):
            self._stops[key] = stops + 1
            raise


def _unsendable(event: ContextEvent, messages_before: list[Message]) -> str | None:
    """Say what is wrong with the request that a `context` handler left, if anything."""
    if not all(isinstance(part, str) for part in event.system):
        return "event.system must hold only strings"
    if not all(isinstance(tool, ToolSpec) for tool in event.tools.values()):
        return "event.tools must hold only lull.ToolSpec objects"
    if event.messages != messages_before and not all(isinstance(message, Message) for message in event.messages):
        return 'event.messages must hold only messages, such as lull.UserMessage(content="...")'
    return None
