"""The answers that an approval offers to an editor."""

import pytest

from support.editor import open_editor
from support.servers import call

pytestmark = pytest.mark.process


async def test_a_prefix_can_be_edited_and_a_no_can_stop_the_run(server, project):
    server.script(*(call("bash", command=command) for command in ("echo a b", "echo a c", "echo d")))
    forms = {"elicitation": {"form": {}}}

    async with open_editor(project, *server.flags, abilities=forms) as editor:
        editor.answers += ["Edit the prefix first", "echo a", "Always, in this project: echo a …", "No, and stop"]
        assert await editor.prompt(await editor.new(), "go") == "cancelled"

    assert editor.answers == []
    assert len(server.requests) == 3
