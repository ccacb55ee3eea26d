"""Reads a session file of version 1 to 3. A damaged line costs that line only."""

import io
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from stat import S_ISREG
from typing import BinaryIO

from lull_runtime import limits
from lull_runtime.errors import SetupError
from lull_runtime.messages import Json
from lull_runtime.storage import index
from lull_runtime.storage.entries import Entry
from lull_runtime.storage.lines import Line, LineSource, parse_lines
from lull_runtime.system import encodings

VERSION = 3  # pi's
LULL_VERSION = 1  # of what Lull adds

READ_WHOLE_BYTES = 8 * limits.MB  # a smaller file is kept in memory, compacted or not
_COMPACTION = b'"compaction"'


@dataclass
class SessionContents:
    """The parsed lines of a session file."""

    header: Json
    entries: list[Entry] = field(default_factory=list)
    damaged: list[int] = field(default_factory=list)  # line numbers
    new_index: index.Index | None = None  # to be saved, as the stored one is missing or behind


def read_header(path: Path) -> Json:
    """Read the first line alone. Raises SetupError unless it is the header of a session that this Lull can open."""
    with _open(path) as file:
        return _take_header(path, parse_lines(file))


def is_ours(path: Path) -> bool:
    """Whether Lull made the file, and nothing has since saved it in a form that cannot be appended to."""
    header = read_header(path)
    with path.open("rb") as file:
        return "lull" in header and not _is_wide(file.read(4))


def read_session(path: Path, index_path: Path | None = None) -> SessionContents:
    """Read a session, with its entries brought up to version 3. Raises SetupError.

    In a large file, the entries before the last compaction are unloaded as they are read. Those that the index at
    `index_path` describes are not parsed at all.
    """
    with _open(path) as file:
        lines = parse_lines(file)
        contents = SessionContents(_take_header(path, lines))
        is_version_1 = contents.header.get("version", 1) == 1  # whose lines lack the ids to be found again by
        unload_before = 0 if is_version_1 else _compacted_bytes(file)
        source = LineSource(file) if unload_before else None
        stored = index.load(index_path, file, source) if index_path and source else None
        if stored:
            contents.entries = stored.entries
            contents.damaged = stored.extent.damaged
            file.seek(stored.extent.size)
            lines = parse_lines(file, stored.extent.lines)
        index_is_behind = index_path is not None and unload_before > file.tell()
        indexed_size = file.tell()
        seen_ids = {entry.id for entry in contents.entries}
        for number, offset, length, row in lines:
            is_compacted = offset + length <= unload_before
            if index_is_behind and not is_compacted:
                index_is_behind = False
                if offset > indexed_size:
                    extent = index.Extent(offset, number - 1, index.checksum(file, offset), list(contents.damaged))
                    contents.new_index = index.Index(extent, list(contents.entries))
            if row is None:
                contents.damaged.append(number)
                continue
            if is_version_1:
                _add_ids(row, contents.entries)
            entry_id = row.get("id")
            if not isinstance(entry_id, str) or entry_id in seen_ids:
                contents.damaged.append(number)
                continue
            seen_ids.add(entry_id)
            entry = Entry(row)
            if source and is_compacted:
                entry.unload(source, offset, length)
            contents.entries.append(entry)
    return contents


def _compacted_bytes(file: BinaryIO) -> int:
    """About where the last compaction is, or 0 to keep all in memory. A wrong guess costs time or memory, no more."""
    if isinstance(file, io.BytesIO):
        return 0
    size = os.fstat(file.fileno()).st_size
    if size < READ_WHOLE_BYTES:
        return 0
    for start in reversed(range(0, size, limits.MB)):
        found = os.pread(file.fileno(), limits.MB + len(_COMPACTION), start).rfind(_COMPACTION)
        if found >= 0:
            return start + found
    return 0


def _is_wide(head: bytes) -> bool:
    """In UTF-16 and UTF-32, some of the first four bytes of JSON are NUL. A power cut leaves NULs alone."""
    return b"\0" in head and any(head)


def _open(path: Path) -> BinaryIO:
    """A file that an editor saved as UTF-16 or UTF-32 is converted, so that it can be split into lines."""
    try:
        if not S_ISREG(path.stat().st_mode):
            raise SetupError(f"{path} is not a session file; list the sessions with: lull sessions")
        file = path.open("rb")
        if not _is_wide(file.peek(4)[:4]):
            return file
        file.close()
        return io.BytesIO(encodings.read_text(path).encode("utf-8", "replace"))
    except OSError as error:
        raise SetupError(f"cannot read the session {path}: {error.strerror}") from error


def _take_header(path: Path, lines: Iterator[Line]) -> Json:
    *_, header = next(lines, (0, 0, 0, None))
    if header is None or header["type"] != "session" or not isinstance(header.get("id"), str):
        raise SetupError(f"{path} is not a session file: its first line is no session header; it was left as it is")
    known_version = header.get("version", 1) in range(1, VERSION + 1)
    known_additions = header.get("lull", 1) in range(1, LULL_VERSION + 1)
    if not (known_version and known_additions):
        raise SetupError(f"{path} is in a newer session format than this Lull knows; update Lull to open it")
    return header


def _add_ids(row: Json, earlier: list[Entry]) -> None:
    """Version 1 is a plain list without ids, whose compactions count lines from the header."""
    row["id"] = f"{len(earlier) + 1:08x}"
    row["parentId"] = earlier[-1].id if earlier else None
    first_kept = row.pop("firstKeptEntryIndex", None)
    if isinstance(first_kept, int):
        row["firstKeptEntryId"] = f"{first_kept:08x}"
