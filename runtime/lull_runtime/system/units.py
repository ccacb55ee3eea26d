"""Numbers, times and paths as a person would write them."""

import os
from pathlib import Path


def tokens(count: int) -> str:
    for size, unit in (1_000_000, "M"), (1_000, "k"):
        if count >= size * 0.9995:
            return f"{count / size:.{1 if count < 10 * size else 0}f}".removesuffix(".0") + unit
    return str(count)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def cost(dollars: float, unpriced: int) -> str:
    """`unpriced` requests add an unknown amount."""
    if unpriced and not dollars:
        return "cost unknown"
    return f"${dollars:.{3 if 0 < dollars < 0.1 else 2}f}" + " + unknown" * bool(unpriced)


def duration(seconds: float) -> str:
    minutes, seconds = divmod(int(seconds), 60)
    return (
        f"{minutes // 60}h {minutes % 60:02}m"
        if minutes >= 60
        else f"{minutes}m {seconds:02}s"
        if minutes
        else f"{seconds}s"
    )


def age(seconds: float) -> str:
    for size, unit in (365 * 86_400, "y"), (30 * 86_400, "mo"), (86_400, "d"), (3_600, "h"), (60, "m"):
        if seconds >= size:
            return f"{seconds // size:.0f}{unit} ago"
    return "just now"


def short_path(path: str | Path) -> str:
    home = os.path.expanduser("~")
    return "~" + str(path)[len(home) :] if home != "/" and Path(path).is_relative_to(home) else str(path)
