"""Lets the model tag a point in the conversation and go back to it later, keeping only what it has learnt."""

from lull import Context, ExtensionAPI, IdleContext, SessionStart, ToolError, ToolResult, UserMessage


def setup(pi: ExtensionAPI) -> None:
    """Register the two tools whenever a session starts."""

    async def context_tag(name: str, ctx: Context) -> str:
        """Tag the user's latest request, so that context_checkout can return to it."""
        requests = [entry for entry in ctx.session.branch() if isinstance(entry.message, UserMessage)]
        if not requests:
            raise ToolError("There is no request to tag.")
        pi.set_label(requests[-1].id, name)
        return f"Tagged as {name}."

    async def context_checkout(name: str, findings: str, ctx: Context) -> ToolResult:
        """Drop the conversation after a tag and keep only `findings`. Files stay as they are."""
        tagged = [entry_id for entry_id, label in ctx.session.labels.items() if label == name]
        if not tagged:
            raise ToolError(f"There is no tag {name}.")

        async def go_back(idle: IdleContext) -> None:
            if await idle.navigate_tree(tagged[0]):
                await pi.send_message(f"You explored this and found:\n{findings}", deliver_as="follow_up")

        pi.run_when_idle(go_back, key="checkout", cancel_on_abort=True)
        return ToolResult(f"Going back to {name}.", terminate=True)

    @pi.on("session_start")
    def enable(event: SessionStart, ctx: Context) -> None:
        for tool in (context_tag, context_checkout):
            pi.register_tool(tool, risk="low", replace=True)
