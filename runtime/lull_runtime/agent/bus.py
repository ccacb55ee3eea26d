"""Carries events to front ends, which only listen, and to the extensions' handlers, which are awaited."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Protocol, TypeVar

from lull_runtime.agent.activity import Activity
from lull_runtime.agent.session_loop import SessionLoop
from lull_runtime.errors import LullError
from lull_runtime.events import Event, ExtensionError, Level, Notice, Notification, SessionGate

E = TypeVar("E", bound=Event)
logger = logging.getLogger("lull")
logger.addHandler(logging.NullHandler())

_handling_report: ContextVar[bool] = ContextVar("lull_handling_report", default=False)


class HookError(LullError):
    """A handler of an event that fails closed raised or was stopped. It has been reported."""


class Hooks(Protocol):
    """The extensions' handlers, as the runtime sees them."""

    def handles(self, name: str) -> bool:
        """Whether the event of this name has a handler."""

    async def dispatch(self, event: Event) -> None:
        """Await each handler of the event in turn. Raises `HookError` if the event fails closed."""

    def running(self) -> Sequence[Activity]:
        """The extension code that is being awaited."""

    def interrupt(self) -> None:
        """Cancel that code."""


class Bus:
    """Listeners hear notices, watchers hear that state has changed, and hooks handle every kind of event."""

    def __init__(self, loop: SessionLoop, on_backlog_cleared: Callable[[], None]) -> None:
        self.hooks: Hooks | None = None
        self._loop = loop
        self._on_backlog_cleared = on_backlog_cleared
        # Tuples, so that a listener can stop listening while it is being called.
        self._listeners: tuple[Callable[[Notice], object], ...] = ()
        self._watchers: tuple[Callable[[], object], ...] = ()
        self._posted: deque[Notice] = deque()
        self._draining: asyncio.Task[None] | None = None
        self._change_due = False

    def listen(self, listener: Callable[[Notice], object]) -> Callable[[], None]:
        """Call `listener` with each notice. Returns a function that stops that."""
        self._listeners += (listener,)

        def stop() -> None:
            self._listeners = tuple(other for other in self._listeners if other is not listener)

        return stop

    def watch(self, watcher: Callable[[], object]) -> Callable[[], None]:
        """Call `watcher` after `changed`. Returns a function that stops that."""
        self._watchers += (watcher,)

        def stop() -> None:
            self._watchers = tuple(other for other in self._watchers if other is not watcher)

        return stop

    def changed(self) -> None:
        """Tell watchers, once per turn of the loop, that some state is worth reading again."""
        if self._watchers and not self._change_due:
            self._change_due = True
            self._loop.event_loop.call_soon(self._tell_watchers, context=self._loop.clean_context())

    def handles(self, event: type[Event]) -> bool:
        """Whether this kind of event has a handler."""
        return self.hooks is not None and self.hooks.handles(event.type)

    async def emit(self, event: E) -> E:
        """Show the event if it is a notice, and await its handlers. Returns it as they left it."""
        if isinstance(event, Notice):
            self.show(event)
        return await self.dispatch(event)

    async def emit_all(self, events: Sequence[Notice]) -> None:
        """Emit several notices. Listeners hear all of them, even if an abort lands among the handlers."""
        for event in events:
            self.show(event)
        self.changed()
        for event in events:
            await self.dispatch(event)

    async def passes(self, gate: SessionGate) -> bool:
        """Emit a gate. Returns False if a handler cancelled the change or failed."""
        try:
            await self.emit(gate)
        except HookError:
            return False
        return not gate._cancels

    async def dispatch(self, event: E) -> E:
        """Await the event's handlers, without showing it to listeners."""
        if self.hooks and self.hooks.handles(event.type):
            await self.hooks.dispatch(event)
        return event

    def show(self, event: Notice) -> None:
        """Call the listeners, and no handler."""
        for listener in self._listeners:
            try:
                self._loop.clean_context().run(listener, event)
            except Exception:
                logger.exception("a listener failed on %s", event.type)

    def post(self, event: Notice) -> None:
        """Emit a notice without awaiting, from any thread. Handlers follow in order, and the session waits for them."""
        if not self._loop.is_here:
            self._loop.soon(self.post, event)
            return
        self.show(event)
        if _handling_report.get() and _is_report(event):
            return  # a handler of reports that itself reports something would never end
        if self.handles(type(event)):
            self._posted.append(event)
            if len(self._posted) == 1:
                self._draining = asyncio.create_task(self._drain(), context=self._loop.clean_context())

    def notify(self, text: str, level: Level = "info") -> None:
        """Post a notification in Lull's own name."""
        self.post(Notification(text, level))

    @property
    def backlog(self) -> str | None:
        """The name of the oldest posted event whose handlers have not finished."""
        return self._posted[0].type if self._posted else None

    def close(self) -> None:
        """Detach the handlers. Listeners still hear what follows."""
        self.hooks = None
        if self._draining:
            self._draining.cancel()

    async def _drain(self) -> None:
        await asyncio.sleep(0)  # with eager tasks too, no handler runs inside the code that posted
        while self._posted:
            _handling_report.set(_is_report(self._posted[0]))
            await self.dispatch(self._posted[0])
            self._posted.popleft()
            if self._posted:
                await asyncio.sleep(0)
        self._on_backlog_cleared()
        self.changed()

    def _tell_watchers(self) -> None:
        self._change_due = False
        for watcher in self._watchers:
            watcher()


def _is_report(event: Notice) -> bool:
    return isinstance(event, Notification | ExtensionError)
