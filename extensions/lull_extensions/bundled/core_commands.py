"""The built-in commands that work in every front end. The terminal app puts pickers in front of some.

Unlike other bundled extensions it is set up once, in Lull's own name. It cannot be disabled, replaced or reloaded,
since it holds the commands that do those things.
"""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lull import (
    THINKING_LEVELS,
    Activity,
    CommandContext,
    ExtensionAPI,
    LullError,
    Totals,
    UserMessage,
    counted,
    one_line,
)

STOPPED = "An extension stopped that."
_LITTLE_FREED = 0.75  # of the tokens are left


def setup(pi: ExtensionAPI) -> None:
    """Register the commands."""
    commands = CoreCommands(pi)

    def add(
        name: str,
        handler: Callable[[str, CommandContext], Any],
        description: str,
        scope: str | None = None,
        complete: Callable[[str], Any] | None = None,
        hint: str = "",
    ) -> None:
        scopes = [scope] if scope else []
        pi.register_command(
            name, handler, description=description, required_scopes=scopes, complete=complete, argument_hint=hint
        )

    add("help", commands.help, "List the commands")
    add("status", commands.status, "Say what the session is waiting for")
    add("session", commands.session, "Show this session's file, tokens and cost")
    add("new", commands.new, "Start a new session", "write")
    add("name", commands.name, "Name this session", "write", hint="NAME")
    add("resume", commands.resume, "Open another session", "write")
    add("import", commands.resume, "Go on in a copy of a session file, such as one of pi's", "write", hint="FILE")
    add("fork", commands.fork, "Go on from an entry, in a new session", "write")
    add("clone", commands.clone, "Go on in a copy of this branch", "write")
    add("tree", commands.tree, "Go to another entry of this session", "write")
    add("compact", commands.compact, "Summarise older history", "write", hint="[WHAT MATTERS MOST]")
    add("export", commands.export, "Write this branch to a .html or .md file", "write", hint="[FILE]")
    add("model", commands.model, "Change the model", "write", lambda _: [model.name for model in pi.models()])
    add("thinking", commands.thinking, "Change how much the model thinks", "write", lambda _: THINKING_LEVELS)
    add("reload", commands.reload, "Load extensions, settings, skills and instructions afresh", "admin")
    add("extensions", commands.extensions, "List, enable and disable extensions", "read", commands.extension_actions)
    trust = "Load this project's own settings, skills and code; `no` undoes it"
    add("trust", commands.trust, trust, "admin", lambda _: ["no"])


