"""Keeps a tool's text within the limits, with the rest in a private file."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from lull_runtime import limits
from lull_runtime.system import units
from lull_runtime.system.files import make_private_dir, write_all
from lull_runtime.system.ids import short_id

# What a tool may fill; the remainder is for the notes that follow its text.
ROOM_BYTES = limits.TOOL_OUTPUT_BYTES - 2_000
ROOM_LINES = limits.TOOL_OUTPUT_LINES - 10
NOTE_BYTES = 300  # what is kept free for notes in a result that must be shorter still
_KEEP_SECONDS = 7 * 24 * 3600
_KEEP_BYTES = 256 * limits.MB


def fits(text: str, size: int = ROOM_BYTES, lines: int = ROOM_LINES) -> bool:
    """Return whether the text has at most `size` bytes and `lines` lines."""
    if len(text) > size or len(_utf8(text)) > size:
        return False
    return text.count("\n", 0, -1) < lines


def head(text: str, size: int = ROOM_BYTES) -> str:
    """Return the first lines that fit, or the start of a first line that does not."""
    kept = _utf8(text[:size])[:size].decode(errors="ignore")
    last_break = kept.rfind("\n")
    if len(kept) < len(text) and last_break > len(kept) // 2:
        kept = kept[:last_break]
    return "\n".join(kept.split("\n")[:ROOM_LINES])


def tail(text: str, size: int = ROOM_BYTES) -> str:
    """Return the last lines that fit, or the end of a last line that does not."""
    kept = _utf8(text[-size:])[-size:].decode(errors="ignore")
    if len(kept) < len(text):
        first_break = kept.find("\n", 0, len(kept) // 2)
        kept = kept[first_break + 1 :]
    return "\n".join(kept.split("\n")[-ROOM_LINES:])


def shorten(text: str, output_dir: Path, redact: Callable[[str], str], size: int = limits.TOOL_OUTPUT_BYTES) -> str:
    """Return `text` if it is within the limits, else its start and the name of a file that holds all of it."""
    if fits(text, size, limits.TOOL_OUTPUT_LINES):
        return text
    text = redact(text)  # before the cut, which could leave half a secret that no redactor knows
    file = OutputFile(output_dir)
    file.write(text)
    file.close()
    if size < limits.TOOL_OUTPUT_BYTES:
        # A tool's own closing note, and a command's last words, must survive a cut that the tool did not make.
        half = (size - NOTE_BYTES) // 2
        end = tail(text, half).split("\n")[-ROOM_LINES // 2 :]
        start = head(text, half).split("\n")[: ROOM_LINES // 2]
        return "\n".join([*start, f"[The middle is left out, to fit the context window. {file.note()}]", *end])
    return f"{head(text)}\n\n[This is the start of {units.size(len(_utf8(text)))} of output. {file.note()}]"


class OutputFile:
    """A private file for output that is already redacted. Failing to write it costs a note, nothing more."""

    def __init__(self, folder: Path) -> None:
        self.path: Path | None = folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{short_id()}.txt"
        self.full = False
        self._room = limits.SPILL_BYTES - 2 * limits.TOOL_OUTPUT_BYTES  # leaves space for the ending
        self._failure = ""
        self._descriptor: int | None = None
        try:
            make_private_dir(folder)
            prune(folder)
            self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        except OSError as error:
            self._fail(error)

    def write(self, text: str) -> None:
        """Append as much of the text as there is room for."""
        if self.full:
            return
        data = _utf8(text)
        if len(data) > self._room:
            self.full = True
            data = data[: self._room].decode(errors="ignore").encode()
        self._room -= len(data)
        self._append(data)

    def close(self, ending: str = "") -> None:
        """Close the file. `ending` is the end of the output, which a file that filled up would otherwise lack."""
        if self.full and ending:
            self._append(_utf8(f"\n[... output left out; its end follows ...]\n{ending}"))
        if self._descriptor is not None:
            with suppress(OSError):
                os.close(self._descriptor)
            self._descriptor = None

    def note(self) -> str:
        """Return the sentence that tells the model where the output is."""
        if self.path is None:
            return f"The rest could not be saved: {self._failure}."
        if self.full:
            return f"Up to {units.size(limits.SPILL_BYTES)} of it: {self.path}"
        return f"Full output: {self.path}"

    def _append(self, data: bytes) -> None:
        if self._descriptor is None:
            return
        try:
            write_all(self._descriptor, data)
        except OSError as error:
            self._fail(error)

    def _fail(self, error: OSError) -> None:
        if self._descriptor is not None and self.path:
            with suppress(OSError):
                self.path.unlink()  # gives a full disk its space back
        self.close()
        self.path = None
        self.full = True
        self._failure = error.strerror or str(error)


def prune(output_dir: Path) -> None:
    """Remove the output files that are more than a week old, and the oldest of those that exceed the total limit."""
    found = []
    for folder, _, names in os.walk(output_dir):
        for name in names:
            path = os.path.join(folder, name)
            with suppress(OSError):
                status = os.lstat(path)
                found.append((status.st_mtime, status.st_size, path))
    oldest = time.time() - _KEEP_SECONDS
    total = 0
    for modified, size, path in sorted(found, reverse=True):
        total += size
        if modified < oldest or total > _KEEP_BYTES:
            with suppress(OSError):
                os.unlink(path)


def _utf8(text: str) -> bytes:
    return text.encode(errors="replace")
