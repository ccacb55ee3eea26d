"""The permission mode in a real terminal."""

import pytest

from support.command import LULL
from support.servers import FakeServer, call, say
from support.terminal import Terminal

pytestmark = pytest.mark.process


def test_the_app_starts_in_auto_and_a_key_changes_the_mode_over_an_open_question(tmp_path):
    with FakeServer() as server:
        server.script(call("write", path="a.txt", content="a"), say("Written."))
        terminal = Terminal([str(LULL), *server.flags], tmp_path)
        try:
            terminal.until("permissions: auto")
            terminal.send("\x1bm")
            terminal.until("permissions: ask")
            terminal.send("write it\r")
            terminal.until("No, and stop")
            terminal.send("\x1bm")
            terminal.until("Written.")
        finally:
            terminal.close()

    assert (tmp_path / "a.txt").read_text() == "a"
