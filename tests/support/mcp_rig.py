"""Opens an agent with MCP servers configured."""

import json
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from lull.testing import call, open_agent, say

REAL = {"command": sys.executable, "args": [str(Path(__file__).with_name("mcp_server.py"))]}


def odd(**spec):
    program = str(Path(__file__).with_name("mcp_odd_server.py"))
    return {"command": sys.executable, "args": ["-S", program, json.dumps(spec)]}


def configure(home, servers, wait=60):
    home.mkdir(parents=True, exist_ok=True)
    (home / "mcp.json").write_bytes(
        servers if isinstance(servers, bytes) else json.dumps({"mcpServers": servers}).encode()
    )
    (home / "settings.toml").write_text(f"[extensions.mcp]\nstartup_wait = {wait}\n")


@asynccontextmanager
async def agent_with(folder, servers, *extensions, wait=60, **options):
    configure(folder / "home", servers, wait)
    async with open_agent(*extensions, folder=folder, discover_extensions=True, **options) as agent:
        yield agent
    assert agent.errors == []


async def use(agent, tool, /, **args):
    """The result of one call, as the model is sent it."""
    agent.model.script(call(tool, **args), say("Done."))
    assert (await agent.prompt("go")).outcome == "done"
    return agent.requests[-1].messages[-1]


async def offered(agent):
    agent.model.script(say("Hello."))
    assert (await agent.prompt("hi")).outcome == "done"
    return [tool.name for tool in agent.requests[-1].tools if tool.name.startswith("mcp__")]


async def answer(agent, command):
    await agent.prompt(command)
    return agent.notices[-1]
