"""Counts the lines that a preview hides, by the notes that stand in an output where it was cut."""

import re
from typing import NamedTuple

_NUMBERED_END = re.compile(r"\[This is the end of [^\n,]+ of output, from line (\d{1,3}(?:,\d{3}){0,4})\. ")
# These say that something is missing, but not how many lines.
_UNCOUNTED_CUT = re.compile(
    r"^\[(This is the (start|end) of [^\n,]+ of output\. |The middle is left out, )",
    re.MULTILINE,
)


class HiddenLines(NamedTuple):
    """How many lines of the real output a preview leaves out."""

    number: int
    is_minimum: bool = False


def hidden_lines(text: str, hidden_of_text: int) -> HiddenLines:
    """Add what was cut from an output to the number of lines that a preview hides of the `text` that is left."""
    lines_of_output = hidden_of_text - 1  # one of them is the note
    if _UNCOUNTED_CUT.search(text):
        return HiddenLines(lines_of_output, is_minimum=True)
    numbered = _NUMBERED_END.match(text)
    if numbered is None:
        return HiddenLines(hidden_of_text)
    lines_before = int(numbered[1].replace(",", "")) - 1
    return HiddenLines(lines_before + lines_of_output)
