"""Keeps entries out of memory: those of a large file as it is read, and those that a compaction has replaced."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, cast

from lull_runtime.storage.entries import Entry
from lull_runtime.storage.lines import batches_of_lines, is_blank, parse_line
from lull_runtime.storage.outlines import PARSE_ERRORS, LineSource, RecordOutline, decode_outline

_ID = re.compile(rb'"id": ?"([^"]*)"')


def skim(file: BinaryIO, first_number: int, damaged: list[int]) -> list[Entry]:
    """Make an unloaded entry of each line that is left. Those that hold no new entry add their number to `damaged`."""
    source = LineSource(file)
    entries: list[Entry] = []
    skipped: dict[int, bool] = {}  # whether the line is blank, by its number
    number = first_number
    for offset, lines in batches_of_lines(file):
        try:
            entries += Entry.unloaded(map(decode_outline, lines), source, offset, lines)
            number += len(lines)
        except PARSE_ERRORS:
            for line in lines:
                entry = _entry_of(line, source, offset)
                if entry is None:
                    skipped[number] = is_blank(line)
                else:
                    entries.append(entry)
                number += 1
                offset += len(line)
    damaged += [number for number, was_blank in skipped.items() if not was_blank]
    if len({entry.id for entry in entries}) == len(entries):  # far quicker than a look-up between two lines
        return entries
    numbers = [one for one in range(first_number, number) if one not in skipped]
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


def _entry_of(line: bytes, source: LineSource, offset: int) -> Entry | None:
    """Make an unloaded entry of one line, however unusual. None if it holds no entry."""
    with suppress(*PARSE_ERRORS):
        return Entry.unloaded([decode_outline(line)], source, offset, [line])[0]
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
