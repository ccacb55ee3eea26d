"""Slash commands: what they are, who may run them, and running them."""

import asyncio
import inspect
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from lull_extensions.calling import Interrupted, require_signature
from lull_extensions.context import CommandContext
from lull_extensions.extension import Extension, Function
from lull_runtime.agent.admissions import Send
from lull_runtime.agent.idle import IdleHandle
from lull_runtime.errors import AdmissionError, LullError, NotFoundError, NotPermittedError, RegistrationError, suggest
from lull_runtime.events import Notification, Origin
from lull_runtime.system import tasks

if TYPE_CHECKING:
    from lull_extensions.host import Host

SCOPES = ("read", "write", "approve", "admin")
# Some exist only in the terminal app. They are reserved everywhere, so an extension loads in every mode or in none.
RESERVED = frozenset(
    {"help", "hotkeys", "model", "thinking", "login", "logout", "settings", "theme", "new", "resume", "name", "session"}
    | {"tree", "fork", "clone", "compact", "context", "copy", "export", "import", "trust", "quit", "status", "reload"}
    | {"extensions"}
)
_NAME = r"\w[\w:.-]*"
_LINE = re.compile(rf"\s*/({_NAME})(?:\s+(.*))?", re.DOTALL)

Completer = Callable[[str], Any]


@dataclass(frozen=True)
class CommandResult:
    text: str | None = None
    continue_agent: bool = False  # start a run, with `text` as its input


@dataclass(frozen=True)
class Command:
    name: str
    description: str
    required_scopes: tuple[str, ...]
    handler: Function = field(repr=False)
    complete: Completer | None = field(repr=False)
    owner: Extension = field(repr=False)
    argument_hint: str = ""  # what to type after the name, such as "FILE [LINE]"

    @property
    def extension(self) -> str | None:
        """`None` for Lull's own commands, skills and prompt templates."""
        return None if self.owner.source.kind == "core" else self.owner.id


@dataclass(frozen=True)
class Receipt:
    """What became of a submission."""

    message_id: str | None = None  # of a prompt, which is now on disk
    text: str | None = None  # what a command answered; it has been announced as a notification too
    error: str | None = None  # why a command failed; the same


def check_scopes(scopes: Iterable[str]) -> tuple[str, ...]:
    for scope in [repr(scopes)] if isinstance(scopes, str) else (scopes := tuple(scopes)):
        if scope not in SCOPES:
            raise RegistrationError(f"unknown scope {scope}; give a list of {', '.join(SCOPES)}")
    return tuple(scopes)


def make_command(
    owner: Extension, name: str, handler: Function, description: str, scopes: Iterable[str], complete: Completer | None
) -> Command:
    if not (isinstance(name, str) and re.fullmatch(f"/?{_NAME}", name)):
        raise RegistrationError(f"{name!r} cannot name a command; use letters, digits, _, -, . and :")
    name = name.removeprefix("/")
    require_signature(handler, f"the handler of /{name}", "args", "ctx")
    if complete is not None:
        require_signature(complete, f"the completer of /{name}", "prefix")
    return Command(name, str(description), check_scopes(scopes), handler, complete, owner)


def parse(text: str) -> tuple[str, str] | None:
    found = _LINE.fullmatch(text)
    return (found[1], (found[2] or "").strip()) if found else None


