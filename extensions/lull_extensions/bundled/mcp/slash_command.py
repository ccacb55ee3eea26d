"""The `/mcp` command: shows the servers and what they offer, reconnects them, and logs in and out."""

import asyncio
import importlib

from lull import CommandContext, LullError, counted, one_line

from .pool import ServerPool
from .prompts import usage
from .resources import describe_resources
from .server import McpServer

_VERBS = ("reconnect", "login", "logout", "tools", "resources", "prompts", "log")
_USAGE = f"use /mcp, /mcp reconnect, /mcp {'|'.join(_VERBS)} NAME, or /mcp prompt NAME PROMPT [ARGUMENTS]"


async def run_command(pool: ServerPool, args: str, ctx: CommandContext) -> str | None:
    """Carry out `/mcp`, and return the text to show."""
    verb, _, name = args.strip().partition(" ")
    name = name.strip()
    if not verb:
        return await _overview(pool)
    if verb == "reconnect":
        await pool.reconnect(name)
        return await _overview(pool)
    if verb == "prompt" and len(name.split()) > 1:
        server_name, prompt, *typed = name.split(maxsplit=2)
        await pool.prompts.send(server_name, prompt, "".join(typed))
        return None
    if verb not in _VERBS or not name:
        raise LullError(_USAGE)

    await pool.wait_for_startup()
    server = pool.find(name)
    match verb:
        case "login" | "logout":
            return await _log_in_or_out(pool, server, verb, ctx)
        case "log":
            return server.config.hide_secrets(server.log.text()) or f"{name} has written no error output."
        case "resources":
            return describe_resources(server) or f"{name} offers no resources."
        case "prompts":
            lines = [f"{one.name} {usage(one)}  {one_line(one.description or '', 200)}" for one in server.prompts]
            return "\n".join(lines) or f"{name} offers no prompts."
    names = [offer.name for offer in pool.tools.offers.values() if offer.server is server]
    return "\n".join(names) or f"{name} offers no tools."


def completions(pool: ServerPool) -> list[str]:
    """The arguments that `/mcp` takes now."""
    arguments = ["reconnect"]
    for verb in _VERBS:
        arguments += [f"{verb} {name}" for name in pool.servers]
    return arguments


async def _log_in_or_out(pool: ServerPool, server: McpServer, verb: str, ctx: CommandContext) -> str:
    await asyncio.to_thread(importlib.import_module, ".login", __package__)
    from .login import log_in, log_out

    if verb == "logout":
        text = await log_out(server)
        await pool.restart(server.name)  # the server may keep an open connection authorized
        return text
    await log_in(server, ctx)
    restarted = await pool.restart(server.name)
    await restarted.not_starting.wait()
    return f'Logged in to "{server.name}": {_describe_state(pool, restarted)}'


async def _overview(pool: ServerPool) -> str:
    await pool.wait_for_startup()
    width = max(map(len, pool.servers), default=0)
    lines = [f"{server.name:<{width}}  {_describe_state(pool, server)}" for server in pool.servers.values()]
    lines += pool.file_problems
    return "\n".join(lines) or f"No MCP servers are configured. Add them to {pool.user_file}."


def _describe_state(pool: ServerPool, server: McpServer) -> str:
    if server.state == "failed":
        return f"failed: {server.error_with_hint}"
    if server.state != "connected" or server.connection is None:
        return server.state
    parts = ["connected", counted(len(server.tools), "tool")]
    if pool.tools.has_deferred(server):
        parts[-1] += " (deferred)"
    if server.resources:
        parts.append(counted(len(server.resources), "resource"))
    if server.prompts:
        parts.append(counted(len(server.prompts), "prompt"))
    return " · ".join([*parts, server.config.transport, f"protocol {server.connection.version}"])
