"""Answers `/mcp`."""

from lull import LullError

from .server import Server
from .servers import Servers


async def answer(servers: Servers, args: str) -> str:
    verb, _, name = args.strip().partition(" ")
    name = name.strip()
    if verb == "reconnect":
        await servers.reconnect(name)
    elif verb and not (verb in ("tools", "log") and name):
        raise LullError("use /mcp, /mcp reconnect [NAME], /mcp tools NAME or /mcp log NAME")
    await servers.wait()
    if verb == "log":
        server = servers.find(name)
        return server.config.scrub(str(server.log)) or f"{name} has written no error output."
    if verb == "tools":
        server = servers.find(name)
        names = [tool for tool, owner in servers.tools.owners.items() if owner is server]
        return "\n".join(names) or f"{name} offers no tools."
    width = max(map(len, servers.all), default=0)
    rows = [f"{server.name:<{width}}  {_state(server)}" for server in servers.all.values()]
    return "\n".join([*rows, *servers.problems]) or f"No MCP servers are configured. Add them to {servers.own_file}."


def _state(server: Server) -> str:
    if server.state == "connected" and server.connection:
        tools = f"{len(server.tools)} tool{'s' * (len(server.tools) != 1)}"
        return f"connected · {tools} · {server.config.transport} · protocol {server.connection.version}"
    return f"failed: {server.failure}" if server.state == "failed" else server.state
