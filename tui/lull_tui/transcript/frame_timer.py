"""Decides when the transcript is next painted."""

import asyncio
import time
from collections.abc import Callable

_FRAME_SECONDS = 1 / 30
_SLOWEST_FRAME_SECONDS = 1 / 10
_SHARE_FOR_PAINTING = 0.1  # of the time
_EVENT_DELAY_SECONDS = 1 / 60  # a quick step is over by then, and its next request need not wait for a frame
_PUT_OFF_SECONDS = 1 / 30  # for this long, each further event of a step starts that delay anew


class FrameTimer:
    """Calls `paint` once, however many frames are asked for until it is due."""

    def __init__(self, paint: Callable[[], None], can_paint: Callable[[], bool]) -> None:
        self._paint = paint
        self._can_paint = can_paint
        self._timer: asyncio.Handle | None = None
        self._earliest = 0.0  # the time of the next frame
        self._put_off_since: float | None = None  # set while only the steps' events wait for the next frame

    def request(self, least_delay: float = 0) -> None:
        """Ask for a frame."""
        self._put_off_since = None
        if self._timer is None and self._can_paint():
            delay = max(self._earliest - time.monotonic(), least_delay)
            self._timer = asyncio.get_running_loop().call_later(delay, self._on_timer)

    def request_for_event(self, *, is_delta: bool) -> None:
        """Ask for a frame, and put it off while a step's events keep coming, so that it does not split the step."""
        now = time.monotonic()
        since = self._put_off_since if self._timer else now
        can_wait = since is not None and now - since < _PUT_OFF_SECONDS
        if can_wait and not is_delta:
            self.cancel()
        self.request(_EVENT_DELAY_SECONDS)
        self._put_off_since = since

    def request_at_once(self) -> None:
        """Bring the next frame forward to the next turn of the loop."""
        self.cancel()
        self._earliest = 0.0
        self.request()

    def cancel(self) -> None:
        """Drop the frame that is due."""
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _on_timer(self) -> None:
        """Paint, and put off the next frame for longer if this one was costly, so that painting starves nothing."""
        self._timer = None
        began = time.monotonic()
        self._paint()
        pause = (time.monotonic() - began) / _SHARE_FOR_PAINTING
        self._earliest = began + min(max(pause, _FRAME_SECONDS), _SLOWEST_FRAME_SECONDS)
