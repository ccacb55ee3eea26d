"""Splits one file's patch into hunks, and takes a single hunk back."""

import io
import re
from dataclasses import dataclass

_HEADER = re.compile(r"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@.*\n", re.MULTILINE)


@dataclass(frozen=True)
class Hunk:
    """Changed lines with the lines around them. `old` and `new` are their places in the two versions, from 0."""

    header: str
    lines: list[str]  # each after its sign
    old: slice
    new: slice

    def changed_lines(self) -> tuple[int, int]:
        """Return the first and last line that changed, from 1. Removed lines count as the line that follows them."""
        numbers = []
        number = self.new.start + 1
        for line in self.lines:
            if line.startswith(("+", "-")):
                numbers.append(min(number, max(self.new.stop, 1)))
            if line.startswith(("+", " ")):
                number += 1
        return numbers[0], numbers[-1]

    def reverted(self, old: bytes, new: bytes) -> bytes:
        """Return the new content with this hunk as it was. Lines are copied as bytes, so no encoding matters."""
        lines = io.BytesIO(new).readlines()
        lines[self.new] = io.BytesIO(old).readlines()[self.old]
        return b"".join(lines)


def split_hunks(patch: str) -> list[Hunk]:
    """Return the hunks of a unified diff of one file."""
    headers = list(_HEADER.finditer(patch))
    hunks = []
    for index, header in enumerate(headers):
        end = headers[index + 1].start() if index + 1 < len(headers) else len(patch)
        lines = patch[header.end() : end].removesuffix("\n").split("\n")
        old_first, old_count, new_first, new_count = map(int, header.groups("1"))
        hunks.append(Hunk(header[0], lines, _span(old_first, old_count), _span(new_first, new_count)))
    return hunks


def _span(first: int, count: int) -> slice:
    start = first - 1 if count else first  # an empty range names the line before it
    return slice(start, start + count)
