"""The event loop that a session runs on, and the way onto it from other threads."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from contextvars import Context, copy_context
from typing import Any, TypeVar

T = TypeVar("T")


class SessionLoop:
    """The running event loop, with the thread and the context variables that the session was opened with."""

    def __init__(self) -> None:
        self.event_loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._context = copy_context()

    @property
    def is_here(self) -> bool:
        """Whether the caller is on the loop's thread."""
        return threading.get_ident() == self._thread

    def soon(self, function: Callable[..., object], *args: object) -> None:
        """Call `function` on the loop's thread: at once if the caller is on it, else later and without waiting."""
        if self.is_here:
            function(*args)
        elif not self.event_loop.is_closed():
            self.event_loop.call_soon_threadsafe(function, *args)

    def time(self) -> float:
        """The loop's clock, in seconds."""
        return self.event_loop.time()

    def clean_context(self) -> Context:
        """Context variables without the marks of whichever extension, tool or handler is running now."""
        return self._context.copy()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start a task in a clean context. It is never eager: none of it runs before this returns."""
        return asyncio.Task(work, context=self.clean_context())
