"""Puts one approval to the user, and acts on the answer."""

import asyncio
import copy
from dataclasses import replace
from typing import Any, Literal

from lull_extensions.binding import Binding
from lull_extensions.calling import Caller
from lull_extensions.context import Context
from lull_extensions.extension import Extension, Function
from lull_extensions.ui import ApprovalAnswer, ApprovalRequest, Dialogs
from lull_runtime.agent.bus import HookError
from lull_runtime.events import Approval, ToolCallEvent
from lull_runtime.system import tasks


class PendingApproval:
    """An approval that `extension` wants for a call. A no blocks the call."""

    def __init__(
        self, approval: Approval, call: ToolCallEvent, extension: Extension, binding: Binding, caller: Caller
    ) -> None:
        self._approval = approval
        self._call = call
        self._extension = extension
        self._binding = binding
        self._caller = caller
        self._choices = tuple(approval.choices)  # as last shown

    async def settle(self) -> Literal["answered", "withdrawn"]:
        """Ask, and tell the extension the answer. With nobody to ask, it is no."""
        approval = self._approval
        answer = await self._ask_approvers()
        shown = None
        if answer:
            refusal = f"it was not approved. {answer.reason}"
        elif self._binding.dialogs.available:
            answer = await self._ask_unless_outdated()
            if answer is None:
                return "withdrawn"
            refusal = "the user said no."
            shown = "You said no."
            if answer.reason:
                refusal += f" Their reason: {answer.reason}"
                shown = f"You said no: {answer.reason}"
        else:
            answer = ApprovalAnswer(None)
            refusal = f"it needs approval ({approval.title}), and there is nobody to ask. {approval.unanswered}"

        choice = answer.choice if answer.choice in self._choices else None
        if choice is None:
            self._call.block(refusal.strip(), shown=shown)
        if approval.on_answer:
            await self._call_extension("on_answer", approval.on_answer, choice)
        if choice is None and answer.stop:
            self._binding.top.runtime.abort()
        return "answered"

    async def _ask_approvers(self) -> ApprovalAnswer | None:
        """The first answer that an extension gives in the user's place. A yes counts only for a waivable approval."""
        for extension in self._binding.registry.all:
            for approver in extension.approvers:
                request = await self._request()
                context = Context(self._binding, extension)
                try:
                    answer = await self._caller.call(extension, "an approver", approver, request, context)
                except Exception as error:
                    line = self._caller.report(extension, "an approver", error)
                    raise HookError(f"an approver failed ({line})") from error
                if isinstance(answer, ApprovalAnswer) and (answer.choice is None or request.waivable):
                    return answer
        return None

    async def _ask_unless_outdated(self) -> ApprovalAnswer | None:
        outdated = self._approval.outdated
        if outdated is None or outdated.is_set():  # withdrawing one that began outdated could go on for ever
            return await self._ask()
        asking = asyncio.create_task(self._ask())
        watching = asyncio.create_task(outdated.wait())
        try:
            await asyncio.wait([asking, watching], return_when=asyncio.FIRST_COMPLETED)
            return asking.result() if asking.done() else None
        finally:
            await tasks.stop([asking, watching], 1)

    async def _ask(self) -> ApprovalAnswer:
        first_request = await self._request()

        # One turn of the dialogs, so that no other question slips in while the user edits the prefix.
        async def show(dialogs: Dialogs) -> ApprovalAnswer:
            request = first_request
            while True:
                answer = await dialogs.approve(request)
                if answer is None or answer.prefix is None or self._approval.on_prefix is None:
                    return answer
                request = await self._with_prefix(request, answer.prefix, self._approval.on_prefix)

        answer = await self._binding.dialogs.ask("your approval", show)
        return answer or ApprovalAnswer(None)

    async def _request(self) -> ApprovalRequest:
        call = self._call
        approval = self._approval
        runtime = self._binding.runtime
        tool = runtime.toolbox.all.get(call.name)
        preview = approval.preview
        preview_kind = approval.preview_kind if preview is not None else "text"
        if preview is None and tool and tool.preview:
            preview = await tool.preview(call.args, runtime.workspace)
            preview_kind = tool.preview_kind
        return ApprovalRequest(
            call_id=call.call_id,
            tool=call.name,
            args=copy.deepcopy(call.args),
            extension=self._extension.id,
            title=approval.title,
            description=approval.description,
            preview=preview,
            choices=self._choices,
            preview_kind=preview_kind,
            subagent=self._binding.name,
            prefix=approval.prefix,
            waivable=approval.waivable,
        )

    async def _with_prefix(self, request: ApprovalRequest, prefix: str, on_prefix: Function) -> ApprovalRequest:
        """The question again, with the choices for the edited prefix or with the reason why it was not taken."""
        description = self._approval.description
        try:
            self._choices = tuple(await self._call_extension("on_prefix", on_prefix, prefix, expected=(ValueError,)))
        except ValueError as error:
            return replace(request, description=f"{description}\nThe prefix was not changed: {error}".strip())
        return replace(request, description=description, choices=self._choices, prefix=prefix)

    async def _call_extension(
        self, what: str, function: Function, argument: object, expected: tuple[type[Exception], ...] = ()
    ) -> Any:
        try:
            return await self._caller.call(self._extension, what, function, argument)
        except expected:
            raise
        except Exception as error:
            line = self._caller.report(self._extension, what, error)
            raise HookError(f"{what} failed ({line})") from error
