"""What extensions can show and ask, and what a front end implements for that."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, get_args

from lull_extensions.extension import Extension
from lull_extensions.threads import on_loop
from lull_runtime.agent.runtime import Runtime
from lull_runtime.events import Level, Notification
from lull_runtime.messages import Json
from lull_runtime.system import tasks

if TYPE_CHECKING:
    from lull_extensions.host import Host

T = TypeVar("T")


@dataclass(frozen=True)
class ApprovalRequest:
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
    choice: str | None  # None for no
    reason: str = ""  # for the model, after a no


class Dialogs(Protocol):
    """A front end's dialogs. One is open at a time, and cancelling a call must close its dialog."""

    async def confirm(self, title: str, message: str) -> bool: ...

    async def select(self, title: str, options: Sequence[str]) -> str | None: ...

    async def input(self, title: str, placeholder: str) -> str | None: ...

    async def editor(self, title: str, text: str) -> str | None: ...

    async def custom(self, screen: Any) -> Any:
        """Show a Textual screen, and return what it is dismissed with."""

    async def approve(self, request: ApprovalRequest) -> ApprovalAnswer: ...


class DialogQueue:
    def __init__(self, runtime: Runtime, dialogs: Dialogs | None) -> None:
        self._runtime = runtime
        self._dialogs = dialogs
        self._turn = asyncio.Lock()
        self.open: str | None = None  # what the user is being asked for

    @property
    def available(self) -> bool:
        return self._dialogs is not None

    async def ask(self, what: str, show: Callable[[Dialogs], Awaitable[T]]) -> T | None:
        if (dialogs := self._dialogs) is None:
            return None

        async def shown() -> T:
            return await show(dialogs)

        async with self._turn:
            self.open = what
            self._runtime.bus.changed()
            # In the front end's own context, so that the tasks of its widgets are not taken for the extension's.
            task = asyncio.Task(shown(), context=self._runtime.bus.context.copy())
            try:
                await asyncio.wait([task])
                return None if task.cancelled() else task.result()
            finally:
                self.open = None
                self._runtime.bus.changed()
                await tasks.stop([task], 1)


class UI:
    """Dialogs take turns. Without a front end that has them, they return "no" or `None` at once."""

    def __init__(self, host: "Host", extension: Extension, check: Callable[[], None]) -> None:
        self._host = host
        self._extension = extension
        self._check = check

    def notify(self, text: str, level: Level = "info") -> None:
        """Show a line in the transcript. It is not stored, and the model does not see it."""
        self._check()
        if level not in get_args(Level):
            raise ValueError(f"level must be one of {', '.join(get_args(Level))}, not {level!r}")
        self._host.runtime.bus.post(Notification(str(text), level, self._host.name_of(self._extension)))

    async def confirm(self, title: str, message: str = "") -> bool:
        return bool(await self._ask(lambda dialogs: dialogs.confirm(str(title), str(message))))

    async def select(self, title: str, options: Sequence[str]) -> str | None:
        if isinstance(options, str) or not options or not all(isinstance(option, str) for option in options):
            raise ValueError("options must be a list of at least one string")
        return await self._ask(lambda dialogs: dialogs.select(str(title), list(options)))

    async def input(self, title: str, placeholder: str = "") -> str | None:
        return await self._ask(lambda dialogs: dialogs.input(str(title), str(placeholder)))

    async def editor(self, title: str, text: str = "") -> str | None:
        return await self._ask(lambda dialogs: dialogs.editor(str(title), str(text)))

    async def custom(self, screen: Any) -> Any:
        """Show a Textual screen, and return what it is dismissed with."""
        return await self._ask(lambda dialogs: dialogs.custom(screen))

    def set_status(self, key: str, text: str | None) -> None:
        """Show `text` in the footer; `None` removes it."""
        self._set(self._extension.statuses, key, None if text is None else str(text))

    def set_widget(self, key: str, content: Any) -> None:
        """Show text, a list of lines or a Rich renderable above the editor; `None` removes it."""
        self._set(self._extension.widgets, key, "\n".join(map(str, content)) if isinstance(content, list) else content)

    def _set(self, shown: dict[str, Any], key: str, value: object) -> None:
        def apply() -> None:
            if value is None:
                shown.pop(key, None)
            else:
                shown[key] = value
            self._host.runtime.bus.changed()

        self._check()
        self._host.runtime.home.soon(apply)

    @on_loop
    async def _ask(self, show: Callable[[Dialogs], Awaitable[T]]) -> T | None:
        self._check()
        return await self._host.dialogs.ask(f"your answer to {self._extension.id}", show)
