"""Protects the process from extensions: their prints, their own tasks and timers, and code that never yields.

All this is for the `lull` command alone. An embedder's process is left as it is.
"""

import asyncio
import io
import logging
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from lull._cli import process
from lull_extensions.calling import Stuck, current
from lull_extensions.extension import Exited, Extension
from lull_extensions.host import Host
from lull_extensions.session import Session
from lull_runtime import limits
from lull_runtime.agent.bus import logger
from lull_runtime.events import Notice, Notification
from lull_runtime.system import files
from lull_runtime.system.long_output import prune

STUCK_SECONDS = 10.0  # for which one call may keep the event loop, before it is stopped
STUCK_LOADING_SECONDS = 60.0  # the same for a setup, whose imports may be slow
LOG_BYTES = 5 * limits.MB

_open: list[Host] = []  # the newest first; an editor may have several sessions in one process


def guard(session: Session) -> Session:
    host, loop = session._host, asyncio.get_running_loop()

    def host_of(extension: Extension | None) -> Host:
        """What has no owner goes to the newest session."""
        return next((other for other in _open if extension in (other.core, *other.loaded)), [*_open, host][0])

    def owner_of(error: BaseException) -> Extension | None:
        places = [Path(frame.f_code.co_filename) for frame, _ in traceback.walk_tb(error.__traceback__)]
        loaded = (extension for other in _open for extension in reversed(other.loaded))
        return next(
            (e for e in loaded if e.importer.root and any(p.is_relative_to(e.importer.root) for p in places)), None
        )

    def report(error: BaseException, extension: Extension | None, during: str) -> None:
        if isinstance(error, SystemExit | KeyboardInterrupt):
            error, cause = Exited("it tried to end the process"), error
            error.__cause__, extension = cause, extension or owner_of(cause)
        if extension := extension or owner_of(error):
            host_of(extension).caller.report(extension, during, error)
        else:
            host_of(None).runtime.report(error)

    def on_loop_error(_: object, context: dict[str, Any]) -> None:
        handle, error = context.get("handle"), context.get("exception")
        extension = handle._context.get(current) if handle else None
        if error and (extension or owner_of(error)):
            report(error, extension, "a timer" if handle else "a task")
        else:
            logger.error("%s", context["message"], exc_info=error)

    def create_task(_: object, work: Any, /, **options: Any) -> asyncio.Task[Any]:
        extension = options["context"].get(current) if options.get("context") is not None else current.get()
        # Libraries that an extension calls start tasks too, and these are theirs to end.
        code = getattr(work, "cr_code", None)
        root = extension.importer.root if extension else None
        if not (extension and root and code and Path(code.co_filename).is_relative_to(root)):
            return asyncio.Task(work, loop=loop, **options)
        task = asyncio.Task(host_of(extension).caller.guarded(extension, "a task", work), loop=loop, **options)
        task.add_done_callback(lambda _: work.close())
        task.add_done_callback(lambda _: loop.call_soon(report_if_unseen, task, extension))
        extension.tasks[task] = False
        return task

    def report_if_unseen(task: asyncio.Task[Any], extension: Extension) -> None:
        extension.tasks.pop(task, None)
        if getattr(task, "_log_traceback", False) and (error := task.exception()):  # nothing was awaiting it
            host_of(extension).caller.report(extension, "a task", error)

    def patience() -> float:
        loading = any(other.loaded and other.loaded[-1].in_setup for other in _open)
        return STUCK_LOADING_SECONDS if loading else STUCK_SECONDS

    def on_alarm(*_: object) -> None:
        for stepping in filter(None, (other.caller.stepping for other in _open)):
            raise Stuck(f"{stepping} blocked the app for {patience():.0f} s and was stopped")

    def on_started(_: Notice) -> None:
        stop_listening()
        process.started()
        threading.Thread(target=tidy_up, daemon=True).start()

    def tidy_up() -> None:
        paths, sessions = session.paths, host.runtime.store.folder
        files.sweep(paths.config, paths.data, *paths.data.glob("*/"), sessions, sessions / ".side", session.cwd)
        prune(paths.output)

    def on_thread_error(failure: threading.ExceptHookArgs) -> None:
        if failure.exc_value and not isinstance(failure.exc_value, SystemExit):
            host.runtime.home.soon(report, failure.exc_value, None, "a thread")

    def forget() -> None:
        host.core.on_unload.discard(forget)
        _open.remove(host)

    _open.insert(0, host)
    host.core.on_unload.add(forget)
    sys.stdout = sys.stderr = _Prints(loop, host_of)
    logging.basicConfig(
        handlers=[_LogFile(session)], level=logging.WARNING, format="%(asctime)s %(name)s %(message)s", force=True
    )
    loop.set_exception_handler(on_loop_error)
    loop.set_task_factory(create_task)
    threading.excepthook = on_thread_error
    process.on_exit_attempt = lambda attempt: report(attempt, None, "a timer")
    signal.signal(signal.SIGALRM, on_alarm)
    host.caller.on_step = lambda on: signal.setitimer(signal.ITIMER_REAL, patience() if on else 0)
    stop_listening = session.listen(on_started)
    return session


class _Prints(io.TextIOBase):
    """Each printed line becomes a notification from the extension that printed it."""

    encoding = "utf-8"

    def __init__(self, loop: asyncio.AbstractEventLoop, host_of: Callable[[Extension | None], Host]) -> None:
        self._loop, self._host_of = loop, host_of
        self._pending: dict[Extension | None, list[str]] = {}
        self._lock = threading.Lock()

    def write(self, text: str) -> int:
        extension, text = current.get(), "" + text
        with self._lock:
            first = not self._pending
            self._pending.setdefault(extension, []).append(text)
        if first:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._announce)
        return len(text)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 2  # for children that are handed sys.stdout; each front end keeps it away from its own output

    def close(self) -> None:
        pass

    def _announce(self) -> None:
        with self._lock:
            pending, self._pending = self._pending, {}
        for extension, pieces in pending.items():
            if text := "".join(pieces).rstrip():
                runtime = self._host_of(extension).runtime
                shown = runtime.redactor.lenient(text)[: limits.TOOL_OUTPUT_BYTES]
                runtime.bus.post(Notification(shown, "info", extension.id if extension else None))


class _LogFile(logging.Handler):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._path, self._redact = session.paths.logs / "lull.log", session.redact

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(Exception):  # there is nowhere left to report it
            files.make_private_dir(self._path.parent)
            if self._path.exists() and self._path.stat().st_size > LOG_BYTES:
                self._path.replace(self._path.with_suffix(".old.log"))
            text = self._redact(self.format(record))
            for host in _open:
                text = host.runtime.redactor.lenient(text)
            with open(os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab") as file:
                file.write(f"{text}\n".encode("utf-8", "replace"))
