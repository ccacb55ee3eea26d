"""Finds the parts of a row to highlight: search matches, and the selection."""

import sys
from collections.abc import Sequence
from typing import NamedTuple

from textual.selection import Selection

from lull_tui.transcript.search import TranscriptSearch
from lull_tui.transcript.strips import Highlight, point_at
from lull_tui.transcript.viewport import Point, ScreenLine


class TextRange(NamedTuple):
    """A stretch of the transcript."""

    start: Point
    end: Point


def selected_range(selection: Selection | None, lines: Sequence[ScreenLine]) -> TextRange | None:
    """Return what is selected. A selection that leaves the widget ends with `lines`, the rows on screen."""
    if selection is None or not lines:
        return None
    if selection.start is None:
        start = Point(lines[0].place, lines[0].row.start)
    else:
        start = point_at(selection.start)
    if selection.end is None:
        last = lines[-1]
        offset = max((fragment.end for fragment in last.row.text_fragments()), default=last.row.start)
        end = Point(last.place, offset)
    else:
        end = point_at(selection.end)
    return TextRange(start, end)


def line_highlights(
    line: ScreenLine, search: TranscriptSearch | None, selected: TextRange | None
) -> tuple[Highlight, ...]:
    """Return the highlights that touch one row."""
    highlights = []
    if search:
        highlights += _match_highlights(line, search)
    if selected and selected.start.place <= line.place <= selected.end.place:
        start = selected.start.offset if line.place == selected.start.place else 0
        end = selected.end.offset if line.place == selected.end.place else sys.maxsize
        highlights.append(Highlight(start, end, "selection"))
    return tuple(highlights)


def _match_highlights(line: ScreenLine, search: TranscriptSearch) -> list[Highlight]:
    fragments = line.row.text_fragments()
    if not fragments:
        return []
    row_start = fragments[0].offset
    row_end = fragments[-1].end
    highlights = []
    for match in search.pattern.finditer(line.block.text):
        if match.end() > row_start and match.start() < row_end:
            is_current = search.current == Point(line.place, match.start())
            highlights.append(Highlight(match.start(), match.end(), "current_match" if is_current else "match"))
    return highlights
