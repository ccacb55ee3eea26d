"""Runs a notifier once the agent has truly finished: after retries, compaction and follow-ups.

[extensions.notify_settled]
command = ["terminal-notifier", "-message"]
"""

from lull import AgentSettled, Context, ExtensionAPI


def setup(pi: ExtensionAPI) -> None:
    """Run the notifier at each `agent_settled`."""

    @pi.on("agent_settled")
    async def notify(event: AgentSettled, ctx: Context) -> None:
        if event.outcome != "aborted":  # whoever pressed Esc is there already
            command = pi.settings.get("command", ["notify-send", "Lull"])
            done = await pi.exec([*command, f"{ctx.session.name or ctx.cwd.name}: {event.outcome}"], timeout=5)
            if done.exit_code:
                ctx.ui.notify(f"{command[0]} failed: {done.output}", "warning")
