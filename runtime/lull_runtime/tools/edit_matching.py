"""Finds the text that an edit means, and replaces that and nothing else."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, islice, pairwise

from lull_runtime.system.encodings import legible
from lull_runtime.tools.diff import changes, split_lines
from lull_runtime.tools.types import ToolError

_BLANK = " \t"
_LISTED = 10
_LOOK_ALIKES = str.maketrans(
    dict.fromkeys("‘’‚‛", "'")
    | dict.fromkeys("“”„‟", '"')
    | dict.fromkeys("‐‑‒–—―−", "-")
    | dict.fromkeys("\u00a0\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u202f\u205f\u3000", " ")
)


@dataclass(frozen=True)
class _Match:
    start: int  # in the text as `read` shows it, with LF line ends
    end: int
    old: str  # what the model takes to be there, at the file's depth
    new: str


def replace(text: str, edits: list[tuple[str, str]], *, exact: bool = False) -> str:
    """`text` with every (old, new) applied, or ToolError. Unless `exact`, spacing and look-alikes may differ."""
    if "\n" not in text and "\r" in text and (text.endswith("\r") or any("\n" in old for old, _ in edits)):
        # Every line ends with a carriage return alone.
        fed = [(_plain(old).replace("\r", "\n"), _plain(new).replace("\r", "\n")) for old, new in edits]
        return replace(text.replace("\r", "\n"), fed, exact=exact).replace("\n", "\r")
    view = _plain(legible(text))
    found = []
    for index, (old, new) in enumerate(edits):
        try:
            found.append((_find(view, _plain(old), _plain(new), exact), index))
        except ToolError as error:
            raise ToolError(f"{f'edits[{index}].' if len(edits) > 1 else ''}oldText {error}") from None
    found.sort(key=lambda pair: pair[0].start)
    for (one, first), (other, second) in pairwise(found):
        if other.start < one.end:
            raise ToolError(f"edits[{first}] and edits[{second}] overlap at line {_line(view, other.start)}; join them")
    parts, at, view_at = [], 0, 0
    for match, _ in found:
        start = _advance(text, at, match.start - view_at)
        end = _advance(text, start, match.end - match.start)
        parts += [text[at:start], _respell(text[start:end], match.old, match.new, _line_end(text, start))]
        at, view_at = end, match.end
    return "".join(parts) + text[at:]


def rewrite(text: str, content: str) -> str:
    """`content` with the line ends of `text`, unless it brings its own."""
    if "\r\n" in content:
        return content
    usual = "\r\n" if 2 * text.count("\r\n") > text.count("\n") else "\n"
    return _respell(text, _plain(legible(text)), content, usual)


def _plain(text: str) -> str:
    return text.replace("\r\n", "\n")


def _line(view: str, at: int) -> int:
    return view.count("\n", 0, at) + 1


def _advance(text: str, at: int, length: int) -> int:
    """The position `length` characters on, counting CRLF as one."""
    while length:
        end = at + length
        length = text.count("\r\n", at, end + 1)
        at = end + (split := text.startswith("\r\n", end - 1))
        length -= split
    return at


def _line_end(text: str, at: int) -> str:
    """How the line at this position ends, or else the one before."""
    feed = text.find("\n", at)
    feed = text.rfind("\n") if feed < 0 else feed
    return "\r\n" if feed > 0 and text[feed - 1] == "\r" else "\n"


def _respell(actual: str, old: str, new: str, ending: str) -> str:
    """What takes the place of `actual`. A line that the edit only repeats stays as the file has it."""
    real, before, after = actual.split("\n"), old.split("\n"), new.split("\n")
    ends = ["\r\n" if line.endswith("\r") else "\n" for line in real[:-1]]
    real[:-1] = [line.removesuffix("\r") for line in real[:-1]]
    ends.append(ends[-1] if ends else ending)
    lines: list[tuple[str, str]] = []
    at = 0
    for i1, i2, j1, j2 in changes(before, after):
        lines += zip(real[at:i1], ends[at:i1], strict=True)
        lines += [(line, ends[i1 + n] if i1 + n < i2 else ending) for n, line in enumerate(after[j1:j2])]
        at = i2
    lines += zip(real[at:], ends[at:], strict=True)
    return "".join(line + end for line, end in lines[:-1]) + lines[-1][0]


def _find(view: str, old: str, new: str, exact: bool) -> _Match:
    if not old:
        raise ToolError("is empty; give the text to replace, or use write")
    if (start := _only(view, _occurrences(view, old))) is not None:
        return _at_depth(view, _Match(start, start + len(old), old, new))
    if not exact and old.strip():
        if old.startswith("\ufeff"):
            return _find(view, old[1:], new.removeprefix("\ufeff"), exact)
        folded, wanted = view.translate(_LOOK_ALIKES), old.translate(_LOOK_ALIKES)
        if (start := _only(view, _occurrences(folded, wanted))) is not None:
            return _at_depth(view, _Match(start, start + len(old), old, new))
        if match := _by_lines(view, folded, wanted, old, new):
            return match
    raise ToolError(f"was not found.{_nearest(view, old)}")


def _occurrences(text: str, part: str) -> Iterator[int]:
    at = -1
    while (at := text.find(part, at + 1)) >= 0:
        yield at


def _only(view: str, starts: Iterator[int]) -> int | None:
    first = list(islice(starts, _LISTED + 1))
    if len(first) > 1:
        times = len(first) if len(first) <= _LISTED else f"more than {_LISTED}"
        lines = ", ".join(str(_line(view, start)) for start in first[:_LISTED])
        raise ToolError(f"occurs {times} times, at lines {lines}; add neighbouring text so that it occurs once")
    return first[0] if first else None


def _at_depth(view: str, match: _Match) -> _Match:
    """A line sent with too little indentation matches all the same, but the lines added to it need the rest."""
    missing = view[view.rfind("\n", 0, match.start) + 1 : match.start]
    if not missing or missing.strip(_BLANK) or match.old[0] not in _BLANK or "\n" in match.old.rstrip("\n"):
        return match
    if len(_indent(match.old)) == 1 and match.old[0] == " ":
        return match
    first, *rest = match.new.split("\n")
    new = "\n".join([first, *(missing + line if line.strip() else line for line in rest)])
    return _Match(match.start - len(missing), match.end, missing + match.old, missing + new if new else "")


def _by_lines(view: str, folded: str, wanted: str, old: str, new: str) -> _Match | None:
    """Match whole lines whatever the blanks around them, and bring the new text to the file's indentation."""
    lines = folded.split("\n")
    starts = [0, *accumulate(len(line) + 1 for line in lines)]
    sought = wanted.removesuffix("\n").split("\n")
    bare = "\n" + "\n".join(line.strip(_BLANK) for line in lines) + "\n"
    needle = "\n" + "\n".join(line.strip(_BLANK) for line in sought) + "\n"
    numbers = [bare.count("\n", 0, at) for at in islice(_occurrences(bare, needle), _LISTED + 1)]
    if (start := _only(view, (starts[number] for number in numbers))) is None:
        return None
    real = lines[numbers[0] : numbers[0] + len(sought)]
    end = starts[numbers[0] + len(sought)] - 1
    if old.endswith("\n") and end < len(view):
        end += 1
    elif old.endswith("\n"):
        old, new = old[:-1], new.removesuffix("\n")
    depths = {(_indent(sent), _indent(line)) for sent, line in zip(sought, real, strict=True) if sent.strip(_BLANK)}
    readings: dict[bool, dict[str, str]] = {True: {}, False: {}}
    for convert, shifted in _indentations(depths):
        if (moved := _reindent(new, convert)) is not None:
            readings[shifted][moved] = _reindent(old, convert) or old
    if len(best := readings[False] or readings[True]) != 1:
        return None
    new, old = best.popitem()
    return _Match(start, end, old, new)


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip(_BLANK))]


