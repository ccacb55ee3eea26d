"""The MCP client against a real server on the official SDK."""

import asyncio
import json
import logging
import subprocess
import sys
import urllib.request

import pytest

from lull.testing import ScriptedDialogs, call
from support import servers as wire
from support.mcp_rig import REAL, agent_with, answer, configure, odd, offered, use
from support.outside import eventually, is_running
from support.servers import FakeServer

RIGHT = {"Authorization": "Bearer right-token"}


@pytest.fixture(scope="module")
def address():
    with subprocess.Popen([REAL["command"], *REAL["args"], "http"], stdout=subprocess.PIPE) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        server.kill()


@pytest.fixture(params=["stdio", "http", "http-without-handshake"])
def real(request, address):
    headers = RIGHT | ({"X-No-Handshake": "1"} if request.param == "http-without-handshake" else {})
    return REAL if request.param == "stdio" else {"url": f"{address}/mcp", "headers": headers}


async def test_the_first_run_gets_text_errors_and_images(tmp_path, real):
    async with agent_with(tmp_path, {"s": real}) as agent:
        added = await use(agent, "mcp__s__add", a=2, b=3)
        refused = await use(agent, "mcp__s__refuse", text="that")
        picture = await use(agent, "mcp__s__picture")

        assert (added.text, added.is_error) == ("5", False)
        assert refused.is_error
        assert "no such thing: that" in refused.text
        assert [image.mime_type for image in picture.images] == ["image/png"]  # scaled down, or it would be left out
        spec = next(tool for tool in agent.requests[0].tools if tool.name == "mcp__s__add")
        assert (spec.description, spec.schema["required"]) == ("Add two numbers.", ["a", "b"])
        assert "Add before you echo." in agent.requests[0].system[-1]
        state = await answer(agent, "/mcp")
        assert state.startswith("s  connected · ")
        assert state.endswith("2026-07-28") == ("X-No-Handshake" in real.get("headers", ()))
        assert "mcp__s__add" in await answer(agent, "/mcp tools s")


async def test_progress_shows_an_abort_reaches_the_server_and_new_tools_arrive(tmp_path, real):
    marker = tmp_path / "marker"
    async with agent_with(tmp_path, {"s": real}) as agent:
        agent.model.script(call("mcp__s__work", marker=str(marker)))
        run = asyncio.create_task(agent.prompt("go"))
        assert (await agent.seen("tool_execution_update")).delta == "halfway (1 of 2)\n"
        agent.pi.context.abort()

        assert (await run).outcome == "aborted"
        await eventually(marker.exists)

        await use(agent, "mcp__s__grow", name=tmp_path.name)
        await eventually(lambda: f"mcp__s__{tmp_path.name}" in [tool.name for tool in agent.pi.tools()])
        assert (await use(agent, f"mcp__s__{tmp_path.name}")).text == "new"


async def test_progress_keeps_a_long_call_from_timing_out(tmp_path, address):
    async with agent_with(tmp_path, {"s": {"url": f"{address}/mcp", "headers": RIGHT, "timeout": 4}}) as agent:
        assert (await use(agent, "mcp__s__plod", steps=45)).text == "arrived"


async def test_an_oversized_reply_is_refused(tmp_path, address):
    async with agent_with(tmp_path, {"s": {"url": f"{address}/huge", "headers": RIGHT}}) as agent:
        assert "more than 32 MB" in await answer(agent, "/mcp")


async def test_the_older_sse_transport_works(tmp_path, address):
    async with agent_with(tmp_path, {"s": {"type": "sse", "url": f"{address}/sse", "headers": RIGHT}}) as agent:
        assert (await use(agent, "mcp__s__add", a=1, b=1)).text == "2"


async def test_a_call_is_sent_again_when_the_server_has_forgotten_the_session(tmp_path, address):
    async with agent_with(tmp_path, {"s": {"url": f"{address}/mcp", "headers": RIGHT}}) as agent:
        await offered(agent)
        urllib.request.urlopen(f"{address}/forget").close()

        assert (await use(agent, "mcp__s__add", a=1, b=2)).text == "3"
        assert agent.notices == []


