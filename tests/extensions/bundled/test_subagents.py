"""The `task` tool."""

import asyncio
from dataclasses import replace

from lull import Cost, Usage
from lull.testing import ScriptedDialogs, call, fail, open_agent, say, together
from support.outside import eventually, is_running


def cast(agent, **parts):
    """Each conversation follows the script that is named by its first message."""

    def reply(request):
        step = parts[request.messages[0].text].pop(0)
        return step(request) if callable(step) else step

    agent.model.otherwise = reply


def tasks(*prompts):
    return together(*(call("task", prompt=prompt) for prompt in prompts))


def last_request_of(agent, prompt):
    return [request for request in agent.requests if request.messages[0].text == prompt][-1]


async def test_children_work_side_by_side_in_contexts_of_their_own():
    both = asyncio.Barrier(2)

    async def meet(request):
        await both.wait()
        return call("ls", path=".")

    async with open_agent(discover_extensions=True) as agent:
        cast(agent, go=[tasks("a", "b"), say("Done.")], a=[meet, say("From a.")], b=[meet, say("From b.")])
        await agent.prompt("go")

        assert sorted(agent.sent()[2:]) == ["From a.", "From b."]
        assert [len(last_request_of(agent, name).messages) for name in "ab"] == [3, 3]
        assert [event.delta for event in agent.events if event.type == "tool_execution_update"] == ["ls .\n"] * 2
        assert agent.errors == []


async def test_a_child_gets_no_tool_that_acts_on_the_users_session():
    async with open_agent(discover_extensions=True, dialogs=ScriptedDialogs()) as agent:
        agent.pi.register_tool(lambda: "", name="mine")
        cast(agent, go=[call("task", prompt="a"), say("Done.")], a=[call("task", prompt="b"), say("I could not.")])
        await agent.prompt("go")

        child = last_request_of(agent, "a")
        assert {tool.name for tool in child.tools} == {"read", "write", "edit", "bash", "grep", "find", "ls", "mine"}
        assert child.messages[-1].text.startswith('There is no tool "task"')


async def test_a_childs_calls_need_the_users_approval():
    dialogs = ScriptedDialogs(False)
    async with open_agent(discover_extensions=True, permissions="ask", dialogs=dialogs) as agent:
        cast(agent, go=[tasks("a"), say("Done.")], a=[call("bash", command="touch x"), say("Refused.")])
        await agent.prompt("go")

        assert [(request.tool, request.preview) for request in dialogs.asked] == [("bash", "touch x")]
        assert not (agent.cwd / "x").exists()


async def test_edits_of_one_file_by_many_children_all_land_and_none_overwrites_another():
    names = [f"line{number}" for number in range(6)]
    async with open_agent(discover_extensions=True) as agent:
        (file := agent.cwd / "f").write_text("\n".join(names))
        edits = {n: [call("edit", path="f", edits=[{"oldText": n, "newText": n.upper()}]), say("Ok.")] for n in names}
        blind = [call("write", path="f", content="gone"), say("Ok.")]
        cast(agent, go=[tasks(*names, "blind"), say("Done.")], blind=blind, **edits)
        await agent.prompt("go")

        assert file.read_text() == "\n".join(names).upper()


async def test_an_abort_ends_the_children_and_their_commands():
    async with open_agent(discover_extensions=True) as agent:
        cast(agent, go=[tasks("a")], a=[call("bash", command="echo $$ > pid; sleep 60")])
        run = asyncio.create_task(agent.prompt("go"))
        pid = int(await eventually(lambda: (agent.cwd / "pid").exists() and (agent.cwd / "pid").read_text()))
        agent.pi.context.abort()

        assert (await run).outcome == "aborted"
        assert not is_running(pid)
        assert "bash echo $$ > pid" in (await agent.seen("tool_execution_end")).result.text


async def test_children_spend_the_parents_steps():
    async with open_agent(discover_extensions=True, max_steps=3) as agent:
        cast(agent, go=[tasks("a")], a=[call("ls")] * 9)

        assert (await agent.prompt("go")).outcome == "step_limit"
        assert len(agent.requests) == 3
        assert "did not finish: stopped at --max-steps 3" in (await agent.seen("tool_execution_end")).result.text


async def test_children_spend_the_parents_money_and_none_starts_once_it_is_gone():
    dear = replace(say("Ok."), usage=Usage(cost=Cost(total=1.0)))
    async with open_agent(discover_extensions=True, max_cost=0.5) as agent:
        cast(agent, go=[tasks(*"abcdef")], **{name: [dear] for name in "abcdef"})

        assert (await agent.prompt("go")).outcome == "cost_limit"
        assert len(agent.requests) == 5  # the parent, and the four that started together
        assert agent.pi.context.session.totals().cost == 4.0


async def test_a_failed_child_tells_what_it_had_done_and_the_parent_goes_on():
    async with open_agent(discover_extensions=True) as agent:
        cast(agent, go=[tasks("a"), say("Done.")], a=[call("write", path="x", content="1"), fail("out of credit")])

        assert (await agent.prompt("go")).text == "Done."
        assert agent.sent()[-1] == "The subagent did not finish: out of credit\n\nIts latest actions:\nwrite x"
