"""Calls extension code so that, whatever it does, the app goes on."""

import asyncio
import inspect
import threading
import time
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import ContextVar, copy_context
from typing import Any, TypeGuard, TypeVar

from lull_extensions.extension import Exited, Extension, Function
from lull_runtime.agent.bus import logger
from lull_runtime.agent.runtime import Runtime
from lull_runtime.errors import LullError, RegistrationError
from lull_runtime.events import ExtensionError, Notification
from lull_runtime.immutable import immutable
from lull_runtime.system import tasks

T = TypeVar("T")

BLOCKING_SECONDS = 0.5
HANDLER_GRACE = 0.25  # seconds that a cancelled handler has to end, before the session goes on without it
STOP_GRACE = 4 * HANDLER_GRACE  # the same for all the work of a session that is closing

# The extension whose code is running, in this task or thread.
current: ContextVar[Extension | None] = ContextVar("lull_extension", default=None)


@immutable
class RunningCode:
    """A piece of an extension's code that is under way."""

    extension: str
    what: str  # such as "the tool_call handler"

    def __str__(self) -> str:
        return f"{self.what} of {self.extension}"


class Interrupted(LullError):
    """The code was cancelled before it returned."""


class SwitchedOff(LullError):
    """The code was not called, because its extension had to be stopped earlier."""


class Stuck(BaseException):
    """Raised inside code that has kept the event loop too long. A loop that retries on errors must not swallow it."""


def require_signature(function: object, what: str, *parameters: str, sync: bool = False) -> None:
    """Raise `RegistrationError` unless `function` can be called with those parameters."""
    expected = f"({', '.join(parameters)})"
    if not callable(function):
        raise RegistrationError(f"{what} must be a function that takes {expected}, not {type(function).__name__}")
    if is_generator(function):
        raise RegistrationError(f"{what} is a generator, so its body would never run; remove the yield")
    if sync and inspect.iscoroutinefunction(function):
        raise RegistrationError(f"{what} cannot be async")
    if not accepts(function, len(parameters)):
        raise RegistrationError(f"{what} must take {expected}, but takes {inspect.signature(function)}")


def is_generator(function: object) -> bool:
    """Whether the function has a `yield`, so that calling it runs none of its body."""
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def accepts(function: Function, count: int) -> bool:
    """Whether the function can be called with that many positional arguments."""
    try:
        inspect.signature(function).bind(*range(count))
    except ValueError:  # some built-ins have no signature
        return True
    except TypeError:
        return False
    return True


def _is_unfinished(result: object) -> TypeGuard[Awaitable[Any]]:
    """Whether a result has yet to be awaited. A task runs by itself: `lambda event, ctx: pi.spawn(x())` is done."""
    return inspect.isawaitable(result) and not isinstance(result, asyncio.Task)


@immutable
class _Awaited:
    """Extension code that the session waits for."""

    code: RunningCode
    task: asyncio.Task[Any]


