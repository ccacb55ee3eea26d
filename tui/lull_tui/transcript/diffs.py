"""Draws a unified diff with line numbers, marking the words that changed."""

import re
from collections.abc import Iterator
from dataclasses import field
from itertools import groupby
from operator import itemgetter
from pathlib import PurePath
from typing import NamedTuple

from rich.segment import Segment
from rich.text import Text

from lull_runtime.immutable import immutable
from lull_runtime.system.safe_text import reveal
from lull_themes import Theme
from lull_tui.transcript.blocks import Block, split_for_blocks
from lull_tui.transcript.highlighting import highlight
from lull_tui.transcript.layout import BlockRow, Fragment, StyledText, wrap
from lull_tui.transcript.palette import Palette

_HUNK_HEADER = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_FILE_HEADERS = ("--- ", "+++ ")
_WORD = re.compile(r"\w+|\s+|.")
# In a string of the lines' signs: removed lines, perhaps a "\ No newline" remark, then the lines that replace them.
_REPLACEMENT = re.compile(r"(-+)\\?(\+*)")
_MAX_COMPARED_CHARS = 400  # comparing words takes quadratic time

_FILLS = {"+": "added", "-": "removed"}
_SIGN_STYLES = {"+": "success", "-": "error"}


class DiffLine(NamedTuple):
    """One line of a diff."""

    sign: str  # "+", "-", " ", or "" for a line that is not part of the file
    text: str
    number: int | None = None
    partner: str | None = None  # the line that it replaces, or that replaces it

    @property
    def fill(self) -> str:
        """The style behind the whole line."""
        return _FILLS.get(self.sign, "")

    @property
    def sign_style(self) -> str:
        """The style of the `+` or `-`."""
        return _SIGN_STYLES.get(self.sign, "muted")


_HUNK_GAP = DiffLine("", "⋮")


@immutable
class DiffBlock(Block):
    """One line of a diff on screen, or a piece of a very long one."""

    line: DiffLine = field(kw_only=True)
    digits: int = 0  # the width of the column of line numbers
    language: str = ""  # for syntax colours

    def spans(self) -> list[StyledText]:
        sign = "" if self.continues_line else self.line.sign
        return [(sign, ""), (self.source, "")]

    def rows(self, width: int) -> list[BlockRow]:
        line = self.line._replace(text=self.source)
        sign = "" if self.continues_line else line.sign
        number = "" if self.continues_line else str(line.number or "")
        if sign:
            sign_fragment = Fragment(sign, line.sign_style, 0)
        else:
            sign_fragment = Fragment(" ", line.sign_style)
        lead = (Fragment(f"{number:>{self.digits}} ", "muted"), sign_fragment, Fragment(" "))
        indent = Fragment(" " * (self.digits + 3))

        inner = max(self.margin.inner_width(width) - len(indent.text), 2)
        spans = _mark_changed_words(line)
        if line.sign and self.language:
            # Each line alone: a hunk may begin inside a string, which would turn the rest of it inside out.
            spans = _overlay(spans, highlight(line.text, self.language, ""))
        first, *rest = wrap(spans, inner, len(sign))
        rows = [BlockRow((*lead, *first.fragments))]
        for row in rest:
            rows.append(BlockRow((indent, *row.fragments), row.start))
        return self.margin.add_to(rows, line.fill)


def diff_blocks(diff: str, *, syntax_colors: bool = False) -> list[Block]:
    """Return a diff as blocks. The header above names the file, so the diff's own is kept only if it has several."""
    lines = _parse(diff)
    file_headers = [line for line in lines if not line.sign and line.text.startswith("+++ ")]
    shown: list[DiffLine] = []
    old_name = ""
    is_first_hunk = True
    for line in lines:
        if line.sign:
            shown.append(line)
        elif _HUNK_HEADER.match(line.text):
            if not is_first_hunk:
                shown.append(_HUNK_GAP)
            is_first_hunk = False
        elif line.text.startswith("--- "):
            old_name = line.text.removeprefix("--- ")
        elif line.text.startswith("+++ "):
            is_first_hunk = True
            if len(file_headers) > 1:
                shown.append(DiffLine("", _file_title(old_name, line.text.removeprefix("+++ "))))
        else:
            shown.append(line)

    highest = max((line.number or 0 for line in shown), default=0)
    digits = len(str(highest))
    language = ""
    if syntax_colors and len(file_headers) == 1:
        name = PurePath(file_headers[0].text.removeprefix("+++ ")).name
        language = name.rpartition(".")[2]  # or a whole name, such as Makefile
    blocks: list[Block] = []
    for line in shown:
        for text, continues_line in split_for_blocks(line.text):
            blocks.append(DiffBlock(text, continues_line=continues_line, line=line, digits=digits, language=language))
    return blocks


