"""`Session`: what every front end, and every program that embeds Lull, drives."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Literal, cast

from lull_extensions.api import ExtensionAPI, is_message
from lull_extensions.calling import HANDLER_GRACE, STOP_GRACE
from lull_extensions.commands import Command, Completer, Receipt, make_command, parse
from lull_extensions.context import CommandContext
from lull_extensions.extension import ExtensionInfo, Function
from lull_extensions.function_tools import ToolInfo, describe_tools
from lull_extensions.lifecycle import Lifecycle
from lull_extensions.load_results import LoadFailure
from lull_extensions.resource_folders import paths_of_kind
from lull_extensions.shown import ShownByExtensions
from lull_extensions.subscriptions import Subscription
from lull_extensions.supervisor import Supervisor
from lull_runtime.agent.activity import Activity
from lull_runtime.agent.context_files import LoadedFile
from lull_runtime.agent.current_session import SessionView
from lull_runtime.agent.idle import IdleHandle
from lull_runtime.agent.run_result import RunResult
from lull_runtime.agent.runtime import ContextUsage
from lull_runtime.config.settings import Settings
from lull_runtime.errors import AdmissionError, NotFoundError, SetupError
from lull_runtime.events import Cleanup, DeliverAs, Level, Notice, Outcome, PendingMessage
from lull_runtime.messages import Image
from lull_runtime.models import Model, Request, ThinkingLevel
from lull_runtime.storage.live_sessions import live_sessions
from lull_runtime.storage.session_list import SessionInfo, list_sessions, with_running
from lull_runtime.storage.store import Store
from lull_runtime.storage.voided import without_void_state
from lull_runtime.system import tasks
from lull_runtime.system.pacing import in_slices
from lull_runtime.system.paths import copies_in_worktrees

EXIT_SECONDS = 5.0  # for the handlers of session_shutdown and cleanup


class Session(SessionView, ShownByExtensions):
    """A runtime with its extensions attached. It always addresses the current session, across forks and reloads.

    Attributes:
        cwd: The folder that the agent works in.
        paths: Where Lull keeps settings, sessions and logs.
        catalog: The providers and models that can be used.
        words: Those of the `arguments` that are not flags, once the session has started.
    """

    def __init__(self, lifecycle: Lifecycle) -> None:
        runtime = lifecycle.host.runtime
        SessionView.__init__(self, runtime.current)
        ShownByExtensions.__init__(self, lifecycle.host)
        self._lifecycle = lifecycle
        self._runtime = runtime
        self._closing: asyncio.Task[None] | None = None
        self.cwd = runtime.cwd
        self.paths = runtime.paths
        self.catalog = runtime.catalog
        self.words: list[str] = []

    # Starting and closing

    async def start(self) -> None:
        """Load the extensions and choose the model. Raises `SetupError`; `model` stays `None` if there is no key."""
        runtime = self._runtime
        options = self._host.options
        await self._lifecycle.load()
        if options.strict and self.load_failures():
            raise SetupError("\n".join(self.load_errors()))
        self.words = self._host.flags.words()
        runtime.toolbox.allow(options.tools)
        await runtime.selection.start(options.model, options.thinking, asked=bool(options.model or options.base_url))
        runtime.started = True
        await runtime.announce_session("startup")
        try:  # only now, as session_start handlers add tools too
            runtime.toolbox.require(name for name in options.tools or () if "*" not in name)
        except NotFoundError as error:
            raise SetupError(f"--tools: {error}") from None
        self._lifecycle.announce_problems()
        runtime.start()

    async def close(self) -> None:
        """Stop all work, store what it had done, and unload the extensions. Cancelling the call does not stop that."""
        if self._closing is None:
            self._closing = self._runtime.loop.spawn(self._close())
        await asyncio.shield(self._closing)

    # Input

    async def submit(
        self,
        text: str,
        *,
        images: Sequence[Image] = (),
        deliver_as: DeliverAs = "steer",
        literal: bool = False,
        key: str | None = None,
    ) -> Receipt:
        """Take what the user typed: a prompt, a `/command` or a `!command`; with `literal`, always a prompt.

        Returns once a prompt is on disk, or a command has ended. Raises `LullError` if nothing was taken.
        A prompt is stored under `key`, which must be new, so that the caller can look for it after a crash.
        """
        await self._registry.ready.wait()
        if self._closing:
            raise AdmissionError("the session is closed")
        line = None if literal else parse(text)
        command = self._host.commands.find(line.name) if line else None
        if line and command:
            if images:
                raise AdmissionError(f"/{command.name} takes no images; send them with a prompt")
            self._runtime.budget.steps = 0
            return await self._host.commands.run_now(command, line.args)
        if not literal and text.startswith("!"):
            shell_command = text.removeprefix("!").removeprefix("!").strip()
            if shell_command:
                return await self._run_shell(shell_command, private=text.startswith("!!"))
        self.require_scope("write", "sending a prompt")
        self._runtime.require_model()
        admission = await self._runtime.admissions.typed(text, images, deliver_as, key)
        return Receipt(message_id=admission.id if admission.enqueued else None)

    async def prompt(self, text: str, *, images: Sequence[Image] = (), literal: bool = False) -> RunResult:
        """Submit, and wait until the runs and idle callbacks that follow have all ended."""
        receipt = Receipt()

        async def submit() -> None:
            nonlocal receipt
            receipt = await self.submit(text, images=images, deliver_as="follow_up", literal=literal)

        self._runtime.refuse_deadlock("prompt()")
        result = await self._runtime.result_of(submit())
        answer = result.text or receipt.text or ""
        if receipt.error:
            return RunResult(answer, "error", receipt.error)
        return RunResult(answer, result.outcome, result.error)

    async def finish_background_work(self, result: RunResult) -> RunResult:
        """After a prompt that gave `result`, wait for background subagents and the runs that their reports start.

        Returns the last answer. A failure stays the outcome, whatever a later run does.
        """
        background_work = self._host.binding.background_work
        while background_work and result.outcome != "aborted":
            later = await self._runtime.result_of(asyncio.wait(background_work))
            if later.outcome != "done":
                result = later
            elif later.text:
                result = RunResult(later.text, result.outcome, result.error)
        return result

    def abort(self) -> None:
        """Do what Esc does: stop the run, the running callback, handlers and commands, and park what is queued."""
        self._host.commands.cancel()
        self._runtime.abort()

    def pending_messages(self) -> list[PendingMessage]:
        """The messages that wait in the inbox, whoever sent them. The user's have `route` None."""
        return [item.describe() for item in self._runtime.admissions.pending(is_message)]

    def cancel_message(self, key: str, reason: Literal["cancelled", "returned"] = "cancelled") -> bool:
        """Withdraw a pending message; use "returned" once its text is safe in the editor. False if it is gone."""
        items = self._runtime.admissions.pending(lambda item: item.key == key)
        self._runtime.admissions.remove(items, reason)
        return bool(items)

    # Events and status

    def listen(self, listener: Callable[[Notice], object]) -> Callable[[], None]:
        """Call `listener` with each notice, as it happens. It must be quick. Returns a function that stops that.

        After `session_start` and `session_tree`, read `branch()` again.
        """
        return self._runtime.listen(listener)

    def subscribe(self, *names: str) -> Subscription:
        """An async iterator over the notices of those names, or over all. It ends when the session is closed."""
        return Subscription(self._runtime, names, self._registry.core.on_unload)

    def watch(self, watcher: Callable[[], object]) -> Callable[[], None]:
        """Call `watcher`, at most once per turn of the loop, when any state of this object may have changed."""
        return self._runtime.watch(watcher)

    def notify(self, text: str, level: Level = "info") -> None:
        """Announce a notification in Lull's own name."""
        self._runtime.notify(text, level)

    def activities(self) -> list[Activity]:
        """Why the session is not at rest, as data, the most specific reason first; empty if it is."""
        return self._host.activities()

    def status(self) -> list[str]:
        """The `activities()` in words, for display."""
        return [activity.text for activity in self.activities()]

    @property
    def is_idle(self) -> bool:
        """Whether there is no work and no idle callback left."""
        return self._runtime.at_rest

    @property
    def has_background_work(self) -> bool:
        """Whether a job or a heartbeat is scheduled, or a command or a subagent is running, even while idle."""
        if self._host.binding.background_work:
            return True
        return self._host.jobs.any_due or bool(self._host.options.heartbeat) or self._runtime.workspace.runner.is_busy

    @property
    def has_working_subagents(self) -> bool:
        """Whether a child session is open, even while this one is idle."""
        return bool(self._host.binding.open_children)

    @property
    def is_running(self) -> bool:
        """Whether a run is under way."""
        return self._runtime.run is not None

    @property
    def outcome(self) -> Outcome | None:
        """How the last run ended; `None` before the first."""
        return self._runtime.outcome

    async def wait_for_idle(self) -> None:
        """Wait until no work and no idle callback is left."""
        await self._runtime.wait_for_idle()

    def waiting_callbacks(self) -> list[IdleHandle]:
        """The idle callbacks that wait for their turn. Each has `name`, `extension` and `cancel()`."""
        return list(self._runtime.idle.waiting)

    # The model

    @property
    def model(self) -> Model | None:
        """The model of the next request; `None` until one is chosen."""
        return self._runtime.selection.model

    @property
    def thinking(self) -> ThinkingLevel:
        """How much the model is asked to think."""
        return self._runtime.selection.thinking

    def require_model(self) -> Model:
        """The model of the next request. Raises `SetupError`, which says how to get one, if there is none."""
        return self._runtime.require_model()

    async def set_model(self, model: str | Model) -> None:
        """Use a model, or "[provider/]id", from the next request on. Raises `LullError`."""
        if isinstance(model, str):
            model = await self.catalog.resolve(model)
        self._runtime.selection.choose(model)

    def set_thinking(self, level: str) -> None:
        """Use another thinking level from the next request on. Raises `LullError`."""
        self._runtime.selection.choose(thinking=cast(ThinkingLevel, level))

    def context_usage(self) -> ContextUsage:
        """How full the model's window is."""
        return self._runtime.context_usage()

    async def warm_up(self, between: Callable[[], object] = tuple) -> None:
        """Get the next request ready while a prompt is being written. Keys go first, and it may be cancelled."""
        await asyncio.to_thread(self.catalog.warm_up)
        await in_slices(self._runtime.warm_up(), between)

    def model_context(self) -> Request:
        """What the next request would hold, before `context` handlers."""
        return self._runtime.redactor.request(self._runtime.next_request())

    async def next_and_last_request(self) -> tuple[Request, Request | None]:
        """What `model_context` and `last_request` give, without holding up the keys in a long session."""
        await self.warm_up()
        redact = self._runtime.redactor.request_in_slices
        last_request = self._runtime.last_request
        next_request = await redact(self._runtime.next_request())
        return next_request, await redact(last_request) if last_request else None

    @property
    def last_request(self) -> Request | None:
        """What the model was last sent in this session by this process."""
        request = self._runtime.last_request
        return self._runtime.redactor.request(request) if request else None

    # Stored sessions

    def set_name(self, name: str | None) -> None:
        """Name the session in listings; `None` removes the name."""
        self._runtime.set_name(name)

    def set_label(self, entry_id: str, label: str | None) -> None:
        """Mark an entry in the tree; `None` removes the mark."""
        self._runtime.set_label(entry_id, label)

    async def list_sessions(self, *, everywhere: bool = False, worktrees: bool = False) -> list[SessionInfo]:
        """This project's sessions, with those of its `worktrees` if asked, or all; the last changed first."""
        stored = await asyncio.to_thread(list_sessions, self._runtime.store, everywhere=everywhere)
        if worktrees and not everywhere:
            for folder in copies_in_worktrees(self.cwd, self.paths.data):
                stored += await asyncio.to_thread(list_sessions, Store(self.paths.sessions, folder))
            stored.sort(key=lambda session: session.modified, reverse=True)
        return with_running(without_void_state(stored, self.paths), live_sessions(self.paths.live))

    async def delete_session(self, id_or_path: str | Path) -> None:
        """Delete a session that is not open. Raises `LullError`."""
        path = self._runtime.store.find(id_or_path)
        if path == self.path:
            raise SetupError("that is the current session; start a new one first, with /new")
        deleted_id = self._runtime.store.delete(path)
        self._runtime.post(Cleanup("delete", deleted_id))

    # Commands

    def commands(self) -> list[Command]:
        """Every slash command, sorted by name."""
        return self._host.commands.listed()

    def register_command(
        self,
        name: str,
        handler: Function,
        description: str = "",
        required_scopes: Iterable[str] = (),
        complete: Completer | None = None,
    ) -> Command | None:
        """Add a front end's own command, as `handler(args, ctx)`. Returns the built-in one that it replaces."""
        command = make_command(self._registry.core, name, handler, description, required_scopes, complete)
        built_in = self._host.commands.built_in
        replaced = built_in.get(command.name)
        built_in[command.name] = command
        return replaced

    async def completions(self, command: str, prefix: str) -> list[str]:
        """Arguments that the command offers. They are not filtered by `prefix` unless the command does that."""
        return await self._host.commands.completions(command, prefix)

    def completion_triggers(self) -> list[str]:
        """The texts, such as "#", that begin a word which an extension completes."""
        return [trigger for extension in self._registry.all for trigger in extension.completers]

    async def trigger_completions(self, trigger: str, prefix: str) -> list[str]:
        """The words that are offered after one of the `completion_triggers()`, each with the trigger in front."""
        extension = self._registry.last_that(lambda extension: trigger in extension.completers)
        if extension is None:
            return []
        words = await self._host.commands.offers(extension, trigger, extension.completers[trigger], prefix)
        return [trigger + word.removeprefix(trigger) for word in words]

    def shortcuts(self) -> dict[str, Command]:
        """The shortcuts that extensions registered, by key."""
        return dict(self._host.commands.shortcuts)

    async def run_shortcut(self, key: str) -> None:
        """Run the handler of one of the `shortcuts()`."""
        await self._host.commands.run_now(self.shortcuts()[key], "")

    def require_scope(self, scope: str, action: str) -> None:
        """Raise `NotPermittedError` unless the client that drives the session has the scope."""
        self._host.scopes.require(scope, action)

    # Extensions

    def tools(self) -> list[ToolInfo]:
        """Every tool, active or not."""
        return describe_tools(self._runtime.toolbox)

    def tool(self, name: str) -> ToolInfo | None:
        """The tool of that name, if there is one."""
        return next(iter(describe_tools(self._runtime.toolbox, only=name)), None)

    def extensions(self) -> list[ExtensionInfo]:
        """Every extension that was found, with its state and errors, in load order."""
        return self._host.results.infos()

    def load_failures(self) -> list[LoadFailure]:
        """Why each extension that failed in the latest load did so."""
        return list(self._host.results.failures)

    def load_errors(self) -> list[str]:
        """The `load_failures()` in words, for display."""
        return [f"the extension {one.extension} failed to load: {one.error}" for one in self.load_failures()]

    async def set_extension_enabled(self, extension: str, enabled: bool, context: CommandContext) -> None:
        """From a front end's command: save the choice, and act on it in that command's turn."""
        await context._set_extension_enabled(extension, enabled)

    @property
    def api(self) -> ExtensionAPI:
        """The extension API in Lull's own name: what is sent or registered with it outlasts every reload."""
        return ExtensionAPI(self._host, self._registry.core)

    @property
    def supervisor(self) -> Supervisor:
        """A view of running extension code, for a program that owns its whole process."""
        return Supervisor(self._lifecycle)

    # Settings

    @property
    def settings(self) -> Settings:
        """The user's settings, with a trusted project's laid over them."""
        return self._runtime.settings

    def save_setting(self, keys: Sequence[str], value: object) -> None:
        """Set one key, such as `["retry", "attempts"]`, in the user's file; `None` deletes it. Raises `LullError`."""
        self._host.settings.save(keys, value)
        self._runtime.changed()

    @property
    def instruction_files(self) -> list[Path]:
        """The files, such as AGENTS.md, whose text is in the system prompt."""
        return list(self._runtime.context_files.known.in_system_prompt)

    def loaded_files(self) -> list[LoadedFile]:
        """The `instruction_files`, then the nested instruction files and the skills that this branch has loaded."""
        return self._runtime.context_files.loaded()

    @property
    def theme_folders(self) -> list[Path]:
        """Where theme files are: the user's folder, then those of extensions."""
        return [self.paths.themes, *paths_of_kind(self._registry.loaded, "themes")]

    def set_trust(self, trusted: bool) -> None:
        """Store whether the project's own files are loaded. It takes effect at the next reload."""
        self._host.trust.save(trusted)

    def redact(self, text: str) -> str:
        """Remove secrets from text that a front end writes to a file. It never raises."""
        return self._runtime.redactor.lenient(text)

    async def _run_shell(self, command: str, *, private: bool) -> Receipt:
        self.require_scope("admin", "a !command")
        message = await self._runtime.run_shell(command, private=private)
        if message.exit_code == 0:
            return Receipt(text=message.content)
        if message.cancelled:
            return Receipt(text=message.content, error="the command was stopped")
        return Receipt(text=message.content, error=f"the command exited with status {message.exit_code}")

    async def _close(self) -> None:
        core = self._registry.core
        commands = self._host.commands.cancel(waiting_too=True)
        try:
            await self._runtime.stop(STOP_GRACE)
            await tasks.stop(commands, HANDLER_GRACE)
            await self._shut_down_extensions()
        finally:
            core.alive = False
            self._registry.ready.set()  # whoever waits to send learns that the session is closed
            await self._runtime.close()
            for close in list(core.on_unload):
                close()
            await self.catalog.aclose()

    async def _shut_down_extensions(self) -> None:
        """A handler that hangs is interrupted, so that the others still get their last events."""
        shutting_down = asyncio.create_task(self._lifecycle.shut_down())
        while not shutting_down.done():
            await asyncio.wait([shutting_down], timeout=EXIT_SECONDS)
            if not shutting_down.done():
                self._host.caller.interrupt()
        shutting_down.result()
