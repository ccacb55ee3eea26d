"""Lets long work share the event loop with keys.

A key takes many turns of the loop to reach the screen, so work that went on at each turn would delay it many times.
"""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")
U = TypeVar("U")

SLICE = 0.003  # seconds of work between pauses
_EMPTY_TURN = 0.0002  # a turn of the loop in which nothing else ran is shorter than this
_EMPTY_TURNS = 6
_PATIENCE = 0.02  # however busy the loop stays


def when_quiet(callback: Callable[[], object]) -> None:
    """Call back as soon as the loop has nothing else to do."""
    loop = asyncio.get_running_loop()
    began = time.monotonic()

    def look(empty: int, before: float) -> None:
        now = time.monotonic()
        was_empty = now - before < _EMPTY_TURN
        empty = empty + 1 if was_empty else 0
        if empty == _EMPTY_TURNS or now - began > _PATIENCE:
            callback()
        else:
            loop.call_soon(look, empty, now)

    loop.call_soon(look, 0, began)


async def give_way() -> None:
    """Wait until the loop has nothing else to do."""
    quiet = asyncio.Event()
    when_quiet(quiet.set)
    await quiet.wait()


async def in_slices(work: Iterable[object], between: Callable[[], object] | None = None) -> None:
    """Exhaust `work`, which yields wherever it may be paused. `between` is called before each pause."""
    deadline = time.monotonic() + SLICE
    for _ in work:
        if time.monotonic() > deadline:
            if between:
                between()
            await give_way()
            deadline = time.monotonic() + SLICE


async def map_in_slices(function: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """Apply `function` to each of the items, and give way to keys in between."""
    results: list[U] = []
    await in_slices(map(results.append, map(function, items)))
    return results


def freeing(items: list[Any]) -> Iterator[None]:
    """Empty the list, yielding after each item. Freed all at once, they would hold up every thread."""
    while items:
        items.pop()
        yield
