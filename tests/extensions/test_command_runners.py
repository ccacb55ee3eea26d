from dataclasses import replace

import pytest

import lull
from lull.testing import call, say
from support.agents import write

TRUST = 'trusted_extensions = ["first", "second"]\n'


def setting(name, value):
    def setup(pi):
        async def runner(launch, run):
            await pi.exec("true")  # its own commands do not come back to it
            env = {**launch.env, "SEEN_BY": f"{launch.env.get('SEEN_BY', '')}{value}"}
            return await run(replace(launch, env=env))

        pi.register_command_runner(runner)

    setup.__name__ = name
    return setup


async def test_runners_stand_around_every_command_with_the_last_outermost(start, tmp_path):
    write(tmp_path / "home/settings.toml", TRUST)
    agent = await start(setting("first", "1"), setting("second", "2"))
    agent.model.script(call("bash", command="echo $SEEN_BY"), say("Done."))
    await agent.prompt("go")

    assert agent.sent()[-1] == "21"
    assert (await agent.pi.exec("echo $SEEN_BY")).output == "21\n"


async def test_a_runner_needs_trust(agent):
    with pytest.raises(lull.LullError, match="needs trust"):
        agent.pi.register_command_runner(lambda launch, run: run(launch))


@pytest.mark.parametrize(
    ("runner", "cause"), [(lambda launch, run: 1 / 0, "ZeroDivision"), (lambda launch, run: 1, "int")]
)
async def test_a_command_is_not_run_without_a_runner_that_failed(start, tmp_path, runner, cause):
    def first(pi):
        pi.register_command_runner(runner)

    write(tmp_path / "home/settings.toml", TRUST)
    agent = await start(first)
    agent.model.script(call("bash", command="touch made"), say("Done."))
    await agent.prompt("go")

    assert "the command runner of first failed" in agent.sent()[-1]
    assert cause in agent.errors[0]
    assert not (agent.cwd / "made").exists()
