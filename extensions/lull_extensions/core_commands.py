"""The built-in commands that work in every front end. The terminal app puts pickers in front of some."""

from pathlib import Path
from typing import TYPE_CHECKING

from lull_extensions.context import CommandContext
from lull_runtime.errors import LullError
from lull_runtime.models import THINKING_LEVELS
from lull_runtime.storage.totals import Totals
from lull_runtime.system import files

if TYPE_CHECKING:
    from lull_extensions.session import Session

STOPPED = "An extension stopped that."


def cost_text(totals: Totals) -> str:
    if not totals.unpriced:
        return f"${totals.cost:.4f}"
    return f"${totals.cost:.4f}, and an unknown amount for {totals.unpriced} requests" if totals.cost else "unknown"


def register_core_commands(session: "Session") -> None:
    commands = _CoreCommands(session)
    add, write, admin = session.register_command, ("write",), ("admin",)
    add("help", commands.help, "List the commands")
    add("status", commands.status, "Say what the session is waiting for")
    add("session", commands.session, "Show this session's file, tokens and cost")
    add("new", commands.new, "Start a new session", write)
    add("name", commands.name, "Name this session", write)
    add("resume", commands.resume, "Open another session", write)
    add("import", commands.resume, "Go on in a copy of a session file, such as one of pi's", write)
    add("fork", commands.fork, "Go on from an entry, in a new session", write)
    add("clone", commands.clone, "Go on in a copy of this branch", write)
    add("tree", commands.tree, "Go to another entry of this session", write)
    add("compact", commands.compact, "Summarise older history; an argument says what matters most", write)
    add("export", commands.export, "Write this branch to a .html or .md file", write)
    add("model", commands.model, "Change the model", write, lambda _: [m.name for m in session.catalog.known()])
    add("thinking", commands.thinking, "Change how much the model thinks", write, lambda _: THINKING_LEVELS)
    add("reload", commands.reload, "Load extensions, settings, skills and instructions afresh", admin)
    add("extensions", commands.extensions, "List, enable and disable extensions", ("read",), commands.extension_actions)
    add(
        "trust", commands.trust, "Load this project's .lull folder from now on; `no` undoes it", admin, lambda _: ["no"]
    )


def _needs(args: str, usage: str) -> str:
    if not args:
        raise LullError(f"usage: {usage}")
    return args


def _takes_none(args: str, name: str) -> None:
    if args:
        raise LullError(f"/{name} takes no arguments")


