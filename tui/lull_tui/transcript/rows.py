"""Wraps styled text into screen rows that remember where each piece came from."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len, split_graphemes
from rich.style import Style

Span = tuple[str, str]
"""Text and the names of its styles."""

_TAB = 4
_NEVER_FIRST = "、。，．：；？！）」』】》〉ー…"


class Run(NamedTuple):
    text: str
    style: str | Style = ""
    offset: int = -1  # in the text of the block; -1 for decoration, which is neither copied nor searched


class Row(NamedTuple):
    runs: tuple[Run, ...] = ()
    start: int = 0  # offset in the text of the block
    fill: str = ""  # the style behind the whole row


class Margin(NamedTuple):
    """What stands to the left of a block's first row and of its others, and what a copy has in its place."""

    first: str = "  "
    rest: str = "  "
    style: str = "muted"
    source: str = ""

    def continued(self) -> "Margin":
        return Margin(self.rest, self.rest, self.style)

    def inner(self, width: int) -> int:
        return max(width - len(self.rest), 2)

    def around(self, rows: Iterable[Row], fill: str = "") -> list[Row]:
        first, rest = Run(self.first, self.style), Run(self.rest, self.style)
        return [Row((rest if n else first, *row.runs), row.start, fill or row.fill) for n, row in enumerate(rows)]


GUTTER = Margin()


def cells(runs: Iterable[Run]) -> int:
    return sum(cell_len(run.text) for run in runs)


def wrap(spans: Sequence[Span], width: int, offset: int = 0) -> list[Row]:
    """At least one row. Breaks fall at line feeds, between words, and inside a word only if it fills a row."""
    text = "".join(part for part, _ in spans)
    rows: list[Row] = []
    index = span_start = 0
    for start, end in _breaks(text, width):
        runs: list[Run] = []
        at = start
        while at < end:
            part, style = spans[index]
            stop = min(end, span_start + len(part))
            if stop > at:
                runs.append(Run(text[at:stop], style, offset + at))
                at = stop
            else:
                span_start += len(part)
                index += 1
        rows.append(Row(tuple(_expand_tabs(runs, width) if "\t" in text[start:end] else runs), offset + start))
    return rows


def _breaks(text: str, width: int) -> Iterator[tuple[int, int]]:
    base = 0
    for line in text.split("\n"):
        for start, end in (_break_ascii if line.isascii() and "\t" not in line else _break_any)(line, width):
            yield base + start, base + end
        base += len(line) + 1


def _break_ascii(line: str, width: int) -> Iterator[tuple[int, int]]:
    start = 0
    while len(line) - start > width:
        space = line.rfind(" ", start, start + width + 1)
        if space > start and not line[start:space].isspace():
            yield start, space
            start = space + 1
        else:
            yield start, start + width
            start += width
    if start < len(line) or not line:
        yield start, len(line)


def _break_any(line: str, width: int) -> Iterator[tuple[int, int]]:
    if "\t" not in line and len(line) <= 2 * width and cell_len(line) <= width:
        yield 0, len(line)
        return
    clusters = _clusters(line)
    index = start = used = 0
    inked = False
    chance: tuple[int, int] | None = None  # where the row could end, and the cluster that would start the next
    while index < len(clusters):
        at, size = clusters[index]
        character = line[at]
        if inked and character == " ":
            chance = at, index + 1
        elif inked and character not in _NEVER_FIRST and 2 in (size, clusters[index - 1][1]) and line[at - 1] != " ":
            chance = at, index
        used += min(_TAB - used % _TAB, width) if character == "\t" else size
        if used > width and at > start:
            end, index = chance or (at, index)
            yield start, end
            start = clusters[index][0] if index < len(clusters) else len(line)
            used, inked, chance = 0, False, None
        else:
            inked = inked or character not in " \t"
            index += 1
    if start < len(line):
        yield start, len(line)


def _clusters(line: str) -> list[tuple[int, int]]:
    """The start and width of each character as the eye sees it."""
    clusters: list[tuple[int, int]] = []
    half_flag = False
    for start, _, size in split_graphemes(line.replace("\t", " "))[0]:
        letter = "\U0001f1e6" <= line[start] <= "\U0001f1ff"
        if letter and half_flag:  # Rich takes the two letters of a flag for two characters
            clusters[-1] = clusters[-1][0], clusters[-1][1] + size
        else:
            clusters.append((start, size))
        half_flag = letter and not half_flag
    return clusters


def _expand_tabs(runs: list[Run], width: int) -> Iterator[Run]:
    column = 0
    for text, style, offset in runs:
        for n, part in enumerate(text.split("\t")):
            if n:
                size = min(_TAB - column % _TAB, width)
                yield Run(" ", style, offset - 1)
                if size > 1:
                    yield Run(" " * (size - 1), style)
                column += size
            if part:
                yield Run(part, style, offset)
            column += cell_len(part)
            offset += len(part) + 1
