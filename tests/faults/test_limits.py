"""Past each limit comes a clear refusal, from a process whose memory and processor time are capped."""

import json
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from lull_runtime import limits
from support.agents import write
from support.command import LULL, lull
from support.servers import Turn, call, say

pytestmark = pytest.mark.process
SAMPLE = Path(__file__).parents[1] / "runtime" / "storage" / "samples" / "pi-v3.jsonl"


def cap(pid=0):
    if sys.platform == "linux":  # macOS does not enforce a limit on memory
        resource.prlimit(pid, resource.RLIMIT_DATA, (500 * limits.MB,) * 2)
        resource.prlimit(pid, resource.RLIMIT_CPU, (20, 20))


@pytest.fixture
def capped(server, project):
    server.default = say("ok")
    return lambda *flags, **options: lull(*server.flags, "--permissions=all", "-p", *flags, preexec_fn=cap, **options)


def test_endless_piped_input_is_refused(server, project):
    with subprocess.Popen(["yes"], stdout=subprocess.PIPE) as endless:
        done = subprocess.run([LULL, *server.flags, "-p"], stdin=endless.stdout, capture_output=True, preexec_fn=cap)

    assert done.returncode == 2
    assert b"over 10 MB" in done.stderr
    assert not server.requests


@pytest.mark.parametrize(("head", "refusal"), [(b"text " * 9999, "than 10 MB"), (b"\x89PNG\r\n\x1a\n", "than 20 MB")])
def test_a_huge_file_or_image_is_refused(capped, server, project, head, refusal):
    with open(project / "huge", "wb") as file:
        file.write(head)
        file.truncate(4_000 * limits.MB)

    done = capped("look", "@huge")

    assert done.returncode == 2
    assert refusal in done.stderr
    assert not server.requests


def test_a_huge_paste_is_refused_and_the_draft_stays(app, server):
    terminal = app()
    cap(terminal.session_pid)
    terminal.send("kept\x1b[200~")
    for _ in range(25):
        terminal.send("x" * limits.MB)
    terminal.send("\x1b[201~\r")
    terminal.until("All done.")

    assert b"at most 10,000,000 characters" in terminal.output
    assert server.requests[0].history[-1]["content"] == "kept"


def test_a_huge_stream_event_fails_the_run_at_once(capped, server):
    server.script(Turn(body=b"data: " + b"x" * 2 * limits.STREAM_EVENT_BYTES))

    done = capped("go")

    assert done.returncode == 1
    assert "is over 32 MB" in done.stderr
    assert len(server.requests) == 1


def test_huge_output_and_deep_arguments_cost_only_their_calls(capped, server):
    deep = [("ls", '{"path":' + "[" * depth + "]" * depth + "}") for depth in (limits.JSON_DEPTH + 1, 900, 1_000_000)]
    server.script(Turn(calls=deep, piece=10_000), call("bash", command="head -c 100000000 /dev/zero | tr '\\0' x"))

    done = capped("go")

    *refusals, output = server.requests[-1].results
    assert done.stdout == "ok\n"
    assert len(output) <= limits.TOOL_OUTPUT_BYTES
    assert "100 MB" in output
    assert ["not run" in text and "deep" in text for text in refusals] == [True] * 3


def test_a_huge_or_deep_line_of_a_session_costs_that_line(capped, server, project):
    header, *lines = SAMPLE.read_bytes().splitlines(keepends=True)
    with open(project / "s.jsonl", "wb") as file:
        file.write(header + b"{")
        file.seek(limits.SESSION_LINE_BYTES + limits.MB)
        file.write(b"\n")
        for depth in 600, 1_000_000:
            file.write(b'{"type":"custom","id":"%d","data":%b}\n' % (depth, b"[" * depth + b"]" * depth))
        file.writelines(lines)
    capped("--session", SAMPLE, "go")

    done = capped("--session", "s.jsonl", "go")

    assert done.stdout == "ok\n"
    assert "skipped damaged lines 2, " in done.stderr
    assert server.requests[1].history == server.requests[0].history


def test_a_flood_of_messages_is_refused_and_those_admitted_arrive(capped, server, project):
    flood = """
        import itertools, os
        def setup(pi):
            os.fsync = lambda descriptor: None  # a thousand of them take long on a slow disk
            @pi.register_command("flood")
            async def flood(args, ctx):
                for number in itertools.count():
                    await pi.send_message(f"note {number}.", deliver_as="steer", wake=number == 999)
        """

    done = capped("-e", write(project / "flood.py", flood), "/flood")

    assert "1000 messages are pending already" in done.stderr
    assert json.dumps(server.requests[0].history).count("note ") == limits.PENDING_MESSAGES
