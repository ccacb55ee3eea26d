import asyncio

import pytest

from lull import Usage
from lull.testing import ScriptedModel, Turn, call, fail, hang, overflow, say
from support.agents import turns, when_idle

WINDOW = 8_000


def size(request):
    return sum(len(text.encode()) for text in (*request.system, *(message.text for message in request.messages))) // 4


@pytest.fixture
async def agent(start):
    """Its model refuses what does not fit, and numbers its summaries."""

    def answer(request):
        if size(request) > agent.real_window:
            return overflow()
        return say("ok") if request.tools else say(f"summary {sum(not r.tools for r in agent.requests)}")

    agent = await start(model=ScriptedModel(context_window=WINDOW))
    agent.real_window, agent.model.otherwise = WINDOW, answer
    return agent


def reasons(agent):
    return [event.reason for event in agent.events if event.type == "session_compact"]


async def test_the_threshold_is_checked_before_each_request_without_any_usage(agent):
    for number in range(12):
        assert (await agent.prompt(f"prompt {number} " + "word " * 800)).outcome == "done"

    assert set(reasons(agent)) == {"threshold"}
    assert max(map(size, agent.requests)) <= WINDOW
    assert "summary" in agent.sent()[0]
    assert agent.sent()[-1].startswith("prompt 11")


async def test_large_results_are_compacted_in_mid_run_and_the_run_goes_on(agent):
    agent.pi.register_tool(lambda: "line of output\n" * 1900, name="big")
    agent.model.script(*[call("big")] * 4)

    assert (await agent.prompt("go")).text == "ok"
    assert reasons(agent) == ["threshold"]
    assert max(map(size, agent.requests)) <= WINDOW


async def test_steering_that_comes_during_a_compaction_is_in_the_very_next_request(agent):
    agent.pi.register_tool(lambda: "line of output\n" * 1900, name="big")

    @agent.pi.on("session_before_compact")
    async def steer(event, ctx):
        await agent.pi.send_user_message("leave the tests alone", deliver_as="steer")

    agent.model.script(*[call("big")] * 4)
    await agent.prompt("go")

    after_summary = next(request for request in agent.requests if "summary 1" in request.messages[0].text)
    assert after_summary.messages[-1].text == "leave the tests alone"


async def test_a_count_from_before_the_compaction_is_not_used_again(agent):
    agent.model.script(say("a", usage=Usage(input=7_500)))
    for text in ("word " * 500, "two", "three"):
        await agent.prompt(text)

    assert reasons(agent) == ["threshold"]
    assert agent.session.context_usage().percent < 50


async def test_a_history_far_over_the_window_is_summarised_in_pieces(agent):
    text = " ".join(f"fact{number}" for number in range(12_000))

    assert (await agent.prompt(text)).text == "ok"

    pieces = [request.messages[0].text for request in agent.requests if not request.tools]
    assert len(pieces) > 5
    assert "fact11999" in pieces[-1]
    assert f"summary {len(pieces) - 1}" in pieces[-1]


async def test_an_overflow_is_compacted_even_when_the_real_window_is_smaller_than_stated(agent):
    await agent.prompt("word " * 2_500)
    agent.real_window = 1_500

    assert (await agent.prompt("next")).text == "ok"
    assert reasons(agent) == ["overflow"]
    assert agent.sent()[-1] == "next"


async def test_an_overflow_gets_one_recovery(agent):
    agent.model.script(say("ok"), overflow(), say("summary"), overflow())
    await agent.prompt("one")

    assert (await agent.prompt("two")).error == "the prompt is too long"
    assert len(agent.requests) == 4


@pytest.mark.parametrize("summary", [say(" "), say("cut of", stop_reason="length"), fail(), Turn()])
async def test_a_bad_summary_leaves_the_history_as_it_was(agent, summary):
    await agent.prompt("one")
    agent.model.script(summary)
    if summary.error is None:
        agent.model.script(summary)  # it is asked for once more

    assert "the history is unchanged" in (await agent.prompt("/compact")).error
    await agent.prompt("two")
    assert agent.sent() == ["one", "ok", "two"]


async def test_what_one_compaction_kept_feeds_the_next_and_a_fork_keeps_the_boundary(agent):
    for text in ("early " * 300, "kept"):
        await agent.prompt(text)
    await agent.prompt("/compact")
    await agent.prompt("middle " * 300)
    await agent.prompt("/compact the tests")
    second = agent.sent()[0]
    await agent.prompt("/clone")
    await agent.reopen()
    await agent.prompt("last")

    assert all(part in second for part in ("summary 1", "kept", "the tests"))
    assert "early" not in second
    assert "summary 2" in agent.sent()[0]
    assert agent.sent()[1:] == ["ok", "last"]


async def test_input_during_a_compaction_is_delivered_once_and_two_never_overlap(agent):
    await agent.prompt("one")
    release = asyncio.Event()
    agent.model.script(say("slow summary", hold=release))
    commands = [asyncio.create_task(agent.session.submit("/compact")) for _ in "12"]
    await agent.model.asked(2)
    await agent.session.submit("typed meanwhile")
    await turns()
    assert len(agent.requests) == 2

    release.set()
    await asyncio.gather(*commands)

    assert [bool(request.tools) for request in agent.requests] == [True, False, True, False]
    assert agent.sent(2).count("typed meanwhile") == 1
    assert "slow summary" in agent.sent(2)[0]


async def test_an_abort_during_an_automatic_compaction_changes_nothing(agent):
    agent.model.script(say("ok"), overflow(), hang())
    await agent.prompt("one")
    await agent.session.submit("two")
    await agent.model.asked(3)

    agent.session.abort()
    await agent.prompt("three")

    assert agent.sent() == ["one", "ok", "two", "three"]


async def test_a_handler_can_supply_the_summary(agent):
    origins = []
    agent.pi.on("session_before_compact", lambda event, ctx: setattr(event, "summary", f"{len(event.messages)} gone"))
    agent.pi.on("synthetic", lambda event, ctx: origins.append(event.origin.extension))
    await agent.prompt("one")

    assert await when_idle(agent, lambda ctx: ctx.compact())
    await agent.prompt("two")

    assert "2 gone" in agent.sent()[0]
    assert len(agent.requests) == 2
    assert origins == ["test"]
