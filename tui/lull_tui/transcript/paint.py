"""Turns rows into Textual's strips, with their highlights and the offsets that selecting needs."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise

from rich.segment import Segment
from rich.style import Style
from textual.color import Color
from textual.filter import LineFilter
from textual.geometry import Offset
from textual.strip import Strip

from lull_tui.transcript.palette import Palette
from lull_tui.transcript.rows import Row, Run
from lull_tui.transcript.viewport import Line, Place, Point

Mark = tuple[int, int, str]
"""A range of a block's text, and the style to lay over it."""

_BITS = 28


class _Whole(Strip):
    """Textual's strips keep themselves in their own caches, so they would pile up for one long collection."""

    __slots__ = ()

    def divide(self, cuts: Iterable[int]) -> Sequence[Strip]:
        cuts = list(cuts)
        return [self] if cuts == [self.cell_length] else super().divide(cuts)

    def apply_filter(self, filter: LineFilter, background: Color) -> Strip:
        if (filtered := self._filter_cache.get((filter, background))) is None:
            filtered = _Whole(filter.apply(list(self), background), self.cell_length)
            self._filter_cache[filter, background] = filtered
        return filtered


class Painter:
    def __init__(self, palette: Palette, width: int) -> None:
        self._palette, self._width = palette, width
        # An unchanged row gives the very same strip, which is how the widget knows what to repaint.
        self.strip = lru_cache(256)(self._strip)

    def _strip(self, row: Row, marks: tuple[Mark, ...] = ()) -> Strip:
        palette, segments = self._palette, []
        for run in row.runs:
            style = palette[f"{row.fill} {run.style}"] if isinstance(run.style, str) else palette.foreign(run.style)
            if marks and run.offset >= 0:
                segments += [Segment(text, style + palette.layer(over)) for text, over in _split(run, marks)]
            elif run.text:
                segments.append(Segment(run.text, style))
        return _Whole(
            Segment.simplify(Segment.adjust_line_length(segments, self._width, palette[row.fill])), self._width
        )


def _split(run: Run, marks: Sequence[Mark]) -> Iterator[tuple[str, str]]:
    start, end = run.offset, run.offset + len(run.text)
    near = [mark for mark in marks if mark[0] < end and mark[1] > start]
    edges = {start, end, *(edge for mark in near for edge in mark[:2] if start < edge < end)}
    for left, right in pairwise(sorted(edges)):
        yield run.text[left - start : right - start], " ".join(name for a, b, name in near if a <= left < b)


def with_offsets(line: Line, width: int) -> Strip:
    """A strip for Textual to find the text under the pointer in. Decoration counts as the text next to it."""
    place = line.place
    y = (place.slot << _BITS | place.item) << _BITS | place.block
    offset, segments = line.row.start, []
    for run in (*line.row.runs, Run(" " * width)):
        if run.offset >= 0:
            segments.append(Segment(run.text, Style.from_meta({"offset": (run.offset, y)})))
            offset = run.offset + len(run.text)
        else:
            # Textual takes in the character under the pointer, and the blank row above an item has none.
            style = Style.from_meta({"offset": (-1 if line.number < 0 else offset, y)})
            segments += [Segment(character, style) for character in run.text]
    return Strip(segments).adjust_cell_length(width)


def point_at(offset: Offset) -> Point:
    mask = (1 << _BITS) - 1
    return Place(offset.y >> 2 * _BITS, offset.y >> _BITS & mask, offset.y & mask), max(offset.x, 0)
