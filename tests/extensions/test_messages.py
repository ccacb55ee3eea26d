import asyncio
import datetime
import shutil
import time

import pytest

import lull
from lull.testing import call, hang, overflow, overloaded, say, together
from support.agents import Gate, rows, turns, when_idle, write


async def test_next_run_waits_for_the_start_of_a_run(agent):
    async def note(event, ctx):
        await agent.pi.send_message("note", id="once")

    agent.pi.on("agent_start", note)
    agent.model.script(call("ls"), overloaded(), overflow(), say("summary"), say("a"), say("b"))

    await agent.prompt("one")
    assert not any("note" in agent.sent(n) for n in range(5))
    assert len(agent.requests) == 5
    await agent.prompt("two")

    assert agent.sent()[-2:] == ["note", "two"]


async def test_steering_joins_the_next_step_and_only_a_wake_forces_one(agent):
    sends = iter([{"text": "mid"}, {"text": "quiet"}, {"text": "loud", "wake": True}])

    async def steer(event, ctx):
        if send := next(sends, None):
            await agent.pi.send_message(deliver_as="steer", **send)

    agent.pi.on("turn_end", steer)
    agent.model.script(call("ls"), say("a"), say("b"), say("c"))

    await agent.prompt("one")
    assert agent.sent()[-1] == "mid"
    assert len(agent.requests) == 2
    await agent.prompt("two")

    assert agent.sent()[-4:] == ["quiet", "two", "b", "loud"]
    assert [event.type for event in agent.events].count("agent_start") == 2


async def test_each_follow_up_is_the_input_of_its_own_run(agent):
    agent.model.otherwise = say("ok")
    await agent.pi.send_message("one", deliver_as="follow_up")
    await agent.pi.send_user_message("two")
    await agent.idle()

    assert [agent.sent(n) for n in (0, 1)] == [["one"], ["one", "ok", "two"]]


async def test_M1_a_message_is_delivered_exactly_once_wherever_the_file_is_cut(agent, tmp_path):
    agent.model.otherwise = say("ok")
    await agent.pi.send_message("the note")
    admitted = len(agent.stored())
    await agent.prompt("first")
    whole, path = agent.stored(), agent.session.path
    ends = [at + 1 for at, character in enumerate(whole) if character == "\n" and at + 1 >= admitted]

    for cut in sorted({*ends, *(end - 20 for end in ends[1:])}):
        await agent.reopen(session=None)
        path.write_text(whole[:cut])
        asked = len(agent.requests)
        await agent.reopen(session=path)
        await agent.idle()
        assert len(agent.requests) == asked
        await agent.prompt("again")
        assert agent.sent().count("the note") == 1


async def test_M1_moving_in_the_tree_or_forking_does_not_deliver_again(agent):
    agent.model.otherwise = say("ok")
    await agent.pi.send_message("the note")
    await agent.prompt("first")
    await agent.pi.send_message("stays")

    await when_idle(agent, lambda ctx: ctx.fork())
    await when_idle(agent, lambda ctx: ctx.navigate_tree(None))
    await agent.reopen()
    await agent.prompt("second")

    assert agent.sent() == ["second"]


@pytest.mark.parametrize("how", ["follow_up", "steer", "continuation", "callback", "new session"])
async def test_M2_no_extension_outruns_the_step_limit(start, how):
    agent = await start(max_steps=3)
    pi = agent.pi

    async def from_callback(ctx):
        if how == "new session":
            await ctx.new_session()
        await pi.send_user_message("more")

    async def more(event, ctx):
        if how == "continuation":
            await pi.schedule_continuation("more", delay=0)
        elif how in ("callback", "new session"):
            pi.run_when_idle(from_callback)
        else:
            await pi.send_user_message("more", deliver_as=how)

    pi.on("turn_end", more)
    agent.model.otherwise = say("ok")

    result = await agent.prompt("go")
    assert (result.outcome, len(agent.requests)) == ("step_limit", 3)
    assert "--max-steps 3" in result.error
    assert [message.parked for message in pi.pending_messages()] == [True]

    await agent.prompt("typed")
    assert len(agent.requests) == 6
    assert agent.sent(3)[-2:] == ["more", "typed"]


