"""Background commands."""

import asyncio

import pytest

from lull.testing import ScriptedDialogs, call, hang, open_agent, say
from support.outside import eventually, is_running

GATE = "until [ -e go ]; do sleep 0.01; done"


@pytest.fixture
async def agent():
    async with open_agent(discover_extensions=True) as agent:
        yield agent
    assert agent.errors == []


async def use(agent, tool, **args):
    agent.model.script(call(tool, **args), say("Ok."))
    await agent.prompt("go")
    return agent.requests[-1].messages[-1]


async def start_sleeper(agent):
    await use(agent, "bash_background", command="sleep 60 & echo $! > pid")
    return int(await eventually(lambda: (agent.cwd / "pid").exists() and (agent.cwd / "pid").read_text()))


async def test_the_model_is_told_of_the_end_and_reads_only_what_is_new(agent):
    started = await use(agent, "bash_background", command=f"echo one; {GATE}; echo two; exit 3")
    assert started.text.endswith("[background command 1: running]")

    agent.model.script(call("background_output", id=1), say("It failed."))
    (agent.cwd / "go").touch()
    await agent.seen("agent_end", 2)

    assert "has ended: exit 3" in agent.sent(2)[-1]
    assert agent.sent()[-1].endswith("two\n[background command 1: exit 3]")
    assert (started.text + agent.sent()[-1]).count("one") == 1


async def test_an_end_that_a_call_reports_is_not_told_twice(agent):
    await use(agent, "bash_background", command=f"{GATE}; echo done")
    agent.pi.on("tool_call", lambda *_: (agent.cwd / "go").touch())

    assert (await use(agent, "background_output", id=1, wait=60)).text == "done\n[background command 1: exit 0]"
    assert len(agent.requests) == 4
    assert not any("has ended" in text for text in agent.sent())


async def test_after_an_abort_the_end_waits_for_the_next_prompt(agent):
    agent.model.script(call("bash_background", command=GATE), hang(), say("Ok."))
    run = asyncio.create_task(agent.prompt("go"))
    await agent.model.asked(2)
    agent.pi.context.abort()
    await run
    (agent.cwd / "go").touch()
    await agent.seen("inbox_enqueued", 2)
    await agent.idle()
    assert len(agent.requests) == 2

    await agent.prompt("and?")
    assert any("has ended: exit 0" in text for text in agent.sent())


async def test_a_flood_is_bounded_and_kept_in_a_file(agent):
    await use(agent, "bash_background", command=f"{GATE}; seq 500000")
    agent.pi.on("tool_call", lambda *_: (agent.cwd / "go").touch())
    result = await use(agent, "background_output", id=1, wait=60)

    *_, last, where, _ = result.text.split("\n")
    assert len(result.text) < 13_000
    assert last == "500000"
    with open(where.removeprefix("[Full output: ").removesuffix("]")) as file:
        assert len(file.readlines()) == 500_000


async def test_the_model_can_stop_a_command_and_what_it_left_behind(agent):
    pid = await start_sleeper(agent)
    assert is_running(pid)

    assert (await use(agent, "background_stop", id=1)).text.endswith("[background command 1: stopped]")
    assert not is_running(pid)
    assert (await use(agent, "background_stop", id=2)).text == "there is no background command 2; there are 1"


async def test_a_start_can_wait_for_a_pattern(agent):
    started = await use(agent, "bash_background", command=f"sleep 0.4; echo ready; {GATE}", pattern="^ready")
    assert started.text == "[The pattern has appeared.]\nready\n[background command 1: running]"


async def test_an_end_after_an_undo_starts_no_run(agent):
    await use(agent, "bash_background", command=GATE)
    await use(agent, "write", path="a", content="x")
    await agent.prompt("/undo --yes")
    (agent.cwd / "go").touch()
    await eventually(lambda: any("has ended" in message.text for message in agent.session.pending_messages()))
    await agent.idle()
    assert len(agent.requests) == 4


async def test_the_user_can_list_and_stop_commands(agent):
    pid = await start_sleeper(agent)
    await agent.prompt("/background")
    assert agent.notices[-1] == "1 command\n 1  running  sleep 60 & echo $! > pid"

    await agent.prompt("/background stop 1")
    assert not is_running(pid)
    await use(agent, "ls")
    assert any("stopped by the user" in text for text in agent.sent())


@pytest.mark.parametrize("leave", ["/new", "/reload", "exit"])
async def test_commands_end_with_the_session_and_its_model_hears_of_that(agent, leave):
    pid, path = await start_sleeper(agent), agent.session.path
    await (agent.reopen() if leave == "exit" else agent.prompt(leave))

    assert not is_running(pid)
    assert any("was stopped" in notice for notice in agent.notices)
    await agent.reopen(session=path)
    await use(agent, "ls")
    assert sum("no longer running: 1 (sleep 60" in text for text in agent.sent()) == 1
    assert "background command 2" in (await use(agent, "bash_background", command=GATE)).text


async def test_starting_is_judged_by_the_rules_for_bash(tmp_path):
    (tmp_path / "home").mkdir()
    (tmp_path / "home/settings.toml").write_text('[extensions.permissions]\nallow = ["bash(echo *)"]\n')
    dialogs = ScriptedDialogs(False)
    async with open_agent(folder=tmp_path, discover_extensions=True, permissions="edits", dialogs=dialogs) as agent:
        assert (await use(agent, "bash_background", command="echo hi; touch x")).is_error
        agent.model.otherwise = say("Ok.")
        await use(agent, "bash_background", command="echo hi")

        assert [request.preview for request in dialogs.asked] == ["echo hi; touch x"]
        assert not (agent.cwd / "x").exists()
