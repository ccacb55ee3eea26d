"""Brings calls that an extension makes on another thread, as a plain tool does, to the session's event loop."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, TypeVar

if TYPE_CHECKING:
    from lull_extensions.extension import Extension
    from lull_extensions.host import Host


class _Bound(Protocol):
    _host: "Host"
    _extension: "Extension"


P = ParamSpec("P")
T = TypeVar("T")
Api = TypeVar("Api", bound=_Bound)


def live(method: Callable[Concatenate[Api, P], T]) -> Callable[Concatenate[Api, P], T]:
    """Refuses a stale `pi`, and runs the method on the event loop even if a plain tool calls it from its thread."""

    @wraps(method)
    def checked(pi: Api, /, *args: P.args, **kwargs: P.kwargs) -> T:
        pi._extension.check()
        home = pi._host.runtime.home
        if home.is_here:
            return method(pi, *args, **kwargs)

        async def call() -> T:
            return checked(pi, *args, **kwargs)

        return asyncio.run_coroutine_threadsafe(call(), home.loop).result()

    return checked


def on_loop(
    method: Callable[Concatenate[Api, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Api, P], Coroutine[Any, Any, T]]:
    """The same for a coroutine, which a thread can only run in a loop of its own, with `asyncio.run`."""

    @wraps(method)
    async def moved(pi: Api, /, *args: P.args, **kwargs: P.kwargs) -> T:
        home, work = pi._host.runtime.home, method(pi, *args, **kwargs)
        return await (work if home.is_here else asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, home.loop)))

    return moved
