"""The `lull` command in a real pseudo-terminal, against a server on loopback."""

import os
import re
import shlex
import signal
import sys

import pytest

from lull_runtime.system.paths import Paths
from support.outside import drafts, is_stored
from support.servers import FakeServer, call, say
from support.terminal import Terminal


@pytest.fixture
def server():
    with FakeServer("openai-chat") as server:
        server.default = say("All done.")
        yield server


@pytest.fixture
def start(server, tmp_path):
    terminals = []

    def start(*flags, shell=None, ready=True, **options):
        argv = [sys.executable, "-m", "lull", *server.flags, *flags]
        if shell:
            argv = ["bash", "--norc", "-m", "-c", shell.format(lull=shlex.join(argv))]
        terminals.append(terminal := Terminal(argv, tmp_path, **options))
        if ready:
            terminal.until("% of ")
        return terminal

    yield start
    for terminal in terminals:
        terminal.close()


def prompts(server):
    last = server.requests[-1].json["messages"]
    contents = [message["content"] for message in last if message["role"] == "user"]
    return [one if isinstance(one, str) else one[0]["text"] for one in contents]


def test_keys_typed_before_the_start_are_sent_and_the_answer_stays_after_exit(start, server):
    terminal = start(typed_ahead="hello\rnext", ready=False)
    terminal.until("All done.")
    assert prompts(server) == ["hello"]
    terminal.until("❯ next")
    terminal.until(lambda: is_stored("All done."))
    terminal.send("\x03\x03")
    assert terminal.exit_status() == 0
    assert terminal.restored
    farewell = terminal.output.rpartition(b"\x1b[?1049l")[2].decode()
    assert "All done.\r\n\r\nTo resume: lull --session " in farewell
    start("--session", farewell.split()[-1]).until("All done.")


def test_pastes_modified_keys_and_ime_text_reach_the_model_as_meant(start, server):
    terminal, big = start(), "".join(f"\trow {number}\n" for number in range(20_000))
    terminal.paste("one\rtwo\x1b[106;5uthree")
    terminal.until("  three")
    terminal.send("\x1b[13;2u今天天气很好\n")
    terminal.paste(big.replace("\n", "\r"))
    terminal.until("[pasted 20,000 lines]")
    assert server.requests == []
    terminal.send("\r")
    terminal.until("All done.")
    assert prompts(server) == [f"one\ntwo\nthree\n今天天气很好\n{big}"]


def test_alt_enter_queues_and_escape_stops_and_returns_the_queue(start, server):
    server.script(say("Thinking it over", fault="stall"))
    terminal = start()
    terminal.send("go\r")
    terminal.until(lambda: "Thinking" in terminal.text and "esc to stop" in terminal.text)
    terminal.send("later\x1b\r")
    terminal.until("follow-up  later")
    terminal.send("\x1b")
    terminal.until(lambda: "❯ later" in terminal.text and "esc to stop" not in terminal.text)
    assert len(server.requests) == 1


def test_a_resize_wraps_the_draft_again_and_a_tiny_window_is_survived(start):
    terminal = start()
    terminal.send("word " * 12 + "end")
    terminal.until("word end")
    terminal.resize(4, 3)
    terminal.until(lambda: "────" in terminal.text and "end" not in terminal.text)
    terminal.resize(34, 12)
    terminal.until("❯ " + "word " * 5 + "word\n  " + "word " * 5 + "word\n  end\n─")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_a_signal_restores_the_terminal_and_keeps_the_draft(start, number):
    terminal = start()
    terminal.send("half")
    terminal.until(lambda: drafts() == ["half"])  # nothing is saved before the session has started
    terminal.send(" a thought")
    terminal.until("half a thought")
    terminal.process.send_signal(number)
    assert terminal.exit_status() == 128 + number
    assert terminal.restored
    assert [path.read_text() for path in Paths.locate().data.glob("drafts/*")] == ["half a thought"]


