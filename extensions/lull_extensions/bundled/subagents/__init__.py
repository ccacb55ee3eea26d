"""The `task` tool and `/agents`: hands work to subagents, which run side by side and can be watched.

`agent_files` reads the named agents, a `subagent` does one's work, and the `team` holds those of a session.
"""

import os
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from lull import CommandContext, Context, ContextEvent, ExtensionAPI, LullError, SessionStart, ToolError, ToolResult

if TYPE_CHECKING:
    from .team import Team

SCHEMA = {
    "type": "object",
    "properties": {
        "prompt": {"type": "string", "description": "The whole task; it sees nothing else"},
        "agent": {"type": "string", "description": "explore (read-only), or an earlier subagent's id to follow up"},
        "background": {"type": "boolean", "description": "Go on at once; its report comes later"},
        "worktree": {"type": "boolean", "description": "Work in a separate git checkout"},
    },
    "required": ["prompt"],
}


@dataclass
class Unreported:
    """The subagents that owe a report. Stored, so that a reopened session still gets each one."""

    # By id: how many messages its conversation had when it was given the task.
    messages_before: dict[str, int] = field(default_factory=dict)


def setup(pi: ExtensionAPI) -> None:
    """Register the tool and the command. The rest is imported on first use."""
    state = pi.register_session_state("unreported", Unreported)

    async def save(messages_before: dict[str, int]) -> None:
        await state.set(Unreported(messages_before))

    @cache
    def team() -> "Team":
        from .team import Team

        started = Team(pi, _agent_folders(pi), lambda: dict(state.get().messages_before), save)
        if started.agents.listing:
            pi.on("context", offer_named_agents)
        return started

    def offer_named_agents(event: ContextEvent, ctx: Context) -> None:
        tool = event.tools.get("task")
        if tool:
            event.tools["task"] = replace(tool, description=f"{tool.description}\n{team().agents.listing}")

    @pi.on("session_start")
    async def start(event: SessionStart, ctx: Context) -> None:
        if state.get().messages_before or _agent_folders(pi):
            await team().deliver_owed_reports()

    # Read-only in itself, so that the calls of one step run together. Each call of a child is judged on its own.
    @pi.register_tool(schema=SCHEMA, read_only=True, risk="low", tags=["session"], subject=_subject)
    async def task(
        ctx: Context, prompt: str, agent: str | None = None, background: bool = False, worktree: bool = False
    ) -> ToolResult:
        """Give a subagent a wide search or separate work whose details you do not need. Tasks run in parallel."""
        try:
            return await team().task(ctx, prompt, agent, background=background, worktree=worktree)
        except LullError as error:
            raise ToolError(str(error)) from None

    @pi.register_command("agents", complete=lambda prefix: list(team().subagents), argument_hint="[ID [stop|TEXT]]")
    async def agents(args: str, ctx: CommandContext) -> str | None:
        """List the subagents, or watch, steer or stop one"""
        from .slash_command import run_command

        return await run_command(team(), args, ctx)


def _subject(args: dict[str, object]) -> str:
    agent = f"{args['agent']}: " if args.get("agent") else ""
    return f"{agent}{args.get('prompt', '')}"


def _agent_folders(pi: ExtensionAPI) -> list[Path]:
    """The folders that exist, the one that wins a name first: the project's, the user's, then extensions'."""
    context = pi.context
    added = pi.resource_folders("agents")
    folders = []
    if context.project_trusted:
        root = context.project_root
        folders += [root / ".lull/agents", *(folder for folder in added if folder.is_relative_to(root))]
    folders += [pi.config_dir / "agents", *added]
    return list(filter(os.path.exists, dict.fromkeys(folders)))
