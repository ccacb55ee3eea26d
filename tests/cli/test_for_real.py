"""Opt-in tests against a real model and against pi; docs/development.md says how to run them."""

import json
import os
import shlex
import subprocess
import time
from pathlib import Path

import pytest

from support.agents import write
from support.command import LULL, lull
from support.servers import call, say

REAL_MODEL, PI = os.environ.get("LULL_TEST_REAL_MODEL"), os.environ.get("LULL_TEST_PI")


@pytest.fixture
def tmux(tmp_path, project):
    def run(*words):
        command = ["tmux", "-f", os.devnull, "-S", tmp_path / "tmux", *words]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def until(*texts):
        deadline = time.monotonic() + 240
        while not all(text in (screen := run("capture-pane", "-p")) for text in texts):
            assert time.monotonic() < deadline, screen
            time.sleep(0.2)  # tmux has no event for a change of the screen
        return screen

    run("new-session", "-d", "-x", "100", "-y", "40", "sh")
    run.until = until
    yield run
    run("kill-server")


def replies():
    (session,) = json.loads(lull("sessions", "--json").stdout) or [None]
    rows = map(json.loads, Path(session["path"]).read_text().splitlines()) if session else ()
    return [row["message"] for row in rows if row.get("message", {}).get("stopReason") == "stop"]


@pytest.mark.skipif(not REAL_MODEL, reason="LULL_TEST_REAL_MODEL is not set")
@pytest.mark.timeout(900)
@pytest.mark.parametrize("api", ["openai-chat", "openai-responses", "anthropic"])
def test_a_real_model_reads_a_file_in_tmux_and_continue_carries_on(api, project, tmux):
    write(project / "notes.txt", "The launch is on Friday.\n")
    write(project / "more.txt", "The office is in Lisbon.\n")
    starts = [["--base-url", REAL_MODEL, "--api", api], ["-c"]]

    for number, (flags, name, word) in enumerate(zip(starts, ["notes", "more"], ["Friday", "Lisbon"], strict=True), 1):
        tmux("send-keys", f"clear; {shlex.join([LULL, *flags])}", "Enter")
        tmux.until("smol", *["Friday"] * (number - 1))
        tmux("send-keys", f"Read the file {name}.txt", "Enter")
        screen = tmux.until(f"read {name}.txt", word)
        while len(replies()) < number:
            time.sleep(0.5)
        print(screen := tmux.until(replies()[-1]["content"][-1]["text"].split("\n")[0][:40]))
        tmux("send-keys", "/quit", "Enter")
        tmux.until("lull --session")

        assert word in replies()[-1]["content"][-1]["text"]
        assert "✗" not in screen


@pytest.mark.skipif(not PI, reason="LULL_TEST_PI is not set")
def test_sessions_move_both_ways_between_lull_and_pi(project, server, monkeypatch):
    def pi(*words):
        done = subprocess.run(
            [PI, "--model", "fake/fake", *words], input="", capture_output=True, text=True, timeout=60
        )
        assert done.returncode == 0, done.stderr

    def told():
        contents = [message["content"] for message in server.requests[-1].json["messages"][1:]]
        return [part if isinstance(part, str | None) else part[0]["text"] for part in contents]

    provider = {"baseUrl": server.url, "api": "openai-completions", "apiKey": "none", "models": [{"id": "fake"}]}
    write(Path.home() / ".pi/agent/models.json", json.dumps({"providers": {"fake": provider}}))
    write(project / "notes.txt", "the notes")
    monkeypatch.setenv("PI_OFFLINE", "1")
    server.default = say("ok")

    server.script(
        say("first answer"), say("a summary"), say("", thinking="hm", calls=[("read", {"path": "notes.txt"})])
    )
    for prompt in ("before the summary", "/compact", "in Lull", "/name shared", "!echo shell", "left behind"):
        assert lull(*server.flags, "-c", "-p", prompt).returncode == 0
    (session,) = json.loads(lull("sessions", "--json").stdout)
    shell = next(
        row
        for row in map(json.loads, Path(session["path"]).read_text().splitlines())
        if "command" in row.get("message", {})
    )
    lull("-c", "-p", f"/tree {shell['id']}")
    pi("--session", session["path"], "-p", "in pi")

    assert "a summary" in told()[0]
    assert told()[1] == "in Lull"
    assert "the notes" in told()
    assert "shell" in told()[-2]
    assert "left behind" not in told()
    lull(*server.flags, "-c", "-p", "back in Lull")
    assert told()[-3:] == ["in pi", "ok", "back in Lull"]
    assert "the notes" in told()

    server.script(call("read", path="notes.txt"))
    pi("-p", "begun in pi")
    (theirs,) = Path.home().glob(".pi/agent/sessions/*/*.jsonl")
    before = theirs.read_bytes()
    lull(*server.flags, "--session", theirs, "-p", "ended in Lull")

    assert told()[0] == "begun in pi"
    assert told()[2:] == ["the notes", "ok", "ended in Lull"]
    assert theirs.read_bytes() == before
    assert not server.rejected
