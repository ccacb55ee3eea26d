"""Blocks: pieces of an item, each small enough to lay out within a frame."""

import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from lull_runtime.system.safe_text import clean
from lull_tui.transcript.inline import code_spans, inline_spans
from lull_tui.transcript.rows import GUTTER, Margin, Row, Run, Span, cells, wrap

PIECE = 4000  # characters
_MEASURE = 120  # longer lines of prose are hard to read
_SGR = re.compile(r"\x1b\[([0-9;]{0,40})m")
# A command's colours are mapped onto the theme, so that they can be read on its background.
_SGR_COLORS = ("muted", "error", "success", "warning", "accent", "keyword", "code", "text")


@dataclass(frozen=True)
class Block:
    """Plain text. Equal blocks draw alike, which is what the cache of rows relies on."""

    source: str
    margin: Margin = GUTTER
    style: str = ""
    joined: bool = False  # it goes on with the last line of the block before
    inset: ClassVar[int] = 0  # characters at each end of the text that are not drawn

    @cached_property
    def text(self) -> str:
        """What is searched and copied."""
        return "".join(text for text, _ in self.spans())

    @property
    def version(self) -> Hashable:
        """Whatever else the rows depend on."""
        return None

    def spans(self) -> list[Span]:
        return [(clean(self.source), self.style)]

    def rows(self, width: int) -> list[Row]:
        return self.margin.around(wrap(self.spans(), self.margin.inner(width)))


class Prompt(Block):
    def rows(self, width: int) -> list[Row]:
        return self.margin.around(wrap(self.spans(), self.margin.inner(width)), "surface")


class Prose(Block):
    def spans(self) -> list[Span]:
        return inline_spans(self.source, self.style)

    def rows(self, width: int) -> list[Row]:
        return super().rows(min(width, _MEASURE))


class Rule(Block):
    """A line across the page, with its text as a label."""

    def rows(self, width: int) -> list[Row]:
        inner = self.margin.inner(min(width, _MEASURE))
        if not self.source:
            return self.margin.around([Row((Run("─" * inner, "border"),))])
        *rows, last = wrap(self.spans(), inner)
        line = Run(" " + "─" * (inner - cells(last.runs) - 1), "border")
        return self.margin.around([*rows, last._replace(runs=(*last.runs, line))])


@dataclass(frozen=True)
class Code(Block):
    language: str = ""

    @cached_property
    def text(self) -> str:
        return clean(self.source)

    def rows(self, width: int) -> list[Row]:
        text = self.text
        rows = []
        for row in wrap(code_spans(text, self.language, self.style), max(self.margin.inner(width) - 2, 2)):
            wrapped = text[row.start - 1] != "\n" if row.start else self.joined
            rows.append(Row((Run("↪ " if wrapped else "  ", "border"), *row.runs), row.start))
        return self.margin.around(rows)


@dataclass(frozen=True)
class Output(Block):
    """What a command printed: its colours are kept, and a line that it redrew shows as last drawn."""

    clip: bool = False  # one row a line

    def spans(self) -> list[Span]:
        source = self.source
        if "\r" in source:
            source = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in source.split("\n"))
        first, *rest = _SGR.split(source)
        spans, color = [(clean(first), self.style)], self.style
        for codes, text in zip(rest[::2], rest[1::2], strict=True):
            for code in (int(code or 0) for code in codes.split(";")):
                if code in (38, 48):  # the numbers after these are not codes
                    break
                if code in (0, 39):
                    color = self.style
                elif 30 <= code <= 37 or 90 <= code <= 97:
                    color = _SGR_COLORS[code % 10]
            spans.append((clean(text), color))
        return spans

    def rows(self, width: int) -> list[Row]:
        if not self.clip:
            return super().rows(width)
        rows: list[Row] = []
        for row in wrap(self.spans(), max(self.margin.inner(width) - 2, 2)):
            if not row.start or self.text[row.start - 1] == "\n":
                rows.append(row)
            elif rows[-1].runs[-1:] != (ELLIPSIS,):
                rows[-1] = rows[-1]._replace(runs=(*rows[-1].runs, ELLIPSIS))
        return self.margin.around(rows)


ELLIPSIS = Run(" …", "muted")


@dataclass(frozen=True)
class Header(Block):
    """The line that stands for a whole item, and that a click opens: a label, a subject and how it went."""

    label: str = ""
    status: str = ""
    status_style: str = "muted"
    max_rows: int | None = None

    def spans(self) -> list[Span]:
        label = self.label + " " if self.label and self.source else self.label
        return [(label, f"{self.style} bold" if self.source else self.style), (self.source, self.style)]

    def rows(self, width: int) -> list[Row]:
        inner = self.margin.inner(width)
        rows = wrap(self.spans(), inner)
        if self.max_rows and len(rows) > self.max_rows:
            rows = wrap(self.spans(), max(inner - 2, 2))[: self.max_rows]
            rows[-1] = rows[-1]._replace(runs=(*rows[-1].runs, ELLIPSIS))
        status = Run(f"  {self.status}", self.status_style)
        if self.status and cells((*rows[-1].runs, status)) <= inner:
            rows[-1] = rows[-1]._replace(runs=(*rows[-1].runs, status))
        elif self.status:
            for row in wrap([(self.status, self.status_style)], inner):
                rows.append(Row(tuple(run._replace(offset=-1) for run in row.runs), len(self.text)))
        return self.margin.around(rows)


class Hint(Block):
    """Says what is hidden. A click opens the item; a copy leaves it out."""


def cut(text: str, start: int) -> int:
    """Where to end a piece of a line that is too long for one block."""
    for mark in (". ", "。", " "):
        if (found := text.rfind(mark, start + PIECE // 2, start + PIECE)) >= 0:
            return found + len(mark)
    return start + PIECE


def pieces(text: str) -> Iterator[tuple[str, bool]]:
    """Runs of whole lines, and whether each goes on with the line before."""
    start, joined = 0, False
    while len(text) - start > PIECE:
        newline = text.rfind("\n", start, start + PIECE // 4)
        if newline < 0:
            newline = text.find("\n", start, start + PIECE)
        end = newline if newline >= 0 else cut(text, start)
        yield text[start:end].removesuffix("\r"), joined
        start, joined = (end + 1, False) if newline >= 0 else (end, True)
    yield text[start:], joined


def plain(kind: type[Block], text: str, margin: Margin, style: str = "") -> list[Block]:
    rest = margin.continued()
    return [kind(piece, rest if n else margin, style, joined) for n, (piece, joined) in enumerate(pieces(text))]
