"""Work that the app does in the background, so that keys are never held up."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from lull_tui.textual_adapter import QuietApp, app_context

_STOP_SECONDS = 2


class Jobs:
    """The app's running tasks. A failure is reported, and all are cancelled at exit."""

    def __init__(self, app: QuietApp, report: Callable[[BaseException], None]) -> None:
        self._app = app
        self._report = report
        self._running: set[asyncio.Task[object]] = set()

    def spawn(self, work: Coroutine[Any, Any, object], *, vital: bool = False) -> None:
        """Start `work`. If it fails the user is told, or, if it is `vital`, the app ends with its error."""
        with app_context(self._app):
            task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(lambda _: self._finished(task, vital=vital))

    async def stop_all(self) -> None:
        """Cancel every job, and give them a moment to end."""
        tasks = list(self._running)
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=_STOP_SECONDS)

    def _finished(self, task: asyncio.Task[object], *, vital: bool) -> None:
        self._running.discard(task)
        error = None if task.cancelled() else task.exception()
        if error is None:
            return
        if vital:
            self._app.failure = error
            self._app.exit()
        else:
            self._report(error)


class DelayedCall:
    """Calls a function once, a fixed time after the first of any number of requests."""

    def __init__(self, seconds: float, function: Callable[[], object], report: Callable[[Exception], None]) -> None:
        self._seconds = seconds
        self._function = function
        self._report = report
        self._timer: asyncio.TimerHandle | None = None

    def request(self) -> None:
        """Schedule the call, unless it is scheduled already."""
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(self._seconds, self._call)

    def cancel(self) -> None:
        """Drop the scheduled call, if there is one."""
        if self._timer:
            self._timer.cancel()
        self._timer = None

    def _call(self) -> None:
        self._timer = None
        try:
            self._function()
        except Exception as error:
            self._report(error)
