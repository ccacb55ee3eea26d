"""`--until`, `/until`, `/goal` and `/review`."""

import asyncio
import subprocess

import pytest

from lull.testing import call, hang, open_agent, say
from support.agents import write
from support.outside import eventually

CHECK = "echo no file yet; test -e done"


@pytest.fixture
async def agent():
    async with open_agent(discover_extensions=True) as agent:
        yield agent
    assert agent.errors == []


def footer(agent):
    return " ".join(text for extension, text in agent.session.statuses() if extension == "until")


def git(folder, *arguments):
    identity = ["-c", "user.name=T", "-c", "user.email=t@example.com"]
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)


async def test_a_failure_sends_the_agent_back_with_the_output_until_the_command_passes():
    async with open_agent(discover_extensions=True, arguments=["--until", CHECK]) as agent:
        assert "until: echo no file" in footer(agent)
        agent.model.script(say("Done."), call("write", path="done", content=""), say("Now done."), say("Hello."))
        result = await agent.prompt("go")

        assert (result.text, result.outcome) == ("Now done.", "done")
        assert "(exit 1; round 1 of 8).\n\n```\nno file yet\n```" in agent.sent(1)[-1]
        assert footer(agent) == ""


async def test_it_gives_up_after_eight_rounds_and_the_work_has_failed(agent):
    agent.model.otherwise = say("Done.")
    result = await agent.prompt(f"/until {CHECK}")
    assert (result.outcome, len(agent.requests)) == ("error", 8)
    assert "gave up after 8 rounds (exit 1): no file yet" in result.error
    assert (await agent.prompt("hi")).outcome == "done"


async def test_no_check_is_listed_as_waiting_while_the_agent_works(agent):
    agent.model.script(hang())
    prompt = asyncio.create_task(agent.prompt("/until false"))
    await agent.model.asked(1)
    assert agent.session.waiting_callbacks() == []
    agent.session.abort()
    await prompt


async def test_the_step_limit_counts_over_all_rounds():
    async with open_agent(discover_extensions=True, max_steps=3, arguments=["--until", CHECK]) as agent:
        agent.model.otherwise = say("Done.")
        assert (await agent.prompt("go")).outcome == "step_limit"
        assert len(agent.requests) == 3
        assert (footer(agent), agent.session.pending_messages()) == ("", [])


@pytest.mark.parametrize("during", ["check", "run"])
async def test_an_abort_ends_it(agent, during):
    agent.model.script(hang())
    prompt = asyncio.create_task(agent.prompt("/until touch on; sleep 60" if during == "check" else "/until false"))
    await (eventually((agent.cwd / "on").exists) if during == "check" else agent.model.asked(1))
    agent.session.abort()
    await prompt
    assert footer(agent) == ""
    assert any("is off, because" in notice for notice in agent.notices)


async def test_a_command_that_passes_already_guards_the_next_prompt_and_outlasts_a_reload(agent):
    await agent.prompt("/until test ! -e broken")
    await agent.prompt("/reload")
    agent.model.script(call("write", path="broken", content=""), say("Done."), call("bash", command="rm broken"))
    agent.model.otherwise = say("Fixed.")
    await agent.prompt("/permissions all")
    assert (await agent.prompt("go")).text == "Fixed."
    assert footer(agent) == ""


async def test_a_new_session_and_off_end_it(agent):
    for command in ("/new", "/until off"):
        await agent.prompt("/until true")
        await agent.prompt(command)
        assert footer(agent) == ""


async def test_a_goal_is_judged_on_the_side_and_only_a_plain_yes_passes(agent):
    verdicts = [say("**No.** The docs are missing."), say("Yesterday, maybe."), say("YES\nAll is there.")]
    agent.model.script(*(reply for verdict in verdicts for reply in (say("Done."), verdict)))
    assert (await agent.prompt("/goal docs for all")).outcome == "done"

    assert "docs for all" in agent.sent(0)[-1]
    assert not agent.requests[1].tools
    assert agent.sent(2)[-1].endswith("\n\nThe docs are missing.")
    assert agent.notices[-1] == "The goal is met. All is there."


async def test_a_review_sees_the_diff_and_neither_the_conversation_nor_secrets(agent):
    write(agent.home / "settings.toml", '[extensions.permissions]\ndeny = ["read(private/**)"]\n')
    await agent.prompt("/reload")
    for name in ("a.py", "touched.py", ".env", "private/list"):
        write(agent.cwd / name, "old\n")
    git(agent.cwd, "init", "-b", "main")
    git(agent.cwd, "add", ".")
    git(agent.cwd, "commit", "-m", "First")
    assert "nothing to review" in (await agent.prompt("/review")).text
    git(agent.cwd, "switch", "-c", "work")
    write(agent.cwd / "a.py", "committed\n")
    git(agent.cwd, "commit", "-am", "Second")
    for name, text in {"new *.py": "fresh", "touched.py": "old", ".env": "hush", "private/list": "hush"}.items():
        write(agent.cwd / name, f"{text}\n")
    index = (agent.cwd / ".git/index").read_bytes()
    agent.model.script(say("Hello."), say("a.py:1 is wrong."), say("Fixed."))
    await agent.prompt("my own words")

    assert (await agent.prompt("/review main")).text == "**Review of the changes since main**\n\na.py:1 is wrong."
    (prompt,) = agent.sent()
    assert {"-old", "+committed", "+fresh"} <= set(prompt.split("\n"))
    assert "hush" not in prompt
    assert "touched.py" not in prompt
    assert {tool.name for tool in agent.requests[-1].tools} == {"read", "grep", "find", "ls"}
    assert (agent.cwd / ".git/index").read_bytes() == index
    assert "is no branch" in (await agent.prompt("/review --output=x")).error
    await agent.prompt("fix it")
    assert "a.py:1 is wrong." in agent.sent()[-2]


async def test_the_users_own_commands_and_flags_of_these_names_win():
    def setup(pi):
        pi.register_flag("until", type=str)
        pi.register_command("goal", lambda args, ctx: f"mine until {pi.flag('until')}")

    async with open_agent(setup, discover_extensions=True, arguments=["--until", "Friday"]) as agent:
        write(agent.home / "prompts/review.md", "My review")
        await agent.prompt("/reload")
        assert (await agent.prompt("/goal x")).text == "mine until Friday"
        agent.model.script(say("Ok."))
        assert (await agent.prompt("/review")).outcome == "done"
        assert agent.sent() == ["My review"]
