import asyncio
import contextlib
import copy

import pytest

import lull
from lull import CommandResult, ToolResult
from lull.testing import Turn, call, hang, say, together
from support.agents import Gate, on_disk, turns, when_idle, write

SECRET = "hunter2"


def scrub(event, ctx):
    event.text = event.text.replace(SECRET, "***")


async def use_every_synthetic_route(agent):
    pi = agent.pi
    agent.model.otherwise = say("ok")
    pi.on("before_agent_start", lambda event, ctx: event.prepend(f"context {SECRET}"))
    pi.register_command("go", lambda args, ctx: CommandResult(f"command {SECRET}", continue_agent=True))
    await pi.send_message(f"message {SECRET}")
    await pi.send_user_message(f"user {SECRET}")
    await pi.schedule_continuation(f"continuation {SECRET}", delay=0)
    await agent.prompt("/go")
    beats = [f"heartbeat {SECRET}"]
    pi.on("heartbeat", lambda event, ctx: event.append(beats.pop()) if beats else None)
    await agent.seen("agent_end", 4)
    await agent.idle()
    agent.model.script(say(f"summary {SECRET}"))
    await agent.prompt("/compact")
    await agent.prompt("last")


async def test_S1_S2_the_filter_sees_every_route_before_anything_is_stored_shown_or_sent(start):
    origins = set()

    def secrets(pi):
        pi.on("synthetic", scrub)
        pi.on("synthetic", lambda event, ctx: origins.add((event.origin.extension, event.origin.route)))

    agent = await start(secrets, heartbeat=0.01)
    await use_every_synthetic_route(agent)

    routes = ("message", "user_message", "continuation", "command", "run_context", "heartbeat")
    assert origins == {*(("test", route) for route in routes), (None, "summary")}
    assert SECRET not in repr(agent.requests) + repr(agent.events) + on_disk(agent.home).decode()
    assert all(f"{word} ***" in repr(agent.requests) for word in ("message", "heartbeat", "summary", "context"))


@pytest.mark.parametrize(
    "tamper",
    [
        lambda event: setattr(event, "origin", None),
        lambda event: setattr(event.origin, "extension", "other"),
        lambda event: setattr(event, "metadata", {}),
        lambda event: event.metadata.update(a=2),
        lambda event: event.metadata["list"].append(2),
    ],
)
async def test_S2_only_the_text_can_change(agent, tamper):
    agent.pi.on("synthetic", lambda event, ctx: tamper(event))
    metadata = {"list": [1]}

    with pytest.raises(lull.AdmissionError):
        await agent.pi.send_message("x", metadata=metadata)
    assert metadata == {"list": [1]}
    assert agent.stored() == ""


async def test_S1_what_a_child_session_is_told_passes_the_filter_too(agent):
    agent.pi.on("synthetic", scrub)
    agent.model.script(say("ok"))

    async with agent.pi.context.child_session(instructions=f"use {SECRET}") as child:
        await child.prompt(f"with {SECRET}")

    assert (agent.requests[0].system[-1], agent.sent()) == ("use ***", ["with ***"])


async def test_S3_the_filter_runs_once_for_an_id(agent):
    seen = []

    async def slow(event, ctx):
        seen.append(event.text)
        await turns()

    agent.pi.on("synthetic", slow)
    results = await asyncio.gather(*(agent.pi.send_message(text, id="x") for text in "abc"))
    await agent.pi.send_message("d", id="x")

    assert seen == ["a"]
    assert [result.enqueued for result in results] == [True, False, False]
    assert [message.text for message in agent.pi.pending_messages()] == ["a"]


async def test_S4_a_failing_filter_admits_nothing_and_leaves_the_id_free(agent):
    agent.pi.on("synthetic", lambda event, ctx: None if event.text == "fine" else 1 / 0)

    with pytest.raises(lull.AdmissionError, match="synthetic handler of test failed"):
        await agent.pi.send_message("raw", id="x", deliver_as="follow_up")
    await agent.idle()

    assert agent.stored() == ""
    assert not agent.requests
    assert [event.type for event in agent.events] == ["session_start"]
    assert "ZeroDivisionError" in agent.session.extensions()[-1].errors[0]
    assert (await agent.pi.send_message("fine", id="x")).enqueued


@pytest.mark.parametrize("inner_id", ["outer", "other"])
@pytest.mark.parametrize("by", ["await", "task", "spawn"])
async def test_S5_a_send_from_inside_the_filter_raises_and_leaves_no_trace(agent, inner_id, by):
    refused, pi = [], agent.pi

    async def inner():
        try:
            await pi.send_message("inner", id=inner_id)
        except lull.ReentrancyError:
            refused.append(by)

    async def filters(event, ctx):
        if event.text == "outer":
            await {"await": lambda work: work, "task": asyncio.create_task, "spawn": pi.spawn}[by](inner())
            pi.run_when_idle(lambda ctx: pi.send_message("afterwards"))

    pi.on("synthetic", filters)
    assert (await pi.send_message("outer", id="outer")).enqueued
    await agent.idle()

    assert refused == [by]
    assert "inner" not in agent.stored()
    assert [message.text for message in pi.pending_messages()] == ["outer", "afterwards"]


async def test_S5_uncaught_it_refuses_the_outer_message_and_other_callers_are_unaffected(agent):
    gate = Gate()

    async def filters(event, ctx):
        if event.text == "outer":
            await gate.wait()
            await agent.pi.send_user_message("inner")

    agent.pi.on("synthetic", filters)
    outer = asyncio.create_task(agent.pi.send_message("outer"))
    await gate.reached.wait()
    assert (await agent.pi.send_message("bystander")).enqueued
    gate.open()

    with pytest.raises(lull.AdmissionError):
        await outer
    assert [message.text for message in agent.pi.pending_messages()] == ["bystander"]


