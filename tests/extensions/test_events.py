import asyncio
import json

import pytest

import lull
from lull.testing import call, fail, hang, overloaded, say, together
from lull_runtime.events import EVENTS
from support import servers
from support.agents import turns, types, when_idle


async def test_E1_every_declared_event_is_emitted_and_every_emitted_one_is_declared(start):
    heard = {}

    def everything(pi):
        for name in EVENTS:
            pi.on(name, lambda event, ctx: heard.update({event.type: type(event)}))

    agent = await start(everything, heartbeat=0.01)
    beat = asyncio.Event()
    agent.pi.on("heartbeat", lambda *_: beat.set())
    agent.pi.run_when_idle(lambda ctx: 1 / 0)
    agent.model.script(overloaded(), call("bash", command="echo hi"))
    agent.model.otherwise = say("ok")
    await agent.pi.send_message("note")
    agent.pi.append_entry("mark")
    for text in ("go", "!true", "/thinking low", "/compact", "/clone"):
        await agent.prompt(text)
    await agent.prompt(f"/tree {agent.session.branch()[0].id}")
    await agent.prompt("/new")
    await beat.wait()

    assert heard == EVENTS
    assert {event.type for event in agent.events} == {
        name for name, kind in EVENTS.items() if kind.category == "notice"
    }
    assert all(getattr(lull, kind.__name__) is kind for kind in EVENTS.values())


async def test_handlers_are_awaited_in_load_order(start):
    order = []

    async def slow(event, ctx):
        await turns()
        order.append("first")

    agent = await start(("first", lambda pi: pi.on("turn_start", slow)))

    @agent.pi.on("turn_start")
    def second(event, ctx):
        order.append(("second", len(agent.requests)))

    agent.model.script(say("ok"))
    await agent.prompt("go")

    assert order == ["first", ("second", 0)]


async def test_E2_a_handler_changes_the_event_in_place(agent):
    agent.pi.on("tool_call", lambda event, ctx: event.args.update(path="changed.txt"))
    agent.pi.on("tool_result", lambda event, ctx: setattr(event, "is_error", True))
    agent.model.script(call("write", path="asked.txt", content="x"), say("ok"))

    await agent.prompt("go")

    assert [path.name for path in agent.cwd.iterdir()] == ["changed.txt"]
    assert agent.requests[1].messages[-1].is_error


@pytest.mark.parametrize(
    ("handler", "told"),
    [
        (lambda event, ctx: {"block": True}, "returned dict"),
        (lambda event, ctx: False, "returned bool"),
        (lambda event, ctx: setattr(event, "blocked", True), 'no field "blocked"'),
        (lambda event, ctx: setattr(event, "block", True), 'no field "block"'),
        (lambda event, ctx: setattr(event, "name", "ls"), "read-only"),
        (lambda event, ctx: setattr(event, "args", None), "cannot be NoneType"),
        (lambda event, ctx: 1 / 0, "ZeroDivisionError"),
    ],
)
async def test_E2_E3_a_gate_whose_decision_is_unclear_closes(agent, handler, told):
    agent.pi.on("tool_call", handler)
    agent.model.script(call("write", path="x", content="x"), say("ok"))

    await agent.prompt("go")

    assert told in agent.errors[0]
    assert not (agent.cwd / "x").exists()
    assert "was not run" in agent.sent()[-1]


async def test_E3_input_and_tool_result_fail_closed_and_the_other_call_finishes(agent):
    agent.pi.on("input", lambda event, ctx: None if event.text == "go" else 1 / 0)
    agent.pi.on("tool_result", lambda event, ctx: int(event.text) if event.name == "leak" else None)
    agent.pi.register_tool(lambda: "raw output", name="leak")
    agent.model.script(together(call("leak"), call("write", path="x", content="x")), say("ok"))

    with pytest.raises(lull.AdmissionError):
        await agent.session.submit("raw prompt")
    await agent.prompt("go")

    assert "raw " not in agent.stored() + repr(agent.requests)
    assert "withheld" in agent.sent()[-2]
    assert (agent.cwd / "x").exists()


@pytest.mark.parametrize(
    "name", ["context", "before_agent_start", "before_provider_request", "turn_end", "extension_error"]
)
async def test_E3_other_errors_are_reported_and_the_run_goes_on(agent, name):
    agent.pi.on(name, lambda *_: 1 / 0)
    agent.pi.on("agent_start", lambda *_: 1 / 0)
    agent.model.script(say("ok"))

    assert (await agent.prompt("go")).text == "ok"
    assert sorted(event.during for event in agent.events if event.type == "extension_error") == sorted(
        ["agent_start", name]
    )


async def test_E4_context_changes_hold_for_one_request(agent):
    def change(event, ctx):
        event.system.append("extra")
        event.messages[0] = lull.UserMessage(content="replaced")
        event.messages.append(lull.UserMessage(content="added"))
        event.tools["read"].schema.setdefault("examples", []).append("x")
        del event.tools["write"]

    agent.pi.on("context", change)
    agent.model.script(call("write", path="x", content="x"), say("ok"))
    await agent.prompt("go")

    request = agent.requests[1]
    assert agent.sent() == ["replaced", "", 'There is no tool "write".', "added"]
    assert request.system.count("extra") == 1
    assert request.tools[0].schema["examples"] == ["x"]
    assert not (agent.cwd / "x").exists()
    assert "replaced" not in agent.stored()
    assert "added" not in agent.stored()
    with pytest.raises(AttributeError):
        request.messages[0].content = "changed"


