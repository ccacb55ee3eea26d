"""Offers the tools of Model Context Protocol servers."""

import os
from functools import cache
from typing import TYPE_CHECKING

from lull import CommandContext, Context, ExtensionAPI

if TYPE_CHECKING:
    from .servers import Servers


def setup(pi: ExtensionAPI) -> None:
    root = pi.context.project_root
    own = pi.config_dir / "mcp.json"
    projects = [root / ".mcp.json", root / ".lull" / "mcp.json"] if pi.context.project_trusted else []

    @cache
    def servers() -> "Servers":
        from .servers import Servers

        return Servers(pi, own, projects)

    @pi.on("session_start")
    async def start(_: object, ctx: Context) -> None:
        if any(map(os.path.lexists, [own, *projects])):
            await servers().start()

    @pi.register_command(
        "mcp",
        description="Show the MCP servers, or reconnect them",
        required_scopes=["write"],
        complete=lambda _: servers().arguments(),
    )
    async def command(args: str, ctx: CommandContext) -> str:
        from .command import answer

        return await answer(servers(), args)

    pi.events.on("mcp:add", lambda given: servers().add(given))
