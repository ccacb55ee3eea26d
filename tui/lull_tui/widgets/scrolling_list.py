"""The selection and the visible part of a list of any length."""

from collections.abc import Callable

from lull_tui.widgets.rows import GUTTER, Row, fit, width_of


class ScrollingList:
    """Keeps the selected row in view. It holds no rows: the caller says how many there are, and draws each."""

    def __init__(self) -> None:
        self.at = 0  # the selected row
        self.top = 0  # the first visible row
        self._page_size = 10

    def move(self, action: str | None, count: int) -> bool:
        """Move the selection for a key's action. Returns False if the action is not a movement."""
        if action == "select_up":
            self.at = (self.at - 1) % max(count, 1)
        elif action == "select_down":
            self.at = (self.at + 1) % max(count, 1)
        elif action == "select_page_up":
            self.step(-self._page_size, count)
        elif action == "select_page_down":
            self.step(self._page_size, count)
        else:
            return False
        return True

    def step(self, rows: int, count: int) -> None:
        """Move the selection by `rows`, stopping at either end."""
        self.at = max(min(self.at + rows, count - 1), 0)

    def draw(self, count: int, row: Callable[[int], Row], width: int, height: int, *, marked: bool = True) -> list[Row]:
        """Return the visible rows, asking `row` for only those. With `marked`, the selected one stands out."""
        height = max(height, 1)
        self._page_size = height
        self.step(0, count)  # the list may have shrunk
        self.top = min(self.top, self.at, count - height)
        self.top = max(self.top, self.at - height + 1, 0)

        rows: list[Row] = []
        for index in range(self.top, min(self.top + height, count)):
            spans = fit(row(index), width - 4)
            if marked and index == self.at:
                rows.append(_as_selected(spans, width))
            else:
                rows.append([GUTTER, *spans])
        return rows


def _as_selected(row: Row, width: int) -> Row:
    padding = " " * (width - 2 - width_of(row))
    spans = [("→ ", "accent bold"), *row, (padding, "")]
    return [(text, f"surface {style or 'bold'}") for text, style in spans]
