"""Keeps entries out of memory: those of a large file as it is read, and those that a compaction has replaced."""

import re
from array import array
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, cast

from lull_runtime.storage.entries import Entry
from lull_runtime.storage.lines import Line, is_blank, parse_line
from lull_runtime.storage.outlines import PARSE_ERRORS, LineSource, RecordOutline, decode_outline

_ID = re.compile(rb'"id": ?"([^"]*)"')


def skim(file: BinaryIO, lines: Iterable[Line], damaged: list[int]) -> list[Entry]:
    """Make an unloaded entry of each line. The numbers of the lines that hold no new entry are added to `damaged`."""
    source = LineSource(file)
    entries: list[Entry] = []
    numbers = array("Q")  # of their lines
    leaf_id = None
    unloaded = Entry.unloaded
    for number, offset, line in lines:
        try:
            entry: Entry | None = unloaded(decode_outline(line), source, offset, len(line))
        except PARSE_ERRORS:
            entry = _unusual_entry(line, source, offset)
        if entry is None:
            if not is_blank(line):
                damaged.append(number)
            continue
        if entry.parent_id == leaf_id:
            entry.parent_id = leaf_id  # one string serves both
        if entry.type == "message":
            leaf_id = entry.id
        entries.append(entry)
        numbers.append(number)
    if len({entry.id for entry in entries}) == len(entries):  # far quicker than a look-up between two lines
        return entries
    return _without_repeats(entries, numbers, damaged)


def _without_repeats(entries: list[Entry], numbers: Iterable[int], damaged: list[int]) -> list[Entry]:
    first: dict[str, Entry] = {}
    for number, entry in zip(numbers, entries, strict=True):
        if first.setdefault(entry.id, entry) is not entry:
            damaged.append(number)
    damaged.sort()
    return list(first.values())


class Unloader:
    """Goes through a session's file once, a stretch at each compaction.

    An entry is unloaded only if its line reads back equal to it, so what a full disk has held up stays in memory.
    """

    def __init__(self) -> None:
        self._source: LineSource | None = None
        self._offset = 0  # of the first line that has not been looked at

    def unload_before(self, first_kept_id: str, path: Path, entries: Mapping[str, Entry]) -> None:
        """Unload those of `entries`, which are by id, whose lines come before that of the first one to keep."""
        with suppress(OSError), path.open("rb") as file:  # it only saves memory
            source = self._source_for(file)
            file.seek(self._offset)
            for line in file:
                found = _ID.search(line)
                entry_id = found[1].decode(errors="replace") if found else ""
                if entry_id == first_kept_id:
                    return
                entry = entries.get(entry_id)
                if entry and entry.is_loaded and parse_line(line) == entry.data:
                    entry.unload(_record_outline(entry), source, self._offset, len(line))
                self._offset += len(line)

    def _source_for(self, file: BinaryIO) -> LineSource:
        if self._source is None or not self._source.is_same_file(file):
            self._source = LineSource(file)
            self._offset = 0
        return self._source


def _unusual_entry(line: bytes, source: LineSource, offset: int) -> Entry | None:
    row = parse_line(line)
    if row is None or not isinstance(row.get("id"), str):
        return None
    entry = Entry(row)
    entry.unload(_record_outline(entry), source, offset, len(line))
    return entry


def _record_outline(entry: Entry) -> RecordOutline | None:
    if entry.type != "custom":
        return None
    return RecordOutline(*[cast(Any, entry.record_field(name)) for name in RecordOutline.__struct_fields__])
