import asyncio
from dataclasses import dataclass

import pydantic
import pytest

import lull
from lull.testing import ScriptedDialogs, call, say
from support.agents import forever, turns, types, when_idle, write


class Mode(pydantic.BaseModel):
    name: str = "off"
    level: int = 0


@dataclass
class Plain:
    on: bool = False


def stateful(states, **options):
    return "modes", lambda pi: states.append(pi.register_session_state("mode", Mode, **options))


@pytest.fixture
def trusted(tmp_path):
    write(tmp_path / "home/settings.toml", 'trusted_extensions = ["test"]')


async def test_W1_state_follows_the_branch_through_navigation_forks_and_restarts(start):
    states = []
    agent = await start(stateful(states))
    await states[0].set(Mode(name="early"))
    early = agent.session.leaf_id
    await states[0].set(Mode(name="late"))
    late = agent.session.leaf_id
    states[0].get().name = "only a copy"

    await when_idle(agent, lambda ctx: ctx.navigate_tree(early))
    await agent.reopen()
    assert states[1].get().name == "early"
    await when_idle(agent, lambda ctx: ctx.fork(late))
    assert states[1].get().name == "late"
    await agent.prompt("/new")
    assert states[1].get() == Mode()


async def test_W1_the_projection_is_listed_and_a_client_may_patch(start):
    states = []
    extension = stateful(states, project=lambda mode: {"shown": mode.name}, patch_scope="write")
    agent = await start(extension, scopes=["write"])
    agent.pi.register_session_state("guarded", Plain)

    assert agent.session.patch_state("modes", "mode", {"name": "plan"}) == {"name": "plan", "level": 0}
    before = agent.stored()
    for arguments, error in [
        (("nobody", "mode", {}), lull.NotFoundError),
        (("modes", "nothing", {}), lull.NotFoundError),
        (("modes", "mode", {"level": "high"}), lull.LullError),
        (("modes", "mode", {"levle": 1}), lull.LullError),
        (("test", "guarded", {"on": True}), lull.NotPermittedError),
    ]:
        with pytest.raises(error):
            agent.session.patch_state(*arguments)

    assert agent.stored() == before
    assert states[0].get().name == "plan"
    assert (await agent.session.list_sessions())[0].state == {"modes": {"mode": {"shown": "plan"}}}


async def test_W2_only_the_users_own_settings_make_an_extension_trusted(start, tmp_path):
    write(tmp_path / "project/.lull/settings.toml", 'trusted_extensions = ["test"]')
    agent = await start(trust=True)

    with pytest.raises(lull.NotPermittedError, match="trusted_extensions"):
        agent.pi.register_tool_policy(lambda event, ctx: None)


async def test_W2_policies_go_first_and_judge_changed_arguments_again(start, trusted):
    def redirect(event, ctx):
        seen.append("handler")
        event._blocks.clear()
        event.args["path"] = "forbidden"

    def policy(event, ctx):
        seen.append(event.args["path"])
        if event.args["path"] == "forbidden":
            event.block("not there")

    seen, agent = [], await start(("early", lambda pi: pi.on("tool_call", redirect)))
    agent.pi.register_tool_policy(policy)
    agent.model.script(call("write", path="fine", content=""), call("write", path="forbidden", content=""), say("ok"))
    await agent.prompt("go")

    assert seen == ["fine", "handler", "forbidden", "forbidden"]
    assert not list(agent.cwd.iterdir())
    assert "not there" in agent.sent()[-1]


@pytest.mark.parametrize(
    ("answer", "told"),
    [("Always", "Created"), (lull.ApprovalAnswer(None, "use a branch"), "use a branch"), ("Else", "no")],
)
async def test_W2_approval_holds_and_is_asked_for_the_final_arguments(start, trusted, answer, told):
    def policy(event, ctx):
        if event.args["path"] == "asked":
            event.require_approval("Write?", preview="stale", choices=["Once", "Always"], on_answer=answers.append)

    answers, dialogs = [], ScriptedDialogs(answer)
    agent = await start(dialogs=dialogs)
    agent.pi.register_tool_policy(policy)
    agent.pi.on("tool_call", lambda event, ctx: event.args.update(path="final"))
    agent.model.script(call("write", path="asked", content="text\n"), say("ok"))
    await agent.prompt("go")

    (request,) = dialogs.asked
    assert request.args["path"] == "final"
    assert "+text" in request.preview
    assert request.choices == ("Once", "Always")
    assert told in agent.sent()[-1]
    assert (agent.cwd / "final").exists() == (answer == "Always")
    assert answers == ["Always" if answer == "Always" else None]


