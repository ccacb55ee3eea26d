"""Tells the model, at the start of its next run, which files the last one left uncommitted."""

from lull import AgentSettled, Context, ExtensionAPI


def setup(pi: ExtensionAPI) -> None:
    """Replace the waiting note whenever the agent has settled."""

    @pi.on("agent_settled")
    async def note(event: AgentSettled, ctx: Context) -> None:
        status = await pi.exec(["git", "status", "--short"], timeout=5)
        for stale in pi.pending_messages():
            await pi.cancel_message(stale.id)
        if status.exit_code == 0 and status.output.strip():
            # It is on disk from here on, starts no run, and is dropped if an hour passes first.
            await pi.send_message(f"Uncommitted changes:\n{status.output}", ttl=3600)
