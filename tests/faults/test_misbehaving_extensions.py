"""Extensions that would freeze or end Lull, each in a process of its own, with the time limits cut short."""

import signal
import textwrap
from pathlib import Path

import pytest

from support.command import LULL, launch, lull, project, server  # noqa: F401
from support.servers import call, say
from support.terminal import Terminal

# ruff: noqa: F811

START = """
import asyncio, os, pathlib, sys, threading, time
from lull._cli import headless
from lull._process import extension_isolation
from lull_runtime.system import stop_deadline

extension_isolation.STUCK_SECONDS = 60
headless.WAITING_SECONDS = 0.05

def briefly(freeze, *args):
    "The limit is short only meanwhile, or it would stop sound code on a slow machine."
    extension_isolation.STUCK_SECONDS = 0.5
    try: freeze(*args)
    finally: extension_isolation.STUCK_SECONDS = 60

def spin():
    while True: time.sleep(0.01)

def stubborn():
    while True:
        try: time.sleep(0.01)
        except: pass

def unstoppable():
    stop_deadline.GRACE_SECONDS = 0.5
    pathlib.Path("frozen").touch()
    while True:
        try: stubborn()
        except: pass

def flood():
    for _ in range(50_000): print("x" * 100)

async def in_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    await asyncio.to_thread(thread.join)

class Endless:
    def __rich_console__(self, console, options): briefly(spin)

class Bottomless:
    def __rich_console__(self, console, options):
        from rich.segment import Segment
        while True: yield Segment("x")

def again(loop):
    loop.call_later(0, again, loop)
    briefly(spin)

def screen(text="fine", css="", mounted=lambda self: None):
    from textual.screen import Screen
    from textual.widgets import Static

    class Own(Screen):
        CSS = css
        def compose(self): yield Static(text)
        def on_mount(self): mounted(self)
    return Own()

def setup(pi):
    loop = asyncio.get_running_loop()
    pi.register_command("ping", lambda args, ctx: "pong")
"""
OFF = "bad is switched off"


def bad(body, on='register_command("go")'):
    source = f"{START}    @pi.{on}\n    async def go(event, ctx):\n{textwrap.indent(body, ' ' * 8)}\n"
    Path("bad.py").write_text(source)
    return "-e", "bad.py"


@pytest.fixture
def start(project, server):
    server.default = say("All done.")
    terminals = []

    def start(*flags, ready="% of ", rows=30):
        terminals.append(Terminal([LULL, *server.flags, *flags], project, size=(200, rows)))
        terminals[-1].until(ready)
        return terminals[-1]

    yield start
    for terminal in terminals:
        terminal.close()


@pytest.mark.parametrize(
    ("body", "told"),
    [
        ("briefly(stubborn)", OFF),
        ("loop.call_later(0, briefly, spin)", OFF),
        ("loop.call_soon(briefly, stubborn)", OFF),
        ("loop.call_soon(again, loop)", OFF),
        ("briefly(os.system, 'exec sleep 25')", OFF),
        ("print(os.system('exit 3'))", "bad: 768"),
        ("loop.stop()", "tried to stop Lull's event loop"),
        ("loop.call_soon(loop.stop)", "tried to stop Lull's event loop"),
        ("print('cancelled', [task.cancel() for task in asyncio.all_tasks()])", "cancelled []"),
        ("for _ in range(99): loop.call_soon(lambda: 1 / 0)", "bad: That error is not shown again"),
        ("await in_thread(flood)", "bad: It prints too much"),
    ],
)
def test_the_run_goes_on_and_the_extension_is_named(project, server, body, told):
    server.script(say("ok"))

    done = lull(*server.flags, *bad(body, 'on("agent_start")'), "-p", "go", timeout=20)

    assert (done.returncode, done.stdout) == (0, "ok\n")
    assert told in done.stderr
    assert len(done.stderr) < 300_000


def test_the_watchdogs_timer_is_left_alone_by_a_busy_loop_and_stopped_by_one_at_rest(project, server):
    body = """
        import signal
        headless.WAITING_SECONDS = 60
        calls, setitimer = [], signal.setitimer
        signal.setitimer = lambda *args: calls.append(setitimer(*args))
        for _ in range(50): await asyncio.sleep(0.001)
        while_busy = len(calls)
        def until_stopped():
            while signal.getitimer(signal.ITIMER_REAL) != (0, 0): time.sleep(0.01)
        await asyncio.to_thread(until_stopped)
        return str(while_busy)
    """

    assert lull(*server.flags, *bad(textwrap.dedent(body)), "-p", "/go", timeout=20).stdout == "0\n"


def test_a_tool_that_crashes_in_its_thread_is_named_at_the_next_start(project, server):
    server.script(call("crash"), say("ok"))
    flags = bad("pi.register_tool(lambda: os._exit(9), name='crash', risk='low')", 'on("session_start")')

    assert lull(*server.flags, *flags, "-p", "go").returncode == 9
    assert "bad was running when Lull last died" in lull(*server.flags, "-p", "go").stderr


