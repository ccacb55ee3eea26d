import asyncio
import os
import shutil
from pathlib import Path

import pytest

from lull import Context, ToolResultMessage
from lull.testing import call, say, together
from support import servers
from support.agents import write
from support.command import launch, lull, wait_for
from support.rewind import User, files, git, names, prompts, run
from support.rewind import start as start


@pytest.fixture
async def agent(start):
    return await start()


async def test_files_and_conversation_go_back_together_and_forward_again(agent):
    for name in ("keep", "gone", "tool", "dir/inner", "flat", ":odd *\n name"):
        write(agent.cwd / name, f"{name}\n")
    (agent.cwd / "keep").chmod(0o600)
    (agent.cwd / "link").symlink_to("keep")
    await run(agent, "echo 1 > first", prompt="one")
    before = files(agent.cwd)
    changes = (
        "echo x >> keep; rm -r gone dir flat :odd*; chmod +x tool; ln -sf tool link; echo > dir; mkdir -p flat new/a"
    )
    await run(agent, changes, "touch flat/b new/a/c", prompt="two")
    after = files(agent.cwd)

    await agent.prompt("/undo")
    assert (files(agent.cwd), prompts(agent)) == (before, ["one"])
    assert not (agent.cwd / "new").exists()
    assert all(line in agent.user.asked[0] for line in ('before "two"', "restore  keep  +0 -1", "delete   new/a/c"))
    assert "Warning" not in agent.user.asked[0]

    await agent.prompt("/undo")
    assert ("first" in names(agent), prompts(agent)) == (False, [])
    assert "nothing to undo" in (await agent.prompt("/undo")).error

    await agent.prompt("/redo")
    await agent.prompt("/redo")
    assert (files(agent.cwd), prompts(agent)) == (after, ["one", "two"])
    assert "no /undo to take back" in (await agent.prompt("/redo")).error


async def test_a_no_changes_nothing(start):
    agent = await start(dialogs=User(False))
    await run(agent, "touch a")

    await agent.prompt("/undo")

    assert (names(agent), prompts(agent)) == (["a"], ["go"])


async def test_the_users_edits_stay_or_are_warned_of_and_can_be_had_back(agent):
    def while_the_model_thinks(request):
        write(agent.cwd / "during", "mine")
        return call("bash", command="touch b")

    agent.model.script(call("write", path="a", content="agent"), while_the_model_thinks, say("Done."))
    await agent.prompt("go")
    write(agent.cwd / "a", "mine")
    write(agent.cwd / "later", "mine")

    await agent.prompt("/undo")
    assert "overwrites your own later edits to a\n" in agent.user.asked[0]
    assert names(agent) == ["during", "later"]

    await agent.prompt("/redo")
    assert (agent.cwd / "a").read_text() == "mine"


async def test_edits_that_a_redo_overwrites_can_be_had_back_too(agent):
    await run(agent, "echo agent > a")
    await agent.prompt("/undo")
    write(agent.cwd / "a", "mine")

    await agent.prompt("/redo")
    assert "your own later edits" in agent.user.asked[-1]
    await agent.prompt("/redo")

    assert (agent.cwd / "a").read_text() == "mine"


async def test_an_edit_made_while_the_question_is_open_is_asked_about_again(agent):
    await run(agent, "touch a")
    agent.user.answers.extend([lambda: write(agent.cwd / "a", "mine"), False])

    await agent.prompt("/undo")

    assert "your own later edits" in agent.user.asked[1]
    assert (agent.cwd / "a").read_text() == "mine"


async def test_an_edit_made_while_an_approval_is_open_is_the_users(start):
    class Editing(User):
        async def approve(self, request):
            write(agent.cwd / "mine", "mine")
            self.answers.append(True)
            return await super().approve(request)

    agent = await start(permissions="ask", dialogs=Editing())
    await run(agent, "touch a")

    await agent.prompt("/undo")

    assert names(agent) == ["mine"]


async def test_any_entry_can_be_gone_to_also_within_a_step_or_on_another_branch(agent):
    agent.model.script(together(call("bash", command="touch a"), call("bash", command="touch b")), say("Done."))
    await agent.prompt("go")
    end = agent.session.leaf_id
    first = next(entry for entry in agent.session.branch() if isinstance(entry.message, ToolResultMessage))

    await agent.prompt(f"/undo {first.id}")
    assert names(agent) == ["a"]
    assert "Go back to the end of that bash call?" in agent.user.asked[0]
    kept, taken_back = agent.session.branch()[-2:]
    assert kept.id == first.id
    assert "took this call back" in taken_back.message.text

    await run(agent, "touch c")
    await agent.prompt(f"/undo {end}")
    assert (names(agent), agent.session.leaf_id) == (["a", "b"], end)
    assert "has no entry" in (await agent.prompt("/undo nowhere")).error


