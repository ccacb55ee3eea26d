"""Checks the work each time that the agent has settled, and sends it back while the check fails."""

import asyncio
from typing import Any, Literal, TypedDict

from lull import (
    AgentSettled,
    AgentStart,
    CommandContext,
    CommandResult,
    Context,
    ExtensionAPI,
    IdleContext,
    IdleHandle,
    LullError,
    PlanStatus,
    SessionShutdown,
    counted,
    one_line,
)

from .checks import Verdict, judge_goal, run_command

Kind = Literal["until", "goal"]

_WHY_STOPPED = {
    "aborted": "the run was stopped",
    "error": "the run failed",
    "step_limit": "the step limit was reached",
    "cost_limit": "the cost limit was reached",
}


class Condition(TypedDict):
    """What must hold. It is plain data, so that `pi.memory` can carry it over a reload."""

    kind: Kind
    text: str  # the command or the goal
    round: int  # how often the agent has been sent back
    has_run: bool  # whether the agent has worked since this was set
    is_due: bool  # whether a check is waiting for its turn


class Rounds:
    """The session's one condition. It is never stored, so that no session file can name a command to run."""

    def __init__(self, pi: ExtensionAPI, most: int, timeout: float) -> None:
        self._pi = pi
        self._most = most
        self._timeout = timeout
        self._handle: IdleHandle | None = None
        self._is_handed_off = False
        pi.on("agent_start", self._on_agent_start)
        pi.on("agent_settled", self._on_agent_settled)
        pi.on("session_shutdown", self._on_session_shutdown)
        pi.events.on("handoff:leaving", self._on_handoff)

    @property
    def _condition(self) -> Condition | None:
        return self._pi.memory.get("condition")

    def set(self, kind: Kind, text: str) -> None:
        """Replace the condition. It is checked when the agent next settles."""
        self._clear()
        self._pi.memory["condition"] = Condition(kind=kind, text=text, round=0, has_run=False, is_due=False)
        self._show()

    def go_on(self) -> None:
        """Take up the condition after a reload, which has dropped a waiting check."""
        self._show()
        if self._condition and self._condition["is_due"]:
            self._schedule()

    def run_slash_command(self, kind: Kind, args: str, ctx: CommandContext) -> CommandResult:
        """Carry out `/until` or `/goal`."""
        before = self._condition
        if not args and before is None:
            example = "/until COMMAND" if kind == "until" else "/goal TEXT"
            return CommandResult(f"Nothing is set. {example} keeps the agent at work until that holds.")
        if not args and before:
            return CommandResult(f"{_name(before)} is at round {before['round']} of {self._most}; /{kind} off ends it.")
        if args == "off":
            self._clear()
            return CommandResult(f"{_name(before)} is off." if before else "Nothing is set.")

        if kind == "until":
            ctx.require_scope("admin", "/until")  # the command runs without a question
        if before:
            ctx.ui.notify(f"This replaces {_name(before)}.")
        self.set(kind, args)
        if ctx.run:
            return CommandResult("It is checked when this run has settled.")
        if kind == "goal":
            return CommandResult(f"Work until this goal is met: {args}", continue_agent=True)
        self._schedule()
        return CommandResult()

    def _schedule(self) -> None:
        if self._condition:
            self._condition["is_due"] = True
            # Last, so that a handoff or a reload that the run asked for comes first.
            self._handle = self._pi.run_when_idle(self.check, key="check", last=True)

    async def check(self, ctx: IdleContext) -> None:
        """Check the condition, and end it or send the agent back."""
        condition = self._condition
        if condition is None:
            return
        condition["is_due"] = False
        if any(message.metadata == "round" for message in self._pi.pending_messages()):
            await self._stop_with_parked_message(ctx)
            return
        plan = PlanStatus(active=False)
        await self._pi.events.emit("plan:status", plan)
        if plan["active"]:
            ctx.ui.notify(f"{_name(condition)} waits until plan mode is over.")
            return
        self._show("checking")
        try:
            verdict = await self._verdict(condition, ctx)
        except asyncio.CancelledError:
            if self._condition is condition:
                self._stop("the check was stopped")
            raise
        except LullError as error:
            self._end()
            ctx.fail(f"{_name(condition)} could not be checked: {error}")
            return
        if verdict.passed:
            self._pass(condition, verdict, ctx)
        elif condition["round"] >= self._most:
            self._end()
            rounds = counted(condition["round"], "round")
            ctx.fail(f"{_name(condition)} gave up after {rounds} ({verdict.finding}): {one_line(verdict.gist, 200)}")
        else:
            await self._send_back(condition, verdict, ctx)

    async def _verdict(self, condition: Condition, ctx: IdleContext) -> Verdict:
        if condition["kind"] == "goal":
            return await judge_goal(ctx, condition["text"])
        return await run_command(self._pi, condition["text"], self._timeout)

    def _pass(self, condition: Condition, verdict: Verdict, ctx: IdleContext) -> None:
        if not condition["has_run"]:
            self._show()
            ctx.ui.notify(f"{_name(condition)} passes now. It is checked again after your next prompt.")
            return
        self._end()
        if condition["kind"] == "goal":
            ctx.ui.notify(f"The goal is met. {one_line(verdict.gist, 300)}".strip())
        else:
            ctx.ui.notify(f"{one_line(condition['text'], 80)} passes.")

    async def _send_back(self, condition: Condition, verdict: Verdict, ctx: IdleContext) -> None:
        condition["round"] += 1
        count = f"round {condition['round']} of {self._most}"
        if condition["kind"] == "goal":
            opening = f"This goal is not met yet ({count}): {condition['text']}"
        else:
            opening = f"The work is not done until `{condition['text']}` passes ({verdict.finding}; {count})."
        if not ctx.has_ui:
            ctx.ui.notify(f"{_name(condition)}: {verdict.finding}; {count}")
        try:
            await self._pi.send_message(f"{opening}\n\n{verdict.evidence}", deliver_as="follow_up", metadata="round")
        except LullError as error:
            self._end()
            ctx.fail(f"{_name(condition)} could not send the agent back: {error}")
            return
        self._show()
        self._schedule()  # now, because a run that a limit keeps from starting never settles

    async def _stop_with_parked_message(self, ctx: IdleContext) -> None:
        self._stop(_WHY_STOPPED.get(ctx.outcome or "", _WHY_STOPPED["aborted"]))
        for message in self._pi.pending_messages():
            if message.metadata == "round":
                await self._pi.cancel_message(message.id)

    def _stop(self, why: str) -> None:
        if self._condition:
            self._pi.context.ui.notify(f"{_name(self._condition)} is off, because {why}.", "warning")
        self._end()

    def _end(self) -> None:
        self._pi.memory.pop("condition", None)
        self._show()

    def _clear(self) -> None:
        """End the condition, and a check of it that is waiting or running."""
        self._end()
        if self._handle:
            self._handle.cancel()

    def _show(self, doing: str = "") -> None:
        condition = self._condition
        status = None
        if condition:
            progress = doing or f"{condition['round']}/{self._most}"
            status = f"{condition['kind']}: {one_line(condition['text'], 24)} ({progress})"
        self._pi.context.ui.set_status("condition", status)

    def _on_agent_start(self, event: AgentStart, ctx: Context) -> None:
        # The run will settle, and that schedules the check. Until then it would only take up room above the editor.
        condition = self._condition
        if condition and condition["is_due"] and self._handle:
            condition["is_due"] = False
            self._handle.cancel()

    def _on_agent_settled(self, event: AgentSettled, ctx: Context) -> None:
        condition = self._condition
        if condition is None:
            return
        if event.outcome == "done":
            condition["has_run"] = True
            self._schedule()
        else:
            self._stop(_WHY_STOPPED[event.outcome])
            self._clear()

    def _on_handoff(self, carried: dict[str, Any]) -> None:
        self._is_handed_off = True

    def _on_session_shutdown(self, event: SessionShutdown, ctx: Context) -> None:
        if self._handle and event.reason == "reload":
            self._handle.cancel()
        elif event.reason == "exit":
            self._clear()
        elif not self._is_handed_off:
            self._stop("its session was left")
            self._clear()
        self._is_handed_off = False


def _name(condition: Condition) -> str:
    return f"/{condition['kind']} {one_line(condition['text'], 60)}"
