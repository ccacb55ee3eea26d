"""A context belongs to the session that fired the event or called the tool."""

import asyncio

from lull import Context
from lull.testing import call, say, together


def add_delegate(agent):
    """Adds a tool that gives its prompt to a child session. Returns the children's ids, by prompt."""
    children = {}

    @agent.pi.register_tool(read_only=True)
    async def delegate(prompt: str, ctx: Context) -> str:
        async with ctx.child_session() as child:
            children[prompt] = child.session.id
            return (await child.prompt(prompt)).text

    return children


async def test_a_handler_in_a_subagent_sees_its_own_session_and_steps(agent):
    children = add_delegate(agent)
    seen = []

    @agent.pi.on("context")
    def look(event, ctx):
        parent = (ctx.parent.session.id, ctx.parent.run.step) if ctx.parent else None
        seen.append((ctx.session.id, ctx.run.step, parent))

    agent.model.script(call("delegate", prompt="look"), call("ls"), call("ls"), say("found"), say("done"))
    await agent.prompt("go")

    top = agent.session.id
    child = children["look"]
    assert seen == [(top, 1, None), (child, 1, (top, 1)), (child, 2, (top, 1)), (child, 3, (top, 1)), (top, 2, None)]


async def test_run_data_is_not_shared_with_a_subagent(agent):
    add_delegate(agent)
    calls = []

    @agent.pi.on("tool_call")
    def count(event, ctx):
        ctx.run.data["calls"] = ctx.run.data.get("calls", 0) + 1
        calls.append((event.name, ctx.run.data["calls"]))

    agent.model.script(call("delegate", prompt="look"), call("ls"), say("found"), call("ls"), say("done"))
    await agent.prompt("go")

    assert calls == [("delegate", 1), ("ls", 1), ("ls", 2)]


async def test_tools_of_subagents_that_run_side_by_side_each_see_their_own(agent):
    children = add_delegate(agent)
    both_running = asyncio.Barrier(2)
    seen = {}

    @agent.pi.register_tool(read_only=True)
    async def where(ctx: Context) -> str:
        await both_running.wait()
        prompt = next(entry.message.text for entry in ctx.session.branch() if entry.message)
        seen[prompt] = ctx.session.id
        return "here"

    agent.model.script(together(call("delegate", prompt="left"), call("delegate", prompt="right")))
    agent.model.otherwise = lambda request: call("where") if len(request.messages) == 1 else say("ok")
    await agent.prompt("go")

    assert seen == children
    assert len(set(seen.values())) == 2


async def test_a_subagent_of_a_subagent_has_a_chain_of_parents(agent):
    children = add_delegate(agent)
    chain = []

    @agent.pi.register_tool
    def ancestors(ctx: Context) -> str:
        while ctx:
            chain.append(ctx.session.id)
            ctx = ctx.parent
        return "listed"

    agent.model.script(call("delegate", prompt="outer"), call("delegate", prompt="inner"), call("ancestors"))
    agent.model.otherwise = say("ok")
    await agent.prompt("go")

    assert chain == [children["inner"], children["outer"], agent.session.id]


async def test_a_guard_in_a_subagent_reaches_the_user_and_its_abort_stops_the_parent(agent):
    add_delegate(agent)

    @agent.pi.on("tool_call")
    def guard(event, ctx):
        if ctx.parent:
            ctx.ui.notify("Stopping everything.")
            ctx.abort()

    agent.model.script(call("delegate", prompt="look"), call("ls"))
    result = await agent.prompt("go")

    assert result.outcome == "aborted"
    assert "Stopping everything." in agent.notices
    assert len(agent.requests) == 2
