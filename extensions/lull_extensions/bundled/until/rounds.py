"""Checks the work each time that the agent has settled, and sends it back while the check fails."""

import asyncio
from contextlib import suppress
from typing import Any, Literal, TypedDict

from lull import (
    AgentSettled,
    AgentStart,
    BackgroundSubagents,
    CommandContext,
    CommandResult,
    Context,
    ExtensionAPI,
    IdleContext,
    IdleHandle,
    LullError,
    PlanStatus,
    SessionShutdown,
    SessionState,
    counted,
    one_line,
)

from .checks import Verdict, judge_goal, run_command
from .last_check import LastCheck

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

    def __init__(self, pi: ExtensionAPI, most: int, timeout: float, last_check: SessionState[LastCheck]) -> None:
        self._pi = pi
        self._most = most
        self._timeout = timeout
        self._handle: IdleHandle | None = None
        self._last_check = last_check
        self._waiting_for_subagents: asyncio.Task[None] | None = None
        self._was_left: Literal["no", "at rest", "unchecked"] = "no"  # until work goes on in the next session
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

    def recall_last_check(self, *, tell: bool) -> None:
        """Take charge of a stored result, which the next run clears. With `tell`, the user is reminded of it."""
        stored = self._last_check.get()
        if tell:
            self._pi.context.ui.notify(f"Last time: {stored.text}", "info" if stored.passed else "warning")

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
        if self._was_left != "no":
            self._stop_unless_work_follows(condition, ctx)
            return
        if any(message.metadata == "round" for message in self._pi.pending_messages()):
            await self._stop_with_parked_message(ctx)
            return
        if await self._waits_for_subagents(condition) or await self._waits_for_plan(condition, ctx):
            return
        self._show("checking")
        try:
            verdict = await self._verdict(condition, ctx)
        except asyncio.CancelledError:
            if self._condition is condition:
                self._stop("the check was stopped")
            raise
        except LullError as error:
            await self._fail(ctx, f"{_name(condition)} could not be checked: {error}")
            return
        if verdict.passed:
            await self._pass(condition, verdict, ctx)
        elif condition["round"] >= self._most:
            rounds = counted(condition["round"], "round")
            gist = one_line(verdict.gist, 200)
            await self._fail(ctx, f"{_name(condition)} gave up after {rounds} ({verdict.finding}): {gist}")
        else:
            await self._send_back(condition, verdict, ctx)

    async def _waits_for_subagents(self, condition: Condition) -> bool:
        """Put the check off while subagents may still change the files. Returns whether any are at work."""
        query = BackgroundSubagents(tasks=[])
        await self._pi.events.emit("subagent:background", query)
        if not query["tasks"]:
            return False

        async def check_afterwards() -> None:
            await asyncio.wait(query["tasks"])
            self._schedule()  # the report of one that was stopped starts no run

        self._stop_waiting()
        self._waiting_for_subagents = self._pi.spawn(check_afterwards(), keep_open=True)
        condition["is_due"] = True
        self._show("after subagents")
        return True

    def _stop_waiting(self) -> None:
        if self._waiting_for_subagents:
            self._waiting_for_subagents.cancel()

    async def _waits_for_plan(self, condition: Condition, ctx: IdleContext) -> bool:
        """Put the check off in plan mode. With nobody to approve the plan, the work has not passed it."""
        plan = PlanStatus(active=False)
        await self._pi.events.emit("plan:status", plan)
        if plan["active"] and ctx.has_ui:
            ctx.ui.notify(f"{_name(condition)} waits until plan mode is over.")
        elif plan["active"]:
            ctx.fail(f"{_name(condition)} was not checked, because plan mode is on; approve the plan first")
        return plan["active"]

    async def _verdict(self, condition: Condition, ctx: IdleContext) -> Verdict:
        if condition["kind"] == "goal":
            return await judge_goal(ctx, condition["text"])
        return await run_command(self._pi, condition["text"], self._timeout)

    async def _pass(self, condition: Condition, verdict: Verdict, ctx: IdleContext) -> None:
        if not condition["has_run"]:
            self._show()
            ctx.ui.notify(f"{_name(condition)} passes now. It is checked again after your next prompt.")
            return
        self._end()
        if condition["kind"] == "goal":
            text = f"The goal is met. {one_line(verdict.gist, 300)}".strip()
        else:
            text = f"{one_line(condition['text'], 80)} passes."
        await self._store(LastCheck(True, text))
        ctx.ui.notify(text)

    async def _fail(self, ctx: IdleContext, why: str) -> None:
        self._end()
        await self._store(LastCheck(False, why))
        ctx.fail(why)

    async def _store(self, result: LastCheck) -> None:
        if result != self._last_check.get():
            with suppress(LullError):  # on a full disk, the session's own writes report it
                await self._last_check.set(result)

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
            await self._fail(ctx, f"{_name(condition)} could not send the agent back: {error}")
            return
        self._show()
        self._schedule()  # now, because a run that a limit keeps from starting never settles

    async def _stop_with_parked_message(self, ctx: IdleContext) -> None:
        self._stop(_WHY_STOPPED.get(ctx.outcome or "", _WHY_STOPPED["aborted"]))
        for message in self._pi.pending_messages():
            if message.metadata == "round":
                await self._pi.cancel_message(message.id)

    def _stop_unless_work_follows(self, condition: Condition, ctx: IdleContext) -> None:
        if any(activity.kind == "waiting_callback" for activity in self._pi.activities()):
            self._schedule()  # one of them may go on with the work
        elif self._was_left == "unchecked":
            self._end()
            ctx.fail(f"{_name(condition)} was not checked, because its session was left")
        else:
            self._stop("its session was left")

    def _stop(self, why: str) -> None:
        if self._condition:
            self._pi.context.ui.notify(f"{_name(self._condition)} is off, because {why}.", "warning")
        self._end()

    def _end(self) -> None:
        self._pi.memory.pop("condition", None)
        self._was_left = "no"
        self._stop_waiting()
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

    async def _on_agent_start(self, event: AgentStart, ctx: Context) -> None:
        condition = self._condition
        if condition is None:
            await self._store(LastCheck())
            return
        # The run will settle, and that schedules the check. Until then it would only take up room above the editor.
        if condition["is_due"] and self._handle:
            condition["is_due"] = False
            self._handle.cancel()
        self._was_left = "no"
        self._show()
        # Stored now, so that it stands however the work is cut short.
        await self._store(LastCheck(False, f"{_name(condition)} had not passed when the work stopped."))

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

    async def _on_handoff(self, carried: dict[str, Any]) -> None:
        if self._condition:
            await self._store(LastCheck())  # the result will be the next session's

    def _on_session_shutdown(self, event: SessionShutdown, ctx: Context) -> None:
        condition = self._condition
        if self._handle:
            self._handle.cancel()
        if event.reason == "exit":
            if condition and not condition["has_run"] and not ctx.has_ui:
                ctx.ui.notify(f"{_name(condition)} had no work to check, as the agent did not run.", "warning")
            self._clear()
        elif condition and event.reason != "reload":
            # It follows the work if that goes on at once, as after a handoff. Otherwise the next check ends it.
            self._was_left = "unchecked" if condition["is_due"] else "at rest"
            self._schedule()


def _name(condition: Condition) -> str:
    return f"/{condition['kind']} {one_line(condition['text'], 60)}"
