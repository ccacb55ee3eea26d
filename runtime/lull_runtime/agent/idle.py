"""The queue of callbacks that wait for the session to be idle."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from typing import Any

from lull_runtime.agent.activity import Activity
from lull_runtime.agent.session_loop import SessionLoop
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
        self._work = work
        self._last = last
        self._cancel_on_abort = cancel_on_abort
        self._from_handler = is_waited_for(queue.driver)
        self._task: asyncio.Task[Any] | None = None
        self._ended = asyncio.Event()
        self._value: Any = None
        self._error: BaseException | None = None

    def __repr__(self) -> str:
        return f"<IdleHandle {self.label}: {self.state}>"

    @property
    def state(self) -> IdleState:
        return self._state

    @property
    def label(self) -> str:
        return f"{self.name} ({self.extension})" if self.extension else self.name

    def cancel(self) -> bool:
        """Withdraw the callback, or stop it if it is running. False if it had ended."""
        return self._queue.cancel(self)

    async def result(self) -> Any:
        """What the callback returned. Raises what it raised, or `LullError` if it was cancelled or dropped."""
        if self._state in ("waiting", "running"):
            refuse_deadlock(self._queue.driver, "handle.result()")
            await self._ended.wait()
        if self._error:
            raise self._error
        if self._state != "done":
            raise LullError(f"{self.label} was {self._state}")
        return self._value


class IdleQueue:
    """Any thread may add and cancel."""

    GRACE = 1.0  # seconds that a cancelled callback has to end, before the session goes on without it

    def __init__(self, driver: object, home: SessionLoop, on_change: Callable[[], None]) -> None:
        self.driver = driver
        self.waiting: list[IdleHandle] = []
        self.running: IdleHandle | None = None
        self._home = home
        self._on_change = on_change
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
        with self._lock:
            for handle in self.waiting:
                if key is not None and (handle.extension, handle.key) == (extension, key):
                    return handle
            handle = IdleHandle(self, work, name, extension, key, last, cancel_on_abort)
            self.waiting = [*self.waiting, handle]
        self._home.soon(self._on_change)
        return handle

    def activities(self) -> list[Activity]:
        """The running callback and the waiting ones, in order."""
        activities = [Activity("waiting_callback", handle.label, handle.extension) for handle in self.waiting]
        if self.running:
            activities.insert(0, Activity("idle_callback", self.running.label, self.running.extension))
        return activities

    def start_next(self, is_idle: Callable[[], bool]) -> None:
        if self._starting is None:
            self._starting = asyncio.Task(self._take_turn(is_idle))  # never eager, so the loop gets a turn

    async def _take_turn(self, is_idle: Callable[[], bool]) -> Any:
        # Checked again here: input can arrive between the driver's decision and this task's first step.
        self._starting, handle = None, self._pop() if is_idle() else None
        if handle is None:
            self._on_change()
            return None
        handle._task = task = asyncio.current_task()
        assert task is not None
        task.add_done_callback(lambda _: self._finished(handle, task))
        self._on_change()
        return await handle._work(handle)

    def _pop(self) -> IdleHandle | None:
        """The session is idle: this is the moment at which `last` callbacks take their final place."""
        with self._lock:
            if self.running or not self.waiting:
                return None
            ordered = sorted(self.waiting, key=lambda handle: handle._last)
            for handle in ordered:
                handle._last = False
            self.running, *self.waiting = ordered
            self.running._state = "running"
            return self.running

    def cancel(self, handle: IdleHandle) -> bool:
        if self.withdraw(lambda other: other is handle, "cancelled"):
            return True
        if handle._state != "running":
            return False
        self._home.soon(self._stop, handle)
        return True

    def abort(self) -> list[IdleHandle]:
        if self.running:
            self._stop(self.running)
        return self.withdraw(lambda handle: handle._cancel_on_abort, "cancelled")

    def after_bad_run(self, *, failed: bool = False) -> list[IdleHandle]:
        """An abort has withdrawn those that were waiting, but not what handlers asked for as the run ended."""
        return self.withdraw(lambda handle: handle._cancel_on_abort and (failed or handle._from_handler), "cancelled")

    def withdraw(self, chosen: Callable[[IdleHandle], object], state: IdleState) -> list[IdleHandle]:
        with self._lock:
            gone = [handle for handle in self.waiting if chosen(handle)]
            self.waiting = [handle for handle in self.waiting if handle not in gone]
            for handle in gone:
                handle._state = state
        for handle in gone:
            self._home.soon(self._end, handle, state)
        return gone

    def _stop(self, handle: IdleHandle) -> None:
        if handle._task and handle._task.cancel():
            timer = self._home.loop.call_later(self.GRACE, self._end, handle, "cancelled")
            handle._task.add_done_callback(lambda _: timer.cancel())

    def _finished(self, handle: IdleHandle, task: asyncio.Task[Any]) -> None:
        if task.cancelled():
            self._end(handle, "cancelled")
        elif (error := task.exception()) is not None:
            handle._error = error
            self._end(handle, "failed")
        else:
            handle._value = task.result()
            self._end(handle, "done")

    def _end(self, handle: IdleHandle, state: IdleState) -> None:
        if not handle._ended.is_set():
            handle._state = state
            handle._ended.set()
            if self.running is handle:
                self.running = None
            self._on_change()
