"""Finds the time in which Lull only waits for the model, so that work done then delays nothing."""

import asyncio
import time
from collections.abc import Callable

# Long enough for the next request to get out, after a call has ended.
GIVE_WAY_SECONDS = 0.04


class Wait:
    """Calls a function once the process has been mostly idle for a moment, unless it is cancelled first."""

    def __init__(self) -> None:
        self._timer: asyncio.TimerHandle | None = None

    def start(self, then: Callable[[], None]) -> None:
        """Begin to wait, in place of any earlier wait."""
        self.cancel()
        self._timer = asyncio.get_running_loop().call_later(GIVE_WAY_SECONDS, self._check, then, time.process_time())

    def cancel(self) -> None:
        """Stop waiting."""
        if self._timer:
            self._timer.cancel()

    def _check(self, then: Callable[[], None], cpu_seconds_before: float) -> None:
        if time.process_time() - cpu_seconds_before > GIVE_WAY_SECONDS / 2:
            self.start(then)
        else:
            then()
