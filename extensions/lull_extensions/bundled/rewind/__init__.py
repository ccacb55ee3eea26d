"""`/undo`, `/redo` and `/diff`. Takes a checkpoint of each change, so files and conversation go back together.

Recording: `calls` hands each call to a `recorder`, whose `tracker` finds what commands did by looking at the `tree`.
Restoring: `slash_commands` has the `service` make a `plan` from the `journal`, and a `restore` carries it out.
"""

import os
from collections.abc import Awaitable
from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from lull import (
    AgentEnd,
    CommandContext,
    CommandResult,
    Context,
    ExtensionAPI,
    IdleContext,
    LullError,
    MessageEnd,
    SessionShutdown,
    SessionStart,
    ShellMessage,
    ToolCallEvent,
    ToolExecutionEnd,
    ToolExecutionStart,
    ToolResultEvent,
    TurnStart,
)

from .settings import RewindSettings
from .waiting import Wait

if TYPE_CHECKING:
    from .calls import Calls
    from .service import Rewind
    from .slash_commands import RewindCommands


def setup(pi: ExtensionAPI) -> None:
    """Register the commands, and the handlers that take checkpoints. The rest is imported when it is first needed."""
    settings = pi.register_settings(RewindSettings)
    data_dir = pi.lull_dirs.data / "extension-data" / pi.id  # `pi.data_dir` would create it, and that can fail

    wait = Wait()
    last_announced = ""  # the id of the model's latest call
    read_only_tools: set[str] = set()  # those that have been called; they may be gone when /undo asks

    @cache
    def calls() -> "Calls":
        from .calls import Calls

        pi.on("session_shutdown", close)
        return Calls(pi, settings, data_dir, read_only_tools)

    # These add handlers once they are needed, so that a session that only reads has none.

    @cache
    def follow_calls() -> None:
        from .review.summaries import Summaries

        pi.on("tool_execution_end", after_call)
        pi.on("agent_end", after_run)
        Summaries(pi, rewind)

    @cache
    def follow_results() -> None:
        pi.on("tool_result", after_result)

    @cache
    def follow_shells() -> None:
        follow_calls()
        follow_results()
        pi.on("message_end", after_shell_is_stored)

    def rewind() -> "Rewind":
        from .service import Rewind

        return Rewind(pi, calls().recorder(pi.context.work_root), read_only_tools)

    def commands(ctx: CommandContext) -> "RewindCommands":
        from .slash_commands import RewindCommands

        return RewindCommands(rewind(), ctx)

    # The handlers are plain functions, so that an event with nothing to record costs no task.

    @pi.on("session_start")
    def look_for_unfinished_restores(event: SessionStart, ctx: Context) -> None:
        with suppress(OSError):
            if any((data_dir / "unfinished").iterdir()):
                pi.run_when_idle(finish_restores)

    async def finish_restores(ctx: IdleContext) -> None:
        await rewind().finish_restores(ctx)

    @pi.on("turn_start")
    def before_step(event: TurnStart, ctx: Context) -> None:
        wait.start(partial(while_the_model_thinks, ctx))

    def while_the_model_thinks(ctx: Context) -> None:
        with suppress(LullError):  # the extension may have been unloaded meanwhile
            # Outside a repository the first look copies every file, so there it waits for the first command.
            if os.path.exists(ctx.work_root / ".git"):
                calls().catch_up(ctx)

    pi.on("agent_end", lambda event, ctx: wait.cancel())

    @pi.on("tool_call")
    def before_call(event: ToolCallEvent, ctx: Context) -> None:
        wait.cancel()
        tool = pi.tool(event.name)
        if tool and tool.read_only:
            read_only_tools.add(tool.name)
            return
        follow_calls()
        # A call by a subagent or by an extension, such as a formatter's, has no `tool_execution_end`.
        ends_at_result = ctx.parent is not None or event.call_id != last_announced
        if ends_at_result:
            follow_results()
        event.when_allowed(partial(calls().begin_call, event, tool, ctx, ends_at_result=ends_at_result))

    @pi.on("tool_execution_start")
    def at_announcement(event: ToolExecutionStart, ctx: Context) -> Awaitable[None] | None:
        nonlocal last_announced
        if event.name != "!":
            last_announced = event.call_id
            return None
        follow_shells()
        return calls().begin_shell(event.call_id, ctx)

    def after_call(event: ToolExecutionEnd, ctx: Context) -> None:
        calls().end(event.call_id, ctx)

    def after_result(event: ToolResultEvent, ctx: Context) -> None:
        calls().take_result(event.call_id, ctx)

    async def after_run(event: AgentEnd, ctx: Context) -> None:
        await calls().finish_calls_of(ctx)

    def after_shell_is_stored(event: MessageEnd, ctx: Context) -> None:
        if isinstance(event.message, ShellMessage) and event.entry_id:
            calls().place_shell(event.entry_id, ctx)

    async def close(event: SessionShutdown, ctx: Context) -> None:
        await calls().close()

    pi.events.on("rewind:coverage", lambda question: calls().answer(question))

    async def list_changed_files(request: dict[str, Any]) -> None:
        try:
            changes = await rewind().changes_since(request.get("since", 0))
        except LullError as error:
            request["error"] = str(error)
            return
        request["paths"] = [file.path for file in changes.files]
        request["notes"] = changes.notes

    pi.events.on("rewind:changes", list_changed_files)

    @pi.register_command("undo", required_scopes=["write"], argument_hint="[PATH] [--files]")
    async def undo(args: str, ctx: CommandContext) -> str:
        """Take the files and the conversation back to before the last prompt"""
        return await commands(ctx).undo(args)

    @pi.register_command("redo", required_scopes=["write"], complete=lambda prefix: ["list"])
    async def redo(args: str, ctx: CommandContext) -> str:
        """Take back the last /undo"""
        return await commands(ctx).redo(args)

    @pi.register_command("diff", required_scopes=["read"], complete=lambda prefix: ["last"])
    async def diff(args: str, ctx: CommandContext) -> CommandResult:
        """Show what this session has changed; /diff last for the last prompt only"""
        from .review import open_review

        words = args.split()
        if words in ([], ["last"]) and await open_review(ctx, rewind(), "prompt" if words else "session"):
            return CommandResult()
        return await commands(ctx).diff(args)