class _CoreCommands:
    def __init__(self, session: "Session") -> None:
        self._session = session

    def help(self, args: str, ctx: CommandContext) -> str:
        commands = self._session.commands()
        width = max(len(command.name) for command in commands)
        return "\n".join(f"/{command.name:{width}}  {command.description}".rstrip() for command in commands)

    def status(self, args: str, ctx: CommandContext) -> str:
        session = self._session
        reasons = [reason for reason in session.status() if reason != "the command /status"]
        lines = ["Not idle:", *(f"- {reason}" for reason in reasons)] if reasons else ["Idle."]
        for message in session.pending_messages():
            state = "parked" if message.parked else message.deliver_as.replace("_", " ")
            lines.append(f"Pending ({state}, from {message.extension or 'you'}): {' '.join(message.text[:80].split())}")
        return "\n".join(lines)

    def session(self, args: str, ctx: CommandContext) -> str:
        view, totals, context = ctx.session, ctx.session.totals(), ctx.context_usage()
        rows = {
            "Name": view.name or "(none)",
            "Id": view.id,
            "File": view.path or "(not saved)",
            "Messages": f"{sum(entry.type == 'message' for entry in view.branch())} on this branch",
            "Context": f"{context.tokens:,} of {context.window:,} tokens",
            "Tokens": f"{totals.input:,} in, {totals.output:,} out, {totals.cache_read:,} read from the cache",
            "Cost": cost_text(totals),
        }
        return "\n".join(f"{name:9} {value}" for name, value in rows.items())

    async def new(self, args: str, ctx: CommandContext) -> str | None:
        _takes_none(args, "new")
        return None if await ctx.new_session() else STOPPED

    def name(self, args: str, ctx: CommandContext) -> str:
        if args:
            self._session.set_name(args)
        return f"This session is named {ctx.session.name}." if ctx.session.name else "To name this session: /name NAME"

    async def resume(self, args: str, ctx: CommandContext) -> str | None:
        return None if await ctx.switch_session(_needs(args, "/resume ID, or /import FILE").strip("'\"")) else STOPPED

    async def fork(self, args: str, ctx: CommandContext) -> str:
        return "This is now a fork of the session." if await ctx.fork(args or None) else STOPPED

    async def clone(self, args: str, ctx: CommandContext) -> str:
        _takes_none(args, "clone")
        return "This is now a copy of the session." if await ctx.fork() else STOPPED

    async def tree(self, args: str, ctx: CommandContext) -> str | None:
        usage = "/tree ENTRY_OR_LABEL [--summarize]"
        target = _needs(args.removesuffix("--summarize").strip(), usage)
        entry_id = next((key for key, label in ctx.session.labels.items() if label == target), target)
        return None if await ctx.navigate_tree(entry_id, summarize=args.endswith("--summarize")) else STOPPED

    async def compact(self, args: str, ctx: CommandContext) -> str | None:
        return None if await ctx.compact(args or None) else "The history is unchanged."

    def export(self, args: str, ctx: CommandContext) -> str:
        from lull_runtime.export import to_html, to_markdown

        path = ctx.cwd / Path(args.strip("'\"") or f"lull-{ctx.session.id[:8]}.html").expanduser()
        if (write := {".html": to_html, ".md": to_markdown}.get(path.suffix.lower())) is None:
            raise LullError(f"cannot tell the format of {path.name}; end the name in .html or .md")
        if args and path.exists():
            raise LullError(f"{path} exists; choose another name, or delete it first")
        text = self._session.redact(write(ctx.session.branch(), ctx.session.name or "Lull session"))
        files.write_whole(path, text.encode("utf-8", "replace"))
        return f"Wrote {path}"

    async def model(self, args: str, ctx: CommandContext) -> str:
        if args:
            await self._session.set_model(args)
        return f"The model is {ctx.model.name}." if ctx.model else "No model is chosen; use /model [PROVIDER/]ID"

    def thinking(self, args: str, ctx: CommandContext) -> str:
        if args:
            self._session.set_thinking(args.lower())
        ignored = f" {ctx.model.id} has no thinking levels, so this applies to other models." if ctx.model else ""
        return f"Thinking is {ctx.thinking}." + ("" if ctx.model and ctx.model.thinking else ignored)

    async def reload(self, args: str, ctx: CommandContext) -> str:
        _takes_none(args, "reload")
        await ctx.reload()
        failed = len(self._session.load_errors())
        return "Reloaded." if not failed else f"Reloaded, but {failed} extension{'s' * (failed > 1)} failed to load."

    async def extensions(self, args: str, ctx: CommandContext) -> str:
        session, (action, _, name) = self._session, args.partition(" ")
        if not args:
            infos = session.extensions()
            lines = [
                (f"{i.id}: {i.state}, {i.source}" + (f", {i.path}" * (i.source != "bundled")), i.errors) for i in infos
            ]
            return "\n".join("\n    ".join([line, *errors]) for line, errors in lines) or "No extensions."
        if action not in ("enable", "disable") or not name.strip():
            raise LullError("usage: /extensions [enable|disable NAME]")
        await session.set_extension_enabled(name.strip(), action == "enable", ctx)
        return f"{name.strip()} is {action}d."

    def extension_actions(self, prefix: str) -> list[str]:
        return [f"{'enable' if i.state == 'disabled' else 'disable'} {i.id}" for i in self._session.extensions()]

    async def trust(self, args: str, ctx: CommandContext) -> str:
        if args not in ("", "yes", "no"):
            raise LullError("usage: /trust [no]")
        self._session.set_trust(args != "no")
        await ctx.reload()
        return "This project's own files are no longer loaded." if args == "no" else "This project is now trusted."