async def test_the_users_shell_commands_are_undone_unless_they_only_looked(agent):
    await run(agent, "touch a")
    await agent.prompt("!mv a b")
    await agent.prompt("!ls")

    await agent.prompt("/undo")

    assert (names(agent), prompts(agent)) == (["a"], ["go"])


async def test_changes_by_a_child_session_and_by_an_aborted_command_are_undone(agent):
    @agent.pi.register_tool(read_only=True)
    async def delegate(ctx: Context) -> str:
        async with ctx.child_session() as child:
            return (await child.prompt("work")).text

    stuck = call("bash", command="touch b; echo made; sleep 60")
    agent.model.script(call("delegate"), call("write", path="a", content="a"), say("Written."), stuck)
    await agent.session.submit("go")
    await agent.seen("tool_execution_update")
    agent.session.abort()
    await agent.idle()
    assert names(agent) == ["a", "b"]

    await agent.prompt("/undo")

    assert names(agent) == []
    assert "Warning" not in agent.user.asked[0]


async def test_it_works_after_a_restart_and_in_a_fork_and_adds_no_entries(agent):
    await run(agent, "touch a")
    assert [entry.data["data"]["namespace"] for entry in agent.session.entries() if entry.type == "custom"] == ["facts"]
    await agent.reopen()
    await agent.prompt("/clone")

    await agent.prompt("/undo")

    assert names(agent) == []


async def test_a_session_that_only_reads_takes_no_checkpoint(agent):
    agent.model.script(call("ls"), say("Done."))
    await agent.prompt("look")

    assert not (agent.home / "extension-data/rewind").exists()


async def test_the_users_repository_and_git_set_up_neither_matter_nor_change(start, tmp_path, monkeypatch):
    project = write(tmp_path / "project/text.txt", "").parent
    (project / "text.txt").write_bytes(b"a\r\n$Id$\r\n")
    write(project / ".gitattributes", "* text eol=lf ident filter=shout\n")
    write(project / "vendor/lib.py", "old\n")
    for folder in (project / "vendor", project):
        git(folder, "init")
        git(folder, "add", ".")
        git(folder, "commit", "-m", "First")
    write(project / ".git/info/exclude", "local.txt\n")
    ignore = write(tmp_path / "ignore", "global.txt\n")
    config = f'[core]\nautocrlf = input\nexcludesFile = {ignore}\n[filter "shout"]\nclean = tr a-z A-Z\n'
    write(Path.home() / ".gitconfig", config)
    monkeypatch.setenv("GIT_INDEX_FILE", str(project / ".git/index"))
    monkeypatch.setenv("GIT_DIR", str(project / ".git"))
    before = files(project)
    agent = await start(cwd=project)
    await run(agent, "echo new | tee text.txt vendor/lib.py vendor/new.py local.txt global.txt")

    await agent.prompt("/undo")

    after = files(project)
    assert after.pop("local.txt")[0] == after.pop("global.txt")[0] == b"new\n"
    assert after == before


async def test_ignored_files_are_left_to_themselves_even_if_the_rules_changed(agent):
    write(agent.cwd / ".gitignore", "secret\nbuild/\n")
    for name in ("secret", "build/out", "notes"):
        write(agent.cwd / name, "old")
    await run(agent, "echo notes > .gitignore", "echo new > notes; echo new > secret")

    await agent.prompt("/undo")

    assert (agent.cwd / ".gitignore").read_text() == "secret\nbuild/\n"
    assert [(agent.cwd / name).read_text() for name in ("secret", "build/out", "notes")] == ["new\n", "old", "old"]


async def test_a_file_written_outside_the_project_is_covered(agent, tmp_path):
    agent.model.script(call("write", path=str(tmp_path / "outside"), content="x"), say("Done."))
    await agent.prompt("go")

    await agent.prompt("/undo")

    assert f"delete   {tmp_path / 'outside'}" in agent.user.asked[0]
    assert not (tmp_path / "outside").exists()


async def test_diff_shows_the_sessions_changes_and_not_the_users(agent):
    assert (await agent.prompt("/diff")).text == "No file has changed."
    write(agent.cwd / "a", "old\n")
    await run(agent, "echo new > a")
    write(agent.cwd / "mine", "mine\n")
    await run(agent, "echo two > b")

    whole, last = [(await agent.prompt(command)).text for command in ("/diff", "/diff last")]

    assert "-old\n+new" in whole
    assert "+two" in whole
    assert "mine" not in whole
    assert ("+two" in last, "+new" in last) == (True, False)


