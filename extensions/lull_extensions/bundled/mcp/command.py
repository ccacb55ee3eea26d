"""The `/mcp` command: shows the servers, their tools and their error output, and reconnects them."""

from lull import LullError, counted

from .pool import ServerPool
from .server import McpServer


async def run_command(pool: ServerPool, args: str) -> str:
    """Carry out `/mcp`, and return the text to show."""
    verb, _, name = args.strip().partition(" ")
    name = name.strip()
    if not verb:
        return await _overview(pool)
    if verb == "reconnect":
        await pool.reconnect(name)
        return await _overview(pool)
    if verb not in ("tools", "log") or not name:
        raise LullError("use /mcp, /mcp reconnect [NAME], /mcp tools NAME or /mcp log NAME")

    await pool.wait_for_startup()
    server = pool.find(name)
    if verb == "log":
        return server.config.hide_secrets(server.log.text()) or f"{name} has written no error output."
    names = [tool for tool, owner in pool.tools.owners.items() if owner is server]
    return "\n".join(names) or f"{name} offers no tools."


def completions(pool: ServerPool) -> list[str]:
    """The arguments that `/mcp` takes now."""
    arguments = ["reconnect"]
    for verb in ("reconnect", "tools", "log"):
        arguments += [f"{verb} {name}" for name in pool.servers]
    return arguments


async def _overview(pool: ServerPool) -> str:
    await pool.wait_for_startup()
    width = max(map(len, pool.servers), default=0)
    lines = [f"{server.name:<{width}}  {_describe_state(server)}" for server in pool.servers.values()]
    lines += pool.file_problems
    return "\n".join(lines) or f"No MCP servers are configured. Add them to {pool.user_file}."


def _describe_state(server: McpServer) -> str:
    if server.state == "connected" and server.connection:
        tools = counted(len(server.tools), "tool")
        return f"connected · {tools} · {server.config.transport} · protocol {server.connection.version}"
    if server.state == "failed":
        return f"failed: {server.error_with_hint}"
    return server.state
