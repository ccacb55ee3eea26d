"""Compares texts line by line. Only a line feed ends a line."""

from collections import Counter
from collections.abc import Iterator

# Lines a[i1:i2] became b[j1:j2].
Change = tuple[int, int, int, int]

_CONTEXT = 3
_DIFFLIB_CELLS = 40_000  # difflib can take cubic time, so it gets only small pieces


def split_lines(text: str) -> list[str]:
    """The lines with their ends."""
    *ended, rest = text.split("\n")
    return [line + "\n" for line in ended] + ([rest] if rest else [])


def changes(a: list[str], b: list[str]) -> list[Change]:
    found: list[Change] = []
    pieces = [(0, len(a), 0, len(b), 0)]
    while pieces:
        i1, i2, j1, j2, depth = pieces.pop()
        while i1 < i2 and j1 < j2 and a[i1] == b[j1]:
            i1, j1 = i1 + 1, j1 + 1
        while i1 < i2 and j1 < j2 and a[i2 - 1] == b[j2 - 1]:
            i2, j2 = i2 - 1, j2 - 1
        if 1 < (cells := (i2 - i1) * (j2 - j1)) <= _DIFFLIB_CELLS:
            import difflib

            steps = difflib.SequenceMatcher(None, a[i1:i2], b[j1:j2]).get_opcodes()
            found += [(i1 + p, i1 + q, j1 + r, j1 + s) for tag, p, q, r, s in steps if tag != "equal"]
        elif cells > 1 and depth < 20 and (anchor := _anchor(a[i1:i2], b[j1:j2])):
            i, j = i1 + anchor[0], j1 + anchor[1]
            pieces += [(i + 1, i2, j + 1, j2, depth + 1), (i1, i, j1, j, depth + 1)]
        elif i1 < i2 or j1 < j2:
            found.append((i1, i2, j1, j2))
    return found


def _anchor(a: list[str], b: list[str]) -> tuple[int, int] | None:
    """Where a line near the middle stands in each: one that is unique if possible, else one that is as frequent."""
    in_a, in_b = Counter(a), Counter(b)
    shared = [i for i, line in enumerate(a) if in_a[line] == in_b[line] == 1]
    if not (shared := shared or [i for i, line in enumerate(a) if in_a[line] == in_b[line]]):
        return None
    i = shared[len(shared) // 2]
    return i, [j for j, line in enumerate(b) if line == a[i]][a[:i].count(a[i])]


def unified(name: str, old: str | None, new: str) -> tuple[str, int, int]:
    """A diff that `patch` takes, and how many lines it adds and removes. `old` is None for a new file."""
    a, b = split_lines(old or ""), split_lines(new)
    found = changes(a, b)
    rows = [f"--- {'/dev/null' if old is None else name}\n", f"+++ {name}\n"] if found or old is None else []
    for hunk in _hunks(found):
        before, after = min(_CONTEXT, hunk[0][0]), min(_CONTEXT, len(a) - hunk[-1][1])
        at, end = hunk[0][0] - before, hunk[-1][1] + after
        rows.append(f"@@ -{_range(at, end)} +{_range(hunk[0][2] - before, hunk[-1][3] + after)} @@\n")
        for i1, i2, j1, j2 in hunk:
            rows += [*_rows(" ", a[at:i1]), *_rows("-", a[i1:i2]), *_rows("+", b[j1:j2])]
            at = i2
        rows += _rows(" ", a[at:end])
    return "".join(rows), sum(j2 - j1 for *_, j1, j2 in found), sum(i2 - i1 for i1, i2, *_ in found)


def _hunks(found: list[Change]) -> list[list[Change]]:
    hunks: list[list[Change]] = []
    for change in found:
        if hunks and change[0] - hunks[-1][-1][1] <= 2 * _CONTEXT:
            hunks[-1].append(change)
        else:
            hunks.append([change])
    return hunks


def _range(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"


def _rows(sign: str, lines: list[str]) -> Iterator[str]:
    return (sign + line if line.endswith("\n") else f"{sign}{line}\n\\ No newline at end of file\n" for line in lines)
