"""Servers that are slow, dead, old, new or wrong."""

import json
import re

import pytest

from support.mcp_rig import agent_with, answer, odd, offered, use
from support.outside import eventually, is_running


async def about(agent, tool="mcp__s__echo", /, **args):
    return json.loads((await use(agent, tool, **args)).text)


async def test_a_slow_server_holds_up_nothing_and_joins_later_in_its_place(tmp_path):
    async with agent_with(tmp_path, {"a": odd(until=str(tmp_path / "go")), "b": odd()}, wait=0) as agent:
        await eventually(lambda: any(tool.name == "mcp__b__echo" for tool in agent.pi.tools()))
        assert await offered(agent) == ["mcp__b__echo"]
        assert agent.notices == ['MCP server "a" is still starting; its tools are added when it is ready.']

        (tmp_path / "go").touch()
        await eventually(lambda: any(tool.name == "mcp__a__echo" for tool in agent.pi.tools()))
        assert await offered(agent) == ["mcp__a__echo", "mcp__b__echo"]


@pytest.mark.parametrize(
    ("server", "cause"),
    [
        ({"command": "no-such-program"}, '"no-such-program" could not be run; check that it is installed'),
        ({"command": "sh", "args": ["-c", "exit 3"]}, "it exited with status 3"),
        ({"command": "sh", "args": ["-c", "sleep 60 & exit 4"]}, "it exited with status 4"),
        ({"command": "sleep 60", "timeout": 0.1}, "it did not answer within 100 ms"),
        ({"command": "true", "cwd": "nowhere"}, "nowhere does not exist"),
        (odd(version="1999-01-01"), "1999-01-01"),
        (odd(endless=True), "its list of tools did not end after 200 pages"),
    ],
)
async def test_a_failed_server_is_named_with_the_cause_and_the_others_work(tmp_path, server, cause):
    async with agent_with(tmp_path, {"bad": server, "s": odd()}) as agent:
        assert await offered(agent) == ["mcp__s__echo"]

        (notice,) = agent.notices
        assert notice.startswith('MCP server "bad": ')
        assert cause in notice


@pytest.mark.parametrize(
    ("spec", "names"),
    [
        ({"pages": [["c"], [], ["a", "b"]]}, "abc"),
        ({"pages": [["a"], ["b"]], "last": {"nextCursor": ""}}, "ab"),
        ({"pages": [[]]}, ""),
        ({"capabilities": {}}, ""),
    ],
)
async def test_paged_and_empty_lists_are_read(tmp_path, spec, names):
    async with agent_with(tmp_path, {"s": odd(**spec)}) as agent:
        assert await offered(agent) == [f"mcp__s__{name}" for name in names]
        assert agent.notices == []


async def test_a_server_without_the_handshake_works(tmp_path):
    async with agent_with(tmp_path, {"s": odd(modern=True)}) as agent:
        assert (await about(agent))["name"] == "echo"
        assert (await answer(agent, "/mcp")).endswith("protocol 2026-07-28")


async def test_every_tool_gets_a_valid_name_of_its_own(tmp_path):
    names = ["a.b", "a/b", "a_b", "x" * 100 + "1", "x" * 100 + "2", "größe"]
    async with agent_with(tmp_path, {"my server": odd(pages=[names])}) as agent:
        given = await offered(agent)

        assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in given)
        assert [(await about(agent, name))["name"] for name in given] == sorted(names)


async def test_tools_can_be_chosen(tmp_path):
    server = odd(pages=[["get_a", "get_b", "put"]]) | {"includeTools": ["get_*", "putt"], "excludeTools": ["get_b"]}
    async with agent_with(tmp_path, {"s": server}) as agent:
        assert await offered(agent) == ["mcp__s__get_a"]
        assert agent.notices == ['MCP server "s" has no tool "putt"; did you mean "put"?']


