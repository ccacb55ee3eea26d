"""Moves the work to a new session once a run ends with the context more than half full."""

from lull import AgentEnd, Context, ExtensionAPI, IdleContext


def setup(pi: ExtensionAPI) -> None:
    """Check how full the context is after each run."""

    async def roll_over(ctx: IdleContext) -> None:
        notes = await ctx.complete("Write the notes that you would need to carry on this work.", history=True)
        if await ctx.new_session():
            await pi.send_message(f"Notes from the previous session:\n{notes}")

    @pi.on("agent_end")
    def check(event: AgentEnd, ctx: Context) -> None:
        if event.outcome == "done" and ctx.context_usage().percent > pi.settings.get("percent", 50):
            # Follow-ups may still be queued. The key keeps their runs from asking a second time.
            pi.run_when_idle(roll_over, key="rollover", cancel_on_abort=True)
