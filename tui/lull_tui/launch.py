"""Runs the app in the real terminal, and leaves the terminal as it was however the app ends."""

import asyncio
import gc
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Final

from lull_runtime.system.paths import Paths
from lull_tui.terminal.tty import Tty

if TYPE_CHECKING:
    from lull_extensions.session import Session
    from lull_extensions.ui import Dialogs

DEMO: Final = -1
"""Returned in place of an exit status: the user chose the demo."""

_ENDING = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)


async def run_app(
    connect: "Callable[[Dialogs], Awaitable[Session]]",
    *,
    paths: Paths,
    cwd: Path,
    theme: str | None,
    pick_session: bool,
    first_input: "Callable[[Session], Awaitable[None]] | None",
) -> int:
    """The exit status, or `DEMO`. Raises what `connect`, starting the session or the app itself raised."""
    loop = asyncio.get_running_loop()
    gc.disable()  # until the session has started: imports make many objects and no garbage
    sys.setswitchinterval(0.001)  # a key needs the interpreter many times, and a busy thread keeps it this long
    tty = Tty()  # before Textual is imported, so that keys typed meanwhile are read as they were meant
    handlers = {number: signal.getsignal(number) for number in _ENDING}

    def signalled(number: int) -> None:
        # While another program has the terminal, its Ctrl+C and Ctrl+\ reach us too.
        if tty.active or number not in (signal.SIGINT, signal.SIGQUIT):
            app.exit(128 + number)

    try:
        for number in _ENDING:  # they are handled at the first `await`, when the app exists
            loop.add_signal_handler(number, signalled, number)
        from lull_tui.app import LullApp, Start
        from lull_tui.terminal.driver import TtyDriver

        app: LullApp = LullApp(Start(connect, paths, cwd, theme, pick_session, first_input))
        app.driver_class = partial(TtyDriver, tty)  # type: ignore[assignment]
        tty.on_stray = lambda: _soon(loop, lambda: app.call_later(app.report_stray, tty.take_stray))
        try:
            await app.run_async()
        finally:
            tty.leave()
            await app.close_session()
    finally:
        tty.close()
        gc.enable()
        for number, handler in handlers.items():
            loop.remove_signal_handler(number)
            signal.signal(number, handler)
    if app.failure:
        raise app.failure
    with suppress(OSError):  # after a hang-up there is nobody to tell
        sys.stdout.flush()
        os.write(1, app.farewell.encode("utf-8", "replace"))
    return app.return_value or 0


def _soon(loop: asyncio.AbstractEventLoop, call: Callable[[], object]) -> None:
    with suppress(RuntimeError):  # the loop has closed
        loop.call_soon_threadsafe(call)
