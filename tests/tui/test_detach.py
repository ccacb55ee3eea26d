"""Sessions that outlive their terminal: the `lull` command in real pseudo-terminals."""

import json
import os
import signal
import stat
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from lull_runtime.storage.live_sessions import live_sessions
from lull_runtime.system.paths import Paths
from support.command import lull
from support.outside import is_stored
from support.servers import FakeServer, call, say
from support.terminal import Terminal

pytestmark = pytest.mark.process

HALVES = "The first half, and the second half."


@pytest.fixture
def server():
    with FakeServer("openai-chat") as server:
        server.default = say("All done.")
        yield server


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    for session in running():
        with suppress(ProcessLookupError):  # it may have been following its launcher
            os.kill(session.pid, signal.SIGKILL)


@pytest.fixture
def terminal(project):
    terminals = []

    def open_terminal(*arguments, cwd=project, **options):
        terminals.append(Terminal([sys.executable, "-m", "lull", *arguments], cwd, **options))
        return terminals[-1]

    yield open_terminal
    for one in terminals:
        one.close()


def running():
    return live_sessions(Paths.locate().live)


def detach(server, *arguments):
    done = lull(*server.flags, "--detach", *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def statuses():
    return {session["id"]: session["status"] for session in json.loads(lull("sessions", "--json").stdout)}


def until(condition):
    deadline = time.monotonic() + 40
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def until_status(session_id, status):
    until(lambda: (session_id, status) in [(session.id, session.status) for session in running()])


def until_stored(text):
    until(lambda: is_stored(text))


def agree(screen, question):
    """Press Enter until the question is gone. A dialog ignores one that comes too soon."""
    screen.until(question)
    while question in screen.text:
        again_at = time.monotonic() + 0.7
        screen.send("\r")
        screen.until(lambda at=again_at: question not in screen.text or time.monotonic() > at)


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


def set_settings(text):
    path = Paths.locate().settings
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_a_session_starts_in_the_background_and_is_joined_in_mid_stream_at_another_size(server, terminal):
    server.script(say(HALVES, fault="stall"))
    session_id = detach(server, "go")
    server.stalled.wait()
    until_status(session_id, "working")
    assert statuses() == {session_id: "working"}
    socket = Path(running()[0].socket)
    assert stat.S_IMODE(socket.stat().st_mode) == 0o600
    assert stat.S_IMODE(socket.parent.stat().st_mode) == 0o700

    joined = terminal("--attach", session_id[:6], size=(120, 30))
    joined.until("The first half")
    joined.until("─" * 120)
    server.release()
    joined.until(HALVES)
    joined.resize(60, 20)
    joined.until(lambda: "% of " in joined.screen.display[-1])
    joined.send("/quit\r")

    assert joined.exit_status() == 0
    assert joined.restored
    assert f"lull --session {session_id}".encode() in joined.output
    assert statuses() == {session_id: "closed"}
    assert not socket.exists()


def test_detaching_gives_the_shell_back_and_a_second_terminal_takes_over(server, terminal):
    server.script(say(HALVES, fault="stall"))
    first = terminal(*server.flags, "go")
    first.until("The first half")
    first.send("/detach\r")
    assert first.exit_status() == 0
    assert first.restored
    assert b"Detached. To come back: lull --attach " in first.output
    first.hang_up()
    server.release()

    second = terminal("-c")
    second.until(HALVES)
    second.send("a draft")
    second.until("❯ a draft")
    third = terminal("--session", running()[0].id, "and", "more")
    assert second.exit_status() == 0
    assert second.restored
    assert b"Another terminal has taken the session over" in second.output
    third.until("All done.")
    third.until("❯ a draft")
    assert server.requests[-1].history[-1]["content"] == "and more"

    third.send("\x1a")  # Ctrl+Z
    assert third.exit_status() == 0
    assert len(running()) == 1


def test_a_question_waits_and_the_list_puts_it_first_and_switches_without_stopping_any(server, terminal, project):
    server.script(call("bash", command="touch made"))
    asking = detach(server, "--permissions", "ask", "make a file")
    until_status(asking, "waiting")
    resting = detach(server, "just talk")
    until_status(resting, "idle")
    assert statuses() == {asking: "waiting", resting: "idle"}

    screen = terminal("--attach")
    screen.until(lambda: "just talk" in screen.text and "idle" in screen.text)
    assert screen.text.index("needs an answer") < screen.text.index("idle")
    screen.send("\r")
    screen.until("touch made")
    agree(screen, "to choose")
    screen.until("All done.")
    assert (project / "made").exists()
    screen.send("/resume\r")
    screen.until("idle")
    screen.send("\r")
    screen.until("❯ just talk")
    assert {session.id for session in running()} == {asking, resting}


def test_stopping_ends_the_session_with_its_commands(server, project):
    server.script(call("bash", command="echo $$ > pid.new; mv pid.new pid; exec sleep 100"))
    session_id = detach(server, "--permissions", "all", "go")
    until((project / "pid").exists)

    assert lull("--stop", session_id).stdout.endswith(f"lull --session {session_id}\n")
    assert has_ended(int((project / "pid").read_text()))
    assert statuses() == {session_id: "closed"}
    assert lull("--stop", session_id).stdout == "That session is not running.\n"


@pytest.mark.parametrize("setting", ["", "detach.on_hang_up = true"])
def test_closing_the_terminal_ends_the_session_unless_the_settings_say_to_detach(server, terminal, setting):
    set_settings(setting)
    screen = terminal(*server.flags, "go")
    screen.until("All done.")
    until(running)
    screen.hang_up()
    screen.process.wait()
    assert [session.detached for session in running()] == ([True] if setting else [])


def test_killing_the_launcher_kills_the_session_but_killing_a_client_does_not(server, terminal):
    ordinary = terminal(*server.flags, "go")
    ordinary.until("All done.")
    until_stored("All done.")
    until(running)
    ordinary.process.kill()
    until(lambda: not running())

    session_id = detach(server, "-c")
    client = terminal("--attach", session_id)
    client.until("All done.")
    client.process.kill()
    client.until(lambda: client.restored)
    terminal("--attach", session_id).until("All done.")


def test_a_killed_session_gives_the_terminal_back_and_then_opens_as_stored(server, terminal):
    session_id = detach(server, "go")
    client = terminal("--attach", session_id)
    client.until("All done.")
    until_stored("All done.")
    os.kill(running()[0].pid, signal.SIGKILL)
    assert client.exit_status() == 1
    assert client.restored
    assert b"the session's process was killed" in client.output

    again = terminal("--attach", session_id)
    again.until("has ended unexpectedly")
    again.until("All done.")


def test_a_session_of_another_version_is_named_and_offered_as_stored(server, terminal):
    session_id = detach(server, "go")
    until_status(session_id, "idle")
    (record,) = Paths.locate().live.glob("*.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"version": "9.0", "later": 1}))

    screen = terminal("--attach", session_id)
    screen.until("Go on in a fork of it?")
    screen.until("It runs detached, in Lull 9.0")
    agree(screen, "Go on in a fork of it?")
    screen.until("All done.")
    screen.until("That session runs in Lull 9.0")


def test_an_idle_detached_session_closes_itself_only_once_nothing_runs(server, project):
    set_settings("detach.idle_minutes = 0.005")
    os.mkfifo(project / "gate")
    server.script(call("bash_background", command="cat gate"))
    busy = detach(server, "--permissions", "all", "start a server")
    until_status(busy, "idle")
    resting = detach(server, "just talk")

    until(lambda: [session.id for session in running()] == [busy])
    (project / "gate").write_text("open")
    until(lambda: not running())
    assert statuses() == {busy: "closed", resting: "closed"}


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (["--detach", "go"], "no model"),
        (["--detach", "-e", "broken.py", "go"], "failed to load"),
        (["--detach", "-p", "go"], "leave out --print"),
        (["--stop", "nothing"], 'no session has the path or id "nothing"'),
        (["--attach"], "--attach needs a terminal"),
    ],
)
def test_a_mistake_is_reported_at_once_and_leaves_no_process(project, arguments, error):
    (project / "broken.py").write_text("raise ValueError")
    done = lull(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert error in done.stderr
    assert running() == []


def test_the_id_that_detach_printed_finds_the_process_after_it_has_changed_sessions(server, terminal):
    server.script(say("First answer."))
    session_id = detach(server, "go")
    screen = terminal("--attach", session_id)
    screen.until("First answer.")
    screen.send("/new\r")
    screen.until(lambda: running()[0].id != session_id)

    assert lull("--stop", session_id).stdout.startswith("Stopped.")
    assert running() == []


def test_the_question_of_a_background_subagent_waits_and_shows_on_attach(server, terminal, project):
    def reply(request):
        if request.results and b"You are a subagent" in request.raw:
            return say(HALVES, fault="stall")
        if request.results:
            return say("Reported." if b"Report of subagent" in request.raw else "So far, so good.")
        if b"You are a subagent" in request.raw:
            return call("bash", command="touch made")
        return call("task", prompt="make a file", background=True)

    server.default = reply
    session_id = detach(server, "--permissions", "ask", "go")
    until_status(session_id, "waiting")
    screen = terminal("--attach", session_id)
    screen.until("touch made")
    agree(screen, "to choose")
    server.stalled.wait()
    until_status(session_id, "working")
    server.release()
    screen.until("Reported.")
    until_status(session_id, "idle")
    assert (project / "made").exists()


def test_resume_lists_the_sessions_of_worktrees_and_goes_on_in_their_files(server, terminal, project):
    repository = project / "repository"
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
    subprocess.run(["git", "init", "-q", repository], check=True)
    subprocess.run(["git", *identity, "commit", "-q", "--allow-empty", "-m", "First"], cwd=repository, check=True)
    os.chdir(repository)
    assert lull(*server.flags, "--worktree=side", "-p", "work apart").returncode == 0

    screen = terminal(*server.flags, "--resume", cwd=repository)
    screen.until("worktree side")
    screen.send("\r")
    screen.until("(lull/side)")
    screen.until("❯ work apart")
