"""Refuses edits to lock files, and asks before a push."""

from lull import Context, ExtensionAPI, ToolCallEvent, resolve_path


def setup(pi: ExtensionAPI) -> None:
    """Check each tool call before it runs."""

    @pi.on("tool_call")
    def guard(event: ToolCallEvent, ctx: Context) -> None:
        if event.name in ("edit", "write") and resolve_path(ctx.cwd, event.args["path"]).suffix == ".lock":
            event.block("lock files are generated; run the package manager instead.")
        elif event.name == "bash" and {"git", "push"} <= set(event.args["command"].split()):
            event.require_approval("Push to the remote?")