def test_quitting_works_while_an_extension_holds_up_the_start(start, tmp_path):
    (tmp_path / "stuck.py").write_text("import asyncio\nasync def setup(pi):\n    await asyncio.Event().wait()\n")
    terminal = start("-e", "stuck.py", ready=False)
    terminal.until("the setup of stuck")
    terminal.send("\x04")
    assert terminal.exit_status() == 0
    assert terminal.restored


def test_a_closed_window_ends_the_process(start):
    terminal = start()
    terminal.hang_up()
    assert terminal.process.wait(30) == 128 + signal.SIGHUP


def test_the_draft_and_the_queue_come_back_once_after_kill_9(start, server):
    server.script(say("Thinking it over", fault="stall"))
    terminal = start()
    terminal.send("go\r")
    terminal.until("Thinking")
    terminal.send("queued\x1b\rdraft")
    terminal.until(lambda: drafts() == ["draft"])
    terminal.kill()
    terminal = start("-c")
    terminal.until("❯ queued\n\n  draft\n─")
    assert len(server.requests) == 1


def test_the_draft_comes_back_while_the_killed_app_is_a_zombie(start):
    killed = start()
    killed.send("half a thought")
    killed.until(lambda: drafts() == ["half a thought"])
    killed.kill()
    os.waitid(os.P_PID, killed.process.pid, os.WEXITED | os.WNOWAIT)  # dead, and not reaped

    start().until("❯ half a thought")


def test_a_crash_restores_the_terminal_and_shows_no_variables(start, tmp_path):
    # An extension's own failure would be contained, so it plants one that passes for Lull's.
    bug = "def draw(*_):\n    secret = 'swordfish'.upper()\n    raise RuntimeError('wrecked')\n"
    (tmp_path / "wreck.py").write_text(
        "from lull_tui.widgets import footer\n"
        "def setup(pi):\n"
        f"    exec({bug!r}, vars(footer))\n"
        "    pi.register_command('wreck', lambda args, ctx: setattr(footer.Footer, 'draw', footer.draw))\n"
    )
    terminal = start("-e", "wreck.py")
    terminal.send("/wreck\rhello\r\x03")
    assert terminal.exit_status() == 1
    assert terminal.restored
    assert b"wrecked" in terminal.output
    assert b"SWORDFISH" not in terminal.output


def test_a_mistake_in_the_set_up_is_one_line_on_a_restored_terminal(start):
    terminal = start("--theme", "ligt", ready=False)
    assert terminal.exit_status() == 2
    assert terminal.restored
    assert 'unknown theme "ligt"; did you mean "light"?' in terminal.text
    assert "Traceback" not in terminal.text


def test_what_children_and_c_code_write_cannot_draw_on_the_screen(start, tmp_path):
    (tmp_path / "noisy.py").write_text(
        "import os\n"
        "def setup(pi):\n"
        "    @pi.register_command('noise')\n"
        "    def noise(args, ctx):\n"
        "        os.write(1, b'\\x1b[9;9Hfrom C') if args else os.system('echo from a child >&2')\n"
    )
    terminal = start("-e", "noisy.py")
    terminal.send("/noise itself\r")
    terminal.until("A program wrote to the terminal: from C")
    terminal.send("/noise\r")
    terminal.until("A program wrote to the terminal: from a child")
    assert b"\x1b[9;9Hfrom" not in terminal.output


def test_the_external_editor_gets_the_terminal_and_the_real_text(start, server, tmp_path):
    (tmp_path / "my editor").write_text(
        '#!/bin/sh\necho "$(wc -l < "$1") lines?"; read -r more; echo "$more" >> "$1"\n'
    )
    (tmp_path / "my editor").chmod(0o755)
    terminal = start(env={"EDITOR": shlex.quote(str(tmp_path / "my editor"))})
    terminal.paste("row\n" * 30)
    terminal.send("\x07")
    terminal.until("30 lines?")
    assert terminal.restored
    terminal.send("added\r")
    terminal.until("more ─")
    terminal.send("\r")
    terminal.until("All done.")
    assert prompts(server) == ["row\n" * 30 + "added\n"]


