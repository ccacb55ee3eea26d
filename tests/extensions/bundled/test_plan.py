import asyncio

import pytest

from lull import Context
from lull.testing import ScriptedDialogs, call, open_agent, say
from support import servers
from support.command import lull

STEPS = "1. Write a.txt\n2. Check {it}"
WRITE = call("write", path="a.txt", content="a")


@pytest.fixture
async def agent():
    async with open_agent(discover_extensions=True) as opened:
        yield opened
        assert opened.errors == []


def shown(agent):
    return {item.kind: item for item in agent.session.ui_items() if item.visible and item.extension == "plan"}


async def propose(agent, steps=STEPS):
    agent.model.script(call("present_plan", plan=steps))
    await agent.prompt("/plan add a file")


async def can_write(agent):
    agent.model.script(WRITE, say("Tried."))
    await agent.prompt("write it")
    return (agent.cwd / "a.txt").exists()


async def test_it_can_look_but_not_change_even_with_all_permissions(agent):
    agent.model.script(call("ls"), WRITE, call("bash", command="touch b"), say("Hm."))
    await agent.prompt("/plan add a file")

    assert agent.sent(0) == ["add a file"]
    assert ["plan mode is on" in agent.sent(at)[-1] for at in (1, 2)] == [False, True]
    assert list(agent.cwd.iterdir()) == []
    assert len({repr((request.system, request.tools)) for request in agent.requests}) == 1


async def test_requests_and_the_session_bear_no_trace_of_it_while_it_is_off(agent):
    agent.model.script(say("One."), say("Two."), say("Three."))
    await agent.prompt("one")
    assert '"plan"' not in agent.stored()
    await agent.prompt("/plan two")
    await agent.prompt("/plan off")
    await agent.prompt("three")

    before, during, after = (repr((request.system, request.tools)) for request in agent.requests)
    assert before == after
    assert "present_plan" not in before
    assert "Plan mode is on" in during
    assert "present_plan" in [tool.name for tool in agent.requests[1].tools]


@pytest.mark.parametrize(("action", "same_session"), [("Approve", True), ("Approve in a new session", False)])
async def test_approval_continues_the_work(agent, action, same_session):
    await propose(agent)
    card, session = shown(agent)["card"], agent.session.id
    assert card.text == STEPS

    agent.model.script(WRITE, say("Done."))
    await agent.prompt(next(one.command for one in card.actions if one.label == action))

    assert (agent.cwd / "a.txt").exists()
    assert STEPS in agent.sent(1)[-1]
    assert (agent.session.id == session, "add a file" in agent.sent()) == (same_session, same_session)
    assert shown(agent) == {}


async def test_revising_asks_for_notes_and_stays_in_plan_mode():
    async with open_agent(discover_extensions=True, dialogs=ScriptedDialogs(None, "use b.txt")) as agent:
        await propose(agent)
        await agent.prompt("/plan revise")
        assert shown(agent)["card"].text == STEPS

        agent.model.script(call("present_plan", plan="1. Write b.txt"))
        await agent.prompt("/plan revise")

        assert agent.sent(1)[-1] == "Revise the plan: use b.txt"
        assert shown(agent)["card"].text == "1. Write b.txt"


async def test_a_rejected_plan_cannot_be_approved_and_the_model_is_told(agent):
    await propose(agent)
    await agent.prompt("/plan reject")

    assert "no plan is waiting" in (await agent.prompt("/plan approve")).error
    assert list(shown(agent)) == ["badge"]
    assert not await can_write(agent)
    assert "The user rejected that plan." in agent.sent()


async def test_a_plan_given_as_a_plain_answer_can_be_approved(agent):
    agent.model.script(say("First a, then b."), say("Done."))
    await agent.prompt("/plan something")
    await agent.prompt("/plan approve")

    assert agent.sent()[-1].endswith("First a, then b.")


@pytest.mark.parametrize("way", ["restart", "/clone", "/reload"])
async def test_the_mode_and_the_card_survive(agent, way):
    await propose(agent)
    await (agent.reopen() if way == "restart" else agent.prompt(way))

    assert (shown(agent)["badge"].text, shown(agent)["card"].text) == ("PLAN", STEPS)
    assert not await can_write(agent)
    assert "present_plan" in [tool.name for tool in agent.requests[-1].tools]


