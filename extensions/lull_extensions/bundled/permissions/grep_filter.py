"""Takes the rows of guarded files out of the text of an extension's tool that replaces `grep`.

Lull's own `grep` asks about each file. A replacement need not, so its rows are all that there is to go by.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path

_MAX_NOTES = 10
_LINE_NUMBER = re.compile(r"(?=([:-])\d+\1 )")  # what follows the file's name in a row


def without_withheld_rows(text: str, cwd: Path, why_withheld: Callable[[Path], str | None]) -> str:
    """The result without the rows of the files for which `why_withheld` gives a reason, and with notes on them."""
    reasons: dict[str, str | None] = {}
    kept = []
    for row in text.split("\n"):
        # A name may itself look like the start of a row, so every way to read the row is judged.
        names = [row[: match.start()] for match in _LINE_NUMBER.finditer(row)]
        for name in names:
            if name not in reasons:
                reasons[name] = None if "\0" in name else why_withheld(cwd / name)
        if not any(reasons[name] for name in names):
            kept.append(row)

    notes = []
    for name, why in reasons.items():
        if why and os.path.lexists(cwd / name):  # a name that is no file's may hold the file's text
            notes.append(f"[Matches in {name} are withheld: {why}.]")
    if any(reasons.values()) and not notes:
        notes = ["[Some matches are withheld by the user's permission rules.]"]
    return "\n".join(kept + notes[:_MAX_NOTES])
