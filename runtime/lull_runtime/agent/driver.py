"""Decides what the session does next. One task takes each piece of work in turn."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from lull_runtime.agent.activity import Activity, from_sentence
from lull_runtime.agent.bus import logger
from lull_runtime.agent.idle import IdleHandle, IdleQueue
from lull_runtime.agent.run import Run
from lull_runtime.errors import LullError, StaleContextError
from lull_runtime.events import AgentSettled, Heartbeat, Outcome
from lull_runtime.messages import ShellMessage
from lull_runtime.storage.inbox import Item
from lull_runtime.system import tasks
from lull_runtime.system.tasks import Aborted

if TYPE_CHECKING:
    from lull_runtime.agent.runtime import Runtime

T = TypeVar("T")
Work = tuple[Activity, Callable[[], Awaitable[object]]]


class Driver:
    """Its task is never cancelled, so what a piece of work does outside `abortable` always completes."""

    def __init__(self, runtime: "Runtime", heartbeat: float | None) -> None:
        self._runtime = runtime
        self._heartbeat = heartbeat
        self.idle = IdleQueue(self, runtime.home, self.poke)
        self.run: Run | None = None
        self.outcome: Outcome | None = None
        self.doing: Activity | None = None
        self.closing = False
        self.children: set[Driver] = set()  # of child sessions
        self.aborted = False  # from an abort until the next piece of work begins
        self._stopping = False  # the current work: by an abort, or as the callback that asked for it was cancelled
        self._parent: Driver | None = None
        self._unsettled = False
        self._child: asyncio.Task[Any] | None = None
        self._holds: dict[object, tuple[Activity, asyncio.Task[Any] | None]] = {}
        # What the running callback asked for: a change of the session, or for its work to be let through.
        self._changes: deque[tuple[Work, asyncio.Future[Any]]] = deque()
        self._yielded: list[asyncio.Future[None]] = []
        self._resting: list[asyncio.Future[None]] = []
        self._wake = asyncio.Event()
        self._quiet_since = runtime.home.loop.time()
        self._task: asyncio.Task[None] | None = None

    def start(self, parent: "Driver | None" = None) -> None:
        self._parent = parent
        if parent:
            parent.children.add(self)
        self._task = asyncio.create_task(self._drive(), context=self._runtime.bus.context.copy())

    def poke(self) -> None:
        self._wake.set()
        self._runtime.bus.changed()

    def _next_work(self) -> Work | None:
        runtime, inbox = self._runtime, self._runtime.inbox
        if expired := [item for item in inbox.items.values() if item.expires <= time.time()]:
            runtime.admissions.remove(expired, "expired")
        if runtime.bus.backlog:
            return None
        if output := inbox.where(lambda item: isinstance(item.message, ShellMessage)):
            return Activity("recording_shell"), partial(self._record, output)
        if self._changes:
            return None if self._holds else self._take_change()
        if self.idle.running and not any(not waiter.done() for waiter in self._yielded):
            return None
        # Input outranks idle callbacks: a callback may replace the session that the input is for.
        if start := inbox.next_input(runtime.home.loop.time()):
            return Activity("starting_run"), partial(self._perform_run, start)
        if self._holds or self.run_is_due:
            return None
        if self._unsettled:
            return Activity("settling"), self._settle
        if self.idle.running:
            _release(self._yielded)
        elif self.idle.waiting:
            self.idle.start_next(lambda: not (self.closing or self._own_reasons()))
        elif self._resting:
            _release(self._resting)
        elif self._heartbeat and runtime.home.loop.time() >= self._quiet_since + self._heartbeat:
            return Activity("heartbeat"), self._beat
        return None

    async def _drive(self) -> None:
        loop = self._runtime.home.loop
        while not self.closing:
            self._wake.clear()
            if work := self._next_work():
                await self._perform(work)
                self._quiet_since = loop.time()
                await asyncio.sleep(0)  # work that never has to wait must not keep Esc from being read
                continue
            delay = self._next_deadline(loop.time())
            timer = None if delay is None else loop.call_later(max(delay, 0.001), self._wake.set)
            await self._wake.wait()
            if timer:
                timer.cancel()

    def _next_deadline(self, now: float) -> float | None:
        items = self._runtime.inbox.items.values()
        delays = [item.expires - time.time() for item in items if item.expires < float("inf")]
        if not self.idle.running or self._yielded:
            delays += [item.due - now for item in items if item.starts_run and item.due and not self._ready_but_held()]
        if self._heartbeat and self.at_rest:
            delays.append(self._quiet_since + self._heartbeat - now)
        return min(delays, default=None)

    def _ready_but_held(self) -> bool:
        return bool(self._runtime.bus.backlog or self._changes)

    async def _perform(self, work: Work) -> None:
        self.aborted = self._stopping = False
        self.set_doing(work[0])
        try:
            await work[1]()
        except Exception as error:
            # Whatever failed would be picked again at once, so nothing more starts until someone asks.
            self._runtime.inbox.park(lambda item: True)
            self._runtime.report(error)
        finally:
            self.set_doing(None)

    async def _perform_run(self, start: Item) -> None:
        if limit := self._runtime.budget.reached():
            self._runtime.admissions.park_at_limit(limit)
            self.outcome = limit.outcome
            return
        self.run, self._unsettled = Run(self._runtime, start), True
        try:
            await self.run.perform()
        finally:
            self.outcome, self.run = self.run.outcome, None
        if self.aborted or self.outcome == "error":
            self._tell_cancelled(self.idle.after_bad_run(failed=self.outcome == "error"))

    async def _record(self, output: list[Item]) -> None:
        await self._runtime.admissions.deliver(output, happened=True)

    async def _settle(self) -> None:
        self._unsettled = False
        self._runtime.log.sync()
        await self._runtime.bus.emit(AgentSettled(self.outcome or "done"))
        if self.aborted or self.outcome in ("aborted", "error"):
            self._tell_cancelled(self.idle.after_bad_run())

    async def _beat(self) -> None:
        event = await self._runtime.bus.emit(Heartbeat())
        if event._added and not self._stopping:
            await self._runtime.admissions.heartbeat(event._added)

    def _take_change(self) -> Work:
        (doing, change), answer = self._changes.popleft()

        def on_answer(_: object) -> None:
            if answer.cancelled():  # with its callback
                self._abort_work()

        async def work() -> None:
            if answer.done():
                return
            answer.add_done_callback(on_answer)
            try:
                result = await change()
                if not answer.done():
                    answer.set_result(result)
                elif result:
                    self._runtime.bus.notify(f"It was too late to stop {doing.text}; that is done.")
            except Aborted:
                pass
            except Exception as error:
                if answer.done():
                    raise
                answer.set_exception(error)
            finally:
                answer.remove_done_callback(on_answer)
                answer.cancel()

        return doing, work

    async def change(self, turn: IdleHandle, doing: Activity | str, change: Callable[[], Awaitable[T]]) -> T:
        """Have the driver make a change for the callback whose turn it is."""
        doing = from_sentence(doing)
        self._require_turn(turn, doing.text)
        answer: asyncio.Future[T] = self._runtime.home.loop.create_future()
        self._changes.append(((doing, change), answer))
        self.poke()
        return await answer

    async def let_work_through(self, turn: IdleHandle) -> None:
        self._require_turn(turn, "wait_for_idle()")
        await self._wait_in(self._yielded)

    async def rest(self) -> None:
        """Wait until there is no work and no callback left."""
        tasks.refuse_deadlock(self, "wait_for_idle()")
        if not self.closing:
            await self._wait_in(self._resting)

    async def _wait_in(self, waiters: list[asyncio.Future[None]]) -> None:
        waiters.append(waiter := self._runtime.home.loop.create_future())
        self._wake.set()
        try:
            await waiter
        finally:
            with suppress(ValueError):
                waiters.remove(waiter)

    def _require_turn(self, turn: IdleHandle, action: str) -> None:
        if self.idle.running is not turn or self.closing:
            raise StaleContextError(f"{turn.label} has returned, so its context is spent; call pi.run_when_idle again")
        tasks.refuse_deadlock(self, action, turn_may=True)

    async def abortable(self, work: Coroutine[Any, Any, T]) -> T:
        """Run part of the current work as a child task, which an abort cancels. Raises Aborted then."""
        if self._stopping:
            work.close()
            raise Aborted
        self._child = child = asyncio.create_task(work)
        if self._stopping:  # while it was starting eagerly
            child.cancel()
        try:
            await asyncio.wait([child])
        finally:
            self._child = None
        if child.cancelled():
            raise Aborted
        return child.result()

    def check(self) -> None:
        """For the moments before an effect, as a cancellation arrives only at the next real wait."""
        if self._stopping:
            raise Aborted

    def abort(self) -> None:
        runtime, self.aborted = self._runtime, True
        self._abort_work()
        for child in list(self.children):
            child.abort()
        for _, task in list(self._holds.values()):
            if task:
                task.cancel()
        if runtime.bus.hooks:
            runtime.bus.hooks.interrupt()
        if runtime.admissions.park_after_abort() and not self.run:
            self.outcome = "aborted"
        self._tell_cancelled(self.idle.abort())
        self.poke()

    def _tell_cancelled(self, handles: list[IdleHandle]) -> None:
        for handle in handles:
            self._runtime.bus.notify(f"Cancelled {handle.label}, which was waiting for the run to end.")

    def _abort_work(self) -> None:
        self._stopping = True
        if self._child:
            self._child.cancel()

    @contextmanager
    def hold(self, why: Activity | str, *, abortable: bool = False) -> Iterator[None]:
        """Keeps the session from being idle, or being replaced, while work that is not the driver's goes on."""
        key = object()
        self._holds[key] = from_sentence(why), asyncio.current_task() if abortable else None
        self._runtime.bus.changed()
        try:
            yield
        finally:
            del self._holds[key]
            self.poke()

    async def quiet(self) -> None:
        """Wait until nothing is on its way into this session."""
        while (self._holds or self._runtime.bus.backlog) and not self.closing:
            self._wake.clear()
            await self._wake.wait()

    def set_doing(self, doing: Activity | None) -> None:
        self.doing = doing
        self._runtime.bus.changed()

    @property
    def run_is_due(self) -> bool:
        return bool(self._runtime.inbox.where(lambda item: item.starts_run))

    def reasons(self) -> list[str]:
        return [activity.text for activity in self.activities()]

    def activities(self) -> list[Activity]:
        hooks, own = self._runtime.bus.hooks, self._own_reasons()
        return [*map(from_sentence, hooks.running() if hooks and (own or not self._runtime.started) else []), *own]

    def _own_reasons(self) -> list[Activity]:
        runtime, now = self._runtime, self._runtime.home.loop.time()
        reasons = [self.doing] if self.doing else []
        reasons += [why for why, _ in self._holds.values()]
        reasons += [Activity("event_handlers", runtime.bus.backlog)] if runtime.bus.backlog else []
        due = runtime.inbox.where(lambda item: item.starts_run or isinstance(item.message, ShellMessage))
        reasons += [Activity("continuation", extension=i.extension, seconds=i.due - now) for i in due if i.due > now]
        if queued := sum(item.due <= now for item in due):
            reasons.append(Activity("queued_messages", count=queued))
        return reasons or ([Activity("settling")] if self._unsettled else [])

    @property
    def at_rest(self) -> bool:
        return not (self.idle.running or self.idle.waiting or self.reasons())

    async def close(self, grace: float) -> None:
        self.closing = True
        self._runtime.inbox.park(lambda item: True)  # an abort would cancel continuations; these stay for next time
        for handle in self.idle.withdraw(lambda handle: True, "dropped"):
            self._runtime.bus.notify(f"Dropped {handle.label}: the session was closed before its turn.", "warning")
        running = [task for _, task in self._holds.values() if task]
        running += [self.idle.running._task] if self.idle.running and self.idle.running._task else []
        self.abort()
        while self._task and (await asyncio.wait([self._task], timeout=grace))[1]:
            logger.warning("still %s at exit", self.reasons())
            self.abort()  # a handler of the run's last events hangs
        await tasks.stop(running, grace)
        for _, answer in self._changes:
            if not answer.done():
                answer.set_exception(LullError("the session was closed"))
        _release(self._resting)
        if self._parent:
            self._parent.children.discard(self)


def _release(waiters: list[asyncio.Future[None]]) -> None:
    while waiters:
        if not (waiter := waiters.pop(0)).done():
            waiter.set_result(None)
