"""`Session`: what every front end, and every program that embeds Lull, drives."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, cast

from lull_extensions.api import ExtensionAPI, ToolInfo, catalogue
from lull_extensions.calling import HANDLER_GRACE
from lull_extensions.commands import Command, Completer, Receipt, make_command
from lull_extensions.context import CommandContext, SessionView
from lull_extensions.core_commands import register_core_commands
from lull_extensions.descriptors import UiItem
from lull_extensions.extension import ExtensionInfo, Function
from lull_extensions.host import Host
from lull_extensions.loading.results import LoadFailure
from lull_extensions.loading.sources import POLICY
from lull_extensions.state import SessionState
from lull_extensions.subscriptions import Subscription
from lull_extensions.supervisor import Supervisor
from lull_runtime.agent.idle import IdleHandle
from lull_runtime.agent.run_result import RunResult, result_of
from lull_runtime.agent.runtime import ContextUsage
from lull_runtime.agent.user_shell import run_shell
from lull_runtime.agent.warm_up import groundwork
from lull_runtime.config.settings import Settings
from lull_runtime.errors import AdmissionError, NotFoundError, SetupError, suggest
from lull_runtime.events import Cleanup, DeliverAs, Notice, Outcome, PendingMessage
from lull_runtime.messages import Image, Json
from lull_runtime.models import Model, Request, ThinkingLevel
from lull_runtime.storage import session_list as listing
from lull_runtime.system import tasks
from lull_runtime.system.pacing import in_slices

EXIT_SECONDS = 5.0  # for the handlers of session_shutdown and cleanup


class Session(SessionView):
    """It stays valid across new sessions, forks and reloads: it always addresses the current one."""

    def __init__(self, host: Host) -> None:
        super().__init__(host.runtime)
        self._host = host
        self._closing: asyncio.Task[None] | None = None
        self._shells: set[asyncio.Task[Any]] = set()
        self.cwd, self.paths, self.catalog = host.runtime.cwd, host.runtime.paths, host.runtime.catalog
        self.words: list[str] = []  # of `arguments`, those that turned out to be no flag
        register_core_commands(self)

    async def start(self) -> None:
        """Load the extensions and choose the model. Raises `SetupError`; `model` stays `None` if there is no key."""
        host, runtime, options = self._host, self._runtime, self._host.options
        await host.lifecycle.load()
        if options.strict and (errors := self.load_errors()):
            raise SetupError("\n".join(errors))
        self.words = host.flags.words()
        runtime.toolbox.allow(options.tools)
        await runtime.selection.start(options.model, options.thinking, asked=bool(options.model or options.base_url))
        runtime.started = True
        await runtime.announce_session("startup")
        try:  # only now, as session_start handlers add tools too
            runtime.toolbox.require(name for name in options.tools or () if "*" not in name)
        except NotFoundError as error:
            raise SetupError(f"--tools: {error}") from None
        host.lifecycle.announce_problems()
        runtime.driver.start()

    async def close(self) -> None:
        """Stop all work, store what it had done, and unload the extensions. Cancelling the call does not stop that."""
        self._closing = self._closing or asyncio.Task(self._close(), context=self._runtime.bus.context.copy())
        await asyncio.shield(self._closing)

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
        host, runtime = self._host, self._runtime
        await host.ready.wait()
        if self._closing:
            raise AdmissionError("the session is closed")
        if not literal and (found := host.commands.lookup(text)):
            if images:
                raise AdmissionError(f"/{found[0].name} takes no images; send them with a prompt")
            runtime.budget.steps = 0
            return await host.commands.run_now(*found)
        if not literal and text.startswith("!") and (command := text.removeprefix("!").removeprefix("!").strip()):
            return await self._shell(command, private=text.startswith("!!"))
        host.commands.require(["write"], "sending a prompt")
        runtime.require_model()
        return Receipt(message_id=(await runtime.admissions.typed(text, images, deliver_as, key)).id)

    async def prompt(self, text: str, *, images: Sequence[Image] = (), literal: bool = False) -> RunResult:
        """Submit, and wait until the runs and idle callbacks that follow have all ended."""
        receipts: list[Receipt] = []

        async def submit() -> None:
            receipts.append(await self.submit(text, images=images, deliver_as="follow_up", literal=literal))

        tasks.refuse_deadlock(self._runtime.driver, "prompt()")
        result = await result_of(self._runtime, submit())
        if receipts[0].error:
            return RunResult(result.text or receipts[0].text or "", "error", receipts[0].error)
        return RunResult(result.text or receipts[0].text or "", result.outcome, result.error)

    async def wait_for_idle(self) -> None:
        """Wait until no work and no idle callback is left."""
        await self._runtime.driver.rest()

    def abort(self) -> None:
        """What Esc does: stop the run, the running callback, handlers and commands, and park what is queued."""
        self._host.commands.cancel()
        self._runtime.driver.abort()

    def listen(self, listener: Callable[[Notice], object]) -> Callable[[], None]:
        """Call `listener` with each notice, as it happens. It must be quick. Returns a function that stops that.

        After `session_start` and `session_tree`, read `branch()` again.
        """
        return self._runtime.bus.listen(listener)

    def subscribe(self, *names: str) -> Subscription:
        """The same as an async iterator, which ends when the session is closed."""
        return Subscription(self._runtime.bus, names, self._host.core.on_unload)

    def watch(self, watcher: Callable[[], object]) -> Callable[[], None]:
        """Call `watcher`, at most once per turn of the loop, when any state of this object may have changed."""
        return self._runtime.bus.watch(watcher)

    def status(self) -> list[str]:
        """Exactly why the session is not at rest, the most specific reason first; empty if it is."""
        host, idle = self._host, self._runtime.driver.idle
        reasons = [f"waiting for {host.dialogs.open}"] if host.dialogs.open else []
        reasons += self._runtime.driver.reasons() + [f"the command {name}" for name in host.commands.running()]
        reasons += [f"running {idle.running.label}"] if idle.running else []
        return reasons + [f"{handle.label} waits for its turn" for handle in idle.waiting]

    @property
    def is_idle(self) -> bool:
        """Whether there is no work and no idle callback left."""
        return self._runtime.driver.at_rest

    @property
    def is_running(self) -> bool:
        return self._runtime.driver.run is not None

    @property
    def outcome(self) -> Outcome | None:
        return self._runtime.driver.outcome

    def pending_messages(self) -> list[PendingMessage]:
        """Everyone's. The user's have `route` None; a `!command`'s output that waits for its place is left out."""
        return [item.describe() for item in self._runtime.inbox.where(lambda item: item.typed or item.route)]

    def cancel_message(self, key: str, reason: Literal["cancelled", "returned"] = "cancelled") -> bool:
        """Use "returned" once the text is safe in the editor. False if it was no longer pending."""
        items = self._runtime.inbox.where(lambda item: item.key == key)
        self._runtime.admissions.remove(items, reason)
        return bool(items)

    def waiting_callbacks(self) -> list[IdleHandle]:
        """Each has `name`, `extension` and `cancel()`."""
        return list(self._runtime.driver.idle.waiting)

    @property
    def model(self) -> Model | None:
        return self._runtime.selection.model

    @property
    def thinking(self) -> ThinkingLevel:
        return self._runtime.selection.thinking

    async def set_model(self, model: str | Model) -> None:
        self._runtime.selection.choose(await self.catalog.resolve(model) if isinstance(model, str) else model)

    def set_thinking(self, level: str) -> None:
        self._runtime.selection.choose(thinking=cast(ThinkingLevel, level))

    def context_usage(self) -> ContextUsage:
        return self._runtime.context_usage()

    async def warm_up(self, between: Callable[[], object] = tuple) -> None:
        """Get the next request ready while a prompt is being written. Keys go first, and it may be cancelled."""
        await asyncio.to_thread(self.catalog.warm_up)
        await in_slices(groundwork(self._runtime), between)

    def model_context(self) -> Request:
        """What the next request would hold, before `context` handlers."""
        runtime = self._runtime
        parts = runtime.require_model(), runtime.system, list(runtime.history.messages), runtime.toolbox.specs()
        return runtime.redactor.request(Request(*parts, self.thinking))

    @property
    def last_request(self) -> Request | None:
        """What the model was last sent in this session by this process."""
        request = self._runtime.last_request
        return request and self._runtime.redactor.request(request)

    @property
    def is_saved(self) -> bool:
        """Whether there is a file to resume."""
        writer = self._runtime.log.writer
        return writer is not None and writer.path.exists()

    def set_name(self, name: str | None) -> None:
        self._runtime.log.set_name(name)
        self._runtime.bus.changed()

    def set_label(self, entry_id: str, label: str | None) -> None:
        self._runtime.log.set_label(entry_id, label)

    async def list_sessions(self, *, everywhere: bool = False) -> list[listing.SessionInfo]:
        """This project's sessions, or all, the last changed first."""
        return await asyncio.to_thread(listing.list_sessions, self._runtime.store, everywhere=everywhere)

    async def delete_session(self, id_or_path: str | Path) -> None:
        """Delete a session that is not open. Raises `LullError`."""
        runtime = self._runtime
        if (path := runtime.store.find(id_or_path)) == runtime.log.path:
            raise SetupError("that is the current session; start a new one first, with /new")
        runtime.bus.post(Cleanup("delete", runtime.store.delete(path)))

    def commands(self) -> list[Command]:
        return sorted(self._host.commands.all.values(), key=lambda command: command.name)

    def register_command(
        self,
        name: str,
        handler: Function,
        description: str = "",
        required_scopes: Iterable[str] = (),
        complete: Completer | None = None,
    ) -> Command | None:
        """Add a front end's own command, as `handler(args, ctx)`. Returns the built-in one that it replaces."""
        core, replaced = self._host.core, self._host.core.commands.get(name)
        core.commands[name] = make_command(core, name, handler, description, required_scopes, complete)
        return replaced

    async def completions(self, command: str, prefix: str) -> list[str]:
        """Arguments that the command offers. They are not filtered by `prefix` unless the command does that."""
        return await self._host.commands.completions(command, prefix)

    def shortcuts(self) -> dict[str, Command]:
        return {key: command for extension in self._host.loaded for key, command in extension.shortcuts.items()}

    async def run_shortcut(self, key: str) -> None:
        await self._host.commands.run_now(self.shortcuts()[key], "")

    def render(self, name: str, message: object) -> Any:
        """What an extension's renderer makes of a tool's result or an extension's message; `None` for the default."""
        if extension := self._host.owner(lambda extension: name in extension.renderers):
            try:
                return self._host.caller.now(extension, "a renderer", extension.renderers[name], message)
            except Exception as error:
                self._host.report_once(extension, "rendering", extension.locate(error))
        return None

    def statuses(self) -> list[tuple[str, str]]:
        """Footer texts, with the extension of each."""
        return [(extension.id, text) for extension in self._host.loaded for text in extension.statuses.values()]

    def widgets(self) -> list[tuple[str, Any]]:
        """Text or Rich renderables for above the editor, with the extension of each. Drawing one may raise."""
        return [(extension.id, content) for extension in self._host.loaded for content in extension.widgets.values()]

    def ui_items(self) -> list[UiItem]:
        """Status items, badges and cards. To take an action, submit its command."""
        return self._host.ui_items()

    def tools(self) -> list[ToolInfo]:
        return catalogue(self._runtime.toolbox)

    def extensions(self) -> list[ExtensionInfo]:
        return self._host.lifecycle.infos()

    def load_failures(self) -> list[LoadFailure]:
        """Why each extension that failed in the latest load did so."""
        return list(self._host.lifecycle.failures)

    def published(self, extension: str, name: str) -> Any:
        """The value that a loaded extension gave to `pi.publish`, or `None`."""
        owner = self._host.owner(lambda other: other.id == extension)
        return owner.published.get(name) if owner else None

    @property
    def permission_mode(self) -> str | None:
        """One of read-only, ask, edits and all; `None` while the permissions extension is not loaded."""
        return cast(str | None, self.published(POLICY, "mode"))

    @property
    def supervisor(self) -> Supervisor:
        """A view of running extension code, for a program that owns its whole process."""
        return Supervisor(self._host)

    def load_errors(self) -> list[str]:
        return [f"the extension {e.extension} failed to load: {e.error}" for e in self._host.lifecycle.failures]

    async def set_extension_enabled(self, extension: str, enabled: bool, context: CommandContext) -> None:
        """From a command: saves the choice, and acts on it in the command's turn."""
        self.require_scope("admin", "changing extensions")
        change = partial(self._host.lifecycle.set_enabled, extension, enabled)
        await context._change(f"changing {extension}", change, last=enabled)

    @property
    def api(self) -> ExtensionAPI:
        """The extension API in Lull's own name: messages sent with it are kept whichever extensions are loaded."""
        return ExtensionAPI(self._host, self._host.core)

    def get_state(self, extension: str, namespace: str) -> Json:
        """An extension's session state, with the fields of its projection."""
        return self._state(extension, namespace)._shown()

    def patch_state(self, extension: str, namespace: str, changes: Json) -> Json:
        """Set some fields of an extension's session state. Returns the whole value."""
        state = self._state(extension, namespace)
        self.require_scope(state.patch_scope, f'changing the state "{namespace}"')
        return state._patch(changes)

    def _state(self, extension: str, namespace: str) -> SessionState[Any]:
        if (owner := self._host.owner(lambda other: other.id == extension)) is None:
            raise NotFoundError(
                f'unknown extension "{extension}"{suggest(extension, [e.id for e in self._host.loaded])}'
            )
        if (state := owner.states.get(namespace)) is None:
            raise NotFoundError(f'{extension} has no state "{namespace}"{suggest(namespace, owner.states)}')
        return state

    def require_scope(self, scope: str, action: str) -> None:
        """Raise `NotPermittedError` unless the client that drives the session has the scope."""
        self._host.commands.require([scope], action)

    @property
    def settings(self) -> Settings:
        return self._runtime.settings

    def save_setting(self, keys: Sequence[str], value: object) -> None:
        """Set one key, such as `["retry", "attempts"]`, in the user's file; `None` deletes it. Raises `LullError`."""
        self._host.settings.save(keys, value)
        self.catalog.settings = self._host.settings.current
        self._runtime.bus.changed()

    @property
    def instruction_files(self) -> list[Path]:
        return [path for path, _ in self._host.lifecycle.instructions]

    def set_trust(self, trusted: bool) -> None:
        """Store whether the project's own files are loaded. It takes effect at the next reload."""
        self._host.settings.set_trust(trusted)
        self._host.lifecycle.trust = None

    def redact(self, text: str) -> str:
        """For text that a front end writes to a file. It never raises."""
        return self._runtime.redactor.lenient(text)

    def notify(self, text: str, level: Literal["info", "warning", "error"] = "info") -> None:
        self._runtime.bus.notify(text, level)

    async def _shell(self, command: str, *, private: bool) -> Receipt:
        self.require_scope("admin", "a !command")
        with self._runtime.driver.hold("starting a command"):
            task = asyncio.Task(
                run_shell(self._runtime, command, private=private), context=self._runtime.bus.context.copy()
            )
            self._shells.add(task)
            task.add_done_callback(self._shells.discard)
            await asyncio.sleep(0)  # by then it holds the session itself
        message = await asyncio.shield(task)
        failure = (
            "the command was stopped" if message.cancelled else f"the command exited with status {message.exit_code}"
        )
        return Receipt(text=message.content, error=None if message.exit_code == 0 else failure)

    async def _close(self) -> None:
        host, runtime = self._host, self._runtime
        commands = host.commands.cancel(waiting_too=True)
        try:
            await runtime.driver.close(HANDLER_GRACE * 4)
            await tasks.stop(commands, HANDLER_GRACE)
            farewell = asyncio.create_task(host.lifecycle.shut_down())
            while (await asyncio.wait([farewell], timeout=EXIT_SECONDS))[1]:
                host.caller.interrupt()
            farewell.result()
        finally:
            host.core.alive = False
            host.ready.set()
            runtime.release(runtime.log)
            runtime.bus.close()
            for close in list(host.core.on_unload):
                close()
            await self.catalog.aclose()
