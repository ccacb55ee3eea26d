"""Turns rows into Textual's strips, with their highlights and the offsets that selecting needs."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from rich.segment import Segment
from rich.style import Style
from textual.geometry import Offset
from textual.strip import Strip

from lull_tui.textual_adapter import WholeStrip
from lull_tui.transcript.layout import DECORATION, BlockRow, Fragment, StyledText
from lull_tui.transcript.palette import Palette
from lull_tui.transcript.viewport import BlockPlace, Point, ScreenLine

# Textual keeps a selection as two (x, y) offsets. A place is packed into y, so a selection stays on its text.
_BITS = 28
_MASK = (1 << _BITS) - 1


class Highlight(NamedTuple):
    """A range of a block's text, and the style to lay over it: a search match or the selection."""

    start: int
    end: int
    style: str


class StripCache:
    """Makes the strips for one theme and width.

    `strip` returns the very same object for an unchanged row, which is how the widget knows what to repaint.
    """

    def __init__(self, palette: Palette, width: int) -> None:
        self._palette = palette
        self._width = width
        self.strip = lru_cache(256)(self._make_strip)

    def _make_strip(self, row: BlockRow, highlights: tuple[Highlight, ...]) -> Strip:
        palette = self._palette
        segments = []
        for fragment in row.fragments:
            if isinstance(fragment.style, str):
                style = palette[f"{row.fill} {fragment.style}"]
            else:
                style = palette.on_base(fragment.style)
            if highlights and fragment.offset != DECORATION:
                for text, names in _split_at_highlights(fragment, highlights):
                    segments.append(Segment(text, style + palette.layer(names)))
            elif fragment.text:
                segments.append(Segment(fragment.text, style))
        padded = Segment.adjust_line_length(segments, self._width, palette[row.fill])
        return WholeStrip(Segment.simplify(padded), self._width)


def _split_at_highlights(fragment: Fragment, highlights: Sequence[Highlight]) -> Iterator[StyledText]:
    """Yield the parts of a fragment, each with the styles of the highlights that cover it."""
    start = fragment.offset
    end = fragment.end
    touching = [highlight for highlight in highlights if highlight.start < end and highlight.end > start]
    edges = {start, end}
    for highlight in touching:
        edges.add(max(highlight.start, start))
        edges.add(min(highlight.end, end))
    for left, right in pairwise(sorted(edges)):
        styles = [highlight.style for highlight in touching if left in range(highlight.start, highlight.end)]
        yield fragment.text[left - start : right - start], " ".join(styles)


def strip_with_offsets(line: ScreenLine, width: int) -> Strip:
    """Return a strip in which Textual can find the text under the pointer. Decoration counts as the text beside it."""
    y = _pack(line.place)
    offset = line.row.start
    segments = []
    for fragment in (*line.row.fragments, Fragment(" " * width)):
        if fragment.offset != DECORATION:
            segments.append(Segment(fragment.text, Style.from_meta({"offset": (fragment.offset, y)})))
            offset = fragment.end
        else:
            # Textual takes in the character under the pointer, and the blank row above an item has none.
            x = -1 if line.is_gap else offset
            style = Style.from_meta({"offset": (x, y)})
            segments += [Segment(character, style) for character in fragment.text]
    return Strip(segments).adjust_cell_length(width)


def point_at(offset: Offset) -> Point:
    """Return the point in the transcript for an offset that Textual read from `strip_with_offsets`."""
    return Point(_unpack(offset.y), max(offset.x, 0))


def _pack(place: BlockPlace) -> int:
    return (place.slot << 2 * _BITS) | (place.item << _BITS) | place.block


def _unpack(y: int) -> BlockPlace:
    return BlockPlace(slot=y >> 2 * _BITS, item=(y >> _BITS) & _MASK, block=y & _MASK)
