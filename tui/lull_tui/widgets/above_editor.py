"""The rows above the editor: what waits its turn, and what extensions have to show."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from lull_tui.widgets.rows import GUTTER, Row, Rows, fit, one_line, spread

_MOST_WAITING = 5


class QueuedItem(NamedTuple):
    kind: str  # such as "steer" or "when idle"
    text: str
    owner: str  # the extension, or nothing for the user
    cancel: Callable[[], object]

    def row(self, width: int) -> Row:
        left = [(f"{self.kind:<11}", "accent"), (one_line(self.text), "")]
        return spread(left, [(self.owner, "muted")] if self.owner else [], width + 2)


class AboveEditor(Rows):
    def __init__(self) -> None:
        super().__init__()
        self.waiting: Sequence[QueuedItem] = ()
        self.hint = ""
        self.extension_rows: Callable[[int], list[Row]] = lambda width: []
        self.is_hidden: Callable[[], object] = lambda: False  # a dialog needs the room

    def draw(self, width: int, height: int) -> list[Row]:
        gap: list[Row] = [[]] if height > 12 else []
        if self.is_hidden():
            return gap
        most = max(min(_MOST_WAITING, height // 6), 1)
        rows: list[Row] = [[GUTTER, *waiting.row(width - 4)] for waiting in self.waiting[:most]]
        if rows:
            more = f"and {len(self.waiting) - most:,} more" if len(self.waiting) > most else ""
            rows.append(fit([GUTTER, (" · ".join(filter(None, [more, self.hint])), "muted")], width))
        exhibits, room = self.extension_rows(width), max(height // 2 - len(rows), 2)
        if len(exhibits) > room:  # the end holds a card's actions
            exhibits[room - 2 : -1] = [[GUTTER, (f"… {len(exhibits) - room + 1:,} more lines", "muted")]]
        return [*gap, *exhibits, *(gap if exhibits and rows else []), *rows]