def test_a_guard_that_is_switched_off_refuses_every_later_call(project, server):
    server.script(call("write", path="a", content="x"), call("write", path="b", content="x"), say("ok"))

    done = lull(*server.flags, *bad("briefly(spin)", 'on("tool_call")'), "--permissions=all", "-p", "go", timeout=20)

    assert not Path("a").exists()
    assert not Path("b").exists()
    assert f"Refused by the tool_call guard: {OFF}" in done.stderr


def test_a_handler_that_awaits_for_ever_is_named_without_a_screen(project, server):
    body = "await asyncio.Event().wait()"
    with launch(*server.flags, *bad(body, 'on("agent_start")'), "-p", "go") as process:
        line = next((line for line in process.stderr if " of bad" in line), "")  # any other handler may be slow too
        process.terminate()

    assert "still waiting for the agent_start handler of bad" in line


@pytest.mark.parametrize("freeze", ["spin()", "unstoppable()"])
def test_sigterm_ends_a_frozen_run_and_the_next_start_names_the_extension(project, server, freeze):
    server.default = say("ok")
    body = f"stop_deadline.GRACE_SECONDS = 1; os.write(2, b'freezing\\n'); {freeze}"
    with launch(*server.flags, *bad(body), "-p", "/go") as process:
        process.stderr.readline()
        process.terminate()
        assert process.wait(20) == 143

    assert "bad was running when Lull last died" in lull(*server.flags, "-p", "go").stderr
    assert lull(*server.flags, "-p", "go").stderr == ""


def test_sigterm_ends_a_run_that_is_stuck_in_native_code(project, server):
    server.default = say("ok")
    # The sum never lets go of the interpreter, so no handler or thread of Python's runs again.
    body = "import itertools; os.write(2, b'freezing\\n'); sum(itertools.repeat(0))"
    with launch(*server.flags, *bad(body), "-p", "/go") as process:
        process.stderr.readline()
        process.terminate()
        assert process.wait(20) == -signal.SIGKILL


def mounted(action):
    return f"await ctx.ui.custom(screen(mounted=lambda self: {action}))"


ON_SCREEN = [
    ("await ctx.ui.custom(screen('see [/src/x]'))", "MarkupError"),
    ("await ctx.ui.custom(screen(css='Static {\\n colr: red;\\n}'))", "line 2: colr: red;"),
    (mounted("self.app.exit()"), "it called app.exit()"),
    (mounted("self.app.call_later(self.app.run_action, 'quit')"), "it called app.exit()"),
    (mounted("self.app.panic()"), "it called app.panic()"),
    (mounted("sys.exit(3)"), "it tried to end the process"),
    (mounted("self.notify('[/toast]')"), "closing tag '[/toast]'"),
    (mounted("self.app.pop_screen() and None") + "; return 'popped'", "popped"),
    (mounted("self.app.set_timer(0.2, lambda: 1 / 0) and self.dismiss() and None"), "ZeroDivisionError"),
    ("ctx.ui.set_widget('w', Bottomless())", "it draws too much"),
    (mounted("briefly(spin)"), OFF),  # last, as it switches the extension off
]


def test_the_terminal_app_goes_on(start):
    body = "\n".join(f"if event == '{number}': {body}" for number, (body, _) in enumerate(ON_SCREEN))
    terminal = start(*bad(body), rows=40)
    for number, (_, told) in enumerate(ON_SCREEN):
        before = terminal.text.count(told)
        terminal.send(f"/go {number}\r")
        terminal.until(lambda told=told, before=before: terminal.text.count(told) > before)
    terminal.send("hello\r")
    terminal.until("All done.")
    terminal.send("/quit\r")

    assert terminal.exit_status() == 0


def test_a_screen_that_never_finishes_mounting_can_be_closed(start):
    patience = "from lull_tui import extension_screens; extension_screens._HANDLER_SECONDS = 0.1\n"
    terminal = start(*bad(patience + mounted("pathlib.Path('up').touch() or asyncio.Future()") + "; return 'closed'"))
    terminal.send("/go\r")
    terminal.until(Path("up").exists)
    terminal.send("\x03")
    terminal.until("closed")
    terminal.send("hello\r")
    terminal.until("All done.")


def test_a_looping_renderable_is_switched_off_across_a_reload(start):
    terminal = start(*bad("pi.register_renderer('bad', lambda message: Endless()); await pi.send_message('x')"))
    terminal.send("/go\rhello\r")
    terminal.until("All done.")
    terminal.until(OFF)
    terminal.send("/reload\r")
    terminal.until("Reloaded")
    terminal.send("/ping\r")
    terminal.until("restart Lull, or disable")
    assert "pong" not in terminal.text


def test_sigterm_restores_a_frozen_terminal_and_the_next_start_offers_to_leave_the_extension_out(start):
    # As in native code, no handler of the session's own process runs.
    flags = bad("import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN); unstoppable()")
    terminal = start(*flags)
    terminal.send("/go\r")
    terminal.until(Path("frozen").exists)
    terminal.process.send_signal(signal.SIGTERM)
    assert terminal.exit_status() == -signal.SIGKILL
    assert terminal.restored

    terminal = start(*flags, ready="Go on without bad?")
    terminal.send("\r")
    terminal.until("left out until Lull is restarted")
