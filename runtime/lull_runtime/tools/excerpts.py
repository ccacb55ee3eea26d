"""Cuts a large file down to the lines that a change can be about, and puts the rest back afterwards.

Python holds a text with one emoji at four bytes a character, and a change makes several copies of it. In an excerpt,
each stretch that is left out becomes as many empty lines, so line numbers hold. Its bytes are never decoded for saving.
"""

import re
from collections.abc import Sequence
from itertools import groupby

from lull_runtime.system.encodings import Encoding, legible
from lull_runtime.tools.diff import Diff
from lull_runtime.tools.edit_matching import LOOK_ALIKES

_MARK = "\0"  # the first and the last line of a gap
_GAP = re.compile(rb"\0[\r\n]*\0\r?\n")
_BLOCK_LINES = 200  # or more, so that a match and the context of its diff reach no further than the next block
_CONTEXT_LINES = 5
_FEW_BLOCKS = 8
_KEYS_TRIED = 40
_LOOK_ALIKE = re.compile(f"[{''.join(map(chr, LOOK_ALIKES))}]")


class Excerpt:
    """A file's bytes, with gaps."""

    def __init__(self, data: bytes, left_out: list[memoryview]) -> None:
        self.data = data
        self._left_out = left_out

    def is_untouched_by(self, diff: Diff) -> bool:
        """Whether a change to the excerpt leaves its gaps as they are, and brings in nothing that looks like one."""
        return _MARK not in diff.text

    def filled(self, changed: bytes) -> bytes:
        """Return the whole file, given a changed excerpt whose gaps are untouched."""
        first, *rest = _GAP.split(changed)
        parts: list[bytes | memoryview] = [first]
        for left_out, kept in zip(self._left_out, rest, strict=True):
            parts += [left_out, kept]
        return b"".join(parts)


def excerpt_for(sought: Sequence[str], data: bytes, encoding: Encoding) -> Excerpt | None:
    """Keep both ends of the file, and every place where one of the texts may match. None if it must stay whole."""
    if encoding.wide or not encoding.certain or _MARK.encode() in data:
        return None
    if any(_MARK in text or not text.strip("\ufeff").strip() for text in sought):
        return None
    lines = max([_BLOCK_LINES, *(text.count("\n") + _CONTEXT_LINES for text in sought)])
    spans = [block.span() for block in re.finditer(rb"(?:[^\n]*\n){1,%d}|[^\n]+" % lines, data)]
    blocks = [_comparable(encoding.decode(data[start:end])) for start, end in spans]
    places = {0, len(blocks) - 1}.union(*(_blocks_with(text, blocks) for text in sought))
    del blocks
    kept = {index + step for index in places for step in (-1, 0, 1)}

    parts = []
    left_out = []
    for is_kept, run in groupby(range(len(spans)), kept.__contains__):
        indexes = list(run)
        start, _ = spans[indexes[0]]
        _, end = spans[indexes[-1]]
        if is_kept:
            parts.append(data[start:end])
        else:
            parts.append(_gap(data, start, end))
            left_out.append(memoryview(data)[start:end])
    return Excerpt(b"".join(parts), left_out) if left_out else None


def _comparable(text: str) -> bytes:
    """The text without the differences of character that a tolerant match overlooks."""
    if not text.isascii():
        text = _LOOK_ALIKE.sub(lambda found: found[0].translate(LOOK_ALIKES), legible(text))
    return text.encode()


def _blocks_with(text: str, blocks: list[bytes]) -> list[int]:
    """The blocks with a rare line or word of the text. However tolerant a match is, it holds every one of these."""
    text = text.removeprefix("\ufeff")
    lines = sorted(filter(None, map(str.strip, dict.fromkeys(text.split("\n")))), key=len, reverse=True)
    words = sorted(dict.fromkeys(re.findall(r"\w+", text)), key=len, reverse=True)
    fewest: list[int] = []
    can_match = True
    for key in map(_comparable, [*lines[:_KEYS_TRIED], *words[:_KEYS_TRIED]]):
        holding = [index for index, block in enumerate(blocks) if key in block]
        if not holding:
            can_match = False
        elif not fewest or len(holding) < len(fewest):
            fewest = holding
        if 0 < len(fewest) <= _FEW_BLOCKS:
            break
    return fewest if can_match else fewest[:_FEW_BLOCKS]  # these few are for the error to quote the nearest text from


def _gap(data: bytes, start: int, end: int) -> bytes:
    """Return a placeholder for `data[start:end]`, with as many lines, ended as most of them are."""
    lines = data.count(b"\n", start, end)
    line_end = b"\r\n" if 2 * data.count(b"\r\n", start, end) > lines else b"\n"
    mark = _MARK.encode()
    return mark + line_end * (lines - 1) + mark + line_end
