"""`ExtensionAPI`: what `setup(pi)` is given."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar, get_args

from lull_extensions.calling import accepts, require_signature
from lull_extensions.commands import Command
from lull_extensions.context import CommandContext, Context, IdleContext
from lull_extensions.extension import ExtensionInfo
from lull_extensions.extension_settings import ExtensionSettings
from lull_extensions.flags import FlagValue
from lull_extensions.function_tools import ToolInfo, describe_tools
from lull_extensions.jobs import Job
from lull_extensions.load_results import LoadFailure
from lull_extensions.resource_folders import paths_of_kind
from lull_extensions.screen_registration import ScreenRegistration
from lull_extensions.send_checks import checked_send
from lull_extensions.subscriptions import EventBus, Subscription
from lull_extensions.threads import live, on_loop
from lull_extensions.ui import ApprovalRequest
from lull_runtime.agent.activity import Activity
from lull_runtime.agent.admissions import Admission, Send, refuse_inside_filter
from lull_runtime.agent.idle import IdleHandle
from lull_runtime.config.search_paths import ResourceFolder, ResourceKind
from lull_runtime.errors import AdmissionError, LullError, NotFoundError, RegistrationError, suggest
from lull_runtime.events import DeliverAs, EntryAppended, Origin, PendingMessage
from lull_runtime.messages import Image, Route
from lull_runtime.models import Model, ThinkingLevel
from lull_runtime.storage.entries import Entry
from lull_runtime.storage.inbox import InboxItem, Placement, key_for
from lull_runtime.storage.live_sessions import LiveSession, live_sessions
from lull_runtime.storage.log import record
from lull_runtime.system import files
from lull_runtime.system.command_output import CommandOutput
from lull_runtime.system.foreground import ForegroundCommand
from lull_runtime.system.paths import project_root
from lull_runtime.system.plain_json import checked_copy
from lull_runtime.system.processes import Process, open_process

T = TypeVar("T")
Expander = Callable[[Path, str, CommandContext], str | Awaitable[str]]


def is_message(item: InboxItem) -> bool:
    """Whether someone sent it. The inbox also holds the output of a `!command`, until there is a place for it."""
    return item.typed or bool(item.route)


def _is_seconds(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and value >= 0 and math.isfinite(value)


def _checked_images(images: Sequence[Image]) -> tuple[Image, ...]:
    if not isinstance(images, Sequence) or not all(_is_image(image) for image in images):
        raise AdmissionError("images must be a list of lull.Image, each with its data as a base64 string")
    return tuple(images)


def _is_image(value: object) -> bool:
    return isinstance(value, Image) and isinstance(value.data, str) and isinstance(value.mime_type, str)


class LullDirs(NamedTuple):
    """Lull's own two folders."""

    config: Path  # settings, keys and extensions
    data: Path  # sessions and all else that Lull writes


