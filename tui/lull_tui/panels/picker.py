"""Chooses one of many rows by typing a part of it. It costs what is visible, however many there are."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size
from textual.events import Key

from lull_tui.editor.field import Field
from lull_tui.panels.panel import Panel
from lull_tui.widgets.fuzzy_search import FuzzySearch
from lull_tui.widgets.rows import GUTTER, Row, fit, hints, one_line, rule
from lull_tui.widgets.scrolling_list import LISTS, ScrollingList


class Picked(NamedTuple):
    item: int  # -1 if nothing matched
    action: str  # "confirm", or one of the picker's own


class Picker(Panel[Picked]):
    """`texts` are searched; `row(index, width)` draws one; `actions` (with their hints) end it as Enter does."""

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
        self.draws = row
        self._group = group
        self._actions = actions or {}
        self._on_move = on_move
        self._ranked = ranked
        self._shown = 0
        self.show(texts, at)

    @classmethod
    def columns(cls, rows: Sequence[tuple[str, str]]) -> Callable[[int, int], Row]:
        """Draws each row as a name and, in a column beside it, a remark."""
        widest = max((cell_len(name) for name, _ in rows), default=0)

        def row(index: int, width: int) -> Row:
            name, remark = rows[index]
            name = set_cell_size(name, max(min(widest, width // 2), cell_len(name)))
            return [(name, ""), ("  " + one_line(remark), "muted")]

        return row

    @property
    def query(self) -> str:
        return self.field.buffer.value

    @property
    def found(self) -> Sequence[int]:
        return self.search.found

    @property
    def searching(self) -> bool:
        return self.search.running

    @property
    def current(self) -> int:
        return self.found[min(self.listing.at, len(self.found) - 1)] if self.found else -1

    def show(self, texts: Sequence[str], at: int = 0) -> None:
        self.texts = texts
        self.search = FuzzySearch(texts, self._searched, ranked=self._ranked)
        self.listing.at = at
        self.search.start(self.query)
        self.redraw()

    def act(self, action: str) -> None:
        self.search.finish()
        if self.found or action != "confirm":
            self.finish(Picked(self.current, action))

    def row(self, index: int, width: int) -> Row:
        return self.draws(index, width) if self.draws else [(one_line(self.texts[index]), "")]

    def preview(self, width: int, height: int) -> list[Row]:
        """Rows about the current item, to go below the list."""
        return []

    def typed(self) -> None:
        self.search.start(self.query)

    def key(self, event: Key) -> None:
        action = self.keys.action(event.key, self._group, LISTS)
        if event.is_printable and self.query:
            action = None  # a letter that has an action is still a letter in the middle of a search
        if action == "cancel":
            self.finish(None)
        elif self.listing.move(action, len(self.found)):
            self._moved()
        elif action:
            self.act(action)
        elif self.field.key(event, self.keys):
            self.typed()

    def paste(self, text: str) -> None:
        self.field.paste(text[:1000])
        self.typed()

    def scroll(self, lines: int) -> None:
        self.listing.step(lines, len(self.found))
        self._moved()

    def click(self, y: int) -> None:
        if 0 <= y - 2 < self._shown:
            again, self.listing.at = self.listing.at == self.listing.top + y - 2, self.listing.top + y - 2
            self._moved()
            if again:
                self.act("confirm")

    def draw(self, width: int, height: int) -> list[Row]:
        actions = {"confirm": "to choose", **self._actions, "cancel": "to close"}
        keys = hints(width, *(self.keys.hint(action, text) for action, text in actions.items()))
        preview = [*self.preview(width, height), *([[]] if height > 12 else [])]
        room = max(min(height - 2 - len(keys) - len(preview), max(10, height // 2), len(self.texts)), 1)
        found = self.found
        rows = self.listing.draw(
            len(found), lambda at: self.row(found[at], width - 4), width, room, marked=self.focused
        )
        self._shown = len(rows)
        rows = rows or [fit([GUTTER, ("" if self.searching else self.empty, "muted")], width)]
        count = "searching" if self.searching else f"{self.listing.at + 1:,} of {len(found):,}" if found else ""
        title = rule(width, [(one_line(self.title), "bold")], [(count, "muted")] if count else [])
        field = self.field.draw(width, 1, focused=self.focused)
        self.cursor = (self.field.cursor[0], 1)
        return [title, *field, *rows, *[[]] * (room - len(rows)), *preview, *keys]

    def _searched(self) -> None:
        self.listing.at = 0
        self._moved()
        self.redraw()

    def _moved(self) -> None:
        if self._on_move and self.found:
            self._on_move(self.current)
