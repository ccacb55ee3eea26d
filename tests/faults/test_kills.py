"""Lull is killed, at random and at the worst moments, and opened again."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from lull_runtime.system.paths import Paths
from support.agents import write
from support.command import lull
from support.outside import drafts, has_settled
from support.servers import call, say

pytestmark = pytest.mark.process
BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def measure(name, *arguments, tmp_path):
    argv, env = [sys.executable, BENCHMARKS / name, *map(str, arguments)], os.environ | {"TMPDIR": str(tmp_path)}
    done = subprocess.run(argv, capture_output=True, text=True, env=env)
    assert done.stdout, done.stderr
    return json.loads(done.stdout), done.stderr


def test_random_kills_lose_and_duplicate_nothing(tmp_path):
    report, details = measure("crash", "--points", 6, "--seed", 3, tmp_path=tmp_path)

    assert not any(report["faults"].values()), details
    assert report["covered"]["prompts"] >= 6


@pytest.mark.parametrize("kind", ["undo", "subagents"])
def test_a_kill_inside_other_work_loses_nothing(tmp_path, kind):
    report, details = measure("crash", "--points", 1, "--only", kind, tmp_path=tmp_path)

    assert not any(report["faults"].values()), details


def test_the_random_kills_notice_a_session_that_is_not_written(tmp_path):
    careless = "from lull_runtime.storage.writer import Writer\ndef setup(pi): Writer._append = lambda *_: None\n"
    flags = ["--", "-e", write(tmp_path / "careless.py", careless)]

    report, _ = measure("crash", "--points", 1, "--seed", 3, *flags, tmp_path=tmp_path)

    assert report["faults"]["lost"] > 0


def test_a_soak_leaves_no_tasks_children_or_open_files(tmp_path):
    report, _ = measure("soak", "--steps", 60, tmp_path=tmp_path)

    assert (report["grew"], report["errors"]) == ([], [])
    assert report["covered"]["faults"] > 0
    assert report["covered"]["reload"] > 0


@pytest.mark.parametrize(
    "dying",
    ["pi.on('input', die)", "pi.on('input', lambda *_: setattr(os, 'fsync', die))"],
    ids=["just before it is stored", "just after"],
)
def test_a_prompt_comes_back_once_wherever_the_kill_falls(app, server, project, dying):
    write(project / "dying.py", f"import os\ndef die(*_): os.kill(os.getpid(), 9)\ndef setup(pi): {dying}\n")
    terminal = app("-e", "dying.py")
    terminal.send("hello")
    terminal.until(lambda: drafts() == ["hello"])
    terminal.send(" there\r")
    assert terminal.exit_status() == -9

    terminal = app("-c", until="❯ hello there")
    terminal.send("!\r")
    terminal.until("All done.")

    assert [message["content"] for message in server.requests[0].history[1:]] == ["hello there!"]


def test_the_user_is_told_of_a_shell_command_and_a_run_that_were_cut_off(server, project):
    server.script(call("ls"), say("Never", fault="silence"))
    dying = "import os\ndef setup(pi): pi.on('turn_end', lambda *_: os.kill(os.getpid(), 9))\n"
    assert lull(*server.flags, "-e", write(project / "dying.py", dying), "-p", "go").returncode == -9

    killed = lull("-c", "-p", "!echo ran >> runs; kill -9 $PPID")
    told, again = lull("-c", "-p", "/session"), lull("-c", "-p", "/session")

    assert killed.returncode == -9
    assert "The last run stopped after a tool call" in killed.stderr
    assert "stopped during !echo ran" in told.stderr
    assert "!echo" not in again.stderr
    assert (project / "runs").read_text() == "ran\n"
    assert len(server.requests) == 1


def test_a_cut_off_shell_command_is_told_of_even_as_a_sessions_first_act(project):
    assert lull("-p", "!kill -9 $PPID").returncode == -9

    assert "stopped during !kill" in lull("-c", "-p", "/session").stderr


def test_scratch_files_of_killed_processes_are_cleared_and_nothing_else(app, server, project):
    data = Paths.locate().data
    stale = [write(folder / ".lull-0123abcd.tmp", "half") for folder in (data, data / "drafts", project, project / "a")]
    others = [write(project / "notes.tmp", "the user's"), write(data / ".lull-89abcdef.tmp", "being written")]
    for path in *stale, others[0]:
        os.utime(path, (0, 0))
    server.script(call("write", path="a/new.txt", content="new"))

    app("go", until="All done.").until(lambda: not any(path.exists() for path in stale))

    assert all(path.exists() for path in others)


def test_a_second_app_on_the_same_session_goes_on_in_a_fork(app, server):
    first = app("one", until="All done.")
    (path,) = Paths.locate().sessions.glob("*/*.jsonl")
    first.until(lambda: has_settled("All done."))
    before = path.read_bytes()

    second = app("-c", until="Go on in a fork of it?")
    second.send("\r")
    second.until("% of ")
    second.send("two\r")
    second.until(lambda: second.text.count("All done.") == 2)

    assert [message["content"] for message in server.requests[1].history[1:]] == ["one", "All done.", "two"]
    assert path.read_bytes() == before
    assert first.process.poll() is None
