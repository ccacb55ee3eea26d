"""Brings an edit that was sent with the wrong indentation to the file's own."""

from collections.abc import Iterator
from typing import NamedTuple

from lull_runtime.immutable import immutable

BLANKS = " \t"
_TAB_WIDTHS = (2, 3, 4, 8)


class Depth(NamedTuple):
    """The indentation of one line as the model sent it, and as the file has it."""

    sent: str
    real: str


class _Swap(NamedTuple):
    """An indentation that the model sent, and the file's own that it stands for."""

    sent: str
    real: str


@immutable
class Conversion:
    """A way to turn the model's indentation into the file's: swap tabs and spaces, then shift."""

    swap: _Swap
    removed: str
    added: str

    @property
    def is_shift(self) -> bool:
        """Whether it moves lines left or right, beyond swapping tabs and spaces."""
        return bool(self.removed or self.added)

    def convert(self, indent: str) -> str | None:
        """Return the file's form of an indentation, or None if it is too short to shift."""
        indent = indent.replace(self.swap.sent, self.swap.real)
        if not indent.startswith(self.removed):
            return None
        return self.added + indent[len(self.removed) :]

    def reindent(self, text: str) -> str | None:
        """Convert each line that is not blank. Returns None if one cannot be."""
        lines = []
        for line in text.split("\n"):
            if not line.strip(BLANKS):
                lines.append(line)
                continue
            indent = self.convert(indent_of(line))
            if indent is None:
                return None
            lines.append(indent + line.lstrip(BLANKS))
        return "\n".join(lines)


def indent_of(line: str) -> str:
    """Return the blanks that the line starts with."""
    return line[: len(line) - len(line.lstrip(BLANKS))]


def conversions(depths: set[Depth]) -> Iterator[Conversion]:
    """Yield each conversion that fits every line."""
    sample = min(depths)
    for swap in _swaps(depths):
        swapped = sample.sent.replace(swap.sent, swap.real)
        if sample.real.endswith(swapped):
            conversion = Conversion(swap, removed="", added=sample.real.removesuffix(swapped))
        elif swapped.endswith(sample.real):
            conversion = Conversion(swap, removed=swapped.removesuffix(sample.real), added="")
        else:
            continue
        if all(conversion.convert(depth.sent) == depth.real for depth in depths):
            yield conversion


def _swaps(depths: set[Depth]) -> list[_Swap]:
    swaps = [_Swap("", "")]
    if any(" " in depth.sent and "\t" in depth.real for depth in depths):
        swaps += [_Swap(" " * width, "\t") for width in _TAB_WIDTHS]
    elif any("\t" in depth.sent and " " in depth.real for depth in depths):
        swaps += [_Swap("\t", " " * width) for width in _TAB_WIDTHS]
    return swaps
