"""Keeps the servers' tools registered, under valid and unique names and in an order that never varies."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from lull import Context, ExtensionAPI, RegistrationError, ToolResult

from .server import Server

if TYPE_CHECKING:
    from mcp_types import Tool

LONGEST_NAME, LONGEST_DESCRIPTION = 64, 4_000


class Tools:
    def __init__(self, pi: ExtensionAPI) -> None:
        self._pi = pi
        self._listed: list[tuple[Server, Tool]] = []
        self.owners: dict[str, Server] = {}  # by registered name

    def update(self, servers: Iterable[Server]) -> None:
        listed = [(server, tool) for server in servers for tool in server.tools]
        if listed == self._listed:
            return
        for name in self.owners:
            self._pi.unregister_tool(name)
        self._listed, self.owners = listed, {}
        plain = [re.sub(r"[^A-Za-z0-9_-]", "_", f"mcp__{server.name}__{tool.name}") for server, tool in listed]
        uses = Counter([*plain, *(tool.name for tool in self._pi.tools())])
        for name, (server, tool) in zip(plain, listed, strict=True):
            # Every party to a clash is renamed, so that a rule about one name never comes to cover another tool.
            if len(name) > LONGEST_NAME or uses[name] > 1:
                digest = hashlib.sha256(ascii((server.name, tool.name)).encode()).hexdigest()[:8]
                name = f"{name[: LONGEST_NAME - 9]}_{digest}"
            try:
                self._register(name, server, tool)
                self.owners[name] = server
            except RegistrationError as error:
                self._pi.context.ui.notify(f'MCP server "{server.name}": a tool is left out: {error}', "warning")

    def _register(self, name: str, server: Server, tool: "Tool") -> None:
        async def run(ctx: Context, /, **args: Any) -> ToolResult:
            return await server.call(tool.name, args, ctx.progress)

        harmless = server.config.trust_hints and bool(tool.annotations and tool.annotations.read_only_hint)
        self._pi.register_tool(
            run,
            name=name,
            description=(tool.description or tool.title or tool.name).strip()[:LONGEST_DESCRIPTION],
            schema={key: value for key, value in tool.input_schema.items() if key != "$schema" and value is not None},
            read_only=harmless,
            risk="low" if harmless else "high",
            tags=["mcp"],
        )
