"""Scenarios for Lull alone, each at two sizes: cost must grow no faster than size, and typing must not stall."""

import math
import random
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import fixtures
import long_sessions
import procs
from mock_server import Reply, Text, ToolCall
from scenarios import DONE, Harness, Metrics, submit
from terminal import HISTORY_END, HISTORY_START, NEEDLE, REPLY_END, Failure, Terminal

RATE = 20_000  # deltas a second: fast, yet the text is drawn many times as it grows
TYPING_SECONDS = 1.5
FAST_TYPING = 0.02  # seconds between keys, so that the slowest echo is within that of the longest stall
CLEAR_LINE = "\x15"
TO_TOP = "\x1b[1;5H"
TO_BOTTOM = "\x1b[1;5F"
SEARCH = "\x13"
CLOSE = "\x03"

EXTENSION = '''
def setup(pi):
    @pi.register_tool(read_only=True)
    def count_NUMBER(text: str, word: str = "") -> str:
        """Count how often a word occurs in a text."""
        return str(text.count(word))

    pi.register_command("count-NUMBER", lambda args, ctx: str(len(args)), description="Count letters")
    for name in ("context", "tool_call", "tool_result", "message_update", "turn_end"):
        pi.on(name, lambda event, ctx: None)
'''


def echo(terminal: Terminal, during: str = "") -> Metrics:
    """Measure the echo of the keys typed since the last call."""
    latencies = sorted(terminal.key_latencies())
    terminal.forget_keys()
    yield f"{during}key echo p99, ms", latencies[math.ceil(len(latencies) * 0.99) - 1] * 1000


def type_past(terminal: Terminal, mark: str) -> float:
    """Type until `mark` has been on screen for a while, and return when it appeared."""
    terminal.type_until(lambda: time.monotonic() > terminal.seen.get(mark, math.inf) + TYPING_SECONDS, repr(mark))
    return terminal.seen[mark]


def replies(harness: Harness, *script: Reply) -> Metrics:
    """Measure CPU and key echo while the scripted replies stream."""
    requests = harness.mock.play(*script)
    terminal = harness.ready()
    submit(terminal, requests)
    terminal.wait(lambda: requests[0].began, "start of the reply")
    cpu = procs.cpu_seconds()
    terminal.type_until(lambda: REPLY_END in terminal.seen, "last word")
    procs.settle()
    yield "CPU, s", procs.cpu_seconds() - cpu
    yield from echo(terminal)


def shape(make: Callable[[int], str], harness: Harness, size: int) -> Metrics:
    """Stream one large Markdown construct."""
    return replies(harness, Text(f"{make(size)}\n\n{DONE}", RATE))


def argument(harness: Harness, size: int) -> Metrics:
    """Stream a call that writes a large file."""
    content = fixtures.code(size)
    yield from replies(harness, ToolCall("write", {"path": "large.py", "content": content}, RATE), Text(DONE))
    if (harness.agent.project / "large.py").read_text() != content:
        raise Failure("the file was not written as the call said")


def messages(harness: Harness, size: int) -> Metrics:
    """Resume a long session, then scroll, search, open the tree and send a prompt."""
    requests = harness.mock.play(Text(DONE))
    terminal = harness.launch(harness.agent.resume(size, marked=True))
    echoed = terminal.first_echo()
    terminal.wait(lambda: HISTORY_END in terminal.seen, "last message")
    yield "resume: to usable, ms", (max(echoed, terminal.seen[HISTORY_END]) - terminal.started) * 1000
    type_past(terminal, HISTORY_END)
    yield from echo(terminal, "resume: ")
    procs.settle()
    yield "resume: RSS, MB", procs.memory_mb()

    pressed = terminal.send(TO_TOP)
    yield "top: shown, ms", (type_past(terminal, HISTORY_START) - pressed) * 1000
    yield from echo(terminal, "top: ")

    pressed = terminal.send(f"{TO_BOTTOM}{SEARCH}{fixtures.NEEDLE_WORD}")
    terminal.wait(lambda: NEEDLE in terminal.seen, "match")
    yield "search: oldest found, ms", (terminal.seen[NEEDLE] - pressed) * 1000
    terminal.send(CLEAR_LINE)
    type_past(terminal, NEEDLE)  # each key starts a search of everything
    yield from echo(terminal, "search: ")
    terminal.send(CLOSE)

    yield from picker(terminal, "/tree", "Session tree", "/tree: ")
    terminal.send(f"{CLEAR_LINE}Go on")
    procs.settle()
    pressed = submit(terminal, requests)
    yield "Enter to request, ms", (requests[0].arrived - pressed) * 1000


