"""Blocks: the pieces that an item is drawn from, each small enough to lay out within one frame."""

import re
from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import ClassVar

from lull_runtime.immutable import immutable
from lull_runtime.system.safe_text import clean
from lull_runtime.system.units import counted
from lull_tui.transcript.highlighting import highlight
from lull_tui.transcript.inline import inline_spans
from lull_tui.transcript.layout import (
    BLANK_MARGIN,
    BlockRow,
    Fragment,
    Margin,
    StyledText,
    cell_width,
    plain_text,
    wrap,
)

MAX_BLOCK_CHARS = 4000

_MAX_PROSE_WIDTH = 120  # longer lines are hard to read
_ELLIPSIS = Fragment(" …", "muted")
_CUT_MARK = Fragment("…", "muted")
_COLOR_SEQUENCE = re.compile(r"\x1b\[([0-9;]{0,40})m")
# A command's colours are mapped onto the theme, so that they can be read on its background.
_THEME_COLORS = ("muted", "error", "success", "warning", "accent", "keyword", "code", "text")


@immutable
class Block:
    """Plain text, and the base of every other block. Equal blocks draw alike, which the cache of rows relies on."""

    source: str
    margin: Margin = BLANK_MARGIN
    style: str = ""
    continues_line: bool = False  # it goes on with the last line of the block before
    inset: ClassVar[int] = 0  # characters at each end of the text that are not drawn

    @cached_property
    def text(self) -> str:
        """The text that is searched and copied."""
        return plain_text(self.spans())

    @property
    def version(self) -> Hashable:
        """Whatever the rows depend on besides the block's fields. It is part of the cache's key."""
        return None

    def spans(self) -> list[StyledText]:
        """Return the text with its styles, made safe to draw."""
        return [(clean(self.source), self.style)]

    def rows(self, width: int) -> list[BlockRow]:
        """Lay the block out, with its margin, in `width` cells."""
        rows = wrap(self.spans(), self.margin.inner_width(width))
        return self.margin.add_to(rows)


class PromptBlock(Block):
    """Text that the user typed, on a background of its own."""

    def rows(self, width: int) -> list[BlockRow]:
        rows = wrap(self.spans(), self.margin.inner_width(width))
        return self.margin.add_to(rows, "surface")


class ProseBlock(Block):
    """A paragraph or a heading with inline Markdown."""

    def spans(self) -> list[StyledText]:
        return inline_spans(self.source, self.style)

    def rows(self, width: int) -> list[BlockRow]:
        return super().rows(min(width, _MAX_PROSE_WIDTH))


class RuleBlock(Block):
    """A horizontal line, with the block's text as its label."""

    def rows(self, width: int) -> list[BlockRow]:
        inner = self.margin.inner_width(min(width, _MAX_PROSE_WIDTH))
        if not self.source:
            line = Fragment("─" * inner, "border")
            return self.margin.add_to([BlockRow((line,))])
        rows = wrap(self.spans(), inner)
        free = inner - cell_width(rows[-1].fragments) - 1
        rows[-1] = rows[-1].followed_by(Fragment(" " + "─" * free, "border"))
        return self.margin.add_to(rows)


@immutable
class CodeBlock(Block):
    """Highlighted code. An arrow marks each row that continues a wrapped line."""

    language: str = ""

    @cached_property
    def text(self) -> str:
        return clean(self.source)

    def rows(self, width: int) -> list[BlockRow]:
        text = self.text
        inner = max(self.margin.inner_width(width) - 2, 2)
        rows = []
        for row in wrap(highlight(text, self.language, self.style), inner):
            if row.start == 0:
                is_wrapped = self.continues_line
            else:
                is_wrapped = text[row.start - 1] != "\n"
            mark = Fragment("↪ " if is_wrapped else "  ", "border")
            rows.append(BlockRow((mark, *row.fragments), row.start))
        return self.margin.add_to(rows)


