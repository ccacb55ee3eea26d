"""Hands the client's MCP servers to the bundled MCP extension."""

from collections.abc import Callable, Sequence

from acp import schema
from lull_extensions.api import ExtensionAPI
from lull_extensions.context import Context
from lull_runtime.errors import SetupError
from lull_runtime.events import SessionStart
from lull_runtime.messages import Json


def read_mcp_servers(servers: Sequence[object], raw_field: object) -> dict[str, Json]:
    """Convert the client's servers to the `mcpServers` table of `mcp.json`.

    `raw_field` is what the client sent. The SDK silently skips each server in it that it cannot read.
    """
    all_were_read = isinstance(raw_field, list) and len(raw_field) == len(servers)
    if raw_field and not all_were_read:
        raise SetupError("each of mcpServers needs name, command, args and env, or type, name, url and headers")
    table: dict[str, Json] = {}
    for server in servers:
        if isinstance(server, schema.McpServerStdio):
            env = {variable.name: variable.value for variable in server.env}
            table[server.name] = {"command": server.command, "args": server.args, "env": env}
        elif isinstance(server, schema.HttpMcpServer):
            headers = {header.name: header.value for header in server.headers}
            table[server.name] = {"type": "http", "url": server.url, "headers": headers}
        else:
            raise SetupError("an MCP server must use stdio or http, as Lull's capabilities say")
    if len(table) < len(servers):
        raise SetupError("two of mcpServers have the same name; rename one")
    return table


def extension_adding(servers: dict[str, Json]) -> tuple[str, Callable[[ExtensionAPI], None]]:
    """The id and `setup` of an extension that adds these servers at start-up and after each reload."""

    def setup(pi: ExtensionAPI) -> None:
        async def add_servers(event: SessionStart, ctx: Context) -> None:
            if event.reason in ("startup", "reload"):
                await pi.events.emit("mcp:add", servers)

        pi.on("session_start", add_servers)

    return "acp-mcp-servers", setup
