"""The review screen of /diff, and the lines that say what changed. After a deliberate change: --snapshot-update."""

import os
import random
import subprocess
import sys

import pytest

from lull import Notification
from lull.testing import call, open_agent, say, together
from lull_extensions.bundled.rewind.diffs import FileDiff
from lull_extensions.bundled.rewind.review.hunks import split_hunks
from support import servers
from support.stage import Stage
from support.terminal import Terminal

CART = "".join(f"price_{number} = {number}\n" for number in range(1, 41))
FIRST = {"oldText": "price_3 = 3\n", "newText": "price_3 = 300\n"}
SECOND = {"oldText": "price_30 = 30\n", "newText": "price_30 = 31\nprice_tax = 2\n"}
EDIT = call("edit", path="cart.py", edits=[FIRST, SECOND])
SHUFFLE = call("bash", command="mv notes.md README.md; rm old.txt; printf 'PNG\\0' > logo.png")


def fill(folder):
    (folder / "cart.py").write_text(CART)
    (folder / "notes.md").write_text("# Notes\n")
    (folder / "old.txt").write_text("unused\n")
    commit = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "-qm", "Start"]
    for arguments in (["init", "-qb", "main"], ["add", "."], commit):
        subprocess.run(["git", *arguments], cwd=folder, check=True)


@pytest.fixture
def stage():
    stage = Stage()
    stage.model.otherwise = say("Done.")
    fill(stage.cwd)
    return stage


async def work(stage, *steps):
    stage.model.script(*steps)
    await stage.say("work")


async def review(stage):
    await stage.type("/diff\r")
    await stage.until("Whole session")


async def close(stage):
    await stage.press("escape")
    await stage.until(lambda: not stage.view.shows_custom_screen)
    await stage.idle()


@pytest.mark.parametrize("size", [(80, 24), (160, 36)], ids=["narrow", "wide"])
def test_screen(stage, size, snap_compare):
    async def run(pilot):
        await stage.ready()
        await work(stage, EDIT, SHUFFLE, call("write", path="tests/test_cart.py", content="assert total([]) == 0\n"))
        await review(stage)
        await stage.press("down")
        await stage.until("hunk 1 of 2")

    assert snap_compare(stage.build(discover_extensions=True), terminal_size=size, run_before=run)


async def test_a_hunk_is_reverted_only_after_a_yes_and_the_model_is_told_and_redo_brings_it_back(stage):
    async with stage.open(discover_extensions=True):
        await work(stage, EDIT)
        edited = (stage.cwd / "cart.py").read_text()
        await review(stage)
        await stage.press("r", "enter", "right", "r")
        await stage.until("Revert hunk 2 of cart.py?")
        assert (stage.cwd / "cart.py").read_text() == edited

        await stage.press("y")
        await stage.until("hunk 1 of 1")
        assert (stage.cwd / "cart.py").read_text() == CART.replace(*FIRST.values())

        await close(stage)
        await stage.say("next")
        assert "cart.py" in " ".join(stage.sent()[-2:])
        await stage.say("/redo --yes")
        await stage.until("Took back the revert")
        assert (stage.cwd / "cart.py").read_text() == edited


async def test_a_rename_is_one_row_and_reverting_it_moves_the_file_back(stage):
    async with stage.open(discover_extensions=True):
        await work(stage, call("bash", command="mv notes.md README.md"))
        await review(stage)
        await stage.until("R notes.md → README.md")
        await stage.type("Ry")
        await stage.until("Reverted README.md")
        assert [path.name for path in stage.cwd.glob("*.md")] == ["notes.md"]


async def test_a_file_that_changed_behind_the_screen_is_not_overwritten(stage):
    async with stage.open(discover_extensions=True):
        await work(stage, EDIT)
        await review(stage)
        mine = (stage.cwd / "cart.py").read_text() + "mine = 1\n"
        stage.write("cart.py", mine)
        await stage.type("ry")
        await stage.until("has changed")
        assert (stage.cwd / "cart.py").read_text() == mine


async def test_tab_switches_between_the_session_and_the_last_prompt(stage):
    async with stage.open(discover_extensions=True):
        await work(stage, EDIT)
        await work(stage, call("write", path="new.py", content="x = 1\n"))
        await review(stage)
        await stage.until("2 files changed, +4 -2")
        await stage.press("tab")
        await stage.until("1 file changed, +1 -0")
        assert "cart.py" not in stage.screen


async def test_comments_go_into_the_prompt_with_their_places(stage):
    async with stage.open(discover_extensions=True):
        await work(stage, EDIT)
        await review(stage)
        await stage.type("cwhy [b]300?\r")
        await stage.until("The comment is in the prompt")
        await stage.type("nc")
        await stage.until("Comment on cart.py:30-31")
        await stage.paste("no\ntax")
        await stage.until("no tax")
        await stage.press("enter")
        await stage.until("The comment is in the prompt")
        await close(stage)
        assert stage.typed == "In cart.py:3: why [b]300?\nIn cart.py:30-31: no tax\n"


