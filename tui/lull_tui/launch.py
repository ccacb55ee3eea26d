"""Runs the app in the real terminal, and leaves the terminal as it was however the app ends."""

import asyncio
import gc
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from lull_runtime.system import stop_deadline
from lull_tui.detach.launcher import ENDING_SIGNALS
from lull_tui.launch_options import LaunchOptions, Move
from lull_tui.terminal.tty import Tty, print_to_shell


async def run_app(options: LaunchOptions) -> int | Move:
    """Run the app until the user quits. Returns the exit status, `DEMO`, or where to start again.

    Raises what `connect`, starting the session or the app itself raised.
    """
    loop = asyncio.get_running_loop()
    # Before Textual is imported, so that keys typed meanwhile are read as they were meant.
    tty = Tty(connected=not options.start_detached)
    gc.disable()  # until the session has started: imports make many objects and no garbage
    sys.setswitchinterval(0.001)  # a key needs the interpreter many times, and a busy thread keeps it this long

    def on_signal(number: int) -> None:
        is_lent = tty.connected and not tty.active
        if is_lent and number in (signal.SIGINT, signal.SIGQUIT):
            return  # the Ctrl+C and Ctrl+\ of the program that has the terminal reach us too
        if number == signal.SIGHUP and app.is_running:
            terminal_of(app).hang_up()
        else:
            app.exit(128 + number)

    def on_stray_output() -> None:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(app.call_later, app.report_stray_output, tty.take_stray_output)

    with _handling_signals(on_signal):  # they are handled at the first `await`, when the app exists
        try:
            from lull_tui.app import LullApp
            from lull_tui.terminal.driver import terminal_of, use_terminal

            app: LullApp = LullApp(options)
            use_terminal(app, tty)
            tty.on_stray_output = on_stray_output
            try:
                await app.run_async()
            finally:
                tty.leave()
                farewell = await app.close_session()
        finally:
            tty.close()
            gc.enable()
    if app.failure:
        raise app.failure
    print_to_shell(farewell)
    return app.return_value or app.view.move or 0


@contextmanager
def _handling_signals(handler: Callable[[int], None]) -> Iterator[None]:
    """Call `handler` for each signal that would end the process, and restore the earlier handlers afterwards."""
    loop = asyncio.get_running_loop()
    earlier = {number: signal.getsignal(number) for number in ENDING_SIGNALS}
    try:
        for number in ENDING_SIGNALS:
            loop.add_signal_handler(number, handler, number)
        stop_deadline.install()
        yield
    finally:
        for number, earlier_handler in earlier.items():
            loop.remove_signal_handler(number)
            signal.signal(number, earlier_handler)