def picker(terminal: Terminal, command: str, title: str, name: str) -> Metrics:
    """Open a picker, type in its search field, and close it."""
    terminal.send(CLEAR_LINE + command)
    procs.settle()
    terminal.watch(title)
    pressed = terminal.send("\r")
    yield f"{name}shown, ms", (type_past(terminal, title) - pressed) * 1000
    yield from echo(terminal, name)
    terminal.send(CLOSE)
    procs.settle()


def compacted(harness: Harness, size: int) -> Metrics:
    """Start in a compacted session that Lull has never opened, look at /context, and send a prompt."""
    path = long_sessions.write(sessions_folder(harness) / "long.jsonl", harness.agent.project, fixtures.history(size))
    terminal = harness.launch([*harness.agent.interactive(), "--session", str(path)])
    echoed = terminal.first_echo()
    terminal.wait(lambda: HISTORY_END in terminal.seen, "last message")
    yield "to usable, ms", (max(echoed, terminal.seen[HISTORY_END]) - terminal.started) * 1000
    yield from context(terminal)
    yield from first_enter(harness, terminal)
    yield "peak RSS, MB", procs.memory_mb("VmHWM")


def switch(harness: Harness, size: int, *, compact: bool) -> Metrics:
    """Open a long session with /resume, send a prompt at once, and leave. It is compacted, or else pi's."""
    path = sessions_folder(harness) / "long.jsonl"
    if compact:
        long_sessions.write(path, harness.agent.project, fixtures.history(size))
    else:
        fixtures.write_pi_session(path, harness.agent.project, size)
    terminal = harness.ready()
    terminal.send(f"{CLEAR_LINE}/resume")
    procs.settle()
    terminal.watch("Resume a session")
    terminal.send("\r")
    terminal.type_until(lambda: "Resume a session" in terminal.seen, "list of sessions", FAST_TYPING)
    terminal.send(CLEAR_LINE)
    procs.settle()
    pressed = terminal.send("\r")
    terminal.type_until(lambda: HISTORY_END in terminal.seen, "last message", FAST_TYPING)
    yield "/resume: shown, ms", (terminal.seen[HISTORY_END] - pressed) * 1000
    yield from slowest_echo(terminal, "/resume: ")
    yield from first_enter(harness, terminal)
    yield from context(terminal)

    terminal.send(f"{CLEAR_LINE}/new")
    procs.settle()
    pressed = terminal.send("\r")
    terminal.type_until(lambda: time.monotonic() > pressed + TYPING_SECONDS, "end of typing", FAST_TYPING)
    yield from slowest_echo(terminal, "/new: ")


def slowest_echo(terminal: Terminal, during: str) -> Metrics:
    """Measure the slowest echo of the keys typed since the last call."""
    yield f"{during}slowest key echo, ms", max(terminal.key_latencies()) * 1000
    terminal.forget_keys()


def first_enter(harness: Harness, terminal: Terminal) -> Metrics:
    """Send a prompt, and type until its reply is on screen."""
    requests = harness.mock.play(Text(DONE))
    pressed = terminal.send(f"{CLEAR_LINE}Go on\r")
    terminal.type_until(lambda: REPLY_END in terminal.seen, "reply", FAST_TYPING)
    yield "first Enter: to request, ms", (requests[0].arrived - pressed) * 1000
    yield from slowest_echo(terminal, "first Enter: ")


