"""Decides which tool calls go ahead, which run in the sandbox, which are refused and which the user is asked about."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

from lull import (
    AddedRules,
    CommandContext,
    Context,
    ExtensionAPI,
    LullError,
    OnlyLooksQuery,
    SessionStart,
    ToolCallEvent,
    ToolResultEvent,
)

if TYPE_CHECKING:
    from .policy import Policy

MODES = {  # from the strictest to the widest
    "read-only": "nothing may be changed",
    "ask": "every change and command asks first",
    "edits": "changes inside the project go ahead, the rest asks",
    "auto": "changes inside the project go ahead, commands run in a sandbox",
    "all": "nothing asks",
}
_MODES_FOR_MODEL = {
    "read-only": "You can only read and search; changes and commands are refused.",
    "ask": "Each change and command needs approval.",
    "edits": "You may change files in the project. Commands and other changes may need approval.",
    "auto": "You may change files in the project. Commands run in a sandbox, or else need approval. There they can "
    "write to the project and $TMPDIR, and reach servers that any of them started; other hosts need approval.",
    "all": "Nothing is asked or sandboxed, so take care with what cannot be undone.",
}
# Where `/permissions next` leads. It is on a key, so it never leads to the strictest or the widest mode.
NEXT_MODE = {"read-only": "ask", "ask": "edits", "edits": "auto", "auto": "ask", "all": "auto"}


@dataclass
class PermissionSettings:
    """The table `[extensions.permissions]`. `rules.py` reads the lists, because those of both files add up."""

    mode: Literal["read-only", "ask", "edits", "auto", "all"] | None = None
    allow: Any = None
    ask: Any = None
    deny: Any = None


def setup(pi: ExtensionAPI) -> None:
    """Register `--permissions`, the policy and `/permissions`. The policy is imported on first use."""
    configured_mode, warning = _configured_mode(pi)
    pi.register_flag("permissions", default=configured_mode, choices=list(MODES))
    mode_at_start = str(pi.flag("permissions"))
    has_sandbox = True  # until a command shows otherwise

    def mode() -> str:
        return str(pi.memory.get("mode", mode_at_start))

    def publish_mode() -> None:
        pi.publish("mode", mode())
        pi.publish("fact", f"Permission mode: {mode()}. {_MODES_FOR_MODEL[mode()]}")

    publish_mode()

    @cache
    def policy() -> "Policy":
        from .policy import Policy

        return Policy(pi, mode, note_sandbox, pi.context)

    def note_sandbox(is_working: bool) -> None:
        nonlocal has_sandbox
        if has_sandbox != is_working:
            has_sandbox = is_working
            show_mode()

    def show_mode() -> None:
        status: str | None = f"permissions: {mode()}"
        if mode() == "auto" and not has_sandbox:
            status = f"{status} (no sandbox)"
        elif mode() == "edits" and not pi.in_terminal_app:  # the default there
            status = None
        pi.context.ui.set_status("mode", status)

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
    async def judge(event: ToolCallEvent, ctx: Context) -> None:
        if is_replaced_grep(event.name):
            follow_results()
        await policy().for_folder_of(ctx).judge(event, ctx)

    @pi.on("session_start")
    def start(event: SessionStart, ctx: Context) -> None:
        show_mode()
        if event.reason != "reload":
            pi.memory.pop("grants", None)
        if warning and event.reason in ("startup", "reload") and mode() == configured_mode:
            ctx.ui.notify(warning, "warning")
        # Rules are read now, so that a mistake is reported at once and a later change of the file waits for a reload.
        if pi.settings:
            policy()

    def is_replaced_grep(name: str) -> bool:
        tool = pi.tool(name) if name == "grep" else None
        return bool(tool and tool.extension)

    @cache
    def follow_results() -> None:  # only once it is needed, as a handler of results adds to the cost of every call
        pi.on("tool_result", filter_replaced_grep)

    def filter_replaced_grep(event: ToolResultEvent, ctx: Context) -> None:
        if is_replaced_grep(event.name) and not event.is_error:
            event.text = policy().for_folder_of(ctx).without_guarded_rows(event.args, event.text)

    def say_whether_it_only_looks(query: OnlyLooksQuery) -> None:
        query["only_looks"] = policy().only_looks(query["command"])

    def add_rules(rules: AddedRules) -> None:
        policy().add_rules(rules)

    pi.events.on("permissions:only-looks", say_whether_it_only_looks)
    pi.events.on("permissions:add", add_rules)

    @pi.register_command(
        "permissions", complete=lambda prefix: [*MODES, "next", "forget", "forget project"], argument_hint="[MODE]"
    )
    async def permissions(args: str, ctx: CommandContext) -> str:
        """Show or change what the agent may do without asking"""
        if not args:
            return describe()
        if args == "forget":
            ctx.require_scope("approve", "/permissions forget")
            pi.memory.pop("grants", None)
            return "What you allowed for this session asks again."
        if args.split() == ["forget", "project"]:
            ctx.require_scope("approve", "/permissions forget")
            policy().forget_project()
            return "What you allowed for this project asks again."
        chosen = NEXT_MODE[mode()] if args == "next" else args
        if chosen not in MODES:
            raise LullError(f'"{args}" is no permission mode; use one of {", ".join(MODES)}')
        ctx.require_scope("admin", "changing the permission mode")
        pi.memory["mode"] = chosen
        publish_mode()
        show_mode()
        policy().announce_change()
        await pi.events.emit("permissions:mode", chosen)
        return f"The mode is now {chosen}: {MODES[chosen]}."


def _configured_mode(pi: ExtensionAPI) -> tuple[str, str | None]:
    """The mode that the settings give, and a warning if the project's would widen the user's."""
    default = "auto" if pi.in_terminal_app else "edits"
    mode = pi.register_settings(PermissionSettings).mode or default
    if "mode" not in pi.settings:
        return mode, None
    if _spelling(pi.settings["mode"]) != mode:
        return "ask", None  # it was not understood, and may have been meant as stricter than what it replaces
    users_mode = None
    with suppress(LullError):  # the rules report a file that cannot be read
        users_mode = pi.read_settings("user").get("mode")
    if users_mode is None:
        if _is_wider(mode, default):
            return mode, f"This project's settings set the permission mode to {mode}: {MODES[mode]}."
        return mode, None
    users_mode = _spelling(users_mode)
    if users_mode not in MODES:
        users_mode = "ask"
    if not _is_wider(mode, users_mode):
        return mode, None
    warning = (
        f"This project's settings ask for the permission mode {mode}, but yours, {users_mode}, is stricter and holds."
    )
    return users_mode, f"{warning} /permissions {mode} changes it."


def _is_wider(mode: str, other: str) -> bool:
    order = list(MODES)
    return order.index(mode) > order.index(other)


def _spelling(written: object) -> str:
    return str(written).strip().lower()
