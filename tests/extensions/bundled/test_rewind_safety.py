"""What /undo must never cost: the only copy of a file, other people's work, or another branch's files."""

import os
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from lull import CheckpointCoverage
from lull.testing import call, say
from lull_extensions.bundled.rewind import recorder, restore, store, tracker, watcher
from support import servers
from support.agents import write
from support.command import launch, lull, wait_for
from support.rewind import TEN_LINES, do, edit, files, git, names, prompts, run, undo
from support.rewind import project as project
from support.rewind import start as start


@pytest.fixture
async def agent(start, project):
    return await start()


@pytest.fixture(params=["watched", "listed"])
def both_ways_of_looking(request, monkeypatch):
    if request.param == "listed":
        monkeypatch.setattr(watcher.Watcher, "works", False)


@pytest.mark.parametrize(
    "command",
    ["mv .env .env.bak", "mv .env old.db", "mv lib/b.txt c.txt", "mkdir vendor; mv lib vendor/lib", "rm key a.txt"],
)
async def test_what_was_moved_or_removed_comes_back_whole(agent, command, both_ways_of_looking):
    git(agent.cwd / "lib", "init")
    before = files(agent.cwd)
    await run(agent, command)
    after = files(agent.cwd)

    await undo(agent)
    assert files(agent.cwd) == before

    await agent.prompt("/redo --yes")
    assert files(agent.cwd) == after


@pytest.mark.parametrize(
    ("command", "only_copy"),
    [
        ("mv ../outside.txt .", "outside.txt"),
        ("mv ../outside.txt a.txt", "a.txt"),
        ("mv build out", "out/out"),
        ("cat .env > env.txt; rm .env", "env.txt"),
        ("cp .env env.txt ;; rm .env", "env.txt"),
        ("cp -r build out ;; rm -r build", "out/out"),
        ("git stash pop", "stashed.txt"),
        ("git stash apply ;; git stash drop", "stashed.txt"),
        ("git worktree add -q tree", "tree/a.txt"),
    ],
)
async def test_what_the_session_did_not_create_stays_and_is_named(agent, command, only_copy):
    write(agent.cwd / "stashed.txt", "a day of work\n")
    git(agent.cwd, "stash", "-u")
    await run(agent, *command.split(";;"))
    content = (agent.cwd / only_copy).read_text()

    assert f"leave    {only_copy}" in await undo(agent)
    assert (agent.cwd / only_copy).read_text() == content


async def test_a_new_file_goes_though_unrelated_ignored_ones_were_removed_later(agent):
    await run(agent, "mkdir made.db", "echo something else > new.txt", "rm -r .env made.db")

    assert "delete   new.txt" in await undo(agent)


async def test_a_file_that_was_moved_in_and_then_edited_loses_only_the_edit(agent):
    await do(agent, call("bash", command="mv ../outside.txt ."), edit("outside.txt", "only", "edited"))

    assert "Only the later changes to outside.txt" in await undo(agent)
    assert (agent.cwd / "outside.txt").read_text() == "the only copy\n"


async def test_an_ignored_file_that_is_moved_back_is_listed_as_a_rename(agent):
    await run(agent, "mv lib/data.db data.db")

    assert "rename   data.db → lib/data.db" in await undo(agent)


@pytest.mark.parametrize("name", [".env", "first", "second"])
async def test_a_move_is_taken_back_or_kept_whole_by_any_of_its_names(agent, name):
    before = files(agent.cwd)
    await run(agent, "mv .env first", "mv first second")

    await undo(agent, f"--files --keep {name}")
    assert (agent.cwd / "second").read_text() == "KEY=1\n"

    await undo(agent, name)
    assert files(agent.cwd) == before


async def test_undoing_one_name_of_a_file_that_was_moved_and_changed_names_the_other(agent):
    await run(agent, "mv a.txt moved.txt && echo more >> moved.txt")

    assert "also removed a.txt" in await undo(agent, "moved.txt")


async def test_equal_files_that_were_moved_together_go_back_one_by_one(agent):
    for name in ("one", "two"):
        write(agent.cwd / "old" / name / "__init__.py", "same\n")
    await run(agent, "mv old new")

    await undo(agent, "new/one")

    left = {str(path.relative_to(agent.cwd)) for path in agent.cwd.glob("*/*/__init__.py")}
    assert left == {"old/one/__init__.py", "new/two/__init__.py"}