def context(terminal: Terminal) -> Metrics:
    """Open /context and close it. Its panel shows no keys, so each key waits for its echo or for the panel."""
    title = "Tool definitions"
    terminal.watch(title)
    pressed = terminal.send(f"{CLEAR_LINE}/context\r")
    typed = {}
    while not terminal.wait(lambda: title in terminal.seen, "panel", at_most=FAST_TYPING):
        key = terminal.new_key()
        typed[key] = terminal.send(key)
    shown = terminal.seen[title]
    waits = [terminal.seen.get(key, shown) - sent for key, sent in typed.items()]
    yield "/context: shown, ms", (shown - pressed) * 1000
    yield "/context: slowest key echo, ms", max(waits, default=shown - pressed) * 1000
    terminal.send(CLOSE)
    procs.settle()


def sessions_folder(harness: Harness) -> Path:
    """The folder of the project's sessions, which the warm-up made."""
    (folder,) = (harness.agent.home / "lull/sessions").iterdir()
    return folder


def sessions(harness: Harness, size: int) -> Metrics:
    """Open the session picker over many sessions, twice."""
    folder = sessions_folder(harness)
    for number in range(size):
        fixtures.write_pi_session(folder / f"{number}.jsonl", harness.agent.project, 20)
    terminal = harness.ready()
    yield from picker(terminal, "/resume", "Resume a session", "first time: ")
    yield from picker(terminal, "/resume", "Resume a session", "again: ")


def extensions(harness: Harness, size: int) -> Metrics:
    """Start with many extensions, and call their tools."""
    folder = harness.agent.home / "lull/extensions"
    folder.mkdir(exist_ok=True)
    for number in range(size):
        (folder / f"counter_{number}.py").write_text(EXTENSION.replace("NUMBER", str(number)))
    rng = random.Random(3)
    calls = [ToolCall(f"count_{step % size}", {"text": fixtures.sentence(rng), "word": "a"}) for step in range(50)]
    requests = harness.mock.play(*calls, Text(fixtures.markdown(10_000) + DONE, 1000))
    terminal = harness.launch()
    terminal.first_echo()
    terminal.send("\r")
    terminal.type_until(lambda: requests, "model request")
    if requests[0].body.count(b'"count_') != size:
        raise Failure("not every extension was loaded")
    yield "launch: to first request, ms", (requests[0].arrived - terminal.started) * 1000
    yield from echo(terminal, "launch: ")
    cpu = procs.cpu_seconds()
    terminal.type_until(lambda: REPLY_END in terminal.seen, "last word")
    yield "50 calls and a reply: CPU, s", procs.cpu_seconds() - cpu
    yield from echo(terminal, "50 calls and a reply: ")


SCALING: dict[str, tuple[Callable[[Harness, int], Metrics], tuple[int, int]]] = {
    "fence": (partial(shape, fixtures.fence), (125_000, 500_000)),  # characters
    "table": (partial(shape, fixtures.table), (500, 2_000)),  # rows
    "list": (partial(shape, fixtures.items), (1_250, 5_000)),
    "paragraph": (partial(shape, fixtures.paragraph), (250_000, 1_000_000)),
    "cjk": (partial(shape, fixtures.cjk), (50_000, 200_000)),
    "argument": (argument, (250_000, 1_000_000)),
    "messages": (messages, (10_000, 100_000)),
    "compacted": (compacted, (1_000, 100_000)),
    "switch": (partial(switch, compact=True), (10_000, 100_000)),
    "switchpi": (partial(switch, compact=False), (10_000, 100_000)),
    "sessions": (sessions, (500, 5_000)),
    "extensions": (extensions, (5, 50)),
}
