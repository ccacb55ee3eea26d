"""Decides which calls go ahead, which are refused and which the user is asked about."""

from lull import Context, ExtensionAPI, ToolCallEvent, resolve_path


def setup(pi: ExtensionAPI) -> None:
    pi.register_flag("permissions", default="edits", choices=("read-only", "ask", "edits", "all"))
    mode = pi.flag("permissions")

    def judge(event: ToolCallEvent, ctx: Context) -> None:
        if mode == "all" or any(tool.name == event.name and tool.read_only for tool in pi.tools()):
            return
        inside = event.name in ("edit", "write") and resolve_path(ctx.cwd, event.args["path"]).is_relative_to(ctx.cwd)
        if mode == "read-only":
            event.block("the session is read-only (--permissions read-only).")
        elif not (mode == "edits" and inside):
            event.require_approval(f"Allow {event.name}?", unanswered="To allow it, start Lull with --permissions all.")

    pi.register_tool_policy(judge)
