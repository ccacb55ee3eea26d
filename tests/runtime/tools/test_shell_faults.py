"""Commands in the surroundings that users really have."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lull.testing import open_agent
from lull_runtime.system.command_output import OutputDecoder
from lull_runtime.system.redraws import Redraws
from support.agents import write


@pytest.mark.parametrize("frame", [r"\r%s of 3000 [====>%100s]", r"\033[2K\033[1G%s of 3000%s", r"%s of 3000%s\r"])
async def test_a_progress_bar_keeps_its_last_frame_and_pushes_nothing_out(tools, frame):
    loop = f"for n in $(seq 3000); do printf '{frame}' $n ''; [ $n = 99 ] && printf '\\rslow mirror\\r'; done"
    text = (await tools.bash(command=f"echo warning: old; {loop}; echo; echo end")).text
    assert len(text) < 400
    for kept in ("warning: old\n", "slow mirror\n", "3000 of 3000", "\nend", "lines that were drawn over"):
        assert kept in text


@given(st.lists(st.sampled_from(["a", "b", "1", "\r", "\r", "\n", "\r\n"]), max_size=60), st.integers(1, 7))
def test_thinning_loses_no_words_and_no_line_that_was_not_drawn_over(pieces, size):
    data = "".join(pieces).encode()
    redraws = Redraws()
    thinned = b"".join(redraws.feed(data[at : at + size]) for at in range(0, len(data), size)) + redraws.flush()
    before, after = (OutputDecoder().feed(one, last=True).split() for one in (data, thinned))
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
