import os
import subprocess

import pytest

from support.command import LULL, lull
from support.servers import say

pytestmark = [pytest.mark.process, pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")]


@pytest.mark.parametrize("command", ["-p hi", "--mode json hi", "export", "sessions", "ext list", "--help"])
def test_output_that_meets_a_full_disk_is_a_failure_with_its_cause(server, project, command):
    server.default = say("Done.")
    lull(*server.flags, "-p", "first")
    flags = server.flags if command.startswith("-") else []
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [LULL, *flags, *command.split()], input="", stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert done.returncode == 1
    assert done.stderr.count("\n") == 1
    assert "No space left on device" in done.stderr


@pytest.mark.parametrize("command", ["sessions", "--version"])
def test_closed_output_is_a_failure_with_its_cause(project, command):
    done = subprocess.run(["sh", "-c", f'"$0" {command} >&-', LULL], input="", stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1
    assert done.stderr == "lull: could not write the output: Bad file descriptor\n"
