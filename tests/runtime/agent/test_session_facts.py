"""The model knows where and when it works, and what it was sent before never changes."""

import os
import subprocess
import threading
import time

import pytest

from lull.testing import call, open_agent, say
from lull_runtime.system import surroundings
from support.agents import write


def git(folder, *arguments):
    identity = ["-c", "user.name=T", "-c", "user.email=t@example.com"]
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)


def make_repository(folder):
    write(folder / "a.py", "one\n")
    git(folder, "init", "-b", "trunk")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "First")


def system(agent, request=-1):
    return "\n".join(agent.requests[request].system)


@pytest.fixture
async def agent():
    async with open_agent(permissions="all") as agent:
        agent.model.otherwise = say("ok")
        yield agent


async def test_the_first_request_has_the_facts_and_no_message_more(agent):
    make_repository(agent.cwd)
    for name in ("a.py", "uv.lock", ".venv/bin/python", *(f"z{number}" for number in range(30))):
        write(agent.cwd / name, "two\n")
    await agent.prompt("go")

    assert agent.sent() == ["go"]
    for fact in (time.strftime("%Y-%m-%d"), "bash", "Git branch: trunk", "\n M a.py\n", "and 21 more"):
        assert fact in system(agent)
    for fact in ("use .venv/bin/python", "uv (uv.lock)", "Permission mode: all"):
        assert fact in system(agent)


async def test_git_is_asked_without_a_write_or_a_program_of_the_repository(agent):
    make_repository(agent.cwd)
    write(agent.cwd / ".gitattributes", "*.py filter=mine\n")
    git(agent.cwd, "config", "filter.mine.clean", "touch ran; cat")
    git(agent.cwd, "config", "core.fsmonitor", "touch ran; true")
    os.utime(agent.cwd / "a.py", (1, 1))
    index = (agent.cwd / ".git/index").read_bytes()
    await agent.prompt("go")

    assert "?? .gitattributes" in system(agent)
    assert not (agent.cwd / "ran").exists()
    assert (agent.cwd / ".git/index").read_bytes() == index


async def test_in_a_large_repository_the_status_follows_in_a_note(agent, monkeypatch):
    make_repository(agent.cwd)
    write(agent.cwd / "a.py", "two\n")
    first_request = threading.Event()
    monkeypatch.setattr(surroundings, "_LARGE_INDEX_BYTES", 0)
    monkeypatch.setattr(surroundings.QuietGit, "turn_filters_off", lambda git: first_request.wait())

    def let_git_answer(request):
        first_request.set()
        for thread in threading.enumerate():
            if thread.name == "lull-git-status":
                thread.join()
        return call("ls")

    agent.model.script(let_git_answer, call("ls"), say("ok"))
    await agent.prompt("go")

    assert "Git status" not in system(agent)
    assert sum("Git status:\n M a.py" in text for text in agent.sent()) == 1


async def test_a_later_day_branch_and_mode_are_appended_once(agent, monkeypatch):
    make_repository(agent.cwd)
    await agent.prompt("one")
    git(agent.cwd, "switch", "-c", "other")
    write(agent.cwd / "new.py", "")
    monkeypatch.setattr(time, "localtime", lambda *_: time.gmtime(2_000_000_000))
    await agent.reopen()
    await agent.prompt("/permissions ask")
    await agent.prompt("two")
    await agent.prompt("three")

    assert system(agent) == system(agent, 0)
    one, _, note, two, _, three = agent.sent()
    assert (one, two, three) == ("one", "two", "three")
    for fact in ("Wednesday, 2033-05-18", "Git branch: other", "Permission mode: ask"):
        assert fact in note


async def test_a_change_is_told_again_when_a_compaction_took_its_note(agent):
    await agent.prompt("one")
    await agent.prompt("/permissions ask")
    await agent.prompt("two")
    await agent.prompt("three")
    await agent.prompt("/compact")
    await agent.prompt("four")
    assert sum("Permission mode: ask" in text for text in agent.sent()) == 1


@pytest.mark.parametrize("reopened", [False, True])
async def test_a_file_that_the_user_changed_is_named_once(agent, reopened):
    for name in ("edited", "own", "same"):
        write(agent.cwd / name, "one\n")
    reads = [call("read", path=name) for name in ("edited", "own", "same")]
    agent.model.script(*reads, call("bash", command="echo two > own"), say("ok"))
    await agent.prompt("one")
    write(agent.cwd / "edited", "three\n")
    if reopened:
        os.utime(agent.cwd / "edited", (time.time() + 1,) * 2)
        await agent.reopen()
    else:
        write(agent.cwd / "same", "one\n")
    await agent.prompt("two")
    await agent.prompt("three")

    (note,) = [text for text in agent.sent() if "since you last read" in text]
    assert "them: edited. " in note


async def test_a_file_deleted_while_the_model_thinks_is_named_after_that_step(agent):
    write(agent.cwd / "a.py", "one\n")

    def delete(request):
        (agent.cwd / "a.py").unlink()
        return call("ls")

    agent.model.script(call("read", path="a.py"), delete, say("ok"))
    await agent.prompt("go")
    assert "a.py (deleted)" in agent.sent()[-1]


async def test_a_change_to_a_file_read_long_ago_is_not_taken_for_the_next_commands(agent):
    names = [f"{number}.py" for number in range(30)]
    for name in names:
        write(agent.cwd / name, "one\n")

    def edit_the_first(request):
        write(agent.cwd / "0.py", "the user's\n")
        return call("ls")

    reads = [call("read", path=name) for name in names]
    agent.model.script(*reads, edit_the_first, call("bash", command="true"), say("ok"))
    await agent.prompt("go")
    assert "read them: 0.py. " in agent.sent()[-1]


async def test_a_subagent_in_a_worktree_gets_the_facts_of_that_checkout():
    async with open_agent(discover_extensions=True) as agent:
        make_repository(agent.cwd)
        write(agent.cwd / ".venv/bin/python", "")
        agent.model.script(call("task", prompt="Add notes", worktree=True), say("Nothing to add."), say("Done."))
        await agent.prompt("go")

        for fact in ("Git branch: trunk", "use .venv/bin/python", "?? .venv/"):
            assert fact in system(agent, 0)
            assert fact not in system(agent, 1)
        assert "Git branch: lull/add-notes" in system(agent, 1)