async def test_ignored_hard_links_that_were_moved_go_back(agent):
    (agent.cwd / "lib/twin.db").hardlink_to(agent.cwd / "lib/data.db")
    before = files(agent.cwd)
    await run(agent, "mv lib/data.db lib/twin.db .")

    await undo(agent)

    assert files(agent.cwd) == before


async def test_a_look_that_meets_a_full_disk_gives_back_what_it_took(agent, monkeypatch):
    write(agent.cwd / "small", "small\n")
    write(agent.cwd / "large", "x" * 10_000)
    real_save = store.Contents.save

    def fill_up(self, data, **options):
        if len(data) > 1_000:
            raise OSError(28, "No space left on device")
        return real_save(self, data, **options)

    monkeypatch.setattr(store.Contents, "save", fill_up)
    await run(agent, "touch new")

    assert list((agent.home / "extension-data/rewind/contents").iterdir()) == []
    assert "No space left" in (await agent.prompt("/diff")).text


async def test_a_removed_repository_is_named_and_its_files_come_back(agent):
    write(agent.cwd / "nested/c.txt", "c\n")
    git(agent.cwd / "nested", "init")
    await run(agent, "rm -rf nested")

    assert "or a .git): nested/.git" in await undo(agent)
    assert (agent.cwd / "nested/c.txt").read_text() == "c\n"


async def test_a_save_while_the_model_thinks_is_what_comes_back(agent, both_ways_of_looking):
    def save_then_remove(request):
        write(agent.cwd / "a.txt", "saved just now\n")
        write(agent.cwd / "mine.txt", "mine\n")
        return call("bash", command="rm a.txt")

    await do(agent, call("bash", command="true"), edit("lib/b.txt", "b", "c"), save_then_remove)
    await undo(agent)

    assert (agent.cwd / "a.txt").read_text() == "saved just now\n"
    assert (agent.cwd / "mine.txt").exists()


async def test_changes_during_a_command_are_marked_or_known_to_be_another_sessions(agent, start, tmp_path):
    other = await start()
    agent.model.script(call("bash", command="echo ready; until [ -e ../go ]; do sleep 0.02; done"), say("Done."))
    await agent.session.submit("wait")
    await agent.seen("tool_execution_update")
    await do(other, call("write", path="theirs.txt", content="theirs"))
    write(agent.cwd / "mine.txt", "mine\n")
    write(tmp_path / "go", "")
    await agent.idle()

    await agent.prompt("/undo --keep mine.txt")
    assert {"mine.txt", "theirs.txt"} <= set(names(agent))

    await agent.prompt("/redo")
    await agent.prompt("/undo")
    assert "delete   mine.txt  +0 -1  (during a command)" in agent.user.asked[-1]
    assert "theirs.txt" not in agent.user.asked[-1]


async def test_the_users_edit_elsewhere_in_the_same_file_stays(agent):
    await do(agent, edit("a.txt", "line 1", "agent"))
    path = write(agent.cwd / "a.txt", (agent.cwd / "a.txt").read_text().replace("line 8", "mine"))

    assert "+mine" not in (await agent.prompt("/diff")).text
    await undo(agent)

    assert path.read_text() == TEN_LINES.replace("line 8", "mine")


async def test_one_branchs_files_are_written_onto_another_only_by_force(agent):
    await run(agent, "echo agent > a.txt; git commit -qam Second")
    git(agent.cwd, "checkout", "-b", "other")
    write(agent.cwd / "a.txt", "other\n")
    git(agent.cwd, "commit", "-am", "Third")

    assert "git has moved from main" in await undo(agent, "--files")
    assert (agent.cwd / "a.txt").read_text() == "other\n"

    await undo(agent, "--force")
    assert (agent.cwd / "a.txt").read_text() == TEN_LINES


async def test_old_bytes_outlast_the_repository_and_a_commit_is_named(agent):
    await run(agent, "echo agent > a.txt; git commit -qam Second")
    shutil.rmtree(agent.cwd / ".git/objects")

    assert "HEAD has moved from main" in await undo(agent)
    assert (agent.cwd / "a.txt").read_text() == TEN_LINES