async def test_a_read_only_hint_skips_approval_only_if_the_user_trusts_it(tmp_path, address):
    server, dialogs = {"url": f"{address}/mcp", "headers": RIGHT}, ScriptedDialogs(False, False)
    servers = {"plain": server, "trusted": server | {"trustReadOnlyHint": True}}
    async with agent_with(tmp_path, servers, permissions="edits", dialogs=dialogs) as agent:
        assert (await use(agent, "mcp__plain__add", a=1, b=2)).is_error
        assert (await use(agent, "mcp__trusted__add", a=1, b=2)).text == "3"
        await use(agent, "mcp__trusted__pid")

        assert [request.tool for request in dialogs.asked] == ["mcp__plain__add", "mcp__trusted__pid"]


async def test_a_refused_token_is_never_quoted(tmp_path, address, monkeypatch, caplog):
    monkeypatch.setenv("THE_TOKEN", "wrong-secret")
    caplog.set_level(logging.WARNING)
    server = {"url": f"{address}/mcp?key=query-secret", "headers": {"Authorization": "Bearer ${THE_TOKEN}"}}
    async with agent_with(tmp_path, {"s": server}) as agent:
        assert await offered(agent) == []
        state = await answer(agent, "/mcp")

    assert state == 's  failed: HTTP 401 Unauthorized: unknown token [hidden]; check its "headers"'
    assert "secret" not in str(agent.notices) + caplog.text


async def test_a_redirect_to_another_origin_is_not_followed(tmp_path, address):
    visits = []
    async with await asyncio.start_server(
        lambda _, writer: (visits.append(1), writer.close()), "127.0.0.1", 0
    ) as other:
        server = {"url": f"{address}/moved/{other.sockets[0].getsockname()[1]}", "headers": RIGHT}
        async with agent_with(tmp_path, {"s": server}) as agent:
            assert "not followed" in await answer(agent, "/mcp")

    assert visits == []


async def test_a_server_that_hangs_up_is_named_and_the_run_goes_on(tmp_path):
    async with await asyncio.start_server(lambda _, writer: writer.close(), "127.0.0.1", 0) as rude:
        url = f"http://127.0.0.1:{rude.sockets[0].getsockname()[1]}/mcp"
        async with agent_with(tmp_path, {"s": {"url": url}}) as agent:
            assert await offered(agent) == []
            assert agent.notices[0].startswith('MCP server "s": ')


def lull(tmp_path, model, *python):
    command = [sys.executable, *python, "-m", "lull", "-p", "go", "--permissions", "all", *model.flags]
    env = {"LULL_HOME": str(tmp_path / "home"), "HOME": str(tmp_path), "PATH": "/usr/bin:/bin"}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=tmp_path, env=env, text=True, **pipes)


def test_print_mode_gets_a_servers_tools_and_none_of_its_noise(tmp_path):
    configure(tmp_path / "home", {"s": REAL})
    with FakeServer("openai-chat") as model:
        model.script(wire.call("mcp__s__pid"), wire.say("Done."))

        assert lull(tmp_path, model).communicate() == ("Done.\n", "")
        assert not is_running(int(model.requests[-1].json["messages"][-1]["content"]))


async def test_a_server_that_ignores_every_hint_does_not_outlive_a_killed_lull(tmp_path):
    configure(tmp_path / "home", {"s": odd(stubborn=True)})
    with FakeServer("openai-chat") as model:
        model.script(wire.call("mcp__s__echo"), wire.say("Hm", fault="stall"))
        with lull(tmp_path, model) as process:
            await eventually(model.stalled.is_set)
            pid = json.loads(model.requests[-1].json["messages"][-1]["content"])["pid"]
            assert is_running(pid)
            process.kill()

        await eventually(lambda: not is_running(pid))


def test_without_configuration_nothing_heavy_is_imported(tmp_path):
    with FakeServer("openai-chat") as model:
        model.script(wire.say("Done."))
        _, trace = lull(tmp_path, model, "-v").communicate()
    imported = {line.split("'")[1] for line in trace.split("\n") if line.startswith("import '")}

    assert {f"lull_extensions.bundled.{name}" for name in ("mcp", "background", "todo")} <= imported
    assert not {name for name in imported if name in ("mcp", "pydantic") or ".mcp." in name or ".background." in name}


async def test_an_sse_address_without_its_type_gets_a_hint(tmp_path, address):
    async with agent_with(tmp_path, {"s": {"url": f"{address}/sse", "headers": RIGHT}}) as agent:
        assert 'add "type": "sse"' in await answer(agent, "/mcp")
