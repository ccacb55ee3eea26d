"""Spells sizes, durations, counts, lists, costs and paths, the same way everywhere."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

_MINUTE = 60
_HOUR = 3_600
_DAY = 86_400
_AGES = ((365 * _DAY, "y"), (30 * _DAY, "mo"), (_DAY, "d"), (_HOUR, "h"), (_MINUTE, "m"))
_ROUNDS_UP = 0.9995  # from this share of a unit on, the smaller unit would be shown as 1000


def counted(count: int, noun: str, plural: str = "") -> str:
    """Spell a count with its noun: "1 file", "1,200 files". Give `plural` where an "s" is wrong."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {plural or noun + 's'}"


def first_few(names: Sequence[str], most: int) -> str:
    """Spell a list with at most `most` of its names: "a, b and 3 more"."""
    text = ", ".join(names[:most])
    if len(names) > most:
        text += f" and {len(names) - most:,} more"
    return text


def size(byte_count: int) -> str:
    """Spell a size: "12 bytes", "48 kB", "1.5 MB", "50 GB"."""
    for scale, unit in (10**9, "GB"), (10**6, "MB"):
        if byte_count >= scale * _ROUNDS_UP:
            return f"{round(byte_count / scale, 1):g} {unit}"
    if byte_count >= 1000:
        return f"{byte_count / 1000:.0f} kB"
    return counted(byte_count, "byte")


def duration(seconds: float, *, whole: bool = False) -> str:
    """Spell a duration: "12 ms", "1.5 s", "2 min 5 s", "1 h 10 min". `whole` drops fractions, for a running clock."""
    if math.isinf(seconds):
        return "an unlimited time"
    if seconds >= _HOUR:
        hours, rest = divmod(int(seconds), _HOUR)
        return f"{hours} h {rest // _MINUTE} min"
    if seconds >= _MINUTE:
        minutes, rest = divmod(int(seconds), _MINUTE)
        return f"{minutes} min {rest} s"
    if whole:
        return f"{int(seconds)} s"
    if seconds < _ROUNDS_UP:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s"


def age(seconds: float) -> str:
    """Spell how long ago something was, in its largest unit: "3d ago"."""
    for length, unit in _AGES:
        if seconds >= length:
            return f"{seconds // length:.0f}{unit} ago"
    return "just now"


def tokens(count: int) -> str:
    """Spell a number of tokens briefly: "950", "1.2k", "200k", "1M"."""
    for scale, unit in (1_000_000, "M"), (1_000, "k"):
        if count >= scale * _ROUNDS_UP:
            decimals = 1 if count < 10 * scale else 0
            return f"{count / scale:.{decimals}f}".removesuffix(".0") + unit
    return str(count)


def cost(dollars: float, unpriced: int) -> str:
    """Spell a cost in dollars. `unpriced` is the number of requests whose price is unknown."""
    if unpriced and not dollars:
        return "cost unknown"
    decimals = 3 if 0 < dollars < 0.1 else 2
    text = f"${dollars:.{decimals}f}"
    if unpriced:
        text += " + unknown"
    return text


def short_path(path: str | Path, cwd: Path | None = None) -> str:
    """Spell a path from `cwd` if it lies in there, and else with "~" for the home folder."""
    if cwd and Path(path).is_relative_to(cwd):
        return str(Path(path).relative_to(cwd))
    home = os.path.expanduser("~")
    if home != "/" and Path(path).is_relative_to(home):
        return "~" + str(path)[len(home) :]
    return str(path)