def _indentations(depths: set[tuple[str, str]]) -> Iterator[tuple[Callable[[str], str | None], bool]]:
    """Each way to turn the model's indentation into the file's that fits every line, and whether it is a shift."""
    sent, real = min(depths)
    swaps = [("", "")]
    if any("\t" in there and " " in here for here, there in depths):
        swaps = [("", ""), *((" " * width, "\t") for width in (2, 3, 4, 8))]
    elif any("\t" in here and " " in there for here, there in depths):
        swaps = [("", ""), *(("\t", " " * width) for width in (2, 3, 4, 8))]
    for swap in swaps:
        swapped = sent.replace(*swap)
        if real.endswith(swapped) or swapped.endswith(real):
            extra = len(real) - len(swapped)
            convert = partial(_convert, swap, swapped[: max(-extra, 0)], real[: max(extra, 0)])
            if all(convert(here) == there for here, there in depths):
                yield convert, extra != 0


def _convert(swap: tuple[str, str], removed: str, added: str, indent: str) -> str | None:
    indent = indent.replace(*swap)
    return added + indent[len(removed) :] if indent.startswith(removed) else None


def _reindent(text: str, convert: Callable[[str], str | None]) -> str | None:
    lines = []
    for line in text.split("\n"):
        indent = convert(_indent(line)) if line.strip(_BLANK) else line
        if indent is None:
            return None
        lines.append(indent + line.lstrip(_BLANK))
    return "\n".join(lines)


def _nearest(view: str, old: str) -> str:
    """The real lines most like `old`, so that the next try can copy them."""
    words = partial(re.compile(r"\w+").findall, endpos=500)
    sought = [set(words(line)) for line in old.split("\n")[:20]]
    wanted = set().union(*sought)
    lines = split_lines(view)
    scores = [0.0] * (len(lines) + len(sought))
    for number, line in enumerate(lines):
        if not wanted.isdisjoint(have := set(words(line))):
            for offset, part in enumerate(sought[: number + 1]):
                scores[number - offset] += len(have & part) / len(have | part)
    if (best := max(scores)) < 0.25:
        return " Read the file again, and copy the text exactly."
    first = scores.index(best)
    near = [line.rstrip("\n")[:400] for line in lines[first : first + len(sought) + 1]]
    return f" The nearest text, from line {first + 1}:\n" + "\n".join(near)
