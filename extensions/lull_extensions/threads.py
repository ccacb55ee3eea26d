"""Brings calls that an extension makes on another thread, as a plain tool does, to the session's event loop."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from lull_extensions.extension import Extension
from lull_runtime.agent.session_loop import SessionLoop


class ExtensionHandle:
    """The base of objects that are handed to one extension, which may use them from any thread."""

    def __init__(self, extension: Extension, loop: SessionLoop) -> None:
        self._extension = extension
        self._loop = loop


P = ParamSpec("P")
T = TypeVar("T")
Handle = TypeVar("Handle", bound=ExtensionHandle)


def live(method: Callable[Concatenate[Handle, P], T]) -> Callable[Concatenate[Handle, P], T]:
    """Make a method refuse an unloaded extension, and run on the event loop whichever thread calls it."""

    @wraps(method)
    def checked(handle: Handle, /, *args: P.args, **kwargs: P.kwargs) -> T:
        handle._extension.check()
        if handle._loop.is_here:
            return method(handle, *args, **kwargs)

        async def call() -> T:
            return checked(handle, *args, **kwargs)

        return asyncio.run_coroutine_threadsafe(call(), handle._loop.event_loop).result()

    return checked


def on_loop(
    method: Callable[Concatenate[Handle, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Handle, P], Coroutine[Any, Any, T]]:
    """Make an async method run on the session's event loop, even when a thread awaits it under `asyncio.run`."""

    @wraps(method)
    async def moved(handle: Handle, /, *args: P.args, **kwargs: P.kwargs) -> T:
        work = method(handle, *args, **kwargs)
        if handle._loop.is_here:
            return await work
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, handle._loop.event_loop))

    return moved
