"""Slash commands and shortcuts: what they are, finding them, and running them."""

import asyncio
import inspect
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from lull_extensions.binding import Binding
from lull_extensions.calling import Caller, Interrupted, require_signature
from lull_extensions.context import CommandContext, Reloader
from lull_extensions.extension import Extension, Function
from lull_extensions.scopes import Scopes, check_scopes
from lull_extensions.ui import NotifyKind, check_kind
from lull_runtime.agent.activity import Activity
from lull_runtime.agent.admissions import Send
from lull_runtime.agent.idle import IdleHandle
from lull_runtime.errors import AdmissionError, LullError, NotFoundError, RegistrationError, suggest
from lull_runtime.events import Notification, Origin
from lull_runtime.immutable import immutable
from lull_runtime.system import tasks

# Some exist only in the terminal app. They are reserved everywhere, so an extension loads in every mode or in none.
RESERVED = frozenset(
    {"help", "hotkeys", "model", "thinking", "login", "logout", "settings", "theme", "new", "resume", "name", "session"}
    | {"tree", "fork", "clone", "compact", "context", "copy", "export", "import", "trust", "quit", "status", "reload"}
    | {"extensions"}
)
# A bundled command gives way to the user's own of the same name, so that a new one breaks nobody's. These do not.
KEPT_BY_BUNDLED = frozenset({"background", "diff", "handoff", "mcp", "permissions", "plan", "redo", "todo", "undo"})
# What people who come from another agent type. By its spelling alone, /clear would be taken for /clone.
_OTHER_AGENTS_NAMES = {
    "clear": "new",
    "config": "settings",
    "cost": "session",
    "exit": "quit",
    "rename": "name",
    "rewind": "undo",
    "tasks": "background",
    "usage": "session",
}
_NAME = r"\w[\w:.-]*"
_LINE = re.compile(rf"\s*/({_NAME})(?:\s+(.*))?", re.DOTALL)

Completer = Callable[[str], Any]


@immutable
class CommandResult:
    """What a command's handler may return in place of plain text."""

    text: str | None = None
    continue_agent: bool = False  # start a run, with `text` as its input
    kind: NotifyKind = "text"  # how `text` is drawn, if it is shown


@immutable
class Command:
    """A slash command, or a shortcut, whose name is its key."""

    name: str
    description: str
    required_scopes: tuple[str, ...]
    handler: Function = field(repr=False)
    complete: Completer | None = field(repr=False)
    owner: Extension = field(repr=False)
    argument_hint: str = ""  # what to type after the name, such as "FILE [LINE]"
    kind: Literal["command", "template", "skill"] = "command"
    path: Path | None = None  # of the template, the skill or the extension

    @property
    def extension(self) -> str | None:
        """The id of its extension; `None` for Lull's own commands, skills and prompt templates."""
        return self.owner.shown_id

    @property
    def gives_way(self) -> bool:
        """Whether an extension or a prompt template of the user's may take its name."""
        return self.owner.source.kind == "bundled" and self.name not in KEPT_BY_BUNDLED | RESERVED


@immutable
class Receipt:
    """What became of a submission."""

    message_id: str | None = None  # of a prompt, which is now on disk
    text: str | None = None  # what a command answered; it has been announced as a notification too
    error: str | None = None  # why a command failed; the same


class CommandLine(NamedTuple):
    """Typed text of the form "/name args"."""

    name: str
    args: str


def parse(text: str) -> CommandLine | None:
    """Split "/name args". Returns `None` for text of any other form."""
    found = _LINE.fullmatch(text)
    if found is None:
        return None
    return CommandLine(found[1], (found[2] or "").strip())


def make_command(
    owner: Extension,
    name: str,
    handler: Function,
    description: str,
    scopes: Iterable[str],
    complete: Completer | None = None,
    argument_hint: str = "",
) -> Command:
    """Check the parts of a command. Raises `RegistrationError`."""
    if not (isinstance(name, str) and re.fullmatch(f"/?{_NAME}", name)):
        raise RegistrationError(f"{name!r} cannot name a command; use letters, digits, _, -, . and :")
    name = name.removeprefix("/")
    require_signature(handler, f"the handler of /{name}", "args", "ctx")
    if complete is not None:
        require_signature(complete, f"the completer of /{name}", "prefix")
    return Command(
        name,
        str(description),
        check_scopes(scopes),
        handler,
        complete,
        owner,
        str(argument_hint),
        path=owner.source.path,
    )


