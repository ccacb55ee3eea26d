"""Many tools cost a request little, and are still found, judged and called under their own names."""

import json

from lull.testing import ScriptedDialogs, call, say
from support.mcp_rig import agent_with, odd, use
from support.outside import eventually


def many(count=120, **spec):
    schema = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
    tools = [{"name": f"thing_{n}", "description": "Does a thing. " * 40, "inputSchema": schema} for n in range(count)]
    tools[-1] |= {"name": "createInvoice", "description": "Bill a customer."}
    return odd(pages=[tools], **spec)


async def described(agent):
    agent.model.script(say("Hello."))
    await agent.prompt("hi")
    return {tool.name: tool for tool in agent.requests[-1].tools if tool.name.startswith("mcp")}


async def test_120_tools_add_at_most_4_kb_and_are_found(tmp_path):
    async with agent_with(tmp_path, {f"server{n}": many(10) for n in range(8)} | {"s": many(40)}) as agent:
        tools = await described(agent)
        assert list(tools) == ["mcp_search", "mcp_call"]
        assert len(json.dumps([[tool.name, tool.description, tool.schema] for tool in tools.values()])) < 3_500
        assert "\n- s (40 tools: createInvoice, " in tools["mcp_search"].description

        for query in ("creating invoices", "bill the customers", "mcp__s__createInvoice"):
            best = json.loads((await use(agent, "mcp_search", query=query)).text.partition("\n")[0])
            assert (best["name"], best["parameters"]["required"]) == ("mcp__s__createInvoice", ["id"])
        assert "mcp__s__thing_7" in (await use(agent, "mcp_search", query="zebra")).text


async def test_a_deferred_call_is_approved_and_announced_under_its_real_name(tmp_path):
    dialogs = ScriptedDialogs(False, True, True)
    async with agent_with(tmp_path, {"s": many()}, dialogs=dialogs, permissions="edits") as agent:
        assert "the user said no" in (await use(agent, "mcp_call", name="mcp__s__thing_1", arguments={"id": 1})).text
        result = await use(agent, "mcp_call", name="mcp__s__thing_2", arguments='{"id": "2"}')
        assert json.loads(result.text)["args"] == {"id": 2}
        assert json.loads((await use(agent, "mcp__s__thing_3", id=3)).text)["name"] == "thing_3"

        assert [(asked.tool, asked.args) for asked in dialogs.asked] == [
            (f"mcp__s__thing_{n}", {"id": n}) for n in (1, 2, 3)
        ]
        assert (await agent.seen("tool_execution_start")).name.startswith("mcp__s__thing_")


async def test_a_wrong_call_says_how_to_put_it_right(tmp_path):
    async with agent_with(tmp_path, {"s": many()}) as agent:
        for args, expected in [
            ({"name": "thing_1"}, "its full name is mcp__s__thing_1"),
            ({"name": "bash", "arguments": {"command": "true"}}, 'There is no MCP tool "bash"'),
            ({"name": "mcp__s__thing_1"}, 'missing argument "id"'),
            ({"name": "mcp__s__thing_1", "id": 1}, 'unknown argument "id"'),
            ({"name": "mcp__s__thing_1", "arguments": [1]}, "must be an object"),
        ]:
            result = await use(agent, "mcp_call", **args)
            assert result.is_error
            assert expected in result.text


async def test_requests_stay_the_same_while_servers_arrive_reconnect_and_go(tmp_path):
    servers = {"slow": many(until=str(tmp_path / "go")), "small": odd()}
    async with agent_with(tmp_path, servers, wait=0) as agent:
        await eventually(lambda: agent.pi.tool("mcp__small__echo"))
        await described(agent)
        (tmp_path / "go").touch()
        await eventually(lambda: agent.pi.tool("mcp__slow__thing_1"))
        assert not (await use(agent, "mcp_call", name="mcp__slow__thing_1", arguments={"id": 1})).is_error

        await agent.prompt("/mcp reconnect small")
        await agent.pi.events.emit("mcp:add", {"small": odd(pages=[["other"]])})
        await eventually(lambda: agent.pi.tool("mcp__small__other"))
        assert "not offered by its server now" in (await use(agent, "mcp__small__echo")).text
        assert not (await use(agent, "mcp_call", name="mcp__small__other")).is_error
        first = agent.requests[0]
        assert all((request.tools, request.system) == (first.tools, first.system) for request in agent.requests)

        await agent.prompt("/new")
        assert list(await described(agent)) == ["mcp_search", "mcp_call"]


async def test_a_server_or_the_tools_flag_keeps_tools_direct(tmp_path):
    async with agent_with(tmp_path, {"a": odd() | {"direct": True}, "s": many()}) as agent:
        assert list(await described(agent)) == ["mcp__a__echo", "mcp_search", "mcp_call"]

        await agent.reopen(tools=["*", "mcp__s__thing_5"])
        assert list(await described(agent)) == ["mcp__a__echo", "mcp__s__thing_5", "mcp_search", "mcp_call"]

        await agent.reopen(tools=["mcp__s__*"])
        assert len(await described(agent)) == 120
        assert (await use(agent, "mcp__a__echo")).is_error


async def test_a_deny_rule_holds_through_mcp_call_in_a_subagent_too(tmp_path):
    async with agent_with(tmp_path, {"s": many()}) as agent:
        with (tmp_path / "home" / "settings.toml").open("a") as settings:
            settings.write('[extensions.permissions]\ndeny = ["mcp__s__thing_1"]\n')
        await agent.reopen()
        calls = [call("mcp_call", name=f"mcp__s__thing_{n}", arguments={"id": n}) for n in (1, 2)]
        agent.model.script(call("task", prompt="Try both."), *calls, say("Tried."), say("Done."))
        await agent.prompt("go")

        denied, allowed = (request.messages[-1] for request in agent.requests[-3:-1])
        assert denied.text.startswith("The call was not run")
        assert json.loads(allowed.text)["name"] == "thing_2"
        assert "mcp__s__thing_2" not in [tool.name for tool in agent.requests[-2].tools]
