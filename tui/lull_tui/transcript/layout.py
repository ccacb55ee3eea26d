"""Lays styled text out in rows that remember where each piece came from, for selecting and searching."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len
from rich.style import Style

from lull_tui.widgets.wrapping import row_ranges, tab_width

StyledText = tuple[str, str]
"""Text and the names of its styles. A plain tuple, since one is made for every token of a reply."""

DECORATION = -1
"""The offset of a fragment that is not part of the block's text, and so is neither copied nor searched."""


class Fragment(NamedTuple):
    """A part of a row that has one style."""

    text: str
    style: str | Style = ""
    offset: int = DECORATION  # where it starts in the text of the block

    @property
    def end(self) -> int:
        """The offset just past the fragment."""
        return self.offset + len(self.text)


class BlockRow(NamedTuple):
    """One row of a wrapped block."""

    fragments: tuple[Fragment, ...] = ()
    start: int = 0  # offset in the text of the block
    fill: str = ""  # the style behind the whole row

    def followed_by(self, fragment: Fragment) -> "BlockRow":
        """Return this row with one more fragment at its end."""
        return self._replace(fragments=(*self.fragments, fragment))

    def text_fragments(self) -> list[Fragment]:
        """Return the fragments that are not decoration."""
        return [fragment for fragment in self.fragments if fragment.offset != DECORATION]


class Margin(NamedTuple):
    """What stands to the left of a block, such as a list's bullet or a quote's bar."""

    first: str = "  "  # beside the first row
    rest: str = "  "  # beside the others
    style: str = "muted"
    copied_as: str = ""

    def continued(self) -> "Margin":
        """Return the margin for a block that goes on below this one."""
        return Margin(self.rest, self.rest, self.style)

    def inner_width(self, width: int) -> int:
        """Return how much of `width` is left for the text."""
        return max(width - len(self.rest), 2)

    def add_to(self, rows: Iterable[BlockRow], fill: str = "") -> list[BlockRow]:
        """Return the rows with this margin before each, and `fill` behind them."""
        lead = Fragment(self.first, self.style)
        rest = Fragment(self.rest, self.style)
        result = []
        for row in rows:
            result.append(BlockRow((lead, *row.fragments), row.start, fill or row.fill))
            lead = rest
        return result


BLANK_MARGIN = Margin()
BAR_MARGIN = Margin("  │ ", "  │ ", "border")
"""Marks what belongs to the header above: a tool's output, a thought, a summary."""


def cell_width(fragments: Iterable[Fragment]) -> int:
    """Return how many cells the fragments take on screen."""
    return sum(cell_len(fragment.text) for fragment in fragments)


def plain_text(spans: Iterable[StyledText]) -> str:
    """Return the text without its styles."""
    return "".join(text for text, _ in spans)


def wrap(spans: Sequence[StyledText], width: int, offset: int = 0, *, between_words: bool = True) -> list[BlockRow]:
    """Wrap styled text into one or more rows. `offset` is where it starts in the text of its block.

    Without `between_words`, each row is filled to the edge.
    """
    text = plain_text(spans)
    breakable = text if between_words else text.replace(" ", "_")
    rows: list[BlockRow] = []
    span_index = 0
    span_start = 0
    for start, end in row_ranges(breakable, width):
        fragments: list[Fragment] = []
        position = start
        while position < end:
            part, style = spans[span_index]
            stop = min(end, span_start + len(part))
            if stop > position:
                fragments.append(Fragment(text[position:stop], style, offset + position))
                position = stop
            else:
                span_start += len(part)
                span_index += 1
        if "\t" in text[start:end]:
            fragments = list(_expand_tabs(fragments, width))
        rows.append(BlockRow(tuple(fragments), offset + start))
    return rows


def _expand_tabs(fragments: list[Fragment], width: int) -> Iterator[Fragment]:
    """Draw each tab as one space that stands for it, and decoration up to the next tab stop."""
    column = 0
    for text, style, offset in fragments:
        for index, part in enumerate(text.split("\t")):
            if index > 0:
                size = tab_width(column, width)
                yield Fragment(" ", style, offset - 1)
                if size > 1:
                    yield Fragment(" " * (size - 1), style)
                column += size
            if part:
                yield Fragment(part, style, offset)
            column += cell_len(part)
            offset += len(part) + 1
