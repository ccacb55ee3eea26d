"""What handlers, tools, commands and idle callbacks are given."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from lull_extensions.extension import Extension
from lull_extensions.threads import on_loop
from lull_extensions.ui import UI
from lull_runtime.agent import compaction, summaries
from lull_runtime.agent import navigation as changes
from lull_runtime.agent.idle import IdleHandle
from lull_runtime.agent.model_calls import side_request
from lull_runtime.agent.runtime import ContextUsage, Runtime
from lull_runtime.errors import LullError, NotPermittedError, StaleContextError
from lull_runtime.events import Outcome
from lull_runtime.models import Model, ThinkingLevel
from lull_runtime.storage.entries import Entry
from lull_runtime.storage.log import is_bookkeeping
from lull_runtime.storage.totals import Totals
from lull_runtime.system import tasks
from lull_runtime.system.paths import project_root
from lull_runtime.tools.types import ToolUse

if TYPE_CHECKING:
    from lull_extensions.children import ChildSession
    from lull_extensions.host import Host

T = TypeVar("T")


@dataclass(frozen=True)
class RunInfo:
    id: str
    step: int
    data: dict[Any, Any]  # private to the extension, and gone when the run ends


class SessionView:
    """The current session, read-only."""

    def __init__(self, runtime: Runtime, check: Callable[[], None] = lambda: None) -> None:
        self.__runtime = runtime
        self._check = check

    @property
    def _runtime(self) -> Runtime:
        self._check()
        return self.__runtime

    @property
    def id(self) -> str:
        return self._runtime.log.id

    @property
    def path(self) -> Path | None:
        """Its file, which exists from the first entry on; `None` for a session kept in memory."""
        return self._runtime.log.path

    @property
    def name(self) -> str | None:
        return self._runtime.log.name

    @property
    def leaf_id(self) -> str | None:
        return self._runtime.log.leaf_id

    @property
    def labels(self) -> dict[str, str]:
        """By entry id."""
        return dict(self._runtime.log.labels)

    def entry(self, entry_id: str) -> Entry:
        """Raises `NotFoundError`."""
        return self._runtime.log.get(entry_id)

    def entries(self) -> list[Entry]:
        """Of every branch, in the order in which they were added."""
        return [entry for entry in self._runtime.log.entries if entry.type != "custom" or not is_bookkeeping(entry)]

    def branch(self, entry_id: str | None = None) -> list[Entry]:
        """From the root to the leaf, or to `entry_id`."""
        log = self._runtime.log
        path = log.branch if entry_id is None else log.path_to(entry_id)
        return [entry for entry in path if entry.type != "custom" or not is_bookkeeping(entry)]

    def totals(self) -> Totals:
        """Tokens and cost so far, on every branch."""
        return self._runtime.totals()


class Context:
    def __init__(self, host: "Host", extension: Extension, use: ToolUse | None = None) -> None:
        self._host = host
        self._extension = extension
        self._use = use

    def _check(self) -> None:
        self._extension.check()

    @property
    def _runtime(self) -> Runtime:
        self._check()
        return self._host.runtime

    @property
    def cwd(self) -> Path:
        return self._runtime.cwd

    @property
    def project_root(self) -> Path:
        """The root of the repository that holds `cwd`, or `cwd` outside one."""
        return project_root(self.cwd)

    @property
    def project_trusted(self) -> bool:
        """Whether the user trusts the project. Until then, none of its files may configure anything."""
        self._check()
        return self._host.lifecycle.trusted

    @property
    def work_root(self) -> Path:
        """The folder that the agent works on: `project_root`, or just `cwd` if that is the user's whole home."""
        root = project_root(self.cwd)
        return self.cwd if Path(os.path.realpath(os.path.expanduser("~"))).is_relative_to(root) else root

    @property
    def model(self) -> Model | None:
        return self._runtime.selection.model

    @property
    def thinking(self) -> ThinkingLevel:
        return self._runtime.selection.thinking

    @property
    def has_ui(self) -> bool:
        """Whether there is someone to answer a dialog."""
        self._check()
        return self._host.dialogs.available

    @property
    def is_idle(self) -> bool:
        return not self._runtime.driver.reasons()

    @property
    def run(self) -> RunInfo | None:
        """`None` between runs."""
        run = self._runtime.driver.run
        return RunInfo(run.id, run.step, run.data.setdefault(self._extension.id, {})) if run else None

    @property
    def session(self) -> SessionView:
        return SessionView(self._runtime, self._check)

    @property
    def ui(self) -> UI:
        self._check()
        return UI(self._host, self._extension, self._check)

    @property
    def call_id(self) -> str | None:
        """Of the call, in a tool."""
        return self._use.call_id if self._use else None

    def progress(self, text: str) -> None:
        """Add a line to the live output of the call."""
        if self._use is None:
            raise LullError("progress() is for tools; elsewhere use ctx.ui.set_status")
        self._runtime.home.soon(self._use.progress, str(text).removesuffix("\n") + "\n")

    def abort(self) -> None:
        """Stop the current work, as Esc does."""
        self._runtime.home.soon(self._runtime.driver.abort)

    def context_usage(self) -> ContextUsage:
        return self._runtime.context_usage()

    @on_loop
    async def complete(self, prompt: str, history: bool = False) -> str:
        """Ask the model on the side, without tools. Only the cost is stored."""
        runtime = self._runtime
        if history:
            room = runtime.require_model().context_window * 2 - len(prompt)  # characters
            messages = runtime.redactor.messages(runtime.history.messages)
            text = summaries.transcript(messages, room)
            text = text if len(text) <= room else summaries.ends(summaries.transcript(messages), max(room, 1_000))
            prompt = f"<conversation>\n{text}\n</conversation>\n\n{prompt}"
        return await side_request(
            runtime, "complete", "Do what the request asks, and answer with the result alone.", prompt
        )

    def child_session(
        self,
        *,
        instructions: str | None = None,
        tools: Iterable[str] | None = None,
        model: str | None = None,
        max_steps: int | None = None,
    ) -> AbstractAsyncContextManager["ChildSession"]:
        """A session with a context of its own, under this one's policies, gates, filters, dialogs, budget and abort."""
        from lull_extensions.children import open_child

        self._check()
        return open_child(self._host, self._extension, instructions, tools, model, max_steps)


