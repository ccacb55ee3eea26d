"""Takes checkpoints around every change, so that files and conversation can go back together."""

from collections.abc import Awaitable
from functools import cache, partial
from typing import TYPE_CHECKING

from lull import (
    CommandContext,
    Context,
    ExtensionAPI,
    MessageEnd,
    ShellMessage,
    ToolCallEvent,
    ToolExecutionEnd,
    ToolExecutionStart,
)

if TYPE_CHECKING:
    from .commands import Rewind
    from .recorder import Recorder


def setup(pi: ExtensionAPI) -> None:
    @cache
    def recorder() -> "Recorder":
        from .recorder import Recorder

        made = Recorder(pi)
        pi.on("tool_execution_end", after_call)
        pi.on("turn_end", lambda event, ctx: made.end_call() if made.open_call else None)
        pi.on("message_end", after_shell)
        return made

    def rewind(ctx: CommandContext) -> "Rewind":
        from .commands import Rewind

        return Rewind(recorder(), ctx)

    def after_call(event: ToolExecutionEnd, ctx: Context) -> Awaitable[None] | None:
        # The calls of a child session end unheard; the next checkpoint, or the end of the step, closes theirs.
        return recorder().end_call(event.result) if event.call_id == recorder().open_call else None

    def after_shell(event: MessageEnd, ctx: Context) -> Awaitable[None] | None:
        if isinstance(event.message, ShellMessage) and event.entry_id:
            return recorder().end_shell(event.entry_id)
        return None

    @pi.on("tool_call")
    def before_call(event: ToolCallEvent, ctx: Context) -> None:
        if not ((tool := pi.tool(event.name)) and tool.read_only):
            event.when_allowed(partial(recorder().begin_call, event))

    @pi.on("tool_execution_start")
    def before_shell(event: ToolExecutionStart, ctx: Context) -> Awaitable[None] | None:
        return recorder().begin_shell() if event.name == "!" else None

    @pi.register_command("undo", required_scopes=["write"])
    async def undo(args: str, ctx: CommandContext) -> str:
        """Take the files and the conversation back to before the last prompt"""
        return await rewind(ctx).undo(args)

    @pi.register_command("redo", required_scopes=["write"])
    async def redo(args: str, ctx: CommandContext) -> str:
        """Take back the last /undo"""
        return await rewind(ctx).redo(args)

    @pi.register_command("diff", required_scopes=["read"], complete=lambda prefix: ["last"])
    async def diff(args: str, ctx: CommandContext) -> str:
        """Show what this session has changed; /diff last for the last prompt only"""
        return await rewind(ctx).diff(args)
