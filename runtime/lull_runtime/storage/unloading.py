"""Keeps entries out of memory: those of a large file as it is read, and those that a compaction has replaced."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, cast

from lull_runtime.storage.entries import Entry
from lull_runtime.storage.lines import Line, is_blank, parse_line
from lull_runtime.storage.outlines import (
    PARSE_ERRORS,
    CostOutline,
    LineSource,
    MessageOutline,
    Outline,
    RecordOutline,
    UsageOutline,
    decode_outline,
)

_ID = re.compile(rb'"id": ?"([^"]*)"')


def skim(file: BinaryIO, lines: Iterable[Line], damaged: list[int]) -> list[Entry]:
    """Make an unloaded entry of each line. The numbers of the lines that hold no new entry are added to `damaged`."""
    source = LineSource(file)
    entries: dict[str, Entry] = {}
    leaf_id = None
    for number, offset, line in lines:
        try:
            outline: Outline | None = decode_outline(line)
        except PARSE_ERRORS:
            outline = _outline_of_unusual(line)
        if outline is None or outline.id in entries:
            if not is_blank(line):
                damaged.append(number)
            continue
        if outline.parent_id == leaf_id:
            outline.parent_id = leaf_id  # one string serves both
        if outline.type == "message":
            leaf_id = outline.id
        entries[outline.id] = Entry.unloaded(outline, source, offset, len(line))
    return list(entries.values())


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
                    entry.unload(_outline_of(entry), source, self._offset, len(line))
                self._offset += len(line)

    def _source_for(self, file: BinaryIO) -> LineSource:
        if self._source is None or not self._source.is_same_file(file):
            self._source = LineSource(file)
            self._offset = 0
        return self._source


def _outline_of_unusual(line: bytes) -> Outline | None:
    row = parse_line(line)
    if row is None or not isinstance(row.get("id"), str):
        return None
    return _outline_of(Entry(row))


def _outline_of(entry: Entry) -> Outline:
    """The outline of a loaded entry, however unusual its line."""
    spent = entry.spent()
    usage = None
    if spent is not None:
        cost = None if spent.cost is None else CostOutline(spent.cost.total)
        usage = UsageOutline(spent.input, spent.output, spent.cache_read, spent.cache_write, cost)
    record = None
    if entry.type == "custom":
        record = RecordOutline(*[cast(Any, entry.record_field(name)) for name in RecordOutline.__struct_fields__])
    return Outline(
        type=cast(Any, entry.type),
        id=entry.id,
        parent_id=entry.parent_id,
        timestamp=entry.timestamp,
        custom_type=entry.custom_type,
        inbox_key=entry.inbox_key,
        message=MessageOutline(cast(Any, entry.role), usage=usage),
        data=record,
    )