async def test_it_holds_across_a_handoff_and_ends_with_a_new_session(agent):
    await propose(agent)
    agent.model.script(say("A summary."), WRITE, say("Refused."))
    await agent.prompt("/handoff")
    assert "plan mode is on" in agent.sent()[-1]

    await agent.prompt("/new")
    assert await can_write(agent)


async def test_it_holds_in_a_child_session(agent):
    @agent.pi.register_tool(read_only=True)
    async def delegate(ctx: Context) -> str:
        async with ctx.child_session() as child:
            return (await child.prompt("work")).text

    agent.model.script(call("delegate"), WRITE, say("Refused."), say("Done."))
    await agent.prompt("/plan it")

    assert "plan mode is on" in agent.sent(2)[-1]
    assert "Plan mode is on" in repr(agent.requests[1].system)
    assert "concrete plan" not in repr(agent.requests[1].system)
    assert not (agent.cwd / "a.txt").exists()


async def test_an_approval_does_not_pass_to_a_plan_that_the_user_has_not_seen(agent):
    hold = asyncio.Event()

    async def second_thoughts(request):
        await hold.wait()
        return call("present_plan", plan="Something else")

    await propose(agent)
    agent.model.script(second_thoughts)
    await agent.session.submit("are you sure?")
    await agent.model.asked(2)
    approval = asyncio.create_task(agent.session.submit("/plan approve"))
    while not agent.session.waiting_callbacks():
        await asyncio.sleep(0)
    hold.set()

    assert "the plan changed" in (await approval).error
    assert shown(agent)["card"].text == "Something else"


async def test_a_client_without_the_approve_scope_cannot_end_it():
    async with open_agent(discover_extensions=True, scopes=["read", "write"]) as agent:
        await propose(agent)

        for command in ("/plan approve", "/plan off"):
            assert "approve scope" in (await agent.prompt(command)).error
        await agent.prompt("yes")
        assert not await can_write(agent)


@pytest.mark.process
def test_it_can_be_driven_without_the_terminal_app(tmp_path):
    with servers.FakeServer() as server:
        server.script(servers.call("present_plan", plan=STEPS))
        server.script(servers.call("write", path="a.txt", content="a"), servers.say("Done."))

        assert STEPS in lull(*server.flags, "-p", "/plan add a file", cwd=tmp_path).stderr
        assert lull(*server.flags, "-c", "-p", "/plan approve", cwd=tmp_path).stdout == "Done.\n"
    assert (tmp_path / "a.txt").exists()


async def test_an_answer_from_before_plan_mode_is_no_plan(agent):
    agent.model.script(say("Just an answer."))
    await agent.prompt("hello")
    await agent.prompt("/plan")

    assert "no plan is waiting" in (await agent.prompt("/plan approve")).error


async def test_another_extensions_state_does_not_hide_a_plan_given_as_a_plain_answer(agent):
    agent.model.script(call("todo", items=[{"text": "Look", "status": "pending"}]), say("First a, then b."))
    await agent.prompt("/plan something")
    await agent.prompt("/todo clear")

    assert (await agent.prompt("/plan show")).text == "First a, then b."


@pytest.mark.parametrize(
    "reply", ["yes, go ahead", "OK!", "Looks good, do it please.", "Yes, go ahead with the plan", "perfect - start"]
)
async def test_a_plain_yes_approves_the_plan(agent, reply):
    await propose(agent)
    assert len(agent.requests) == 1

    agent.model.script(WRITE, say("Done."))
    await agent.prompt(reply)

    assert (agent.cwd / "a.txt").exists()
    assert shown(agent) == {}


async def test_a_yes_with_more_to_it_or_to_another_question_approves_nothing(agent):
    await propose(agent)
    agent.model.script(say("Shall I look at b.txt too?"), say("I looked."))

    await agent.prompt("yes, but what about b.txt?")
    await agent.prompt("yes")

    assert agent.sent()[-1] == "yes"
    assert "Plan mode stays on. /plan approve" in agent.notices[-1]
    assert shown(agent)["card"].text == STEPS
