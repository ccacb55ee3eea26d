"""The selection and the visible part of a list of any length."""

from collections.abc import Callable

from lull_tui.widgets.rows import GUTTER, Row, fit, width_of

LISTS = "Lists and dialogs"


class ScrollingList:
    def __init__(self) -> None:
        self.at = 0
        self.top = 0
        self._page = 10

    def move(self, action: str | None, count: int) -> bool:
        """Follow a list action; `False` if it is none that moves."""
        if action in ("select_up", "select_down"):
            self.at = (self.at + (1 if action == "select_down" else -1)) % max(count, 1)
        elif action in ("select_page_up", "select_page_down"):
            self.step(self._page if action == "select_page_down" else -self._page, count)
        else:
            return False
        return True

    def step(self, rows: int, count: int) -> None:
        self.at = max(min(self.at + rows, count - 1), 0)

    def draw(self, count: int, row: Callable[[int], Row], width: int, height: int, *, marked: bool = True) -> list[Row]:
        """Only the visible rows are asked for."""
        self._page = height = max(height, 1)
        self.step(0, count)
        self.top = max(min(self.top, self.at, count - height), self.at - height + 1, 0)
        rows: list[Row] = []
        for index in range(self.top, min(self.top + height, count)):
            spans = fit(row(index), width - 4)
            if index == self.at and marked:
                spans = [("→ ", "accent bold"), *spans, (" " * (width - 2 - width_of(spans)), "")]
                rows.append([(text, f"surface {style or 'bold'}") for text, style in spans])
            else:
                rows.append([GUTTER, *spans])
        return rows
