"""Builds rows of styled text for everything outside the transcript. Text is never parsed as markup."""

from collections.abc import Iterable, Sequence
from itertools import islice

from rich.cells import cell_len, set_cell_size
from rich.console import Console, RenderableType
from rich.segment import Segment
from rich.style import Style

from lull_runtime.system import safe_text
from lull_tui.widgets.wrapping import TAB_SIZE, row_ranges

Span = tuple[str, str | Style]
"""Text and its style, which is usually names from the theme, such as "accent bold"."""

Row = Sequence[Span]

GUTTER: Span = ("  ", "")
"""The left margin. The right one is as wide."""

_MAX_SEGMENTS = 200_000


def excerpt(text: str, limit: int = 400) -> str:
    """Return the start of a text on one line, without its colour codes. The cost does not grow with the text."""
    return safe_text.one_line(safe_text.clean(text[: limit * 4]), limit)


def dotted(*parts: str) -> str:
    """Join the parts that are not empty with " · "."""
    return " · ".join(part for part in parts if part)


def width_of(row: Row) -> int:
    """Return how many cells a row takes on screen."""
    return sum(cell_len(text) for text, _ in row)


def fit(row: Row, width: int) -> list[Span]:
    """Return the row, cut off with an ellipsis if it is wider than `width`."""
    if width_of(row) <= width:
        return list(row)
    if width <= 0:
        return []
    kept: list[Span] = []
    free = width - 1
    for text, style in row:
        if cell_len(text) > free:
            kept.append((set_cell_size(text, free) + "…", style))
            break
        kept.append((text, style))
        free -= cell_len(text)
    return kept


def spread(left: Row, right: Row, width: int, keep: float = 0.4) -> list[Span]:
    """Put `left` at the left edge and `right` at the right margin.

    If both do not fit, the left is cut first, but only down to the fraction `keep` of the width.
    """
    inner = width - 2
    kept_for_left = min(width_of(left) + 2, int(width * keep))
    right = fit(right, max(inner - kept_for_left, 0))
    taken_by_right = width_of(right) + 2 if right else 0
    left = fit(left, inner - taken_by_right)
    gap = " " * (inner - width_of(left) - width_of(right))
    return [*left, (gap, ""), *right]


def rule(width: int, left: Row = (), right: Row = (), style: str = "border", share: float = 0.5) -> list[Span]:
    """Return a line across the screen with a title at either end. The right one gets at most `share` of the width."""
    end: Row = []
    if right:
        end = [(" ", ""), *fit(right, min(int(width * share), width - 4)), (" ─", style)]
    start: Row = []
    if left:
        start = [("─ ", style), *fit(left, width - width_of(end) - 4), (" ", "")]
    line = "─" * (width - width_of(start) - width_of(end))
    return [*start, (line, style), *end]


def joined(parts: Iterable[Row], separator: Span = (" · ", "muted")) -> list[Span]:
    """Join the parts that are not empty into one row."""
    row: list[Span] = []
    for part in parts:
        if width_of(part) == 0:
            continue
        if row:
            row.append(separator)
        row += part
    return row


def hints(width: int, *texts: str) -> list[Row]:
    """Lay out key hints, such as "Esc to close", on as many rows as they need. No hint is split."""
    lines = [""]
    for text in filter(None, texts):
        extended = dotted(lines[-1], text)
        if lines[-1] and cell_len(extended) > width - 4:
            lines.append(text)
        else:
            lines[-1] = extended
    return [[GUTTER, (line, "muted")] for line in lines]


def wrapped(text: str, width: int, style: str = "") -> list[Row]:
    """Wrap plain text inside the margins."""
    text = safe_text.clean(text).expandtabs(TAB_SIZE)
    return [[GUTTER, (text[start:end], style)] for start, end in row_ranges(text, max(width - 4, 2))]


def segments_of(renderable: RenderableType, console: Console) -> list[Segment]:
    """Have Rich draw a renderable. Raises `ValueError` for one that does not end."""
    segments = list(islice(console.render(renderable), _MAX_SEGMENTS + 1))
    if len(segments) > _MAX_SEGMENTS:
        raise ValueError("it draws too much")
    return segments


def rendered(renderable: RenderableType, width: int) -> list[Row]:
    """Draw a Rich renderable inside the margins."""
    console = Console(width=max(width - 4, 2), markup=False, emoji=False, highlight=False, force_terminal=True)
    rows: list[Row] = []
    segments = segments_of(renderable, console)
    for line in Segment.split_and_crop_lines(segments, console.width, pad=False, include_new_lines=False):
        spans = [(segment.text, segment.style or "") for segment in line if not segment.control]
        rows.append([GUTTER, *spans])
    return rows


def blank_rows(count: int) -> list[Row]:
    """Return `count` empty rows."""
    return [[] for _ in range(count)]


def shortened(rows: list[Row], limit: int) -> list[Row]:
    """Cut rows down to `limit`. The last one stays, as it may hold a card's actions."""
    if len(rows) <= limit:
        return rows
    hidden = len(rows) - limit + 1
    return [*rows[: limit - 2], [GUTTER, (f"… {hidden:,} more lines", "muted")], rows[-1]]
