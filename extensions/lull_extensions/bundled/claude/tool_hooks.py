"""The hooks around a tool call: before it, when it needs approval, and after it."""

from collections.abc import Callable
from functools import partial

from lull import (
    ApprovalAnswer,
    ApprovalRequest,
    Context,
    ExtensionAPI,
    ToolCallEvent,
    ToolError,
    ToolExecutionEnd,
    ToolResultEvent,
    one_line,
)

from .answers import Answer
from .runner import HookRunner
from .tool_names import Json, translation_of


class _Call:
    """What the hooks before a call left for the later ones."""

    def __init__(self) -> None:
        self.allowed_args: Json | None = None  # the arguments to which the hooks said yes
        self.context: list[str] = []
        self.has_run = False

    def mark_as_run(self) -> None:
        self.has_run = True


class ToolHooks:
    """Handles the tool events of the session and its subagents. `stop(reason)` ends the run."""

    def __init__(self, pi: ExtensionAPI, runner: HookRunner, stop: Callable[[str], None]) -> None:
        self._pi = pi
        self._runner = runner
        self._stop = stop
        self._calls: dict[tuple[str, str], _Call] = {}  # by the ids of the session and the call
        self._stop_reasons: list[str] = []  # acted on once the call's result is stored
        pi.on("tool_call", self._before)
        pi.register_approver(self._on_approval)
        pi.on("tool_result", self._after)
        pi.on("tool_execution_end", self._stop_if_asked)

    async def _before(self, event: ToolCallEvent, ctx: Context) -> None:
        state = self._calls[ctx.session.id, event.call_id] = _Call()
        event.when_allowed(state.mark_as_run)
        translation = translation_of(event.name)
        calls = translation.to_claude(event.name, event.args, ctx.cwd)
        fire = partial(self._runner.fire_for_call, "PreToolUse", ctx, tool_use_id=event.call_id)
        answers = [await fire(call) for call in calls]
        combined = _combined(answers)
        state.context = combined.context
        self._stop_reasons += combined.stops

        if combined.blocks or combined.stops:
            why = "a hook blocked it. " + "\n".join([*combined.blocks, *combined.stops])
            event.block(why)
            if not combined.stops:  # the end of the run is reported with its reason
                self._report_refusal(event, ctx, why)
            return
        if combined.new_input is not None:
            inputs = [answer.new_input or call.input for answer, call in zip(answers, calls, strict=True)]
            try:
                event.args = translation.to_lull(event.args, inputs)
            except ToolError as error:
                why = f"a hook's updatedInput cannot be used: {error}."
                event.block(why)
                self._report_refusal(event, ctx, why)
                return
        if combined.asks:
            self._ask(event, ctx, "\n".join(combined.asks))
        elif answers and all(answer.allows for answer in answers):
            state.allowed_args = event.args

    def _ask(self, event: ToolCallEvent, ctx: Context, reasons: str) -> None:
        def on_answer(choice: str | None) -> None:
            if choice is None:
                self._report_refusal(event, ctx, f"a hook wants it checked, and there is nobody to ask. {reasons}")

        event.require_approval("A hook asks you to check this call", reasons, on_answer=on_answer)

    def _report_refusal(self, event: ToolCallEvent, ctx: Context, why: str) -> None:
        """Tell a user who has no terminal app, and so has not seen the call."""
        if ctx.has_ui:
            return
        tool = self._pi.tool(event.name)
        subject = one_line(tool.subject(event.args), 80) if tool else ""
        call = f"{event.name} ({subject})" if subject else event.name
        ctx.ui.notify(f"Refused {call}: {one_line(why, 300)}", "warning")

    async def _on_approval(self, request: ApprovalRequest, ctx: Context) -> ApprovalAnswer | None:
        state = self._calls.get((ctx.session.id, request.call_id))
        if request.waivable and state and state.allowed_args == request.args:
            return ApprovalAnswer(request.choices[0])
        calls = translation_of(request.tool).to_claude(request.tool, request.args, ctx.cwd)
        answers = [await self._runner.fire_for_call("PermissionRequest", ctx, call) for call in calls]
        combined = _combined(answers)
        self._stop_reasons += combined.stops
        if combined.blocks or combined.stops:
            return ApprovalAnswer(None, "\n".join([*combined.blocks, *combined.stops]))
        if request.waivable and answers and all(answer.allows for answer in answers):
            return ApprovalAnswer(request.choices[0])
        if ctx.has_ui:
            message = f"Lull needs your permission to use {request.tool}"
            self._pi.spawn(self._runner.notify("permission_prompt", message))
        return None

    async def _after(self, event: ToolResultEvent, ctx: Context) -> None:
        state = self._calls.pop((ctx.session.id, event.call_id), None)
        if state is None:  # the user's own `!command`, or a call that a policy refused
            return
        combined = Answer(context=state.context)
        if state.has_run:
            combined.add(await self._fire_after(event, ctx))
        if combined.new_output is not None:
            event.text = combined.new_output
        for text in [*combined.blocks, *combined.context]:
            event.text += f"\n\n[From a hook] {text}"
        self._stop_reasons += combined.stops
        if ctx.parent:  # a subagent's calls fire no later event
            self._stop_if_asked(None, ctx)

    async def _fire_after(self, event: ToolResultEvent, ctx: Context) -> Answer:
        """Run the hooks that follow a call. An edit's pieces take turns, so that no two formatters write at once."""
        translation = translation_of(event.name)
        fire = partial(self._runner.fire_for_call, tool_use_id=event.call_id)
        answers = []
        for call in translation.to_claude(event.name, event.args, ctx.cwd):
            if event.is_error:
                answers.append(await fire("PostToolUseFailure", ctx, call, error=event.text))
            else:
                answers.append(
                    await fire("PostToolUse", ctx, call, tool_response=translation.response(call, event.text))
                )
        return _combined(answers)

    def _stop_if_asked(self, event: ToolExecutionEnd | None, ctx: Context) -> None:
        if self._stop_reasons:
            reason = self._stop_reasons[0]
            self._stop_reasons.clear()
            self._stop(reason)


def _combined(answers: list[Answer]) -> Answer:
    combined = Answer()
    for answer in answers:
        combined.add(answer)
    return combined