async def test_odd_names_and_binary_huge_and_long_files_are_shown_safely(stage):
    script = r"""printf 'a\033[2Jb\n' > $'![red]\e]0;x\a\n\xff'
        printf '\0' > binary; yes | head -c 6000000 > huge; head -c 100000 /dev/zero | tr '\0' x > long"""
    async with stage.open(discover_extensions=True):
        await work(stage, call("bash", command=script))
        await review(stage)
        await stage.until(r"A ![red]\x1b]0;x\x07\n")
        await stage.until("a␛[2Jb")
        assert "\x1b" not in stage.screen
        await stage.press("down")
        await stage.until("A binary file, 1 ")
        await stage.press("down")
        await stage.until("Too large to show")
        await stage.press("down", "pagedown", "pagedown", "pagedown")
        await stage.until("more characters")


async def test_among_many_files_one_is_found_by_name_and_only_it_is_drawn(stage, monkeypatch):
    async with stage.open(discover_extensions=True):
        await work(stage, call("bash", command="for n in $(seq 1000 1299); do echo line$n > file$n; done"))
        await stage.until("the command changed 300 files (new)")
        drawn = []
        patch = FileDiff.patch
        monkeypatch.setattr(FileDiff, "patch", lambda file: drawn.append(file.path) or patch(file))
        await review(stage)
        await stage.press("end")
        await stage.until("line1299")
        assert drawn == ["file1000", "file1299"]

        await stage.type("/1234\r")
        await stage.until("line1234")
        await stage.press("escape")
        await stage.until("file 235 of 300")


async def test_a_command_names_its_files_and_the_run_ends_with_a_sum(stage):
    async with stage.open(discover_extensions=True, size=(120, 40)):
        await work(stage, together(EDIT, SHUFFLE))
        await stage.until("4 files changed, +3 -3 · /diff to review")
        assert "the command changed notes.md → README.md, logo.png (new), old.txt (deleted)" in stage.screen

        await stage.say("!echo more >> cart.py")
        await stage.until("the command changed cart.py")


async def test_the_sum_counts_a_subagents_changes_and_only_those_of_this_run(stage):
    async with stage.open(discover_extensions=True, size=(120, 40)):
        await work(stage, call("write", path="a", content="a\n"))
        await stage.until("1 file changed, +1 -0 · /diff to review")
        await work(stage, call("task", prompt="Do it."), call("bash", command="seq 3 > b"), say("Did."))
        await stage.until("1 file changed, +3 -0 · /diff to review")


async def test_a_run_that_changed_nothing_says_nothing(stage):
    async with stage.open(discover_extensions=True):
        await work(stage, call("bash", command="true"))
        await stage.idle()
        assert "Done." in stage.screen
        assert "changed" not in stage.screen


async def test_without_a_terminal_the_output_stays_as_scripts_and_editors_know_it():
    async with open_agent(discover_extensions=True) as agent:
        agent.model.script(call("bash", command="touch a"), say("Done."))
        await agent.prompt("go")
        assert [event for event in agent.events if isinstance(event, Notification)] == []


def test_reverting_every_hunk_gives_the_old_bytes():
    rng = random.Random(1)
    pieces = [b"a\n", b"b\r\n", b"\xff\n", b"\n", b"@@ -1 +1 @@\n", b"-- c\n", b"d\re\x0c\n", b"no end"]
    for _ in range(300):
        lines = rng.choices(pieces, k=rng.randrange(40))
        old = b"".join(lines)
        for _ in range(rng.randrange(4)):
            at = rng.randrange(len(lines) + 1)
            lines[at : at + rng.randrange(3)] = rng.choices(pieces, k=rng.randrange(3))
        new = b"".join(lines)
        for hunk in reversed(split_hunks(FileDiff("file", old, new).patch())):
            new = hunk.reverted(old, new)
        assert new == old


def test_the_editor_program_opens_at_the_hunk_and_the_screen_comes_back(tmp_path):
    project = tmp_path / "shop"
    project.mkdir()
    fill(project)
    editor = tmp_path / "vim"
    editor.write_text('#!/bin/sh\necho "at $1"; read -r answer\n')
    editor.chmod(0o755)
    with servers.FakeServer("openai-chat") as server:
        server.script(servers.call("edit", path="cart.py", edits=[FIRST, SECOND]), servers.say("Done."))
        argv = [sys.executable, "-m", "lull", *server.flags, "go"]
        terminal = Terminal(argv, project, env={"VISUAL": str(editor)})
        try:
            terminal.until("/diff to review")
            terminal.send("/diff\r")
            terminal.until("Whole session")
            terminal.send("ne")
            terminal.until("at +30")
            terminal.screen.reset()
            terminal.send("\r")
            terminal.until("hunk 2 of 2")
        finally:
            terminal.close()