def _file_title(old_name: str, new_name: str) -> str:
    if old_name == "/dev/null":
        return f"{new_name} (new)"
    if new_name == "/dev/null":
        return f"{old_name} (deleted)"
    if old_name.removeprefix("a/") == new_name.removeprefix("b/") or old_name == new_name:
        return new_name
    return f"{old_name} → {new_name}"


def diff_text(diff: str, theme: Theme) -> Text:
    """Return a whole diff as Rich text, for use outside the transcript."""
    palette = Palette(theme)
    text = Text(tab_size=4)
    for line in _parse(diff):
        if text:
            text.append("\n")
        for part, style in [(line.sign, line.sign_style), *_mark_changed_words(line)]:
            text.append(part, palette.layer(f"{line.fill} {style}"))
    return text


def diff_rows(diff: str, palette: Palette, width: int) -> Iterator[list[Segment]]:
    """Yield the rows of a diff, with syntax colours if it names one file. Each is laid out when it is asked for."""
    for block in diff_blocks(diff, syntax_colors=True):
        for row in block.rows(width):
            segments = [Segment(part.text, palette[f"{row.fill} {part.style}"]) for part in row.fragments]
            yield Segment.adjust_line_length(segments, width, palette[row.fill])


def _parse(diff: str) -> list[DiffLine]:
    lines: list[DiffLine] = []
    old_number = new_number = 0
    old_left = new_left = 0  # lines that the hunk still has; while it does, "--- x" is a removed line and no header
    for line in reveal(diff).removesuffix("\n").split("\n"):
        sign = line[:1] or " "
        hunk = _HUNK_HEADER.match(line)
        if hunk:
            old_number, old_left, new_number, new_left = map(int, hunk.groups("1"))
            lines.append(DiffLine("", line))
        elif sign not in "+- ":
            lines.append(DiffLine("", line))
        elif old_left > 0 or new_left > 0:
            number = old_number if sign == "-" else new_number
            lines.append(DiffLine(sign, line[1:], number))
            if sign != "+":
                old_number += 1
                old_left -= 1
            if sign != "-":
                new_number += 1
                new_left -= 1
        elif line.startswith(_FILE_HEADERS):
            lines.append(DiffLine("", line))
        else:
            lines.append(DiffLine(sign, line[1:]))
    _pair_replaced_lines(lines)
    return lines


def _pair_replaced_lines(lines: list[DiffLine]) -> None:
    """Give each removed line the added line that replaces it as its partner, and the other way round."""
    signs = "".join(line.sign or "\\" for line in lines)
    for replacement in _REPLACEMENT.finditer(signs):
        removed_indexes = range(*replacement.span(1))
        added_indexes = range(*replacement.span(2))
        for before, after in zip(removed_indexes, added_indexes, strict=False):
            lines[before] = lines[before]._replace(partner=lines[after].text)
            lines[after] = lines[after]._replace(partner=lines[before].text)


def _overlay(below: list[StyledText], above: list[StyledText]) -> list[StyledText]:
    """Return the text of two lists of spans, which is the same, with the styles of both."""
    characters = zip(_by_character(below), _by_character(above), strict=True)
    styled = [(character, f"{under} {over}") for (character, under), (_, over) in characters]
    return [("".join(character for character, _ in run), style) for style, run in groupby(styled, itemgetter(1))]


def _by_character(spans: list[StyledText]) -> list[StyledText]:
    return [(character, style) for text, style in spans for character in text]


def _mark_changed_words(line: DiffLine) -> list[StyledText]:
    """Return the line's text, with the words that differ from its partner's marked."""
    if line.partner is None or max(len(line.text), len(line.partner)) > _MAX_COMPARED_CHARS:
        return [(line.text, "" if line.fill else "muted")]
    from difflib import SequenceMatcher

    words = _WORD.findall(line.text)
    partner_words = _WORD.findall(line.partner)
    # Both lines compare old with new, so that they agree on what changed.
    if line.sign == "+":
        opcodes = SequenceMatcher(None, partner_words, words, autojunk=False).get_opcodes()
        ranges = [(tag, start, end) for tag, _, _, start, end in opcodes]
    else:
        opcodes = SequenceMatcher(None, words, partner_words, autojunk=False).get_opcodes()
        ranges = [(tag, start, end) for tag, start, end, _, _ in opcodes]

    spans: list[StyledText] = []
    unchanged_chars = 0
    for tag, start, end in ranges:
        text = "".join(words[start:end])
        is_inner_space = bool(spans) and text.isspace()  # marked too, so that changed words form one stretch
        if tag == "equal" and not is_inner_space:
            unchanged_chars += len(text.strip())
            spans.append((text, ""))
        else:
            spans.append((text, f"{line.fill}_word"))

    shorter = min(len(line.text.strip()), len(line.partner.strip()))
    if unchanged_chars * 3 < shorter:  # the line was rewritten, so marks would say nothing
        return [(line.text, "")]
    return spans
