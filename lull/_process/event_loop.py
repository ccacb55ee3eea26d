"""Runs the event loop of the `lull` process, so that no `sys.exit()` in a task or a timer can end it."""

import asyncio
import gc
import selectors
import signal
import sys
from collections.abc import Callable, Coroutine
from typing import Any

from lull._process.console import signal_status
from lull_runtime.system import memory, stop_deadline

SHORT_WAIT_SECONDS = 0.1  # longer than most gaps in a stream, and shorter than the watchdog's tick

on_exit_attempt: Callable[[BaseException], None] | None = None
before_stop: Callable[[], None] | None = None  # it may raise, to keep the loop running
on_busy: Callable[[bool], None] | None = None  # told when the loop comes to rest, and when it goes back to work
turns = 0  # of the loop, so far


class _ReportingSelector(selectors.DefaultSelector):
    """Counts the loop's turns, and tells `on_busy` of each long wait. A short one counts as work, and costs nothing."""

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        global turns
        turns += 1
        if timeout is not None and timeout <= SHORT_WAIT_SECONDS:
            return super().select(timeout)
        ready = super().select(SHORT_WAIT_SECONDS)
        if ready:
            return ready
        _set_busy(False)
        ready = super().select(None if timeout is None else timeout - SHORT_WAIT_SECONDS)
        _set_busy(True)
        return ready


class _Loop(asyncio.SelectorEventLoop):
    """An event loop that asks `before_stop` first."""

    def stop(self) -> None:
        if before_stop:
            before_stop()
        super().stop()


def _set_busy(busy: bool) -> None:
    if on_busy:
        on_busy(busy)


def run(main: Coroutine[Any, Any, int]) -> int:
    """Run `main` in a new event loop, and return its exit status."""
    memory.spare_address_space()
    loop = _Loop(_ReportingSelector())
    asyncio.set_event_loop(loop)
    task = loop.create_task(main)
    stdout = sys.stdout
    stderr = sys.stderr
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
        _set_busy(False)
        sys.stdout = stdout
        sys.stderr = stderr
        _end_child_processes()


def _end_child_processes() -> None:
    """End the programs that are still running, such as MCP servers. Until the module has loaded, there are none."""
    processes = sys.modules.get("lull_runtime.system.processes")
    end_all = getattr(processes, "end_all", None)  # a thread may be in the middle of importing it
    if end_all:
        end_all()


def on_stop_signal(stop: Callable[[int], object]) -> None:
    """Call `stop` with the exit status to use when a signal asks the process to end."""
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, stop, signal_status(number))
    stop_deadline.install()


def resume_garbage_collection() -> None:
    """Turn on the collector, which `main` turned off for start-up. What start-up made is never looked at again."""
    # Only once: the objects of a later session must be collected when it closes.
    if not gc.isenabled():
        gc.freeze()
        gc.enable()
