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
from lull_runtime.system import files

VERSION = 3  # pi's
LULL_VERSION = 1  # of what Lull adds


@dataclass
class Contents:
    header: Json
    entries: list[Json] = field(default_factory=list)
    damaged: list[int] = field(default_factory=list)  # line numbers


def read_header(path: Path) -> Json:
    with _open(path) as file:
        return _header(path, _rows(file))


def is_ours(path: Path) -> bool:
    """Whether Lull made the file, and nothing has since saved it in a form that cannot be appended to."""
    header = read_header(path)
    with path.open("rb") as file:
        appendable = files.wide_encoding(file.read(4)) in (None, "utf-8-sig")
    return appendable and "lull" in header


def read_session(path: Path) -> Contents:
    with _open(path) as file:
        rows = _rows(file)
        contents = Contents(_header(path, rows))
        linear = contents.header.get("version", 1) == 1
        seen: set[str] = set()
        for number, row in rows:
            if row is not None and linear:
                _link(row, contents.entries)
            if row is None or not isinstance(key := row.get("id"), str) or key in seen:
                contents.damaged.append(number)
                continue
            message = row.get("message")
            if isinstance(message, dict) and message.get("role") == "hookMessage":
                message["role"] = "custom"
            seen.add(key)
            contents.entries.append(row)
    return contents


def _open(path: Path) -> BinaryIO:
    try:
        if not S_ISREG(path.stat().st_mode):
            raise SetupError(f"{path} is not a session file; list the sessions with: lull sessions")
        file = path.open("rb")
        if files.wide_encoding(file.peek(4)[:4]) in (None, "utf-8-sig"):
            return file
        with file:
            return io.BytesIO(files.decode(file.read()).encode("utf-8", "replace"))
    except OSError as error:
        raise SetupError(f"cannot read the session {path}: {error.strerror}") from error


def _rows(file: BinaryIO) -> Iterator[tuple[int, Json | None]]:
    decode, number = json.JSONDecoder().decode, 0
    while line := file.readline(limits.SESSION_LINE_BYTES):
        number += 1
        if len(line) == limits.SESSION_LINE_BYTES:
            while line and not line.endswith(b"\n"):
                line = file.readline(limits.MB)
            yield number, None
            continue
        try:
            try:
                row = decode(line.decode())
            except ValueError:  # a byte-order mark, a legacy encoding, or the NULs that a power cut leaves
                if not (text := files.decode(line.lstrip(b"\0")).strip()):
                    continue
                row = decode(text)
        except (ValueError, RecursionError):
            row = None
        yield number, row if isinstance(row, dict) and isinstance(row.get("type"), str) else None


def _header(path: Path, rows: Iterator[tuple[int, Json | None]]) -> Json:
    _, header = next(rows, (0, None))
    if header is None or header["type"] != "session" or not isinstance(header.get("id"), str):
        raise SetupError(f"{path} is not a session file: its first line is no session header; it was left as it is")
    if header.get("version", 1) not in range(1, VERSION + 1) or header.get("lull", 1) not in range(1, LULL_VERSION + 1):
        raise SetupError(f"{path} is in a newer session format than this Lull knows; update Lull to open it")
    return header


def _link(row: Json, earlier: list[Json]) -> None:
    """Version 1 is a plain list, whose compactions count lines from the header."""
    row["id"], row["parentId"] = f"{len(earlier) + 1:08x}", earlier[-1]["id"] if earlier else None
    if isinstance(index := row.pop("firstKeptEntryIndex", None), int):
        row["firstKeptEntryId"] = f"{index:08x}"
