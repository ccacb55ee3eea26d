"""Calls extension code so that, whatever it does, the app goes on."""

import asyncio
import inspect
import threading
import time
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextlib import nullcontext, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import Any, TypeGuard, TypeVar

from lull_extensions.extension import Exited, Extension, Function
from lull_runtime.agent.bus import logger
from lull_runtime.agent.runtime import Runtime
from lull_runtime.errors import LullError, RegistrationError
from lull_runtime.events import ExtensionError, Notification
from lull_runtime.system import tasks

T = TypeVar("T")

BLOCKING_SECONDS = 0.5
HANDLER_GRACE = 0.25  # seconds that a cancelled handler has to end, before the session goes on without it

current: ContextVar[Extension | None] = ContextVar("lull_extension", default=None)


@dataclass(frozen=True)
class RunningCode:
    """A piece of an extension's code that is under way."""

    extension: str
    what: str  # such as "the tool_call handler"

    def __str__(self) -> str:
        return f"{self.what} of {self.extension}"


class Interrupted(LullError):
    """The code was cancelled before it returned."""


class Stuck(BaseException):
    """Raised inside code that has kept the event loop too long. A loop that retries on errors must not swallow it."""


def require_signature(function: object, what: str, *parameters: str, sync: bool = False) -> None:
    expected = f"({', '.join(parameters)})"
    if not callable(function):
        raise RegistrationError(f"{what} must be a function that takes {expected}, not {type(function).__name__}")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise RegistrationError(f"{what} is a generator, so its body would never run; remove the yield")
    if sync and inspect.iscoroutinefunction(function):
        raise RegistrationError(f"{what} cannot be async")
    if not accepts(function, len(parameters)):
        raise RegistrationError(f"{what} must take {expected}, but takes {inspect.signature(function)}")


