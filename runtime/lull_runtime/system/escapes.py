"""Finds the escape sequences in a command's output.

A search for one byte is many times faster than any other, so each regular expression waits for a block that needs it.
"""

import re

ESCAPE = b"\x1b"

_LONGEST = 4100
_SEQUENCE = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\r\n]{0,4000}(?:\x07|\x1b\\)|[ -/]*[0-~])")
_COLOUR = re.compile(rb"\x1b\[[0-9;]*+m")
_UNFINISHED = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*|[\]PX^_][^\x07\x1b\r\n]*\x1b?|[ -/]*)\Z")


def without_escapes(data: bytes) -> bytes:
    """Drop every escape sequence."""
    if ESCAPE not in data:
        return data
    return b"".join(_SEQUENCE.split(data))


def without_colours(data: bytes) -> bytes:
    """Drop the sequences that set a colour or a style, which in most output are all that there are."""
    if ESCAPE not in data:
        return data
    return b"".join(_COLOUR.split(data))


def split_unfinished(data: bytes) -> tuple[bytes, bytes]:
    """Split off an end whose meaning depends on the next bytes: half a sequence, or carriage returns."""
    last_line = max(data.rfind(b"\n") + 1, len(data) - _LONGEST)
    unfinished = _UNFINISHED.search(data, last_line)
    end = unfinished.start() if unfinished else last_line + len(data[last_line:].rstrip(b"\r"))
    return data[:end], data[end:]