def test_ctrl_z_gives_the_shell_its_terminal_and_fg_brings_the_app_back(start, server):
    terminal = start(shell="{lull}; echo in the shell; read -r; fg")
    terminal.send("kept\x1a")
    terminal.until("in the shell")
    assert terminal.restored
    terminal.screen.reset()
    terminal.send("\r")
    terminal.until(lambda: "❯ kept" in terminal.text and terminal.screen.title.startswith("lull"))
    terminal.send("\r")
    terminal.until("All done.")
    terminal.send("\x04")
    assert terminal.exit_status() == 0
    assert terminal.restored


def test_piped_input_joins_the_prompt_and_keys_still_work(start, server):
    terminal = start("explain", shell="echo the log | {lull}")
    terminal.until("All done.")
    assert prompts(server) == ["explain\n\nthe log\n"]
    terminal.send("/quit\r")
    assert terminal.exit_status() == 0


def test_title_notification_and_a_dragged_selection_reach_the_terminal(start, server):
    os.makedirs(Paths.locate().config)
    Paths.locate().settings.write_text("notify_after = 0.001\n")
    terminal = start(env={"VTE_VERSION": "1"})
    terminal.send("\x1b[Ogo\r")
    terminal.until(lambda: b"\x1b]777;notify;Lull;Finished\x07" in terminal.output and "All done." in terminal.text)
    assert "\x1b]2;lull · ".encode() in terminal.output
    row = 1 + terminal.text.split("\n").index("  All done.")
    terminal.send(f"\x1b[I\x1b[<0;3;{row}M\x1b[<32;20;{row}M\x1b[<0;20;{row}m")
    terminal.until(lambda: b"\x1b]52;c;QWxsIGRvbmUu\x07" in terminal.output)
    terminal.send("again\r")
    terminal.until(lambda: terminal.text.count("All done.") == 2 and "esc to stop" not in terminal.text)
    assert terminal.output.count(b"Finished") == 1  # the user is looking


def test_no_color_sends_no_colour(start, server):
    server.script(say("# Title\n\n```python\nprint(1)\n```\n\nAll done."))
    terminal = start(env={"NO_COLOR": "1"})
    terminal.send("go\r")
    terminal.until("All done.")
    terminal.send("/theme\r")
    terminal.until("→ terminal")
    codes = {code for found in re.findall(rb"\x1b\[([\d;]+)m", terminal.output) for code in found.split(b";")}
    assert codes
    assert all(int(code) < 30 or code in (b"39", b"49") for code in codes)


def test_the_editor_is_painted_before_the_runtime_is_imported(tmp_path):
    program = (
        "import sys, lull_tui.launch, lull_tui.app, lull_tui.terminal.driver\n"
        "heavy = 'pydantic httpx pygments markdown_it PIL lull_extensions lull_tui.transcript.widget'\n"
        "print('loaded:', [name for name in heavy.split() if name in sys.modules])"
    )
    terminal = Terminal([sys.executable, "-c", program], tmp_path)
    terminal.until("loaded: [")
    terminal.close()
    assert terminal.text.strip() == "loaded: []"


def test_the_agent_writes_a_tool_reloads_and_calls_it_with_no_key_pressed(start, server):
    source = "def setup(pi):\n    @pi.register_tool\n    def shout(text: str) -> str:\n        return text.upper()\n"
    writing = call("write", path=str(Paths.locate().extensions / "shout.py"), content=source)
    server.script(writing, call("reload_runtime"), call("shout", text="it works"))
    terminal = start("--permissions", "all")

    terminal.send("Give yourself a tool\r")
    terminal.until("All done.")

    assert server.requests[-1].results[-1] == "IT WORKS"
    terminal.until("shout it works")
