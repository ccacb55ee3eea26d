"""Catches two mistakes in sending that only show where the call is made: no `await`, and a filter's worker thread."""

import contextvars
import inspect
import sys
import threading
import weakref
from collections.abc import Callable, Coroutine
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from lull_extensions.registration import Registration
from lull_runtime.agent.admissions import NO_SENDING_IN_FILTER, Admission
from lull_runtime.errors import ReentrancyError

P = ParamSpec("P")
Api = TypeVar("Api", bound=Registration)
Sending = Coroutine[Any, Any, Admission]


def checked_send(method: Callable[Concatenate[Api, P], Sending]) -> Callable[Concatenate[Api, P], Sending]:
    """Make a send report that it was never awaited, and refuse a `synthetic` handler's `run_in_executor`."""

    @wraps(method)
    def call(pi: Api, /, *args: P.args, **kwargs: P.kwargs) -> Sending:
        extension = pi._extension
        if extension.running_filters and _is_bare_executor_thread():
            raise ReentrancyError(NO_SENDING_IN_FILTER)
        caller = sys._getframe(1)
        place = f"{Path(caller.f_code.co_filename).name}:{caller.f_lineno}"

        def report() -> None:
            if extension.alive:
                line = f"{place}: pi.{method.__name__}() was never awaited, so nothing was sent; put await before it"
                pi._host.caller.report_once(extension, method.__name__, line)

        async def send() -> Admission:
            on_discard.detach()
            return await method(pi, *args, **kwargs)

        sending = send()
        on_discard = weakref.finalize(sending, report)
        on_discard.atexit = False
        return sending

    if sys.version_info >= (3, 12):
        inspect.markcoroutinefunction(call)
    return call


def _is_bare_executor_thread() -> bool:
    """Whether this is a pool's thread that was given no context, and so cannot tell who handed it the work."""
    in_pool = threading.current_thread().name.startswith(("asyncio_", "ThreadPoolExecutor"))
    return in_pool and not contextvars.copy_context()
