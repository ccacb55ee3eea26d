"""What extensions can show and ask, and what a front end implements for that."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeVar, get_args

from lull_extensions.extension import Extension
from lull_extensions.threads import ExtensionHandle, on_loop
from lull_runtime.agent.activity import Activity
from lull_runtime.agent.runtime import Runtime
from lull_runtime.events import Level, Notification
from lull_runtime.messages import Json
from lull_runtime.system import tasks

T = TypeVar("T")
NotifyKind = Literal["text", "diff"]  # the kinds of notification that an extension can send


def check_kind(kind: object) -> None:
    """Raise `ValueError` unless it is a kind of notification that an extension can send."""
    if kind not in get_args(NotifyKind):
        raise ValueError(f"kind must be one of {', '.join(get_args(NotifyKind))}, not {kind!r}")


@dataclass(frozen=True)
class ApprovalRequest:
    """A tool call that the user is asked to allow."""

    call_id: str
    tool: str
    args: Json  # final: exactly what would run
    extension: str
    title: str
    description: str
    preview: str | None  # the command or the diff; where there is none, show `args`
    choices: tuple[str, ...]  # the ways to say yes


@dataclass(frozen=True)
class ApprovalAnswer:
    """What the user said to an `ApprovalRequest`."""

    choice: str | None  # None for no
    reason: str = ""  # for the model, after a no


class Dialogs(Protocol):
    """A front end's dialogs. One is open at a time, and cancelling a call must close its dialog."""

    async def confirm(self, title: str, message: str) -> bool:
        """Ask for a yes or a no."""

    async def select(self, title: str, options: Sequence[str]) -> str | None:
        """Ask for one of the options; `None` if the dialog is dismissed."""

    async def input(self, title: str, placeholder: str) -> str | None:
        """Ask for a line of text; `None` if the dialog is dismissed."""

    async def editor(self, title: str, text: str) -> str | None:
        """Let the user edit the text; `None` if the dialog is dismissed."""

    async def custom(self, screen: Any) -> Any:
        """Show a Textual screen, and return what it is dismissed with."""

    async def approve(self, request: ApprovalRequest) -> ApprovalAnswer:
        """Ask whether a tool call may run."""


class DialogQueue:
    """Shows the front end's dialogs one at a time."""

    def __init__(self, runtime: Runtime, dialogs: Dialogs | None) -> None:
        self._runtime = runtime
        self._dialogs = dialogs
        self._turn = asyncio.Lock()
        self._open: str | None = None  # what the user is being asked for

    @property
    def available(self) -> bool:
        """Whether the front end has dialogs."""
        return self._dialogs is not None

    def activities(self) -> list[Activity]:
        """The dialog that is open, if any."""
        return [Activity("dialog", self._open)] if self._open else []

    async def ask(self, what: str, show: Callable[[Dialogs], Awaitable[T]]) -> T | None:
        """Wait for the turn, and return what `show` does; `None` if there are no dialogs."""
        dialogs = self._dialogs
        if dialogs is None:
            return None

        async def shown() -> T:
            return await show(dialogs)

        async with self._turn:
            self._open = what
            self._runtime.changed()
            # In the front end's own context, so that the tasks of its widgets are not taken for the extension's.
            task = self._runtime.loop.spawn(shown())
            try:
                await asyncio.wait([task])
                return None if task.cancelled() else task.result()
            finally:
                self._open = None
                self._runtime.changed()
                await tasks.stop([task], 1)


class UI(ExtensionHandle):
    """What an extension can show and ask. Dialogs take turns; with nobody to ask they return "no" or `None`."""

    def __init__(self, runtime: Runtime, dialogs: DialogQueue, extension: Extension, check: Callable[[], None]) -> None:
        super().__init__(extension, runtime.loop)
        self._runtime = runtime
        self._dialogs = dialogs
        self._check = check

    def notify(self, text: str, level: Level = "info", *, kind: NotifyKind = "text") -> None:
        """Show text, or a unified diff, in the transcript. It is not stored, and the model does not see it."""
        self._check()
        if level not in get_args(Level):
            raise ValueError(f"level must be one of {', '.join(get_args(Level))}, not {level!r}")
        check_kind(kind)
        self._runtime.post(Notification(str(text), level, self._extension.shown_id, kind=kind))

    async def confirm(self, title: str, message: str = "") -> bool:
        """Ask for a yes or a no."""
        return bool(await self._ask(lambda dialogs: dialogs.confirm(str(title), str(message))))

    async def select(self, title: str, options: Sequence[str]) -> str | None:
        """Ask for one of the options; `None` if the dialog is dismissed."""
        if isinstance(options, str) or not options or not all(isinstance(option, str) for option in options):
            raise ValueError("options must be a list of at least one string")
        return await self._ask(lambda dialogs: dialogs.select(str(title), list(options)))

    async def input(self, title: str, placeholder: str = "") -> str | None:
        """Ask for a line of text; `None` if the dialog is dismissed."""
        return await self._ask(lambda dialogs: dialogs.input(str(title), str(placeholder)))

    async def editor(self, title: str, text: str = "") -> str | None:
        """Let the user edit the text; `None` if the dialog is dismissed."""
        return await self._ask(lambda dialogs: dialogs.editor(str(title), str(text)))

    async def custom(self, screen: Any) -> Any:
        """Show a Textual screen, and return what it is dismissed with."""
        return await self._ask(lambda dialogs: dialogs.custom(screen))

    def set_status(self, key: str, text: str | None) -> None:
        """Show `text` in the footer; `None` removes it."""
        self._set(self._extension.statuses, key, None if text is None else str(text))

    def set_widget(self, key: str, content: Any) -> None:
        """Show text, a list of lines or a Rich renderable above the editor; `None` removes it."""
        if isinstance(content, list):
            content = "\n".join(map(str, content))
        self._set(self._extension.widgets, key, content)

    def _set(self, shown: dict[str, Any], key: str, value: object) -> None:
        def apply() -> None:
            if value is None:
                shown.pop(key, None)
            else:
                shown[key] = value
            self._runtime.changed()

        self._check()
        self._loop.soon(apply)

    @on_loop
    async def _ask(self, show: Callable[[Dialogs], Awaitable[T]]) -> T | None:
        self._check()
        return await self._dialogs.ask(f"your answer to {self._extension.id}", show)