@immutable
class OutputBlock(Block):
    """What a command printed. Its colours are kept, and a line that it redrew shows as last drawn."""

    clip: bool = False  # cut each line off after one row

    def spans(self) -> list[StyledText]:
        source = self.source
        if "\r" in source:
            source = "\n".join(as_last_drawn(line) for line in source.split("\n"))
        first, *rest = _COLOR_SEQUENCE.split(source)
        spans = [(clean(first), self.style)]
        color = self.style
        for codes, text in zip(rest[::2], rest[1::2], strict=True):
            color = self._color_after(codes, color)
            spans.append((clean(text), color))
        return spans

    def rows(self, width: int) -> list[BlockRow]:
        if not self.clip:
            return super().rows(width)
        inner = max(self.margin.inner_width(width) - 1, 2)
        rows: list[BlockRow] = []
        for row in wrap(self.spans(), inner, between_words=False):
            starts_line = row.start == 0 or self.text[row.start - 1] == "\n"
            if starts_line:
                rows.append(row)
            elif _CUT_MARK not in rows[-1].fragments[-1:]:
                rows[-1] = rows[-1].followed_by(_CUT_MARK)
        return self.margin.add_to(rows)

    def _color_after(self, codes: str, color: str) -> str:
        """Return the text's colour after an escape sequence with these codes, such as "1;31"."""
        for written in codes.split(";"):
            code = int(written or 0)
            if code in (38, 48):  # the numbers after these are a colour's components, not codes
                break
            if code in (0, 39):
                color = self.style
            elif code in range(30, 38) or code in range(90, 98):
                color = _THEME_COLORS[code % 10]
        return color


@immutable
class HeaderBlock(Block):
    """The line that stands for a whole item: a label, a subject (the source) and a status. A click opens the item."""

    label: str = ""
    status: str = ""
    status_style: str = "muted"
    max_rows: int | None = None

    def spans(self) -> list[StyledText]:
        if not self.source:
            return [(self.label, self.style)]
        label = f"{self.label} " if self.label else ""
        return [(label, f"{self.style} bold"), (self.source, self.style)]

    def rows(self, width: int) -> list[BlockRow]:
        inner = self.margin.inner_width(width)
        rows = wrap(self.spans(), inner)
        if self.max_rows and len(rows) > self.max_rows:
            rows = wrap(self.spans(), max(inner - 2, 2))[: self.max_rows]
            while len(rows) > 1 and not rows[-1].fragments:  # a script's blank line
                rows.pop()
            rows[-1] = rows[-1].followed_by(_ELLIPSIS)
        if self.status:
            self._add_status(rows, inner)
        return self.margin.add_to(rows)

    def _add_status(self, rows: list[BlockRow], width: int) -> None:
        """Put the status at the end of the last row if it fits there, and otherwise below."""
        extended = rows[-1].followed_by(Fragment(f"  {self.status}", self.status_style))
        if cell_width(extended.fragments) <= width:
            rows[-1] = extended
            return
        for row in wrap([(self.status, self.status_style)], width):
            decoration = tuple(Fragment(fragment.text, fragment.style) for fragment in row.fragments)
            rows.append(BlockRow(decoration, len(self.text)))


class HintBlock(Block):
    """Says how much is hidden. A click opens the item, and a copy leaves the hint out."""


def hidden_lines_hint(
    count: int, which: str = "more", margin: Margin = BLANK_MARGIN, *, is_minimum: bool = False
) -> HintBlock:
    """Return a hint such as "… 12 more lines"."""
    opening = "… at least" if is_minimum else "…"
    return HintBlock(f"{opening} {counted(count, f'{which} line')}", margin, "muted")


def as_last_drawn(line: str) -> str:
    """Return what a terminal shows of a line that was redrawn with carriage returns, as a progress bar is."""
    _, _, last = line.rstrip("\r").rpartition("\r")
    return last


def cut_point(text: str, start: int) -> int:
    """Return where to end a block in a line that is too long for one: after a sentence or a word, if possible."""
    for mark in (". ", "。", " "):
        found = text.rfind(mark, start + MAX_BLOCK_CHARS // 2, start + MAX_BLOCK_CHARS)
        if found >= 0:
            return found + len(mark)
    return start + MAX_BLOCK_CHARS


def split_for_blocks(text: str) -> Iterator[tuple[str, bool]]:
    """Cut text into pieces that each fit a block. Yields each piece, and whether it continues the line before."""
    start = 0
    continues_line = False
    while len(text) - start > MAX_BLOCK_CHARS:
        end = text.rfind("\n", start, start + MAX_BLOCK_CHARS // 4)
        if end < 0:
            end = text.find("\n", start, start + MAX_BLOCK_CHARS)
        inside_line = end < 0
        if inside_line:
            end = cut_point(text, start)
        yield text[start:end].removesuffix("\r"), continues_line
        continues_line = inside_line
        start = end if inside_line else end + 1
    yield text[start:], continues_line


def text_blocks(kind: type[Block], text: str, margin: Margin, style: str = "") -> list[Block]:
    """Return text of any length as blocks of one kind."""
    blocks = []
    for piece, continues_line in split_for_blocks(text):
        blocks.append(kind(piece, margin, style, continues_line))
        margin = margin.continued()
    return blocks
