"""The hooks on prompts, on the end of a run, on compaction, and on the start and the end of a session."""

import asyncio
from collections.abc import Collection
from functools import partial

from lull import (
    AgentSettled,
    AgentStart,
    AssistantMessage,
    BeforeAgentStart,
    Context,
    ExtensionAPI,
    IdleContext,
    Input,
    Job,
    SessionBeforeCompact,
    SessionCompact,
    SessionShutdown,
    SessionStart,
    SubagentStop,
)

from .answers import Answer
from .runner import HookRunner

MAX_STOP_BLOCKS = 8  # in a row
IDLE_NOTICE_SECONDS = 60
_SOURCES = {"startup": "startup", "new": "clear", "resume": "resume", "fork": "fork"}
_END_REASONS = {"new": "clear", "exit": "prompt_input_exit", "resume": "resume"}


class SessionHooks:
    """Handles the events of the session that the user drives. `events` are those that have hooks."""

    def __init__(self, pi: ExtensionAPI, runner: HookRunner, events: Collection[str]) -> None:
        self._pi = pi
        self._runner = runner
        self._starting: asyncio.Task[Answer] | None = None
        self._stop_blocks = 0
        self._idle_notice: Job | None = None
        pi.on("input", self._on_prompt)
        pi.on("before_agent_start", self._add_start_context)
        pi.on("session_before_compact", self._before_compact)
        pi.on("session_compact", self._after_compact)
        pi.on("session_shutdown", self._on_shutdown)
        pi.events.on("subagent:stop", self._on_subagent_stop)
        if "Stop" in events:
            pi.on("agent_settled", self._on_settled)
        if "Notification" in events:
            pi.on("agent_settled", self._schedule_idle_notice)
            pi.on("agent_start", self._cancel_idle_notice)

    def on_start(self, event: SessionStart, ctx: Context) -> None:
        """Start the SessionStart hooks. Only the first run waits for them, so the user can type meanwhile."""
        source = _SOURCES.get(event.reason)
        if source == "startup" and ctx.session.is_saved:
            source = "resume"
        self._stop_blocks = 0
        self._starting = self._pi.spawn(self._fire_start(source))

    def stop_run(self, reason: str) -> None:
        """Do what a hook's `"continue": false` asks."""
        self._pi.context.ui.notify(f"A hook stopped the run: {reason}", "warning")
        self._pi.context.abort()

    async def _fire_start(self, source: str | None) -> Answer:
        if source is None:  # a reload, which may have brought hooks to ask about
            await self._runner.allowed()
            return Answer()
        answer = await self._runner.fire("SessionStart", self._pi.context, [source], source=source)
        self._show_what_cannot_block("SessionStart", answer)
        return answer

    async def _add_start_context(self, event: BeforeAgentStart, ctx: Context) -> None:
        starting = self._starting
        if starting is None:
            return
        self._starting = None
        for text in (await starting).context:
            event.prepend(text)

    async def _on_prompt(self, event: Input, ctx: Context) -> None:
        self._stop_blocks = 0
        if self._starting:
            await asyncio.wait([self._starting])
        answer = await self._runner.fire("UserPromptSubmit", ctx, prompt=event.text)
        reasons = [*answer.blocks, *answer.stops]
        if reasons:
            event.block("a hook refused it: " + "\n".join(reasons))
            return
        for text in answer.context:
            if ctx.run:
                await self._pi.send_message(text, deliver_as="steer", display=False)
            else:
                await self._pi.send_message(text, placement="after", display=False)

    def _on_settled(self, event: AgentSettled, ctx: Context) -> None:
        if event.outcome == "done":
            self._pi.run_when_idle(partial(self._on_stop, ctx.session.id), key="stop hooks", cancel_on_abort=True)

    async def _on_stop(self, session_id: str, ctx: IdleContext) -> None:
        if ctx.session.id != session_id or ctx.outcome != "done":
            return
        answer = await self._runner.fire(
            "Stop", ctx, stop_hook_active=self._stop_blocks > 0, last_assistant_message=_last_reply(ctx)
        )
        feedback = self._feedback("Stop", answer, self._stop_blocks)
        if feedback is None:
            self._stop_blocks = 0
            return
        self._stop_blocks += 1
        await self._pi.send_message(feedback, deliver_as="follow_up")

    async def _on_subagent_stop(self, stop: SubagentStop) -> None:
        agent_type = stop["agent_type"]
        answer = await self._runner.fire(
            "SubagentStop",
            self._pi.context,
            [agent_type],
            agent_id=stop["session_id"],
            agent_type=agent_type,
            stop_hook_active=stop["times_continued"] > 0,
            last_assistant_message=stop["report"],
        )
        feedback = self._feedback("SubagentStop", answer, stop["times_continued"])
        if feedback:
            stop["continue_with"].append(feedback)

    def _feedback(self, event: str, answer: Answer, times_blocked: int) -> str | None:
        """What to tell an agent that must not stop yet; `None` if it may."""
        ui = self._pi.context.ui
        if answer.stops:
            ui.notify(f"A {event} hook ended the work: {answer.stops[0]}")
            return None
        if not answer.blocks:
            return None
        reasons = "\n".join(answer.blocks)
        if times_blocked >= MAX_STOP_BLOCKS:
            ui.notify(f"The agent stops after {MAX_STOP_BLOCKS} tries, but a {event} hook says: {reasons}", "warning")
            return None
        return f"A {event} hook says that the work is not finished:\n{reasons}"

    async def _before_compact(self, event: SessionBeforeCompact, ctx: Context) -> None:
        trigger = _trigger(event.reason)
        answer = await self._runner.fire("PreCompact", ctx, [trigger], trigger=trigger, custom_instructions="")
        if answer.blocks:
            ctx.ui.notify("A hook blocked the compaction: " + "\n".join(answer.blocks), "warning")
            event.cancel()

    async def _after_compact(self, event: SessionCompact, ctx: Context) -> None:
        trigger = _trigger(event.reason)
        answer = await self._runner.fire("PostCompact", ctx, [trigger], trigger=trigger, compact_summary=event.summary)
        self._show_what_cannot_block("PostCompact", answer)
        answer.add(await self._fire_start("compact"))
        for text in answer.context:
            await self._pi.send_message(text, deliver_as="steer", display=False)

    async def _on_shutdown(self, event: SessionShutdown, ctx: Context) -> None:
        starting = self._starting
        self._starting = None
        if starting:
            starting.cancel()
        if event.reason != "reload":
            reason = _END_REASONS.get(event.reason, "other")
            self._show_what_cannot_block(
                "SessionEnd", await self._runner.fire("SessionEnd", ctx, [reason], reason=reason)
            )

    def _schedule_idle_notice(self, event: AgentSettled, ctx: Context) -> None:
        notify = partial(self._runner.notify, "idle_prompt", "Lull is waiting for your input")
        self._idle_notice = self._pi.schedule_job("idle notice", notify, after=IDLE_NOTICE_SECONDS)

    async def _cancel_idle_notice(self, event: AgentStart, ctx: Context) -> None:
        if self._idle_notice:
            await self._idle_notice.cancel()
            self._idle_notice = None

    def _show_what_cannot_block(self, event: str, answer: Answer) -> None:
        for reason in [*answer.blocks, *answer.stops]:
            self._pi.context.ui.notify(f"A {event} hook says: {reason}", "warning")


def _trigger(reason: str) -> str:
    return "manual" if reason == "manual" else "auto"


def _last_reply(ctx: Context) -> str:
    entry_id = ctx.session.leaf_id
    while entry_id:
        entry = ctx.session.entry(entry_id)
        if isinstance(entry.message, AssistantMessage):
            return entry.message.text
        entry_id = entry.parent_id
    return ""