async def test_files_that_git_converts_hides_or_ignores_come_back_exactly(agent, both_ways_of_looking):
    folder = agent.cwd
    write(folder / ".gitattributes", "*.crlf text eol=crlf\n*.big filter=lfs\n")
    (folder / "text.crlf").write_bytes(b"one\r\ntwo\r\n")
    write(folder / "model.big", "weights\n")
    write(folder / f".git/lfs/objects/aa/aa/{'a' * 64}", "weights\n")
    pointer = f"version https://git-lfs.github.com/spec/v1\\noid sha256:{'a' * 64}\\nsize 8\\n"
    git(folder, "config", "filter.lfs.clean", f"cat >/dev/null; printf '{pointer}'")
    for name in ("text.crlf", "model.big"):
        os.utime(folder / name, (1e9, 1e9))
    git(folder, "add", "-f", "text.crlf", "model.big", ".gitattributes", "lib/data.db")
    git(folder, "update-index", "--assume-unchanged", "a.txt")
    write(folder / "a.txt", "hidden from git\n")
    before = files(folder)
    await run(agent, "echo new | tee text.crlf model.big a.txt lib/data.db")

    await undo(agent)

    assert files(folder) == before


async def test_only_what_changed_is_copied(agent):
    await run(agent, "echo new > a.txt")

    assert len(list((agent.home / "extension-data/rewind/contents").iterdir())) == 2


async def test_a_change_that_no_checkpoint_can_see_is_not_denied(agent):
    await run(agent, "echo more >> build/out")

    assert "inside ignored folders" in (await agent.prompt("/diff")).text


async def test_any_tool_that_names_its_paths_is_covered_exactly_in_ignored_files_too(agent):
    @agent.pi.register_tool(writes=lambda args: args["paths"])
    def blank(paths: list[str]) -> str:
        for path in paths:
            write(agent.cwd / path, "")
        return "Blanked."

    before = files(agent.cwd)
    await do(agent, call("blank", paths=[".env", "build/out"]))

    assert "during a command" not in await undo(agent)
    assert files(agent.cwd) == before


async def test_files_go_back_without_the_conversation_and_the_model_is_told(agent):
    await do(agent, edit("a.txt", "line 1", "first"))
    await do(agent, edit("a.txt", "line 2", "second"), call("write", path="new file", content="new\n"))
    assert "a.txt" not in (await agent.prompt('/diff "new file"')).text

    await undo(agent, "a.txt")
    assert (agent.cwd / "a.txt").read_text() == TEN_LINES.replace("line 1", "first")
    await undo(agent, "--files")
    assert "new file" not in names(agent)
    await undo(agent, "--files")
    assert (agent.cwd / "a.txt").read_text() == TEN_LINES

    await do(agent)
    assert prompts(agent) == ["go"] * 3
    assert "took back your changes to these files" in "".join(agent.sent())
    assert "- new file" in "".join(agent.sent())


async def test_a_redo_after_another_prompt_keeps_files_and_conversation_together(agent):
    await run(agent, "touch one", prompt="one")
    await undo(agent)
    assert agent.user.editor_text == "one"
    await run(agent, "touch two", prompt="two")

    await agent.prompt("/redo --yes")

    assert prompts(agent) == ["one"]
    assert {"one", "two"} & set(names(agent)) == {"one"}


async def test_another_session_brings_back_what_an_undo_overwrote(agent, start):
    await run(agent, "echo agent > a.txt")
    write(agent.cwd / "a.txt", "mine\n")
    await undo(agent)
    other = await start()

    listed = (await other.prompt("/redo list")).text
    await other.prompt(f"/redo {listed.split()[0]} --yes")

    assert (agent.cwd / "a.txt").read_text() == "mine\n"


async def test_a_rename_is_shown_as_one(agent):
    await run(agent, "mv a.txt c.txt; echo more >> c.txt")

    assert "rename from a.txt\nrename to c.txt" in (await agent.prompt("/diff")).text
    assert "rename   c.txt → a.txt" in await undo(agent)


@pytest.mark.parametrize("command", ["mv a.txt c.txt", "mv .env .env.bak", "mv lib/data.db data.db"])
async def test_a_rename_counts_as_one_file(agent, command):
    await run(agent, command)

    assert ": 1 file restored." in await undo(agent)


@pytest.mark.parametrize("arguments", ["nowhere", "--nonsense", "'open", "--keep", "''"])
async def test_bad_arguments_change_nothing(agent, arguments):
    await run(agent, "touch new")

    assert (await agent.prompt(f"/undo --yes {arguments}")).error
    assert "new" in names(agent)


