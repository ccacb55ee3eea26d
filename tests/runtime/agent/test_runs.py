import asyncio

import pytest

import lull
from lull import Cost, ToolCall, Usage
from lull.testing import Turn, call, fail, hang, overloaded, say, together
from support.agents import Gate, on_disk, rows, turns, write


async def test_read_only_calls_run_together_and_changes_in_order(agent):
    log = []

    def tool(name, read_only):
        async def run(label: str) -> str:
            log.append(f"{label}(")
            await turns(20 if label in "ac" else 1)
            log.append(f"{label})")
            return label

        agent.pi.register_tool(run, name=name, read_only=read_only)

    tool("look", True)
    tool("change", False)
    names = zip(["look", "look", "change", "change", "look"], "abcde", strict=True)
    agent.model.script(together(*(call(name, label=label) for name, label in names)), say("ok"))
    await agent.prompt("go")

    assert "".join(log) == "a(b(b)a)c(c)d(d)e(e)"
    assert agent.sent()[-5:] == list("abcde")


async def test_an_abort_in_mid_batch_gives_every_call_one_result_on_disk(agent):
    calls = (
        call("ls"),
        call("bash", command="echo partial; sleep 99; touch late"),
        call("write", path="never", content=""),
    )
    agent.model.script(together(*calls), say("ok"))
    await agent.session.submit("go")
    await agent.seen("tool_execution_update")

    agent.session.abort()
    agent.session.abort()
    await agent.reopen()
    await agent.prompt("and now?")

    _, stopped, unreached = agent.sent()[2:5]
    assert "partial" in stopped
    assert "stopped before it finished" in stopped
    assert "was not run" in unreached
    assert agent.stored().count('"role":"toolResult"') == 3
    assert not list(agent.cwd.iterdir())


async def test_an_abort_from_a_gate_stops_the_call(agent):
    agent.pi.on("tool_call", lambda event, ctx: ctx.abort())
    agent.model.script(call("write", path="never", content=""))

    assert (await agent.prompt("go")).outcome == "aborted"
    assert not list(agent.cwd.iterdir())


async def test_steering_typed_during_a_call_joins_the_next_step(agent):
    gate = Gate().as_tool(agent.pi)
    agent.model.script(call("wait"), say("a"), say("b"))
    await agent.session.submit("go")
    await gate.reached.wait()
    await agent.session.submit("later", deliver_as="follow_up")
    await agent.session.submit("instead")
    assert agent.session.status() == ["running wait", "2 queued messages"]

    gate.open()
    await agent.idle()

    assert agent.sent(1)[-2:] == ["waited", "instead"]
    assert agent.sent(2)[-2:] == ["a", "later"]


async def test_a_retry_is_visible_and_does_not_repeat_the_text(agent):
    agent.model.script(together(say("half an"), overloaded()), say("whole"), say("ok"))

    await agent.prompt("go")
    await agent.prompt("next")

    assert agent.sent() == ["go", "whole", "next"]
    assert "half an" not in agent.stored()
    assert (await agent.seen("retry")).error == "the server is overloaded"


async def test_a_retry_waits_as_long_as_it_is_told_and_can_be_aborted(agent):
    agent.model.script(overloaded(retry_after=200))
    await agent.session.submit("go")
    await agent.seen("retry")
    assert agent.session.status() == ["waiting 3 min 20 s for retry 1 of 5"]

    agent.session.abort()
    await agent.idle()

    assert agent.session.outcome == "aborted"
    assert len(agent.requests) == 1


@pytest.mark.parametrize(
    ("turn", "requests", "told"),
    [
        (overloaded(), 6, "overloaded"),
        (fail("bad key"), 1, "bad key"),
        (overloaded(retry_after=86400), 1, "24 h 0 min"),
        (overloaded(retry_after=float("inf")), 1, "an unlimited time"),
    ],
)
async def test_what_waiting_cannot_mend_ends_the_run_and_is_never_replayed(agent, turn, requests, told):
    agent.model.script(*[together(say("half"), turn)] * requests, say("ok"))

    result = await agent.prompt("go")
    await agent.prompt("again")

    assert result.outcome == "error"
    assert told in result.error
    assert told in agent.stored()
    assert agent.sent() == ["go", "again"]
    assert len(agent.requests) == requests + 1