class ExtensionAPI(ScreenRegistration):
    """One extension's handle on Lull. It addresses whichever session is current, until the next reload."""

    @property
    def id(self) -> str:
        """The extension's file or folder name."""
        return self._extension.id

    @property
    def context(self) -> Context:
        """A context for code that is given none, such as a task."""
        return Context(self._host.binding, self._extension)

    @property
    def in_terminal_app(self) -> bool:
        """Whether the front end is the terminal app, and not `-p`, an editor or an embedding program."""
        return self._host.options.in_terminal_app

    @cached_property
    def events(self) -> EventBus:
        """Channels between extensions."""
        return EventBus(self._extension, self._loop, self._registry, self._host.caller)

    @cached_property
    def settings(self) -> ExtensionSettings:
        """This extension's own table, to read and `save()`."""
        return ExtensionSettings(self._runtime.settings.extensions.get(self.id, {}), self._save_setting)

    @live
    def read_settings(self, level: Literal["user", "project"]) -> dict[str, Any]:
        """This extension's table in one file, as it is now; empty for a project that is not trusted.

        `settings` lays the project's over the user's. Raises `SetupError` if the file cannot be read.
        """
        tables = self._host.settings.layer(project=level == "project").get("extensions")
        table = tables.get(self.id) if isinstance(tables, dict) else None
        return table if isinstance(table, dict) else {}

    @property
    def memory(self) -> dict[str, Any]:
        """A dict of this extension's own that outlasts reloads and changes of session, and is never stored."""
        return self._host.memory.setdefault(self.id, {})

    @property
    def lull_dirs(self) -> LullDirs:
        """Lull's own folders: that of settings, keys and extensions, and that of sessions and other data."""
        return LullDirs(self._runtime.paths.config, self._runtime.paths.data)

    def live_sessions(self, root: Path) -> list[LiveSession]:
        """The sessions that any `lull` process has open in the checkout `root`, the most urgent first."""
        sessions = live_sessions(self._runtime.paths.live)
        return [session for session in sessions if project_root(Path(session.cwd)) == root]

    @property
    def data_dir(self) -> Path:
        """A private folder of this extension's own, outside the project."""
        folder = self._runtime.paths.data / "extension-data" / self.id
        files.make_private_dir(folder)
        return folder

    @property
    def config_dir(self) -> Path:
        """The folder of the user's settings, extensions and skills. It may not exist yet."""
        return self._runtime.paths.config

    def run_when_idle(
        self,
        callback: Callable[[IdleContext], object],
        *,
        key: str | None = None,
        last: bool = False,
        cancel_on_abort: bool = False,
    ) -> IdleHandle:
        """Run `callback(ctx)` once runs, retries, compaction and continuations are over. Any thread may call this."""
        host = self._host
        extension = self._extension
        extension.check()
        require_signature(callback, "an idle callback", "ctx")

        async def work(turn: IdleHandle) -> Any:
            context = IdleContext(host.binding, host.reloader, extension, turn)
            try:
                with self._runtime.waited_for(turn.label, is_turn=True):
                    return await host.caller.inline(extension, f"the idle callback {turn.name}", callback, context)
            except Exception as error:
                host.caller.report(extension, "run_when_idle", error)
                raise

        name = getattr(callback, "__name__", "")
        if not name.isidentifier():  # a lambda, or a partial
            name = "callback"
        return self._runtime.idle.add(
            work, str(key or name), self.id, key=key, last=last, cancel_on_abort=cancel_on_abort
        )

    def queue_command(self, text: str, *, last: bool = False) -> IdleHandle:
        """Run "/name args" through the idle queue, with the scopes of the client that drives the session."""
        self._extension.check()
        return self._host.commands.queue(text, self._extension, last)

    @checked_send
    async def send_message(
        self,
        text: str,
        *,
        deliver_as: DeliverAs = "next_run",
        wake: bool = False,
        id: str | None = None,
        metadata: Any = None,
        placement: Placement = "before",
        ttl: float | None = None,
        if_idle: bool = False,
        display: bool = True,
        images: Sequence[Image] = (),
    ) -> Admission:
        """Put text before the model. It is on disk when this returns, and is delivered exactly once."""
        refuse_inside_filter()
        if wake and deliver_as == "next_run":
            raise AdmissionError('a "next_run" message never starts a run; with wake=True use deliver_as="steer"')
        if placement not in get_args(Placement):
            raise AdmissionError(f'placement must be "before" or "after", not {placement!r}')
        if not (ttl is None or (_is_seconds(ttl) and ttl > 0)):
            raise AdmissionError(f"ttl must be a number of seconds above 0, not {ttl!r}")
        if not (id is None or (isinstance(id, str) and id)):
            raise AdmissionError(f"id must be a string, not {id!r}")
        try:
            metadata = checked_copy(metadata)
        except ValueError as error:
            raise AdmissionError(f"metadata must be plain JSON, but {error}") from None
        send = Send(
            text,
            self._origin("message"),
            deliver_as,
            wake=bool(wake),
            id=id,
            metadata=metadata,
            placement=placement,
            ttl=ttl,
            if_idle=if_idle,
            display=bool(display),
            images=_checked_images(images),
        )
        return await self._send(send)

    @checked_send
    async def send_user_message(
        self, text: str, *, deliver_as: DeliverAs = "follow_up", literal: bool = False, images: Sequence[Image] = ()
    ) -> Admission:
        """Send text as if the user had typed it. Text that names a command is refused, unless `literal`."""
        refuse_inside_filter()
        if not literal:
            self._host.commands.refuse_command_text(text, ", or pass literal=True")
        origin = self._origin("user_message")
        wake = deliver_as == "steer"
        return await self._send(Send(text, origin, deliver_as, wake=wake, images=_checked_images(images)))

    @checked_send
    async def schedule_continuation(self, text: str, *, delay: float) -> Admission:
        """Start a run after `delay` seconds. The session is not idle until it has settled, and an abort cancels it."""
        refuse_inside_filter()
        if not _is_seconds(delay):
            raise AdmissionError(f"delay must be a number of seconds, not {delay!r}")
        self._host.commands.refuse_command_text(text)
        return await self._send(Send(text, self._origin("continuation"), "follow_up", delay=delay))

    @on_loop
    async def cancel_message(self, id: str) -> bool:
        """Withdraw a pending message of this extension's. False if there is none with that id."""
        self._extension.check()
        items = [item for item in self._own_messages() if item.key in (id, key_for(self.id, id))]
        self._runtime.admissions.remove(items, "cancelled")
        return bool(items)

    @live
    def pending_messages(self, *, everyone: bool = False) -> list[PendingMessage]:
        """This extension's messages that wait in the current session. A trusted one can ask for `everyone`'s."""
        if everyone:
            self._extension.require_trust("reading everyone's messages")
            return [item.describe() for item in self._runtime.admissions.pending(is_message)]
        return [item.describe() for item in self._own_messages()]

    def spawn(self, coro: Coroutine[Any, Any, T], *, keep_open: bool = False) -> "asyncio.Task[T]":
        """Start a task whose error is reported. It ends at a reload and, unless setup started it, with the session.

        With `keep_open`, `-p` waits for it and for the runs that it starts, and a detached session does not close.
        """
        if not isinstance(coro, Awaitable):
            raise RegistrationError(f"spawn takes a coroutine, as in pi.spawn(work()), not {type(coro).__name__}")
        if not self._extension.alive:
            coro.close()
        task = self._spawn(coro)
        if keep_open:
            background_work = self._host.binding.background_work
            background_work.add(task)
            self._loop.soon(task.add_done_callback, background_work.discard)
        return task

    @live
    def subscribe(self, *names: str) -> Subscription:
        """An async iterator over notices from now on; no names means all. The run never waits for it."""
        return Subscription(self._runtime, names, self._extension.on_unload)

    @live
    def schedule_job(
        self,
        id: str,
        callback: Callable[..., object],
        *,
        after: float | None = None,
        every: float | None = None,
        cleanup: Callable[..., object] | None = None,
    ) -> Job:
        """Call `callback` `after` some seconds, `every` so many, or both. It and `cleanup` may take a context."""
        after_is_wrong = after is not None and not _is_seconds(after)
        every_is_wrong = every is not None and not (_is_seconds(every) and every > 0)
        if after_is_wrong or every_is_wrong or (after is None and every is None):
            raise RegistrationError(f'the job "{id}" needs after= or every=, in seconds')
        functions = [callback] if cleanup is None else [callback, cleanup]
        for function in functions:
            parameters = [] if callable(function) and accepts(function, 0) else ["ctx"]
            require_signature(function, f'a function of the job "{id}"', *parameters)
        return self._host.jobs.schedule(self._extension, id, callback, after, every, cleanup)

    @live
    def tools(self) -> list[ToolInfo]:
        """Every tool, active or not."""
        return describe_tools(self._runtime.toolbox)

    @live
    def tool(self, name: str) -> ToolInfo | None:
        """One tool of the catalogue, if there is one of that name."""
        return next(iter(describe_tools(self._runtime.toolbox, only=name)), None)

    @live
    def active_tools(self) -> list[ToolInfo]:
        """The tools that the model is offered."""
        return [tool for tool in self.tools() if tool.active]

    @property
    def tool_patterns(self) -> tuple[str, ...]:
        """The names and patterns that the user gave to `--tools`; empty without that flag."""
        return tuple(self._host.options.tools or ())

    @live
    def set_active_tools(self, names: Iterable[str] | None) -> None:
        """Of the present tools, offer only these from the next step on; `None` offers all again."""
        toolbox = self._runtime.toolbox
        if isinstance(names, str):
            raise LullError(f'set_active_tools takes a list of names, such as ["{names}"]')
        if names is None:
            toolbox.inactive = frozenset()
        else:
            toolbox.inactive = frozenset(toolbox.all) - toolbox.require(names)

    @on_loop
    async def set_model(self, model: str | None = None, *, thinking: ThinkingLevel | None = None) -> None:
        """Use "[provider/]id", or another thinking level, from the next request on."""
        self._extension.check()
        chosen = await self._runtime.catalog.resolve(model) if model else None
        self._runtime.selection.choose(chosen, thinking)

    @live
    def set_label(self, entry_id: str, label: str | None) -> None:
        """Mark an entry in the tree; `None` removes the mark."""
        self._runtime.set_label(entry_id, label)

    @live
    def set_session_name(self, name: str | None) -> None:
        """Name the session in listings."""
        self._runtime.set_name(name)

    @live
    def append_entry(self, custom_type: str, data: Any = None) -> str:
        """Store plain JSON on the branch, unseen by the model. Returns the entry's id."""
        if not isinstance(custom_type, str) or not custom_type or custom_type.startswith("lull."):
            raise LullError(
                f'{custom_type!r} cannot be the type of an entry; use a name that does not start with "lull."'
            )
        try:
            data = checked_copy(data)
        except ValueError as error:
            raise LullError(f"an entry's data must be plain JSON, but {error}") from None
        entry = self._runtime.append(record(custom_type, data))
        self._runtime.post(EntryAppended(entry.id, custom_type, entry.data["data"]))
        return entry.id

    @live
    def publish(self, name: str, value: Any) -> None:
        """Offer plain JSON to front ends, which read it with `Session.published`. It lasts until the next reload."""
        try:
            self._extension.published[name] = checked_copy(value)
        except ValueError as error:
            raise LullError(f"a published value must be plain JSON, but {error}") from None
        self._runtime.changed()

    @live
    def commands(self) -> list[Command]:
        """Every slash command, sorted by name."""
        return self._host.commands.listed()

    @live
    def register_resources(self, kind: ResourceKind, folder: Path, *, expand: Expander | None = None) -> None:
        """From `setup`, add a folder of skills, prompts, themes or agents, as if it were in this extension's package.

        `expand(path, args, ctx)` makes the prompt of one of its files. With it, a skill is the command `/NAME` too.
        """
        if kind not in get_args(ResourceKind):
            raise RegistrationError(f"kind must be one of {', '.join(get_args(ResourceKind))}, not {kind!r}")
        if self._registry.ready.is_set():
            raise RegistrationError("the folders have been read already; call register_resources in setup")
        if expand is not None:
            require_signature(expand, "expand", "path", "args", "ctx")
        self._extension.resource_folders.append(ResourceFolder(kind, self._runtime.cwd / folder, expand))

    @live
    def register_approver(self, approver: Callable[[ApprovalRequest, Context], object]) -> None:
        """Hear each approval before the user, and return an `ApprovalAnswer` or `None`. For trusted extensions."""
        self._extension.require_trust("an approver")
        require_signature(approver, "an approver", "request", "ctx")
        self._extension.approvers.append(approver)

    @live
    def resource_folders(self, kind: ResourceKind) -> list[Path]:
        """The folders of that kind that the loaded extensions bring, in load order."""
        return paths_of_kind(self._registry.loaded, kind)

    @live
    def models(self) -> list[Model]:
        """The models that are known without asking a server."""
        return list(self._runtime.catalog.known())

    @live
    def extensions(self) -> list[ExtensionInfo]:
        """Every extension that was found, with its state and errors, in load order."""
        return self._host.results.infos()

    @live
    def load_failures(self) -> list[LoadFailure]:
        """Why each extension that failed in the latest load did so."""
        return list(self._host.results.failures)

    @live
    def activities(self) -> list[Activity]:
        """Why the session is not at rest, the most specific reason first; empty if it is."""
        return self._host.activities()

    @live
    def set_project_trust(self, trusted: bool) -> None:
        """Store whether the project's own files are loaded, from the next reload on. For trusted extensions."""
        self._extension.require_trust("deciding whether the project is trusted")
        self._host.trust.save(trusted)

    def export_branch(self, path: Path) -> None:
        """Write the current branch, redacted, to a .html or .md file that only the user can read.

        A long session takes seconds, so call this in a thread.
        """
        from lull_runtime.export import FORMATS

        write = FORMATS.get(path.suffix.lower().removeprefix("."))
        if write is None:
            raise LullError(f"cannot tell the format of {path.name}; end the name in .html or .md")
        branch, title = self._branch_and_title()
        redact = self._runtime.redactor.lenient
        files.write_whole(
            self._runtime.cwd / path, lambda: (redact(part).encode("utf-8", "replace") for part in write(branch, title))
        )

    @live
    def _branch_and_title(self) -> tuple[list[Entry], str]:
        session = self._runtime.session
        return session.branch(), session.name or "Lull session"

    @live
    def flag(self, name: str) -> FlagValue:
        """The value of a registered flag."""
        flags = self._host.flags
        name = name.removeprefix("--")
        if name not in flags.registered:
            raise NotFoundError(f'no flag "{name}" is registered{suggest(name, flags.registered)}')
        return flags.value(name, self._extension.id)

    @on_loop
    async def exec(
        self,
        command: str | Sequence[str],
        *,
        timeout: float | None = None,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        on_output: Callable[[str], None] | None = None,
    ) -> CommandOutput:
        """Run a shell command, or a list of arguments, as the bash tool does. Cancelling it ends the processes."""
        self._extension.check()
        runner = self._runtime.workspace.runner
        return await runner.run(command, origin="extension", timeout=timeout, cwd=cwd, env=env, on_output=on_output)

    def foreground_commands(self) -> list[ForegroundCommand]:
        """The commands that the session's `bash` calls are waiting for. Use them on the event loop."""
        self._extension.check()
        return [command for command in self._runtime.commands.foreground if command.is_waited_for]

    def open_process(
        self, argv: Sequence[str], *, cwd: Path | None = None, env: Mapping[str, str | None] | None = None
    ) -> AbstractAsyncContextManager[Process]:
        """Start a program to talk to through pipes. Its processes end with the `async with` block, or with Lull.

        `env` adds to the user's environment; a value of `None` takes that variable out.
        """
        self._extension.check()
        return open_process(argv, self._runtime.cwd, cwd=cwd, env=env)

    @live
    def _spawn(self, work: Awaitable[T]) -> "asyncio.Task[T]":
        return self._host.caller.spawn(self._extension, work)

    @live
    def _save_setting(self, key: str, value: object) -> None:
        self._host.settings.save(["extensions", self.id, key], value)

    def _origin(self, route: Route) -> Origin:
        return Origin(self.id, route)

    def _own_messages(self) -> list[InboxItem]:
        return self._runtime.admissions.pending(lambda item: item.extension == self.id)

    @on_loop
    async def _send(self, send: Send) -> Admission:
        extension = self._extension
        extension.check()
        if send.deliver_as not in get_args(DeliverAs):
            raise AdmissionError(f"deliver_as must be one of {', '.join(get_args(DeliverAs))}, not {send.deliver_as!r}")
        await self._registry.until_ready(extension)
        return await self._runtime.admissions.send(send, extension.check)