class CoreCommands:
    """The handlers. Each returns the text to show, if any."""

    def __init__(self, pi: ExtensionAPI) -> None:
        self._pi = pi

    def help(self, args: str, ctx: CommandContext) -> str:
        """List the commands with their descriptions."""
        commands = self._pi.commands()
        width = max(len(command.name) for command in commands)
        lines = []
        for command in commands:
            line = f"/{command.name:{width}}  {command.description}".rstrip()
            if command.argument_hint:
                line += f" (/{command.name} {command.argument_hint})"
            lines.append(line)
        return "\n".join(lines)

    def status(self, args: str, ctx: CommandContext) -> str:
        """List what keeps the session from being idle, and the messages that wait."""
        itself = Activity("command", "/status")
        reasons = [f"- {activity.text}" for activity in self._pi.activities() if activity != itself]
        lines = ["Not idle:", *reasons] if reasons else ["Idle."]
        for message in self._pi.pending_messages(everyone=True):
            state = "parked" if message.parked else message.deliver_as.replace("_", " ")
            start = one_line(message.text, 80)
            lines.append(f"Pending ({state}, from {message.extension or 'you'}): {start}")
        return "\n".join(lines)

    def session(self, args: str, ctx: CommandContext) -> str:
        """Show the session's name, file, size and cost."""
        session = ctx.session
        totals = session.totals()
        context = ctx.context_usage()
        messages = [entry for entry in session.branch() if entry.type == "message"]
        of_window = f" of {context.window:,}" if context.window else ""  # there is none without a model
        rows = {
            "Name": session.name or "(none)",
            "Id": session.id,
            "File": session.path or "(not saved)",
            "Messages": f"{len(messages)} on this branch",
            "Context": f"{context.tokens:,}{of_window} tokens",
            "Tokens": f"{totals.input:,} in, {totals.output:,} out, {totals.cache_read:,} read from the cache",
            "Cost": _cost_text(totals),
        }
        return "\n".join(f"{name:9} {value}" for name, value in rows.items())

    async def new(self, args: str, ctx: CommandContext) -> str | None:
        """Start a new session."""
        _refuse_arguments(args, "new")
        return None if await ctx.new_session() else STOPPED

    def name(self, args: str, ctx: CommandContext) -> str:
        """Show or set the session's name."""
        if args:
            self._pi.set_session_name(args)
        if ctx.session.name:
            return f"This session is named {ctx.session.name}."
        return "To name this session: /name NAME"

    async def resume(self, args: str, ctx: CommandContext) -> str | None:
        """Open the session with that id or file."""
        if not args:
            raise LullError("usage: /resume ID, or /import FILE")
        return None if await ctx.switch_session(args.strip("'\"")) else STOPPED

    async def fork(self, args: str, ctx: CommandContext) -> str:
        """Go on in a new session from just before a prompt, as the picker does, or from just after another entry."""
        is_prompt = bool(args) and isinstance(ctx.session.entry(args).message, UserMessage)
        if await ctx.fork(args or None, before=is_prompt):
            return "This is now a fork of the session. The files stay as they are."
        return STOPPED

    async def clone(self, args: str, ctx: CommandContext) -> str:
        """Go on in a copy of the whole branch."""
        _refuse_arguments(args, "clone")
        return "This is now a copy of the session." if await ctx.fork() else STOPPED

    async def tree(self, args: str, ctx: CommandContext) -> str | None:
        """Make the entry with that id or label the leaf."""
        target = args.removesuffix("--summarize").strip()
        if not target:
            raise LullError("usage: /tree ENTRY_OR_LABEL [--summarize]")
        labelled = [entry_id for entry_id, label in ctx.session.labels.items() if label == target]
        entry_id = labelled[0] if labelled else target
        moved = await ctx.navigate_tree(entry_id, summarize=args.endswith("--summarize"))
        return None if moved else STOPPED

    async def compact(self, args: str, ctx: CommandContext) -> str | None:
        """Replace older history with a summary."""
        before = ctx.context_usage().tokens
        if not await ctx.compact(args or None):
            return "The history is unchanged."
        if ctx.context_usage().tokens > before * _LITTLE_FREED:
            return (
                "That freed little: the system prompt, the tools and the latest messages stay as they are. "
                "/context shows what takes the room."
            )
        return None

    async def export(self, args: str, ctx: CommandContext) -> str:
        """Write the branch to a file, in the format that its name gives."""
        name = args.strip("'\"") or f"lull-{ctx.session.id[:8]}.html"
        path = ctx.cwd / Path(name).expanduser()
        if args and path.exists():
            raise LullError(f"{path} exists; choose another name, or delete it first")
        await asyncio.to_thread(self._pi.export_branch, path)
        return f"Wrote {path}"

    async def model(self, args: str, ctx: CommandContext) -> str:
        """Show or change the model."""
        if args:
            await self._pi.set_model(args)
        if ctx.model:
            return f"The model is {ctx.model.name}."
        return "No model is chosen; use /model [PROVIDER/]ID"

    async def thinking(self, args: str, ctx: CommandContext) -> str:
        """Show or change the thinking level."""
        if args:
            level: Any = args.lower()  # `set_model` refuses a wrong one
            await self._pi.set_model(thinking=level)
        text = f"Thinking is {ctx.thinking}."
        if ctx.model and not ctx.model.thinking:
            text += f" {ctx.model.id} has no thinking levels, so this applies to other models."
        return text

    async def reload(self, args: str, ctx: CommandContext) -> str:
        """Load extensions, settings, skills and instructions afresh."""
        _refuse_arguments(args, "reload")
        await ctx.reload()
        failed = len(self._pi.load_failures())
        if failed == 0:
            return "Reloaded."
        return f"Reloaded, but {counted(failed, 'extension')} failed to load."

    async def extensions(self, args: str, ctx: CommandContext) -> str:
        """List the extensions, or enable or disable one."""
        if not args:
            return self._list_extensions()
        action, _, name = args.partition(" ")
        name = name.strip()
        if action not in ("enable", "disable") or not name:
            raise LullError("usage: /extensions [enable|disable NAME]")
        await ctx.set_extension_enabled(name, action == "enable")
        return f"{name} is {action}d."

    def extension_actions(self, prefix: str) -> list[str]:
        """The arguments that `/extensions` offers."""
        actions = []
        for info in self._pi.extensions():
            action = "enable" if info.state == "disabled" else "disable"
            actions.append(f"{action} {info.id}")
        return actions

    async def trust(self, args: str, ctx: CommandContext) -> str:
        """Store whether the project is trusted, and reload."""
        if args not in ("", "yes", "no"):
            raise LullError("usage: /trust [no]")
        trusted = args != "no"
        self._pi.set_project_trust(trusted)
        await ctx.reload()
        return "This project is now trusted." if trusted else "This project's own files are no longer loaded."

    def _list_extensions(self) -> str:
        lines = []
        for info in self._pi.extensions():
            place = "" if info.source == "bundled" else f", {info.path}"
            lines.append(f"{info.id}: {info.state}, {info.source}{place}")
            lines += [f"    {error}" for error in info.errors]
        return "\n".join(lines) or "No extensions."


def _refuse_arguments(args: str, name: str) -> None:
    if args:
        raise LullError(f"/{name} takes no arguments")


def _cost_text(totals: Totals) -> str:
    if not totals.unpriced:
        return f"${totals.cost:.4f}"
    if not totals.cost:
        return "unknown"
    return f"${totals.cost:.4f}, and an unknown amount for {counted(totals.unpriced, 'request')}"
