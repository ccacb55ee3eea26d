"""Rows of styled text, and the widget that draws them. Text is never parsed as markup and never holds an escape."""

import asyncio
import re
from collections.abc import Iterable, Mapping, Sequence

from rich.cells import cell_len, chop_cells, set_cell_size
from rich.console import Console, RenderableType
from rich.segment import Segment
from rich.style import Style
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from lull_runtime.system.safe_text import clean

Span = tuple[str, str | Style]  # the style is usually names from the theme, such as "accent bold"
Row = Sequence[Span]
GUTTER: Span = ("  ", "")


def one_line(text: str, limit: int = 400) -> str:
    return " ".join(clean(text[: limit * 4]).split())[:limit]


def width_of(row: Row) -> int:
    return sum(cell_len(text) for text, _ in row)


def fit(row: Row, width: int) -> list[Span]:
    """The row, cut with an ellipsis if it is too wide."""
    if width_of(row) <= width:
        return list(row)
    kept, room = list[Span](), width - 1
    for text, style in row if width > 0 else ():
        if cell_len(text) > room:
            return [*kept, (set_cell_size(text, room) + "…", style)]
        kept.append((text, style))
        room -= cell_len(text)
    return kept


def spread(left: Row, right: Row, width: int, keep: float = 0.4) -> list[Span]:
    """`left` and `right` at the two edges, with a margin. The left gives way first, down to `keep` of the width."""
    right = fit(right, max(width - 2 - min(width_of(left) + 2, int(width * keep)), 0))
    left = fit(left, width - 2 - (width_of(right) + 2 if right else 0))
    return [*left, (" " * (width - 2 - width_of(left) - width_of(right)), ""), *right]


def rule(width: int, left: Row = (), right: Row = (), style: str = "border", share: float = 0.5) -> list[Span]:
    """A line across the screen with a title at either end; the right one gets at most its `share`."""
    end: Row = [(" ", ""), *fit(right, min(int(width * share), width - 4)), (" ─", style)] if right else []
    start: Row = [("─ ", style), *fit(left, width - width_of(end) - 4), (" ", "")] if left else []
    return [*start, ("─" * (width - width_of(start) - width_of(end)), style), *end]


def joined(parts: Iterable[Row], separator: Span = (" · ", "muted")) -> list[Span]:
    return [span for part in parts if width_of(part) for span in (separator, *part)][1:]


def hints(width: int, *texts: str) -> list[Row]:
    """The keys that apply, on as many rows as they need."""
    lines = [""]
    for text in filter(None, texts):
        if lines[-1] and cell_len(lines[-1] + text) + 7 > width:
            lines.append("")
        lines[-1] += f" · {text}" if lines[-1] else text
    return [[GUTTER, (line, "muted")] for line in lines]


def wrapped(text: str, width: int, style: str = "") -> list[Row]:
    """Prose, broken between words, inside the margins."""
    rows: list[Row] = []
    room = max(width - 4, 2)
    for line in clean(text).expandtabs(4).split("\n"):
        row, at = "", 0
        if line.isascii():
            while len(line) - at > room:
                end = space if (space := line.rfind(" ", at + 1, at + room + 1)) > 0 else at + room
                rows.append([GUTTER, (line[at:end], style)])
                at = end + (line[end] == " ")
            rows.append([GUTTER, (line[at:], style)])
            continue
        for word in re.findall(r"\s*\S+", line.rstrip()):
            if row and cell_len(row + word) > room:
                rows.append([GUTTER, (row, style)])
                row, word = "", word.lstrip()
            *full, row = chop_cells(row + word, room) if cell_len(row + word) > room else [row + word]
            rows += ([GUTTER, (piece, style)] for piece in full)
        rows.append([GUTTER, (row, style)])
    return rows


def rendered(renderable: RenderableType, width: int) -> list[Row]:
    """A Rich renderable, inside the margins."""
    console = Console(width=max(width - 4, 2), markup=False, emoji=False, highlight=False, force_terminal=True)
    lines = console.render_lines(renderable, pad=False)
    return [[GUTTER, *((text, style or "") for text, style, control in line if not control)] for line in lines]


class Rows(Widget):
    """As tall as the rows that `draw` gives. Only rows that changed are sent to the terminal."""

    DEFAULT_CSS = "Rows { height: 0; }"
    ALLOW_SELECT = False

    def __init__(self) -> None:
        super().__init__()
        self._palette: Mapping[str, Style] = {}
        self._rows: list[Row] = []
        self._strips: dict[int, Strip] = {}
        self._strip_width = 0
        self._due = False

    def draw(self, width: int, height: int) -> list[Row]:
        """The rows, given the size of the terminal."""
        raise NotImplementedError

    def set_palette(self, palette: Mapping[str, Style]) -> None:
        self._palette = palette
        self._strips.clear()
        self.refresh()

    def redraw(self) -> None:
        """Draw again once the keys and events that have already arrived are handled."""
        if not self._due and self.is_attached:
            self._due = True
            asyncio.get_running_loop().call_soon(self._redraw)

    def _redraw(self) -> None:
        self._due = False
        if self.is_attached and self.app.is_running:
            try:
                with self.app._context():
                    self.update()
            except Exception as error:
                self.app._handle_exception(error)

    def update(self) -> None:
        before, self._rows = self._rows, self.draw(*self.app.size)
        if len(before) != len(self._rows):
            self._strips.clear()
            self.styles.height = len(self._rows)
            self.refresh()
        elif changed := [y for y, row in enumerate(self._rows) if row != before[y]]:
            for y in changed:
                self._strips.pop(y, None)
            self._paint([Region(0, y, self.size.width, 1) for y in changed])

    def _paint(self, regions: list[Region]) -> None:
        screen = self.screen
        if screen is not self.app.screen or screen._layout_required or self._layout_required or self.app._batch_count:
            self.refresh(*regions)
            return
        # `refresh` would wait for the next frame, which during a reply is most of the time that a key takes to show.
        self._set_dirty(*regions)
        screen._compositor.update_widgets({self, *screen._dirty_widgets})
        screen._compositor_refresh()

    def render_lines(self, crop: Region) -> list[Strip]:
        if self._strip_width != (width := self.size.width):
            self._strip_width = width
            self._strips.clear()
        return [self._strip(y).crop(crop.x, crop.right) for y in crop.line_range]

    def _strip(self, y: int) -> Strip:
        if y not in self._strips:
            row = self._rows[y] if y < len(self._rows) else ()
            segments = [Segment(re.sub("[\n\t]", " ", clean(text)), self._style(style)) for text, style in row]
            self._strips[y] = Strip(segments).adjust_cell_length(self._strip_width, self._palette[""])
        return self._strips[y]

    def _style(self, style: str | Style) -> Style:
        if isinstance(style, str):
            return self._palette[style]
        return self._palette[""] + (style.without_color if self.app.no_color else style)
