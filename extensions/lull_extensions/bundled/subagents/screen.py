"""The screen that follows one subagent's conversation, with a line to steer it."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import ClassVar

from rich.segment import Segments
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.screen import Screen
from textual.widgets import Input, RichLog, Static

from lull import UI, AnyMessage, LullError, clean_text

from .subagent import Subagent

_KEYS_AT_WORK = "enter to steer · ctrl+s to stop it · ↑↓ to scroll · esc to close"
_KEYS_ENDED = "enter to follow up · ↑↓ to scroll · esc to close"
_REFRESH_SECONDS = 0.2


class SubagentScreen(Screen[None]):
    """Follows one subagent. `blocks` gives the text and style of its messages; `tell` and `stop` return a line."""

    DEFAULT_CSS: ClassVar[str] = """
    SubagentScreen { padding: 0 1; }
    SubagentScreen Static { height: auto; }
    SubagentScreen #heading { text-wrap: nowrap; text-overflow: ellipsis; }
    SubagentScreen RichLog { height: 1fr; margin: 1 0; background: transparent; overflow-x: hidden; }
    """

    def __init__(
        self,
        subagent: Subagent,
        blocks: Callable[[Sequence[AnyMessage]], Iterable[tuple[str, str]]],
        heading: Callable[[Subagent], str],
        ui: UI,
        tell: Callable[[str], Awaitable[str]],
        stop: Callable[[], str],
    ) -> None:
        super().__init__()
        self._subagent = subagent
        self._blocks = blocks
        self._heading = heading
        self._ui = ui
        self._tell = tell
        self._stop = stop
        self._messages_drawn = 0
        self._is_behind = True  # the conversation may have messages that are not drawn
        self._note = ""

    def compose(self) -> ComposeResult:
        """The heading, the conversation, the reply that is arriving, the line to type in and the keys."""
        yield Static(id="heading")
        yield RichLog(wrap=True, min_width=1, auto_scroll=False)
        yield Static(id="arriving")
        yield Input(placeholder="Tell it something", compact=True)
        yield Static(id="keys")

    def on_mount(self) -> None:
        """Start following."""
        self.query_one(Input).focus()
        self.set_interval(_REFRESH_SECONDS, self._draw)

    def on_resize(self) -> None:
        """Wrap everything afresh."""
        self.query_one(RichLog).clear()
        self._messages_drawn = 0
        self._is_behind = True
        self.call_after_refresh(self._draw)

    async def on_key(self, event: events.Key) -> None:
        """Scroll, send, stop or leave. Other keys are typed."""
        log = self.query_one(RichLog)
        moves = {"up": -1, "down": 1, "pageup": -log.size.height, "pagedown": log.size.height}
        line = self.query_one(Input)
        try:
            if event.key in ("escape", "ctrl+c"):
                self.dismiss(None)
            elif event.key == "ctrl+s":
                self._note = self._stop()
            elif event.key == "enter" and line.value.strip():
                self._note = await self._tell(line.value)
                self._is_behind = True
                line.clear()
            elif event.key in moves:
                log.scroll_relative(y=moves[event.key], animate=False)
            else:
                return
        except LullError as error:
            self._note = str(error)
        event.stop()

    def _draw(self) -> None:
        subagent = self._subagent
        try:
            if self._is_behind or subagent.is_working:
                self._is_behind = subagent.is_working
                self._draw_new_messages()
        except LullError as error:
            self._note = str(error)
        self.query_one("#heading", Static).update(Text(self._heading(subagent), "bold"))
        self.query_one("#arriving", Static).update(Text(" ".join(clean_text(subagent.streaming[-200:]).split())))
        hints = _KEYS_AT_WORK if subagent.is_working else _KEYS_ENDED
        keys = Text(f"{self._note}\n{hints}".strip(), "dim")
        if self._ui.dialogs_waiting:
            keys = Text("A question is waiting for you: press esc to answer it.", "bold reverse")
        self.query_one("#keys", Static).update(keys)

    def _draw_new_messages(self) -> None:
        log = self.query_one(RichLog)
        width = max(10, self.size.width - 4)
        follows = log.is_vertical_scroll_end
        messages = self._subagent.messages()[self._messages_drawn :]
        self._messages_drawn += len(messages)
        for text, style in self._blocks(messages):
            if style == "diff":
                for row in self._ui.diff_rows(text, width):
                    log.write(Segments(row), width=width, scroll_end=follows)
            else:
                log.write(Text(text, style), width=width, scroll_end=follows)
