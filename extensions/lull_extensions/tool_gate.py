"""Decides whether a tool call may run: the policies, then the `tool_call` handlers, then the user's approval."""

import copy
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from lull_extensions.approvals import PendingApproval
from lull_extensions.binding import Binding
from lull_extensions.calling import Caller, Interrupted
from lull_extensions.extension import Function
from lull_extensions.registry import Handler
from lull_runtime.agent.bus import HookError
from lull_runtime.errors import ToolError
from lull_runtime.events import Approval, FileFilter, ToolCallEvent
from lull_runtime.immutable import immutable
from lull_runtime.messages import Json
from lull_runtime.system.confinement import Confinement

POLICY_ROUNDS = 3  # how often the policies judge again, while they keep changing the arguments


@immutable
class _Wanted:
    """The approvals that one handler asked for, and the arguments that it saw."""

    approvals: list[Approval]
    args: Json


class ToolGate:
    """The judging of one call. The outcome is left in the event: its arguments, and why it is blocked."""

    def __init__(
        self,
        call: ToolCallEvent,
        binding: Binding,
        caller: Caller,
        call_handler: Callable[[ToolCallEvent, Handler], Awaitable[None]],
    ) -> None:
        self._call = call
        self._binding = binding
        self._caller = caller
        self._call_handler = call_handler
        self._tool = binding.runtime.toolbox.all.get(call.name)
        # A policy may be consulted again. Its latest wishes replace its earlier ones.
        self._wanted: dict[Handler, _Wanted] = {}
        self._when_allowed: dict[Handler, list[Function]] = {}
        self._confinements: dict[Handler, list[Confinement]] = {}
        self._file_filters: dict[Handler, list[FileFilter]] = {}

    @property
    def _is_blocked(self) -> bool:
        return bool(self._call._blocks)

    async def judge(self) -> None:
        """Consult everyone. Approval comes last, so that it is asked for the final arguments."""
        policies = self._binding.registry.policies
        handlers = self._binding.registry.handlers.get("tool_call", [])
        if await self._consult([*policies, *handlers]):
            await self._let_policies_judge_changes()
        await self._get_approvals()
        for confinements in self._confinements.values():
            self._call._confinements.extend(confinements)
        for handler, file_filters in self._file_filters.items():
            self._call._file_filters.extend(partial(self._ask_filter, handler, one) for one in file_filters)
        if not self._is_blocked:
            await self._tell_allowed()

    async def _consult(self, handlers: list[Handler]) -> bool:
        """Call the handlers until one blocks. Returns whether changed arguments have yet to be judged."""
        call = self._call
        changed = False
        for handler in handlers:
            if self._is_blocked:
                return False
            # Each gets an event of its own, so none can undo what another decided.
            event = ToolCallEvent(call.call_id, call.name, copy.deepcopy(call.args))
            await self._call_handler(event, handler)
            call._blocks.extend(event._blocks)
            call._shown_blocks.extend(event._shown_blocks)
            self._when_allowed[handler] = list(event._when_allowed)
            self._confinements[handler] = list(event._confinements)
            self._file_filters[handler] = list(event._file_filters)
            if event.args != call.args:
                call.args = self._tool.prepare(event.args) if self._tool else event.args
                changed = True
            if event._approvals:
                self._wanted[handler] = _Wanted(list(event._approvals), call.args)
        return changed

    async def _get_approvals(self) -> None:
        """Ask each question in turn. The author of one that is withdrawn judges the call again."""
        while self._wanted and not self._is_blocked:
            handler = next(iter(self._wanted))
            wanted = self._wanted.pop(handler)
            for approval in wanted.approvals:
                if self._is_blocked:
                    return
                if wanted.args != self._call.args:  # its words are about arguments that have changed since
                    approval = replace(approval, preview=None, description="")
                question = PendingApproval(approval, self._call, handler.extension, self._binding, self._caller)
                if await question.settle() == "withdrawn":
                    await self._consult_again(handler)
                    break

    async def _consult_again(self, handler: Handler) -> None:
        if await self._consult([handler]):
            await self._let_policies_judge_changes()

    async def _let_policies_judge_changes(self) -> None:
        for _ in range(POLICY_ROUNDS):
            if not await self._consult(self._binding.registry.policies):
                return
        self._call.block("the tool policies kept changing its arguments.")

    def _ask_filter(self, handler: Handler, file_filter: FileFilter, path: Path) -> str | None:
        """A filter that fails ends the call, so that it shows nothing."""
        try:
            return self._caller.now(handler.extension, "a file filter", file_filter, path)
        except Exception as error:
            line = self._caller.report(handler.extension, "a file filter", error)
            raise ToolError(f"The output was withheld, because a file filter failed ({line})") from error

    async def _tell_allowed(self) -> None:
        for handler, callbacks in self._when_allowed.items():
            for callback in callbacks:
                try:
                    await self._caller.call(handler.extension, "the preparation of a call", callback)
                except Interrupted as error:
                    raise HookError(str(error)) from error
                except Exception as error:
                    line = self._caller.report(handler.extension, "the preparation of a call", error)
                    raise HookError(f"its preparation failed ({line})") from error