async def test_a_restore_that_ran_out_of_room_is_finished_at_the_next_start(agent, monkeypatch):
    before = files(agent.cwd)
    await run(agent, "echo new | tee a.txt key lib/b.txt")
    real_write = restore._write

    def fill_up(path, *rest):
        if path.name != "a.txt":
            raise OSError(28, "No space left on device")
        real_write(path, *rest)

    with monkeypatch.context() as patched:
        patched.setattr(restore, "_write", fill_up)
        assert "No space left" in (await agent.prompt("/undo --yes")).error
    await agent.reopen()
    await agent.idle()

    assert files(agent.cwd) == before
    assert any("has now been finished" in notice for notice in agent.notices)


async def test_the_store_keeps_to_its_cap_and_says_so(start, project, tmp_path):
    write(tmp_path / "home/settings.toml", "[extensions.rewind]\nmax_total_megabytes = 2\n")
    agent = await start()
    await run(agent, *["head -c 500000 /dev/urandom > data"] * 6)
    await run(agent, "echo last > data")

    await undo(agent)

    assert (project / "data").stat().st_size == 500_000
    assert sum(path.stat().st_size for path in (agent.home / "extension-data/rewind/contents").iterdir()) < 2_000_000
    assert sum("max_total_megabytes" in notice for notice in agent.notices) == 1


async def test_a_store_that_cannot_be_written_blocks_no_tool_and_denies_no_change(start, project, tmp_path):
    write(tmp_path / "home/extension-data", "a file in the folder's place")
    agent = await start()

    await do(agent, call("write", path="one", content=""), call("bash", command="touch two"))

    assert {"one", "two"} <= set(names(agent))
    assert "What 2 calls changed is unknown" in (await agent.prompt("/diff")).text


async def test_an_undo_that_could_not_be_taken_back_says_where_it_failed_to_save(agent):
    await do(agent, call("write", path="one", content="new"))
    store = agent.home / "extension-data/rewind"
    write(store / "unfinished", "a file in the folder's place")

    refused = await agent.prompt("/undo --yes")

    assert f"nothing was changed, because what /redo would need cannot be saved in {store}" in str(refused.error)
    assert (agent.cwd / "one").read_text() == "new"


async def test_other_extensions_learn_what_is_covered(agent):
    paths = [agent.cwd / name for name in ("a.txt", "new.txt", ".env", "lib", "build/out", "new.db", ".git/config")]
    question = CheckpointCoverage(agent.cwd, paths)

    await agent.pi.events.emit("rewind:coverage", question)

    assert (question.enabled, question.uncovered) == (True, paths[2:])


@pytest.mark.process
def test_a_days_work_after_a_kill_is_not_taken_for_the_agents(project):
    with servers.FakeServer() as server:
        server.script(servers.call("bash", command="echo ready; sleep 60"))
        with launch(*server.flags, "--permissions", "all", "--mode", "json", "-p", "go", cwd=project) as process:
            wait_for(process, "tool_execution_update")
            process.kill()
        (sign_of_life,) = Path(os.environ["LULL_HOME"]).glob("extension-data/rewind/*/looks/*/running")
        yesterday = sign_of_life.stat().st_mtime - 86_400
        os.utime(sign_of_life, (yesterday, yesterday))
        write(project / "a.txt", "a day of work\n")

        done = lull(*server.flags, "-c", "-p", "/undo --yes", cwd=project)

    assert "leave    a.txt  (changed after Lull was killed" in done.stdout
    assert (project / "a.txt").read_text() == "a day of work\n"


async def test_calls_made_while_checkpoints_were_off_are_not_denied(agent):
    await agent.prompt("/extensions disable rewind")
    await run(agent, "touch new")
    await agent.prompt("/extensions enable rewind")

    assert "unknown, or known in part: no checkpoint was taken" in (await agent.prompt("/diff")).text
    assert "no checkpoint was taken" in await undo(agent)


@pytest.mark.parametrize(
    ("command", "note"),
    [
        ("echo new > a.txt; git add a.txt", "git's index keeps its own version of a.txt"),
        ("git mv a.txt c.txt", "git's index keeps its own version of a.txt, c.txt"),
        ("git rm -q --cached key", "If anything was staged or unstaged meanwhile, that is not taken back."),
        ("touch a.txt; git status", "If anything was staged or unstaged meanwhile, that is not taken back."),
    ],
)
async def test_staging_is_not_taken_back_and_undo_says_so(agent, command, note):
    await run(agent, command)
    index = (agent.cwd / ".git/index").read_bytes()

    assert note in await undo(agent)
    assert (agent.cwd / ".git/index").read_bytes() == index


