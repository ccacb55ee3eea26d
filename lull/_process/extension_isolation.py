"""Keeps extensions from taking the process down: with `sys.exit()`, stray tasks, prints or code that never yields."""

import asyncio
import logging
import sys
import threading
import traceback
from contextlib import AbstractContextManager, suppress
from types import FrameType
from typing import Any

from lull._process import event_loop, stand_ins
from lull._process.crash_note import CrashNote
from lull._process.printing import PrintCatcher
from lull._process.watchdog import Suspect, Watchdog
from lull_extensions.calling import RunningCode, SwitchedOff, current
from lull_extensions.extension import Exited, Extension
from lull_extensions.loading.importer import is_extension_frame
from lull_extensions.session import Session
from lull_extensions.supervisor import Supervisor
from lull_runtime.system import stop_deadline

STUCK_SECONDS = 10.0  # how long one call may keep the event loop before it is stopped
STUCK_LOADING_SECONDS = 60.0  # the same for a setup, whose imports may be slow
STUCK_AGAIN_SECONDS = 0.5  # the same for an extension that is switched off, and for any after SIGTERM

_switched_off: set[str] = set()  # for all sessions of the process

logger = logging.getLogger("lull")


class ExtensionIsolation:
    """The process-wide hooks that catch what extensions do outside the API, and report it to their own session.

    Each new session installs its own in place of the last. They serve all `open_sessions`, a live list, newest first.
    """

    def __init__(self, session: Session, open_sessions: list[Session], crash_note: CrashNote) -> None:
        self._crash_note = crash_note
        self._watchdog = Watchdog(self._find_suspect, self._switch_off)
        self._session = session
        self._open_sessions = open_sessions
        self._loop = asyncio.get_running_loop()
        self._has_stand_ins = False

    def install(self) -> None:
        """Put the hooks in place. `event_loop.run` gives the standard streams back when it ends."""
        sys.stdout = sys.stderr = PrintCatcher(self._loop, self._author, self._show_printed)
        self._loop.set_exception_handler(self._on_loop_error)
        self._loop.set_task_factory(self._create_task)
        threading.excepthook = self._on_thread_error
        event_loop.on_exit_attempt = lambda attempt: self._report(attempt, None, "a callback")
        event_loop.on_busy = self._on_busy
        self._on_busy(True)
        self._session.supervisor.around_outsiders(self._around_outsider)
        self._session.supervisor.share_switched_off(_switched_off)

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
        if isinstance(error, Exited) and error.__cause__:
            error = error.__cause__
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
        if isinstance(error, SwitchedOff):
            return  # the user has been told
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
        if error and not isinstance(error, SwitchedOff):
            self._supervisor_of(extension).report(error, extension, "a task")

    def _on_busy(self, busy: bool) -> None:
        self._watchdog.set_busy(busy)
        if not busy:
            self._crash_note.set("")

    def _around_outsider(self, extension_id: str) -> AbstractContextManager[None]:
        if not self._has_stand_ins:  # a process that runs only Lull's own code keeps the standard library as it is
            self._has_stand_ins = True
            from lull._process import last_resort

            event_loop.before_stop = self._refuse_stop
            stand_ins.install(self._loop, self._running_outsider)
            last_resort.install()
        return self._crash_note.naming(extension_id)

    def _on_stack(self, frame: FrameType | None) -> tuple[Extension, str] | None:
        """The extension with the outermost function on the stack, and that function's name."""
        found = None
        while frame:
            if is_extension_frame(frame):
                found = frame.f_code
            frame = frame.f_back
        if found is None:
            return None
        for supervisor in self._supervisors():
            for extension in supervisor.loaded:
                if _is_file_of(extension, found.co_filename):
                    return extension, found.co_qualname.rpartition("<locals>.")[2]
        return None

    def _author(self) -> Extension | None:
        """The extension whose code is calling, in any thread."""
        extension = current.get()
        if extension:
            return extension
        found = self._on_stack(sys._getframe())
        return found[0] if found else None

    def _running_outsider(self) -> Extension | None:
        extension = self._author()
        return extension if extension and extension.is_outsider else None

    def _refuse_stop(self) -> None:
        if self._running_outsider():
            raise Exited("it tried to stop Lull's event loop")

    def _find_suspect(self, frame: FrameType | None) -> Suspect | None:
        """The extension code that the main thread is in: what the host has called, or else what the stack shows."""
        for supervisor in self._supervisors():
            code = supervisor.blocking
            for extension in supervisor.loaded:
                if code and code.extension == extension.id:
                    return Suspect(extension, code, _time_limit(extension), called_by_host=True)
        found = self._on_stack(frame)
        if found is None:
            self._crash_note.set("")
            return None
        extension, function = found
        self._crash_note.set(extension.id)
        code = RunningCode(extension.id, f"{function}()")
        return Suspect(extension, code, _time_limit(extension), called_by_host=False)

    def _require_on(self, frame: FrameType) -> None:
        found = self._on_stack(frame)
        if found and found[0].id in _switched_off and not found[0].in_setup:
            raise SwitchedOff(f"{found[0].id} is switched off, as it blocked the app")

    def _switch_off(self, suspect: Suspect, why: str) -> None:
        """Switch off an extension that had to be stopped. One that is stopped in its `setup` just fails to load."""
        extension = suspect.extension
        if extension.in_setup or extension.id in _switched_off or not extension.is_outsider:
            return
        _switched_off.add(extension.id)
        if stop_deadline.is_running:  # the user ended a frozen Lull, and the next start would freeze too
            self._crash_note.keep(extension.id)
        stand_ins.refuse_callbacks(self._loop, self._require_on)
        extension.note_error(f"switched off: {why}")
        text = f"{extension.id} is switched off until Lull is restarted: {why}."
        self._loop.call_soon_threadsafe(self._supervisor_of(extension).warn, text, extension.id)


def _time_limit(extension: Extension) -> float:
    if stop_deadline.is_running and extension.is_outsider:
        return STUCK_AGAIN_SECONDS
    if extension.in_setup:
        return STUCK_LOADING_SECONDS
    if extension.id in _switched_off:
        return STUCK_AGAIN_SECONDS
    return STUCK_SECONDS


def _is_file_of(extension: Extension, filename: str) -> bool:
    root = extension.importer.root
    # Compared as text, because a thread's every print asks this of every extension.
    return root is not None and f"{filename}/".startswith(f"{root}/")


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
