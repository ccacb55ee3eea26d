"""Wires the parts of a running session together, and is all that code outside this package uses of them."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from lull_runtime.agent.activity import Activity
from lull_runtime.agent.admissions import Admissions
from lull_runtime.agent.budget import Budget
from lull_runtime.agent.bus import Bus, Hooks
from lull_runtime.agent.change_notes import ChangeNotes
from lull_runtime.agent.compaction import Compactor
from lull_runtime.agent.context_files import ContextFiles
from lull_runtime.agent.current_session import CurrentSession, SessionView
from lull_runtime.agent.direct_calls import call_directly
from lull_runtime.agent.driver import Driver
from lull_runtime.agent.error_reporter import ErrorReporter
from lull_runtime.agent.idle import IdleHandle, IdleQueue
from lull_runtime.agent.model_calls import ModelCalls
from lull_runtime.agent.model_context import ContextUsage as ContextUsage
from lull_runtime.agent.model_context import ModelContext
from lull_runtime.agent.model_selection import ModelSelection
from lull_runtime.agent.navigation import Navigator
from lull_runtime.agent.outside_edits import OutsideEdits
from lull_runtime.agent.run import Run
from lull_runtime.agent.run_result import RunResult, result_of
from lull_runtime.agent.session_facts import SessionFacts
from lull_runtime.agent.session_loop import SessionLoop
from lull_runtime.agent.streaming_reply import ReplyStreamer
from lull_runtime.agent.summaries import Summarizer, with_conversation
from lull_runtime.agent.tool_calls import ToolRunner
from lull_runtime.agent.user_shell import UserShell
from lull_runtime.agent.warm_up import WarmUp
from lull_runtime.agent.work import Work
from lull_runtime.config.settings import Settings
from lull_runtime.events import Level, Notice, Outcome, SessionReason
from lull_runtime.messages import Json, ShellMessage
from lull_runtime.models import Model, Request, ThinkingLevel
from lull_runtime.providers.catalog import Catalog
from lull_runtime.storage.entries import Entry
from lull_runtime.storage.inbox import InboxItem
from lull_runtime.storage.log import SessionLog
from lull_runtime.storage.redaction import Redactor
from lull_runtime.storage.store import Store
from lull_runtime.system import tasks
from lull_runtime.system.command_runner import CommandRunner
from lull_runtime.system.paths import Paths
from lull_runtime.tools.builtin import builtin_tools
from lull_runtime.tools.toolbox import Toolbox
from lull_runtime.tools.types import Tool, ToolResult, Workspace


async def _nothing() -> None:
    pass


class Runtime:
    """A running session without its extensions. It holds no logic, and no part of it knows this class.

    Besides its methods, the host uses these parts directly: `session` (a read-only view), `admissions` (messages),
    `idle` (callbacks), `selection` (the model), `toolbox`, `commands`, `context_files`, `facts`, `budget`
    and `loop`.
    """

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
        tools: Iterable[Tool] | None = None,
    ) -> None:
        self.cwd = cwd
        self.paths = paths
        self.catalog = catalog
        self.redactor = redactor
        self.store = store
        self.budget = budget
        self.commands = CommandRunner(cwd, paths.output, redactor.lenient, catalog.secrets)
        self.toolbox = Toolbox(builtin_tools() if tools is None else tools, self._model_id)

        # The host sets these three.
        self.started = False  # whether the extensions are loaded and the first model is chosen
        self.on_leave: Callable[[], Awaitable[None]] = _nothing  # ends what belongs to the session being left
        self.on_enter: Callable[[], None] = lambda: None  # called before the handlers of session_start

        loop = self.loop = SessionLoop()
        wake = asyncio.Event()
        bus = self._bus = Bus(loop, on_backlog_cleared=wake.set)
        work = self._work = Work(bus, wake)
        errors = self._errors = ErrorReporter(bus, redactor, paths.logs)
        current = self.current = CurrentSession(
            log, lambda: Workspace(cwd, paths.output, redactor.lenient, self.commands)
        )
        self.session = SessionView(current)
        self.idle = IdleQueue(loop, work)
        self.admissions = Admissions(
            loop=loop, bus=bus, work=work, current=current, budget=budget, is_busy=self._is_busy
        )
        self.selection = ModelSelection(bus=bus, current=current, catalog=catalog, is_started=lambda: self.started)
        self.facts = SessionFacts(cwd, current)
        self._notes = ChangeNotes(self.facts, OutsideEdits(cwd, current), self.admissions)
        self._context = ModelContext(
            bus=bus, current=current, selection=self.selection, toolbox=self.toolbox, facts=self.facts
        )
        self.context_files = ContextFiles(cwd, bus=bus, current=current, admissions=self.admissions)
        self._warm_up = WarmUp(current, self.selection, catalog, self.context_files)
        self._shell = UserShell(loop=loop, bus=bus, work=work, current=current, admissions=self.admissions)
        self._calls = ModelCalls(
            bus=bus,
            current=current,
            catalog=catalog,
            selection=self.selection,
            redactor=redactor,
            budget=budget,
            errors=errors,
        )
        summarizer = Summarizer(
            calls=self._calls, selection=self.selection, admissions=self.admissions, redactor=redactor
        )
        self._compactor = Compactor(
            bus=bus,
            work=work,
            current=current,
            context=self._context,
            selection=self.selection,
            summarizer=summarizer,
            settings=lambda: catalog.settings,
        )
        self._navigator = Navigator(
            bus=bus,
            work=work,
            current=current,
            store=store,
            admissions=self.admissions,
            selection=self.selection,
            summarizer=summarizer,
            errors=errors,
            before_leaving=self._before_leaving,
            after_entering=lambda: self.on_enter(),
        )
        self._driver = Driver(
            loop=loop,
            bus=bus,
            work=work,
            current=current,
            admissions=self.admissions,
            idle=self.idle,
            budget=budget,
            errors=errors,
            new_run=self._new_run,
            heartbeat=heartbeat,
        )

    def _model_id(self) -> str:
        model = self.selection.model
        return model.id if model else ""

    def _new_run(self, start: InboxItem) -> Run:
        bus = self._bus
        work = self._work
        current = self.current
        return Run(
            start,
            # Chosen now: what the handlers of this run's start send for the next run is not for this one.
            current.inbox.batch_for(start),
            log=current.log,
            bus=bus,
            work=work,
            admissions=self.admissions,
            budget=self.budget,
            selection=self.selection,
            context=self._context,
            context_files=self.context_files,
            notes=self._notes,
            warm_up=self._warm_up,
            compactor=self._compactor,
            replies=ReplyStreamer(
                bus=bus, work=work, current=current, calls=self._calls, redactor=self.redactor, errors=self._errors
            ),
            tools=ToolRunner(bus=bus, work=work, current=current, toolbox=self.toolbox),
            errors=self._errors,
        )

    def _is_busy(self) -> bool:
        return self._driver.run is not None or self._driver.run_is_due

    async def _before_leaving(self) -> None:
        await self.on_leave()
        await self._driver.wait_until_quiet()

    @property
    def settings(self) -> Settings:
        """The settings as they are now."""
        return self.catalog.settings

    @property
    def workspace(self) -> Workspace:
        """What the tools of the current session share."""
        return self.current.workspace

    # Starting and stopping

    def start(self, parent: "Runtime | None" = None) -> None:
        """Start taking work from the inbox and the idle queue. An abort of `parent` aborts this runtime too."""
        self._driver.start(parent._driver if parent else None)

    async def stop(self, grace: float) -> None:
        """Abort all work and store what it had done. Work that ignores this is aborted again each `grace` seconds."""
        await self._driver.close(grace)

    async def close(self) -> None:
        """Close the session's file and end its processes. Call it after `stop` and the last event."""
        self._navigator.close_log(self.current.log)
        self._bus.close()
        await self.commands.close()

    def abort(self) -> None:
        """Stop the run, the running callback, handlers and child sessions, and park what is queued."""
        self._driver.abort()

    # Events

    def set_hooks(self, hooks: Hooks) -> None:
        """Attach the extensions' handlers."""
        self._bus.hooks = hooks

    def listen(self, listener: Callable[[Notice], object]) -> Callable[[], None]:
        """Call `listener` with each notice. Returns a function that stops that."""
        return self._bus.listen(listener)

    def watch(self, watcher: Callable[[], object]) -> Callable[[], None]:
        """Call `watcher` after any change of state. Returns a function that stops that."""
        return self._bus.watch(watcher)

    def changed(self) -> None:
        """Tell the watchers that some state has changed."""
        self._bus.changed()

    async def emit(self, event: Notice) -> None:
        """Show a notice to the listeners, and await its handlers."""
        await self._bus.emit(event)

    def post(self, event: Notice) -> None:
        """Show a notice to the listeners, and queue it for its handlers. Any thread may call it."""
        self._bus.post(event)

    def show(self, event: Notice) -> None:
        """Show a notice to the listeners only."""
        self._bus.show(event)

    def notify(self, text: str, level: Level = "info") -> None:
        """Tell the user something, in Lull's own name. Any thread may call it."""
        self._bus.notify(text, level)

    def describe(self, error: BaseException) -> str:
        """One redacted line for an error. The traceback of an unexpected one goes to the log."""
        return self._errors.describe(error)

    def report(self, error: BaseException) -> None:
        """Show that line to the user."""
        self._errors.report(error)

    async def announce_session(self, reason: SessionReason) -> None:
        """Fire `session_start`, and show the problems that were found in the session's file."""
        await self._navigator.announce_session(reason)

    # Status and waiting

    def activities(self) -> list[Activity]:
        """Why idle callbacks cannot run now, the most specific reason first; empty if they can."""
        activities = self._driver.activities()
        hooks = self._bus.hooks
        # Extension code is named only while the session waits for it: during a job, or while it starts.
        if hooks and (activities or not self.started):
            return [*hooks.running(), *activities]
        return activities

    @property
    def at_rest(self) -> bool:
        """Whether there is no work and no idle callback left."""
        return not (self.idle.running or self.idle.waiting or self.activities())

    @property
    def run(self) -> Run | None:
        """The run that is under way."""
        return self._driver.run

    @property
    def outcome(self) -> Outcome | None:
        """How the last run ended."""
        return self._driver.outcome

    def fail(self, why: str) -> None:
        """Turn the outcome of the last run into an error, and tell the user."""
        self._driver.outcome = "error"
        self._driver.error = why
        self._driver.declared_failures.append(why)
        self._bus.notify(why, "error")

    @property
    def aborted(self) -> bool:
        """True from an abort until the next piece of work begins."""
        return self._driver.aborted

    async def wait_for_idle(self, turn: IdleHandle | None = None) -> None:
        """Wait until the session is at rest or, from the callback whose `turn` it is, until due work has settled."""
        if turn:
            await self._driver.let_work_through(turn)
        else:
            await self._driver.wait_for_rest()

    async def wait_until_quiet(self) -> None:
        """Wait until no message or event is on its way. Only for code that runs inside a change of the session."""
        await self._driver.wait_until_quiet()

    async def result_of(self, submission: Awaitable[object]) -> RunResult:
        """Await `submission`, and then all the runs and idle callbacks that it sets off."""
        return await result_of(self._bus, self._driver, submission)

    def waited_for(self, what: str, *, is_turn: bool = False) -> AbstractContextManager[None]:
        """Mark code that idleness waits for, so that it gets an error if it waits for idleness itself."""
        return tasks.waited_for(self._work, what, is_turn=is_turn)

    def refuse_deadlock(self, action: str) -> None:
        """Raise `ReentrancyError` if the caller is inside `waited_for`."""
        tasks.refuse_deadlock(self._work, action)

    # The stored session

    def view(self, check: Callable[[], None]) -> SessionView:
        """A view like `session` that calls `check` before each read."""
        return SessionView(self.current, check)

    def append(self, body: Json, *, happened: bool = False) -> Entry:
        """Store an entry at the leaf. One that records what has `happened` already is never refused."""
        (entry,) = self.current.log.append(body, happened=happened)
        return entry

    def state_record(self, extension: str, namespace: str) -> Json | None:
        """The last record of an extension's session state on the current branch."""
        return self.current.log.states.get((extension, namespace))

    def set_name(self, name: str | None) -> None:
        """Name the session, or remove its name."""
        self.current.log.set_name(name)
        self._bus.changed()

    def set_label(self, entry_id: str, label: str | None) -> None:
        """Label an entry, or remove its label."""
        self.current.log.set_label(entry_id, label)

    # Changes that the idle callback whose `turn` it is can ask for. Each returns False if a handler cancelled it.

    async def new_session(self, turn: IdleHandle) -> bool:
        """Go on in an empty session."""
        return await self._driver.change(turn, Activity("new_session"), self._navigator.new_session)

    async def switch_session(self, turn: IdleHandle, id_or_path: str | Path) -> bool:
        """Go on in a stored session."""
        change = partial(self._navigator.switch_session, id_or_path)
        return await self._driver.change(turn, Activity("switching_session"), change)

    async def fork(self, turn: IdleHandle, entry_id: str | None = None, *, before: bool = False) -> bool:
        """Go on in a copy of the branch up to and including the entry (default: the leaf), or to just `before` it."""
        change = partial(self._navigator.fork, entry_id, before=before)
        return await self._driver.change(turn, Activity("forking"), change)

    async def navigate_tree(self, turn: IdleHandle, entry_id: str | None, *, summarize: bool = False) -> bool:
        """Make the entry the leaf; `None` is the place before the first. `summarize` sums up the branch left."""
        change = partial(self._navigator.navigate_tree, entry_id, summarize=summarize)
        return await self._driver.change(turn, Activity("navigating"), change)

    async def compact(self, turn: IdleHandle, focus: str | None = None) -> bool:
        """Replace older history with a summary."""

        def change() -> Awaitable[bool]:
            return self._work.abortable(self._compactor.compact("manual", focus))

        return await self._driver.change(turn, Activity("compacting"), change)

    async def reload(self, turn: IdleHandle, reload: Callable[[], Awaitable[bool]]) -> bool:
        """Run the host's `reload` while nothing else happens in the session."""
        return await self._driver.change(turn, Activity("reloading"), reload)

    # Requests and commands

    @property
    def system(self) -> Sequence[str]:
        """The parts of the system prompt. Reading it adds the session's facts to the parts that were set."""
        return self._context.system

    @system.setter
    def system(self, parts: Sequence[str]) -> None:
        self._context.prompt = parts

    def system_in(self, folder: Path) -> Sequence[str]:
        """The parts of the system prompt for a child that works in `folder`."""
        return self._context.system_in(folder)

    def require_model(self) -> Model:
        """The model. Raises `NoModelError` if there is none."""
        return self.selection.require_model()

    def context_usage(self) -> ContextUsage:
        """How full the model's context window is."""
        return self._context.usage()

    def next_request(self) -> Request:
        """What the next request would hold, before redaction and `context` handlers."""
        return self._context.preview()

    @property
    def last_request(self) -> Request | None:
        """What the model was last sent in this session by this process, before redaction."""
        return self.current.last_request

    def warm_up(self) -> Iterator[None]:
        """Fill the caches that the next request needs. Yields wherever it may be paused or dropped."""
        return self._warm_up.steps()

    async def complete(
        self,
        prompt: str,
        *,
        history: bool = False,
        model: str | None = None,
        system: str | None = None,
        thinking: ThinkingLevel = "off",
    ) -> str:
        """Ask the model on the side, without tools. Only the usage is stored."""
        asked = await self.catalog.resolve(model) if model else self.require_model()
        if history:
            messages = list(self.redactor.messages(self.current.history.messages))
            prompt = with_conversation(prompt, messages, asked.context_window)
        if system is None:
            system = "Do what the request asks, and answer with the result alone."
        return await self._calls.side_request("complete", system, prompt, model=asked, thinking=thinking)

    async def call_tool(self, tool: Tool, args: Json, progress: Callable[[str], None]) -> ToolResult:
        """Run a tool for an extension, through the gates and filters. Nothing is stored."""
        return await call_directly(self._bus, tool, args, self.workspace, progress)

    async def run_shell(self, command: str, *, private: bool) -> ShellMessage:
        """Run a `!command` and record it. An abort stops it; cancelling this call does not."""
        return await self._shell.run(command, private=private)
