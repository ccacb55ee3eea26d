"""Keeps the servers' tools registered, under valid and unique names and in an order that never varies."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lull import Context, ExtensionAPI, RegistrationError, ToolResult

from .server import McpServer

if TYPE_CHECKING:
    from mcp_types import Tool

MAX_NAME_LENGTH = 64
MAX_DESCRIPTION_LENGTH = 4_000


@dataclass
class _ServerTool:
    """A tool as its server lists it."""

    server: McpServer
    tool: "Tool"

    def plain_name(self) -> str:
        """`mcp__SERVER__TOOL`, without the characters that providers refuse."""
        return re.sub(r"[^A-Za-z0-9_-]", "_", f"mcp__{self.server.name}__{self.tool.name}")

    def hashed_name(self) -> str:
        """The plain name, cut short where necessary, with a hash that makes it unique."""
        identity = ascii((self.server.name, self.tool.name))
        suffix = "_" + hashlib.sha256(identity.encode()).hexdigest()[:8]
        return self.plain_name()[: MAX_NAME_LENGTH - len(suffix)] + suffix


class RegisteredTools:
    """The MCP tools that are registered with Lull."""

    def __init__(self, pi: ExtensionAPI) -> None:
        self.owners: dict[str, McpServer] = {}  # by registered name
        self._pi = pi
        self._listed: list[_ServerTool] = []

    def update(self, servers: Iterable[McpServer]) -> None:
        """Register the tools of these servers in place of the present ones, if anything has changed."""
        listed = []
        for server in servers:
            listed += [_ServerTool(server, tool) for tool in server.tools]
        if listed == self._listed:
            return
        for name in self.owners:
            self._pi.unregister_tool(name)
        self._listed = listed
        self.owners = {}

        uses = Counter(item.plain_name() for item in listed)
        uses.update(tool.name for tool in self._pi.tools())
        for item in listed:
            name = item.plain_name()
            # Every party to a clash is renamed, so that a rule about one name never comes to cover another tool.
            if len(name) > MAX_NAME_LENGTH or uses[name] > 1:
                name = item.hashed_name()
            self._register(name, item.server, item.tool)

    def _register(self, name: str, server: McpServer, tool: "Tool") -> None:
        async def run(ctx: Context, /, **args: Any) -> ToolResult:
            return await server.call(tool.name, args, ctx.progress)

        claims_read_only = bool(tool.annotations and tool.annotations.read_only_hint)
        read_only = claims_read_only and server.config.trust_hints
        description = tool.description or tool.title or tool.name
        schema = {key: value for key, value in tool.input_schema.items() if key != "$schema" and value is not None}
        try:
            self._pi.register_tool(
                run,
                name=name,
                description=description.strip()[:MAX_DESCRIPTION_LENGTH],
                schema=schema,
                read_only=read_only,
                risk="low" if read_only else "high",
                tags=["mcp"],
            )
        except RegistrationError as error:
            self._pi.context.ui.notify(f'MCP server "{server.name}": a tool is left out: {error}', "warning")
        else:
            self.owners[name] = server
