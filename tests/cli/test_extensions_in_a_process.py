import os
from pathlib import Path

import pytest

from support.agents import write
from support.command import events, lull
from support.servers import call, say

UNRULY = """
    import asyncio, os, subprocess, sys, threading, time

    def setup(pi):
        print("printed in setup")

        async def leaves():
            sys.exit(7)

        async def breaks():
            raise ValueError("in a task")

        @pi.on("agent_start")
        async def misbehave(event, ctx):
            global kept
            print("printed in a handler", file=sys.stderr)
            os.write(1, b"written to the descriptor\\n")
            subprocess.run(["echo", "written by a child"])
            kept = asyncio.create_task(leaves()), asyncio.create_task(breaks())
            asyncio.get_running_loop().call_soon(lambda: sys.exit(8))
            asyncio.get_running_loop().call_soon(lambda: 1 / 0)
            threading.Thread(target=time.sleep, args=(600,)).start()
            await asyncio.sleep(0.05)
"""


def test_L2_a_failed_load_ends_the_process_before_any_request(project, server):
    write(project / "guard.py", "def setup(pi):\n    pi.on('tool_cal', print)")

    done = lull(*server.flags, "-e", "guard.py", "-p", "go")

    assert done.returncode == 2
    assert not server.requests
    assert done.stderr.endswith('guard.py:2: unknown event "tool_cal"; did you mean "tool_call"?\n')


def test_L6_exits_errors_and_prints_neither_end_the_process_nor_break_the_stream(project, server):
    server.script(say("ok"))

    done = lull(*server.flags, "-e", write(project / "unruly.py", UNRULY), "--mode", "json", "go")

    stream = events(done.stdout)
    printed = [(event["extension"], event["text"]) for event in stream if event["type"] == "notification"]
    errors = sorted(event["error"] for event in stream if event["type"] == "extension_error")
    assert (done.returncode, stream[-1]["text"]) == (0, "ok")
    assert printed == [("unruly", "printed in setup"), ("unruly", "printed in a handler")]
    assert errors == [
        "unruly.py:10: ValueError: in a task",
        "unruly.py:19: it tried to end the process",
        "unruly.py:20: ZeroDivisionError: division by zero",
        "unruly.py:7: it called sys.exit(7)",
    ]


def test_L6_an_extensions_own_task_ends_at_a_reload_and_its_stale_timer_is_only_reported(project, server):
    source = """
        import asyncio, pathlib

        def setup(pi):
            async def watch():
                try:
                    await asyncio.Event().wait()
                finally:
                    pathlib.Path("ended").touch()
                    asyncio.get_running_loop().call_later(0.01, lambda: pi.set_session_name("late"))

            @pi.register_command("go")
            async def go(args, ctx):
                task = asyncio.create_task(watch())
                await ctx.reload()
                await asyncio.sleep(0.1)
                return str(task.cancelled())
    """
    done = lull(*server.flags, "-e", write(project / "timer.py", source), "-p", "/go")

    assert (done.returncode, done.stdout) == (0, "True\n")
    assert "timer.py:9: timer has been reloaded" in done.stderr


def test_L7_a_handler_that_never_yields_is_stopped_and_named(project, server):
    source = """
        from lull._process import extension_isolation

        def spin(event, ctx):
            usual = extension_isolation.STUCK_SECONDS
            extension_isolation.STUCK_SECONDS = 0.5  # only meanwhile, or it would stop sound code on a slow machine
            try:
                while True:
                    try:
                        sum(range(1000))
                    except Exception:
                        pass
            finally:
                extension_isolation.STUCK_SECONDS = usual

        def setup(pi):
            pi.on("agent_start", spin)
    """
    server.script(say("ok"))

    done = lull(*server.flags, "-e", write(project / "spin.py", source), "-p", "go")

    assert done.stdout == "ok\n"
    assert "the agent_start handler of spin blocked the app" in done.stderr


def test_L7_a_setup_that_never_yields_is_stopped_and_named(project, server):
    source = """
        from lull._process import extension_isolation

        def setup(pi):
            extension_isolation.STUCK_LOADING_SECONDS = 0.5
            while True: pass
    """

    done = lull(*server.flags, "-e", write(project / "spin.py", source), "-p", "go")

    assert done.returncode == 2
    assert "spin.py:5: the setup of spin blocked the app" in done.stderr


def test_a_full_log_is_rotated_and_both_files_are_private_and_redacted(project, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-never-to-be-shown-0123456789")
    source = """
        import logging, os

        def setup(pi):
            @pi.register_command("log")
            def log(args, ctx):
                logging.warning("x " * 2_000_000)
                logging.warning("100%% of %s %s", os.environ["OPENAI_API_KEY"], "y " * 1_000_000)
    """

    lull(*server.flags, "-e", write(project / "noisy.py", source), "-p", "/log")

    logs = {path.name: path for path in Path(os.environ["LULL_HOME"]).rglob("*.log")}
    assert sorted(logs) == ["lull.log", "lull.old.log"]
    assert [path.stat().st_mode & 0o777 for path in logs.values()] == [0o600, 0o600]
    assert "x x" in logs["lull.old.log"].read_text()
    assert "100% of" in logs["lull.log"].read_text()
    assert "sk-never" not in logs["lull.log"].read_text()


@pytest.mark.parametrize("mode", [["-p"], ["--mode", "json"]])
def test_I12_callbacks_and_their_work_are_drained_before_the_exit(project, server, mode):
    source = """
        def setup(pi):
            pi.register_flag("next", default="")

            @pi.register_tool(risk="low")
            async def start_fresh(summary: str) -> str:
                async def roll_over(ctx):
                    await ctx.new_session()
                    await pi.schedule_continuation(f"{summary} {pi.flag('next')}", delay=0.05)

                pi.run_when_idle(roll_over)
                return "soon"
    """
    server.script(call("start_fresh", summary="so far"), say("first"), say("second"))

    done = lull(*server.flags, "-e", write(project / "fresh.py", source), *mode, "--next", "and on", "go")

    assert done.returncode == 0
    assert "second" in done.stdout.splitlines()[-1]
    assert [message["content"] for message in server.requests[2].json["messages"][1:]] == ["so far and on"]
