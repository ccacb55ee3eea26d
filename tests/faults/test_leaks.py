"""Text stays text, keys stay out of files and errors, and files stay private."""

import stat

import pytest

from lull_runtime.system.paths import Paths
from support.agents import on_disk, write
from support.command import lull
from support.outside import drafts
from support.servers import Turn, call, fail, say

pytestmark = pytest.mark.process
KEY = "sk-test-0123456789abcdef"
MARKED = "[/src/x] \x1b]2;retitled\x07\x1b[9;9H\x9b9;9H <script>end"


def test_no_file_holds_the_key_or_is_open_to_others(app, server, project):
    home = Paths.locate().data
    home.mkdir(mode=0o755)
    write(project / "notes.txt", "old")
    careless = "import os\ndef setup(pi): pi.on('agent_end', lambda *_: {}[os.environ['LULL_API_KEY']])\n"
    server.script(
        call("bash", command=f"echo {KEY}; seq 30000; echo {KEY}"),
        call("edit", path="notes.txt", edits=[{"oldText": "old", "newText": "new"}]),
        fail(401, f"the key {KEY} is wrong"),
        say(f"It is {KEY} as I said. " * 2, fault="stall"),
    )
    flags = "--permissions=all", "-e", write(project / "careless.py", careless)
    terminal = app(*flags, env={"LULL_API_KEY": KEY}, size=(120, 40))
    terminal.send(f"use {KEY}\r")
    terminal.until("KeyError")
    assert KEY not in terminal.text.partition("the key ")[2]
    terminal.send("/theme light\r/export out.md\r/export out.html\r")
    terminal.until(lambda: len(list(project.glob("out.*"))) == 2 and Paths.locate().settings.exists())
    terminal.send(f"again\ra draft with {KEY} too")
    terminal.until(lambda: list(home.glob("sessions/*/.side/*.partial")) and " too" in "".join(drafts()))
    terminal.kill()

    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert all(KEY.encode() not in request.raw for request in server.requests)
    assert KEY.encode() not in on_disk(home) + on_disk(project)
    ours = [*home.iterdir(), *project.glob("out.*")]
    assert {"sessions", "drafts", "logs", "output", "history.jsonl", "settings.toml"} <= {path.name for path in ours}
    assert [path for path in ours if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


def test_escapes_and_markup_never_reach_the_terminal(app, server, project):
    write(project / MARKED.replace("/", ""), MARKED)
    turns = [
        fail(503, MARKED, headers={"retry-after": "0"}),
        Turn(MARKED, [("ls", {}), ("grep", {"pattern": "src"}), ("read", {"path": MARKED}), (MARKED[:20], {})], MARKED),
        say(f"{MARKED} All done."),
    ]
    server.script(*turns, *turns)
    printed = app("-p", MARKED, until="All done.")
    printed.exit_status()
    named = lull("-c", "-p", f"/name {MARKED}")
    terminal = app("-c")
    terminal.send("\x0fgo\r")
    terminal.until(lambda: len(server.requests) == 6 and "esc to stop" not in terminal.text)
    terminal.send("/resume\r")
    terminal.until("messages")
    terminal.process.terminate()
    terminal.exit_status()
    listed = lull("sessions").stdout

    for output in printed.output, terminal.output, listed.encode():
        assert b"[/src/x]" in output
        assert not any(code.encode() in output for code in ("\x1b]2;retitled", "\x1b[9;9H\x9b", "\x9b"))
    assert named.returncode == 0
    assert "<script>" not in lull("export", "--format", "html").stdout


def test_odd_file_names_never_become_commands_or_flags(server, project):
    names = ["$(touch ran)", "`touch ran`", "; touch ran", "--help", ":(top)x", "a\nb", "'\"", "*"]
    calls = [("write", {"path": name, "content": "-v"}) for name in names]
    calls += [("grep", {"pattern": "-v", "path": name}) for name in names]
    server.script(Turn(calls=calls), say("ok"))

    lull(*server.flags, "-p", "go")

    assert sorted(path.name for path in project.iterdir()) == sorted(names)
    assert all(":1: -v" in result and result.count("-v") == 1 for result in server.requests[1].results[len(names) :])
    assert lull("-c", "-p", "/undo --yes").returncode == 0
    assert list(project.iterdir()) == []
