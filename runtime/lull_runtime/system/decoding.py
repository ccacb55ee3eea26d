"""Turns bytes into text on the way to the first request: piped input, instructions, settings and skills.

A byte-order mark decides, else it is UTF-8. Nothing is guessed here; the file tools use `encodings.py`.
"""

from pathlib import Path

import webencodings

from lull_runtime.immutable import immutable
from lull_runtime.system.files import read_regular


@immutable
class Decoded:
    """Text with LF line ends, and how well its bytes fitted."""

    text: str
    encoding: str  # "utf-8", "utf-16le" or "utf-16be"
    damaged: bool  # some bytes were not text: tell the user, and never write the text back over its file

    def notice(self, name: str | Path) -> str | None:
        """Return the warning to show about the file or stream called `name`, or None if nothing was damaged."""
        if not self.damaged:
            return None
        return damage_notice(name)


def damage_notice(name: str | Path) -> str:
    """Return the warning that some of the file or stream called `name` did not decode."""
    return f"{name}: some bytes are not UTF-8 text and could not be read; save it as UTF-8"


def decode(data: bytes) -> Decoded:
    """Decode the bytes. One that does not fit becomes U+FFFD, and costs no other character."""
    try:
        text, encoding = webencodings.decode(data, "utf-8", errors="strict")
        damaged = "\0" in text  # as in UTF-32, or UTF-16 without its mark
    except UnicodeDecodeError:
        text, encoding = webencodings.decode(data, "utf-8", errors="replace")
        damaged = True
    text = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return Decoded(text, encoding.name, damaged)


def decode_file(path: Path) -> Decoded:
    """Read and decode a file. Raises OSError, for a pipe or a device too."""
    return decode(read_regular(path))
