"""Compares texts line by line. Only a line feed ends a line."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from lull_runtime.system.encodings import legible

_CONTEXT = 3
_DIFFLIB_CELLS = 40_000  # difflib can take cubic time, so it gets only small pieces
_DEEPEST = 20
_BLOCK = 65_536  # characters that are compared at once


class ChangedLines(NamedTuple):
    """The lines `old[old_start:old_end]` became `new[new_start:new_end]`."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


class Diff(NamedTuple):
    """A unified diff, and how many lines it adds and removes."""

    text: str
    added: int
    removed: int
    changes: list[ChangedLines]


def split_lines(text: str) -> list[str]:
    """Return the lines with their ends."""
    *ended, rest = text.split("\n")
    lines = [line + "\n" for line in ended]
    if rest:
        lines.append(rest)
    return lines


def changes(old: list[str], new: list[str]) -> list[ChangedLines]:
    """Return the places where the lines differ, from the top down."""
    return list(_changes_within(old, new, ChangedLines(0, len(old), 0, len(new)), depth=0))


def _changes_within(old: list[str], new: list[str], piece: ChangedLines, depth: int) -> Iterator[ChangedLines]:
    """Hand a small piece to difflib, and split a large one at a line that both sides have."""
    piece = _without_common_ends(old, new, piece)
    old_part = old[piece.old_start : piece.old_end]
    new_part = new[piece.new_start : piece.new_end]
    if not old_part and not new_part:
        return
    cells = len(old_part) * len(new_part)
    if cells <= 1:
        yield piece
        return
    if cells <= _DIFFLIB_CELLS:
        yield from _by_difflib(old_part, new_part, piece)
        return
    anchor = _anchor(old_part, new_part) if depth < _DEEPEST else None
    if anchor is None:
        yield piece
        return
    in_old, in_new = anchor
    above = piece._replace(old_end=piece.old_start + in_old, new_end=piece.new_start + in_new)
    below = piece._replace(old_start=above.old_end + 1, new_start=above.new_end + 1)
    yield from _changes_within(old, new, above, depth + 1)
    yield from _changes_within(old, new, below, depth + 1)


def _without_common_ends(old: list[str], new: list[str], piece: ChangedLines) -> ChangedLines:
    old_start, old_end, new_start, new_end = piece
    while old_start < old_end and new_start < new_end and old[old_start] == new[new_start]:
        old_start += 1
        new_start += 1
    while old_start < old_end and new_start < new_end and old[old_end - 1] == new[new_end - 1]:
        old_end -= 1
        new_end -= 1
    return ChangedLines(old_start, old_end, new_start, new_end)


def _by_difflib(old_part: list[str], new_part: list[str], piece: ChangedLines) -> Iterator[ChangedLines]:
    import difflib

    for tag, old_start, old_end, new_start, new_end in difflib.SequenceMatcher(None, old_part, new_part).get_opcodes():
        if tag != "equal":
            yield ChangedLines(
                piece.old_start + old_start,
                piece.old_start + old_end,
                piece.new_start + new_start,
                piece.new_start + new_end,
            )


def _anchor(old: list[str], new: list[str]) -> tuple[int, int] | None:
    """Return where a line near the middle stands in each: a unique one if possible, else one that is as frequent."""
    old_counts = Counter(old)
    new_counts = Counter(new)
    as_frequent = [index for index, line in enumerate(old) if old_counts[line] == new_counts[line]]
    unique = [index for index in as_frequent if old_counts[old[index]] == 1]
    candidates = unique or as_frequent
    if not candidates:
        return None
    in_old = candidates[len(candidates) // 2]
    places_in_new = [index for index, line in enumerate(new) if line == old[in_old]]
    earlier_copies = old[:in_old].count(old[in_old])
    return in_old, places_in_new[earlier_copies]


def unified(name: str, old_text: str | None, new_text: str | None, *, moved_from: str | None = None) -> Diff:
    """Return a diff that `patch` takes. `old_text` is None for a new file, and `new_text` for a deleted one."""
    old, new, skipped = _differing_lines(old_text or "", new_text or "")
    found = changes(old, new)
    rows = []
    if old_text is None:
        rows.append(f"--- /dev/null\n+++ {name}\n")
    elif new_text is None:
        rows.append(f"--- {name}\n+++ /dev/null\n")
    elif found or moved_from:
        rows.append(f"--- {moved_from or name}\n+++ {name}\n")
    for hunk in _hunks(found):
        rows.extend(_hunk_rows(old, new, hunk, skipped))
    added = sum(change.new_end - change.new_start for change in found)
    removed = sum(change.old_end - change.old_start for change in found)
    in_whole_text = [ChangedLines(*(index + skipped for index in change)) for change in found]
    return Diff(legible("".join(rows)), added, removed, in_whole_text)


def _differing_lines(old: str, new: str) -> tuple[list[str], list[str], int]:
    """Return the lines of each around the part that differs, and how many come before them.

    Splitting all of a large file into lines would take many times its size in memory.
    """
    shorter = min(len(old), len(new))
    head = 0
    while head + _BLOCK <= shorter and old[head : head + _BLOCK] == new[head : head + _BLOCK]:
        head += _BLOCK
    tail = 0
    while head + tail + 2 * _BLOCK <= shorter and _block_before(old, tail) == _block_before(new, tail):
        tail += _BLOCK
    start = head
    end = len(old) - tail
    for _ in range(_CONTEXT + 1):
        start = max(old.rfind("\n", 0, start), 0)
        end = old.find("\n", end) + 1 or len(old)
    if start:
        start += 1
    new_end = end + len(new) - len(old)
    return split_lines(old[start:end]), split_lines(new[start:new_end]), old.count("\n", 0, start)


def _block_before(text: str, tail: int) -> str:
    end = len(text) - tail
    return text[end - _BLOCK : end]


def _hunks(found: list[ChangedLines]) -> list[list[ChangedLines]]:
    """Group the changes whose context lines would touch."""
    hunks: list[list[ChangedLines]] = []
    previous = None
    for change in found:
        if previous is None or change.old_start - previous.old_end > 2 * _CONTEXT:
            hunks.append([])
        hunks[-1].append(change)
        previous = change
    return hunks


def _hunk_rows(old: list[str], new: list[str], hunk: list[ChangedLines], skipped: int) -> Iterator[str]:
    first = hunk[0]
    last = hunk[-1]
    before = min(_CONTEXT, first.old_start)
    after = min(_CONTEXT, len(old) - last.old_end)
    old_range = _range(skipped + first.old_start - before, skipped + last.old_end + after)
    new_range = _range(skipped + first.new_start - before, skipped + last.new_end + after)
    yield f"@@ -{old_range} +{new_range} @@\n"
    at = first.old_start - before
    for change in hunk:
        yield from _rows(" ", old[at : change.old_start])
        yield from _rows("-", old[change.old_start : change.old_end])
        yield from _rows("+", new[change.new_start : change.new_end])
        at = change.old_end
    yield from _rows(" ", old[at : at + after])


def _range(start: int, end: int) -> str:
    if start == end:
        return f"{start},0"  # an empty range names the line before it
    return f"{start + 1},{end - start}"


def _rows(sign: str, lines: list[str]) -> Iterator[str]:
    for line in lines:
        yield sign + line
        if not line.endswith("\n"):
            yield "\n\\ No newline at end of file\n"