class IdleContext(Context):
    """Valid until its callback returns. Each change returns `False` if a handler cancelled it."""

    def __init__(self, host: "Host", extension: Extension, turn: IdleHandle | None) -> None:
        super().__init__(host, extension)
        self._turn = turn

    def _check(self) -> None:
        super()._check()
        if self._turn and self._turn.state != "running":
            raise StaleContextError(f"{self._turn.label} has returned, so its context is spent; use pi.run_when_idle")

    async def _in_turn(self, work: Callable[[IdleHandle], Awaitable[T]], *, last: bool = False) -> T:
        self._check()
        assert self._turn is not None
        return await work(self._turn)

    async def _change(self, doing: str, change: Callable[[], Awaitable[T]], *, last: bool = False) -> T:
        driver = self._runtime.driver
        return await self._in_turn(lambda turn: driver.change(turn, doing, change), last=last)

    @property
    def outcome(self) -> Outcome | None:
        """Of the last run."""
        return self._runtime.driver.outcome

    async def new_session(self) -> bool:
        return await self._change("starting a new session", partial(changes.new_session, self._runtime))

    async def switch_session(self, id_or_path: str | os.PathLike[str]) -> bool:
        change = partial(changes.switch_session, self._runtime, os.fspath(id_or_path))
        return await self._change("opening a session", change)

    async def fork(self, entry_id: str | None = None, *, before: bool = False) -> bool:
        """Go on in a copy of the branch up to and including the entry (default: the leaf), or to just `before` it."""
        runtime = self._runtime

        def change() -> Awaitable[bool]:
            last = entry_id or runtime.log.leaf_id
            return changes.fork(runtime, runtime.log.get(last).parent_id if last and before else last)

        return await self._change("forking the session", change)

    async def navigate_tree(self, entry_id: str | None, *, summarize: bool = False) -> bool:
        """Make the entry the leaf; `None` is the place before the first. `summarize` sums up the branch left."""
        return await self._change(
            "moving in the tree", partial(changes.navigate_tree, self._runtime, entry_id, summarize)
        )

    async def compact(self, focus: str | None = None) -> bool:
        runtime = self._runtime
        return await self._change(
            "compacting", lambda: runtime.driver.abortable(compaction.compact(runtime, "manual", focus))
        )

    async def reload(self, continue_with: str | None = None) -> bool:
        """Load extensions, settings and instructions afresh. This context and its `pi` are stale afterwards."""
        change = partial(self._host.lifecycle.reload, continue_with, self._extension)
        return await self._change("reloading", change, last=True)

    async def wait_for_idle(self) -> None:
        """Let the work that is due run, and return when it has settled."""
        await self._in_turn(self._runtime.driver.let_work_through)


class CommandContext(IdleContext):
    """Has the methods of `IdleContext`. Each waits its turn in the idle queue, unless the command was queued."""

    def __init__(self, host: "Host", extension: Extension, name: str, turn: IdleHandle | None) -> None:
        super().__init__(host, extension, turn)
        self._name = name
        self._returned = False
        self._queued: list[IdleHandle] = []

    def _check(self) -> None:
        self._extension.check()  # a task that the command started may still use its dialogs

    def require_scope(self, scope: str, action: str) -> None:
        """For one use of a command that needs more than its others. Raises `LullError` if the client lacks it."""
        try:
            self._host.commands.require([scope], action)
        except NotPermittedError as error:
            raise LullError(str(error)) from None  # the user's mistake, not the extension's

    async def when_idle(self, callback: Callable[[IdleContext], Awaitable[T]]) -> T:
        """Run `callback` in one turn of the idle queue, for steps between which nothing else may happen."""

        async def work(turn: IdleHandle) -> T:
            context = IdleContext(self._host, self._extension, turn)
            return await self._host.caller.inline(self._extension, self._name, callback, context)  # type: ignore[no-any-return]

        return await self._in_turn(work)

    async def _in_turn(self, work: Callable[[IdleHandle], Awaitable[T]], *, last: bool = False) -> T:
        driver = self._runtime.driver
        if self._returned:
            raise StaleContextError(f"{self._name} has returned, so its context is spent; use pi.run_when_idle")
        if self._turn:
            return await work(self._turn)
        tasks.refuse_deadlock(driver, f"a change by {self._name}")

        async def take_turn(turn: IdleHandle) -> T:
            with tasks.waited_for(driver, self._name, is_turn=True):
                return await work(turn)

        self._queued.append(
            handle := driver.idle.add(take_turn, self._name, self._host.name_of(self._extension), last=last)
        )
        try:
            return await handle.result()  # type: ignore[no-any-return]
        except LullError:
            if handle.state == "cancelled":
                raise asyncio.CancelledError from None
            raise
        finally:
            handle.cancel()
            self._queued.remove(handle)
