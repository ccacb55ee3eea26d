"""Stops extension code that keeps the event loop, wherever it was called from."""

import asyncio
import signal
import sys
from collections import Counter
from collections.abc import Callable
from types import FrameType
from typing import Any

from lull._process import event_loop
from lull_extensions.calling import RunningCode, Stuck
from lull_extensions.extension import Exited, Extension
from lull_extensions.loading.importer import is_extension_frame
from lull_runtime.immutable import immutable
from lull_runtime.system import units

TICK_SECONDS = 0.25


@immutable
class Suspect:
    """The extension code that has the event loop."""

    extension: Extension
    code: RunningCode
    limit: float  # seconds
    called_by_host: bool  # and not by Textual, Rich or asyncio


class Watchdog:
    """Looks at the main thread on each tick of a timer, which runs only while the event loop is busy.

    It counts the ticks that find each extension running within one turn of the loop. So the time that the process
    spends suspended is held against nobody, and a loop that is mostly inside Rich or Lull still adds up.
    """

    def __init__(
        self, find: Callable[[FrameType | None], Suspect | None], on_stop: Callable[[Suspect, str], None]
    ) -> None:
        self._find = find
        self._on_stop = on_stop
        self._turn = 0
        self._ticks: Counter[str] = Counter()  # in that turn, by extension
        self._has_raised = False
        signal.signal(signal.SIGALRM, self._on_tick)

    def set_busy(self, busy: bool) -> None:
        """Start or stop the timer."""
        seconds = TICK_SECONDS if busy else 0
        signal.setitimer(signal.ITIMER_REAL, seconds, seconds)

    def _on_tick(self, number: int, frame: FrameType | None) -> None:
        suspect = self._find(frame)
        if suspect is None:
            return
        if self._turn != event_loop.turns:
            self._turn = event_loop.turns
            self._ticks.clear()
            self._has_raised = False
        self._ticks[suspect.extension.id] += 1
        seconds = self._ticks[suspect.extension.id] * TICK_SECONDS
        if seconds < suspect.limit:
            return
        text = f"{suspect.code} blocked the app for {units.duration(seconds)} and was stopped"
        # Textual, Rich and asyncio survive only ordinary errors.
        kind = Stuck if suspect.called_by_host else Exited
        if self._has_raised:
            _raise_at_next_line(frame, kind(text))
        self._has_raised = True
        self._on_stop(suspect, text)
        raise kind(text)


def _raise_at_next_line(frame: FrameType | None, error: BaseException) -> None:
    """Raise `error` at the extension's next line. If its code swallows errors, that is the `except`, outside `try`."""

    def trace(frame: FrameType, event: str, argument: object) -> Any:
        if event == "line":
            raise error  # which also turns tracing off
        return trace

    while frame:
        if is_extension_frame(frame):
            frame.f_trace = trace
            sys.settrace(lambda *_: None)  # a frame's own function is called only while there is a global one
        frame = frame.f_back
    asyncio.get_running_loop().call_soon_threadsafe(sys.settrace, None)  # in case no such line is reached