async def test_M3_the_first_admission_of_an_id_wins(start):
    others = []
    agent = await start(("other", others.append))
    agent.model.otherwise = say("ok")

    results = [await pi.send_message(text, id="x") for pi, text in ((agent.pi, "a"), (agent.pi, "b"), (others[0], "c"))]
    await agent.prompt("go")
    await agent.reopen()
    before = agent.stored()
    results.append(await agent.pi.send_message("d", id="x", deliver_as="follow_up"))

    assert [(result.id, result.enqueued) for result in results] == [
        ("x", True),
        ("x", False),
        ("x", True),
        ("x", False),
    ]
    assert agent.sent() == ["a", "c", "go"]
    assert agent.stored() == before
    await agent.prompt("/new")
    assert (await agent.pi.send_message("e", id="x")).enqueued


async def test_M4_if_idle_checks_and_admits_as_one_act(agent):
    agent.pi.on("synthetic", lambda *_: turns())
    agent.model.otherwise = say("ok")
    sends = (agent.pi.send_message(text, deliver_as="follow_up", if_idle=True, id=text) for text in ("won", "lost"))

    won, lost = await asyncio.gather(*sends, return_exceptions=True)
    await agent.idle()

    assert won.enqueued
    assert isinstance(lost, lull.SessionBusyError)
    assert "lost" not in agent.stored()


async def test_M4_busy_means_a_run_under_way_or_due(agent):
    outcomes = {}

    async def attempt(where):
        try:
            outcomes[where] = (await agent.pi.send_message(where, if_idle=True)).enqueued
        except lull.SessionBusyError:
            outcomes[where] = False

    for name in ("agent_end", "agent_settled"):
        agent.pi.on(name, lambda event, ctx: attempt(event.type))
    agent.model.script(say("ok"))
    await agent.prompt("go")
    await when_idle(agent, lambda ctx: attempt("callback"))

    assert outcomes == {"agent_end": False, "agent_settled": True, "callback": True}


async def test_M5_expiry_placement_and_metadata(agent, monkeypatch):
    agent.model.script(say("ok"))
    await agent.pi.send_message("after", placement="after", metadata={"private": ["to the extension"]})
    await agent.pi.send_message("stale", ttl=60)
    await agent.pi.send_message("before", ttl=600, display=False)
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + 61)
    await agent.reopen()

    await agent.prompt("go")

    assert agent.sent() == ["before", "go", "after"]
    assert "expired" in agent.notices[0]
    assert "to the extension" in agent.stored()
    assert "to the extension" not in repr(agent.requests)


CYCLE = []
CYCLE.append(CYCLE)


@pytest.mark.parametrize(
    "options",
    [{"metadata": value} for value in (datetime.date.today(), {1}, float("nan"), CYCLE, {1: 2})]
    + [
        {"ttl": -1},
        {"placement": "above"},
        {"deliver_as": "nextRun"},
        {"wake": True},
        {"id": 5},
        {"text": " "},
        {"text": 5},
    ],
)
async def test_M5_a_wrong_argument_is_refused_and_leaves_nothing(agent, options):
    with pytest.raises(lull.AdmissionError):
        await agent.pi.send_message(**{"text": "x"} | options)

    assert agent.stored() == ""


async def test_M6_nothing_lands_between_a_call_and_its_result(agent):
    gate = Gate().as_tool(agent.pi)
    agent.model.script(together(call("wait"), call("ls")), say("ok"))
    await agent.session.submit("go")
    await gate.reached.wait()

    await agent.pi.send_message("note", deliver_as="steer")
    await agent.session.submit("!echo shell")
    await agent.session.submit("typed")
    gate.open()
    await agent.idle()

    assert [m.role for m in agent.requests[1].messages] == ["user", "assistant", *["toolResult"] * 2, *["user"] * 3]
    stored = [row.get("message", {}).get("role", "custom") for row in rows(agent) if "message" in row["type"]]
    assert stored == ["user", "assistant", "toolResult", "toolResult", "custom", "bashExecution", "user", "assistant"]


