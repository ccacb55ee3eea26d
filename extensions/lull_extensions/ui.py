"""What extensions can show and ask, and what a front end implements for that."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar, get_args

from lull_extensions.extension import Extension, Placement, Slot
from lull_extensions.front_end import PromptEditor, TerminalApp
from lull_extensions.threads import ExtensionHandle, live, on_loop
from lull_runtime.agent.activity import Activity
from lull_runtime.agent.runtime import Runtime
from lull_runtime.errors import LullError
from lull_runtime.events import Level, Notification, PreviewKind
from lull_runtime.immutable import immutable
from lull_runtime.limits import PROMPT_CHARS
from lull_runtime.messages import Json
from lull_runtime.system import tasks

if TYPE_CHECKING:
    from rich.segment import Segment
    from rich.text import Text

T = TypeVar("T")
NotifyKind = Literal["text", "diff", "markdown"]  # the kinds of notification that an extension can send


def check_kind(kind: object) -> None:
    """Raise `ValueError` unless it is a kind of notification that an extension can send."""
    if kind not in get_args(NotifyKind):
        raise ValueError(f"kind must be one of {', '.join(get_args(NotifyKind))}, not {kind!r}")


@immutable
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
    preview_kind: PreviewKind = "text"
    subagent: str | None = None  # the name of the subagent that made the call
    prefix: str | None = None  # what the lasting choices cover, a line each, if the user may edit that
    waivable: bool = False  # only the permission mode asks, and no rule or guard

    @property
    def explanation(self) -> str:
        """The description, after a line that says which subagent asks, if one does."""
        if self.subagent is None:
            return self.description
        return f'The subagent "{self.subagent}" asks.\n{self.description}'.strip()


@immutable
class ApprovalAnswer:
    """What the user said to an `ApprovalRequest`."""

    choice: str | None  # None for no
    reason: str = ""  # for the model, after a no
    stop: bool = False  # after a no: stop all work too, as Esc does
    prefix: str | None = None  # in place of a choice: the edited prefix, with which the question is asked again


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
        self.asked = 0  # the dialogs that are open or wait for their turn

    @property
    def available(self) -> bool:
        """Whether the front end has dialogs."""
        return self._dialogs is not None

    @property
    def prompt_editor(self) -> PromptEditor | None:
        """The front end, if it has a place where prompts are written."""
        return self._dialogs if isinstance(self._dialogs, PromptEditor) else None

    @property
    def terminal_app(self) -> TerminalApp | None:
        """The front end, if it runs in a terminal."""
        return self._dialogs if isinstance(self._dialogs, TerminalApp) else None

    def activities(self) -> list[Activity]:
        """The dialog that is open, if any."""
        return [Activity("dialog", self._open)] if self._open else []

    async def ask(self, what: str, show: Callable[[Dialogs], Awaitable[T]]) -> T | None:
        """Wait for the turn, and return what `show` does; `None` if there are no dialogs."""
        if self._dialogs is None:
            return None
        self.asked += 1
        try:
            return await self._show_in_turn(self._dialogs, what, show)
        finally:
            self.asked -= 1

    async def _show_in_turn(self, dialogs: Dialogs, what: str, show: Callable[[Dialogs], Awaitable[T]]) -> T | None:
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

    async def confirm(self, title: str, message: str = "", *, default: bool = True) -> bool:
        """Ask for a yes or a no. `default` is the answer that the terminal app selects at first."""
        app = self._dialogs.terminal_app
        if app:
            return bool(await self._ask(lambda _: app.confirm(str(title), str(message), default=default)))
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

    @property
    def dialogs_waiting(self) -> int:
        """How many dialogs wait behind the one that is open. A screen that stays open for long should say so."""
        return max(0, self._dialogs.asked - 1)

    def set_status(self, key: str, text: "str | Text | None") -> None:
        """Show `text` in the footer; `None` removes it."""
        self._set(self._extension.statuses, key, _line(text))

    @live
    def set_widget(self, key: str, content: Any, *, placement: Placement = "above") -> None:
        """Show text, a list of lines or a Rich renderable above or below the editor; `None` removes it."""
        if placement not in get_args(Placement):
            raise ValueError(f"placement must be one of {', '.join(get_args(Placement))}, not {placement!r}")
        for place, widgets in self._extension.widgets.items():
            self._set(widgets, key, _drawable(content) if place == placement else None)

    def set_header(self, content: Any) -> None:
        """Show text, a list of lines or a Rich renderable at the top of the screen; `None` removes it."""
        self._set_slot("header", _drawable(content))

    def set_footer(self, content: Any) -> None:
        """Show text, a list of lines or a Rich renderable in place of the status line; `None` brings that back."""
        self._set_slot("footer", _drawable(content))

    def set_title(self, text: str | None) -> None:
        """Set the title of the terminal's window; `None` brings Lull's own back."""
        self._set_slot("title", None if text is None else str(text))

    def set_working_message(self, text: "str | Text | None") -> None:
        """Set what the footer says while the model or its tools work; `None` brings Lull's own words back."""
        self._set_slot("working_message", _line(text))

    def set_working_indicator(self, text: "str | Text | None") -> None:
        """Set the mark before the working message; `None` brings the dot back. Set it again to animate it."""
        self._set_slot("working_indicator", _line(text))

    def set_editor_highlights(self, words: Mapping[str, str | Sequence[str]] | None) -> None:
        """Draw each word, wherever it stands in the editor, in a Rich style; its letters take turns through a list."""
        from rich.style import Style

        parsed = {}
        for word, styles in (words or {}).items():
            if not (isinstance(word, str) and word and styles):
                raise ValueError('highlights map a word to its style, as in {"TODO": "bold red"}')
            names = [styles] if isinstance(styles, str) else styles
            parsed[word] = [Style.parse(name) for name in names]
        self._set_slot("editor_highlights", parsed or None)

    def set_theme(self, name: str | None) -> None:
        """Use a theme without saving the choice; `None` brings the user's own back."""
        self._set_slot("theme", None if name is None else str(name))

    def color(self, name: str) -> str:
        """A colour of the current theme, such as "accent", as a Rich style. Outside the terminal app, "default"."""
        app = self._dialogs.terminal_app
        color = app.color(name) if app else "default"
        if color is None:
            raise ValueError(f'a theme has no colour "{name}"; use one such as "accent", "muted" or "error"')
        return color

    @live
    def alert(self, text: str) -> None:
        """Have the terminal show a desktop notification, unless the user is known to be looking at it."""
        app = self._dialogs.terminal_app
        if app:
            app.alert(str(text))

    @property
    def editor_text(self) -> str:
        """What the user has written in the editor and not yet sent. Empty where there is no editor."""
        self._check()
        editor = self._dialogs.prompt_editor
        return editor.editor_text if editor else ""

    @live
    def set_editor_text(self, text: str) -> bool:
        """Replace the editor's text. Returns `False` if the front end has nowhere to put it."""
        self._check()
        if not isinstance(text, str):
            raise TypeError(f"the editor takes a string, not {type(text).__name__}")
        if len(text) > PROMPT_CHARS:
            raise ValueError(f"a prompt holds at most {PROMPT_CHARS:,} characters, and this has {len(text):,}")
        editor = self._dialogs.prompt_editor
        if editor is None:
            return False
        editor.set_editor_text(text)
        return True

    @property
    def has_terminal(self) -> bool:
        """Whether the front end is the terminal app, which screens, `terminal` and `edit_file` need."""
        return self._dialogs.terminal_app is not None

    @asynccontextmanager
    async def terminal(self) -> AsyncIterator[None]:
        """Lend the real terminal to the programs that are started in the block. The session goes on unseen."""
        loan = ExitStack()
        await self._borrow_terminal(loan)
        try:
            yield
        finally:
            self._loop.soon(loan.close)

    @on_loop
    async def edit_file(self, path: str | Path, line: int | None = None) -> None:
        """Open a file in the user's editor program and wait for it to exit. Raises `LullError` if that fails."""
        await self._terminal_app("ui.edit_file()").edit_file(self._runtime.cwd / path, line)

    @on_loop
    async def move_to(self, folder: Path) -> bool:
        """Close the session, and start a new one in `folder` with the same flags. Returns whether the app will."""
        if not folder.is_dir():
            raise LullError(f"{folder} is not a folder")
        app = self._dialogs.terminal_app
        return app is not None and app.move_to(folder.resolve())

    def diff_rows(self, diff: str, width: int) -> "Iterator[list[Segment]]":
        """Draw a unified diff as the transcript does, for a screen of your own. Rows are made as they are taken."""
        return self._terminal_app("ui.diff_rows()").diff_rows(diff, width)

    @on_loop
    async def _borrow_terminal(self, loan: ExitStack) -> None:
        loan.enter_context(self._terminal_app("ui.terminal()").lend_terminal())

    def _terminal_app(self, needed_by: str) -> TerminalApp:
        self._check()
        app = self._dialogs.terminal_app
        if app is None:
            raise LullError(f"{needed_by} works only in the terminal app")
        return app

    def _set_slot(self, slot: Slot, content: object) -> None:
        self._set(self._extension.slots, slot, content)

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
        return await self._dialogs.ask("your answer", show)


def _line(text: object) -> "str | Text | None":
    """Keep Rich's styled text, and make a string of anything else."""
    if text is None or isinstance(text, str):
        return text
    from rich.console import Console
    from rich.text import Text

    if not isinstance(text, Text):
        return str(text)
    line = Text.assemble(text)  # a copy, in which the style of the whole is a span too
    list(line.render(Console()))  # so that a wrong style fails here, and not at each repaint
    return line


def _drawable(content: Any) -> Any:
    """Join a list of lines into one text, and leave anything else as it is."""
    if isinstance(content, list):
        return "\n".join(map(str, content))
    return content
