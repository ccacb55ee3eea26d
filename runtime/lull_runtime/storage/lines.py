"""The lines of a session file: parses them in order, and reads single ones again when they are asked for."""

import json
import os
import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

from lull_runtime import limits
from lull_runtime.messages import Json
from lull_runtime.system import encodings

_parse_json = json.JSONDecoder().decode

Line = tuple[int, int, int, Json | None]
"""A line's number, offset and length, and its object, which is None if the line is damaged."""


def parse_lines(file: BinaryIO, lines_before: int = 0) -> Iterator[Line]:
    """Yield each line that is not blank, from the file's position on."""
    number = lines_before
    end = file.tell()
    while True:
        line = file.readline(limits.SESSION_LINE_BYTES)
        if not line:
            return
        number += 1
        offset = end
        length = len(line)
        end += length
        if length == limits.SESSION_LINE_BYTES:
            while line and not line.endswith(b"\n"):
                line = file.readline(limits.MB)
                end += len(line)
            yield number, offset, length, None
            continue
        row = parse_line(line)
        if row is not None or _lenient_text(line):
            yield number, offset, length, row


def parse_line(line: bytes) -> Json | None:
    """The object on one line, or None if the line is blank or damaged."""
    try:
        row = _parse_json(line.decode())
    except (ValueError, RecursionError):
        try:
            row = _parse_json(_lenient_text(line))
        except (ValueError, RecursionError):
            return None
    if not (isinstance(row, dict) and isinstance(row.get("type"), str)):
        return None
    message = row.get("message")
    if isinstance(message, dict) and message.get("role") == "hookMessage":  # its name in version 2
        message["role"] = "custom"
    return row


def _lenient_text(line: bytes) -> str:
    """A line may have a byte-order mark, a legacy encoding, or the NULs that a power cut leaves."""
    return encodings.read_line(line.lstrip(b"\0")).strip()


class LineSource:
    """A session file that is kept open for as long as an entry may be read from it. Threads may share it.

    It holds no lock, and goes on working after the file is renamed, replaced or deleted.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)
        self._last: Json | None = None  # callers tend to ask for one entry several times running
        self._moved: dict[str, tuple[int, int]] = {}  # offsets and lengths by id, once the file has been rewritten
        self._searched: tuple[int, int] | None = None  # the file's size and time when `_moved` was made

    def is_same_file(self, file: BinaryIO) -> bool:
        """Whether `file` is the one that this reads."""
        return os.path.sameopenfile(self._descriptor, file.fileno())

    def read(self, entry_id: str, offset: int, length: int) -> Json | None:
        """Read an entry's line. None if another program has taken it out of the file, or the disk fails."""
        row = self._last
        if row is not None and row["id"] == entry_id:
            return row
        with suppress(OSError):
            row = self._read_at(entry_id, offset, length)
            if row is None:
                self._find_moved_lines()
                row = self._read_at(entry_id, *self._moved.get(entry_id, (0, 0)))
            self._last = row
            return row
        return None

    def _read_at(self, entry_id: str, offset: int, length: int) -> Json | None:
        row = parse_line(os.pread(self._descriptor, length, offset))
        if row is None or row.get("id") != entry_id:
            return None
        return row

    def _find_moved_lines(self) -> None:
        """An editor may have saved the file in place, which moves every line after the change."""
        status = os.fstat(self._descriptor)
        stamp = (status.st_size, status.st_mtime_ns)
        if stamp == self._searched:
            return
        moved: dict[str, tuple[int, int]] = {}
        with open(self._descriptor, "rb", closefd=False) as file:
            file.seek(0)
            for _, offset, length, row in parse_lines(file):
                if row is not None:
                    moved.setdefault(str(row.get("id")), (offset, length))
        self._moved = moved
        self._searched = stamp
