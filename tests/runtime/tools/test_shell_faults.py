"""Commands in the surroundings that users really have."""

import os
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lull.testing import open_agent
from lull_runtime.system import output_capture
from lull_runtime.system.command_runner import CommandRunner
from lull_runtime.system.output_capture import OutputDecoder
from lull_runtime.system.redraws import Redraws
from support.agents import write


@pytest.fixture(autouse=True)
def thinning_goes_on(monkeypatch):
    """On a slow machine, a progress bar could use up the time for thinning, and count as a flood."""
    monkeypatch.setattr(output_capture, "_THINNING_SECONDS", 600)


@pytest.mark.parametrize("frame", [r"\r%s of 3000 [====>%100s]", r"\033[2K\033[1G%s of 3000%s", r"%s of 3000%s\r"])
async def test_a_progress_bar_keeps_its_last_frame_and_pushes_nothing_out(tools, frame):
    loop = f"for n in $(seq 3000); do printf '{frame}' $n ''; [ $n = 99 ] && printf '\\rslow mirror\\r'; done"
    text = (await tools.bash(command=f"echo warning: old; {loop}; echo; echo end")).text
    assert len(text) < 400
    for kept in ("warning: old\n", "slow mirror\n", "3000 of 3000", "\nend", "lines that were drawn over"):
        assert kept in text


def thinned(text, size=None):
    """The text as the model gets it, if it is read in blocks of this size."""
    data = text.encode()
    size = size or len(data) + 1
    redraws = Redraws()
    passed = [redraws.feed(data[at : at + size]) for at in range(0, len(data), size)]
    return OutputDecoder().feed(b"".join(passed) + redraws.flush(), last=True)


@pytest.mark.parametrize(
    "frame",
    [
        r"\033[2A\033[2Kfirst: %s of 3000\n\033[2Ksecond: %s of 3000\n",
        r"\033[2F\033[Jfirst: %s of 3000\nsecond: %s of 3000\n",
        r"\033[1A\033[2K\033[1A\033[2K\033[G\033[32mfirst\033[0m: %s of 3000\nsecond: %s of 3000\n",
        r"\033[2A\033[2K\rfirst: %s of 3000\r\033[2B\033[1A\033[2K\rsecond: %s of 3000\r\033[1B",
    ],
)
async def test_bars_that_move_the_cursor_up_keep_their_last_frames_and_push_nothing_out(tools, frame):
    loop = f"for n in $(seq 3000); do printf '{frame}' $n $n; done"
    text = (await tools.bash(command=f"echo warning: old; echo first; echo second; {loop}; echo end")).text
    assert text.splitlines() == [
        *("warning: old", "first", "second"),
        "[5,998 lines that were drawn over are left out]",
        *("first: 3000 of 3000", "second: 3000 of 3000", "end"),
    ]


def test_lines_that_scroll_past_a_bar_all_stay():
    printed = "".join(f"\x1b[1A\x1b[2Ktest {n} failed\nrunning {n} of 500\n" for n in range(500))
    lines = thinned(f"starting\n{printed}", 100).splitlines()
    assert [line for line in lines if "failed" in line] == [f"test {n} failed" for n in range(500)]
    assert [line for line in lines if "running" in line] == ["running 499 of 500"]


@pytest.mark.parametrize("size", [1, 7, None])
@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        ("got   0%" + "".join(f"\b\b\b\b{n % 101:3}%" for n in range(2020)) + " done\n", "got 100% done\n"),
        ("wait " + "\x1b[36m⠋\x1b[0m\b⠙\b" * 600 + "ok", "wait ok"),
        ("N\bNA\bAM\bME\bE _\bl_\bs\n", "NAME ls\n"),
        ("100%\b\b\b\b\nnext", "100%\nnext"),
        ("loading\b\b\b\b\b\b\b\b\b\x1b[Kdone", "done"),
    ],
    ids=["counter", "spinner", "bold", "not drawn over", "erased"],
)
def test_backspaces_give_what_a_terminal_shows(printed, shown, size):
    assert thinned(printed, size) == shown


