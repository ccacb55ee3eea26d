"""The place below the transcript: the editor, or the dialog that stands in for it."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from textual import events
from textual.geometry import Offset

from lull_tui.editor.editor import Editor
from lull_tui.keys import Keymap
from lull_tui.panels.panel import Panel
from lull_tui.widgets.rows import GUTTER, Row, Rows
from lull_tui.widgets.scrolling_list import LISTS

T = TypeVar("T")
_KEY_REPEAT_SECONDS = 0.3


class InputArea(Rows):
    """A dialog that opens by itself never takes keys from someone who is typing: an arrow key hands them over."""

    def __init__(self, editor: Editor) -> None:
        super().__init__()
        self.editor = editor
        self.keys = Keymap.default()
        self._panels: list[Panel[Any]] = []
        self._unasked: set[Panel[Any]] = set()
        self._editor_top: int | None = 0
        self._last_enter = 0.0
        self._typed = False  # until then, text in the editor is a recovered draft that nobody is working on
        self.on_panels: Callable[[], None] = lambda: None
        editor.redraw = self.redraw

    @property
    def panel(self) -> Panel[Any] | None:
        return next((panel for panel in reversed(self._panels) if not panel.answer.done()), None)

    async def ask(self, panel: Panel[T], *, unasked: bool = False) -> T | None:
        panel.keys, panel.redraw = self.keys, self.redraw
        if unasked:  # it waits behind whatever the user has open
            panel.focused = not (self._typed and self.editor.buffer.text) and not self.panel
            self._unasked.add(panel)
        self._panels.insert(0 if unasked else len(self._panels), panel)
        self.redraw()
        self.on_panels()
        try:
            return await panel.answer
        finally:
            self._panels.remove(panel)
            self._unasked.discard(panel)
            self.redraw()
            self.on_panels()

    def close_all(self) -> None:
        for panel in self._panels:
            panel.finish(None)

    def panel_key(self, event: events.Key) -> bool:
        """Whether a dialog used the key up."""
        panel, action = self.panel, self.keys.action(event.key, LISTS)
        repeated = False
        if action == "confirm":
            repeated, self._last_enter = time.monotonic() - self._last_enter < _KEY_REPEAT_SECONDS, time.monotonic()
        else:
            self._last_enter = 0.0
        self._typed = self._typed or panel is None
        if panel is None:
            return False
        if panel in self._unasked and not panel.takes_text:
            if repeated and panel.focused:
                return True
            if action is None and (event.is_printable or self.keys.action(event.key, "Editing")):
                panel.focused = False
        if not panel.focused and action in ("select_up", "select_down"):
            panel.focused = True
        elif panel.focused or action in ("cancel", "select_page_up", "select_page_down"):
            panel.key(event)
        else:
            self._typed = True
            return False
        return True

    def paste(self, text: str) -> None:
        panel, self._typed = self.panel, True
        if panel and panel in self._unasked and not panel.takes_text:
            panel.focused = False
        (panel if panel and panel.focused else self.editor).paste(text)
        self.redraw()

    def draw(self, width: int, height: int) -> list[Row]:
        panel, room = self.panel, max(height - 5, min(height - 2, 8), 2)
        if panel and panel.focused:
            rows, cursor, self._editor_top = panel.draw(width, room), panel.cursor, None
        else:
            editor = self.editor.draw(width, 4 if panel else room, self.keys)
            rows = panel.draw(width, room - len(editor)) if panel else []
            if rows:
                rows[-1] = [
                    GUTTER,
                    (self.keys.hint("select_down", "to answer; until then your keys go to the editor"), "warning"),
                ]
            cursor, self._editor_top = (self.editor.cursor[0], self.editor.cursor[1] + len(rows)), len(rows)
            rows += editor
        if cursor:
            self.app.cursor_position = Offset(cursor[0], cursor[1] + self.region.bottom - len(rows))
        return rows

    def on_click(self, event: events.Click) -> None:
        if self._editor_top is not None and event.y >= self._editor_top:
            self.editor.click(event.x, event.y - self._editor_top)
        elif self.panel:
            self.panel.focused = True
            self.panel.click(event.y)
        self.redraw()

    def on_mouse_scroll_up(self) -> None:
        self._wheel(-1)

    def on_mouse_scroll_down(self) -> None:
        self._wheel(1)

    def _wheel(self, lines: int) -> None:
        if self.panel:
            self.panel.scroll(lines)
        else:
            self.editor.completion.listing.step(lines, self.editor.completion.count)
        self.redraw()
