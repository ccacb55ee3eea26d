"""Carries events to front ends, which only listen, and to hooks, which are awaited."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import ContextVar, copy_context
from typing import Protocol, TypeVar

from lull_runtime.agent.activity import Activity
from lull_runtime.agent.session_loop import SessionLoop
from lull_runtime.errors import LullError
from lull_runtime.events import Event, ExtensionError, Level, Notice, Notification

E = TypeVar("E", bound=Event)
logger = logging.getLogger("lull")
logger.addHandler(logging.NullHandler())

_reporting: ContextVar[bool] = ContextVar("lull_reporting", default=False)


class HookError(LullError):
    """A handler of an event that fails closed raised or was stopped. It has been reported."""


class Hooks(Protocol):
    def handles(self, name: str) -> bool: ...

    async def dispatch(self, event: Event) -> None: ...

    def running(self) -> Sequence[Activity | str]:
        """The handlers that are being awaited, in words."""

    def interrupt(self) -> None:
        """Cancel those handlers."""


class Bus:
    def __init__(self, home: SessionLoop, on_quiet: Callable[[], None]) -> None:
        self.hooks: Hooks | None = None
        self._home = home
        self._on_quiet = on_quiet
        self._listeners: tuple[Callable[[Notice], object], ...] = ()
        self._watchers: tuple[Callable[[], object], ...] = ()
        self._posted: deque[Notice] = deque()
        self._pump: asyncio.Task[None] | None = None
        self._change_due = False
        # Front ends and our own tasks must not inherit the context of whichever extension caused an event.
        self.context = copy_context()

    def listen(self, listener: Callable[[Notice], object]) -> Callable[[], None]:
        self._listeners += (listener,)

        def stop() -> None:
            self._listeners = tuple(other for other in self._listeners if other is not listener)

        return stop

    def watch(self, watcher: Callable[[], object]) -> Callable[[], None]:
        self._watchers += (watcher,)

        def stop() -> None:
            self._watchers = tuple(other for other in self._watchers if other is not watcher)

        return stop

    def changed(self) -> None:
        """Tell watchers, once per turn of the loop, that some state is worth reading again."""
        if self._watchers and not self._change_due:
            self._change_due = True
            self._home.loop.call_soon(self._tell_watchers, context=self.context.copy())

    def handles(self, event: type[Event]) -> bool:
        return self.hooks is not None and self.hooks.handles(event.type)

    async def emit(self, event: E) -> E:
        if isinstance(event, Notice):
            self.show(event)
        return await self.dispatch(event)

    async def emit_all(self, events: Sequence[Notice]) -> None:
        """Front ends hear of all of them, even if an abort lands among the handlers."""
        for event in events:
            self.show(event)
        self.changed()
        for event in events:
            await self.dispatch(event)

    async def dispatch(self, event: E) -> E:
        if self.hooks and self.hooks.handles(event.type):
            await self.hooks.dispatch(event)
        return event

    def show(self, event: Notice) -> None:
        """To front ends only."""
        for listener in self._listeners:
            try:
                self.context.copy().run(listener, event)
            except Exception:
                logger.exception("a listener failed on %s", event.type)

    def post(self, event: Notice) -> None:
        """For code that cannot await, on any thread. Handlers follow in order, and the session waits for them."""
        if not self._home.is_here:
            self._home.soon(self.post, event)
            return
        self.show(event)
        # A handler of reports that itself reports something would never end.
        echo = _reporting.get() and isinstance(event, Notification | ExtensionError)
        if self.handles(type(event)) and not echo:
            self._posted.append(event)
            if len(self._posted) == 1:
                self._pump = asyncio.create_task(self._drain(), context=self.context.copy())

    def notify(self, text: str, level: Level = "info") -> None:
        self.post(Notification(text, level))

    @property
    def backlog(self) -> str | None:
        return self._posted[0].type if self._posted else None

    def close(self) -> None:
        self.hooks = None
        if self._pump:
            self._pump.cancel()

    async def _drain(self) -> None:
        await asyncio.sleep(0)  # with eager tasks too, no handler runs inside the code that posted
        while self._posted:
            _reporting.set(isinstance(self._posted[0], Notification | ExtensionError))
            await self.dispatch(self._posted[0])
            self._posted.popleft()
            if self._posted:
                await asyncio.sleep(0)
        self._on_quiet()

    def _tell_watchers(self) -> None:
        self._change_due = False
        for watcher in self._watchers:
            watcher()
