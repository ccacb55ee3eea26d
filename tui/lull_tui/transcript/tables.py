"""Markdown tables: each row is a block, and all share the widths of their columns."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

from rich.cells import cell_len

from lull_tui.transcript.blocks import Block
from lull_tui.transcript.inline import inline_spans
from lull_tui.transcript.rows import Row, Run, cells, wrap

_BAR = re.compile(r"(?<!\\)\|")
_ALIGNMENT = re.compile(":?-+:?")
_BREAK = re.compile(r"<br ?/?>")
_GAP = 3
_NARROWEST = 6


def split_cells(line: str) -> list[str]:
    found = _BAR.split(line.strip().removeprefix("|"))
    return [cell.strip().replace("\\|", "|") for cell in (found if found[-1] else found[:-1])]


class Table:
    def __init__(self, alignments: list[str]) -> None:
        self.alignments = alignments
        self.widths = (1,) * len(alignments)

    @classmethod
    def begun_by(cls, header: str, line: str) -> "Table | None":
        if "|" not in line or "|" not in header or line.strip("|-: \t"):
            return None
        marks = split_cells(line)
        valid = marks and len(marks) == len(split_cells(header)) and all(map(_ALIGNMENT.fullmatch, marks))
        return cls(marks) if valid else None

    def columns(self, line: str) -> list[str]:
        """One cell for each column. Extra cells, as an unescaped bar makes them, join the last: none is dropped."""
        found, count = split_cells(line), len(self.alignments)
        return [*found[: count - 1], " | ".join(found[count - 1 :])] + [""] * (count - len(found) - 1)

    def measure(self, line: str) -> None:
        # Parsing every cell of a long table would stall; without its commonest marks, a cell is near its drawn width.
        sizes = (cell_len(cell.replace("**", "").replace("`", "")) for cell in self.columns(line))
        self.widths = tuple(map(max, self.widths, sizes))

    def fit(self, width: int) -> list[int] | None:
        """Narrow columns keep their width and wide ones share the rest. None if they cannot stand side by side."""
        left = width - _GAP * (len(self.widths) - 1)
        if sum(min(size, _NARROWEST) for size in self.widths) > left:
            return None
        fitted = list(self.widths)
        for done, column in enumerate(sorted(range(len(fitted)), key=self.widths.__getitem__)):
            fitted[column] = min(fitted[column], left // (len(fitted) - done))
            left -= fitted[column]
        return fitted


@dataclass(frozen=True)
class TableRow(Block):
    table: Table = field(kw_only=True)
    number: int = 0  # the header is 0
    inset: ClassVar[int] = 2

    @property
    def version(self) -> Hashable:
        return self.table.widths

    @cached_property
    def text(self) -> str:
        text = "| " + " | ".join("".join(part for part, _ in cell) for cell in self._cells()) + " |"
        return text if self.number else f"{text}\n| {' | '.join(self.table.alignments)} |"

    def _cells(self) -> list[list[tuple[str, str]]]:
        style = self.style if self.number else f"{self.style} bold"
        return [inline_spans(_BREAK.sub("\n", cell), style) for cell in self.table.columns(self.source)]

    def rows(self, width: int) -> list[Row]:
        inner = self.margin.inner(width)
        widths = self.table.fit(inner)
        if widths is None:
            return self.margin.around(wrap([(self.text, self.style)], inner))
        columns, offset = [], self.inset
        for spans, size in zip(self._cells(), widths, strict=True):
            columns.append(wrap(spans, size, offset))
            offset += sum(len(text) for text, _ in spans) + 3
        rows = []
        for n in range(max(map(len, columns))):
            runs: list[Run] = []
            for column, size, mark in zip(columns, widths, self.table.alignments, strict=True):
                content = column[n].runs if n < len(column) else ()
                spare = max(size - cells(content), 0)
                before = 0 if mark[-1] != ":" else spare // 2 if mark[0] == ":" else spare
                runs += [Run(" " * before), *content, Run(" " * (spare - before)), Run(" │ ", "border")]
            rows.append(Row(tuple(run for run in runs[:-1] if run.text)))
        rule = Row((Run("─┼─".join("─" * size for size in widths), "border"),))
        if self.number == 0:
            rows.append(rule._replace(start=len(self.text)))
        elif self.number > 1 and tuple(widths) != self.table.widths:  # wrapped cells would run together
            rows.insert(0, rule)
        return self.margin.around(rows)