async def test_S6_input_tool_result_and_context_cover_the_other_routes(start, tmp_path):
    write(tmp_path / "project/AGENTS.md", f"The password is {SECRET}.")
    write(tmp_path / "project/notes.txt", SECRET)
    agent = await start()
    agent.pi.on("input", scrub)
    agent.pi.on("tool_result", scrub)
    agent.pi.on(
        "context", lambda event, ctx: setattr(event, "system", [p.replace(SECRET, "***") for p in event.system])
    )
    agent.pi.register_tool(lambda: ToolResult(SECRET, details={"copy": SECRET}), name="leak")
    agent.model.script(together(call("read", path="notes.txt"), call("leak")), say("ok"))

    await agent.prompt("!cat notes.txt")
    await agent.prompt(f"typed {SECRET}")

    assert repr(agent.requests[1]).count("***") == 5
    assert SECRET not in repr(agent.requests) + on_disk(agent.home).decode()


async def test_S7_a_redactor_covers_every_text_on_disk_and_on_the_wire(start, tmp_path):
    write(tmp_path / "project/AGENTS.md", SECRET)
    agent = await start(
        ("secrets", lambda pi: pi.register_redactor(lambda t: t.replace(SECRET, "***"))), heartbeat=0.01
    )
    await use_every_synthetic_route(agent)
    pi = agent.pi
    pi.on("context", lambda event, ctx: event.messages.append(lull.UserMessage(content=SECRET)))
    pi.on("before_provider_request", lambda event, ctx: event.payload["system"].append(f"late {SECRET}"))
    pi.register_tool(lambda: ToolResult(SECRET * 20_000, details={SECRET: SECRET}), name="leak", description=SECRET)
    flood = call("bash", command=f"yes {SECRET} | head -n 9000; echo {SECRET} > real.txt")
    agent.model.script(together(say(SECRET, thinking=SECRET), flood, call("leak")), say("ok"))

    await pi.send_message("note", id=SECRET, metadata={"key": SECRET})
    await agent.prompt(f"!echo {SECRET}")
    await agent.prompt(f"typed {SECRET}")
    pi.set_label(pi.append_entry("mine", [SECRET]), SECRET)
    pi.set_session_name(SECRET)
    await pi.context.complete(SECRET, history=True)
    await agent.reopen()

    assert len(list((agent.home / "output").iterdir())) == 2
    assert SECRET not in repr(agent.requests) + on_disk(agent.home).decode()
    assert (agent.cwd / "real.txt").read_text() == f"{SECRET}\n"


async def test_S7_it_covers_older_history_and_forks_but_leaves_signed_blocks(agent):
    signed = lull.Thinking(f"signed {SECRET}", signature="c2lnbmF0dXJl")
    agent.model.script(Turn((signed, lull.Text(SECRET))), say("ok"))
    await agent.prompt(SECRET)
    agent.pi.register_redactor(lambda text: text.replace(SECRET, "***"))

    await when_idle(agent, lambda ctx: ctx.fork())
    await agent.prompt("again")

    assert agent.sent() == ["***", "***", "again"]
    assert agent.requests[-1].messages[1].content[0] == signed
    assert agent.stored().count(SECRET) == 1


async def test_S7_half_a_secret_is_not_kept_from_an_aborted_reply(agent):
    agent.pi.register_redactor(lambda text: text.replace(SECRET, "***"))
    agent.model.script(hang(f"it is {SECRET[:-1]}"))
    await agent.session.submit("go")
    await agent.seen("message_update")
    agent.session.abort()
    await agent.idle()

    assert "it is " in agent.stored()
    assert SECRET[:-1] not in agent.stored()


async def test_S7_a_failing_redactor_fails_closed(agent):
    def broken(text):
        if SECRET in text:
            raise ValueError(text)
        return text

    agent.pi.register_redactor(broken)
    write(agent.cwd / "notes.txt", SECRET)
    agent.model.script(call("read", path="notes.txt"), say("ok"))

    with pytest.raises(lull.AdmissionError, match="redactor of test failed"):
        await agent.session.submit(SECRET)
    await agent.prompt("go")
    assert agent.sent()[-1] == "[withheld: a redactor failed]"
    agent.pi.on("context", lambda event, ctx: event.system.append(SECRET))

    assert (await agent.prompt("again")).outcome == "error"
    assert len(agent.requests) == 2
    assert SECRET not in repr(agent.requests) + repr(agent.errors) + on_disk(agent.home).decode()


async def test_S2_a_filter_can_make_its_own_copy_of_the_metadata(agent):
    @agent.pi.on("synthetic")
    def annotate(event, ctx):
        own = copy.deepcopy(event.metadata)
        own["tags"].append("b")
        event.text = " ".join(own["tags"])

    await agent.pi.send_message("text", metadata={"tags": ["a"]})

    assert [(message.text, message.metadata) for message in agent.pi.pending_messages()] == [("a b", {"tags": ["a"]})]


@pytest.mark.parametrize("name", ["input", "synthetic"])
async def test_E3_a_filter_that_swallows_an_abort_has_passed_nothing(agent, name):
    gate = Gate()

    @agent.pi.on(name)
    async def slow(event, ctx):
        with contextlib.suppress(asyncio.CancelledError):
            await gate.wait()
            scrub(event, ctx)

    sending = asyncio.ensure_future((agent.session.submit if name == "input" else agent.pi.send_user_message)(SECRET))
    await gate.reached.wait()
    agent.session.abort()

    with pytest.raises(lull.AdmissionError):
        await sending
    assert SECRET.encode() not in on_disk(agent.home)