class Commands:
    def __init__(self, host: "Host", scopes: Sequence[str]) -> None:
        self._host = host
        self.scopes = frozenset(scopes)  # of the client that drives the session
        self.from_resources: dict[str, Command] = {}
        self._running: dict[asyncio.Task[Any], CommandContext] = {}

    @property
    def all(self) -> dict[str, Command]:
        registered = {name: c for extension in self._host.loaded for name, c in extension.commands.items()}
        return self.from_resources | self._host.core.commands | registered

    def require(self, scopes: Iterable[str], action: str) -> None:
        if "admin" not in self.scopes and (lacking := [scope for scope in scopes if scope not in self.scopes]):
            raise NotPermittedError(f"{action} needs the {lacking[0]} scope, which --scopes does not give this client")

    def lookup(self, text: str) -> tuple[Command, str] | None:
        """None for a prompt, also one that starts with a path. Raises for a command that is unknown or not allowed."""
        if (parsed := parse(text)) is None:
            return None
        name, commands = parsed[0], self.all
        if name in commands:
            self.require(commands[name].required_scopes, f"/{name}")
            return commands[name], parsed[1]
        if name in RESERVED:
            raise NotFoundError(f"/{name} is a command of the terminal app only")
        if os.path.exists(f"/{name}"):
            return None
        hint = suggest(f"/{name}", [f"/{known}" for known in commands]) or "; /help lists the commands"
        raise NotFoundError(f'unknown command "/{name}"{hint}')

    def refuse_command_text(self, text: object, way_out: str = "") -> None:
        if isinstance(text, str) and (parsed := parse(text)) and (parsed[0] in RESERVED or parsed[0] in self.all):
            raise AdmissionError(f'"/{parsed[0]}" is a command, not a message; run it with pi.queue_command{way_out}')

    async def run_now(self, command: Command, args: str) -> Receipt:
        context = CommandContext(self._host, command.owner, _label(command), None)
        task = asyncio.Task(self._run(command, args, context), context=self._host.runtime.bus.context.copy())
        self._running[task] = context
        self._host.runtime.bus.changed()
        try:
            await asyncio.wait([task])
        finally:
            del self._running[task]
            self._host.runtime.bus.changed()
            await tasks.stop([task], 1)
        if task.cancelled() or isinstance(task.exception(), Interrupted):
            self._host.runtime.bus.notify(f"{_label(command)} was cancelled.")
            return Receipt(error=f"{_label(command)} was cancelled")
        error = task.exception()
        return Receipt(error=self._report(command, error)) if error else Receipt(text=task.result())

    def queue(self, text: str, asker: Extension, last: bool) -> IdleHandle:
        host = self._host
        if not isinstance(text, str) or (parsed := parse(text)) is None:
            raise NotFoundError(f'queue_command takes text such as "/name args", not {text!r}')

        def find() -> tuple[Command, str]:
            if (found := self.lookup(text)) is None:
                raise NotFoundError(f'unknown command "/{parsed[0]}"')
            return found

        async def work(turn: IdleHandle) -> str | None:
            command = None
            try:
                command, args = find()
                with tasks.waited_for(host.runtime.driver, f"/{parsed[0]}", is_turn=True):
                    return await self._run(command, args, CommandContext(host, command.owner, f"/{parsed[0]}", turn))
            except Exception as error:
                host.caller.report(command.owner if command and command.extension else asker, f"/{parsed[0]}", error)
                raise

        if not asker.in_setup:  # until then its command may be yet to load
            find()
        return host.runtime.driver.idle.add(work, f"/{parsed[0]}", asker.id, last=last)

    async def completions(self, name: str, prefix: str) -> list[str]:
        command = self.all.get(name)
        if command is None or command.complete is None:
            return []
        try:
            found = await self._call(command.owner, f"the completer of /{name}", command.complete, prefix)
            return [str(option) for option in found or ()]
        except Exception as error:
            self._host.caller.report(command.owner, f"completing /{name}", error)
            return []

    def running(self) -> list[str]:
        return [context._name for context in self._running.values() if not context._queued]

    def cancel(self, *, waiting_too: bool = False) -> list[asyncio.Task[Any]]:
        """One that waits for its turn is spared, as its turn is often what the user wants sooner."""
        doomed = [task for task, context in self._running.items() if waiting_too or not context._queued]
        for task in doomed:
            task.cancel()
        return doomed

    async def _run(self, command: Command, args: str, context: CommandContext) -> str | None:
        runtime = self._host.runtime
        try:
            call = self._host.caller.inline if context._turn else self._call
            result = await call(command.owner, _label(command), command.handler, args, context)
        finally:
            context._returned = True
        result = CommandResult(result) if result is None or isinstance(result, str) else result
        if not (isinstance(result, CommandResult) and isinstance(result.text, str | None)):
            kind = "a coroutine" if inspect.iscoroutine(result) else type(result).__name__
            raise TypeError(f"{_label(command)} returned {kind} in place of None, str or CommandResult")
        if result.continue_agent:
            self.refuse_command_text(result.text)
            await self._host.ready.wait()
            await runtime.admissions.send(
                Send(result.text or "Continue.", Origin(command.extension, "command"), "follow_up")
            )
            return None
        if result.text:
            runtime.bus.post(Notification(result.text, "info", command.extension, command.name))
        return result.text

    async def _call(self, owner: Extension, what: str, function: Function, *args: object) -> Any:
        return await self._host.caller.call(owner, what, function, *args, waited_for=False, interruptible=False)

    def _report(self, command: Command, error: BaseException) -> str:
        runtime = self._host.runtime
        # A plain LullError is a command's way to tell the user what they did wrong.
        if command.extension and type(error) is not LullError:
            return self._host.caller.report(command.owner, _label(command), error)
        runtime.bus.post(Notification(line := runtime.describe(error), "error", command.extension))
        return line


def _label(command: Command) -> str:
    return command.name if command.name in command.owner.shortcuts else f"/{command.name}"
