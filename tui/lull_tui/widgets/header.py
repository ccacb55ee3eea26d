"""The rows at the top of the screen, which are there only while an extension sets a header."""

from collections.abc import Callable

from lull_tui.widgets.row_widget import RowWidget
from lull_tui.widgets.rows import Row, shortened


class ScreenHeader(RowWidget):
    """An extension's header. It takes a third of the screen at most."""

    DEFAULT_CSS = "ScreenHeader { dock: top; }"

    def __init__(self) -> None:
        super().__init__()
        self.extension_rows: Callable[[int], list[Row]] = lambda width: []

    def draw(self, width: int, height: int) -> list[Row]:
        return shortened(self.extension_rows(width), max(height // 3, 2))
