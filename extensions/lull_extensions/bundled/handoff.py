"""`/handoff` and the `handoff` tool: summarise the session, and continue the work in a new one."""

from lull import (
    CommandContext,
    Context,
    ExtensionAPI,
    IdleContext,
    IdleHandle,
    LullError,
    SessionShutdown,
    SessionStart,
    ToolResult,
    one_line,
)

SCHEMA = {"type": "object", "properties": {"goal": {"type": "string", "description": "What the new session is to do"}}}
REQUEST = (
    "The work above moves to a new session that has seen none of it. Write the briefing for that session: what the "
    "user wants and has ruled out, what is done, the files that matter, decisions and their reasons, and what is left. "
    "Keep names, paths and commands exact."
)
BRIEFING_ID = "briefing"
_LONGEST_NAME = 60


def setup(pi: ExtensionAPI) -> None:
    """Register the tool and the command."""
    handoffs = Handoffs(pi)
    pi.on("session_shutdown", handoffs.on_session_shutdown)
    pi.on("session_start", handoffs.on_session_start)

    @pi.register_tool(schema=SCHEMA, risk="medium", tags=["session"], label="Hand off")
    async def handoff(goal: str = "") -> ToolResult:
        """Go on in a new session from a summary of this one."""
        handoffs.schedule(goal.strip())
        return ToolResult("Handing off.", details={"shown": ""}, terminate=True)

    @pi.register_command("handoff", required_scopes=["write"], argument_hint="[GOAL]")
    def command(goal: str, ctx: CommandContext) -> None:
        """Sum this session up and go on in a new one"""
        if ctx.run is None and not any(entry.message for entry in ctx.session.branch()):
            raise LullError("there is nothing to hand off yet; send a prompt first")
        handoffs.schedule(goal)


class Handoffs:
    """Carries out a handoff in two idle callbacks: one moves to the new session, and one starts its first run."""

    def __init__(self, pi: ExtensionAPI) -> None:
        self._pi = pi
        self._first_run: IdleHandle | None = None

    def schedule(self, goal: str) -> None:
        """Hand the current session off once it is idle."""
        session_id = self._pi.context.session.id

        async def hand_off(ctx: IdleContext) -> None:
            if ctx.session.id == session_id:
                await self._hand_off(ctx, goal)
            else:
                ctx.ui.notify("The handoff was dropped: its session is no longer the current one.", "warning")

        self._pi.run_when_idle(hand_off, key="handoff", cancel_on_abort=True)

    def on_session_shutdown(self, event: SessionShutdown, ctx: Context) -> None:
        """Remember a first run that is still waiting, because a reload would drop its callback."""
        if self._first_run is not None and self._first_run.cancel():
            self._pi.memory["unstarted session"] = ctx.session.id
        self._first_run = None

    def on_session_start(self, event: SessionStart, ctx: Context) -> None:
        """Ask again for the first run that was waiting before a reload."""
        if self._pi.memory.pop("unstarted session", None) == event.session_id:
            self._schedule_first_run()

    async def _hand_off(self, ctx: IdleContext, goal: str) -> None:
        summary = await self._summarise(ctx, goal)
        briefing = f"The work goes on from the session {ctx.session.id[:8]}.\n\n{summary}"
        if goal:
            briefing += f"\n\nThe goal now: {goal}"

        # Other extensions put here what must hold in the new session too, and find it again on arrival.
        carried: dict[str, object] = {}
        await self._pi.events.emit("handoff:leaving", carried)
        old_session = ctx.session.id
        name = one_line(goal or ctx.session.name or _first_prompt(ctx), _LONGEST_NAME)
        if not await ctx.new_session():
            ctx.ui.notify("The handoff was stopped by an extension.", "warning")
            return
        try:
            await self._pi.send_message(briefing, id=BRIEFING_ID)
        except LullError as error:
            await ctx.switch_session(old_session)
            ctx.ui.notify(f"The summary for the handoff:\n\n{summary}", kind="markdown")
            raise LullError(f"the new session could not take the summary, so this one goes on: {error}") from None
        if name:  # lists would otherwise call every such session by its first prompt, which is always the same
            self._pi.set_session_name(name)
        await self._pi.events.emit("handoff:arrived", carried)
        self._schedule_first_run()

    async def _summarise(self, ctx: IdleContext, goal: str) -> str:
        request = REQUEST
        if goal:
            request += f" Its goal: {goal}"
        ctx.ui.set_status("busy", "summarising for the handoff")
        try:
            summary = await ctx.complete(request, history=True)
        except LullError as error:
            raise LullError(f"the summary failed, so this session goes on: {error}") from None
        finally:
            self._pi.context.ui.set_status("busy", None)  # `ctx` is stale once the callback is cancelled
        if not summary.strip():
            raise LullError("the model's summary was empty, so this session goes on; try /handoff again")
        return summary.strip()

    def _schedule_first_run(self) -> None:
        async def go_on(ctx: IdleContext) -> None:
            # If the briefing has been delivered, the user or a reload has started the work already.
            if any(message.id == BRIEFING_ID for message in self._pi.pending_messages()):
                await self._pi.send_user_message("Go on with the work.")

        # Last, so that a reload asked for in the same run comes first and the work goes on with the new tools.
        self._first_run = self._pi.run_when_idle(go_on, key="go on", last=True, cancel_on_abort=True)


def _first_prompt(ctx: Context) -> str:
    for entry in ctx.session.branch():
        if entry.role == "user" and entry.message:
            return entry.message.text
    return ""
