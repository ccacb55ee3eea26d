"""Chooses one of many rows by typing a part of it. Drawing costs only what is visible, however many there are."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size
from textual.events import Key

from lull_tui.editor.field import Field
from lull_tui.keys import LISTS
from lull_tui.panels.panel import MAX_PASTED_QUERY_CHARS, Panel, title_rule
from lull_tui.widgets.fuzzy_search import FuzzySearch
from lull_tui.widgets.rows import GUTTER, Row, blank_rows, excerpt, fit, hints
from lull_tui.widgets.scrolling_list import ScrollingList

_ROWS_ABOVE_LIST = 2  # the title and the search field


class Picked(NamedTuple):
    """A picker's answer."""

    item: int  # the index in its texts, or -1 if nothing matched
    action: str  # "confirm", or one of the picker's own


class Picker(Panel[Picked]):
    """A search field above a list.

    `texts` are searched, and `row(index, width)` draws one. `actions` maps more actions of the keymap's `group` to
    their hints; their keys answer as Enter does. `on_move` is told each newly selected index. Without `ranked`,
    matches keep their order.
    """

    def __init__(
        self,
        title: str,
        texts: Sequence[str],
        row: Callable[[int, int], Row] | None = None,
        *,
        at: int = 0,
        query: str = "",
        group: str = "",
        actions: dict[str, str] | None = None,
        on_move: Callable[[int], None] | None = None,
        empty: str = "Nothing matches.",
        ranked: bool = True,
    ) -> None:
        super().__init__()
        self.title = title
        self.empty = empty
        self.field = Field(query, placeholder="Type to search")
        self.listing = ScrollingList()
        self.draw_row = row
        self._group = group
        self._actions = actions or {}
        self._on_move = on_move
        self._ranked = ranked
        self._visible_rows = 0
        self.show(texts, at)

    @classmethod
    def columns(cls, rows: Sequence[tuple[str, str]]) -> Callable[[int, int], Row]:
        """Return a `row` function that draws a name and, in a column beside it, a remark."""
        widest = max((cell_len(name) for name, _ in rows), default=0)

        def row(index: int, width: int) -> Row:
            name, remark = rows[index]
            column_width = min(widest, width // 2)
            padded = set_cell_size(name, max(column_width, cell_len(name)))
            return [(padded, ""), ("  " + excerpt(remark), "muted")]

        return row

    @property
    def query(self) -> str:
        """The text in the search field."""
        return self.field.buffer.value

    @property
    def found(self) -> Sequence[int]:
        """The indexes of the matching texts, in the order shown."""
        return self.search.found

    @property
    def searching(self) -> bool:
        """Whether `found` may still change."""
        return self.search.running

    @property
    def current(self) -> int:
        """The index of the selected text, or -1 if nothing matches."""
        found = self.found
        if not found:
            return -1
        return found[min(self.listing.at, len(found) - 1)]

    def show(self, texts: Sequence[str], at: int = 0) -> None:
        """Replace the texts, and select row `at`. The query stays."""
        self.texts = texts
        self.search = FuzzySearch(texts, self._search_done, ranked=self._ranked)
        self.listing.at = at
        self.search.start(self.query)
        self.redraw()

    def offer(self, group: str, actions: dict[str, str]) -> None:
        """Replace the picker's own actions."""
        self._group = group
        self._actions = actions

    def act(self, action: str) -> None:
        """Answer with the selected row and an action. Enter does nothing while nothing matches."""
        self.search.finish()
        if self.found or action != "confirm":
            self.finish(Picked(self.current, action))

    def row(self, index: int, width: int) -> Row:
        """Draw the row for one text."""
        if self.draw_row:
            return self.draw_row(index, width)
        return [(excerpt(self.texts[index]), "")]

    def preview(self, width: int, height: int) -> list[Row]:
        """Return rows about the selected item, to go below the list."""
        return []

    def query_changed(self) -> None:
        """Search again."""
        self.search.start(self.query)

    def key(self, event: Key) -> None:
        action = self.keys.action(event.key, self._group, LISTS)
        if event.is_printable and self.query:
            action = None  # a letter that has an action is still a letter in the middle of a search
        if action == "cancel":
            self.finish(None)
        elif self.listing.move(action, len(self.found)):
            self._selection_moved()
        elif action:
            self.act(action)
        elif self.field.key(event, self.keys):
            self.query_changed()

    def paste(self, text: str) -> None:
        self.field.paste(text[:MAX_PASTED_QUERY_CHARS])
        self.query_changed()

    def scroll(self, lines: int) -> None:
        self.listing.step(lines, len(self.found))
        self._selection_moved()

    def click(self, y: int) -> None:
        """Select the clicked row, or choose it if it was selected."""
        offset = y - _ROWS_ABOVE_LIST
        if offset not in range(self._visible_rows):
            return
        clicked = self.listing.top + offset
        was_selected = clicked == self.listing.at
        self.listing.at = clicked
        self._selection_moved()
        if was_selected:
            self.act("confirm")

    def draw(self, width: int, height: int) -> list[Row]:
        below = list(self.preview(width, height))
        if height > 12:
            below.append([])
        actions = {"confirm": "to choose", **self._actions, "cancel": "to close"}
        below += hints(width, *(self.keys.hint(action, text) for action, text in actions.items()))

        # The height depends on all the texts and not on the matches, so that typing does not move the field.
        free = height - _ROWS_ABOVE_LIST - len(below)
        wanted = min(len(self.texts), max(10, height // 2))
        rows = self._list_rows(width, max(min(free, wanted), 1))

        field = self.field.draw(width, 1, focused=self.focused)
        x, _ = self.field.cursor
        self.cursor = (x, 1)
        return [title_rule(width, self.title, self._count()), *field, *rows, *below]

    def _list_rows(self, width: int, height: int) -> list[Row]:
        found = self.found

        def row_at(position: int) -> Row:
            return self.row(found[position], width - 4)

        rows = self.listing.draw(len(found), row_at, width, height, marked=self.focused)
        self._visible_rows = len(rows)
        if not rows:
            message = "" if self.searching else self.empty
            rows = [fit([GUTTER, (message, "muted")], width)]
        return rows + blank_rows(height - len(rows))

    def _count(self) -> str:
        if self.searching:
            return "searching"
        if not self.found:
            return ""
        return f"{self.listing.at + 1:,} of {len(self.found):,}"

    def _search_done(self) -> None:
        self.listing.at = 0
        self._selection_moved()
        self.redraw()

    def _selection_moved(self) -> None:
        if self._on_move and self.found:
            self._on_move(self.current)
