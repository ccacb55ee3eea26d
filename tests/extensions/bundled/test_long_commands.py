"""A command that runs long moves to the background, where the model can wait for what it prints."""

import asyncio

import pytest

from lull import Context, ToolResult
from lull.testing import call, open_agent, say
from support.agents import write
from support.outside import eventually, is_running

GATE = "until [ -e go ]; do sleep 0.01; done"


@pytest.fixture
async def agent():
    async with open_agent(discover_extensions=True) as agent:
        agent.model.otherwise = say("Ok.")
        yield agent
    assert agent.errors == []


async def start(agent, **args):
    agent.model.script(call("bash", **args))
    run = asyncio.create_task(agent.prompt("go"))
    await agent.seen("tool_execution_update")
    return run


async def test_a_moved_command_runs_on_and_its_end_is_told_with_its_last_lines(agent):
    run = await start(agent, command=f"echo one; {GATE}; seq 100; exit 3")
    await agent.session.submit("/background move")
    await run
    assert agent.sent()[-1] == "one\n\n[Still running, as background command 1: the user moved it there.]"

    (agent.cwd / "go").touch()
    await agent.seen("agent_end", 2)
    assert "has ended: exit 3" in agent.sent()[-1]
    assert agent.sent()[-1].partition("lines:")[2].split() == ["```", *map(str, range(81, 101)), "```"]


@pytest.mark.parametrize("command", ["/background stop 1", "/new"])
async def test_a_moved_command_can_be_ended(agent, command):
    run = await start(agent, command="echo $$; sleep 60")
    await agent.session.submit("/background move")
    await run
    pid = int(agent.sent()[-1].split()[0])
    assert is_running(pid)
    await agent.prompt(command)
    await eventually(lambda: not is_running(pid))


@pytest.mark.parametrize(
    ("move_after", "args", "moves"), [(0.1, {}, True), (0, {"timeout": 60}, False), (120, {}, False)]
)
async def test_steering_moves_a_long_command_that_has_no_timeout(agent, move_after, args, moves):
    write(agent.home / "settings.toml", f"[extensions.background]\nmove_after = {move_after}\n")
    await agent.prompt("/reload")
    run = await start(agent, command=f"echo one; {GATE}; sleep 0.3", **args)
    await agent.session.submit("stop that", deliver_as="steer")
    if not moves:
        (agent.cwd / "go").touch()
    await run
    result, steering = agent.sent()[-2:]
    assert ("Still running" in result, steering) == (moves, "stop that")


async def test_a_server_in_the_foreground_does_not_hold_up_an_unattended_run_for_good(agent):
    write(agent.home / "settings.toml", "[extensions.background]\nstuck_after = 0.1\n")
    await agent.prompt("/reload")
    agent.model.script(call("bash", command="sleep 0.5; echo over", timeout=60), call("bash", command=GATE))
    await agent.prompt("go")
    assert agent.sent()[-3] == "over"
    assert "Still running, as background command 1: it has not ended" in agent.sent()[-1]


async def test_a_command_that_an_extension_waits_for_is_never_moved(agent):
    write(agent.home / "settings.toml", "[extensions.background]\nstuck_after = 0.01\n")
    await agent.prompt("/reload")

    @agent.pi.register_tool
    async def run_tests(ctx: Context) -> ToolResult:
        """Run the tests."""
        return await ctx.call_tool("bash", {"command": "sleep 0.6; exit 1"})

    agent.model.script(call("run_tests"))
    await agent.prompt("go")
    assert "[exit 1]" in agent.sent()[-1]


async def test_the_model_can_wait_for_a_pattern_once_for_each_time_that_it_is_printed(agent):
    agent.model.script(
        call("bash_background", command=f"echo starting; {GATE}; echo 'ready (port 81'; sleep 60"),
        call("background_output", id=1, pattern="^start"),
        call("bash", command="touch go"),
        call("background_output", id=1, pattern="ready (port"),
        call("background_output", id=1, pattern="ready", wait=0.05),
    )
    await agent.prompt("go")
    assert agent.sent(2)[-1].startswith("[The pattern has appeared.]")
    assert agent.sent(4)[-1] == "[The pattern has appeared.]\nready (port 81\n[background command 1: running]"
    assert agent.sent(5)[-1].startswith("[The pattern has not appeared.]")
    assert agent.pi.tool("background_output").subject({"id": 1, "wait": 12}).startswith("background command 1 (echo")
