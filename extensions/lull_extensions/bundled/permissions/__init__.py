"""Decides which calls go ahead, which are refused and which the user is asked about."""

from functools import cache
from typing import TYPE_CHECKING

from lull import CommandContext, Context, ExtensionAPI, LullError, SessionStart, ToolResultEvent

if TYPE_CHECKING:
    from .policy import Policy

MODES = {
    "read-only": "nothing may be changed",
    "ask": "every change and command asks first",
    "edits": "changes inside the project go ahead, the rest asks",
    "all": "nothing asks",
}
DEFAULT = "edits"


def setup(pi: ExtensionAPI) -> None:
    configured = pi.settings.get("mode", DEFAULT)
    pi.register_flag("permissions", default=configured if configured in list(MODES) else "ask", choices=list(MODES))
    at_start = str(pi.flag("permissions"))

    def mode() -> str:
        return str(pi.memory.get("mode", at_start))

    pi.publish("mode", mode())

    @cache
    def policy() -> "Policy":
        from .policy import Policy

        return Policy(pi, mode)

    def show_mode(ctx: Context) -> None:
        ctx.ui.set_status("mode", None if mode() == DEFAULT else f"permissions: {mode()}")

    pi.register_tool_policy(lambda event, ctx: policy().judge(event, ctx))

    @pi.on("session_start")
    def start(event: SessionStart, ctx: Context) -> None:
        show_mode(ctx)
        if event.reason != "reload":
            pi.memory.pop("grants", None)
        # Rules are read now, so that a mistake is told at once and a later change of the file waits for a reload.
        if pi.settings:
            policy()

    @pi.on("tool_result")
    def withhold(event: ToolResultEvent, ctx: Context) -> None:
        if event.name == "grep" and not event.is_error:
            event.text = policy().without_guarded_matches(event.args, event.text)

    @pi.register_command("permissions", complete=lambda prefix: [*MODES, "forget"])
    def permissions(args: str, ctx: CommandContext) -> str:
        """Show or change what the agent may do without asking"""
        if not args:
            return policy().describe()
        if args == "forget":
            ctx.require_scope("approve", "/permissions forget")
            pi.memory.pop("grants", None)
            return "What you allowed for this session asks again."
        if args not in MODES:
            raise LullError(f'"{args}" is no permission mode; use one of {", ".join(MODES)}')
        ctx.require_scope("admin", "changing the permission mode")
        pi.memory["mode"] = args
        pi.publish("mode", args)
        show_mode(ctx)
        return f"The mode is now {args}: {MODES[args]}."
