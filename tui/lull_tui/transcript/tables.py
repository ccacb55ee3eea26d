"""Markdown tables. Each row is a block of its own, and all share the widths of their columns."""

import re
from collections.abc import Hashable
from dataclasses import field
from functools import cached_property
from typing import ClassVar

from rich.cells import cell_len

from lull_runtime.immutable import immutable
from lull_tui.transcript.blocks import Block
from lull_tui.transcript.inline import inline_spans
from lull_tui.transcript.layout import BlockRow, Fragment, StyledText, cell_width, plain_text, wrap

_UNESCAPED_BAR = re.compile(r"(?<!\\)\|")
_ALIGNMENT = re.compile(":?-+:?")
_LINE_BREAK = re.compile(r"<br ?/?>")
_SEPARATOR = Fragment(" │ ", "border")
_SEPARATOR_WIDTH = len(_SEPARATOR.text)
_MIN_COLUMN_WIDTH = 6


class Table:
    """The columns of one table. They widen as its rows arrive."""

    def __init__(self, alignments: list[str]) -> None:
        self.alignments = alignments  # as typed, such as ":--"
        self.widths = (1,) * len(alignments)

    @classmethod
    def from_header(cls, header: str, line: str) -> "Table | None":
        """Return a new table if `line` is the row of dashes that makes `header` a table's header."""
        if "|" not in line or "|" not in header or line.strip("|-: \t"):
            return None
        alignments = _split_cells(line)
        if not alignments or len(alignments) != len(_split_cells(header)):
            return None
        if not all(_ALIGNMENT.fullmatch(alignment) for alignment in alignments):
            return None
        return cls(alignments)

    def cells(self, line: str) -> list[str]:
        """Return one cell for each column. Extra cells, as an unescaped bar makes them, join the last."""
        cells = _split_cells(line)
        count = len(self.alignments)
        if len(cells) > count:
            return [*cells[: count - 1], " | ".join(cells[count - 1 :])]
        return cells + [""] * (count - len(cells))

    def measure(self, line: str) -> None:
        """Widen the columns to hold a row."""
        # Parsing every cell of a long table would stall; without its commonest marks, a cell is near its drawn width.
        sizes = (cell_len(cell.replace("**", "").replace("`", "")) for cell in self.cells(line))
        self.widths = tuple(map(max, self.widths, sizes))

    def fit(self, width: int) -> list[int] | None:
        """Return the columns' widths within `width`, or None if they cannot stand side by side.

        Narrow columns keep their width, and wide ones share the rest.
        """
        count = len(self.widths)
        free = width - _SEPARATOR_WIDTH * (count - 1)
        if sum(min(size, _MIN_COLUMN_WIDTH) for size in self.widths) > free:
            return None
        fitted = list(self.widths)
        narrowest_first = sorted(range(count), key=lambda column: self.widths[column])
        for done, column in enumerate(narrowest_first):
            fair_share = free // (count - done)
            fitted[column] = min(fitted[column], fair_share)
            free -= fitted[column]
        return fitted


@immutable
class TableRowBlock(Block):
    """One row of a table. It is copied as Markdown."""

    table: Table = field(kw_only=True)
    number: int = 0  # the header is 0
    inset: ClassVar[int] = len("| ")

    @property
    def version(self) -> Hashable:
        return self.table.widths

    @cached_property
    def text(self) -> str:
        text = _as_markdown([plain_text(cell) for cell in self._styled_cells()])
        if self.number == 0:
            text += "\n" + _as_markdown(self.table.alignments)
        return text

    def rows(self, width: int) -> list[BlockRow]:
        inner = self.margin.inner_width(width)
        widths = self.table.fit(inner)
        if widths is None:
            return self.margin.add_to(wrap([(self.text, self.style)], inner))

        columns = []
        offset = self.inset
        for spans, size in zip(self._styled_cells(), widths, strict=True):
            columns.append(wrap(spans, size, offset))
            offset += len(plain_text(spans)) + _SEPARATOR_WIDTH
        height = max(map(len, columns))
        rows = [self._row_across(columns, widths, y) for y in range(height)]

        rule = Fragment("─┼─".join("─" * size for size in widths), "border")
        cells_wrap = tuple(widths) != self.table.widths
        if self.number == 0:
            rows.append(BlockRow((rule,), len(self.text)))
        elif self.number > 1 and cells_wrap:  # without a rule, the rows would run together
            rows.insert(0, BlockRow((rule,)))
        return self.margin.add_to(rows)

    def _styled_cells(self) -> list[list[StyledText]]:
        style = f"{self.style} bold" if self.number == 0 else self.style
        return [inline_spans(_LINE_BREAK.sub("\n", cell), style) for cell in self.table.cells(self.source)]

    def _row_across(self, columns: list[list[BlockRow]], widths: list[int], y: int) -> BlockRow:
        """Put row `y` of each wrapped cell side by side."""
        fragments: list[Fragment] = []
        for column, size, alignment in zip(columns, widths, self.table.alignments, strict=True):
            content = column[y].fragments if y < len(column) else ()
            spare = max(size - cell_width(content), 0)
            before = _padding_before(alignment, spare)
            fragments += [Fragment(" " * before), *content, Fragment(" " * (spare - before)), _SEPARATOR]
        fragments.pop()
        return BlockRow(tuple(fragment for fragment in fragments if fragment.text))


def _split_cells(line: str) -> list[str]:
    cells = _UNESCAPED_BAR.split(line.strip().removeprefix("|"))
    if not cells[-1]:  # the line ends in a bar
        cells.pop()
    return [cell.strip().replace("\\|", "|") for cell in cells]


def _as_markdown(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _padding_before(alignment: str, spare: int) -> int:
    if not alignment.endswith(":"):
        return 0
    if alignment.startswith(":"):
        return spare // 2
    return spare