async def test_before_an_undo_a_file_can_be_unticked_and_a_doubted_one_ticked(stage):
    outside = stage.cwd.parent / "outside.txt"
    outside.write_text("from elsewhere\n")
    os.utime(outside, (1e9, 1e9))
    async with stage.open(discover_extensions=True):
        await work(stage, call("bash", command="touch a; mv notes.md b.md; rm old.txt; mv ../outside.txt ."))
        await stage.type("/undo\r")
        await stage.until("3 of 4 ticked")
        await stage.press("escape")
        await stage.until("Nothing was changed")

        await stage.type("/undo\r")
        await stage.until("[ ] leave    outside.txt")
        await stage.press("down", "space", "down", "down", "space")
        await stage.until("[x] undo     outside.txt")
        assert "[ ] rename   b.md → notes.md" in stage.screen
        await stage.press("enter")
        await stage.until("Went back")

    assert sorted(path.name for path in stage.cwd.glob("[!.]*")) == ["b.md", "cart.py", "old.txt"]


async def test_many_files_are_named_by_folder_and_the_list_before_an_undo_fills_the_screen(stage):
    folder = "tests/typing/a_long_name_that_makes_each_row_wrap"
    async with stage.open(discover_extensions=True):
        await work(stage, call("bash", command=f"mkdir -p {folder}; touch {folder}/{{10..39}}.py; rm old.txt"))
        await stage.until("old.txt (deleted), 30 files in")

        await stage.type("/undo\r")
        await stage.until("31 of 31 ticked · 21 below")
        assert "\n       (during a command)" in stage.screen
        await stage.press("escape")


async def test_reverting_one_file_of_several_adds_no_warning(stage):
    async with stage.open(discover_extensions=True):
        await work(stage, together(EDIT, SHUFFLE))
        await review(stage)
        await stage.press("R", "y")
        await stage.until("3 files changed")
        assert "is unknown" not in stage.screen


async def test_a_file_that_may_be_the_only_copy_is_listed_with_a_caution(stage):
    (stage.cwd / ".gitignore").write_text("*.log\n")
    (stage.cwd / "a.log").write_text("logged\n")
    async with stage.open(discover_extensions=True):
        await work(stage, call("bash", command="cat a.log > new.txt; rm a.log"))
        await stage.until("1 file changed, +1 -0")
        await review(stage)
        await stage.until("caution +1")
        await stage.until("Left by /undo: it may have come from elsewhere, and be the only copy.")
        await stage.type("R")
        await stage.until("Delete new.txt? Left by /undo")
        await stage.type("y")
        await stage.until("Reverted new.txt")
        await close(stage)
        await stage.say("/redo --yes")
        await stage.until("Took back the revert")
        assert (stage.cwd / "new.txt").read_text() == "logged\n"


@pytest.mark.parametrize(
    ("command", "lines"),
    [
        ("chmod 755 old.txt", "b/old.txt\nold mode 100644\nnew mode 100755\n"),
        ("chmod 600 old.txt; echo more >> old.txt", "b/old.txt\nold mode 100644\nnew mode 100600\n--- "),
        ("mv old.txt run; chmod 755 run", "b/run\nold mode 100644\nnew mode 100755\nrename from old.txt\n"),
        ("touch run; chmod 755 run", "b/run\nnew file mode 100755\n"),
        ("ln -s old.txt link", "b/link\nnew file mode 120000\n"),
        ("rm old.txt", "b/old.txt\ndeleted file mode 100644\n"),
    ],
)
async def test_the_text_of_a_diff_gives_the_modes(command, lines):
    async with open_agent(discover_extensions=True) as agent:
        fill(agent.cwd)
        (agent.cwd / "old.txt").chmod(0o644)
        agent.model.script(call("bash", command=command), say("Done."))
        await agent.prompt("go")

        assert lines in (await agent.prompt("/diff")).text


async def test_a_change_of_mode_is_on_the_screen(stage):
    (stage.cwd / "old.txt").chmod(0o644)
    async with stage.open(discover_extensions=True):
        await work(stage, call("bash", command="chmod 755 old.txt; echo more >> old.txt"))
        await review(stage)
        await stage.until("The mode changed from 100644 to 100755.")
        await close(stage)
        await stage.say("/diff old.txt")
        await stage.until("old.txt  mode changed")


async def test_a_rename_in_the_transcript_has_its_name_and_is_no_change_of_mode(stage):
    async with stage.open(discover_extensions=True):
        await work(stage, call("bash", command="mv old.txt a-much-longer-name.txt"))
        await stage.say("/diff old.txt")
        await stage.until("± a-much-longer-name.txt  renamed from old.txt")
