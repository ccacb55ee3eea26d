"""Logging in to a server, with a fake authorization server on loopback."""

import asyncio
import shlex
import stat
import sys

import httpx
import pytest

from lull.testing import ScriptedDialogs
from support.mcp_oauth_server import OAuthServer
from support.mcp_rig import agent_with, answer, odd, offered, use
from support.outside import eventually


@pytest.fixture
def server():
    with OAuthServer() as running:
        yield running


async def start_login(agent):
    """Returns the running command, and the address to which the login page redirects."""
    seen = len(agent.notices)
    command = asyncio.create_task(agent.prompt("/mcp login s"))
    await eventually(lambda: any("open this page" in notice for notice in agent.notices[seen:]))
    async with httpx.AsyncClient(trust_env=False) as http:
        return command, (await http.get(agent.notices[-1].split()[-1])).headers["location"]


async def log_in(agent):
    command, redirect = await start_login(agent)
    async with httpx.AsyncClient(trust_env=False) as http:
        await http.get(redirect)
    await command
    return agent.notices[-1]


async def test_a_login_lasts_is_refreshed_stays_secret_and_ends_with_logout(tmp_path, server):
    async with agent_with(tmp_path, {"s": {"url": f"{server.url}/mcp"}}) as agent:
        assert await offered(agent) == []
        assert agent.notices == ['MCP server "s": it needs a login (HTTP 401); run /mcp login s']

        assert (await log_in(agent)).startswith('Logged in to "s": connected · 1 tool')
        await agent.reopen()
        server.valid.clear()
        assert (await use(agent, "mcp__s__whoami")).text == "you sent [hidden]"
        assert server.issued == 2
        assert "access-token" not in agent.stored()
        (stored,) = tmp_path.rglob("oauth.sqlite3")
        assert stat.S_IMODE(stored.stat().st_mode) == 0o600

        await agent.prompt("/mcp logout s")
        assert "refresh-token-2" in server.revoked
        assert b"access-token" not in stored.read_bytes()
        assert "run /mcp login s" in await answer(agent, "/mcp")


async def test_over_ssh_the_redirect_can_be_pasted(tmp_path, server):
    pasted = asyncio.get_running_loop().create_future()
    dialogs = ScriptedDialogs("http://127.0.0.1/callback?code=1&state=another", "nonsense[", pasted)
    async with agent_with(tmp_path, {"s": {"url": f"{server.url}/mcp"}}, dialogs=dialogs) as agent:
        command, redirect = await start_login(agent)
        pasted.set_result(f" {redirect[:40]}\n{redirect[40:]} ")
        await command

        assert "not the address for this login" in dialogs.asked[2]
        assert await offered(agent) == ["mcp__s__whoami"]


async def test_a_login_that_is_denied_cancelled_or_impossible_says_so(tmp_path, server):
    server.denies = True
    dialogs = ScriptedDialogs(asyncio.get_running_loop().create_future(), None)
    async with agent_with(tmp_path, {"s": {"url": f"{server.url}/mcp"}, "local": odd()}, dialogs=dialogs) as agent:
        assert "access_denied" in await log_in(agent)
        assert (await answer(agent, "/mcp login s")).endswith('not logged in to "s": it was cancelled')
        assert "has no login" in await answer(agent, "/mcp login local")
        assert await answer(agent, "/mcp logout s") == 'You are not logged in to "s".'


async def test_the_browser_is_opened_at_the_login_page(tmp_path, server, monkeypatch):
    visit = "import sys, httpx; httpx.get(sys.argv[1], follow_redirects=True, trust_env=False)"
    monkeypatch.setenv("BROWSER", shlex.join([sys.executable, "-c", visit]))
    async with agent_with(tmp_path, {"s": {"url": f"{server.url}/mcp"}}) as agent:
        assert (await answer(agent, "/mcp login s")).startswith('Logged in to "s"')
