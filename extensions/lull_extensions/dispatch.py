"""Hands each event to its handlers in load order, and decides what their failures mean."""

import asyncio
import copy
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING

from lull_extensions.calling import Interrupted
from lull_extensions.context import Context
from lull_extensions.extension import Extension, Function
from lull_extensions.ui import ApprovalRequest
from lull_runtime.agent.bus import HookError
from lull_runtime.errors import LullError
from lull_runtime.events import (
    Approval,
    BeforeAgentStart,
    ContextEvent,
    Event,
    Heartbeat,
    SessionGate,
    Synthetic,
    ToolCallEvent,
)
from lull_runtime.messages import Json, Message
from lull_runtime.models import ToolSpec
from lull_runtime.system.plain_json import checked_copy
from lull_runtime.tools.types import Tool

if TYPE_CHECKING:
    from lull_extensions.host import Host
    from lull_runtime.agent.runtime import Runtime

Handler = tuple[Extension, Function]
POLICY_ROUNDS = 3
SECOND_CHANCE_SECONDS = 1.0


class Dispatcher:
    """With `only`, it serves a child session, which passes its parent's gates and filters but makes no other noise."""

    def __init__(self, host: "Host", runtime: "Runtime", only: frozenset[str] | None = None) -> None:
        self._host = host
        self._runtime = runtime
        self._only = only
        self._stops: Counter[int] = Counter()  # by handler, since the abort

    def handles(self, name: str) -> bool:
        host = self._host
        wanted = name in host.handlers or (name == "tool_call" and bool(host.policies))
        return wanted and (self._only is None or name in self._only)

    def running(self) -> list[str]:
        return [] if self._only else self._host.caller.running()

    def interrupt(self) -> None:
        if not self._only:
            self._host.caller.interrupt()

    async def dispatch(self, event: Event, to: Extension | None = None) -> None:
        if isinstance(event, ToolCallEvent):
            await self._judge(event)
            return
        for extension, handler in self._host.handlers.get(event.type, ()):
            if extension.alive and to in (None, extension):
                await self._handle(event, extension, handler)
            if isinstance(event, SessionGate) and event._cancels:
                return

    async def _handle(self, event: Event, extension: Extension, handler: Function) -> None:
        summary = getattr(event, "summary", None)
        kept = (
            (list(event.system), list(event.messages), dict(event.tools)) if isinstance(event, ContextEvent) else None
        )
        await self._call(event, extension, handler)
        if isinstance(event, BeforeAgentStart | Heartbeat):
            for addition in event._added:
                addition.extension = addition.extension or extension.id
        elif isinstance(event, SessionGate) and getattr(event, "summary", None) != summary:
            event._authors.append(extension.id)
        elif kept and isinstance(event, ContextEvent) and (problem := _misfit(event, kept[1])):
            event.system, event.messages, event.tools = kept
            self._host.caller.report(extension, "context", LullError(f"{problem}; its changes were undone"))

    async def _call(self, event: Event, extension: Extension, handler: Function) -> None:
        caller = self._host.caller
        try:
            result = await self._await(event, extension, handler)
            if result is not None and event.category != "notice":
                name = getattr(handler, "__name__", "handler")
                raise LullError(f"{name} returned {type(result).__name__}; change the event in place and return None")
            if isinstance(event, ToolCallEvent):
                event.args = checked_copy(event.args)
        except Interrupted as error:
            self._host.runtime.bus.notify(f"{str(error)[0].upper()}{str(error)[1:]}.", "warning")
            if event.fails_closed:
                raise HookError(str(error)) from error
        except Exception as error:
            failure = f"the {event.type} handler of {extension.id} failed"
            if event.fails_closed and event.category == "change":
                # A filter's error may quote the very text that it was to remove, so its words go into no file.
                line = extension.locate(error, quote=False)
                if isinstance(event, Synthetic):  # the sender is told, and no event may fire for the message
                    extension.errors = [*extension.errors[-4:], line]
                else:
                    caller.report(extension, event.type, error, log=False)
                raise HookError(f"{failure} ({line})") from None
            line = caller.report(extension, event.type, error)
            if event.fails_closed:
                raise HookError(f"{failure} ({line})") from error

    async def _await(self, event: Event, extension: Extension, handler: Function) -> object:
        """One Esc is enough, however many notices remain: a handler that it stopped gets one short try more."""
        if not self._runtime.driver.aborted:
            self._stops.clear()
        stops = self._stops[id(handler)] if event.category == "notice" else 0
        if stops > 1:
            return None
        what, context = f"the {event.type} handler", Context(self._host, extension)
        try:
            patience = SECOND_CHANCE_SECONDS if stops else None
            return await self._host.caller.call(extension, what, handler, event, context, patience=patience)
        except (Interrupted, asyncio.CancelledError):
            self._stops[id(handler)] = stops + 1
            raise

    async def _judge(self, call: ToolCallEvent) -> None:
        """Policies, then handlers, then the policies again if the arguments changed; approval comes last."""
        host, tool = self._host, self._runtime.toolbox.all.get(call.name)
        asked: dict[int, tuple[Extension, list[Approval], Json]] = {}
        last: dict[int, list[Handler]] = {}

        async def consult(handlers: list[Handler]) -> bool:
            changed = False
            for handler in handlers:
                if call._blocks:
                    return False
                # Each gets an event of its own, so none can undo what another decided.
                event = ToolCallEvent(call.call_id, call.name, copy.deepcopy(call.args))
                await self._call(event, *handler)
                call._blocks.extend(event._blocks)
                last[id(handler)] = [(handler[0], callback) for callback in event._when_allowed]
                if event.args != call.args:
                    call.args, changed = tool.prepare(event.args) if tool else event.args, True
                if event._approvals:
                    asked[id(handler)] = handler[0], list(event._approvals), call.args
            return changed

        policies, handlers = host.policies, host.handlers.get("tool_call", [])
        changed = await consult(policies) | await consult(handlers)
        for _ in range(POLICY_ROUNDS):
            changed = changed and await consult(policies)
        if changed:
            call.block("the tool policies kept changing its arguments.")
        for extension, approvals, judged in asked.values():
            for approval in approvals:
                if not call._blocks:
                    current = approval if judged == call.args else replace(approval, preview=None, description="")
                    await self._ask(call, tool, extension, current)
        for extension, callback in [] if call._blocks else [one for some in last.values() for one in some]:
            try:
                await host.caller.call(extension, "when_allowed", callback)
            except Interrupted as error:
                raise HookError(str(error)) from error
            except Exception as error:
                line = host.caller.report(extension, "when_allowed", error)
                raise HookError(f"when_allowed failed ({line})") from error

    async def _ask(self, call: ToolCallEvent, tool: Tool | None, extension: Extension, approval: Approval) -> None:
        host, choice = self._host, None
        if not host.dialogs.available:
            refusal = f"it needs approval ({approval.title}), and there is nobody to ask. {approval.unanswered}"
        else:
            preview = approval.preview
            if preview is None and tool and tool.preview:
                preview = await tool.preview(call.args, self._runtime.workspace)
            request = ApprovalRequest(
                call.call_id, call.name, copy.deepcopy(call.args), extension.id,
                approval.title, approval.description, preview, tuple(approval.choices),
            )  # fmt: skip
            answer = await host.dialogs.ask(f"your approval of {call.name}", lambda shown: shown.approve(request))
            choice = answer.choice if answer and answer.choice in request.choices else None
            refusal = "the user said no." + (f" Their reason: {answer.reason}" if answer and answer.reason else "")
        if choice is None:
            call.block(refusal.strip())
        if approval.on_answer:
            try:
                await host.caller.call(extension, "on_answer", approval.on_answer, choice)
            except Exception as error:
                raise HookError(f"on_answer failed ({host.caller.report(extension, 'on_answer', error)})") from error


def _misfit(event: ContextEvent, messages_before: list[Message]) -> str | None:
    if not all(isinstance(part, str) for part in event.system):
        return "event.system must hold only strings"
    if not all(isinstance(tool, ToolSpec) for tool in event.tools.values()):
        return "event.tools must hold only lull.ToolSpec objects"
    if event.messages != messages_before and not all(isinstance(message, Message) for message in event.messages):
        return 'event.messages must hold only messages, such as lull.UserMessage(content="...")'
    return None
