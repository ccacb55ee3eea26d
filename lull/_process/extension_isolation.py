"""Keeps extensions from taking the process down: with `sys.exit()`, stray tasks, prints or code that never yields."""

import asyncio
import io
import logging
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from lull._process import event_loop
from lull_extensions.calling import Stuck, current
from lull_extensions.extension import Exited, Extension
from lull_extensions.session import Session
from lull_extensions.supervisor import Supervisor
from lull_runtime.system import units

STUCK_SECONDS = 10.0  # how long one call may keep the event loop before it is stopped
STUCK_LOADING_SECONDS = 60.0  # the same for a setup, whose imports may be slow

logger = logging.getLogger("lull")


class ExtensionIsolation:
    """The process-wide hooks that catch what extensions do outside the API, and report it to their own session.

    Each new session installs its own in place of the last. They serve all `open_sessions`, a live list, newest first.
    """

    def __init__(self, session: Session, open_sessions: list[Session]) -> None:
        self._session = session
        self._open_sessions = open_sessions
        self._loop = asyncio.get_running_loop()

    def install(self) -> None:
        """Put the hooks in place. `event_loop.run` gives the standard streams back when it ends."""
        sys.stdout = sys.stderr = _PrintCatcher(self._loop, self._show_printed)
        self._loop.set_exception_handler(self._on_loop_error)
        self._loop.set_task_factory(self._create_task)
        threading.excepthook = self._on_thread_error
        event_loop.on_exit_attempt = lambda attempt: self._report(attempt, None, "a timer")
        signal.signal(signal.SIGALRM, self._on_alarm)
        self._session.supervisor.on_step(self._set_alarm)

    def _supervisors(self) -> list[Supervisor]:
        return [session.supervisor for session in self._open_sessions]

    def _supervisor_of(self, extension: Extension | None) -> Supervisor:
        """The supervisor of the extension's session. What has no owner goes to the newest session."""
        supervisors = self._supervisors() or [self._session.supervisor]
        for supervisor in supervisors:
            if supervisor.owns(extension):
                return supervisor
        return supervisors[0]

    def _extension_in_traceback(self, error: BaseException) -> Extension | None:
        filenames = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
        for supervisor in self._supervisors():
            for extension in reversed(supervisor.loaded):
                if any(_is_file_of(extension, filename) for filename in filenames):
                    return extension
        return None

    def _report(self, error: BaseException, extension: Extension | None, during: str) -> None:
        extension = extension or self._extension_in_traceback(error)
        if isinstance(error, SystemExit | KeyboardInterrupt):
            exited = Exited("it tried to end the process")
            exited.__cause__ = error
            error = exited
        self._supervisor_of(extension).report(error, extension, during)

    def _show_printed(self, text: str, extension: Extension | None) -> None:
        self._supervisor_of(extension).show_printed(text, extension)

    def _on_loop_error(self, loop: object, context: dict[str, Any]) -> None:
        handle = context.get("handle")
        error = context.get("exception")
        extension = _extension_of_callback(handle) if handle else None
        if error and (extension or self._extension_in_traceback(error)):
            self._report(error, extension, "a timer" if handle else "a task")
        else:
            logger.error("%s", context["message"], exc_info=error)

    def _on_thread_error(self, failure: threading.ExceptHookArgs) -> None:
        if failure.exc_value and not isinstance(failure.exc_value, SystemExit):
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._report, failure.exc_value, None, "a thread")

    def _create_task(self, loop: object, work: Any, /, **options: Any) -> asyncio.Task[Any]:
        """The loop's task factory. A task that runs an extension's own coroutine is watched, and ends with it."""
        context = options.get("context")
        extension = current.get() if context is None else context.get(current)
        code = getattr(work, "cr_code", None)
        # The libraries that an extension calls start tasks too, and those are theirs to end.
        if extension is None or code is None or not _is_file_of(extension, code.co_filename):
            return asyncio.Task(work, loop=self._loop, **options)

        guarded = self._supervisor_of(extension).guarded(extension, "a task", work)
        task = asyncio.Task(guarded, loop=self._loop, **options)
        task.add_done_callback(lambda _: work.close())  # in case it was cancelled before its first step
        # One turn later, so that whatever awaits the task gets its error first.
        task.add_done_callback(lambda _: self._loop.call_soon(self._on_task_ended, task, extension))
        extension.tasks[task] = False  # it outlives a change of session
        return task

    def _on_task_ended(self, task: asyncio.Task[Any], extension: Extension) -> None:
        extension.tasks.pop(task, None)
        error = _unretrieved_error(task)
        if error:
            self._supervisor_of(extension).report(error, extension, "a task")

    def _time_limit(self) -> float:
        for session in self._open_sessions:
            if session.supervisor.in_setup:
                return STUCK_LOADING_SECONDS
        return STUCK_SECONDS

    def _set_alarm(self, extension_has_loop: bool) -> None:
        signal.setitimer(signal.ITIMER_REAL, self._time_limit() if extension_has_loop else 0)

    def _on_alarm(self, number: int, frame: object) -> None:
        """Raise `Stuck` inside the extension code that has kept the event loop."""
        for supervisor in self._supervisors():
            code = supervisor.blocking
            if code:
                limit = units.duration(self._time_limit())
                raise Stuck(f"{code.what} of {code.extension} blocked the app for {limit} and was stopped")


def _is_file_of(extension: Extension, filename: str) -> bool:
    root = extension.importer.root
    return root is not None and Path(filename).is_relative_to(root)


def _extension_of_callback(handle: Any) -> Extension | None:
    """The extension that scheduled a timer or a callback."""
    # The method is public from Python 3.12 on.
    context = handle.get_context() if sys.version_info >= (3, 12) else handle._context
    extension: Extension | None = context.get(current)
    return extension


def _unretrieved_error(task: asyncio.Task[Any]) -> BaseException | None:
    """The error of a finished task, if nothing has awaited it."""
    # asyncio has no public way to ask, and says so itself only when the task is collected, which may be never.
    if getattr(task, "_log_traceback", False):
        return task.exception()
    return None


class _PrintCatcher(io.TextIOBase):
    """Stands in for `sys.stdout` and `sys.stderr`. What is printed in one turn of the loop becomes one notification."""

    encoding = "utf-8"

    def __init__(self, loop: asyncio.AbstractEventLoop, show: Callable[[str, Extension | None], None]) -> None:
        self._loop = loop
        self._show = show
        self._pending: dict[Extension | None, list[str]] = {}
        self._lock = threading.Lock()

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        with self._lock:
            is_first = not self._pending
            self._pending.setdefault(current.get(), []).append(text)
        if is_first:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._show_pending)
        return len(text)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 2  # for children that are handed sys.stdout; each front end keeps it away from its own output

    def close(self) -> None:
        """Stay open, whoever asks."""

    def _show_pending(self) -> None:
        with self._lock:
            pending = self._pending
            self._pending = {}
        for extension, pieces in pending.items():
            text = "".join(pieces).rstrip()
            if text:
                self._show(text, extension)
