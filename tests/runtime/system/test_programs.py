import asyncio
import os
import subprocess
import sys

import pytest

import lull


def test_a_program_gets_its_input_folder_and_environment(tmp_path):
    script = 'read -r line; echo "$line $A $HOME"; pwd >&2; exit 3'
    done = lull.run_program(["/bin/sh", "-c", script], cwd=tmp_path, env={"A": "b"}, input=b"\xffa\n")
    assert done == lull.ProgramResult(3, b"\xffa b \n", f"{tmp_path.resolve()}\n".encode(), timed_out=False)


@pytest.mark.parametrize("mode", ["watched", "terminal", "detached"])
def test_a_missing_program_is_named(mode):
    with pytest.raises(lull.ProgramNotFoundError, match="no-such-program"):
        lull.run_program(["no-such-program"], mode=mode)


def test_a_time_limit_keeps_the_output_and_is_never_a_success():
    done = lull.run_program(["sh", "-c", "trap 'exit 0' TERM; echo partial; sleep 99 & wait"], timeout=2)
    assert (done.stdout, done.timed_out, done.ok) == (b"partial\n", True, False)


def test_what_a_program_leaves_behind_ends_with_the_call(lifeline):
    assert lull.run_program(["sh", "-c", f"exec 3>{lifeline.path}; sleep 999 &"]).ok
    assert lifeline.is_released()


async def test_cancelling_ends_the_program(lifeline):
    task = asyncio.create_task(lull.run_program_async(["sh", "-c", f"exec 3>{lifeline.path}; echo >&3; sleep 999"]))
    await lifeline.wait_for_a_line()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await asyncio.to_thread(lifeline.wait_until_released)


def test_a_program_does_not_outlive_a_killed_lull(lifeline):
    code = "import sys, lull; lull.run_program(['sh', '-c', sys.argv[1]])"
    script = f"exec 3>{lifeline.path}; kill -9 $PPID; sleep 999"
    assert subprocess.run([sys.executable, "-c", code, script]).returncode == -9
    lifeline.wait_until_released()


def test_a_lock_keeps_others_out_until_its_holder_dies(tmp_path):
    code = "import sys, pathlib, lull\nwith lull.file_lock(pathlib.Path('lock')): print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(TimeoutError), lull.file_lock(tmp_path / "lock", timeout=0):
            pass
        holder.kill()
        os.waitid(os.P_PID, holder.pid, os.WEXITED | os.WNOWAIT)  # it is a zombie now, and still has its pid
        with lull.file_lock(tmp_path / "lock", timeout=0):
            pass
