"""What the released Lull stored still opens whole.

`home-v1.tar.gz` holds a home and a project as that release left them when it was killed. In its one session:
"change a" edited a.txt; "replace old" wrote b.txt and ran `rm old.txt`; `/note remember the café` set an extension's
state and put a message in the inbox; and a draft stood in the editor.
"""

import hashlib
import json
import os
import re
import sys
import tarfile
import zlib
from pathlib import Path

import pytest

from support.command import lull
from support.servers import say
from support.terminal import Terminal

pytestmark = pytest.mark.process


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The sample, unpacked. What was named after the project's path gets the name that it would have had here."""
    with tarfile.open(Path(__file__).with_name("home-v1.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    home = tmp_path / "home"
    project = tmp_path.resolve() / "project"
    digest = hashlib.sha256(os.fsencode(project)).hexdigest()
    readable = re.sub(r"[^A-Za-z0-9_.]+", "-", str(project))[-80:].strip("-.")
    rename(home, "extension-data/rewind/*", digest[:16])
    rename(home, "drafts/*", f"{zlib.crc32(os.fsencode(project)):08x}-99999999.txt")
    (session,) = rename(home, "sessions/*", f"{readable}-{digest[:8]}").glob("*.jsonl")
    session.write_bytes(session.read_bytes().replace(b"/tmp/sample/project", os.fsencode(project)))
    monkeypatch.setenv("LULL_HOME", str(home))
    monkeypatch.chdir(project)
    return project


def rename(home, pattern, name):
    (path,) = home.glob(pattern)
    return path.rename(path.with_name(name))


def contents(project):
    return {path.name: path.read_text("utf-8") for path in project.iterdir()}


def test_checkpoints_restore_each_prompt_in_turn(project, server):
    def run(command):
        done = lull(*server.flags, "-c", "-p", command)
        assert done.returncode == 0, done.stderr
        return contents(project)

    assert run("/undo --yes") == {"a.txt": "two\n", "old.txt": "Größe\n"}
    assert run("/undo --yes") == {"a.txt": "one\n", "old.txt": "Größe\n"}
    assert run("/redo --yes") == {"a.txt": "two\n", "old.txt": "Größe\n"}


def test_a_waiting_message_is_delivered_once(project, server):
    server.default = say("Done.")
    lull(*server.flags, "-c", "-p", "/note remember the café")  # the same id again
    lull(*server.flags, "-c", "-p", "go on")
    lull(*server.flags, "-c", "-p", "and on")
    sent = json.dumps(server.requests[-1].json["messages"], ensure_ascii=False)
    assert sent.count("remember the café") == 1
    assert sent.index("Replaced old.") < sent.index("remember the café") < sent.index("go on")


def test_an_extension_finds_its_state(project, server):
    (listed,) = json.loads(lull("sessions", "--json").stdout)
    assert listed["state"] == {"notes": {"count": {"n": 1}}}
    assert lull(*server.flags, "-c", "-p", "/note another").stdout == "note 2: stored\n"


def test_the_draft_and_the_earlier_prompts_come_back(project, server):
    terminal = Terminal([sys.executable, "-m", "lull", *server.flags], project)
    try:
        terminal.until("❯ an unsent draft ✓")
        terminal.send("\x15")
        for prompt in ("/note remember the café", "replace old", "change a"):
            terminal.send("\x1b[A")
            terminal.until(f"❯ {prompt}")
    finally:
        terminal.close()
