"""Decides what the session does next. One task takes each job in turn."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from lull_runtime.agent.activity import Activity
from lull_runtime.agent.admissions import Admissions
from lull_runtime.agent.budget import Budget
from lull_runtime.agent.bus import Bus, logger
from lull_runtime.agent.current_session import CurrentSession
from lull_runtime.agent.error_reporter import ErrorReporter
from lull_runtime.agent.idle import IdleHandle, IdleQueue
from lull_runtime.agent.run import Run
from lull_runtime.agent.session_loop import SessionLoop
from lull_runtime.agent.work import Work
from lull_runtime.errors import LullError, StaleContextError
from lull_runtime.events import AgentSettled, Heartbeat, Outcome
from lull_runtime.immutable import immutable
from lull_runtime.messages import ShellMessage
from lull_runtime.storage.inbox import InboxItem
from lull_runtime.system import tasks
from lull_runtime.system.tasks import Aborted

T = TypeVar("T")


@immutable
class _Job:
    """One thing that the driver does from start to end, such as a run or a fork."""

    activity: Activity
    perform: Callable[[], Awaitable[object]]


@immutable
class _RequestedChange:
    """A job that the running idle callback asked for, and where it waits for the result."""

    job: _Job
    answer: asyncio.Future[Any]


class Driver:
    """The only code that starts runs, changes of the session and idle callbacks; `_next_job` gives the order.

    Its task is never cancelled, so what a job does outside `Work.abortable` always completes.
    """

    def __init__(
        self,
        *,
        loop: SessionLoop,
        bus: Bus,
        work: Work,
        current: CurrentSession,
        admissions: Admissions,
        idle: IdleQueue,
        budget: Budget,
        errors: ErrorReporter,
        new_run: Callable[[InboxItem], Run],
        heartbeat: float | None,
    ) -> None:
        self._loop = loop
        self._bus = bus
        self._work = work
        self._current = current
        self._admissions = admissions
        self._idle = idle
        self._budget = budget
        self._errors = errors
        self._new_run = new_run
        self._heartbeat = heartbeat

        self.run: Run | None = None
        self.outcome: Outcome | None = None  # of the last run
        self.error: str | None = None  # why the last run failed or was stopped at a limit
        self.declared_failures: list[str] = []  # the reasons given to `ctx.fail`, which a later run does not undo
        self.aborted = False  # from an abort until the next job begins

        self._task: asyncio.Task[None] | None = None
        self._parent: Driver | None = None
        self._children: set[Driver] = set()
        self._closing = False
        self._unsettled = False  # a run has started, and agent_settled has not fired since
        self._last_job_ended = loop.time()
        self._startup_callbacks: list[IdleHandle] = []  # asked for in `setup` or the first `session_start`
        self._changes: deque[_RequestedChange] = deque()
        self._callback_waiters: list[asyncio.Future[None]] = []  # the running callback, in wait_for_idle()
        self._rest_waiters: list[asyncio.Future[None]] = []  # anyone else in wait_for_idle()

    def start(self, parent: "Driver | None" = None) -> None:
        """Start the task. `parent` passes its aborts on to this driver until it is closed."""
        self._parent = parent
        self._startup_callbacks = self._idle.waiting
        if parent:
            parent._children.add(self)
        self._task = asyncio.create_task(self._drive(), context=self._loop.clean_context())

    # Choosing the next job

    async def _drive(self) -> None:
        while not self._closing:
            self._work.wake.clear()
            job = self._next_job()
            if job:
                await self._perform(job)
                self._last_job_ended = self._loop.time()
                await asyncio.sleep(0)  # jobs that never have to wait must not keep Esc from being read
            else:
                await self._sleep()

    def _next_job(self) -> _Job | None:
        """The most urgent job. When none is left or due, it moves the idle queue on."""
        inbox = self._current.inbox
        self._admissions.remove_expired()
        if self._bus.backlog:
            return None
        shell_output = inbox.where(_is_shell_output)
        if shell_output:
            return _Job(Activity("recording_shell"), partial(self._admissions.deliver, shell_output, happened=True))
        if self._changes:
            if self._work.holds:
                return None
            change = self._changes.popleft()
            return _Job(change.job.activity, partial(self._perform_change, change))
        if self._idle.running and all(waiter.done() for waiter in self._callback_waiters):
            return None  # nothing starts during a callback, unless it is waiting for just that
        # Input outranks idle callbacks: a callback may replace the session that the input is for.
        start = inbox.next_input(self._loop.time())
        if start and start.typed and self._startup_callback_is_next():
            if self._is_quiet():
                self._idle.start_next(self._is_quiet)
            return None
        if start:
            return _Job(Activity("starting_run"), partial(self._perform_run, start))
        if self._work.holds or self.run_is_due:
            return None
        if self._unsettled:
            return _Job(Activity("settling"), self._settle)

        if self._idle.running:
            _release(self._callback_waiters)
        elif self._idle.waiting:
            self._idle.start_next(lambda: not self._closing and not self.activities())
        elif self._rest_waiters:
            _release(self._rest_waiters)
        elif self._heartbeat and self._loop.time() >= self._last_job_ended + self._heartbeat:
            return _Job(Activity("heartbeat"), self._beat)
        return None

    def _startup_callback_is_next(self) -> bool:
        """Callbacks from start-up go before the first prompt, as they prepare the session for it."""
        return not self._idle.running and any(handle.state == "waiting" for handle in self._startup_callbacks)

    def _is_quiet(self) -> bool:
        """Whether nothing is under way, although input may be waiting."""
        return not (self._closing or self._work.activity or self._work.holds or self._bus.backlog)

    async def _sleep(self) -> None:
        """Wait to be woken, or for the next deadline."""
        delay = self._seconds_to_next_deadline()
        if delay is None:
            await self._work.wake.wait()
            return
        timer = self._loop.event_loop.call_later(max(delay, 0.001), self._work.wake.set)
        await self._work.wake.wait()
        timer.cancel()

    def _seconds_to_next_deadline(self) -> float | None:
        """Until a message expires, a continuation is due or the heartbeat fires."""
        now = self._loop.time()
        items = self._current.inbox.items.values()
        delays = [item.expires - time.time() for item in items if item.expires < math.inf]
        # An overdue continuation that cannot start would have the timer fire again and again.
        callback_allows_run = not self._idle.running or self._callback_waiters
        if callback_allows_run and not self._bus.backlog and not self._changes:
            delays += [item.due - now for item in items if item.starts_run and item.due]
        if self._heartbeat and self.at_rest:
            delays.append(self._last_job_ended + self._heartbeat - now)
        return min(delays, default=None)

    # The jobs

    async def _perform(self, job: _Job) -> None:
        self.aborted = False
        self._work.begin(job.activity)
        try:
            await job.perform()
        except Exception as error:
            # Whatever failed would be picked again at once, so nothing more starts until someone asks.
            self._admissions.park_all()
            self._errors.report(error)
        finally:
            self._work.set_activity(None)

    async def _perform_run(self, start: InboxItem) -> None:
        limit = self._budget.reached()
        if limit:
            self._admissions.park_at_limit(limit)
            self.outcome = limit.outcome
            self.error = limit.why
            return
        run = self._new_run(start)
        self.run = run
        self._unsettled = True
        try:
            await run.perform()
        finally:
            self.outcome = run.outcome
            self.error = run.error
            self.run = None
        failed = self.outcome == "error"
        if self.aborted or failed:
            self._tell_cancelled(self._idle.after_bad_run(failed=failed))

    async def _settle(self) -> None:
        self._unsettled = False
        self._current.log.sync()
        await self._bus.emit(AgentSettled(self.outcome or "done"))
        if self.aborted or self.outcome in ("aborted", "error"):
            self._tell_cancelled(self._idle.after_bad_run())

    async def _beat(self) -> None:
        event = await self._bus.emit(Heartbeat())
        if event._added and not self._work.stopping:
            await self._admissions.heartbeat(event._added)

    async def _perform_change(self, change: _RequestedChange) -> None:
        answer = change.answer
        if answer.done():
            return  # the callback that asked was cancelled meanwhile

        def stop_if_cancelled(_: object) -> None:
            if answer.cancelled():
                self._work.stop()

        answer.add_done_callback(stop_if_cancelled)
        try:
            result = await change.job.perform()
            if not answer.done():
                answer.set_result(result)
            elif result:
                self._bus.notify(f"It was too late to stop {change.job.activity.text}; that is done.")
        except Aborted:
            pass
        except Exception as error:
            if answer.done():
                raise
            answer.set_exception(error)
        finally:
            answer.remove_done_callback(stop_if_cancelled)
            answer.cancel()

    # Waiting for the driver

    async def change(self, turn: IdleHandle, activity: Activity, change: Callable[[], Awaitable[T]]) -> T:
        """Have the driver make a change for the callback whose turn it is."""
        self._require_turn(turn, activity.text)
        answer: asyncio.Future[T] = self._loop.event_loop.create_future()
        self._changes.append(_RequestedChange(_Job(activity, change), answer))
        self._work.wake_driver()
        return await answer

    async def let_work_through(self, turn: IdleHandle) -> None:
        """Let runs start during the callback whose turn it is, and return when they have settled."""
        self._require_turn(turn, "wait_for_idle()")
        await self._wait_in(self._callback_waiters)

    async def wait_for_rest(self) -> None:
        """Wait until there is no work and no callback left."""
        tasks.refuse_deadlock(self._work, "wait_for_idle()")
        if not self._closing:
            await self._wait_in(self._rest_waiters)

    async def wait_until_quiet(self) -> None:
        """Wait, inside a job, until no message or event is on its way into this session."""
        while (self._work.holds or self._bus.backlog) and not self._closing:
            self._work.wake.clear()
            await self._work.wake.wait()

    async def _wait_in(self, waiters: list[asyncio.Future[None]]) -> None:
        waiter = self._loop.event_loop.create_future()
        waiters.append(waiter)
        self._work.wake.set()
        try:
            await waiter
        finally:
            with suppress(ValueError):
                waiters.remove(waiter)

    def _require_turn(self, turn: IdleHandle, action: str) -> None:
        if self._idle.running is not turn or self._closing:
            raise StaleContextError(f"{turn.label} has returned, so its context is spent; call pi.run_when_idle again")
        tasks.refuse_deadlock(self._work, action, turn_may=True)

    # Status

    @property
    def run_is_due(self) -> bool:
        """Whether a message will start a run, now or after its delay."""
        return bool(self._current.inbox.where(lambda item: item.starts_run))

    @property
    def at_rest(self) -> bool:
        """Whether there is no work and no idle callback left."""
        return not (self._idle.running or self._idle.waiting or self.activities())

    def activities(self) -> list[Activity]:
        """Why the session is not idle; empty if it is."""
        activities = []
        if self._work.activity:
            activities.append(self._work.activity)
        activities += [hold.activity for hold in self._work.holds]
        if self._bus.backlog:
            activities.append(Activity("event_handlers", self._bus.backlog))

        now = self._loop.time()
        queued = 0
        for item in self._current.inbox.where(lambda item: item.starts_run or _is_shell_output(item)):
            if item.due > now:
                activities.append(Activity("continuation", extension=item.extension, seconds=item.due - now))
            else:
                queued += 1
        if queued:
            activities.append(Activity("queued_messages", count=queued))

        if self._unsettled and not activities:
            activities.append(Activity("settling"))
        return activities

    # Aborting and closing

    def abort(self) -> None:
        """Stop the job, child sessions, `!commands`, handlers and the running callback, and park what is queued."""
        self.aborted = True
        self._work.stop()
        self.abort_children()
        for task in self._work.abortable_holds():
            task.cancel()
        if self._bus.hooks:
            self._bus.hooks.interrupt()
        run_was_due = self._admissions.park_after_abort()
        if run_was_due and not self.run:
            self.outcome = "aborted"
        self._tell_cancelled(self._idle.abort())
        self._work.wake_driver()

    def abort_children(self) -> None:
        """Abort the drivers of child sessions."""
        for child in list(self._children):
            child.abort()

    async def close(self, grace: float) -> None:
        """Abort everything, and wait for the task to end. What still runs is aborted again each `grace` seconds."""
        self._closing = True
        self._admissions.park_all()  # an abort would cancel continuations; parked, they stay for next time
        for handle in self._idle.withdraw(lambda handle: True, "dropped"):
            self._bus.notify(f"Dropped {handle.label}: the session was closed before its turn.", "warning")
        running = self._work.abortable_holds()
        if self._idle.running_task:
            running.append(self._idle.running_task)
        self.abort()
        while self._task:
            ended, _ = await asyncio.wait([self._task], timeout=grace)
            if ended:
                break
            logger.warning("still %s at exit", [activity.text for activity in self.activities()])
            self.abort()  # a handler of the run's last events hangs
        await tasks.stop(running, grace)
        for change in self._changes:
            if not change.answer.done():
                change.answer.set_exception(LullError("the session was closed"))
        _release(self._rest_waiters)
        if self._parent:
            self._parent._children.discard(self)

    def _tell_cancelled(self, handles: list[IdleHandle]) -> None:
        for handle in handles:
            self._bus.notify(f"Cancelled {handle.label}, which was waiting for the run to end.")


def _is_shell_output(item: InboxItem) -> bool:
    return isinstance(item.message, ShellMessage)


def _release(waiters: list[asyncio.Future[None]]) -> None:
    while waiters:
        waiter = waiters.pop(0)
        if not waiter.done():
            waiter.set_result(None)