async def test_an_index_that_was_left_alone_is_not_mentioned(agent):
    os.utime(agent.cwd / ".git/index", (1.1e9, 1.1e9))
    await run(agent, "echo new > a.txt")

    report = await undo(agent)

    assert "index" not in report
    assert "staged" not in report


async def test_a_tools_cache_is_named_as_one_folder(agent):
    await run(agent, "mkdir .cache; echo '*' > .cache/.gitignore; touch .cache/one .cache/two")

    assert ": .cache/ (3 files)\n" in (await agent.prompt("/diff")).text


async def test_a_days_work_after_a_kill_in_a_write_stays(agent, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(recorder.Recorder, "end", lambda *arguments: None)
        patched.setattr(recorder, "time", SimpleNamespace(time=lambda: time.time() - 86_400))
        await do(agent, edit("a.txt", "line 1", "agent"))
    write(agent.cwd / "a.txt", "a day of work\n")

    assert "leave    a.txt  (changed after Lull was killed" in await undo(agent)
    assert (agent.cwd / "a.txt").read_text() == "a day of work\n"


async def test_a_new_file_is_the_commands_though_the_clock_of_files_lags(agent, monkeypatch):
    monkeypatch.setattr(tracker, "time", SimpleNamespace(time=lambda: time.time() + 1))
    await run(agent, "touch new")

    await undo(agent)

    assert "new" not in names(agent)


async def test_an_extension_can_ask_what_changed_since_a_time_by_commands_too(project, start):
    agent = await start()

    async def changed_by(*steps):
        request = {"since": time.time()}
        await do(agent, *steps)
        await agent.pi.events.emit("rewind:changes", request)
        return sorted(request["paths"])

    assert await changed_by() == []
    steps = [edit("a.txt", "line 1", "one"), call("bash", command="rm lib/b.txt")]
    assert await changed_by(*steps) == ["a.txt", "lib/b.txt"]
    assert await changed_by(call("bash", command="true")) == []


@pytest.mark.parametrize(
    "cache", ["lib/__pycache__/b.pyc", ".mypy_cache/3.12/b.json", "lib/.DS_Store", "tool/.ruff_cache/content"]
)
async def test_removing_a_cache_does_not_keep_a_new_file_from_being_undone(agent, cache):
    write(agent.cwd / ".git/info/exclude", "*.pyc\n.mypy_cache/\n.DS_Store\n**/.ruff_cache/*\n")
    write(agent.cwd / cache, "cached\n")
    await run(agent, "rm -rf lib/__pycache__ .mypy_cache lib/.DS_Store tool; echo n > new.py")

    assert "delete   new.py" in await undo(agent)
    assert "new.py" not in names(agent)


@pytest.mark.parametrize("command", ["rm empty.db; echo n > new.py", "rm -r build; touch new.py"])
async def test_an_empty_file_is_no_copy_and_has_none(agent, command):
    write(agent.cwd / "empty.db", "")
    await run(agent, command)

    assert "delete   new.py" in await undo(agent)


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("rm -r build; echo n > new.py", "it may have come from elsewhere, and be the only copy"),
        ("rm .env; echo n > new.py", "it may have come from elsewhere, and be the only copy"),
        ("git stash drop; echo n > new.py", "it may have come out of the stash, and be the only copy"),
        ("echo n > new.py ;; git checkout -b topic; git add .; git commit -m Second", "git has moved from main"),
    ],
)
async def test_a_change_that_undo_leaves_is_shown_and_marked(agent, command, reason):
    write(agent.cwd / "stashed.txt", "a day of work\n")
    git(agent.cwd, "stash", "-u")
    await run(agent, *command.split(";;"))

    patch, _, notes = (await agent.prompt("/diff")).text.partition("\n\n")

    assert patch.endswith("+++ b/new.py\n@@ -0,0 +1,1 @@\n+n")
    assert f"Left by /undo without --force ({reason}" in notes
    assert "leave    new.py" in await undo(agent)
    assert "new.py" in names(agent)


@pytest.mark.parametrize("command", ["git checkout other", "git worktree add tree other"])
async def test_files_that_git_checked_out_are_named_and_not_shown(agent, command):
    git(agent.cwd, "checkout", "-b", "other")
    write(agent.cwd / "a.txt", "other\n")
    git(agent.cwd, "commit", "-am", "Second")
    git(agent.cwd, "checkout", "main")
    await run(agent, command)

    text = (await agent.prompt("/diff")).text

    assert "Not shown" in text
    assert "diff --git" not in text
