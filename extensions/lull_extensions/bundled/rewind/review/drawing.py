"""Draws the review as rows: the files above the diff, or in a wide terminal beside it."""

import textwrap
from collections.abc import Mapping

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style

from lull import counted, one_line

from ..diffs import FileDiff
from .diff_pane import DiffPane, DiffRow
from .state import Review
from .summaries import file_name, totals

Row = list[Segment]

STYLE_NAMES = ("accent", "border", "error", "muted", "selected", "success", "warning")
_SIDE_BY_SIDE_FROM = 120  # columns
_WIDEST_LIST = 56
_NOTE_ROWS = 2


class ReviewDrawing:
    """One frame of the review. `file_at_row` and `list_width` say where the files were put, for the mouse."""

    def __init__(self, review: Review, styles: Mapping[str, Style], width: int, height: int) -> None:
        self._review = review
        self._styles = styles
        self.file_at_row: dict[int, int] = {}
        self.list_width = width
        self.rows = [self._title(width), *self._notes(width, height)]
        free = height - len(self.rows)
        pane = review.pane
        if pane is None:
            self.rows += [self._rule(width), [self._span(f"  {self._why_no_files()}", "muted")]]
        elif width >= _SIDE_BY_SIDE_FROM:
            self.rows += self._side_by_side(pane, width, free)
        else:
            self.rows += self._file_rows(width, max(free // 4, 1))
            self.rows += self._diff_rows(pane, width, height - len(self.rows))

    def _side_by_side(self, pane: DiffPane, width: int, height: int) -> list[Row]:
        self.list_width = min(width // 3, _WIDEST_LIST)
        files = [self._rule(self.list_width), *self._file_rows(self.list_width, height - 1, rows_above=1)]
        diff = self._diff_rows(pane, width - self.list_width - 1, height)
        rows = []
        for y in range(height):
            left = files[y] if y < len(files) else []
            right = diff[y] if y < len(diff) else []
            edge = self._span("│" if y else "┬", "border")
            rows.append([*Segment.adjust_line_length(left, self.list_width), edge, *right])
        return rows

    def _title(self, width: int) -> Row:
        review = self._review
        row = [Segment("  ")]
        for scope, label in (("prompt", " Last prompt "), ("session", " Whole session ")):
            if scope == review.scope:
                row.append(Segment(label, self._styles["accent"] + Style(reverse=True, bold=True)))
            else:
                row.append(self._span(label, "muted"))
        if review.search:
            summary = f'{counted(len(review.files), "name")} with "{one_line(review.search, 20)}"'
        else:
            summary = totals(review.files) if review.files else ""
        return _spread(row, [Segment(f"{summary}  ")], width)

    def _notes(self, width: int, height: int) -> list[Row]:
        """Draw what the list does not know or cover."""
        lines = []
        for note in self._review.changes.notes:
            lines += textwrap.wrap(one_line(note), max(width - 2, 20), initial_indent="  ! ", subsequent_indent="    ")
        limit = max(height - 6, _NOTE_ROWS) if self._review.shows_all_notes else _NOTE_ROWS
        if len(lines) > limit:
            lines[limit - 1 :] = [f"    … {len(lines) - limit + 1:,} more lines; ! shows or hides them"]
        return [[self._span(line, "warning")] for line in lines]

    def _why_no_files(self) -> str:
        if self._review.search:
            return "No file's name has that in it."
        if self._review.changes.notes:
            return "No change is known."
        return "Nothing changed."

    def _file_rows(self, width: int, height: int, rows_above: int = 0) -> list[Row]:
        review = self._review
        top = max(0, min(review.selected - height // 2, len(review.files) - height))
        rows: list[Row] = []
        for index, file in enumerate(review.files[top : top + height], top):
            self.file_at_row[len(self.rows) + rows_above + len(rows)] = index
            rows.append(self._file_row(file, width, is_selected=index == review.selected))
        return rows

    def _file_row(self, file: FileDiff, width: int, *, is_selected: bool) -> Row:
        letter, color = _kind(file)
        counts = self._counts(file)
        name = _cut_start(file_name(file), width - 5 - Segment.get_line_length(counts))
        if is_selected:
            left = [self._span("❯ ", "selected"), self._span(f"{letter} ", color), self._span(name, "selected")]
        else:
            left = [Segment("  "), self._span(f"{letter} ", color), Segment(name)]
        return _spread(left, counts, width)

    def _counts(self, file: FileDiff) -> Row:
        row = []
        if file.caution:
            row.append(self._span("caution ", "warning"))
        if file.binary:
            row.append(self._span("binary ", "muted"))
        if file.added:
            row.append(self._span(f"+{file.added:,} ", "success"))
        if file.removed:
            row.append(self._span(f"-{file.removed:,} ", "error"))
        return [*row, Segment(" ")]

    def _diff_rows(self, pane: DiffPane, width: int, height: int) -> list[Row]:
        caution = caution_about(pane.file)
        head = [[self._span(f"  {caution}", "warning")]] if caution else []
        if pane.file.mode_change:
            old_mode, new_mode = pane.file.mode_change
            head.append([Segment(f"  The mode changed from {old_mode} to {new_mode}.")])
        pane.resize(width - 1, height - 1 - len(head))
        position = f"file {self._review.selected + 1:,} of {len(self._review.files):,}"
        if pane.has_more_below:
            position += " · ↓ more"
        head.insert(0, self._rule(width, file_name(pane.file), position))
        if not pane.hunks:
            return [*head, [self._span(f"  {pane.why_empty}", "muted")]]
        return head + [self._diff_row(pane, row) for row in pane.visible_rows()]

    def _diff_row(self, pane: DiffPane, row: DiffRow) -> Row:
        is_selected = row.hunk == pane.selected
        bar = self._span("▌" if is_selected else " ", "accent")
        if row.segments:
            return [bar, *row.segments]
        heading = f" hunk {row.hunk + 1:,} of {len(pane.hunks):,}"
        return [bar, self._span(heading, "selected" if is_selected else "muted")]

    def _rule(self, width: int, name: str = "", position: str = "") -> Row:
        if not name:
            return [self._span("─" * width, "border")]
        name = _cut_start(name, width - len(position) - 8)
        line = "─" * (width - cell_len(name) - len(position) - 6)
        return [
            self._span("─ ", "border"),
            Segment(name, Style(bold=True)),
            self._span(f" {line} ", "border"),
            self._span(position, "muted"),
            self._span(" ─", "border"),
        ]

    def _span(self, text: str, style: str) -> Segment:
        return Segment(text, self._styles[style])


def caution_about(file: FileDiff) -> str:
    """Return why a change may not be the agent's alone, or nothing."""
    if file.caution:
        return f"Left by /undo: {file.caution}."
    if file.edited_since:
        return "Includes edits made outside this session."
    if file.during_command:
        return "Changed while a command ran, so perhaps by another program."
    return ""


def _kind(file: FileDiff) -> tuple[str, str]:
    """Return git's letter for the kind of change, and its style."""
    if file.renamed_from:
        return "R", "accent"
    if file.old is None:
        return "A", "success"
    if file.new is None:
        return "D", "error"
    return "M", "warning"


def _spread(left: Row, right: Row, width: int) -> Row:
    return [*Segment.adjust_line_length(left, max(width - Segment.get_line_length(right), 0)), *right]


def _cut_start(name: str, width: int) -> str:
    """Shorten a path to `width` cells. Its end says the most."""
    if cell_len(name) <= width:
        return name
    _, end = Segment(name).split_cells(cell_len(name) - max(width - 1, 0))
    return f"…{end.text}"
