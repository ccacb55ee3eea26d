"""Runs code that may hang or ignore cancellation, and refuses waits that could never end."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from lull_runtime.errors import ReentrancyError


class Aborted(Exception):
    """The user, or an extension, stopped the work."""


async def stop(tasks: Iterable[asyncio.Task[Any]], grace: float) -> None:
    """Cancel the tasks and let them clean up; one that outlasts `grace` seconds is left behind."""
    others = [task for task in tasks if task is not asyncio.current_task()]
    for task in others:
        if not task.cancelling():
            task.cancel()
        task.add_done_callback(_ignore_result)
    running = [task for task in others if not task.done()]
    if running:
        await asyncio.wait(running, timeout=grace)


def _ignore_result(task: asyncio.Task[Any]) -> None:
    if not task.cancelled():
        task.exception()


@dataclass
class _Scope:
    """Code that a session waits for before it is idle."""

    driver: object
    what: str
    is_turn: bool  # an idle callback, which has the session to itself
    active: bool = True


_scopes: ContextVar[tuple[_Scope, ...]] = ContextVar("lull_waited_for", default=())


@contextmanager
def waited_for(driver: object, what: str, *, is_turn: bool = False) -> Iterator[None]:
    """Mark code that idleness waits for, and with it the tasks that it starts, until it returns."""
    scope = _Scope(driver, what, is_turn)
    outer = [other for other in _scopes.get() if other.active]
    token = _scopes.set((*outer, scope))
    try:
        yield
    finally:
        scope.active = False
        _scopes.reset(token)


def detach() -> None:
    """Mark the current task as one that no session waits for, whoever started it."""
    _scopes.set(())


def is_waited_for(driver: object) -> bool:
    """Return whether the caller is a handler or a tool of this driver's session."""
    return any(scope.active and scope.driver is driver and not scope.is_turn for scope in _scopes.get())


def refuse_deadlock(driver: object, action: str, *, turn_may: bool = False) -> None:
    """Raise ReentrancyError if the session waits for the caller. With `turn_may`, an idle callback is let through."""
    for scope in reversed(_scopes.get()):
        if turn_may and scope.is_turn:
            continue
        if scope.active and scope.driver is driver:
            raise ReentrancyError(
                f"{action} waits until the session is idle, and the session waits for {scope.what}; "
                "use pi.run_when_idle(callback) and do not wait for it"
            )
