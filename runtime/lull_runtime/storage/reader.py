"""Reads a session file of version 1 to 3. A damaged line costs that line only."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from stat import S_ISREG
from typing import BinaryIO

from lull_runtime import limits
from lull_runtime.errors import SetupError
from lull_runtime.messages import Json
from lull_runtime.storage.entries import Entry
from lull_runtime.storage.lines import Line, is_blank, numbered_lines, parse_line
from lull_runtime.system import encodings

VERSION = 3  # pi's
LULL_VERSION = 1  # of what Lull adds

# Python makes a thread give way to the event loop only after it has run for a while without a system call.
_BUFFER_BYTES = 512 * 1024


@dataclass
class SessionContents:
    """The parsed lines of a session file."""

    header: Json
    entries: list[Entry] = field(default_factory=list)
    damaged: list[int] = field(default_factory=list)  # line numbers


def read_header(path: Path) -> Json:
    """Read the first line alone. Raises SetupError unless it is the header of a session that this Lull can open."""
    with _open(path) as file:
        _, header = _take_header(path, numbered_lines(file))
    return header


def is_ours(path: Path) -> bool:
    """Whether Lull made the file, and nothing has since saved it in a form that cannot be appended to."""
    header = read_header(path)
    with path.open("rb") as file:
        return "lull" in header and not _is_wide(file.read(4))


def is_large(path: Path) -> bool:
    """Whether a session's file is too large to keep in memory, or to read on the event loop."""
    try:
        return path.stat().st_size >= limits.SESSION_IN_MEMORY_BYTES
    except OSError:
        return False


def read_session(path: Path) -> SessionContents:
    """Read a session, with its entries brought up to version 3. A large one's are unloaded. Raises SetupError."""
    with _open(path) as file:
        lines = numbered_lines(file)
        header_number, header = _take_header(path, lines)
        contents = SessionContents(header)
        is_version_1 = contents.header.get("version", 1) == 1  # whose lines lack the ids to be found again by
        if is_large(path) and not is_version_1 and not isinstance(file, io.BytesIO):
            from lull_runtime.storage.unloading import skim

            contents.entries = skim(file, header_number + 1, contents.damaged)
        else:
            contents.entries = _parse(lines, contents.damaged, add_ids=is_version_1)
    return contents


def _parse(lines: Iterator[Line], damaged: list[int], *, add_ids: bool) -> list[Entry]:
    """Make an entry of each line. The numbers of the lines that hold no new entry are added to `damaged`."""
    entries: dict[str, Entry] = {}
    for number, _, line in lines:
        row = parse_line(line)
        if row is not None and add_ids:
            _add_ids(row, len(entries) + 1)
        if row is not None and isinstance(row.get("id"), str) and row["id"] not in entries:
            entries[row["id"]] = Entry(row)
        elif not is_blank(line):
            damaged.append(number)
    return list(entries.values())


def _is_wide(head: bytes) -> bool:
    """Whether JSON with this start is UTF-16 or UTF-32: it has some NULs. Nothing but NULs means a power cut."""
    return b"\0" in head and any(head)


def _open(path: Path) -> BinaryIO:
    """A file that an editor saved as UTF-16 or UTF-32 is converted, so that it can be split into lines."""
    try:
        if not S_ISREG(path.stat().st_mode):
            raise SetupError(f"{path} is not a session file; list the sessions with: lull sessions")
        file = open(path, "rb", buffering=_BUFFER_BYTES)  # noqa: SIM115
        assert isinstance(file, io.BufferedReader)
        if not _is_wide(file.peek(4)[:4]):
            return file
        file.close()
        return io.BytesIO(encodings.read_text(path).encode("utf-8", "replace"))
    except OSError as error:
        raise SetupError(f"cannot read the session {path}: {error.strerror}") from error


def _take_header(path: Path, lines: Iterator[Line]) -> tuple[int, Json]:
    """Return the number of the header's line, and the header."""
    number, line = next(((number, line) for number, _, line in lines if not is_blank(line)), (0, b""))
    header = parse_line(line)
    if header is None or header["type"] != "session" or not isinstance(header.get("id"), str):
        raise SetupError(
            f"{path} is not a session file: its first line is no session header; it was left as it is; "
            "to pick another: lull -r"
        )
    known_version = header.get("version", 1) in range(1, VERSION + 1)
    known_additions = header.get("lull", 1) in range(1, LULL_VERSION + 1)
    if not (known_version and known_additions):
        raise SetupError(f"{path} is in a newer session format than this Lull knows; update Lull to open it")
    return number, header


def _add_ids(row: Json, position: int) -> None:
    """Version 1 is a plain list without ids, whose compactions count lines from the header."""
    row["id"] = f"{position:08x}"
    row["parentId"] = f"{position - 1:08x}" if position > 1 else None
    first_kept = row.pop("firstKeptEntryIndex", None)
    if isinstance(first_kept, int):
        row["firstKeptEntryId"] = f"{first_kept:08x}"
