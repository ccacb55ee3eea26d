"""Finds the text that an edit means, and replaces that and nothing else.

Matching is done in the *view*: the file as `read` shows it, with LF line ends and U+FFFD for stray bytes.
"""

import re
from collections.abc import Iterator
from itertools import accumulate, islice, pairwise
from typing import NamedTuple

from lull_runtime.errors import ToolError
from lull_runtime.immutable import immutable
from lull_runtime.messages import Json
from lull_runtime.system.encodings import legible
from lull_runtime.tools.diff import split_lines
from lull_runtime.tools.indentation import BLANKS, Depth, conversions, indent_of
from lull_runtime.tools.line_ends import advance, line_end_at, replacement, with_line_feeds

_LISTED = 10
_MOST_REPLACED = 50_000
_WORD = re.compile(r"\w+")
_LEAST_LIKENESS = 0.25
LOOK_ALIKES = str.maketrans(
    dict.fromkeys("‘’‚‛", "'")
    | dict.fromkeys("“”„‟", '"')
    | dict.fromkeys("‐‑‒–—―−", "-")
    | dict.fromkeys("\u00a0\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u202f\u205f\u3000", " ")
)


class Edit(NamedTuple):
    """A text to find, and the text to put in its place."""

    old: str
    new: str
    everywhere: bool = False

    @classmethod
    def of(cls, piece: Json) -> "Edit":
        """Make an edit from one of the tool's `edits`."""
        return cls(piece["oldText"], piece["newText"], piece.get("replaceAll", False))


@immutable
class _Match:
    """The place in the file that one edit means, and the text to put there."""

    start: int  # in the view
    end: int
    old: str  # what the model takes to be there, at the file's depth
    new: str


def apply_edits(text: str, edits: list[Edit], *, exact: bool = False) -> str:
    """Return `text` with every edit applied, or raise ToolError. Unless `exact`, spacing and look-alikes may differ."""
    edits = [Edit(with_line_feeds(edit.old), with_line_feeds(edit.new), edit.everywhere) for edit in edits]
    if _has_bare_returns(text, edits):
        edits = [Edit(edit.old.replace("\r", "\n"), edit.new.replace("\r", "\n"), edit.everywhere) for edit in edits]
        return apply_edits(text.replace("\r", "\n"), edits, exact=exact).replace("\n", "\r")
    parts = []
    at = 0
    view_at = 0
    for match in _find_all(with_line_feeds(legible(text)), edits, exact):
        start = advance(text, at, match.start - view_at)
        end = advance(text, start, match.end - match.start)
        parts.append(text[at:start])
        parts.append(replacement(text[start:end], match.old, match.new, line_end_at(text, start)))
        at = end
        view_at = match.end
    parts.append(text[at:])
    return "".join(parts)


def _has_bare_returns(text: str, edits: list[Edit]) -> bool:
    """Whether every line of the file ends with a carriage return alone."""
    if "\n" in text or "\r" not in text:
        return False
    return text.endswith("\r") or any("\n" in edit.old for edit in edits)


def _find_all(view: str, edits: list[Edit], exact: bool) -> list[_Match]:
    """Return the edits' matches in the order of the file."""
    found: list[tuple[int, _Match]] = []
    for index, edit in enumerate(edits):
        try:
            found += [(index, match) for match in _find_each(view, edit, exact)]
        except ToolError as error:
            argument = f"edits[{index}].oldText" if len(edits) > 1 else "oldText"
            raise ToolError(f"{argument} {error}") from None
    found.sort(key=lambda pair: pair[1].start)
    for (first, above), (second, below) in pairwise(found):
        if below.start < above.end:
            line = _line_number(view, below.start)
            raise ToolError(f"edits[{first}] and edits[{second}] overlap at line {line}; join them")
    return [match for _, match in found]


def _find_each(view: str, edit: Edit, exact: bool) -> list[_Match]:
    if not edit.everywhere or not edit.old:
        return [_find(view, edit, exact)]
    count = view.count(edit.old)
    if count == 0:
        raise ToolError(f"was not found, and replaceAll takes exact matches only. {nearest_text(view, edit.old)}")
    if count > _MOST_REPLACED:
        raise ToolError(f"occurs more than {_MOST_REPLACED:,} times; change it with bash")
    return [_Match(*place.span(), edit.old, edit.new) for place in re.finditer(re.escape(edit.old), view)]


def _find(view: str, edit: Edit, exact: bool) -> _Match:
    if not edit.old:
        raise ToolError("is empty; give the text to replace, or use write")
    start = _only(view, _occurrences(view, edit.old))
    if start is not None:
        return _at_depth(view, start, edit)
    if not exact and edit.old.strip():
        if edit.old.startswith("\ufeff"):
            return _find(view, Edit(edit.old[1:], edit.new.removeprefix("\ufeff")), exact)
        folded = view.translate(LOOK_ALIKES)
        start = _only(view, _occurrences(folded, edit.old.translate(LOOK_ALIKES)))
        if start is not None:
            return _at_depth(view, start, edit)
        match = _by_lines(folded, edit)
        if match:
            return match
    raise ToolError(f"was not found. {nearest_text(view, edit.old)}")


