"""Reads a session file of version 1 to 3. A damaged line costs that line only."""

import io
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from stat import S_ISREG
from typing import BinaryIO

from lull_runtime import limits
from lull_runtime.errors import SetupError
from lull_runtime.messages import Json
from lull_runtime.system import encodings

VERSION = 3  # pi's
LULL_VERSION = 1  # of what Lull adds

_parse_json = json.JSONDecoder().decode


@dataclass
class SessionContents:
    """The parsed lines of a session file."""

    header: Json
    entries: list[Json] = field(default_factory=list)
    damaged: list[int] = field(default_factory=list)  # line numbers


def read_header(path: Path) -> Json:
    """Read the first line alone. Raises SetupError unless it is the header of a session that this Lull can open."""
    with _open(path) as file:
        return _take_header(path, _rows(file))


def is_ours(path: Path) -> bool:
    """Whether Lull made the file, and nothing has since saved it in a form that cannot be appended to."""
    header = read_header(path)
    with path.open("rb") as file:
        return "lull" in header and not _is_wide(file.read(4))


def read_session(path: Path) -> SessionContents:
    """Read a whole session, with its entries brought up to version 3. Raises SetupError."""
    with _open(path) as file:
        rows = _rows(file)
        contents = SessionContents(_take_header(path, rows))
        is_version_1 = contents.header.get("version", 1) == 1
        seen_ids: set[str] = set()
        for number, row in rows:
            if row is None:
                contents.damaged.append(number)
                continue
            if is_version_1:
                _add_ids(row, contents.entries)
            entry_id = row.get("id")
            if not isinstance(entry_id, str) or entry_id in seen_ids:
                contents.damaged.append(number)
                continue
            message = row.get("message")
            if isinstance(message, dict) and message.get("role") == "hookMessage":  # its name in version 2
                message["role"] = "custom"
            seen_ids.add(entry_id)
            contents.entries.append(row)
    return contents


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


def _rows(file: BinaryIO) -> Iterator[tuple[int, Json | None]]:
    """Yield the number of each line that is not blank, with its object, or with None if it is damaged."""
    number = 0
    while True:
        line = file.readline(limits.SESSION_LINE_BYTES)
        if not line:
            return
        number += 1
        if len(line) == limits.SESSION_LINE_BYTES:
            while line and not line.endswith(b"\n"):
                line = file.readline(limits.MB)
            yield number, None
            continue
        try:
            row = _parse_json(line.decode())
        except (ValueError, RecursionError):
            # It may have a byte-order mark, a legacy encoding, or the NULs that a power cut leaves.
            text = encodings.read_line(line.lstrip(b"\0")).strip()
            if not text:
                continue
            row = _parse_or_none(text)
        if isinstance(row, dict) and isinstance(row.get("type"), str):
            yield number, row
        else:
            yield number, None


def _parse_or_none(text: str) -> object:
    try:
        return _parse_json(text)
    except (ValueError, RecursionError):
        return None


def _take_header(path: Path, rows: Iterator[tuple[int, Json | None]]) -> Json:
    _, header = next(rows, (0, None))
    if header is None or header["type"] != "session" or not isinstance(header.get("id"), str):
        raise SetupError(f"{path} is not a session file: its first line is no session header; it was left as it is")
    known_version = header.get("version", 1) in range(1, VERSION + 1)
    known_additions = header.get("lull", 1) in range(1, LULL_VERSION + 1)
    if not (known_version and known_additions):
        raise SetupError(f"{path} is in a newer session format than this Lull knows; update Lull to open it")
    return header


def _add_ids(row: Json, earlier: list[Json]) -> None:
    """Version 1 is a plain list without ids, whose compactions count lines from the header."""
    row["id"] = f"{len(earlier) + 1:08x}"
    row["parentId"] = earlier[-1]["id"] if earlier else None
    first_kept = row.pop("firstKeptEntryIndex", None)
    if isinstance(first_kept, int):
        row["firstKeptEntryId"] = f"{first_kept:08x}"
