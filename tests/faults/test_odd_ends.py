"""Streams that are slow, and sessions that end or lie in odd places."""

import json
import shutil
from pathlib import Path

import pytest

from lull_runtime.system.paths import Paths
from support.agents import write
from support.command import lull
from support.servers import Turn, call, say

pytestmark = pytest.mark.process


@pytest.fixture
def session(server, project):
    """The file of a session with one call in it."""
    server.script(call("ls"), say("First."))
    server.default = say("Next.")
    lull(*server.flags, "-p", "one")
    (path,) = Paths.locate().sessions.glob("*/*.jsonl")
    return path


def test_a_stream_may_last_longer_than_any_timeout(server, project):
    write(Paths.locate().settings, "[timeouts]\nconnect = 4\nheaders = 4\nidle = 4\n")
    server.script(say("slow " * 30, piece=5, delay=0.15))

    assert lull(*server.flags, "-p", "go").stdout.split() == ["slow"] * 30
    assert len(server.requests) == 1


def test_a_huge_argument_in_small_pieces_arrives_whole(server, project):
    content = "a line of text\n" * 70_000
    server.script(Turn(calls=[("write", {"path": "big.txt", "content": content})], piece=100), say("ok"))
    server.default = say("ok")

    lull(*server.flags, "-p", "go")

    assert (project / "big.txt").read_text() == content


def test_a_torn_last_line_is_told_and_the_next_entry_starts_on_its_own(session, server):
    session.write_bytes(session.read_bytes()[:-20])

    done = lull("-c", "-p", "two")
    lull("-c", "-p", "three")

    assert "skipped damaged line" in done.stderr
    assert not server.rejected
    assert [message["content"] for message in server.requests[-1].history[-3:]] == ["two", "Next.", "three"]


def test_the_results_of_a_reply_that_failed_go_with_it(session, server):
    session.write_text(session.read_text().replace('"toolUse"', '"error"'))

    assert lull("-c", "-p", "two").stdout == "Next.\n"
    assert server.requests[-1].results == []
    assert not server.rejected


def test_a_session_whose_folder_is_gone_asks_where_to_go_on(session, app, project):
    header, rest = session.read_text().split("\n", 1)
    session.write_text(f"{json.dumps(json.loads(header) | {'cwd': str(project / 'moved')})}\n{rest}")

    terminal = app("--session", session, until="Go on with its session in", size=(200, 24))
    terminal.send("\r")

    terminal.until("First.")


def test_a_tilde_that_no_shell_expanded_is_the_home_folder(session):
    shutil.copy(session, Path.home() / "s.jsonl")
    write(Path.home() / "hello.py", "def setup(pi): pi.register_command('hello', lambda args, ctx: 'Hello.')\n")

    assert lull("--fork=~/s.jsonl", "--extension=~/hello.py", "-p", "/hello").stdout == "Hello.\n"
