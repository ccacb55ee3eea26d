"""Lets go of the entries that a compaction has replaced while their session is open."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from lull_runtime import limits
from lull_runtime.storage.entries import Entry
from lull_runtime.storage.lines import LineSource, parse_line

_ID = re.compile(rb'"id": ?"([^"]*)"')
_WORTH_UNLOADING_BYTES = limits.MB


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
            if os.fstat(file.fileno()).st_size < _WORTH_UNLOADING_BYTES:
                return
            source = self._source_for(file)
            file.seek(self._offset)
            for line in file:
                found = _ID.search(line)
                entry_id = found[1].decode(errors="replace") if found else ""
                if entry_id == first_kept_id:
                    return
                entry = entries.get(entry_id)
                if entry and entry.is_loaded and parse_line(line) == entry.data:
                    entry.unload(source, self._offset, len(line))
                self._offset += len(line)

    def _source_for(self, file: BinaryIO) -> LineSource:
        if self._source is None or not self._source.is_same_file(file):
            self._source = LineSource(file)
            self._offset = 0
        return self._source
