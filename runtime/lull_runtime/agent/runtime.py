"""The parts of a running session, and the session that is current."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from lull_runtime.agent import compaction, navigation, summaries
from lull_runtime.agent.activity import Activity
from lull_runtime.agent.admissions import Admissions
from lull_runtime.agent.budget import Budget
from lull_runtime.agent.bus import Bus, HookError, Hooks, logger
from lull_runtime.agent.current_session import CurrentSession, SessionView
from lull_runtime.agent.driver import Driver
from lull_runtime.agent.idle import IdleHandle
from lull_runtime.agent.model_calls import side_request
from lull_runtime.agent.model_selection import Selection
from lull_runtime.agent.run import Run
from lull_runtime.agent.run_result import RunResult, result_of
from lull_runtime.agent.session_loop import SessionLoop
from lull_runtime.agent.user_shell import run_shell
from lull_runtime.agent.warm_up import groundwork
from lull_runtime.config.settings import Settings
from lull_runtime.errors import LullError, NoModelError
from lull_runtime.events import Level, Notice, Outcome, SessionGate, SessionReason, SessionStart
from lull_runtime.messages import Json, ShellMessage
from lull_runtime.models import Model, Request
from lull_runtime.providers.catalog import Catalog
from lull_runtime.storage import recovery
from lull_runtime.storage import session_list as listing
from lull_runtime.storage.entries import Entry
from lull_runtime.storage.history import History, estimate_text
from lull_runtime.storage.inbox import Inbox
from lull_runtime.storage.log import SessionLog
from lull_runtime.storage.redaction import Redactor
from lull_runtime.storage.store import Store
from lull_runtime.storage.totals import Totals
from lull_runtime.system import tasks
from lull_runtime.system.paths import Paths
from lull_runtime.tools.builtin import builtin_tools
from lull_runtime.tools.toolbox import Toolbox
from lull_runtime.tools.types import Workspace


@dataclass(frozen=True)
class ContextUsage:
    tokens: int  # the provider's last count, and an estimate of what was added since
    window: int  # 0 without a model

    @property
    def percent(self) -> float:
        return 100 * self.tokens / self.window if self.window else 0.0


async def _nothing() -> None:
    pass


class Runtime:
    def __init__(
        self,
        cwd: Path,
        paths: Paths,
        catalog: Catalog,
        redactor: Redactor,
        store: Store,
        log: SessionLog,
        budget: Budget,
        heartbeat: float | None = None,
    ) -> None:
        self.cwd, self.paths, self.catalog = cwd, paths, catalog
        self.redactor, self.store, self.budget = redactor, store, budget
        self.loop = self.home = SessionLoop()
        self.bus = Bus(self.home, lambda: self.driver.poke())
        self.driver: Driver = Driver(self, heartbeat)
        self.idle = self.driver.idle
        self._shells: set[asyncio.Task[ShellMessage]] = set()
        self.admissions = Admissions(self)
        self.selection = Selection(self)
        self.toolbox = Toolbox(builtin_tools())
        self.system: Sequence[str] = ()
        self.started = False
        self.error: str | None = None  # why the last run failed or was stopped
        self.on_leave: Callable[[], Awaitable[None]] = _nothing  # ends what belongs to the session being left
        self.on_enter: Callable[[], None] = lambda: None
        self.current = CurrentSession(log, lambda: Workspace(cwd, paths.output, redactor.lenient))
        self.session = SessionView(self.current)

    @property
    def settings(self) -> Settings:
        return self.catalog.settings

    @property
    def log(self) -> SessionLog:
        return self.current.log

    @property
    def inbox(self) -> Inbox:
        return self.current.inbox

    @property
    def history(self) -> History:
        return self.current.history

    @property
    def workspace(self) -> Workspace:
        return self.current.workspace

    @property
    def last_request(self) -> Request | None:
        return self.current.last_request

    def release(self, log: SessionLog) -> None:
        if log.writer:
            written = log.writer.exists
            try:
                log.writer.close()
            except LullError as error:
                self.report(error)
            if written:
                listing.save_summary(log, log.writer.path)

    async def announce_session(self, reason: SessionReason) -> None:
        log = self.log
        problems, log.problems = log.problems, []
        if reason in ("startup", "resume"):
            problems += recovery.recover(log)
            if log.header.get("cwd") not in (None, str(self.cwd)):
                problems.append(f"This session was started in {log.header['cwd']}; it goes on in {self.cwd}.")
        event = SessionStart(reason, log.id)
        self.bus.show(event)  # front ends draw the branch, and the notices below it
        self.bus.changed()
        for problem in problems:
            self.bus.notify(problem, "warning")
        self.on_enter()
        await self.bus.dispatch(event)

    async def passes(self, gate: SessionGate) -> bool:
        try:
            await self.bus.emit(gate)
        except HookError:
            return False
        return not gate._cancels

    def require_model(self) -> Model:
        if self.selection.model is None:
            raise NoModelError(self.selection.missing)
        return self.selection.model

    def overhead(self) -> int:
        """Tokens of the system prompt and the tools."""
        return sum(map(estimate_text, self.system)) + self.toolbox.tokens()

    def context_tokens(self) -> int:
        return self.history.tokens(self.overhead())

    def context_usage(self) -> ContextUsage:
        model = self.selection.model
        return ContextUsage(self.context_tokens(), model.context_window if model else 0)

    def totals(self) -> Totals:
        return self.current.totals()

    def describe(self, error: BaseException) -> str:
        if isinstance(error, LullError):
            return self.redactor.lenient(str(error))
        logger.error("unexpected error", exc_info=error)
        return self.redactor.lenient(f"unexpected {type(error).__name__}: {error} (details are in {self.paths.logs})")

    def report(self, error: BaseException) -> None:
        self.bus.notify(self.describe(error), "error")

    # Starting and stopping

    def start(self, parent: "Runtime | None" = None) -> None:
        """Start taking work from the inbox and the idle queue. An abort of `parent` aborts this runtime too."""
        self.driver.start(parent.driver if parent else None)

    async def stop(self, grace: float) -> None:
        """Abort all work and store what it had done. Work that ignores this is aborted again each `grace` seconds."""
        await self.driver.close(grace)

    async def close(self) -> None:
        """Close the session's file and end its processes. Call it after `stop` and the last event."""
        self.release(self.log)
        self.bus.close()

    def abort(self) -> None:
        """Stop the run, the running callback, handlers and child sessions, and park what is queued."""
        self.driver.abort()

    def abort_children(self) -> None:
        """Abort the child sessions, and nothing else."""
        for child in list(self.driver.children):
            child.abort()

    # Events

    def set_hooks(self, hooks: Hooks) -> None:
        """Attach the extensions' handlers."""
        self.bus.hooks = hooks

    def listen(self, listener: Callable[[Notice], object]) -> Callable[[], None]:
        """Call `listener` with each notice. Returns a function that stops that."""
        return self.bus.listen(listener)

    def watch(self, watcher: Callable[[], object]) -> Callable[[], None]:
        """Call `watcher` after any change of state. Returns a function that stops that."""
        return self.bus.watch(watcher)

    def changed(self) -> None:
        """Tell the watchers that some state has changed."""
        self.bus.changed()

    async def emit(self, event: Notice) -> None:
        """Show a notice to the listeners, and await its handlers."""
        await self.bus.emit(event)

    def post(self, event: Notice) -> None:
        """Show a notice to the listeners, and queue it for its handlers. Any thread may call it."""
        self.bus.post(event)

    def show(self, event: Notice) -> None:
        """Show a notice to the listeners only."""
        self.bus.show(event)

    def notify(self, text: str, level: Level = "info") -> None:
        """Tell the user something, in Lull's own name. Any thread may call it."""
        self.bus.notify(text, level)

    # Status and waiting

    def activities(self) -> list[Activity]:
        """Why idle callbacks cannot run now, the most specific reason first; empty if they can."""
        return self.driver.activities()

    @property
    def at_rest(self) -> bool:
        """Whether there is no work and no idle callback left."""
        return self.driver.at_rest

    @property
    def run(self) -> Run | None:
        """The run that is under way."""
        return self.driver.run

    @property
    def outcome(self) -> Outcome | None:
        """How the last run ended."""
        return self.driver.outcome

    @property
    def aborted(self) -> bool:
        """True from an abort until the next piece of work begins."""
        return self.driver.aborted

    async def wait_for_idle(self, turn: IdleHandle | None = None) -> None:
        """Wait until the session is at rest or, from the callback whose `turn` it is, until due work has settled."""
        if turn:
            await self.driver.let_work_through(turn)
        else:
            await self.driver.rest()

    async def wait_until_quiet(self) -> None:
        """Wait until no message or event is on its way. Only for code that runs inside a change of the session."""
        await self.driver.quiet()

    async def result_of(self, submission: Awaitable[object]) -> RunResult:
        """Await `submission`, and then all the runs and idle callbacks that it sets off."""
        return await result_of(self, submission)

    def waited_for(self, what: str, *, is_turn: bool = False) -> AbstractContextManager[None]:
        """Mark code that idleness waits for, so that it gets an error if it waits for idleness itself."""
        return tasks.waited_for(self.driver, what, is_turn=is_turn)

    def refuse_deadlock(self, action: str) -> None:
        """Raise `ReentrancyError` if the caller is inside `waited_for`."""
        tasks.refuse_deadlock(self.driver, action)

    # The stored session

    def view(self, check: Callable[[], None]) -> SessionView:
        """A view like `session` that calls `check` before each read."""
        return SessionView(self.current, check)

    def append(self, body: Json, *, happened: bool = False) -> Entry:
        """Store an entry at the leaf. One that records what has `happened` already is never refused."""
        (entry,) = self.log.append(body, happened=happened)
        return entry

    def state_record(self, extension: str, namespace: str) -> Json | None:
        """The last record of an extension's session state on the current branch."""
        return self.log.states.get((extension, namespace))

    def set_name(self, name: str | None) -> None:
        """Name the session, or remove its name."""
        self.log.set_name(name)
        self.bus.changed()

    def set_label(self, entry_id: str, label: str | None) -> None:
        """Label an entry, or remove its label."""
        self.log.set_label(entry_id, label)

    # Changes that the idle callback whose `turn` it is can ask for. Each returns False if a handler cancelled it.

    async def new_session(self, turn: IdleHandle) -> bool:
        """Go on in an empty session."""
        return await self.driver.change(turn, Activity("new_session"), partial(navigation.new_session, self))

    async def switch_session(self, turn: IdleHandle, id_or_path: str | Path) -> bool:
        """Go on in a stored session."""
        change = partial(navigation.switch_session, self, id_or_path)
        return await self.driver.change(turn, Activity("switching_session"), change)

    async def fork(self, turn: IdleHandle, entry_id: str | None = None, *, before: bool = False) -> bool:
        """Go on in a copy of the branch up to and including the entry (default: the leaf), or to just `before` it."""

        def change() -> Awaitable[bool]:
            last = entry_id or self.log.leaf_id
            return navigation.fork(self, self.log.get(last).parent_id if last and before else last)

        return await self.driver.change(turn, Activity("forking"), change)

    async def navigate_tree(self, turn: IdleHandle, entry_id: str | None, *, summarize: bool = False) -> bool:
        """Make the entry the leaf; `None` is the place before the first. `summarize` sums up the branch left."""
        change = partial(navigation.navigate_tree, self, entry_id, summarize)
        return await self.driver.change(turn, Activity("navigating"), change)

    async def compact(self, turn: IdleHandle, focus: str | None = None) -> bool:
        """Replace older history with a summary."""

        def change() -> Awaitable[bool]:
            return self.driver.abortable(compaction.compact(self, "manual", focus))

        return await self.driver.change(turn, Activity("compacting"), change)

    async def reload(self, turn: IdleHandle, reload: Callable[[], Awaitable[bool]]) -> bool:
        """Run the host's `reload` while nothing else happens in the session."""
        return await self.driver.change(turn, Activity("reloading"), reload)

    # Requests and commands

    def next_request(self) -> Request:
        """What the next request would hold, redacted, before `context` handlers."""
        messages = list(self.history.messages)
        request = Request(self.require_model(), self.system, messages, self.toolbox.specs(), self.selection.thinking)
        return self.redactor.request(request)

    def warm_up(self) -> Iterator[None]:
        """Fill the caches that the next request needs. Yields wherever it may be paused or dropped."""
        return groundwork(self)

    async def complete(self, prompt: str, *, history: bool = False) -> str:
        """Ask the model on the side, without tools. Only the usage is stored."""
        if history:
            room = self.require_model().context_window * 2 - len(prompt)  # characters
            messages = self.redactor.messages(self.history.messages)
            text = summaries.transcript(messages, room)
            text = text if len(text) <= room else summaries.ends(summaries.transcript(messages), max(room, 1_000))
            prompt = f"<conversation>\n{text}\n</conversation>\n\n{prompt}"
        return await side_request(
            self, "complete", "Do what the request asks, and answer with the result alone.", prompt
        )

    async def run_shell(self, command: str, *, private: bool) -> ShellMessage:
        """Run a `!command` and record it. An abort stops it; cancelling this call does not."""
        with self.driver.hold(Activity("starting_shell")):
            task = self.loop.spawn(run_shell(self, command, private=private))
            self._shells.add(task)
            task.add_done_callback(self._shells.discard)
            await asyncio.sleep(0)  # by then it holds the session itself
        return await asyncio.shield(task)
