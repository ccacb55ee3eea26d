import pytest

from lull.testing import call, fail, hang, open_agent, say, together
from support.agents import write

GREET = """
def setup(pi):
    pi.register_tool(lambda: "hello", name="greet")
"""


@pytest.fixture
async def agent():
    async with open_agent(discover_extensions=True, permissions="edits") as opened:
        yield opened


async def test_the_command_goes_on_in_a_new_session_from_a_summary(agent):
    agent.model.script(say("Fixed the parser."), say("The parser is fixed."), say("Writing tests."))
    await agent.prompt("fix the parser")
    first = agent.session.id

    result = await agent.prompt("/handoff write tests")

    assert "Fixed the parser." in agent.sent(1)[0]
    assert "write tests" in agent.sent(1)[0]
    briefing, _ = agent.sent(2)
    assert "The parser is fixed." in briefing
    assert "The goal now: write tests" in briefing
    assert (result.text, agent.errors) == ("Writing tests.", [])
    assert agent.session.id != first


@pytest.mark.parametrize("order", [("handoff", "reload_runtime"), ("reload_runtime", "handoff")])
async def test_with_a_reload_in_the_same_run_the_new_session_has_the_new_tools(agent, order):
    write(agent.home / "extensions/greet.py", GREET)
    first = agent.session.id
    agent.model.script(together(*map(call, order)), say("The summary."), say("Going on."))

    await agent.prompt("go")

    assert len(agent.requests) == 3
    assert "The summary." in agent.sent()[0]
    assert "greet" in [tool.name for tool in agent.requests[-1].tools]
    assert agent.session.id != first
    assert (agent.errors, agent.notices) == ([], [])


async def test_the_work_also_goes_on_after_a_reload_that_starts_no_run(agent):
    agent.pi.on("tool_execution_end", lambda event, ctx: agent.pi.queue_command("/reload", last=True))
    agent.model.script(call("handoff"), say("The summary."), say("Going on."))

    assert (await agent.prompt("go")).text == "Going on."


@pytest.mark.parametrize("summary", [fail("no credit"), say(" ")])
async def test_without_a_summary_the_session_stays(agent, summary):
    agent.model.script(say("Hello."), summary)
    await agent.prompt("hi")
    first = agent.session.id

    await agent.prompt("/handoff")

    assert agent.session.id == first
    assert "this session goes on" in agent.errors[0]


async def test_an_abort_cancels_it(agent):
    first = agent.session.id
    agent.model.script(call("handoff"), hang())
    await agent.session.submit("go")
    await agent.model.asked(2)

    agent.session.abort()
    await agent.idle()

    assert (agent.session.id, agent.session.statuses(), agent.errors) == (first, [], [])


async def test_an_empty_session_has_nothing_to_hand_off(agent):
    assert "nothing to hand off" in (await agent.prompt("/handoff")).error
