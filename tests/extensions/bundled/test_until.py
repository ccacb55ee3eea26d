"""`--until`, `/until`, `/goal` and `/review`."""

import asyncio
import subprocess

import pytest

from lull import RunResult
from lull.testing import call, fail, hang, open_agent, say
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


def roll_over(*, goes_on):
    def setup(pi):
        async def leave(ctx):
            await ctx.new_session()
            if goes_on:
                await pi.send_user_message("go on")

        pi.register_tool(lambda: repr(pi.run_when_idle(leave)), name="roll_over", risk="low")

    return setup


def guarded_by(command, *extensions, rounds=1):
    arguments = ["--until", command, "--until-rounds", str(rounds)]
    return open_agent(*extensions, discover_extensions=True, arguments=arguments)


BREAK_AND_FIX = [call("write", path="broken", content="yes"), say("Done."), say("I cannot fix it.")]


@pytest.mark.parametrize("way", ["rollover", "handoff", "fresh plan"])
async def test_the_check_follows_the_work_into_a_new_session_and_waits_for_it(way):
    async with guarded_by("test ! -e broken", roll_over(goes_on=True)) as agent:
        first_session = agent.session.id
        if way == "fresh plan":
            agent.model.script(say("The plan."), *BREAK_AND_FIX)
            await agent.prompt("/plan it")
            result = await agent.prompt("/plan approve fresh")
        elif way == "handoff":
            agent.model.script(call("handoff", goal="more"), say("The summary."), *BREAK_AND_FIX)
            result = await agent.prompt("go")
        else:
            agent.model.script(call("roll_over"), say("Leaving."), *BREAK_AND_FIX)
            result = await agent.prompt("go")

        assert agent.session.id != first_session
        assert (result.text, result.outcome) == ("I cannot fix it.", "error")
        assert "gave up after 1 round" in result.error


async def test_work_that_leaves_its_session_unchecked_has_failed():
    async with guarded_by("true", roll_over(goes_on=False)) as agent:
        agent.model.script(call("roll_over"), say("Leaving."))

        assert (await agent.prompt("go")).error == "/until true was not checked, because its session was left"


async def test_a_plan_that_nobody_can_approve_has_not_passed():
    async with guarded_by("true") as agent:
        agent.model.script(say("The plan."))

        assert "was not checked, because plan mode is on" in (await agent.prompt("/plan it")).error


@pytest.mark.parametrize("ending", ["reports", "is stopped"])
async def test_the_check_waits_for_a_subagent_in_the_background(ending):
    written, release = asyncio.Event(), asyncio.Event()
    parent = [call("task", prompt="child", background=True), say("Started."), say("Seen.")]

    async def reply(request):
        if request.messages[0].text == "go":
            return parent.pop(0)
        if len(request.messages) == 1:
            return call("write", path="kid", content="")
        written.set()
        await release.wait()
        return say("Written.")

    async with guarded_by("touch checked; test ! -e kid", rounds=0) as agent:
        agent.model.otherwise = reply
        result = await agent.prompt("go")
        await written.wait()
        assert not (agent.cwd / "checked").exists()
        assert "after subagents" in footer(agent)

        finishing = asyncio.create_task(agent.session.finish_background_work(result))
        if ending == "reports":
            release.set()
        else:
            await agent.session.submit("/agents task-1 stop")

        assert "gave up" in (await finishing).error


async def test_a_later_run_does_not_turn_a_failure_into_a_success():
    def setup(pi):
        async def fail_and_go_on(ctx):
            ctx.fail("it is broken")
            await pi.send_user_message("say goodbye")

        async def wake_later():
            await release.wait()
            await pi.send_user_message("once more")

        @pi.register_command("try")
        def try_it(args, ctx):
            pi.run_when_idle(fail_and_go_on)
            pi.spawn(wake_later(), keep_open=True)

    release = asyncio.Event()
    async with open_agent(setup) as agent:
        agent.model.script(say("Goodbye."), say("Again."))
        result = await agent.prompt("/try")
        assert result == RunResult("Goodbye.", "error", "it is broken")

        release.set()
        assert await agent.session.finish_background_work(result) == RunResult("Again.", "error", "it is broken")


@pytest.mark.parametrize(
    ("is_broken", "reply", "listed", "told"),
    [
        (False, say("Done."), "check passed", "test ! -e broken passes."),
        (True, say("Done."), "check not passed", "/until test ! -e broken gave up after 0 rounds"),
        (False, fail(), "check not passed", "/until test ! -e broken had not passed when the work stopped."),
    ],
)
async def test_whoever_comes_back_learns_what_came_of_the_check(agent, is_broken, reply, listed, told):
    write(agent.home / "settings.toml", "[extensions.until]\nrounds = 0\n")
    await agent.reopen()
    await agent.prompt("/until test ! -e broken")
    if is_broken:
        write(agent.cwd / "broken", "")
    agent.model.script(reply)
    await agent.prompt("go")
    await agent.reopen()

    assert agent.notices[-1].startswith(f"Last time: {told}")
    assert [one.check_result for one in await agent.session.list_sessions()] == [listed]

    agent.model.otherwise = say("Hello.")
    await agent.prompt("something else")
    assert [one.check_result for one in await agent.session.list_sessions()] == [""]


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


async def test_a_check_that_no_run_was_made_for_is_named_at_the_end():
    async with guarded_by("false") as agent:
        await agent.prompt("/session")

    assert agent.notices[-1] == "/until false had no work to check, as the agent did not run."
