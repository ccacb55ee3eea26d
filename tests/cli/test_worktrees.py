"""Work in a worktree stays apart, comes back whole, and is never lost to a merge or a removal."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from lull import ApprovalAnswer, testing
from lull_extensions.bundled.worktree.repository import Repository
from lull_runtime.storage.live_sessions import live_sessions
from lull_runtime.system.paths import Paths
from support.command import launch, lull, wait_for
from support.servers import call, say

BORROWER = """
def setup(pi):
    @pi.register_command("borrow")
    async def borrow(args, ctx):
        request = {"hint": "Look around"}
        await pi.events.emit("worktree:create", request)
        if args:
            open(request["path"] + "/" + args, "w").close()
        await pi.events.emit("worktree:release", request)
        return f"{request['name']} removed={request['removed']}"
"""


def git(folder, *arguments):
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
    return subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout


def worktree_of(repository):
    return Path(git(repository, "worktree", "list", "--porcelain").split("\n\n")[1].split("\n")[0].partition(" ")[2])


@pytest.fixture
def repository(project):
    (project / "a.txt").write_text("one\n")
    (project / ".gitignore").write_text(".env\n*.log\n")
    (project / ".worktreeinclude").write_bytes(b"\xef\xbb\xbf.env\r\n")
    git(project, "init", "-q")
    git(project, "add", ".")
    git(project, "commit", "-qm", "First")
    (project / ".env").write_text("KEY=1\n")
    return project


@pytest.fixture
def command(server):
    def run(line, *flags):
        done = lull(*server.flags, *flags, "-p", line)
        return done.returncode, done.stdout + done.stderr

    return run


def test_work_is_done_apart_reviewed_brought_back_and_only_then_removed(repository, server, command):
    server.script(call("write", path="new.txt", content="new\n"), say("Done."))
    assert lull(*server.flags, "-p", "--worktree", "Fix the bug").stdout == "Done.\n"
    tree = worktree_of(repository)
    assert tree.name == "fix-the-bug"
    assert (tree / ".env").read_text() == "KEY=1\n"
    assert not (repository / "new.txt").exists()
    assert [one["cwd"] for one in json.loads(lull("sessions", "--json").stdout)] == [str(tree)]

    (tree / "a.txt").write_text("two\n")
    git(tree, "commit", "-qam", "Second")
    (tree / "run.log").write_text("kept\n")
    (tree / "old.log").mkdir()
    for name in ("a", "b"):
        (tree / "old.log" / name).touch()
    assert "+new" in command("/worktree diff")[1]
    status, output = command("/worktree remove")
    assert status == 1
    assert "1 commit neither merged nor pushed; uncommitted changes (new.txt)" in output
    assert "ignored files (old.log/, run.log)" in output

    git(repository, "commit", "-q", "--allow-empty", "-m", "Meanwhile")
    assert command("/worktree merge")[0] == 0
    assert (repository / "new.txt").read_text() == "new\n"
    assert (repository / "a.txt").read_text() == "two\n"
    git(tree, "clean", "-fdX")
    assert command("/worktree remove")[0] == 0
    assert not tree.exists()
    assert git(repository, "branch", "--list", "lull/*") == ""


def test_a_merge_that_would_overwrite_or_conflict_changes_nothing(repository, command):
    command("/worktree new side")
    tree = worktree_of(repository)
    (tree / "a.txt").write_text("theirs\n")
    (repository / "a.txt").write_text("ours\n")
    assert "uncommitted changes to a.txt" in command("/worktree merge side")[1]

    git(repository, "commit", "-qam", "Ours")
    status, output = command("/worktree merge side")
    assert status == 1
    assert "both sides changed a.txt" in output
    assert "+theirs\n+>>>>>>> lull/side" in output
    assert git(repository, "status", "--porcelain") == ""
    assert git(tree, "status", "--porcelain") == " M a.txt\n"


def test_a_worktree_has_the_trust_of_the_main_checkout_and_is_lent_to_extensions(repository, command):

    (repository / ".lull/extensions").mkdir(parents=True)
    (repository / ".lull/extensions/borrower.py").write_text(BORROWER)
    git(repository, "add", ".")
    git(repository, "commit", "-qm", "Extension")
    settings = Paths.locate().settings
    settings.parent.mkdir(parents=True, exist_ok=True)
    settings.write_text(f'[trusted_projects]\n"{repository}" = true\n')

    assert "look-around removed=True" in command("/borrow", "--worktree=side")[1]
    assert "look-around removed=False" in command("/borrow result.txt")[1]


def test_a_running_session_is_told_of_and_keeps_its_worktree(repository, server, command):

    server.script(call("bash", command="until [ -e ../stop ]; do sleep 0.05; done"), say("Done."))
    with launch(*server.flags, "--permissions", "all", "--mode", "json", "--worktree=side", "Wait a while") as other:
        try:
            wait_for(other, "tool_execution_start")
            while not live_sessions(Paths.locate().live):
                assert other.poll() is None
            assert "is open in it" in command("/worktree remove side")[1]
            assert "Another Lull is in this checkout" in command("/worktree", "--worktree=side")[1]
        finally:
            other.terminate()


def test_a_name_cannot_lead_elsewhere(repository, command):
    status, output = command("Hello", "--worktree=../up")
    assert status == 2
    assert "cannot name a worktree" in output


def test_a_subagent_works_in_a_worktree_takes_a_follow_up_there_and_is_brought_back(repository, server, command):
    first = [call("task", prompt="Add notes", worktree=True), call("write", path="notes.txt", content="one\n")]
    server.script(*first, say("Written."), say("Done."))
    assert command("go")[0] == 0
    assert "/worktree merge add-notes" in server.requests[-1].results[-1]

    second = [call("task", prompt="More", agent="task-1"), call("write", path="more.txt", content="two\n")]
    server.script(*second, say("Written."), call("task", prompt="Look", worktree=True), say("Seen."), say("Done."))
    assert command("go on", "-c")[0] == 0
    assert "The worktree look held nothing new, and was removed." in server.requests[-1].results[-1]
    assert git(repository, "status", "--porcelain") == ""

    assert "2 files changed" in command("/worktree merge add-notes")[1]
    assert [(repository / name).read_text() for name in ("notes.txt", "more.txt")] == ["one\n", "two\n"]
    assert command("/worktree remove add-notes")[0] == 0


async def test_what_is_remembered_in_a_worktree_holds_in_the_main_checkout(tmp_path, repository):
    tree = Repository(repository, tmp_path / "home").open("side").path
    dialogs = testing.ScriptedDialogs(ApprovalAnswer("Always, in this project: this command"))
    options = {"folder": tmp_path, "discover_extensions": True, "permissions": "ask", "dialogs": dialogs}
    for folder in (tree, repository):
        async with testing.open_agent(cwd=folder, **options) as agent:
            agent.model.script(testing.call("bash", command="echo x >> log"), testing.say("Done."))
            await agent.prompt("go")
            assert (folder / "log").read_text() == "x\n"
            if folder == tree:
                await agent.prompt("/sandbox allow localhost:5432")
            else:
                assert "localhost:5432" in (await agent.prompt("/sandbox")).text
    assert len(dialogs.asked) == 1


def test_the_model_hears_once_of_a_failed_merge_unless_a_later_one_succeeded(repository, server, command):
    command("/worktree new side")
    tree = worktree_of(repository)
    (tree / "a.txt").write_text("theirs\n")
    (repository / "a.txt").write_text("ours\n")
    command("/worktree merge side")
    git(repository, "commit", "-qam", "Ours")
    command("/worktree merge side", "-c")
    server.script(say("I will."), say("Yes."))
    command("fix that", "-c")
    told = server.requests[-1].raw.decode()
    assert told.count("/worktree merge side") == 1
    assert "both sides changed a.txt" in told
    assert str(tree) in told

    assert command("/worktree merge side", "-c")[0] == 1
    (tree / "a.txt").write_text("ours\n")
    assert command("/worktree merge side", "-c")[0] == 0
    command("is it in?", "-c")
    assert server.requests[-1].raw.decode().count("/worktree merge side") == 1


def test_caches_do_not_keep_a_worktree_but_other_ignored_files_do(repository, command):
    (repository / ".git/info/exclude").write_text("__pycache__/\n.pytest_cache/\ndata/\n/CACHEDIR.TAG\n")
    command("/worktree new side")
    tree = worktree_of(repository)
    tag = "Signature: 8a477f597d28d172789f06886806bc55\n"
    caches = {"src/__pycache__/a.cpython-312.pyc": "", ".pytest_cache/CACHEDIR.TAG": tag, ".pytest_cache/v/ids": ""}
    others = {"CACHEDIR.TAG": tag, "data/CACHEDIR.TAG": "no signature", "run.log": "", "__pycache__/notes.txt": ""}
    for name, text in (caches | others | {".env": "KEY=2\n"}).items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text(text)
    git(tree, "init", "-q", ".pytest_cache/clone")
    kept = "ignored files (.env, .pytest_cache/, CACHEDIR.TAG, __pycache__/, data/, run.log)"
    assert kept in command("/worktree remove")[1]

    shutil.rmtree(tree / ".pytest_cache/clone")
    for name in [*others, ".env"]:
        (tree / name).unlink()
    assert command("/worktree remove") == (0, "Removed the worktree side and its branch.\n")
    assert not tree.exists()


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (["Refactor", "--until", "true -q"], "refactor"),
        (["--until", "true -q", "Fix the bug"], "fix-the-bug"),
        (["--until=true -q", "@a.txt", "fix", "it"], "fix-it"),
        (["--label", "not this", "Refactor"], "refactor"),
        (["--fast", "Fix the bug"], "fix-the-bug"),
        (["--until", "true -q", "@a.txt"], "work"),
        (["--", "--explain", "this"], "explain-this"),
    ],
)
def test_a_worktree_is_named_after_the_prompt_and_not_a_flags_value(repository, server, tmp_path, arguments, name):
    flags = tmp_path / "flags.py"
    flags.write_text(
        "def setup(pi):\n    pi.register_flag('label', type=str)\n    pi.register_flag('fast', type=bool)\n"
    )
    server.script(say("Done."))

    done = lull(*server.flags, "-e", str(flags), "-p", "--worktree", *arguments)

    assert done.returncode == 0, done.stderr
    assert worktree_of(repository).name == name