class Caller:
    """Runs extension code: it names and times each step, contains exits, and reports errors."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._awaited: dict[asyncio.Future[None], _Awaited] = {}  # by the future that ends the wait
        self._nested = 0.0  # seconds of the current step that were spent in other extension code
        self.blocking: RunningCode | None = None  # the extension code that has the event loop right now
        self.around_outsider: Callable[[str], AbstractContextManager[object]] = nullcontext  # given its id
        self.switched_off: set[str] = set()  # the ids of the extensions whose code is no longer called

    def require_on(self, extension: Extension) -> None:
        """Raise `SwitchedOff` if the extension is. Its `setup` still runs at a reload, so its guards stay closed."""
        if extension.id in self.switched_off and not extension.in_setup:
            raise SwitchedOff(
                f"{extension.id} is switched off, as it blocked the app; restart Lull, or disable it in /extensions"
            )

    def now(self, extension: Extension, what: str, function: Callable[..., T], *args: object) -> T:
        """Call a plain function."""
        token = current.set(extension)
        try:
            return self._step(extension, what, function, *args)
        finally:
            current.reset(token)

    async def call(
        self,
        extension: Extension,
        what: str,
        function: Function,
        *args: object,
        waited_for: bool = True,
        interruptible: bool = True,
        grace: float = HANDLER_GRACE,
        patience: float | None = None,
    ) -> Any:
        """Call a plain or async function. The latter gets its own task, so it cannot hold on to a cancellation.

        Raises `Interrupted` if `interrupt()` stopped it, or if it took more than `patience` seconds.
        """
        code = RunningCode(extension.id, what)
        with self._runtime.waited_for(str(code)) if waited_for else nullcontext():
            result = self.now(extension, what, function, *args)
            if not _is_unfinished(result):
                return result
            task = self._start(extension, what, result)
            ended: asyncio.Future[None] = task.get_loop().create_future()
            task.add_done_callback(lambda _: _resolve(ended))
            if interruptible:
                self._awaited[ended] = _Awaited(code, task)
                self._runtime.changed()
            try:
                if patience is None:
                    await ended
                else:
                    await asyncio.wait([ended], timeout=patience)
                cut_short = not task.done()
            finally:
                if self._awaited.pop(ended, None):
                    self._runtime.changed()
                await tasks.stop([task], grace)
            failed = task.done() and not task.cancelled() and task.exception() is not None
            # Also if it swallowed the cancellation: a gate or a filter that was cut short has passed nothing.
            if task.cancelled() or (cut_short and not failed):
                raise Interrupted(f"{code} was stopped before it returned")
            return task.result()

    async def inline(self, extension: Extension, what: str, function: Function, *args: object) -> Any:
        """Call a plain or async function in the current task, which must be one that exists for that alone."""
        token = current.set(extension)
        try:
            result = self._step(extension, what, function, *args)
            return await self.guarded(extension, what, result) if _is_unfinished(result) else result
        finally:
            current.reset(token)

    def spawn(self, extension: Extension, work: Awaitable[T], what: str = "a task") -> asyncio.Task[T]:
        """Start a task that nothing waits for. Its error is reported, and it ends with the extension."""
        task = self._start(extension, what, work, detached=True)
        extension.tasks[task] = not extension.in_setup

        def ended(_: object) -> None:
            extension.tasks.pop(task, None)
            error = None if task.cancelled() else task.exception()
            if error and not isinstance(error, SwitchedOff):
                self.report(extension, what, error, by_itself=True)

        task.add_done_callback(ended)
        return task

    async def guarded(self, extension: Extension, what: str, work: Awaitable[T]) -> T:
        """Await extension code, with its steps timed and `sys.exit()` turned into an ordinary error."""
        result: T = await self._stepped(extension, what, work.__await__())
        return result

    async def in_thread(self, extension: Extension, function: Callable[[], T]) -> T:
        """Call a function in a daemon thread, since one that never returns must not keep the process from ending."""
        loop = self._runtime.loop
        answer: asyncio.Future[T] = loop.event_loop.create_future()

        def settle(set_answer: Callable[[Any], None], value: object) -> None:
            if not answer.done():
                set_answer(value)

        def hand_back(set_answer: Callable[[Any], None], value: object) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.soon(settle, set_answer, value)

        def work() -> None:
            current.set(extension)
            try:
                result = function()
            except BaseException as error:
                hand_back(answer.set_exception, as_exception(error))
            else:
                hand_back(answer.set_result, result)

        with self.around_outsider(extension.id) if extension.is_outsider else nullcontext():
            threading.Thread(target=copy_context().run, args=(work,), daemon=True).start()
            return await answer

    def report(
        self, extension: Extension, during: str, error: BaseException, *, log: bool = True, by_itself: bool = False
    ) -> str:
        """Announce an extension's error, and return the line that describes it.

        Code that runs `by_itself`, as a timer does, may fail without end, so its error is not repeated for long.
        """
        line = self._runtime.redactor.lenient(extension.locate(error))
        is_recurring = by_itself and extension.is_recurring(line)
        extension.note_error(line)
        if is_recurring:
            return line
        if log:
            logger.error("%s failed in %s", extension.id, during, exc_info=error)
        self._runtime.post(ExtensionError(extension.id, during, line))
        if by_itself and extension.is_recurring(line):
            self._runtime.post(Notification("That error is not shown again until it lets up.", "warning", extension.id))
        return line

    def report_once(self, extension: Extension, during: str, line: str) -> None:
        """Announce an error unless it is known, for code that is called too often to tell of each failure."""
        if line not in extension.errors:
            extension.errors.append(line)
            self._runtime.post(ExtensionError(extension.id, during, line))

    def awaited(self) -> list[RunningCode]:
        """The calls that are being awaited and can be interrupted."""
        return [awaited.code for awaited in self._awaited.values()]

    def interrupt(self) -> None:
        """Stop those calls, except one that is itself asking for this."""
        for ended, awaited in self._awaited.items():
            if awaited.task is not asyncio.current_task():
                _resolve(ended)

    def _start(self, extension: Extension, what: str, work: Awaitable[T], *, detached: bool = False) -> asyncio.Task[T]:
        context = copy_context()
        context.run(current.set, extension)
        if detached:
            context.run(tasks.detach)
        # Not through the task factory: the caller owns this task, and it never starts eagerly.
        task = asyncio.Task(self.guarded(extension, what, work), context=context)
        if isinstance(work, Coroutine):
            task.add_done_callback(lambda _: work.close())  # if it was cancelled before its first step
        return task

    @types.coroutine
    def _stepped(self, extension: Extension, what: str, steps: Generator[Any, Any, T]) -> Generator[Any, Any, Any]:
        """Do what `await` does, but take each stretch between two waits through `_step`."""
        advance: Function = steps.send
        value: Any = None
        while True:
            try:
                waiting_on = self._step(extension, what, advance, value, may_cancel=True)
            except StopIteration as end:
                return end.value
            try:
                value = yield waiting_on
                advance = steps.send
            except GeneratorExit:
                steps.close()
                raise
            except BaseException as error:
                value = error
                advance = steps.throw

    def _step(
        self, extension: Extension, what: str, step: Callable[..., T], *args: object, may_cancel: bool = False
    ) -> T:
        """Run extension code that does not yield. On the event loop, warn if it takes long."""
        self.require_on(extension)
        if not self._runtime.loop.is_here:
            return _without_exits(step, args, may_cancel)
        may_block = extension.in_setup or not extension.is_outsider
        outer = self.blocking
        outer_nested = self._nested
        self.blocking = RunningCode(extension.id, what)
        self._nested = 0.0
        started = time.monotonic()
        try:
            if not extension.is_outsider:
                return _without_exits(step, args, may_cancel)
            with self.around_outsider(extension.id):
                return _without_exits(step, args, may_cancel)
        finally:
            elapsed = time.monotonic() - started
            own = elapsed - self._nested
            self.blocking = outer
            self._nested = outer_nested + elapsed
            if own > BLOCKING_SECONDS and not may_block and extension.id not in self.switched_off:
                text = f"{extension.id} blocked the app for {own:.1f} s in {what}; slow work belongs in a thread."
                self._runtime.post(Notification(text, "warning", extension.id))


def _resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


def _without_exits(function: Callable[..., T], args: tuple[object, ...], may_cancel: bool) -> T:
    """Call a function, and turn what would end the process or the task into an ordinary error."""
    try:
        return function(*args)
    except Exception:
        raise
    except BaseException as error:
        if may_cancel and isinstance(error, asyncio.CancelledError):
            raise
        raise as_exception(error) from error


def as_exception(error: BaseException) -> Exception:
    """The error itself if a future can carry it, else an `Exited` that stands in for it."""
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        return error
    if isinstance(error, Stuck):
        exited = Exited(str(error))
    elif isinstance(error, SystemExit):
        exited = Exited(f"it called sys.exit({error.code!r})")
    else:
        exited = Exited(f"it raised {type(error).__name__}")
    exited.__cause__ = error
    return exited
