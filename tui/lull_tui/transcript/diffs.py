"""Draws a unified diff with line numbers, marking the words that changed."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from rich.text import Text

from lull_runtime.system.safe_text import reveal
from lull_themes import Theme
from lull_tui.transcript.blocks import Block, pieces
from lull_tui.transcript.palette import Palette
from lull_tui.transcript.rows import Row, Run, Span, wrap

_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? ")
_WORD = re.compile(r"\w+|\s+|.")
_STYLES = {"+": ("added", "success"), "-": ("removed", "error")}
_LONGEST_COMPARED = 400  # comparing words takes quadratic time


class Line(NamedTuple):
    sign: str  # "+", "-", " ", or "" for a line that is not part of the file
    text: str
    number: int | None = None
    partner: str | None = None  # the line that it replaces, or that replaces it


def parse_diff(diff: str) -> list[Line]:
    lines: list[Line] = []
    old = new = old_left = new_left = 0
    for line in reveal(diff).removesuffix("\n").split("\n"):
        sign = line[:1] or " "
        if hunk := _HUNK.match(line):
            old, old_left, new, new_left = (int(group or 1) for group in hunk.groups())
            lines.append(Line("", line))
        elif (old_left > 0 or new_left > 0) and sign in "+- ":
            lines.append(Line(sign, line[1:], old if sign == "-" else new))
            old, old_left = (old, old_left) if sign == "+" else (old + 1, old_left - 1)
            new, new_left = (new, new_left) if sign == "-" else (new + 1, new_left - 1)
        elif sign in "+- " and not line.startswith(("--- ", "+++ ")):
            lines.append(Line(sign, line[1:]))
        else:
            lines.append(Line("", line))
    for change in re.finditer(r"(-+)\\?(\+*)", "".join(line.sign or "\\" for line in lines)):
        for before, after in zip(range(*change.span(1)), range(*change.span(2)), strict=False):
            removed, added = lines[before], lines[after]
            lines[before], lines[after] = removed._replace(partner=added.text), added._replace(partner=removed.text)
    return lines


def _words(line: Line) -> list[Span]:
    if line.partner is None or max(len(line.text), len(line.partner)) > _LONGEST_COMPARED:
        return [(line.text, "" if line.sign in _STYLES else "muted")]
    from difflib import SequenceMatcher

    added = line.sign == "+"
    own, other = _WORD.findall(line.text), _WORD.findall(line.partner)
    matcher = SequenceMatcher(None, *((other, own) if added else (own, other)), autojunk=False)
    changed, kept = f"{_STYLES[line.sign][0]}_word", 0
    spans: list[Span] = []
    for tag, *ends in matcher.get_opcodes():
        text = "".join(own[ends[2] : ends[3]] if added else own[ends[0] : ends[1]])
        same = tag == "equal" and not (spans and text.isspace())
        kept += len(text.strip()) if same else 0
        spans.append((text, "" if same else changed))
    # Marks on a line that was rewritten say nothing.
    return spans if kept * 3 >= min(len(line.text.strip()), len(line.partner.strip())) else [(line.text, "")]


@dataclass(frozen=True)
class DiffLine(Block):
    line: Line = field(kw_only=True)
    digits: int = 0

    def spans(self) -> list[Span]:
        return [("" if self.joined else self.line.sign, ""), (self.source, "")]

    def rows(self, width: int) -> list[Row]:
        line = self.line._replace(text=self.source)
        fill, ink = _STYLES.get(line.sign, ("", "muted"))
        sign, number = ("", "") if self.joined else (line.sign, line.number or "")
        lead = (Run(f"{number:>{self.digits}} ", "muted"), Run(sign or " ", ink, 0 if sign else -1), Run(" "))
        first, *rest = wrap(_words(line), max(self.margin.inner(width) - self.digits - 3, 2), len(sign))
        indent = Run(" " * (self.digits + 3))
        rows = [Row((*lead, *first.runs)), *(Row((indent, *row.runs), row.start) for row in rest)]
        return self.margin.around(rows, fill)


def diff_blocks(diff: str) -> list[Block]:
    """One block a line. The call's header names the file, so the diff's own is left out, unless it has several."""
    lines = parse_diff(diff)
    if sum(not line.sign and line.text.startswith("+++ ") for line in lines) <= 1:
        lines = [line for line in lines if line.sign or not line.text.startswith(("--- ", "+++ "))]
    lines = [Line("", "⋮") if not line.sign and _HUNK.match(line.text) else line for line in lines]
    lines = lines[1:] if lines[:1] == [Line("", "⋮")] else lines
    digits = len(str(max((line.number or 0 for line in lines), default=0)))
    return [
        DiffLine(text, joined=joined, line=line, digits=digits) for line in lines for text, joined in pieces(line.text)
    ]


def diff_text(diff: str, theme: Theme) -> Text:
    """The whole diff as Rich text, for use outside the transcript."""
    palette, text = Palette(theme), Text(tab_size=4)
    for line in parse_diff(diff):
        fill, ink = _STYLES.get(line.sign, ("", "muted"))
        text.append("\n" if text else "")
        for part, style in ((line.sign, ink), *_words(line)):
            text.append(part, palette.layer(f"{fill} {style}"))
    return text
