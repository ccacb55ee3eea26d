"""Time limits for requests to a server, which stand still while that server waits for the user."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager


class Deadlines:
    """The limits of one connection's running requests."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._running: set[asyncio.Timeout] = set()
        self._pauses = 0

    @property
    def is_idle(self) -> bool:
        """Whether no request is running."""
        return not self._running

    @asynccontextmanager
    async def limit(self) -> AsyncIterator[Callable[[], None]]:
        """Raise `TimeoutError` if the block takes too long. Yields a function that starts the time again."""
        async with asyncio.timeout(None) as deadline:
            self._running.add(deadline)
            self._restart(deadline)
            try:
                yield lambda: self._restart(deadline)
            finally:
                self._running.remove(deadline)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Lift every limit during the block, and start the time again after it."""
        self._add_pauses(1)
        try:
            yield
        finally:
            self._add_pauses(-1)

    def _add_pauses(self, count: int) -> None:
        self._pauses += count
        for deadline in self._running:
            self._restart(deadline)

    def _restart(self, deadline: asyncio.Timeout) -> None:
        if deadline not in self._running or deadline.expired():
            return
        if self._pauses:
            deadline.reschedule(None)
        else:
            deadline.reschedule(asyncio.get_running_loop().time() + self._seconds)