async def test_M7_an_extension_sees_and_cancels_only_its_own(start):
    others = []
    agent = await start(("other", others.append))
    agent.model.script(say("ok"))
    theirs, mine = await others[0].send_message("theirs"), await agent.pi.send_message("mine", id="m")

    assert [message.text for message in agent.pi.pending_messages()] == ["mine"]
    assert [await agent.pi.cancel_message(id) for id in (theirs.id, mine.id, mine.id)] == [False, True, False]
    await agent.reopen()
    await agent.prompt("go")

    assert agent.sent() == ["theirs", "go"]


@pytest.mark.parametrize("fate", ["disabled", "uninstalled"])
async def test_M7_messages_of_an_extension_that_has_gone_are_dropped_visibly(start, tmp_path, fate):
    source = "def setup(pi):\n    pi.register_command('note', lambda args, ctx: send(pi))\n"
    write(tmp_path / "home/extensions/gone/__init__.py", source + "async def send(pi): await pi.send_message('orphan')")
    agent = await start(discover_extensions=True)
    agent.model.script(say("ok"))
    await agent.prompt("/note")

    if fate == "disabled":
        await agent.prompt("/extensions disable gone")
    else:
        shutil.rmtree(agent.home / "extensions/gone")
        await agent.reopen()
    await agent.prompt("go")

    assert agent.sent() == ["go"]
    assert any("gone was dropped" in text for text in agent.notices)


@pytest.mark.parametrize("cause", ["abort", "reopening"])
async def test_M8_parked_input_starts_nothing_and_goes_with_the_next_run(agent, cause):
    agent.model.script(hang(), say("ok"))
    await agent.session.submit("go")
    await agent.model.asked()
    await agent.session.submit("mine", deliver_as="follow_up")
    await agent.pi.send_message("theirs", deliver_as="steer", wake=True)

    agent.session.abort() if cause == "abort" else await agent.reopen()
    await agent.idle()
    assert len(agent.requests) == 1
    assert [(m.text, m.parked) for m in agent.session.pending_messages()] == [("mine", True), ("theirs", True)]
    await agent.prompt("next")

    assert agent.sent() == ["go", "mine", "theirs", "next"]
    assert len(agent.requests) == 2


async def test_M8_a_send_from_the_end_of_an_aborted_run_does_not_undo_the_abort(agent):
    agent.pi.on("agent_end", lambda *_: agent.pi.send_user_message("keep going"))
    agent.model.script(hang())
    await agent.session.submit("go")
    await agent.model.asked()

    agent.session.abort()
    await agent.idle()

    assert len(agent.requests) == 1
    assert agent.pi.pending_messages()[0].parked


async def test_M8_a_command_can_abort_and_start_something_else(agent):
    async def redirect(args, ctx):
        ctx.abort()
        await agent.pi.send_user_message(args)

    agent.pi.register_command("instead", redirect)
    agent.model.script(hang(), say("ok"))
    await agent.session.submit("go")
    await agent.model.asked()

    assert (await agent.prompt("/instead this")).text == "ok"
    assert agent.sent() == ["go", "this"]


async def test_a_note_can_be_left_on_the_way_out(agent):
    pi = agent.pi
    pi.on("session_shutdown", lambda *_: pi.send_message("for tomorrow"))
    agent.model.otherwise = say("ok")
    await agent.prompt("today")
    await agent.reopen()
    await agent.prompt("tomorrow")

    assert agent.sent()[-2:] == ["for tomorrow", "tomorrow"]


async def test_pending_messages_and_their_size_have_a_limit(start):
    agent = await start(persist=False)
    for number in range(1000):
        await agent.pi.send_message(str(number))

    with pytest.raises(lull.AdmissionError, match="1000 messages are pending"):
        await agent.pi.send_message("one more")
    with pytest.raises(lull.AdmissionError, match="the limit is 10,000,000"):
        await agent.session.submit("x" * 10_000_001)


async def test_the_embedders_own_api_takes_nothing_once_the_session_is_closed(agent):
    await agent.session.close()

    with pytest.raises(lull.StaleContextError):
        await agent.session.api.send_message("too late")
    with pytest.raises(lull.StaleContextError):
        agent.session.api.run_when_idle(print)
