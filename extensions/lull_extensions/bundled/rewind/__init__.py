"""`/undo`, `/redo` and `/diff`. Takes checkpoints around each change, so files and conversation go back together."""

from collections.abc import Awaitable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import TYPE_CHECKING

from lull import (
    CommandContext,
    CommandResult,
    Context,
    ExtensionAPI,
    MessageEnd,
    ShellMessage,
    ToolCallEvent,
    ToolExecutionEnd,
    ToolExecutionStart,
    TurnEnd,
)

if TYPE_CHECKING:
    from .commands import RewindCommands
    from .recorder import Recorder


@dataclass
class RewindSettings:
    """The table `[extensions.rewind]`: how much one snapshot may have to save before checkpoints are turned off."""

    max_files: int = field(default=20_000, metadata={"ge": 1})
    max_megabytes: int = field(default=200, metadata={"ge": 1})


def setup(pi: ExtensionAPI) -> None:
    """Register the commands, and the handlers that take checkpoints. The rest is imported at the first change."""
    settings = pi.register_settings(RewindSettings)

    @cache
    def recorder() -> "Recorder":
        from .recorder import Recorder
        from .store import Limits

        created = Recorder(pi, Limits(settings.max_files, settings.max_megabytes))
        pi.on("tool_execution_end", after_call)
        pi.on("turn_end", after_step)
        pi.on("message_end", after_shell)
        return created

    def commands(ctx: CommandContext) -> "RewindCommands":
        from .commands import RewindCommands

        return RewindCommands(recorder(), ctx)

    # The handlers are plain functions, so that an event with nothing to record costs no task.

    @pi.on("tool_call")
    def before_call(event: ToolCallEvent, ctx: Context) -> None:
        tool = pi.tool(event.name)
        if tool is None or not tool.read_only:
            event.when_allowed(partial(recorder().begin_call, event))

    def after_call(event: ToolExecutionEnd, ctx: Context) -> Awaitable[None] | None:
        if event.call_id == recorder().open_call_id:
            return recorder().end_call(event.result)
        return None

    def after_step(event: TurnEnd, ctx: Context) -> Awaitable[None] | None:
        # No event tells of the end of a subagent's call. The next checkpoint closes it, or else this does.
        if recorder().open_call_id:
            return recorder().end_call()
        return None

    @pi.on("tool_execution_start")
    def before_shell(event: ToolExecutionStart, ctx: Context) -> Awaitable[None] | None:
        if event.name == "!":
            return recorder().begin_shell()
        return None

    def after_shell(event: MessageEnd, ctx: Context) -> Awaitable[None] | None:
        if isinstance(event.message, ShellMessage) and event.entry_id:
            return recorder().end_shell(event.entry_id)
        return None

    @pi.register_command("undo", required_scopes=["write"])
    async def undo(args: str, ctx: CommandContext) -> str:
        """Take the files and the conversation back to before the last prompt"""
        return await commands(ctx).undo(args)

    @pi.register_command("redo", required_scopes=["write"])
    async def redo(args: str, ctx: CommandContext) -> str:
        """Take back the last /undo"""
        return await commands(ctx).redo(args)

    @pi.register_command("diff", required_scopes=["read"], complete=lambda prefix: ["last"])
    async def diff(args: str, ctx: CommandContext) -> CommandResult:
        """Show what this session has changed; /diff last for the last prompt only"""
        return await commands(ctx).diff(args)
