"""The command in a locale that cannot spell every character."""

import os

import pytest

from support.command import lull
from support.servers import call, say

pytestmark = pytest.mark.process
NO_UTF_8 = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def test_a_command_with_any_character_is_judged_and_runs(server, project):
    server.script(call("bash", command="echo ✓ ✓/*"), say("Done."))
    lull(*server.flags, "--permissions", "auto", "-p", "go", env=os.environ | NO_UTF_8)
    assert server.requests[-1].results == ["✓ ✓/*"]