class Commands:
    """The session's commands and shortcuts, and those that are running."""

    def __init__(self, binding: Binding, caller: Caller, scopes: Scopes, reloader: Reloader) -> None:
        self._binding = binding
        self._runtime = binding.runtime
        self._caller = caller
        self._scopes = scopes
        self._reloader = reloader
        self._running: dict[asyncio.Task[Any], CommandContext] = {}
        self.prompts: dict[str, Command] = {}  # skills and prompt templates
        self.built_in: dict[str, Command] = {}  # the core commands and the front end's
        self.registered: dict[str, Command] = {}  # by extensions
        self.shortcuts: dict[str, Command] = {}

    @property
    def all(self) -> dict[str, Command]:
        """Every slash command, by name."""
        firm = {name: command for name, command in self.registered.items() if not command.gives_way}
        return self.registered | self.prompts | self.built_in | firm

    def listed(self) -> list[Command]:
        """Every slash command, sorted by name."""
        return sorted(self.all.values(), key=lambda command: command.name)

    def add(self, command: Command) -> None:
        """Add an extension's command. Raises `RegistrationError` if its name is reserved or taken."""
        owner = command.owner
        is_core_command = owner.source.kind == "core" and owner.in_setup
        if command.name in RESERVED and not (is_core_command or owner.source.kind == "bundled"):
            raise RegistrationError(f"/{command.name} is a built-in command; choose another name")
        holder = self.registered.get(command.name)
        if holder and not (holder.gives_way and owner.source.kind != "bundled"):
            raise RegistrationError(f"the command /{command.name} is taken by {holder.owner.id}")
        table = self.built_in if owner.source.kind == "core" else self.registered
        table[command.name] = command
        self._runtime.changed()

    def add_shortcut(self, shortcut: Command) -> None:
        """Add an extension's shortcut. Raises `RegistrationError` if its key is taken."""
        key = shortcut.name
        if key in self.shortcuts:
            raise RegistrationError(f"the shortcut {key} is taken by {self.shortcuts[key].owner.id}")
        self.shortcuts[key] = shortcut
        self._runtime.changed()

    def forget(self, extension: Extension) -> None:
        """Remove the commands and shortcuts of an extension that is being unloaded."""
        self.registered = {name: one for name, one in self.registered.items() if one.owner is not extension}
        self.shortcuts = {key: one for key, one in self.shortcuts.items() if one.owner is not extension}

    def find(self, name: str) -> Command | None:
        """The command that `/name` runs; `None` if that is a path. Raises if it is unknown or not allowed."""
        commands = self.all
        if name in commands:
            for scope in commands[name].required_scopes:
                self._scopes.require(scope, f"/{name}")
            return commands[name]
        if name in RESERVED:
            raise NotFoundError(f"/{name} is a command of the terminal app only")
        if os.path.exists(f"/{name}"):
            return None
        meant = _OTHER_AGENTS_NAMES.get(name, name)
        hint = suggest(f"/{meant}", [f"/{known}" for known in commands]) or "; /help lists the commands"
        raise NotFoundError(f'unknown command "/{name}"{hint}')

    def is_known(self, text: object) -> bool:
        """Whether the text starts with a command of this or any other front end."""
        line = parse(text) if isinstance(text, str) else None
        return line is not None and (line.name in RESERVED or line.name in self.all)

    def refuse_command_text(self, text: str | None, way_out: str = "") -> None:
        """Raise `AdmissionError` for a message that names a command, which must not reach the model by accident."""
        if text and self.is_known(text):
            raise AdmissionError(
                f'"{text.split()[0]}" is a command, not a message; run it with pi.queue_command{way_out}'
            )

    async def run_now(self, command: Command, args: str) -> Receipt:
        """Run a command beside whatever else is going on. Its answer or error is announced, and returned."""
        context = self._context(command, None)
        task = self._runtime.loop.spawn(self._run(command, args, context))
        self._running[task] = context
        self._runtime.changed()
        try:
            await asyncio.wait([task])
        finally:
            del self._running[task]
            self._runtime.changed()
            await tasks.stop([task], 1)
        if task.cancelled() or isinstance(task.exception(), Interrupted):
            self._runtime.notify(f"{context._label} was cancelled.")
            return Receipt(error=f"{context._label} was cancelled")
        error = task.exception()
        if error:
            return Receipt(error=self._report(command, context._label, error))
        return Receipt(text=task.result())

    def queue(self, text: str, asker: Extension, last: bool) -> IdleHandle:
        """Run "/name args" in one turn of the idle queue."""
        line = parse(text) if isinstance(text, str) else None
        if line is None:
            raise NotFoundError(f'queue_command takes text such as "/name args", not {text!r}')
        label = f"/{line.name}"

        def find() -> Command:
            command = self.find(line.name)
            if command is None:
                raise NotFoundError(f'unknown command "{label}"')
            return command

        async def work(turn: IdleHandle) -> str | None:
            to_blame = asker
            try:
                command = find()
                if command.extension:
                    to_blame = command.owner
                with self._runtime.waited_for(label, is_turn=True):
                    return await self._run(command, line.args, self._context(command, turn))
            except Exception as error:
                self._caller.report(to_blame, label, error)
                raise

        if not asker.in_setup:  # until then its command may be yet to load
            find()
        return self._runtime.idle.add(work, label, asker.id, last=last)

    async def completions(self, name: str, prefix: str) -> list[str]:
        """The arguments that a command offers. A completer that fails is reported, and offers none."""
        command = self.all.get(name)
        if command is None or command.complete is None:
            return []
        return await self.offers(command.owner, f"/{name}", command.complete, prefix)

    async def offers(self, owner: Extension, label: str, completer: Completer, prefix: str) -> list[str]:
        """Call the completer of a command or a trigger, which `label` names. One that fails is reported."""
        try:
            found = await self._call(owner, f"the completer of {label}", completer, prefix)
            return [str(option) for option in found or ()]
        except Exception as error:
            self._caller.report(owner, f"completing {label}", error)
            return []

    def activities(self) -> list[Activity]:
        """The commands that are running. One that is in the idle queue is listed there."""
        return [Activity("command", context._label) for context in self._running.values() if not context._turns_asked]

    def cancel(self, *, waiting_too: bool = False) -> list[asyncio.Task[Any]]:
        """Cancel the running commands, and return their tasks.

        One that waits for its turn is spared by default, as that turn is often what the user wants sooner.
        """
        chosen = [task for task, context in self._running.items() if waiting_too or not context._turns_asked]
        for task in chosen:
            task.cancel()
        return chosen

    def _context(self, command: Command, turn: IdleHandle | None) -> CommandContext:
        is_shortcut = self.shortcuts.get(command.name) is command
        label = command.name if is_shortcut else f"/{command.name}"
        return CommandContext(self._binding, self._reloader, self._caller, self._scopes, command.owner, label, turn)

    async def _run(self, command: Command, args: str, context: CommandContext) -> str | None:
        call = self._caller.inline if context._turn else self._call
        try:
            returned = await call(command.owner, context._label, command.handler, args, context)
        finally:
            context._returned = True
        result = _as_result(returned, context._label)
        if result.continue_agent:
            self.refuse_command_text(result.text)
            await self._binding.registry.ready.wait()
            origin = Origin(command.extension, "command")
            await self._runtime.admissions.send(Send(result.text or "Continue.", origin, "follow_up"))
            return None
        if result.text:
            self._runtime.post(Notification(result.text, "info", command.extension, command.name, kind=result.kind))
        return result.text

    async def _call(self, owner: Extension, what: str, function: Function, *args: object) -> Any:
        return await self._caller.call(owner, what, function, *args, waited_for=False, interruptible=False)

    def _report(self, command: Command, label: str, error: BaseException) -> str:
        # A plain LullError is a command's way to tell the user what they did wrong.
        if command.extension and type(error) is not LullError:
            return self._caller.report(command.owner, label, error)
        line = self._runtime.describe(error)
        self._runtime.post(Notification(line, "error", command.extension))
        return line


def _as_result(returned: Any, label: str) -> CommandResult:
    if returned is None or isinstance(returned, str):
        return CommandResult(returned)
    if isinstance(returned, CommandResult) and isinstance(returned.text, str | None):
        check_kind(returned.kind)
        return returned
    kind = "a coroutine" if inspect.iscoroutine(returned) else type(returned).__name__
    raise TypeError(f"{label} returned {kind} in place of None, str or CommandResult")
