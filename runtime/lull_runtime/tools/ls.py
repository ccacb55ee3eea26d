"""The `ls` tool, and the form that every list of results takes."""

import asyncio
import os
from pathlib import Path

from lull_runtime.messages import Json
from lull_runtime.system import units
from lull_runtime.system.long_output import ROOM_BYTES, ROOM_LINES
from lull_runtime.system.user_files import failure
from lull_runtime.tools.paths import printable, resolve_path, shown
from lull_runtime.tools.types import ToolResult, ToolUse

ENTRIES = 500


class Full(Exception):
    """No more rows can be taken; the message says why, and what to do about it."""


class Rows:
    """The rows of a result, up to the call's limit and the limits of any tool's output."""

    def __init__(self, limit: int, one: str, many: str) -> None:
        self.count = 0
        self._limit, self._one, self._many = limit, one, many
        self._rows: list[str] = []
        self._bytes = 0

    def add(self, row: str, *, counts: bool = True) -> None:
        if counts and self.count == self._limit:
            raise Full(
                f"There are more than {units.counted(self._limit, self._one, self._many)}; raise limit or narrow it."
            )
        self._bytes += len(row.encode()) + 1
        if self._bytes > ROOM_BYTES or len(self._rows) == ROOM_LINES:
            raise Full(f"There are more {self._many} than fit; ask for something narrower.")
        self._rows.append(row)
        self.count += counts

    def result(self, note: str = "") -> ToolResult:
        text = "\n".join(self._rows) or f"(no {self._many})"
        summary = units.counted(self.count, self._one, self._many)
        return ToolResult(f"{text}\n\n[{note}]" if note else text, details={"summary": summary})


async def run(args: Json, use: ToolUse) -> ToolResult:
    path = resolve_path(use.workspace.cwd, args.get("path", "."))
    return await asyncio.to_thread(_list, path, shown(path, use.workspace.cwd), args.get("limit", ENTRIES))


def _list(path: Path, name: str, limit: int) -> ToolResult:
    rows = Rows(limit, "entry", "entries")
    try:
        for entry in sorted(os.listdir(path), key=lambda entry: (entry.casefold(), entry)):
            rows.add(printable(entry) + ("/" if os.path.isdir(os.path.join(path, entry)) else ""))
    except OSError as error:
        raise failure(path, name, error) from error
    except Full as full:
        return rows.result(str(full))
    return rows.result()