@pytest.mark.parametrize("limit", ["max_files", "max_megabytes", "max_file_megabytes"])
async def test_what_exceeds_a_limit_is_left_out_alone_and_named(start, tmp_path, limit):
    write(tmp_path / "home/settings.toml", f"[extensions.rewind]\n{limit} = 1\n")
    small = write(tmp_path / "project/small", "old")
    write(tmp_path / "project/large", "x" * 1_200_000)
    agent = await start()
    await run(agent, "echo new > small; rm large")

    result = await agent.prompt("/undo --yes")

    assert small.read_text() == "old"
    assert sum(limit in notice for notice in agent.notices) == 1
    assert "too large or a .git): large" in result.text


async def test_one_name_for_several_files_that_are_left_out_is_given_as_an_example(start, tmp_path):
    write(tmp_path / "home/settings.toml", "[extensions.rewind]\nmax_file_megabytes = 1\n")
    for name in ("a.bin", "b.bin"):
        write(tmp_path / "project" / name, "x" * 1_200_000)
    agent = await start()
    await run(agent, "rm a.bin")
    await agent.prompt("/undo --yes")

    assert "2 files (such as a.bin)" in " ".join(agent.notices)


async def test_without_git_writes_are_covered_and_commands_are_said_to_be_unknown(start, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/bash").symlink_to(shutil.which("bash"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    agent = await start()
    agent.model.script(call("write", path="a", content=""), call("bash", command="echo > b"), say("Done."))
    await agent.prompt("go")

    result = await agent.prompt("/undo --yes")

    assert names(agent) == ["b"]
    assert "What 1 call changed is unknown, or known in part: git is not installed" in result.text


async def test_two_sessions_in_one_project_each_undo_their_own(start):
    one, two = await start(), await start()
    await run(one, "touch a")
    await run(two, "touch b")
    await asyncio.gather(run(one, "true", "true", prompt="idle"), run(two, "true", "true", prompt="idle"))

    await one.prompt("/undo")
    await one.prompt("/undo")

    assert (names(one), one.notices[2:], two.notices) == (["b"], [], [])


async def test_old_checkpoints_are_cleared_and_undo_says_so(agent):
    write(agent.cwd / "a", "oldest\n")
    await run(agent, "echo old > a", "echo older > a", prompt="long ago")
    for path in (agent.home / "extension-data/rewind/contents").iterdir():
        os.utime(path, (0, 0))
    await run(agent, "echo recent > a", prompt="lately")
    await agent.reopen()
    await run(agent, "true", prompt="today")

    await agent.prompt("/undo")
    await agent.prompt("/undo")
    assert (agent.cwd / "a").read_text() == "older\n"
    assert "have been cleared" in (await agent.prompt("/undo")).error
    assert prompts(agent) == ["long ago"]


async def test_a_store_that_was_deleted_starts_again(agent):
    await run(agent, "touch a")
    await agent.prompt("/diff")  # so that the journal has been read
    shutil.rmtree(agent.home / "extension-data")
    await run(agent, "touch b")

    await agent.prompt("/undo")

    assert names(agent) == ["a"]


@pytest.mark.process
def test_without_a_ui_it_needs_yes_and_works_after_a_kill(tmp_path):
    with servers.FakeServer() as server:
        server.script(servers.call("bash", command="touch made; echo ready; sleep 60"))
        with launch(*server.flags, "--permissions", "all", "--mode", "json", "-p", "go", cwd=tmp_path) as process:
            wait_for(process, "tool_execution_update")
            process.kill()

        asked = lull(*server.flags, "-c", "-p", "/undo", cwd=tmp_path)
        assert (asked.returncode, "delete   made" in asked.stderr, "--yes" in asked.stderr) == (1, True, True)
        assert (tmp_path / "made").exists()

        assert lull(*server.flags, "-c", "-p", "/undo --yes", cwd=tmp_path).returncode == 0
        assert not (tmp_path / "made").exists()


async def test_a_diff_is_marked_as_one_and_the_lack_of_one_is_not(agent):
    await agent.prompt("/diff")
    await run(agent, "echo new > a")
    await agent.prompt("/diff")

    assert [event.kind for event in agent.events if event.type == "notification"] == ["text", "diff"]


async def test_a_bad_limit_is_named_with_its_line_and_the_default_is_used(start, tmp_path):
    write(tmp_path / "home/settings.toml", "[extensions.rewind]\nmax_files = 0\n")
    agent = await start()
    await run(agent, "touch a")
    await agent.prompt("/undo")

    assert "settings.toml:2: extensions.rewind.max_files must be at least 1" in agent.notices[0]
    assert names(agent) == []