@pytest.mark.parametrize(
    "turn",
    [
        Turn(call("write", path="x", content="cut").blocks, stop_reason="length"),
        Turn((ToolCall("", "write", {"path": "x", "content": ""}, malformed="its arguments are not JSON"),)),
    ],
)
async def test_a_call_that_was_cut_off_is_answered_and_never_run(agent, turn):
    agent.model.script(turn, say("ok"))
    await agent.prompt("go")

    assert "was not run" in agent.sent()[-1]
    assert not list(agent.cwd.iterdir())


async def test_a_loop_is_warned_and_then_stopped(agent):
    agent.model.otherwise = call("ls")

    result = await agent.prompt("go")

    assert "same result 10 times" in agent.sent(10)[-1]
    assert len(agent.requests) == 20
    assert "20 times" in result.error


async def test_max_cost_stops_before_the_next_request(start):
    agent = await start(max_cost=1)
    agent.model.otherwise = Turn(call("ls").blocks, usage=Usage(10, 10, cost=Cost(total=0.4)))

    assert (await agent.prompt("go")).outcome == "cost_limit"
    assert (await agent.prompt("more")).outcome == "cost_limit"
    assert len(agent.requests) == 3


async def test_an_unknown_price_shows_as_unknown_and_cannot_pass_a_cost_limit(start):
    agent = await start(max_cost=1)
    agent.model.otherwise = Turn(call("ls").blocks, usage=Usage(10, 10))

    assert "price of scripted/model is unknown" in (await agent.prompt("go")).error
    await agent.reopen()
    assert "Cost      unknown" in (await agent.prompt("/session")).text
    assert len(agent.requests) == 1


async def test_a_cost_limit_that_cannot_be_kept_is_mentioned_after_a_single_step_too(start):
    agent = await start(max_cost=1)
    agent.model.script(say("ok", usage=Usage(10, 10)))

    assert (await agent.prompt("go")).outcome == "done"
    assert "--max-cost cannot be kept" in agent.notices[0]


async def test_every_run_has_the_same_prefix_with_the_instructions_from_the_root_down(start, tmp_path):
    (tmp_path / ".git").mkdir()
    write(tmp_path / "home/AGENTS.md", "mine")
    write(tmp_path / "CLAUDE.md", "the root's")
    write(tmp_path / "project/AGENTS.md", "the folder's")
    agent = await start()
    agent.model.otherwise = say("ok")

    await agent.prompt("typed")
    await agent.reopen()
    await agent.pi.send_user_message("sent")
    await agent.idle()

    first, second = agent.requests
    assert [part.rpartition("\n")[2] for part in first.system[-3:]] == ["mine", "the root's", "the folder's"]
    assert (first.system, first.tools, first.cache_key) == (second.system, second.tools, second.cache_key)


async def test_a_shell_command_is_shown_to_the_model_unless_it_is_private(agent):
    agent.model.script(say("ok"))

    assert (await agent.prompt("!echo told; exit 3")).error == "the command exited with status 3"
    await agent.prompt("!!echo untold")
    await agent.prompt("go")

    assert len(agent.sent()) == 2
    assert "status 3" in agent.sent()[0]
    assert "untold" in agent.stored()


async def test_an_aborted_shell_command_keeps_its_output(agent):
    running = asyncio.create_task(agent.prompt("!echo so far; sleep 99"))
    await agent.seen("tool_execution_update")
    agent.session.abort()
    await running

    assert rows(agent)[-1]["message"].items() >= {"output": "so far\n", "cancelled": True}.items()


async def test_a_providers_key_never_reaches_a_file_or_the_model(start, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", key := "sk-ant-0123456789abcdef")
    agent = await start()
    agent.model.script(call("bash", command="yes $ANTHROPIC_API_KEY | head -n 9000"), fail(f"{key} is wrong"))

    result = await agent.prompt(f"my key is {key}")

    assert "[redacted key]" in agent.sent()[-1]
    assert key not in on_disk(agent.home).decode() + repr(agent.requests) + result.error


async def test_tools_can_be_limited_and_no_extension_widens_that(start):
    agent = await start(tools=["read", "ls", "late_*"])
    agent.pi.set_active_tools(["read", "bash"])
    agent.pi.register_tool(lambda: "", name="late_one")
    agent.model.script(hang())
    await agent.session.submit("go")

    assert [tool.name for tool in (await agent.model.asked()).tools] == ["read", "late_one"]
    with pytest.raises(lull.SetupError, match='did you mean "grep"'):
        await start(tools=["grp"])