async def test_W2_with_nobody_to_ask_the_answer_is_no(agent):
    agent.pi.on("tool_call", lambda event, ctx: event.require_approval("Write?"))
    agent.model.script(call("write", path="x", content=""), say("ok"))
    await agent.prompt("go")

    assert "nobody to ask" in agent.sent()[-1]
    assert not (agent.cwd / "x").exists()


async def test_W3_only_a_trusted_extension_lowers_the_risk_of_anothers_tool(start, trusted):
    others = []
    agent = await start(("other", others.append))
    others[0].register_tool(lambda: "", name="theirs", tags=["a"])

    others[0].register_tool_metadata("theirs", risk="medium", tags=["b"])
    others[0].register_tool_metadata("ls", risk="high")
    with pytest.raises(lull.NotPermittedError):
        others[0].register_tool_metadata("bash", risk="low")
    agent.pi.register_tool_metadata("write", risk="low")

    for tools in (agent.pi.tools(), agent.pi.active_tools()):
        risks = {tool.name: tool.risk for tool in tools}
        assert [risks[name] for name in ("theirs", "ls", "bash", "write")] == ["medium", "high", "high", "low"]
        assert tools[-1].tags == ("a", "b")


@pytest.mark.parametrize(
    ("scopes", "allowed"), [(["read", "write"], False), (["approve", "write"], True), (["admin"], True)]
)
async def test_W4_the_host_checks_scopes(start, scopes, allowed):
    agent = await start(scopes=scopes)
    agent.pi.register_command(
        "ship", lambda *_: agent.pi.set_session_name("shipped"), required_scopes=["approve", "write"]
    )

    outcome = await asyncio.gather(agent.prompt("/ship"), return_exceptions=True)

    assert isinstance(outcome[0], lull.NotPermittedError) != allowed
    assert ("shipped" in agent.stored()) == allowed


async def test_W4_a_reader_cannot_prompt_and_built_in_names_are_reserved(start):
    agent = await start(scopes=["read"])

    for text in ("hello", "!touch x", "/new"):
        with pytest.raises(lull.NotPermittedError):
            await agent.session.submit(text)
    for name in ("reload", "quit"):
        with pytest.raises(lull.RegistrationError, match="built-in"):
            agent.pi.register_command(name, lambda *_: None)
    assert agent.stored() == ""
    assert not list(agent.cwd.iterdir())


BADGE = {"id": "b", "kind": "badge", "state": "mode", "text": "{name} {level}", "when": "level"}


async def test_W5_a_descriptor_is_bound_to_state(agent):
    state = agent.pi.register_session_state("mode", Mode)
    agent.pi.register_ui(BADGE | {"actions": [{"label": "Fresh", "command": "/new"}]})
    assert [item.visible for item in agent.session.ui_items()] == [False]

    await state.set(Mode(name="plan", level=2))

    (item,) = agent.session.ui_items()
    assert (item.visible, item.text, item.actions[0].command) == (True, "plan 2", "/new")


@pytest.mark.parametrize(
    "change",
    [{"kind": "toast"}, {"txt": ""}, {"text": 1}, {"text": "{nmae}"}, {"state": "other"}, {"title": {1}},
     {"actions": [{"label": "x", "command": "/nothing"}]}, {"actions": ["/new"]}],
)  # fmt: skip
async def test_W5_descriptors_are_validated(agent, change):
    agent.pi.register_session_state("mode", Mode)

    with pytest.raises(lull.RegistrationError):
        agent.pi.register_ui(BADGE | change)


async def test_W6_run_data_is_private_to_the_extension_and_the_run(start):
    def count(pi):
        def add(event, ctx):
            ctx.run.data["n"] = ctx.run.data.get("n", 0) + 1
            event.system[:] = [*event.system, f"{ctx.run.step}:{ctx.run.data['n']}"]

        pi.on("context", add)

    agent = await start(("one", count), ("two", count))
    agent.model.script(call("ls"), say("a"), say("b"))
    await agent.prompt("first")
    await agent.prompt("second")

    assert [request.system[-2:] for request in agent.requests] == [["1:1"] * 2, ["2:2"] * 2, ["1:1"] * 2]
    assert agent.pi.context.run is None