def _line_number(view: str, at: int) -> int:
    return view.count("\n", 0, at) + 1


def _occurrences(text: str, part: str) -> Iterator[int]:
    at = text.find(part)
    while at >= 0:
        yield at
        at = text.find(part, at + 1)


def _only(view: str, starts: Iterator[int]) -> int | None:
    """Return the one position, or None if there is none. Raises ToolError if there are several."""
    first = list(islice(starts, _LISTED + 1))
    if len(first) > 1:
        times = len(first) if len(first) <= _LISTED else f"more than {_LISTED}"
        lines = ", ".join(str(_line_number(view, start)) for start in first[:_LISTED])
        raise ToolError(f"occurs {times} times, at lines {lines}; add neighbouring text or set replaceAll")
    return first[0] if first else None


def _at_depth(view: str, start: int, edit: Edit) -> _Match:
    """Make the match at `start`. A line sent with too little indentation matches too; lines added need the rest."""
    end = start + len(edit.old)
    missing = view[view.rfind("\n", 0, start) + 1 : start]
    starts_inside_indent = missing != "" and not missing.strip(BLANKS)
    was_sent_indented = indent_of(edit.old) not in ("", " ")
    is_one_line = "\n" not in edit.old.rstrip("\n")
    if not (starts_inside_indent and was_sent_indented and is_one_line):
        return _Match(start, end, edit.old, edit.new)
    new = ""
    if edit.new:
        first, *rest = edit.new.split("\n")
        rest = [missing + line if line.strip() else line for line in rest]
        new = "\n".join([missing + first, *rest])
    return _Match(start - len(missing), end, missing + edit.old, new)


def _by_lines(folded: str, edit: Edit) -> _Match | None:
    """Match whole lines whatever the blanks around them. `folded` is the view without look-alikes."""
    lines = folded.split("\n")
    starts = [0, *accumulate(len(line) + 1 for line in lines)]
    sought = edit.old.translate(LOOK_ALIKES).removesuffix("\n").split("\n")
    bare = _without_blanks(lines)
    found = islice(_occurrences(bare, _without_blanks(sought)), _LISTED + 1)
    numbers = [bare.count("\n", 0, at) for at in found]
    start = _only(folded, (starts[number] for number in numbers))
    if start is None:
        return None
    after = numbers[0] + len(sought)
    end = starts[after] - 1
    if edit.old.endswith("\n"):
        if end < len(folded):
            end += 1
        else:  # the file's last line has no end
            edit = Edit(edit.old[:-1], edit.new.removesuffix("\n"))
    pairs = zip(sought, lines[numbers[0] : after], strict=True)
    depths = {Depth(indent_of(sent), indent_of(real)) for sent, real in pairs if sent.strip(BLANKS)}
    moved = _reindented(edit, depths)
    if moved is None:
        return None
    return _Match(start, end, moved.old, moved.new)


def _without_blanks(lines: list[str]) -> str:
    return "\n" + "\n".join(line.strip(BLANKS) for line in lines) + "\n"


def _reindented(edit: Edit, depths: set[Depth]) -> Edit | None:
    """Return the edit at the file's indentation, or None unless there is just one way. A mere swap beats a shift."""
    swapped: dict[str, Edit] = {}
    shifted: dict[str, Edit] = {}
    for conversion in conversions(depths):
        new = conversion.reindent(edit.new)
        if new is not None:
            readings = shifted if conversion.is_shift else swapped
            readings[new] = Edit(conversion.reindent(edit.old) or edit.old, new)
    best = list((swapped or shifted).values())
    return best[0] if len(best) == 1 else None


def nearest_text(view: str, old: str) -> str:
    """Quote the real lines most like `old`, so that the next try can copy them."""
    sought = [_words(line) for line in old.split("\n")[:20]]
    wanted: set[str] = set().union(*sought)
    lines = split_lines(view)
    scores = [0.0] * (len(lines) + len(sought))  # of a match that starts at each line
    for number, line in enumerate(lines):
        words = _words(line)
        if wanted.isdisjoint(words):
            continue
        for offset, part in enumerate(sought[: number + 1]):
            scores[number - offset] += len(words & part) / len(words | part)
    best = max(scores)
    if best < _LEAST_LIKENESS:
        return "Read the file again, and copy the text exactly."
    first = scores.index(best)
    near = [line.rstrip("\n")[:400] for line in lines[first : first + len(sought) + 1]]
    return f"The nearest text, from line {first + 1}:\n" + "\n".join(near)


def _words(line: str) -> set[str]:
    return set(_WORD.findall(line, endpos=500))
