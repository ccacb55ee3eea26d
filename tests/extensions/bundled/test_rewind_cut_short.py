"""An /undo of hundreds of files that a real signal or a really full disk cuts short."""

import signal
import subprocess
from pathlib import Path

import pytest

from support import servers
from support.agents import write
from support.command import LULL, lull
from support.command import project as project
from support.command import server as server

pytestmark = pytest.mark.process

NAMES = [f"{number:03}.txt" for number in range(200)]
# The signal comes as a file in the middle is about to be replaced, so that no timing decides the test.
SIGNALLER = """
import os, sys

def setup(pi):
    def signal_halfway(event, arguments):
        if event == "os.rename" and str(arguments[1]).endswith("100.txt"):
            os.kill(os.getpid(), {number})
    sys.addaudithook(signal_halfway)
"""


def change_all(folder, server, *prefix):
    for name in NAMES:
        write(folder / name, f"old {name}\n")
    server.script(servers.call("bash", command="truncate -s 0 *.txt"), servers.say("Done."))
    subprocess.run([*prefix, LULL, *server.flags, "--permissions", "all", "-p", "go"], input=b"", check=True)
    assert restored(folder) == 0


def restored(folder):
    return sum((folder / name).read_text() == f"old {name}\n" for name in NAMES)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGHUP])
def test_after_a_signal_the_next_start_finishes_it(project, server, tmp_path, ending):
    change_all(project, server)
    signaller = write(tmp_path / "signaller.py", SIGNALLER.format(number=int(ending)))

    ended = lull(*server.flags, "-e", signaller, "-c", "-p", "/undo --yes")
    assert ended.returncode in (-ending, 128 + ending)
    if ending == signal.SIGKILL:
        assert restored(project) == 100
    was_cut_short = restored(project) < len(NAMES)
    server.script(servers.say("Hello."))
    started = lull(*server.flags, "-c", "-p", "hello")

    assert restored(project) == len(NAMES)
    assert sorted(path.name for path in project.iterdir()) == NAMES
    assert ("has now been finished: 200 files" in started.stderr) == was_cut_short
    assert "truncate" not in str(server.requests[-1].json["messages"])


@pytest.fixture
def small_disk(project):
    """Mounts 2 MB over the project. Gives the words that run a command there, and the way to it from outside."""
    script = 'mount -t tmpfs -o size=2m none "$0" && echo mounted && read _'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    if subprocess.run("unshare -Urm true", shell=True, capture_output=True).returncode:
        pytest.skip("this user cannot make a mount namespace")
    with subprocess.Popen(["unshare", "-Urm", "sh", "-c", script, project], **pipes) as holder:
        assert holder.stdout.readline() == b"mounted\n"
        enter = ["nsenter", "-t", str(holder.pid), "-U", "-m", "--preserve-credentials", "env", "-C", project]
        yield enter, Path(f"/proc/{holder.pid}/root{project}")


def test_after_a_full_disk_it_says_so_and_is_finished_once_there_is_room(small_disk, server):
    enter, folder = small_disk
    change_all(folder, server, *enter)
    write(folder / "filler", "x" * 1_700_000)

    full = lull(*enter[1:], LULL, *server.flags, "-c", "-p", "/undo --yes", command="nsenter")
    assert full.returncode == 1
    assert "No space left on device. Make room" in full.stderr
    assert 0 < restored(folder) < len(NAMES)

    (folder / "filler").unlink()
    server.script(servers.say("Hello."))
    started = lull(*enter[1:], LULL, *server.flags, "-p", "hello", command="nsenter")

    assert restored(folder) == len(NAMES)
    assert "has now been finished" in started.stderr
