"""The place below the transcript that holds the editor, or the panel that stands in for it."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from textual import events
from textual.geometry import Offset

from lull_tui.editor.editor import Editor
from lull_tui.keys import LISTS, Keymap
from lull_tui.panels.panel import PAGE_ACTIONS, Panel
from lull_tui.widgets.row_widget import RowWidget
from lull_tui.widgets.rows import GUTTER, Row

T = TypeVar("T")

_KEY_REPEAT_SECONDS = 0.3
_EDITOR_ROWS_BELOW_PANEL = 4
_ACTIONS_WITHOUT_FOCUS = ("cancel", *PAGE_ACTIONS)


class InputArea(RowWidget):
    """Draws the editor and the topmost panel, and decides which of them gets a key.

    A panel that opens by itself, such as a request for approval, never takes keys from someone who is typing. It is
    shown above the editor, without the focus, until an arrow key hands the focus over.
    """

    def __init__(self, editor: Editor) -> None:
        super().__init__()
        self.editor = editor
        self.keys = Keymap.default()
        self.on_panels: Callable[[], None] = lambda: None  # called when a panel opens or closes
        self._panels: list[Panel[Any]] = []  # the last is on top
        self._unasked: set[Panel[Any]] = set()
        self._editor_top: int | None = 0  # the row at which the editor was last drawn, if it was
        self._last_enter_time = 0.0
        self._has_typed = False  # until then, text in the editor is a recovered draft that nobody is working on
        editor.redraw = self.redraw

    @property
    def panel(self) -> Panel[Any] | None:
        """The panel that is shown, if any."""
        for panel in self._panels[::-1]:
            if not panel.answer.done():
                return panel
        return None

    async def ask(self, panel: Panel[T], *, unasked: bool = False) -> T | None:
        """Show a panel and wait for its answer. One that the user did not open (`unasked`) waits behind the others."""
        panel.keys = self.keys
        panel.redraw = self.redraw
        if unasked:
            is_typing = self._has_typed and bool(self.editor.buffer.text)
            panel.focused = not is_typing and self.panel is None
            self._unasked.add(panel)
            self._panels.insert(0, panel)
        else:
            self._panels.append(panel)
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
        """Cancel every panel."""
        for panel in self._panels:
            panel.finish(None)

    def panel_key(self, event: events.Key) -> bool:
        """Offer a key to the panel. Returns whether it was used up; if not, it is for the editor."""
        action = self.keys.action(event.key, LISTS)
        is_repeated_enter = self._note_enter(action)
        panel = self.panel
        if panel is None:
            self._has_typed = True
            return False

        if self._yields_to_typing(panel):
            if is_repeated_enter and panel.focused:  # a held key must not answer a question that nobody has read
                return True
            is_editing_key = event.is_printable or self.keys.action(event.key, "Editing")
            if action is None and is_editing_key:
                panel.focused = False

        if not panel.focused and action in ("select_up", "select_down"):
            panel.focused = True
            return True
        if panel.focused or action in _ACTIONS_WITHOUT_FOCUS:
            panel.key(event)
            return True
        self._has_typed = True
        return False

    def paste(self, text: str) -> None:
        """Give pasted text to the panel if it takes any, and otherwise to the editor."""
        self._has_typed = True
        panel = self.panel
        if panel and self._yields_to_typing(panel):
            panel.focused = False
        if panel and panel.focused:
            panel.paste(text)
        else:
            self.editor.paste(text)
        self.redraw()

    def draw(self, width: int, height: int) -> list[Row]:
        # Five rows are left for the transcript and the footer, or in a low terminal as few as two.
        max_rows = max(height - 5, min(height - 2, 8), 2)
        panel = self.panel
        if panel and panel.focused:
            rows = panel.draw(width, max_rows)
            cursor = panel.cursor
            self._editor_top = None
        else:
            editor_rows = self.editor.draw(width, _EDITOR_ROWS_BELOW_PANEL if panel else max_rows, self.keys)
            rows = self._unfocused_rows(panel, width, max_rows - len(editor_rows)) if panel else []
            self._editor_top = len(rows)
            x, y = self.editor.cursor
            cursor = (x, y + self._editor_top)
            rows += editor_rows
        if cursor:
            x, y = cursor
            top = self.region.bottom - len(rows)
            self.app.cursor_position = Offset(x, top + y)
        return rows

    def on_click(self, event: events.Click) -> None:
        """Move the editor's cursor there, or give the panel the focus and the click."""
        if self._editor_top is not None and event.y >= self._editor_top:
            self.editor.click(event.x, event.y - self._editor_top)
        elif self.panel:
            self.panel.focused = True
            self.panel.click(event.y)
        self.redraw()

    def on_mouse_scroll_up(self) -> None:
        """Scroll the panel or the completion menu up."""
        self._turn_wheel(-1)

    def on_mouse_scroll_down(self) -> None:
        """Scroll the panel or the completion menu down."""
        self._turn_wheel(1)

    def _turn_wheel(self, lines: int) -> None:
        if self.panel:
            self.panel.scroll(lines)
        else:
            completion = self.editor.completion
            completion.listing.step(lines, completion.count)
        self.redraw()

    def _note_enter(self, action: str | None) -> bool:
        """Keep the time of the last Enter. Returns whether this key is an Enter that comes right after another."""
        if action != "confirm":
            self._last_enter_time = 0.0
            return False
        now = time.monotonic()
        is_repeated = now - self._last_enter_time < _KEY_REPEAT_SECONDS
        self._last_enter_time = now
        return is_repeated

    def _yields_to_typing(self, panel: Panel[Any]) -> bool:
        return panel in self._unasked and not panel.takes_text

    def _unfocused_rows(self, panel: Panel[Any], width: int, height: int) -> list[Row]:
        """Draw a panel with, in place of its own keys, the one that gives it the focus."""
        rows = panel.draw(width, height)
        if rows:
            hint = self.keys.hint("select_down", "to answer; until then your keys go to the editor")
            rows[-1] = [GUTTER, (hint, "warning")]
        return rows
