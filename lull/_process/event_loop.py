"""Runs the event loop of the `lull` process, so that no `sys.exit()` in a task or a timer can end it."""

import asyncio
import gc
import sys
from collections.abc import Callable, Coroutine
from typing import Any

on_exit_attempt: Callable[[BaseException], None] | None = None


def run(main: Coroutine[Any, Any, int]) -> int:
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    task = loop.create_task(main)
    streams = sys.stdout, sys.stderr
    try:
        while True:
            try:
                return loop.run_until_complete(task)
            except asyncio.CancelledError:  # by a signal, before there was a session to close
                raise KeyboardInterrupt from None
            except (SystemExit, KeyboardInterrupt) as attempt:
                if task.done() or on_exit_attempt is None:
                    raise
                loop.call_soon(on_exit_attempt, attempt)
    finally:
        sys.stdout, sys.stderr = streams
        if commands := sys.modules.get("lull_runtime.system.processes"):
            commands.end_all()


def started() -> None:
    """What start-up made lives until exit, so the collector need never look at it."""
    if not gc.isenabled():  # a later session of the same process must be collected when it closes
        gc.freeze()
        gc.enable()
