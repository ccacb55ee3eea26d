"""Sums the session up, and goes on with the work in a new one."""

from lull import CommandContext, Context, ExtensionAPI, IdleContext, IdleHandle, LullError, SessionStart

SCHEMA = {"type": "object", "properties": {"goal": {"type": "string", "description": "What the new session is to do"}}}
REQUEST = (
    "The work above moves to a new session that has seen none of it. Write the briefing for that session: what the "
    "user wants and has ruled out, what is done, the files that matter, decisions and their reasons, and what is left. "
    "Keep names, paths and commands exact."
)
BRIEFING = "briefing"


def setup(pi: ExtensionAPI) -> None:
    starting: list[IdleHandle] = []

    def schedule(goal: str) -> None:
        asked_in = pi.context.session.id

        async def hand_off(ctx: IdleContext) -> None:
            if ctx.session.id != asked_in:
                ctx.ui.notify("The handoff was dropped: its session is no longer the current one.", "warning")
                return
            ctx.ui.set_status("busy", "summarising for the handoff")
            try:
                summary = await ctx.complete(REQUEST + (f" Its goal: {goal}" if goal else ""), history=True)
            except LullError as error:
                raise LullError(f"the summary failed, so this session goes on: {error}") from None
            finally:
                pi.context.ui.set_status("busy", None)
            if not summary.strip():
                raise LullError("the model's summary was empty, so this session goes on; try /handoff again")
            # Other extensions put here what must hold in the new session too, and find it again on arrival.
            carried: dict[str, object] = {}
            await pi.events.emit("handoff:leaving", carried)
            if not await ctx.new_session():
                ctx.ui.notify("The handoff was stopped by an extension.", "warning")
                return
            await pi.events.emit("handoff:arrived", carried)
            text = f"The work goes on from the session {asked_in[:8]}.\n\n{summary.strip()}"
            await pi.send_message(text + (f"\n\nThe goal now: {goal}" if goal else ""), id=BRIEFING)
            start_when_idle()

        pi.run_when_idle(hand_off, key="handoff", cancel_on_abort=True)

    def is_unread() -> bool:
        return any(message.id == BRIEFING for message in pi.pending_messages())

    def start_when_idle() -> None:
        async def go_on(ctx: IdleContext) -> None:
            if is_unread():  # else the user, or a reload, has started the work
                await pi.send_user_message("Go on with the work.")

        # Last, so that a reload asked for in the same run comes first and the work goes on with the new tools.
        starting[:] = [pi.run_when_idle(go_on, key="go on", last=True, cancel_on_abort=True)]

    @pi.on("session_shutdown")
    def leave(event: object, ctx: Context) -> None:
        if starting and starting.pop().cancel():
            pi.memory["start"] = ctx.session.id

    @pi.on("session_start")
    def arrive(event: SessionStart, ctx: Context) -> None:
        if pi.memory.pop("start", None) == event.session_id:
            start_when_idle()

    @pi.register_tool(schema=SCHEMA, risk="medium", tags=["session"])
    async def handoff(goal: str = "") -> str:
        """Go on in a new session from a summary of this one. End your turn after calling it."""
        schedule(goal.strip())
        return "The handoff happens when this turn ends. End it now."

    @pi.register_command("handoff", required_scopes=["write"])
    def command(goal: str, ctx: CommandContext) -> None:
        """Sum this session up and go on in a new one: /handoff [goal]"""
        if ctx.run is None and not any(entry.message for entry in ctx.session.branch()):
            raise LullError("there is nothing to hand off yet; send a prompt first")
        schedule(goal)
