import os
import subprocess
from dataclasses import replace

import pytest

import lull
from lull.testing import call, open_agent, say
from lull_runtime.system import confinement, kill_watcher
from lull_runtime.system.command_runner import CommandRunner


def lingering(lifeline):
    return f"exec 3>{lifeline.path}; sleep 40 &"


async def test_the_models_background_process_ends_with_the_session(lifeline):
    async with open_agent() as agent:
        agent.model.script(call("bash", command=lingering(lifeline)), say("Started."))
        await agent.prompt("go")
        assert not lifeline.is_released()
    assert lifeline.is_released()


async def test_the_users_background_process_ends_with_the_session(lifeline):
    async with open_agent() as agent:
        await agent.prompt(f"!{lingering(lifeline)}")
        assert not lifeline.is_released()
    assert lifeline.is_released()


async def test_an_extensions_background_process_ends_with_its_own_session_only(lifeline):
    apis = []

    def setup(pi):
        apis.append(pi)

    async with open_agent(setup):
        await apis[0].exec(lingering(lifeline))
        async with open_agent(setup):
            await apis[1].exec("true")
        assert not lifeline.is_released()
    assert lifeline.is_released()


async def test_a_subagents_background_process_ends_with_the_subagent(lifeline):
    released = []

    def setup(pi):
        async def delegate(args, ctx):
            async with ctx.child_session() as child:
                await child.prompt("start it")
                released.append(lifeline.is_released())
            released.append(lifeline.is_released())

        pi.register_command("delegate", delegate)

    async with open_agent(setup) as agent:
        agent.model.script(call("bash", command=lingering(lifeline)), say("Started."))
        await agent.prompt("/delegate")
        assert released == [False, True]


async def test_a_wrapper_changes_how_a_command_starts_and_adds_a_note(tmp_path):
    async def wrapper(launch, run):
        changed = replace(
            launch, argv=("env", "A=argv", *launch.argv), env={**launch.env, "B": "env"}, cwd=launch.cwd / "inner"
        )
        done = await run(changed)
        return done.with_note(f"asked for by the {launch.origin}")

    (tmp_path / "inner").mkdir()
    runner = CommandRunner(tmp_path, tmp_path / "output", str)
    runner.wrapper = wrapper
    done = await runner.run('echo $A $B "${PWD##*/}"', origin="model")
    await runner.close()
    assert done.output == "argv env inner\n\n[asked for by the model]"


async def test_a_closed_runner_starts_nothing(tmp_path):
    runner = CommandRunner(tmp_path, tmp_path / "output", str)
    await runner.close()
    with pytest.raises(lull.ToolError, match="closed"):
        await runner.run("touch x")
    assert not (tmp_path / "x").exists()


async def test_a_confined_command_that_no_sandbox_takes_is_not_started(tmp_path):
    runner = CommandRunner(tmp_path, tmp_path / "output", str)
    token = confinement.CURRENT.set(lull.Confinement())
    with pytest.raises(lull.ToolError, match="only run in a sandbox"):
        await runner.run("touch x")
    confinement.CURRENT.reset(token)
    assert not (tmp_path / "x").exists()


def test_the_kill_watcher_waits_for_lulls_end_even_where_the_shell_has_an_idle_limit():
    command = subprocess.Popen(["sleep", "60"], start_new_session=True)
    as_on_fedora = ["bash", "--posix", *kill_watcher.WATCHER_COMMAND[1:]]
    with subprocess.Popen(as_on_fedora, stdin=subprocess.PIPE, env=os.environ | {"TMOUT": "0.05"}) as watcher:
        os.write(watcher.stdin.fileno(), b"+%d\n" % command.pid)
        with pytest.raises(subprocess.TimeoutExpired):
            command.wait(0.5)

    assert command.wait(10) < 0