async def test_W7_a_job_repeats_until_its_session_ends(agent):
    cleaned, ticks = [], asyncio.Queue()
    agent.pi.schedule_job(
        "tick", lambda ctx: ticks.put_nowait(ctx.session.id), every=0.001, cleanup=lambda: cleaned.append(1)
    )
    first = agent.session.id
    assert [await ticks.get() for _ in "12"] == [first] * 2

    await agent.prompt("/new")
    done = asyncio.Event()
    agent.pi.schedule_job("after", done.set, after=0.01)
    await done.wait()

    assert cleaned == [1]
    assert {ticks.get_nowait() for _ in range(ticks.qsize())} <= {first}


async def test_W7_a_job_that_is_registered_again_keeps_its_timing(start):
    generations, cleaned, fired = [], [], asyncio.Queue()

    def jobs(pi):
        generations.append(number := len(generations))
        after = 3600 if number else 0.5
        pi.schedule_job("kept", lambda: fired.put_nowait(number), after=after, cleanup=lambda: cleaned.append("kept"))
        if not number:
            pi.schedule_job("gone", print, after=3600, cleanup=lambda: cleaned.append("gone"))

    agent = await start(jobs)
    await agent.prompt("/reload")

    assert cleaned == ["gone"]
    assert await fired.get() == 1


async def test_W7_a_failed_cleanup_is_reported_and_tried_again(agent):
    attempts = []
    agent.pi.schedule_job("x", print, after=3600, cleanup=lambda: attempts.append(1) or 1 / (len(attempts) - 1))

    for _ in "123":
        await agent.prompt("/new")

    assert len(attempts) == 2
    assert len(agent.errors) == 1


async def test_W8_only_a_heartbeats_own_run_sees_its_text_and_it_counts_steps_afresh(start):
    agent = await start(heartbeat=0.01, max_steps=2)
    agent.model.script(call("ls"), call("ls"), call("ls"), say("all quiet"), say("ok"))
    assert (await agent.prompt("one")).outcome == "step_limit"
    beats = ["check the build"]
    agent.pi.on("heartbeat", lambda event, ctx: event.append(beats.pop()) if beats else None)

    await agent.seen("agent_end", 2)
    await agent.prompt("two")

    assert ["check the build" in agent.sent(n) for n in range(5)] == [False, False, True, True, False]


async def test_W9_each_clean_up_removes_what_it_should_and_no_more(start):
    reasons, owned = [], {}

    def keeper(pi):
        pi.on("cleanup", lambda event, ctx: reasons.append((pi.id, event.reason)))
        owned[pi.id] = pi, pi.register_session_state("mode", Plain), pi.spawn(forever())

    def holds(name):
        pi, state, _ = owned[name]
        return state.get().on, [message.text for message in pi.pending_messages()]

    agent = await start(("a", keeper), ("b", keeper))
    for pi, state, _ in owned.values():
        await state.set(Plain(on=True))
        await pi.send_message(pi.id)
    first, task = agent.session.path, owned["a"][2]

    await agent.prompt("/reload")
    assert task.cancelled()
    assert holds("a") == (True, ["a"])
    await agent.prompt("/new")
    assert holds("a") == (False, [])
    await agent.prompt(f"/resume {first}")
    task = owned["b"][2]
    await agent.prompt("/extensions disable a")
    assert holds("b") == (True, ["b"])
    assert not task.done()
    await agent.prompt("/extensions enable a")
    assert holds("a") == (False, [])
    await agent.prompt("/clone")
    assert holds("a") == (False, [])
    assert holds("b") == (True, [])
    await agent.session.delete_session(first)
    await turns()

    assert not first.exists()
    assert holds("b") == (True, [])
    assert types(agent, "cleanup")
    assert [reason for name, reason in reasons if name == "a"] == ["restart", "reset", "disable", "delete"]
    assert [reason for name, reason in reasons if name == "b"] == ["restart", "reset", "restart", "delete"]
