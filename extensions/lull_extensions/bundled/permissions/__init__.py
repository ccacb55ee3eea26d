"""Decides which tool calls go ahead, which are refused and which the user is asked about."""

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

from lull import CommandContext, Context, ExtensionAPI, LullError, SessionStart, ToolCallEvent, ToolResultEvent

if TYPE_CHECKING:
    from .policy import Policy

MODES = {
    "read-only": "nothing may be changed",
    "ask": "every change and command asks first",
    "edits": "changes inside the project go ahead, the rest asks",
    "all": "nothing asks",
}
DEFAULT_MODE = "edits"


@dataclass
class PermissionSettings:
    """The table `[extensions.permissions]`. `rules.py` reads the lists, because those of both files add up."""

    mode: Literal["read-only", "ask", "edits", "all"] | None = None
    allow: Any = None
    ask: Any = None
    deny: Any = None


def setup(pi: ExtensionAPI) -> None:
    """Register `--permissions`, the policy and `/permissions`. The policy is imported on first use."""
    settings = pi.register_settings(PermissionSettings)
    configured_mode = settings.mode or DEFAULT_MODE
    written_mode = str(pi.settings.get("mode", configured_mode))
    if written_mode.strip().lower() != configured_mode:
        configured_mode = "ask"  # it was not understood, and may have been meant as stricter than what it replaces
    pi.register_flag("permissions", default=configured_mode, choices=list(MODES))
    mode_at_start = str(pi.flag("permissions"))

    def mode() -> str:
        return str(pi.memory.get("mode", mode_at_start))

    pi.publish("mode", mode())

    @cache
    def policy() -> "Policy":
        from .policy import Policy

        return Policy(pi, mode)

    def show_mode(ctx: Context) -> None:
        status = None if mode() == DEFAULT_MODE else f"permissions: {mode()}"
        ctx.ui.set_status("mode", status)

    def describe() -> str:
        lines = [f"The mode is {mode()}."]
        for name, meaning in MODES.items():
            mark = "●" if name == mode() else "○"
            lines.append(f"{mark} {name:<10} {meaning}")
        lines += policy().describe_rules()
        path = pi.config_dir / "settings.toml"
        lines.append(f"/permissions MODE changes the mode. Rules go under [extensions.permissions] in {path}.")
        return "\n".join(lines)

    @pi.register_tool_policy
    def judge(event: ToolCallEvent, ctx: Context) -> None:
        policy().judge(event, ctx)

    @pi.on("session_start")
    def start(event: SessionStart, ctx: Context) -> None:
        show_mode(ctx)
        if event.reason != "reload":
            pi.memory.pop("grants", None)
        # Rules are read now, so that a mistake is reported at once and a later change of the file waits for a reload.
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
            return describe()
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
