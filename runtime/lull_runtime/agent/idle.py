"""The queue of callbacks that wait for the session to be idle."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from typing import Any

from lull_runtime.agent.activity import Activity
from lull_runtime.agent.session_loop import SessionLoop
from lull_runtime.agent.work import Work
from lull_runtime.errors import LullError
from lull_runtime.events import IdleState
from lull_runtime.system.tasks import is_waited_for, refuse_deadlock


class IdleHandle:
    """A callback's place in the idle queue."""

    def __init__(
        self,
        queue: "IdleQueue",
        work: Callable[["IdleHandle"], Awaitable[Any]],
        name: str,
        extension: str | None,
        key: str | None,
        last: bool,
        cancel_on_abort: bool,
    ) -> None:
        self.name = name
        self.extension = extension
        self.key = key
        self._state: IdleState = "waiting"
        self._queue = queue
        self._callback = work
        self._last = last
        self._cancel_on_abort = cancel_on_abort
        self._from_handler = is_waited_for(queue._work)
        self._task: asyncio.Task[Any] | None = None
        self._ended = asyncio.Event()
        self._value: Any = None
        self._error: BaseException | None = None

    def __repr__(self) -> str:
        return f"<IdleHandle {self.label}: {self.state}>"

    @property
    def state(self) -> IdleState:
        """Whether the callback is waiting or running, or how it ended."""
        return self._state

    @property
    def label(self) -> str:
        """The callback's name and its extension, for messages."""
        if self.extension and self.extension != self.name:
            return f"{self.name} ({self.extension})"
        return self.name

    def cancel(self) -> bool:
        """Withdraw the callback, or stop it if it is running. Returns False if it had ended."""
        return self._queue.cancel(self)

    async def result(self) -> Any:
        """What the callback returned. Raises what it raised, or `LullError` if it was cancelled or dropped."""
        if self._state in ("waiting", "running"):
            refuse_deadlock(self._queue._work, "handle.result()")
            await self._ended.wait()
        if self._error:
            raise self._error
        if self._state != "done":
            raise LullError(f"{self.label} was {self._state}")
        return self._value


class IdleQueue:
    """Runs callbacks one at a time, first in, first out, when the driver says so. Any thread may add and cancel."""

    GRACE = 1.0  # seconds that a cancelled callback has to end, before the session goes on without it

    def __init__(self, loop: SessionLoop, work: Work) -> None:
        self.waiting: list[IdleHandle] = []  # replaced and never changed, so that it can be read without the lock
        self.running: IdleHandle | None = None
        self._loop = loop
        self._work = work
        self._lock = threading.Lock()
        self._starting: asyncio.Task[Any] | None = None

    def add(
        self,
        work: Callable[[IdleHandle], Awaitable[Any]],
        name: str,
        extension: str | None = None,
        *,
        key: str | None = None,
        last: bool = False,
        cancel_on_abort: bool = False,
    ) -> IdleHandle:
        """Queue `work`. If a callback of this extension waits under the same `key`, return its handle instead."""
        with self._lock:
            for handle in self.waiting:
                if key is not None and handle.key == key and handle.extension == extension:
                    return handle
            handle = IdleHandle(self, work, name, extension, key, last, cancel_on_abort)
            self.waiting = [*self.waiting, handle]
        self._loop.soon(self._work.wake_driver)
        return handle

    def activities(self) -> list[Activity]:
        """The running callback and the waiting ones, in order."""
        activities = [Activity("waiting_callback", handle.label, handle.extension) for handle in self.waiting]
        running = self.running
        if running:
            activities.insert(0, Activity("idle_callback", running.label, running.extension))
        return activities

    @property
    def running_task(self) -> asyncio.Task[Any] | None:
        """The task of the running callback."""
        return self.running._task if self.running else None

    def start_next(self, is_idle: Callable[[], bool]) -> None:
        """Run the next callback after one turn of the event loop, if `is_idle()` still holds by then."""
        if self._starting is None:
            self._starting = asyncio.Task(self._take_turn(is_idle))  # never eager, so the loop gets a turn

    def cancel(self, handle: IdleHandle) -> bool:
        """Withdraw or stop one callback. Returns False if it had ended."""
        if self.withdraw(lambda other: other is handle, "cancelled"):
            return True
        if handle._state != "running":
            return False
        self._loop.soon(self._stop, handle)
        return True

    def abort(self) -> list[IdleHandle]:
        """Stop the running callback, and withdraw and return the waiting ones with `cancel_on_abort`."""
        if self.running:
            self._stop(self.running)
        return self.withdraw(lambda handle: handle._cancel_on_abort, "cancelled")

    def after_bad_run(self, *, failed: bool = False) -> list[IdleHandle]:
        """Withdraw and return the callbacks with `cancel_on_abort` that a failed or aborted run leaves behind.

        An abort has withdrawn those that were waiting, but not what handlers asked for as the run ended.
        """
        return self.withdraw(lambda handle: handle._cancel_on_abort and (failed or handle._from_handler), "cancelled")

    def withdraw(self, chosen: Callable[[IdleHandle], object], state: IdleState) -> list[IdleHandle]:
        """End the chosen waiting callbacks in `state`, without running them. Returns them."""
        with self._lock:
            withdrawn = [handle for handle in self.waiting if chosen(handle)]
            self.waiting = [handle for handle in self.waiting if handle not in withdrawn]
            for handle in withdrawn:
                handle._state = state
        for handle in withdrawn:
            self._loop.soon(self._end, handle, state)
        return withdrawn

    async def _take_turn(self, is_idle: Callable[[], bool]) -> Any:
        # Checked again here: input can arrive between the driver's decision and this task's first step.
        handle = self._pop() if is_idle() else None
        self._starting = None
        if handle is None:
            self._work.wake_driver()
            return None
        task = asyncio.current_task()
        assert task is not None
        handle._task = task
        task.add_done_callback(lambda _: self._finished(handle, task))
        self._work.wake_driver()
        return await handle._callback(handle)

    def _pop(self) -> IdleHandle | None:
        with self._lock:
            if self.running or not self.waiting:
                return None
            # `last` callbacks take their final place now, so that later arrivals cannot starve them.
            ordered = sorted(self.waiting, key=lambda handle: handle._last)
            for handle in ordered:
                handle._last = False
            self.running = ordered[0]
            self.waiting = ordered[1:]
            self.running._state = "running"
            return self.running

    def _stop(self, handle: IdleHandle) -> None:
        if handle._task and handle._task.cancel():
            timer = self._loop.event_loop.call_later(self.GRACE, self._end, handle, "cancelled")
            handle._task.add_done_callback(lambda _: timer.cancel())

    def _finished(self, handle: IdleHandle, task: asyncio.Task[Any]) -> None:
        if task.cancelled():
            self._end(handle, "cancelled")
        elif task.exception() is not None:
            handle._error = task.exception()
            self._end(handle, "failed")
        else:
            handle._value = task.result()
            self._end(handle, "done")

    def _end(self, handle: IdleHandle, state: IdleState) -> None:
        if handle._ended.is_set():
            return
        handle._state = state
        handle._ended.set()
        if self.running is handle:
            self.running = None
        self._work.wake_driver()
