"""Keeps a tool's text within the limits, with the rest in a private file."""

import os
import time
from contextlib import suppress
from pathlib import Path

from lull_runtime import limits
from lull_runtime.system.files import make_private_dir
from lull_runtime.tools.types import Workspace

# What a tool may fill; the remainder is for the notes that follow its text.
ROOM_BYTES = limits.TOOL_OUTPUT_BYTES - 2_000
ROOM_LINES = limits.TOOL_OUTPUT_LINES - 10
_KEEP_SECONDS = 7 * 24 * 3600


def fits(text: str, size: int = ROOM_BYTES, lines: int = ROOM_LINES) -> bool:
    return len(text) <= size and len(_utf8(text)) <= size and text.count("\n", 0, -1) < lines


def head(text: str) -> str:
    """The first lines that fit, or the start of a first line that does not."""
    kept = _utf8(text[:ROOM_BYTES])[:ROOM_BYTES].decode(errors="ignore")
    if len(kept) < len(text) and (end := kept.rfind("\n")) > len(kept) // 2:
        kept = kept[:end]
    return "\n".join(kept.split("\n")[:ROOM_LINES])


def tail(text: str) -> str:
    """The last lines that fit, or the end of a last line that does not."""
    kept = _utf8(text[-ROOM_BYTES:])[-ROOM_BYTES:].decode(errors="ignore")
    if len(kept) < len(text) and 0 <= (start := kept.find("\n")) < len(kept) // 2:
        kept = kept[start + 1 :]
    return "\n".join(kept.split("\n")[-ROOM_LINES:])


def bound(text: str, workspace: Workspace) -> str:
    """`text` if it is within the limits, else its start and the name of a file that holds all of it."""
    if fits(text, limits.TOOL_OUTPUT_BYTES, limits.TOOL_OUTPUT_LINES):
        return text
    text = workspace.redact(text)  # before the cut, which could leave half a secret that no redactor knows
    spill = Spill(workspace.output_dir)
    spill.write(text)
    spill.close()
    return f"{head(text)}\n\n[This is the start of {size_text(len(_utf8(text)))} of output. {spill.note()}]"


class Spill:
    """A private file for output that is already redacted. Failing to write it costs a note, nothing more."""

    def __init__(self, folder: Path) -> None:
        self.path: Path | None = folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(4).hex()}.txt"
        self.full = False
        self._room = limits.SPILL_BYTES - 2 * limits.TOOL_OUTPUT_BYTES  # leaves space for the ending
        self._failure = ""
        self._fd: int | None = None
        try:
            make_private_dir(folder)
            self._fd = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        except OSError as error:
            self._fail(error)

    def write(self, text: str) -> None:
        if not self.full:
            data = _utf8(text)
            self.full = len(data) > self._room
            self._put(data[: self._room].decode(errors="ignore").encode() if self.full else data)
            self._room -= len(data)

    def close(self, ending: str = "") -> None:
        """`ending` is the end of the output, which a file that filled up would otherwise lack."""
        if self.full and ending:
            self._put(_utf8(f"\n[... output left out; its end follows ...]\n{ending}"))
        if self._fd is not None:
            fd, self._fd = self._fd, None
            with suppress(OSError):
                os.close(fd)

    def note(self) -> str:
        if self.path is None:
            return f"The rest could not be saved: {self._failure}."
        return f"Up to {size_text(limits.SPILL_BYTES)} of it: {self.path}" if self.full else f"Full output: {self.path}"

    def _put(self, data: bytes) -> None:
        try:
            while data and self._fd is not None:
                data = data[os.write(self._fd, data) :]
        except OSError as error:
            self._fail(error)

    def _fail(self, error: OSError) -> None:
        if self._fd is not None and self.path:
            with suppress(OSError):
                self.path.unlink()  # gives a full disk its space back
        self.close()
        self.path, self.full, self._failure = None, True, error.strerror or str(error)


def prune(output_dir: Path) -> None:
    """Remove the output files that are more than a week old."""
    oldest = time.time() - _KEEP_SECONDS
    for folder, _, names in os.walk(output_dir):
        for name in names:
            with suppress(OSError):
                if os.lstat(path := os.path.join(folder, name)).st_mtime < oldest:
                    os.unlink(path)


def size_text(size: int) -> str:
    if size < 1000:
        return count_text(size, "byte")
    return f"{size / 1000:.0f} kB" if size < limits.MB else f"{round(size / limits.MB, 1):g} MB"


def count_text(count: int, one: str, many: str = "") -> str:
    return f"{count} {one if count == 1 else many or one + 's'}"


def _utf8(text: str) -> bytes:
    return text.encode(errors="replace")
