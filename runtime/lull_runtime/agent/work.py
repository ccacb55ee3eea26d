"""The work under way in a session: what it is, how an abort reaches it, and how the driver hears of more."""

import asyncio
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from lull_runtime.agent.activity import Activity
from lull_runtime.agent.bus import Bus
from lull_runtime.system.tasks import Aborted

T = TypeVar("T")


@dataclass(eq=False)
class Hold:
    """Work outside the driver's task, such as a `!command`, that the session waits for."""

    activity: Activity
    task: asyncio.Task[Any] | None  # the task that an abort cancels


class Work:
    """The state that the driver shares with the parts that work for it.

    It is also the object by which `tasks.waited_for` tells one session from another.
    """

    def __init__(self, bus: Bus, wake: asyncio.Event) -> None:
        self.activity: Activity | None = None  # of the driver's current job
        self.holds: list[Hold] = []
        self.stopping = False  # after an abort, or when the callback that asked for this job was cancelled
        self.wake = wake  # the driver sleeps on it
        self._bus = bus
        self._abortable_task: asyncio.Task[Any] | None = None

    def wake_driver(self) -> None:
        """Have the driver look again at what to do next."""
        self.wake.set()
        self._bus.changed()

    def begin(self, activity: Activity) -> None:
        """Start a job, which no earlier abort affects."""
        self.stopping = False
        self.set_activity(activity)

    def set_activity(self, activity: Activity | None) -> None:
        """Say what the current job is doing now; `None` when it has ended."""
        self.activity = activity
        self._bus.changed()

    def stop(self) -> None:
        """Stop the current job: cancel its abortable part, and make later ones raise `Aborted`."""
        self.stopping = True
        if self._abortable_task:
            self._abortable_task.cancel()

    def raise_if_stopping(self) -> None:
        """Raise `Aborted` after `stop`. Call it before an effect, as a cancellation arrives only at a real wait."""
        if self.stopping:
            raise Aborted

    async def abortable(self, part: Coroutine[Any, Any, T]) -> T:
        """Run part of the current job in a task of its own, which `stop` cancels. Raises `Aborted` then."""
        if self.stopping:
            part.close()
            raise Aborted
        task = asyncio.create_task(part)
        self._abortable_task = task
        if self.stopping:  # it was stopped while it started eagerly
            task.cancel()
        try:
            await asyncio.wait([task])
        finally:
            self._abortable_task = None
        if task.cancelled():
            raise Aborted
        return task.result()

    @contextmanager
    def hold(self, activity: Activity, *, abortable: bool = False) -> Iterator[None]:
        """Keep the session from being idle, or being replaced, while work that is not the driver's goes on."""
        hold = Hold(activity, asyncio.current_task() if abortable else None)
        self.holds.append(hold)
        self._bus.changed()
        try:
            yield
        finally:
            self.holds.remove(hold)
            self.wake_driver()

    def abortable_holds(self) -> list[asyncio.Task[Any]]:
        """The tasks of the holds that an abort cancels."""
        return [hold.task for hold in self.holds if hold.task]
