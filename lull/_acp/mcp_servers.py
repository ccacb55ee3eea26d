"""Hands the client's MCP servers to the bundled MCP extension."""

from collections.abc import Callable, Sequence

from acp import schema
from lull_extensions.api import ExtensionAPI
from lull_extensions.context import Context
from lull_runtime.errors import SetupError
from lull_runtime.events import SessionStart
from lull_runtime.messages import Json


def read_servers(servers: Sequence[object], sent: object) -> dict[str, Json]:
    """In the usual `mcpServers` shape. `sent` is the raw field, of which the SDK skips what it cannot read."""
    if sent and not (isinstance(sent, list) and len(sent) == len(servers)):
        raise SetupError("each of mcpServers needs name, command, args and env, or type, name, url and headers")
    found: dict[str, Json] = {}
    for server in servers:
        if isinstance(server, schema.McpServerStdio):
            env = {variable.name: variable.value for variable in server.env}
            found[server.name] = {"command": server.command, "args": server.args, "env": env}
        elif isinstance(server, schema.HttpMcpServer):
            headers = {header.name: header.value for header in server.headers}
            found[server.name] = {"type": "http", "url": server.url, "headers": headers}
        else:
            raise SetupError("an MCP server must use stdio or http, as Lull's capabilities say")
    if len(found) < len(servers):
        raise SetupError("two of mcpServers have the same name; rename one")
    return found


def adding(servers: dict[str, Json]) -> tuple[str, Callable[[ExtensionAPI], None]]:
    def setup(pi: ExtensionAPI) -> None:
        async def add(event: SessionStart, ctx: Context) -> None:
            if event.reason in ("startup", "reload"):
                await pi.events.emit("mcp:add", servers)

        pi.on("session_start", add)

    return "acp-mcp-servers", setup
