"""The `reload_runtime` tool: it reloads the extensions once the run has settled, and then continues the task."""

from lull import ExtensionAPI, IdleContext, ToolResult

SCHEMA = {
    "type": "object",
    "properties": {"next_step": {"type": "string", "description": "What to do once the reload is done"}},
}


def setup(pi: ExtensionAPI) -> None:
    """Register the tool."""

    @pi.register_tool(
        schema=SCHEMA, risk="medium", tags=["runtime"], label="Reload the extensions", subject=lambda args: ""
    )
    async def reload_runtime(next_step: str = "Carry on with the task.") -> ToolResult:
        """Load new or changed Lull extensions. You are prompted again afterwards, with any load errors."""

        async def reload(ctx: IdleContext) -> None:
            await ctx.reload(continue_with=f"The extensions were reloaded. {next_step}")

        pi.run_when_idle(reload, key="reload", last=True, cancel_on_abort=True)
        return ToolResult("Reloading.", details={"shown": ""}, terminate=True)