async def test_each_kind_of_result_reaches_the_model(tmp_path):
    def text(words):
        return {"type": "text", "text": words}

    cases = [
        ({"content": []}, "(no output)"),
        ({"content": [], "structuredContent": {"n": 1}}, '{"n": 1}'),
        ({"content": [text('{"n":1}')], "structuredContent": {"n": 1}}, '{"n":1}'),
        ({"content": [text("Found one.")], "structuredContent": {"n": 1}}, "Found one."),
        ({"content": [{"type": "audio", "data": "", "mimeType": "audio/wav"}]}, "[Left out: audio (audio/wav)]"),
        ({"content": [{"type": "resource", "resource": {"uri": "x://a", "text": "hi"}}]}, "[x://a]\nhi"),
        ({"content": [{"type": "resource_link", "uri": "x://a", "name": "A"}]}, "[Link to A: x://a]"),
        ({"content": [{"type": "image", "data": "AAAA", "mimeType": "image/png"}]}, "[An image was left out: not a"),
        ({"content": [text("a\u2028b")]}, "a\u2028b"),
        ({"content": 5}, 'MCP server "s": its reply breaks the protocol: content'),
    ]
    async with agent_with(tmp_path, {"s": odd()}) as agent:
        for result, expected in cases:
            assert (await use(agent, "mcp__s__echo", reply={"result": result})).text.startswith(expected)
        failed = await use(agent, "mcp__s__echo", reply={"error": {"code": -32602, "message": "Bad city"}})
        assert (failed.is_error, failed.text) == (True, 'MCP server "s": Bad city')
        assert (await use(agent, "mcp__s__echo", cut=True)).text == "half ?"
        assert (await about(agent, ctx=1, self=2))["args"] == {"ctx": 1, "self": 2}


async def test_a_call_that_gets_no_answer_times_out(tmp_path):
    async with agent_with(tmp_path, {"s": odd() | {"timeout": 4}}) as agent:
        assert "did not answer within 4.0 s" in (await use(agent, "mcp__s__echo", hang=True)).text
        assert (await about(agent))["name"] == "echo"


@pytest.mark.parametrize(
    ("args", "cause"), [({"exit": 7}, "it exited with status 7"), ({"flood": 33_000_000}, "more than 32 MB")]
)
async def test_a_server_that_dies_in_a_call_is_restarted_by_the_next(tmp_path, args, cause):
    async with agent_with(tmp_path, {"s": odd()}) as agent:
        first = await about(agent)
        result = await use(agent, "mcp__s__echo", **args)

        assert result.is_error
        assert result.text.endswith(f"{cause}. Whether the call took effect is unknown.")
        assert (await about(agent))["pid"] != first["pid"]
        assert not is_running(first["pid"])
        assert agent.requests[-1].tools == agent.requests[0].tools


async def test_a_server_gets_no_keys_and_its_log_shows_no_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "model-key")
    monkeypatch.setenv("MINE", "very-secret")
    async with agent_with(tmp_path, {"s": odd() | {"env": {"TOKEN": "${MINE}", "PORT": 80, "X": "${NO:-y}"}}}) as agent:
        env = (await about(agent))["env"]
        assert (env["TOKEN"], env["PORT"], env["X"]) == ("very-secret", "80", "y")
        assert "PATH" in env
        assert not {"ANTHROPIC_API_KEY", "MINE"} & env.keys()

        await use(agent, "mcp__s__echo", exit=1)
        assert "noise" not in str(agent.notices)
        assert (await answer(agent, "/mcp log s")).endswith("dying with ${MINE}")


async def test_a_server_lasts_across_sessions_and_ends_at_a_reconnect_a_reload_and_the_exit(tmp_path):
    async with agent_with(tmp_path, {"s": odd()}) as agent:
        pids = [(await about(agent))["pid"]]
        await agent.prompt("/new")
        assert (await about(agent))["pid"] == pids[0]

        for command in ("/mcp reconnect s", "/reload"):
            await agent.prompt(command)
            pids.append((await about(agent))["pid"])
            assert [is_running(pid) for pid in pids[-2:]] == [False, True]

    assert not is_running(pids[-1])


async def test_another_extension_can_add_and_remove_a_server(tmp_path):
    server = odd() | {"env": {"AS_IS": "${NOT_EXPANDED}"}}
    async with agent_with(tmp_path, {}) as agent:
        await agent.pi.events.emit("mcp:add", {"s": server})
        first = await about(agent)
        await agent.pi.events.emit("mcp:add", {"s": server})

        assert first["env"]["AS_IS"] == "${NOT_EXPANDED}"
        assert (await about(agent))["pid"] == first["pid"]

        await agent.pi.events.emit("mcp:add", {"s": None})
        assert await offered(agent) == []
        assert not is_running(first["pid"])
