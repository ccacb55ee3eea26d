"""Shows text that may be longer than its place on the screen."""

import sys
from collections.abc import Callable, Sequence

from textual.events import Key

from lull_tui.keys import LISTS
from lull_tui.panels.panel import Panel, title_rule
from lull_tui.widgets.rows import Row, hints


class ScrollingText:
    """Rows that `make` draws for a width, and the part of them that is in view."""

    def __init__(self, make: Callable[[int], Sequence[Row]]) -> None:
        self._make = make
        self._rows: Sequence[Row] = ()
        self._width = 0
        self._top = 0
        self._page_size = 0

    @property
    def position(self) -> str:
        """Which rows are in view, such as "lines 1-10 of 40", or "" if all are."""
        if len(self._rows) <= self._page_size:
            return ""
        return f"lines {self._top + 1:,}-{self._top + self._page_size:,} of {len(self._rows):,}"

    @property
    def is_at_end(self) -> bool:
        """Whether the last row is in view."""
        return self._top + self._page_size >= len(self._rows)

    def scroll(self, lines: int) -> None:
        """Scroll down, or up if `lines` is negative, stopping at either end."""
        last_top = len(self._rows) - self._page_size
        self._top = max(min(self._top + lines, last_top), 0)

    def turn_page(self, action: str | None) -> None:
        """Scroll by a page if a key's action asks for it."""
        lines = max(self._page_size - 1, 1)
        if action == "select_page_down":
            self.scroll(lines)
        elif action == "select_page_up":
            self.scroll(-lines)

    def draw(self, width: int, height: int) -> list[Row]:
        """Return the rows in view."""
        if width != self._width:
            self._rows = self._make(width)
            self._width = width
        self._page_size = max(height, 1)
        self.scroll(0)  # the rows or the page may have changed size
        return list(self._rows[self._top : self._top + self._page_size])


class Pager(Panel[bool]):
    """A panel with text to read. If `onward` says what Enter leads to, Enter answers True; all else answers False."""

    def __init__(self, title: str, make: Callable[[int], Sequence[Row]], onward: str = "") -> None:
        super().__init__()
        self._title = title
        self._text = ScrollingText(make)
        self._onward = onward

    def key(self, event: Key) -> None:
        action = self.keys.action(event.key, LISTS)
        if action == "confirm":
            self.finish(bool(self._onward))
        elif action == "cancel" or event.key == "q":
            self.finish(False)
        elif action == "select_up":
            self.scroll(-1)
        elif action == "select_down":
            self.scroll(1)
        elif event.key == "home":
            self.scroll(-sys.maxsize)
        elif event.key == "end":
            self.scroll(sys.maxsize)
        elif event.key == "space":
            self._text.turn_page("select_page_down")
        else:
            self._text.turn_page(action)

    def scroll(self, lines: int) -> None:
        self._text.scroll(lines)

    def draw(self, width: int, height: int) -> list[Row]:
        rows = self._text.draw(width, height - 3)
        position = self._text.position
        keys = []
        if self._onward:
            keys.append(self.keys.hint("confirm", self._onward))
        if position:
            keys.append(self.keys.hint("select_page_down", "for more"))
        keys.append(self.keys.hint("cancel", "to close"))
        return [title_rule(width, self._title, position), *rows, [], hints(width, *keys)[0]]
