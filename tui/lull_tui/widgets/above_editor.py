"""The rows above the editor: extensions' widgets and cards, then the messages and callbacks that are queued."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from lull_tui.widgets.row_widget import RowWidget
from lull_tui.widgets.rows import GUTTER, Row, blank_rows, dotted, excerpt, fit, shortened, spread

_MAX_QUEUED_ROWS = 5


class QueuedItem(NamedTuple):
    """A message or an idle callback that waits its turn."""

    kind: str  # such as "steer" or "when idle"
    text: str
    owner: str  # the extension, or "" for the user
    cancel: Callable[[], object]
    is_shown: bool = True  # a note that only the model is to read is listed only for cancelling

    def row(self, width: int) -> Row:
        """Draw the item in `width` cells, without margins."""
        left = [(f"{self.kind:<11}", "accent"), (excerpt(self.text), "")]
        right = [(self.owner, "muted")] if self.owner else []
        return spread(left, right, width + 2)


class AboveEditor(RowWidget):
    """The widget between the transcript and the editor. It takes about half of the screen at most."""

    def __init__(self) -> None:
        super().__init__()
        self.waiting: Sequence[QueuedItem] = ()
        self.hint = ""  # the keys that act on the queue
        self.extension_rows: Callable[[int], list[Row]] = lambda width: []
        self.is_hidden: Callable[[], object] = lambda: False  # true while a dialog needs the room

    def draw(self, width: int, height: int) -> list[Row]:
        gap = blank_rows(1 if height > 12 else 0)
        if self.is_hidden():
            return gap
        queue = self._queue_rows(width, height)
        extensions = shortened(self.extension_rows(width), max(height // 2 - len(queue), 2))
        if extensions and queue:
            return [*gap, *extensions, *gap, *queue]
        return [*gap, *extensions, *queue]

    def _queue_rows(self, width: int, height: int) -> list[Row]:
        shown = [item for item in self.waiting if item.is_shown]
        if not shown:
            return []
        limit = max(min(_MAX_QUEUED_ROWS, height // 6), 1)
        rows: list[Row] = [[GUTTER, *item.row(width - 4)] for item in shown[:limit]]
        hidden = len(shown) - limit
        more = f"and {hidden:,} more" if hidden > 0 else ""
        rows.append(fit([GUTTER, (dotted(more, self.hint), "muted")], width))
        return rows
