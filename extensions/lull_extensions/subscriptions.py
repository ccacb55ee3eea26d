"""Ways to hear of things without holding up the run: notices as a stream, and a bus between extensions."""

import asyncio
import weakref
from collections import deque
from collections.abc import Callable, Collection
from typing import Any, Self

from lull_extensions.calling import Caller, require_signature
from lull_extensions.extension import Extension, Function
from lull_extensions.registry import Registry
from lull_extensions.threads import ExtensionHandle, live
from lull_runtime.agent.runtime import Runtime
from lull_runtime.agent.session_loop import SessionLoop
from lull_runtime.errors import LullError, RegistrationError, suggest
from lull_runtime.events import EVENTS, Event, Notice

BACKLOG = 10_000


def event_class(name: object) -> type[Event]:
    """The class of the event with that name. Raises `RegistrationError`, with the nearest name."""
    if not isinstance(name, str):
        raise RegistrationError(f"expected the name of an event, not {type(name).__name__}")
    if name not in EVENTS:
        raise RegistrationError(f'unknown event "{name}"{suggest(name, EVENTS)}')
    return EVENTS[name]


class Subscription:
    """An async iterator over notices, from the moment that it is made."""

    def __init__(self, runtime: Runtime, names: Collection[str], closers: set[Callable[[], object]]) -> None:
        for name in names:
            if callable(name):
                raise RegistrationError(
                    "subscribe takes event names and is read with `async for`; for a handler use on"
                )
            if event_class(name).category != "notice":
                raise RegistrationError(
                    f'"{name}" is not a notice, so the run must wait for it; use pi.on("{name}", ...)'
                )
        self._names = frozenset(names)
        self._events: deque[Notice] = deque()
        self._arrived = asyncio.Event()
        self._overrun = False
        self._closed = False
        me = weakref.ref(self)  # one that its reader has let go must not fill up

        def listener(event: Notice) -> None:
            subscription = me()
            if subscription:
                subscription._add(event)

        def close() -> None:
            stop_listening()
            closers.discard(close)
            subscription = me()
            if subscription:
                subscription._closed = True
                subscription._arrived.set()

        stop_listening = runtime.listen(listener)
        closers.add(close)
        self.close = close
        weakref.finalize(self, close).atexit = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Notice:
        while not self._events:
            if self._overrun:
                raise LullError(f"this subscription fell {BACKLOG:,} events behind and was ended; subscribe again")
            if self._closed:
                raise StopAsyncIteration
            self._arrived.clear()
            await self._arrived.wait()
        return self._events.popleft()

    async def aclose(self) -> None:
        """Stop receiving notices. Those that have arrived can still be read."""
        self.close()

    def _add(self, event: Notice) -> None:
        if self._names and event.type not in self._names:
            return
        if len(self._events) >= BACKLOG:
            self._overrun = True
            self.close()
        else:
            self._events.append(event)
            self._arrived.set()


class EventBus(ExtensionHandle):
    """Channels between extensions. Any name is a channel."""

    def __init__(self, extension: Extension, loop: SessionLoop, registry: Registry, caller: Caller) -> None:
        super().__init__(extension, loop)
        self._registry = registry
        self._caller = caller

    def on(self, channel: str, handler: Function) -> Callable[[], None]:
        """Call `handler(data)` for each `emit`. Returns a function that stops that."""
        self._extension.check()
        require_signature(handler, f'the handler of the channel "{channel}"', "data")
        handlers = self._extension.channels.setdefault(channel, [])
        handlers.append(handler)

        def stop() -> None:
            if handler in handlers:
                handlers.remove(handler)

        return stop

    @live
    def emit(self, channel: str, data: Any = None) -> "asyncio.Task[None]":
        """Hand `data` to the channel's handlers in load order. Await the result to wait for them."""
        caller = self._caller

        async def deliver() -> None:
            for extension in self._registry.all:
                for handler in list(extension.channels.get(channel, ())):
                    try:
                        await caller.call(extension, f'the "{channel}" handler', handler, data, waited_for=False)
                    except Exception as error:
                        caller.report(extension, channel, error)

        task = caller.spawn(self._extension, deliver())
        self._extension.tasks[task] = False  # a change of session must not lose it
        return task
