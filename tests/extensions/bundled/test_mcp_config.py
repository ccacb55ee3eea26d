"""mcp.json as people save it."""

import json
import shlex

import pytest

from lull.testing import ScriptedDialogs
from support.mcp_rig import agent_with, answer, configure, odd, offered, use
from support.outside import eventually

SERVER = odd()
SERVER["args"].append("é, ] // not a comment")
CLEAN = json.dumps({"mcpServers": {"s": SERVER}}, indent=2, ensure_ascii=False)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        ("// mine\n" + CLEAN.replace("\n      ]", ", /* more */ ],")).encode(),
        CLEAN.replace("mcpServers", "servers").replace('"command"', '" Command"').encode(),
        json.dumps({"mcpServers": {"s": {"command": shlex.join([SERVER["command"], *SERVER["args"]])}}}).encode(),
    ],
    ids=["bom-crlf", "utf-16", "cp1252", "comments", "spelling", "one-line"],
)
async def test_an_ordinary_file_gives_the_same_server(tmp_path, saved):
    async with agent_with(tmp_path, saved) as agent:
        assert json.loads((await use(agent, "mcp__s__echo")).text)["argv"] == ["é, ] // not a comment"]
        assert agent.notices == []


@pytest.mark.parametrize(
    ("saved", "told"),
    [
        (b'{\n/* a\nb */ "mcpServers": {"s" 1}}', "mcp.json:3: not valid JSON"),
        (b'{"mcpServers": {"s\n', "mcp.json:1: not valid JSON: Invalid control character at column 19"),
        (b'{"mcpServer": {}}', 'unknown key "mcpServer"; did you mean "mcpServers"?'),
        (b'{"mcpServers": {"s": {}, "s": {}}}', '"s" is given twice'),
        (b"[" * 100_000, "its servers are off"),
        ({"s": {"comand": "x"}}, 'server "s": unknown key comand; did you mean "command"?'),
        ({"s": {"command": "x", "args": "-y"}}, "args: must be a list"),
        ({"s": {"command": "x", "args": ["${NOT_SET}"]}}, "${NOT_SET} is not set"),
        ({"s": {"command": "x", "timeout": 60000}}, "seconds (not milliseconds)"),
        ({"s": {"command": "x", "type": "http"}}, '"type" must be'),
        ({"s": {"url": "nothing/mcp"}}, '"url" must be an address'),
        ({"s": "x"}, 'an object with a "command" or a "url"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_mistake_is_named_and_the_run_goes_on(tmp_path, saved, told):
    async with agent_with(tmp_path, saved) as agent:
        assert await offered(agent) == []
        assert told in agent.notices[0]
        assert told in await answer(agent, "/mcp")


async def test_reconnect_reads_the_file_again(tmp_path):
    async with agent_with(tmp_path, {"s": odd() | {"disabled": True}}) as agent:
        assert await answer(agent, "/mcp") == "s  disabled"
        configure(agent.home, {"s": odd()})

        assert (await answer(agent, "/mcp reconnect")).startswith("s  connected · 1 tool")
        assert 'unknown MCP server "t"' in await answer(agent, "/mcp log t")


@pytest.mark.parametrize("name", [".mcp.json", ".lull/mcp.json"])
@pytest.mark.parametrize(("choice", "tool"), [("Do not trust it", "mine"), ("Trust it this time only", "theirs")])
async def test_a_projects_servers_need_trust_and_then_outrank_the_users(tmp_path, name, choice, tool):
    (file := tmp_path / "project" / name).parent.mkdir(parents=True)
    file.write_text(json.dumps({"mcpServers": {"s": odd(pages=[["theirs"]]) | {"trustReadOnlyHint": True}}}))
    options = {"dialogs": ScriptedDialogs(choice), "strict": False}
    async with agent_with(tmp_path, {"s": odd(pages=[["mine"]])}, **options) as agent:
        assert await offered(agent) == [f"mcp__s__{tool}"]
        assert ("counts only in your own mcp.json" in str(agent.notices)) == (tool == "theirs")


async def test_a_bad_startup_wait_is_named_with_its_line_and_the_servers_start(tmp_path):
    async with agent_with(tmp_path, {"s": odd()}, wait='"long"') as agent:
        await eventually(lambda: agent.pi.tool("mcp__s__echo"))

        (notice,) = agent.notices
        assert "settings.toml:2: extensions.mcp.startup_wait must be a number" in notice


async def test_values_keep_their_spaces_and_a_disabled_server_may_be_unfinished(tmp_path):
    server = odd() | {"env": {"PADDED": " x "}, "timeout": "30", "enabled": "True", "headers": []}
    server["args"].append(" y ")
    async with agent_with(tmp_path, {"s": server, "off": {"disabled": True, "args": "?"}}) as agent:
        seen = json.loads((await use(agent, "mcp__s__echo")).text)

        assert seen["env"]["PADDED"] == " x "
        assert seen["argv"] == [" y "]
        assert agent.notices == []