MOVES = ["a", "é1", "b2", "\n", "\r", "\r\n", "\x1b[A", "\x1b[3F", "\x1b[2B", "\x1b[2K", "\x1b[J", "\x1b[G", "\x1b[1m"]


@given(st.lists(st.sampled_from(MOVES), max_size=60), st.integers(1, 7))
def test_moving_the_cursor_loses_no_letter_wherever_reads_split(pieces, size):
    printed = "".join(pieces)
    whole = thinned(printed)
    assert thinned(printed, size).split() == whole.split()
    assert {"a", "b"} & set(printed) <= set(whole)


async def test_a_secret_of_several_lines_is_hidden_wherever_it_falls_in_a_long_output(tmp_path):
    runner = CommandRunner(tmp_path, tmp_path, partial(re.compile(r"BEGIN\n(hunter2\n)+END").sub, "[key]"))
    (tmp_path / "keys").write_text(("BEGIN\n" + "hunter2\n" * 300 + "END\n") * 1000)
    done = await runner.run("cat keys")
    await runner.close()
    assert done.full_output_path.read_text() == "[key]\n" * 1000


@given(st.lists(st.sampled_from(["a", "b", "1", "\r", "\r", "\n", "\r\n"]), max_size=60), st.integers(1, 7))
def test_thinning_loses_no_words_and_no_line_that_was_not_drawn_over(pieces, size):
    printed = "".join(pieces)
    before = printed.split()
    after = thinned(printed, size).split()
    if "drawn" in after:
        assert {word.replace("1", "") for word in before} - {""} <= {word.replace("1", "") for word in after}
    else:
        assert after == before


async def test_no_editor_is_waited_for(tools, monkeypatch):
    for name in ("EDITOR", "VISUAL", "GIT_SEQUENCE_EDITOR"):
        monkeypatch.setenv(name, "sleep 99 #")
    git = "git -c user.name=T -c user.email=t@example.com"
    commit = f"git init -q && {git} commit -q --allow-empty -m One"
    result = await tools.bash(command=f"{commit} && {git} rebase -i --root && ! $EDITOR", timeout=20)
    assert not result.is_error


async def test_the_bash_on_path_runs_commands(tools, monkeypatch, tmp_path):
    own = tmp_path / "own/bash"
    own.parent.mkdir()
    own.symlink_to(shutil.which("bash"))
    monkeypatch.setenv("PATH", f"{own.parent}:{os.environ['PATH']}")
    assert (await tools.bash(command="echo $0")).text == str(own)


async def test_commands_follow_a_renamed_folder_and_start_without_a_removed_one(tools):
    renamed = tools.cwd.with_name("renamed")
    tools.cwd.rename(renamed)
    assert (await tools.bash(command="pwd")).text.startswith(f"{renamed}\n\n[The working folder")
    shutil.rmtree(renamed)
    assert (await tools.bash(command=f"ls -A; mkdir {tools.cwd}")).text.startswith("[The working folder")
    assert (await tools.bash(command="pwd")).text == str(tools.cwd)


async def test_the_users_commands_know_their_aliases(monkeypatch):
    monkeypatch.setenv("SHELL", shutil.which("bash"))
    write(Path.home() / ".bashrc", """echo "noise's"; alias say='echo' hi="say \\"it's\\" me"\n""")
    async with open_agent() as agent:
        result = await agent.prompt("!true && hi there")
    assert result.text == "it's me there\n"


def test_a_command_may_hold_what_the_locale_lacks(tmp_path):
    program = "import lull; print(lull.run_program(['echo', '\\u2713']).stdout)"
    env = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    assert done.stdout.strip() == repr("✓\n".encode())


async def test_a_folder_whose_name_is_not_utf8_can_be_trusted(tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    folder.mkdir()
    async with open_agent(cwd=folder, trust=None) as agent:
        assert (await agent.prompt("/trust")).error is None
        await agent.reopen()
        assert agent.pi.context.project_trusted
