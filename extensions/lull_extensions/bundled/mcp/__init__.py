"""Connects to Model Context Protocol servers. The rest of the package is imported only when it is needed."""

import os
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

from lull import CommandContext, Context, ExtensionAPI, SessionStart

if TYPE_CHECKING:
    from .pool import ServerPool


@dataclass
class McpSettings:
    """The table `[extensions.mcp]`."""

    startup_wait: float = field(default=5.0, metadata={"ge": 0})  # seconds that the first run waits for the servers


def setup(pi: ExtensionAPI) -> None:
    """Start the configured servers with the first session, and register `/mcp` and the channels that add servers."""
    settings = pi.register_settings(McpSettings)
    user_file = pi.config_dir / "mcp.json"
    project_files = []
    if pi.context.project_trusted:
        root = pi.context.project_root
        project_files = [root / ".mcp.json", root / ".lull" / "mcp.json"]

    @cache
    def pool() -> "ServerPool":
        from .pool import ServerPool

        return ServerPool(pi, user_file, project_files, settings.startup_wait)

    @pi.on("session_start")
    async def start(event: SessionStart, ctx: Context) -> None:
        if any(os.path.lexists(path) for path in [user_file, *project_files]):
            await pool().start()

    def complete(prefix: str) -> list[str]:
        from .slash_command import completions

        return completions(pool())

    @pi.register_command(
        "mcp",
        description="Show the MCP servers, reconnect them or log in",
        required_scopes=["write"],
        complete=complete,
    )
    async def command(args: str, ctx: CommandContext) -> str | None:
        from .slash_command import run_command

        return await run_command(pool(), args, ctx)

    pi.events.on("mcp:add", lambda servers: pool().add(servers))
    pi.events.on("mcp:add_file", lambda request: pool().add_file(request))
