"""Splits a session file into lines, and parses one."""

import json
import os
from collections.abc import Iterator
from typing import BinaryIO

from lull_runtime import limits
from lull_runtime.messages import Json
from lull_runtime.system import encodings

_parse_json = json.JSONDecoder().decode
_BATCH_BYTES = 64 * 1024
_TOO_LONG = b"(too long)"  # stands in for such a line, which is then damaged like any other that is not JSON

Line = tuple[int, int, bytes]
"""A line's number, offset and bytes."""


def numbered_lines(file: BinaryIO) -> Iterator[Line]:
    """Yield the rest of a file, line by line. The numbers count from here."""
    number = 0
    offset = file.tell()
    limit = limits.SESSION_LINE_BYTES
    while line := file.readline(limit):
        number += 1
        if len(line) < limit:
            yield number, offset, line
            offset += len(line)
            continue
        while line and not line.endswith(b"\n"):
            line = file.readline(limits.MB)
        yield number, offset, _TOO_LONG
        offset = file.tell()


def batches_of_lines(file: BinaryIO) -> Iterator[tuple[int, list[bytes]]]:
    """Yield the rest of a file as runs of lines, each with the offset of its first, in less time than line by line."""
    may_hold_too_long = os.fstat(file.fileno()).st_size >= limits.SESSION_LINE_BYTES
    if may_hold_too_long:  # `readlines` would take it into memory, however long it is
        for _, offset, line in numbered_lines(file):
            yield offset, [line]
        return
    offset = file.tell()
    while lines := file.readlines(_BATCH_BYTES):
        yield offset, lines
        offset = file.tell()


def is_blank(line: bytes) -> bool:
    """Whether a line holds nothing, so that skipping it is no loss."""
    return not _lenient_text(line)


def parse_line(line: bytes) -> Json | None:
    """The object on one line, or None if the line is blank or damaged."""
    try:
        row = _parse_json(line.decode())
    except (ValueError, RecursionError):
        try:
            row = _parse_json(_lenient_text(line))
        except (ValueError, RecursionError):
            return None
    return checked_row(row)


def checked_row(row: object) -> Json | None:
    """A line's parsed value in today's terms, or None if it is no entry or header."""
    if not (isinstance(row, dict) and isinstance(row.get("type"), str)):
        return None
    message = row.get("message")
    if isinstance(message, dict) and message.get("role") == "hookMessage":  # its name in version 2
        message["role"] = "custom"
    return row


def _lenient_text(line: bytes) -> str:
    """A line may have a byte-order mark, a legacy encoding, or the NULs that a power cut leaves."""
    return encodings.read_line(line.lstrip(b"\0")).strip()
