"""The index: a side file with the outlines of a session's compacted entries, so that opening need not parse them.

It is used only if both its own checksum and that of the lines that it describes are right. Otherwise the lines are
parsed, and it is made again. It holds no message's text.

Each of its lines is JSON: first the `Extent`, then lists of outlines, and last the checksum of all before.
"""

import io
import json
import os
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from lull_runtime import limits
from lull_runtime.errors import LullError
from lull_runtime.storage.entries import DAMAGE_ERRORS, Entry
from lull_runtime.storage.lines import LineSource
from lull_runtime.system import files
from lull_runtime.system.plain_json import to_line

_VERSION = 1
_ENTRIES_PER_LINE = 1000


class Extent(NamedTuple):
    """The start of a session file, up to the end of some line."""

    size: int
    lines: int
    checksum: int
    damaged: list[int]  # line numbers


@dataclass(frozen=True)
class Index:
    """The entries in the start of a session file."""

    extent: Extent
    entries: list[Entry]

    def save(self, path: Path) -> None:
        """Write it, if there is room: it only saves time."""
        body = io.BytesIO()
        body.write(to_line([_VERSION, *self.extent]))
        for start in range(0, len(self.entries), _ENTRIES_PER_LINE):
            batch = self.entries[start : start + _ENTRIES_PER_LINE]
            body.write(to_line([entry.to_outline() for entry in batch]))
        body.write(to_line(zlib.crc32(body.getbuffer())))
        with suppress(LullError, OSError):
            files.write_whole(path, body.getvalue(), sync=False)


def load(path: Path, session: BinaryIO, source: LineSource) -> Index | None:
    """Read the index at `path`. None if it is missing or damaged, or if the session's file differs from it."""
    with suppress(OSError, *DAMAGE_ERRORS):
        head, *batches, own_checksum = path.read_bytes().splitlines(keepends=True)
        if zlib.crc32(b"".join([head, *batches])) != json.loads(own_checksum):
            return None
        version, *fields = json.loads(head)
        extent = Extent(*fields)
        if version != _VERSION or checksum(session, extent.size) != extent.checksum:
            return None
        entries = []
        for batch in batches:
            outlines: list[list[Any]] = json.loads(batch)
            entries += [Entry.from_outline(outline, source) for outline in outlines]
        return Index(extent, entries)
    return None


def checksum(session: BinaryIO, size: int) -> int:
    """The CRC-32 of the first `size` bytes of a file."""
    value = 0
    for start in range(0, size, limits.MB):
        value = zlib.crc32(os.pread(session.fileno(), min(limits.MB, size - start), start), value)
    return value
