"""Replaces the few functions of the standard library with which an extension would end or freeze Lull by mistake.

They are put in place when the first extension that is not Lull's own is loaded. Each way around them is worse:

- `os.system` waits in C, and goes back to waiting after a signal, so the watchdog never runs. A thread could end
  the child, but nothing says which child it is. An audit hook could only refuse the call, which works today.
- Lull's tasks could refuse a stranger's `cancel()`. But such code goes on to await all that it cancelled, and would
  wait for ever, or pass on its own cancellation from inside asyncio, where no stranger is on the stack.
"""

import asyncio
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

from lull_extensions.extension import Extension
from lull_extensions.loading.importer import is_extension_frame

_all_tasks = asyncio.all_tasks


def install(loop: asyncio.AbstractEventLoop, running: Callable[[], Extension | None]) -> None:
    """Put the stand-ins in place. `running` says whose code is calling."""

    def all_tasks(loop: asyncio.AbstractEventLoop | None = None) -> set[asyncio.Task[Any]]:
        """An extension sees only its own tasks, so that cancelling them all leaves Lull's alone."""
        tasks = _all_tasks(loop)
        extension = running() if is_extension_frame(sys._getframe(1)) else None
        if extension is None:
            return tasks
        return {task for task in tasks if task in extension.tasks or task.get_loop() is not lulls_loop}

    lulls_loop = loop
    vars(asyncio)["all_tasks"] = all_tasks
    vars(os)["system"] = _system


def refuse_callbacks(loop: asyncio.AbstractEventLoop, require_on: Callable[[FrameType], None]) -> None:
    """Have `require_on` judge whoever schedules a callback. One that blocks and schedules itself again never ends.

    This wraps the methods of Lull's own loop once an extension is switched off. A subclass would slow every callback.
    """

    def checked(schedule: Callable[..., Any], *args: Any, **options: Any) -> Any:
        caller = sys._getframe(1)
        if is_extension_frame(caller):
            require_on(caller)
        return schedule(loop, *args, **options)

    for name in ("call_soon", "call_soon_threadsafe", "call_later", "call_at"):
        vars(loop)[name] = partial(checked, getattr(type(loop), name))


def _system(command: str | bytes) -> int:
    """`os.system`, but waiting in Python, where the watchdog can interrupt it. Returns the same wait status."""
    code = subprocess.call(command, shell=True)
    if code < 0:
        return -code
    return code << 8
