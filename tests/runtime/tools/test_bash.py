import asyncio
import os
import subprocess
import sys
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lull_runtime import limits
from lull_runtime.system import long_output
from lull_runtime.system.output_capture import OutputDecoder
from lull_runtime.tools.types import ToolError

OWN_GROUP = "set -m; sleep 99 & set +m"  # as `timeout` and job control do


@pytest.fixture
def lifeline(tools):
    """A named pipe that commands hold open: reading it ends only when the last of their processes has."""
    os.mkfifo(tools.cwd / "line")
    with open(os.open(tools.cwd / "line", os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as line:
        yield line


async def started(tools, command):
    shown = asyncio.Event()
    task = asyncio.create_task(tools.workspace.runner.run(command, on_output=lambda _: shown.set()))
    await shown.wait()
    return task


@pytest.mark.parametrize(
    ("command", "text", "is_error"),
    [
        ("echo out; echo err >&2", "out\nerr", False),
        ("true", "(no output)", False),
        ("echo no; exit 3", "no\n\n[exit 3]", True),
        ("kill -SEGV $$", "(no output)\n\n[killed by SIGSEGV]", True),
        ("cat; read x || echo no input", "no input", False),
        ("(: </dev/tty) 2>/dev/null || echo no terminal", "no terminal", False),
        (r"printf '\033[31mr\303\251d\033[0m\0\377\033]0;title\a\r\n'", "réd\ufffd", False),
    ],
)
async def test_what_the_model_is_told(tools, command, text, is_error):
    result = await tools.bash(command=command)
    assert (result.text, result.is_error) == (text, is_error)


async def test_a_timeout_keeps_the_output_and_is_never_a_success(tools):
    result = await tools.bash(command="trap 'exit 0' TERM; echo partial; sleep 99 & wait", timeout=2)
    assert (result.text, result.is_error) == ("partial\n\n[timed out after 2 s]", True)
    assert "".join(tools.live) == "partial\n"


async def test_a_background_child_runs_on_and_may_print_until_the_end(tools, lifeline):
    os.mkfifo(tools.cwd / "go")
    result = await tools.bash(command="exec 3>line; (read <go; seq 30000 && echo alive >&3; sleep 999) & echo hi")
    assert result.text == "hi"
    (tools.cwd / "go").write_text("\n")
    os.set_blocking(lifeline.fileno(), True)
    assert lifeline.read(6) == b"alive\n"
    await tools.workspace.runner.close()
    assert lifeline.read(1) == b""


@pytest.mark.parametrize("prefix", ["", "trap '' TERM;", f"{OWN_GROUP};"])
async def test_an_abort_ends_every_process(tools, lifeline, prefix):
    task = await started(tools, f"exec 3>line; {prefix} printf 'no line end'; sleep 99; touch x")
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert lifeline.read(1) == b""
    assert not (tools.cwd / "x").exists()


KILLED = """
import asyncio, sys
from pathlib import Path
from lull_runtime.tools.types import Workspace
async def main():
    for command in sys.argv[1:]:
        await Workspace(Path.cwd(), Path.cwd(), str).runner.run(command)
asyncio.run(main())
"""


def test_commands_do_not_outlive_a_killed_lull(tools, lifeline):
    commands = ["exec 3>line; sleep 999 &", f"exec 3>line; {OWN_GROUP}; kill -9 $PPID; sleep 999"]
    assert subprocess.run([sys.executable, "-c", KILLED, *commands], cwd=tools.cwd).returncode == -9
    os.set_blocking(lifeline.fileno(), True)
    assert lifeline.read(1) == b""


async def test_a_flood_takes_little_memory_and_keeps_its_end(tools, monkeypatch):
    monkeypatch.setattr(limits, "SPILL_BYTES", 2_000_000)
    tracemalloc.start()
    result = await tools.bash(command="yes 'a hunter2-token' | head -n 4000000; echo the end")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    (file,) = tools.workspace.output_dir.iterdir()
    saved = file.read_text()
    assert peak < 8_000_000
    assert result.text.endswith("a [secret]\nthe end")
    assert str(file) in result.text
    assert tools.workspace.bound(result.text) == result.text
    assert len(saved) <= 2_000_000
    assert "hunter" not in saved
    assert saved.endswith("the end\n")
    assert max(map(len, tools.live)) < 30_000
    assert tools.live[-1].endswith("the end\n")


@pytest.mark.parametrize("count", [20_000, 300_000])
async def test_one_giant_line_is_shown_in_part_and_saved_without_its_secrets(tools, count):
    done = await tools.workspace.runner.run(f"yes hunter2-token | head -n {count} | tr -d '\\n'")
    assert done.output.endswith("[secret]" * 1000)
    assert "token" not in done.output
    assert done.full_output_path.read_text() == "[secret]" * count


async def test_output_that_cannot_be_saved_costs_a_note(tools):
    tools.workspace.output_dir.write_text("in the way")
    result = await tools.bash(command="seq 200000")
    assert "could not be saved" in result.text
    assert result.text.endswith("\n200000")
    assert not result.is_error


PIECES = ["é", "日", "a", "\n", "\r\n", "\r", "\x1b[1;31m", "\x1b]8;;x\x1b\\", "\x1b]0;t\x07", "\x1b(B", "\0", "\x9b"]


@given(st.lists(st.sampled_from(PIECES)), st.integers(1, 5))
def test_cleaning_does_not_depend_on_where_reads_split(pieces, size):
    data, cleaner = "".join(pieces).encode(), OutputDecoder()
    text = "".join(cleaner.feed(data[at : at + size]) for at in range(0, len(data), size)) + cleaner.feed(
        b"", last=True
    )
    assert text == OutputDecoder().feed(data, last=True)
    assert set(text) <= set("é日a\n")


async def test_our_virtual_environment_stays_out_unless_it_is_the_projects(tools, monkeypatch):
    for venv, kept in ((tools.cwd.parent / "lull-venv", False), (tools.cwd / ".venv", True)):
        monkeypatch.setattr(sys, "prefix", str(venv))
        monkeypatch.setenv("VIRTUAL_ENV", str(venv))
        monkeypatch.setenv("PATH", f"{venv}/bin:/usr/bin:/bin")
        text = (await tools.bash(command='echo "$VIRTUAL_ENV|$PATH"')).text
        assert text == (f"{venv}|{venv}/bin:/usr/bin:/bin" if kept else "|/usr/bin:/bin")


async def test_a_sequence_runs_without_a_shell(tools):
    done = await tools.workspace.runner.run(["printf", "%s", "$HOME; *"])
    assert (done.output, done.exit_code) == ("$HOME; *", 0)
    assert (await tools.workspace.runner.run(["no-such-program"])).exit_code == 127
    assert (await tools.workspace.runner.run("echo $A", env={"A": "b"})).output == "b\n"


async def test_a_command_that_cannot_start_says_why(tools):
    with pytest.raises(ToolError, match="NUL"):
        await tools.bash(command="echo \0")
    with pytest.raises(ToolError, match="does not exist"):
        await tools.workspace.runner.run("true", cwd=tools.cwd / "missing")


async def test_saved_outputs_keep_to_a_total_and_the_oldest_go_first(tools, monkeypatch):
    monkeypatch.setattr(long_output, "_KEEP_BYTES", 250_000)
    for number in range(5):
        await tools.bash(command=f"yes {number} | head -c 100000")

    saved = sorted(file.read_text()[0] for file in tools.workspace.output_dir.iterdir())
    assert saved == ["2", "3", "4"]  # room is made before each, so the newest comes on top
