"""A server's resources, prompts and questions, and a plugin's servers."""

import asyncio
import json

from lull.testing import ScriptedDialogs, call, say
from support.mcp_rig import agent_with, answer, odd, offered, use
from support.outside import eventually

LIBRARY = odd(capabilities={"tools": {}, "resources": {}, "prompts": {}})
FORM = {
    "type": "object",
    "properties": {
        "age": {"type": "integer", "minimum": 18},
        "city": {"type": "string", "default": "Oslo"},
        "note": {"type": "string"},
        "size": {"type": "string", "oneOf": [{"const": "s", "title": "Small"}, {"const": "l", "title": "Large"}]},
        "tags": {"type": "array", "items": {"type": "string", "enum": ["a", "b"]}},
        "sure": {"type": "boolean"},
    },
    "required": ["age"],
}


async def sent_for(agent, text):
    agent.model.script(say("Done."))
    await agent.prompt(text)
    await agent.idle()
    return agent.sent()[-1]


async def test_resources_are_listed_read_and_attached(tmp_path):
    async with agent_with(tmp_path, {"s": LIBRARY}) as agent:
        sent = await sent_for(agent, "Read @s:note://a, not me@s:x or @other:y.")
        assert sent.endswith('y.\n\n<resource server="s" uri="note://a">\nText of note://a\n</resource>')
        assert (await use(agent, "mcp_list_resources")).text == "Server s:\nnote://a  First note"
        assert (await use(agent, "mcp_read_resource", server="s", uri="note://b")).text == "Text of note://b"
        assert agent.notices == []

        assert "could not be read" in await sent_for(agent, "And @s:gone://x")
        assert agent.notices == ['gone://x is not attached: MCP server "s": No such resource']


async def test_prompts_are_commands(tmp_path):
    async with agent_with(tmp_path, {"s": LIBRARY}) as agent:
        assert json.loads(await sent_for(agent, "/mcp prompt s review a.py")) == {"file": "a.py"}
        sent = await sent_for(agent, '/mcp__s__review "my file.py" what\'s slow')
        assert json.loads(sent) == {"file": "my file.py", "focus": "what's slow"}
        assert json.loads(await sent_for(agent, "/mcp__s__review focus=x b.py")) == {"file": "b.py", "focus": "x"}
        assert 'needs "file"; it takes file [focus]' in await answer(agent, "/mcp__s__review")


async def test_a_form_is_filled_in_through_dialogs(tmp_path):
    dialogs = ScriptedDialogs("Answer", "", "old", "3", "30", "", "", "Large", "[ ] b", "(done)", "No", "Send")
    async with agent_with(tmp_path, {"s": odd(version="2025-11-25")}, dialogs=dialogs) as agent:
        told = json.loads((await use(agent, "mcp__s__echo", ask=FORM)).text)
        content = {"age": 30, "city": "Oslo", "size": "l", "tags": ["b"], "sure": False}
        assert told == {"action": "accept", "content": content}
        assert dialogs.asked[0] == 'MCP server "s" asks: Who?'
        assert dialogs.asked[4] == "age\nType a number of at least 18."

        for answers, action in [(["Decline"], "decline"), (["Answer", None], "cancel")]:
            dialogs.answers.extend(answers)
            assert json.loads((await use(agent, "mcp__s__echo", ask=FORM)).text) == {"action": action}


async def test_with_nobody_to_ask_a_question_is_cancelled_aloud(tmp_path):
    async with agent_with(tmp_path, {"s": odd(version="2025-11-25")}) as agent:
        assert json.loads((await use(agent, "mcp__s__echo", ask=FORM)).text) == {"action": "cancel"}
        assert "nobody to answer" in agent.notices[-1]


async def test_an_abort_closes_the_question(tmp_path):
    never = asyncio.get_running_loop().create_future()
    dialogs = ScriptedDialogs(never)
    async with agent_with(tmp_path, {"s": odd(version="2025-11-25")}, dialogs=dialogs) as agent:
        agent.model.script(call("mcp__s__echo", ask=FORM))
        run = asyncio.create_task(agent.prompt("go"))
        await eventually(lambda: dialogs.asked)
        agent.session.abort()
        await run
        await eventually(never.cancelled)


async def test_an_odd_tool_costs_at_most_itself(tmp_path):
    tools = [
        {"name": "a", "inputSchema": {"type": "object", "properties": [], "required": None}},
        {"name": "b", "inputSchema": {"properties": {"x": True}}, "outputSchema": {}, "annotations": []},
        {"name": "c", "description": 5},
        {"name": "d", "inputSchema": {"type": "string"}},
        {"inputSchema": {}},
    ]
    async with agent_with(tmp_path, {"s": odd(pages=[tools])}) as agent:
        assert await offered(agent) == ["mcp__s__a", "mcp__s__b", "mcp__s__c"]
        assert agent.notices == [
            'MCP server "s": the tool "d" is left out: its inputSchema does not describe an object',
            'MCP server "s": a tool without a name is left out',
        ]


async def test_a_plugins_file_is_read_with_its_variables(tmp_path):
    path = tmp_path / ".mcp.json"
    path.write_text(json.dumps({"s": odd() | {"env": {"AT": "${CLAUDE_PLUGIN_ROOT}/x"}}}))
    async with agent_with(tmp_path, {}) as agent:
        await agent.pi.events.emit("mcp:add_file", {"path": str(path), "variables": {"CLAUDE_PLUGIN_ROOT": "/plugin"}})
        assert json.loads((await use(agent, "mcp__s__echo")).text)["env"]["AT"] == "/plugin/x"
