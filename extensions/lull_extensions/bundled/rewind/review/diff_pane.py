"""One file's diff as rows, with the place that is scrolled to and the hunk that the keys act on."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from rich.segment import Segment

from lull import counted, escape_name, format_size

from ..diffs import FileDiff
from .hunks import Hunk, split_hunks

DrawDiff = Callable[[str, int], Iterator[list[Segment]]]

_LARGEST_FILE = 5_000_000  # bytes
_MOST_LINES = 5_000  # of one hunk
_LONGEST_LINE = 2_000  # characters


class DiffRow(NamedTuple):
    """A row of the pane. One without segments is the heading of its hunk."""

    hunk: int
    segments: list[Segment]


class DiffPane:
    """The diff of the selected file. Rows are laid out only as far as they have been looked at."""

    def __init__(self, file: FileDiff, draw_diff: DrawDiff) -> None:
        self.file = file
        self.hunks = [] if file.binary or _is_huge(file) else split_hunks(file.patch())
        self.selected = 0
        self.height = 1
        self._draw_diff = draw_diff
        self._width = 0
        self._top = 0
        self._rows: list[DiffRow] = []
        self._later_rows: Iterator[DiffRow] = iter(())

    @property
    def hunk(self) -> Hunk | None:
        """The selected hunk, unless the file has none."""
        return self.hunks[self.selected] if self.hunks else None

    @property
    def why_empty(self) -> str:
        """What to say in place of a diff that has no hunks."""
        file = self.file
        sizes = " → ".join(format_size(len(data)) for data in (file.old, file.new) if data is not None)
        if file.old == file.new:
            return "The content is the same."
        if file.binary:
            return f"A binary file, {sizes}."
        if _is_huge(file):
            return f"Too large to show, {sizes}."
        if not file.old and not file.new:
            return "An empty file."
        return f"No lines to show, {sizes}."

    @property
    def has_more_below(self) -> bool:
        """Whether scrolling down would show more."""
        bottom = self._top + self.height
        self._lay_out(bottom + 1)
        return len(self._rows) > bottom

    def resize(self, width: int, height: int) -> None:
        """Fit the pane to this many cells."""
        self.height = max(height, 1)
        if width != self._width:
            self._width = width
            self._top = 0
            self._rows = []
            self._later_rows = self._all_rows()
            self.select(self.selected)

    def visible_rows(self) -> list[DiffRow]:
        """Return the rows that are in view."""
        self._lay_out(self._top + self.height)
        return self._rows[self._top : self._top + self.height]

    def scroll(self, rows: int) -> None:
        """Move the view. The selection follows, so that no key acts on a hunk that is out of sight."""
        self._move_top(self._top + rows)
        visible = self.visible_rows()
        if visible:
            self.selected = max(visible[0].hunk, min(self.selected, visible[-1].hunk))

    def select(self, index: int) -> None:
        """Select the hunk with this index, or the nearest one, and scroll to it."""
        if not self.hunks:
            return
        self.selected = max(0, min(index, len(self.hunks) - 1))
        while not self._rows or self._rows[-1].hunk < self.selected:
            self._lay_out(len(self._rows) + 1)
        self._move_top(self._rows.index(DiffRow(self.selected, [])))

    def _move_top(self, top: int) -> None:
        self._lay_out(top + self.height)
        self._top = max(0, min(top, len(self._rows) - self.height))

    def _lay_out(self, count: int) -> None:
        self._rows += islice(self._later_rows, max(count - len(self._rows), 0))

    def _all_rows(self) -> Iterator[DiffRow]:
        header = f"+++ {escape_name(self.file.path)}\n"  # its name gives the language
        for index, hunk in enumerate(self.hunks):
            yield DiffRow(index, [])
            for segments in self._draw_diff(header + _shortened(hunk), self._width):
                yield DiffRow(index, segments)


def _is_huge(file: FileDiff) -> bool:
    return max(len(file.old or b""), len(file.new or b"")) > _LARGEST_FILE


def _shortened(hunk: Hunk) -> str:
    """Return a hunk's text within the limits, with a word on whatever is left out."""
    lines = []
    for line in hunk.lines[:_MOST_LINES]:
        if len(line) > _LONGEST_LINE:
            lines.append(f"{line[:_LONGEST_LINE]}… ({counted(len(line) - _LONGEST_LINE, 'more character')})")
        else:
            lines.append(line)
    if len(hunk.lines) > _MOST_LINES:
        lines.append(f"… {counted(len(hunk.lines) - _MOST_LINES, 'more line')} not shown")
    return hunk.header + "\n".join(lines)
