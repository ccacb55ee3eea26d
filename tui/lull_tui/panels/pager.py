"""Text that may be longer than its place on the screen."""

from collections.abc import Callable, Sequence

from textual.events import Key

from lull_tui.panels.panel import Panel
from lull_tui.widgets.rows import Row, hints, one_line, rule
from lull_tui.widgets.scrolling_list import LISTS


class Passage:
    """Rows made for a width, and the part of them in view."""

    def __init__(self, make: Callable[[int], Sequence[Row]]) -> None:
        self._make = make
        self._rows: Sequence[Row] = ()
        self._width = self._top = self._page = 0

    def scroll(self, lines: int) -> None:
        self._top = max(min(self._top + lines, len(self._rows) - self._page), 0)

    def page(self, action: str | None) -> None:
        if action in ("select_page_up", "select_page_down"):
            self.scroll(max(self._page - 1, 1) * (1 if action == "select_page_down" else -1))

    @property
    def position(self) -> str:
        """Such as "lines 1-10 of 40", or nothing if all are in view."""
        if len(self._rows) <= self._page:
            return ""
        return f"lines {self._top + 1:,}-{self._top + self._page:,} of {len(self._rows):,}"

    def draw(self, width: int, height: int) -> list[Row]:
        if width != self._width:
            self._width, self._rows = width, self._make(width)
        self._page = max(height, 1)
        self.scroll(0)
        return list(self._rows[self._top : self._top + self._page])


class Pager(Panel[bool]):
    """Something to read. If `onward` says what Enter leads to, Enter answers `True`."""

    def __init__(self, title: str, make: Callable[[int], Sequence[Row]], onward: str = "") -> None:
        super().__init__()
        self._title = title
        self._passage = Passage(make)
        self._onward = onward

    def key(self, event: Key) -> None:
        action = self.keys.action(event.key, LISTS)
        if action in ("confirm", "cancel") or event.key == "q":
            self.finish(action == "confirm" and bool(self._onward))
        elif action in ("select_up", "select_down"):
            self.scroll(1 if action == "select_down" else -1)
        elif event.key in ("home", "end"):
            self.scroll(10**9 if event.key == "end" else -(10**9))
        else:
            self._passage.page("select_page_down" if event.key == "space" else action)

    def scroll(self, lines: int) -> None:
        self._passage.scroll(lines)

    def draw(self, width: int, height: int) -> list[Row]:
        rows = self._passage.draw(width, height - 3)
        position, hint = self._passage.position, self.keys.hint
        title = rule(width, [(one_line(self._title), "bold")], [(position, "muted")] if position else [])
        scrolling = position and hint("select_page_down", "for more")
        keys = hints(width, self._onward and hint("confirm", self._onward), scrolling, hint("cancel", "to close"))
        return [title, *rows, [], *keys[:1]]