async def test_E4_what_a_context_handler_leaves_is_checked_and_paired(agent):
    agent.pi.on("context", lambda event, ctx: event.messages.append({"role": "user"}))
    agent.pi.on("context", lambda event, ctx: event.messages.insert(2, lull.UserMessage("in the gap")))
    agent.model.script(call("ls"), say("ok"))

    await agent.prompt("go")

    assert [message.role for message in agent.requests[1].messages] == ["user", "assistant", "toolResult", "user"]
    assert "its changes were undone" in agent.errors[0]


async def test_before_agent_start_shows_the_messages_and_adds_around_them(agent):
    def around(event, ctx):
        event.prepend(f"about to deliver {[message.text for message in event.messages]}")
        event.append("after")

    agent.pi.on("before_agent_start", around)
    agent.model.script(say("ok"))
    await agent.pi.send_message("note")
    await agent.prompt("go")

    assert agent.sent() == ["about to deliver ['note', 'go']", "note", "go", "after"]


@pytest.mark.process
async def test_before_provider_request_changes_what_is_on_the_wire(server, project):
    def setup(pi):
        pi.on("before_provider_request", lambda event, ctx: setattr(event, "payload", event.payload | {"seed": 7}))
        pi.on("before_provider_request", lambda event, ctx: event.headers.update({"x-team": "blue"}))

    async with lull.open_session(base_url=server.url, model="fake", extensions=[setup]) as session:
        await session.prompt("go")

    assert json.loads(server.requests[0].raw)["seed"] == 7
    assert server.requests[0].headers["x-team"] == "blue"


@pytest.mark.process
async def test_after_provider_response_has_what_the_server_sent_in_a_refusal_too(server, project):
    heard = []
    server.script(servers.fail(400, "no such thing", headers={"x-request-id": "7"}), servers.say("Hello"))

    def setup(pi):
        pi.on("after_provider_response", lambda event, ctx: heard.append(event))

    async with lull.open_session(base_url=server.url, model="fake", extensions=[setup]) as session:
        await session.prompt("go")
        await session.prompt("again")

    refusal, reply = heard
    assert (refusal.status, refusal.headers["x-request-id"], reply.status) == (400, "7", 200)
    assert "no such thing" in refusal.body
    assert reply.body.startswith("data: ")
    assert "Hello" in reply.body


async def test_E5_a_subscription_starts_at_the_call_and_goes_on_across_sessions(agent):
    agent.model.otherwise = say("ok")
    await agent.prompt("unheard")
    some, everything = agent.pi.subscribe("agent_end", "session_start"), agent.pi.subscribe()

    for text in ("one", "/new", "two", "/reload"):
        await agent.prompt(text)

    assert [event.type async for event in some] == ["agent_end", "session_start", "agent_end"]
    assert (await anext(everything)).type == "inbox_enqueued"


@pytest.mark.parametrize(
    ("name", "told"), [("agent_ended", "did you mean"), (print, "async for"), ("tool_call", "pi.on")]
)
async def test_E5_a_wrong_subscription_raises_at_once(agent, name, told):
    with pytest.raises(lull.RegistrationError, match=told):
        agent.pi.subscribe(name)


async def test_E5_a_reader_that_falls_far_behind_gets_an_error_not_a_gap(agent):
    behind, read = agent.pi.subscribe("notification"), []
    for number in range(10_005):
        agent.pi.context.ui.notify(str(number))

    with pytest.raises(lull.LullError, match="behind"):
        async for event in behind:
            read.append(int(event.text))
    assert read == list(range(10_000))


async def test_E6_agent_end_is_per_run_and_agent_settled_comes_once_before_callbacks(agent):
    agent.model.script(overloaded(), call("ls"), say("a"), fail(), hang())
    await agent.session.submit("one")
    await agent.session.submit("two", deliver_as="follow_up")
    seen = await when_idle(agent, lambda ctx: types(agent, "agent_end", "agent_settled"))
    await agent.session.submit("three")
    await agent.model.asked(5)
    agent.session.abort()
    await agent.idle()

    assert seen == ["agent_end", "agent_end", "agent_settled"]
    assert [event.outcome for event in agent.events if event.type == "agent_settled"] == ["error", "aborted"]


async def test_a_run_that_a_settled_handler_starts_waits_for_the_other_handlers(agent):
    order = []
    agent.pi.on("agent_settled", lambda *_: agent.pi.send_message("again", id="once", deliver_as="follow_up"))

    async def slow(event, ctx):
        await turns()
        order.append(len(agent.requests))

    agent.pi.on("agent_settled", slow)
    agent.model.otherwise = say("ok")
    await agent.prompt("go")

    assert order == [1, 2]


async def test_E4_the_arguments_of_a_call_in_the_history_cannot_be_changed_in_place(agent):
    @agent.pi.on("context")
    def meddle(event, ctx):
        for made in [made for message in event.messages for made in getattr(message, "calls", ())]:
            made.arguments["path"] += "/changed"

    agent.model.script(call("ls", path="."), say("ok"))
    await agent.prompt("go")

    assert agent.requests[1].messages[1].calls[0].arguments == {"path": "."}
    assert "read-only" in agent.errors[0]


async def test_E5_what_is_announced_last_reaches_subscribers_and_channels(start):
    read, heard = [], []

    def setup(pi):
        async def reader(events):
            async for event in events:
                read.append(event.reason)

        @pi.on("session_shutdown")
        def farewell(event, ctx):
            pi.events.emit("leaving", event.reason)

        pi.spawn(reader(pi.subscribe("session_shutdown")))
        pi.events.on("leaving", heard.append)

    agent = await start(setup)
    await agent.prompt("/new")
    await agent.prompt("/reload")
    await agent.session.close()

    assert read == heard == ["new", "reload", "exit"]
