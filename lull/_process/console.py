"""The command's standard output, standard error and exit statuses."""

import os
import sys
from contextlib import suppress

DONE = 0
FAILED = 1
WRONG_USAGE = 2
INTERRUPTED = 130


def signal_status(signal_number: int) -> int:
    """The exit status by which shells report that a signal ended a program."""
    return 128 + signal_number


def print_line(text: str) -> None:
    """Print a line on standard output, made safe for a terminal."""
    encoding = sys.stdout.encoding or "utf-8"
    print(printable(text).encode(encoding, "replace").decode(encoding), flush=True)


def print_error(text: str, source: str = "lull") -> None:
    """Print `source: text` on standard error, made safe for a terminal."""
    line = printable(f"{source}: {text}\n")
    with suppress(OSError):
        # Not through sys.stderr, which turns what is printed into notifications while a session is open.
        os.write(2, line.encode("utf-8", "replace"))


def printable(text: str) -> str:
    """Spell out the characters that could take over a terminal, or hide or reorder text on it."""
    from lull_runtime.system.safe_text import reveal  # most starts print nothing through here

    return reveal(text)


def take_stdout() -> int:
    """Return a private descriptor for standard output. Whatever else writes there reaches standard error instead."""
    descriptor = os.dup(1)
    os.dup2(2, 1)
    return descriptor
