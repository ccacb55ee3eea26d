"""The base of the widgets below the transcript: a Textual widget that draws rows of styled text."""

import asyncio
import re
from collections.abc import Mapping

from rich.segment import Segment
from rich.style import Style
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from lull_runtime.system.safe_text import clean
from lull_tui.textual_adapter import repaint_now, run_for
from lull_tui.widgets.rows import Row

_TAB_OR_NEWLINE = re.compile("[\n\t]")


class RowWidget(Widget):
    """A widget as tall as the rows that `draw` returns. Only rows that changed are sent to the terminal.

    All text is cleaned here, so no escape sequence reaches the terminal, whoever made the row.
    """

    DEFAULT_CSS = "RowWidget { height: 0; }"
    ALLOW_SELECT = False

    def __init__(self) -> None:
        super().__init__()
        self._palette: Mapping[str, Style] = {}
        self._rows: list[Row] = []
        self._strips: dict[int, Strip] = {}
        self._strip_width = 0
        self._redraw_due = False

    def draw(self, width: int, height: int) -> list[Row]:
        """Return the widget's rows for a terminal of this size. Each subclass implements this."""
        raise NotImplementedError

    def set_palette(self, palette: Mapping[str, Style]) -> None:
        """Draw in other colours."""
        self._palette = palette
        self._strips.clear()
        self.refresh()

    def redraw(self) -> None:
        """Draw again once the keys and events that have already arrived are handled."""
        if not self._redraw_due and self.is_attached:
            self._redraw_due = True
            asyncio.get_running_loop().call_soon(self._redraw_now)

    def update(self) -> None:
        """Draw again now, and repaint what changed."""
        before = self._rows
        self._rows = self.draw(*self.app.size)
        if len(self._rows) != len(before):
            self._strips.clear()
            self.styles.height = len(self._rows)
            self.refresh()
            return
        changed = [y for y, row in enumerate(self._rows) if row != before[y]]
        if not changed:
            return
        for y in changed:
            self._strips.pop(y, None)
        repaint_now(self, [Region(0, y, self.size.width, 1) for y in changed])

    def render_lines(self, crop: Region) -> list[Strip]:
        """Return the strips that Textual asks for."""
        if self.size.width != self._strip_width:
            self._strip_width = self.size.width
            self._strips.clear()
        return [self._strip(y).crop(crop.x, crop.right) for y in crop.line_range]

    def _redraw_now(self) -> None:
        self._redraw_due = False
        run_for(self, self.update)

    def _strip(self, y: int) -> Strip:
        if y not in self._strips:
            row = self._rows[y] if y < len(self._rows) else ()
            segments = [Segment(_TAB_OR_NEWLINE.sub(" ", clean(text)), self._style(style)) for text, style in row]
            self._strips[y] = Strip(segments).adjust_cell_length(self._strip_width, self._palette[""])
        return self._strips[y]

    def _style(self, style: str | Style) -> Style:
        if isinstance(style, str):
            return self._palette[style]
        if self.app.no_color:
            style = style.without_color
        return self._palette[""] + style