def accepts(function: Function, count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except ValueError:  # some built-ins have no signature
        return True
    except TypeError:
        return False
    return True


def _is_unfinished(result: object) -> TypeGuard[Awaitable[Any]]:
    """A task runs by itself: `lambda event, ctx: pi.spawn(watch())` has returned."""
    return inspect.isawaitable(result) and not isinstance(result, asyncio.Task)


class Caller:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._awaited: dict[asyncio.Future[None], tuple[RunningCode, asyncio.Task[Any]]] = {}
        self._nested = 0.0  # seconds of the current step that were spent in other extension code
        self.blocking: RunningCode | None = None  # the extension code that has the event loop right now
        self.on_step: Callable[[bool], object] | None = None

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
        """Call a plain or async function. The latter gets its own task, so it cannot hold on to a cancellation."""
        label = f"{what} of {extension.id}"
        with tasks.waited_for(self._runtime.driver, label) if waited_for else nullcontext():
            result = self.now(extension, what, function, *args)
            if not _is_unfinished(result):
                return result
            task = self.start(extension, what, result)
            ended: asyncio.Future[None] = task.get_loop().create_future()
            task.add_done_callback(lambda _: None if ended.done() else ended.set_result(None))
            if interruptible:
                self._awaited[ended] = RunningCode(extension.id, what), task
                self._runtime.bus.changed()
            try:
                await (ended if patience is None else asyncio.wait([ended], timeout=patience))
                stopped = not task.done()
            finally:
                if self._awaited.pop(ended, None):
                    self._runtime.bus.changed()
                await tasks.stop([task], grace)
            # Also if it swallowed the cancellation: a gate or a filter that was cut short has passed nothing.
            if task.cancelled() or (stopped and not (task.done() and task.exception())):
                raise Interrupted(f"{label} was stopped before it returned")
            return task.result()

    async def inline(self, extension: Extension, what: str, function: Function, *args: object) -> Any:
        """Call a plain or async function in the current task, which must be one that exists for that alone."""
        token = current.set(extension)
        try:
            result = self._step(extension, what, function, *args)
            return await self.guarded(extension, what, result) if _is_unfinished(result) else result
        finally:
            current.reset(token)

    def start(self, extension: Extension, what: str, work: Awaitable[T], *, detached: bool = False) -> asyncio.Task[T]:
        context = copy_context()
        context.run(current.set, extension)
        if detached:
            context.run(tasks.detach)
        # Not through the task factory: the caller owns this task, and it never starts eagerly.
        task = asyncio.Task(self.guarded(extension, what, work), context=context)
        if isinstance(work, Coroutine):
            task.add_done_callback(lambda _: work.close())  # if it was cancelled before its first step
        return task

    def spawn(self, extension: Extension, work: Awaitable[T], what: str = "a task") -> asyncio.Task[T]:
        task = self.start(extension, what, work, detached=True)
        extension.tasks[task] = not extension.in_setup

        def ended(_: object) -> None:
            extension.tasks.pop(task, None)
            if not task.cancelled() and (error := task.exception()):
                self.report(extension, what, error)

        task.add_done_callback(ended)
        return task

    async def guarded(self, extension: Extension, what: str, work: Awaitable[T]) -> T:
        return await self._stepped(extension, what, work.__await__())  # type: ignore[no-any-return]

    async def in_thread(self, extension: Extension, function: Callable[[], T]) -> T:
        """A daemon thread: one that never returns must not keep the process from ending."""
        home = self._runtime.home
        answer: asyncio.Future[T] = home.loop.create_future()

        def settle(set_answer: Callable[[Any], None], value: object) -> None:
            if not answer.done():
                set_answer(value)

        def work() -> None:
            current.set(extension)
            try:
                outcome = answer.set_result, function()
            except BaseException as error:
                outcome = answer.set_exception, _as_exception(error)  # type: ignore[assignment]
            with suppress(RuntimeError):  # the loop has closed
                home.soon(settle, *outcome)

        threading.Thread(target=copy_context().run, args=(work,), daemon=True).start()
        return await answer

    def report(self, extension: Extension, during: str, error: BaseException, *, log: bool = True) -> str:
        runtime = self._runtime
        line = runtime.redactor.lenient(extension.locate(error))
        extension.errors = [*extension.errors[-4:], line]
        if log:
            logger.error("%s failed in %s", extension.id, during, exc_info=error)
        runtime.bus.post(ExtensionError(extension.id, during, line))
        return line

    def running(self) -> list[str]:
        return [str(code) for code in self.awaited()]

    def awaited(self) -> list[RunningCode]:
        return [code for code, _ in self._awaited.values()]

    @property
    def stepping(self) -> str | None:
        return str(self.blocking) if self.blocking else None

    def interrupt(self) -> None:
        for ended, (_, task) in self._awaited.items():
            if not ended.done() and task is not asyncio.current_task():
                ended.set_result(None)

    @types.coroutine
    def _stepped(self, extension: Extension, what: str, steps: Generator[Any, Any, T]) -> Generator[Any, Any, Any]:
        advance: Function = steps.send
        value: Any = None
        while True:
            try:
                waiting_on = self._step(extension, what, advance, value, may_cancel=True)
            except StopIteration as end:
                return end.value
            try:
                advance, value = steps.send, (yield waiting_on)
            except GeneratorExit:
                steps.close()
                raise
            except BaseException as error:
                advance, value = steps.throw, error

    def _step(
        self, extension: Extension, what: str, step: Callable[..., T], *args: object, may_cancel: bool = False
    ) -> T:
        timed = self._runtime.home.is_here
        may_block = extension.in_setup or extension.source.kind in ("core", "bundled")
        outer, nested, started = self.blocking, self._nested, time.monotonic()
        if timed:
            self.blocking, self._nested = RunningCode(extension.id, what), 0.0
            if self.on_step and outer is None:
                self.on_step(True)
        try:
            return step(*args)
        except Exception:
            raise
        except BaseException as error:
            if may_cancel and isinstance(error, asyncio.CancelledError):
                raise
            raise _as_exception(error) from error
        finally:
            if timed:
                if self.on_step and outer is None:
                    self.on_step(False)
                elapsed = time.monotonic() - started
                own, self.blocking, self._nested = elapsed - self._nested, outer, nested + elapsed
                if own > BLOCKING_SECONDS and not may_block:
                    text = f"{extension.id} blocked the app for {own:.1f} s in {what}; slow work belongs in a thread."
                    self._runtime.bus.post(Notification(text, "warning", extension.id))


def _as_exception(error: BaseException) -> Exception:
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        return error
    what = f"called sys.exit({error.code!r})" if isinstance(error, SystemExit) else f"raised {type(error).__name__}"
    exited = Exited(str(error) if isinstance(error, Stuck) else f"it {what}")
    exited.__cause__ = error
    return exited
