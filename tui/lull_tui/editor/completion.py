"""The menu that completes commands, their arguments, @files and paths."""

import asyncio
import os
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from rich.cells import cell_len, set_cell_size

from lull_tui.editor.buffer import Buffer
from lull_tui.widgets.fuzzy_search import FuzzySearch
from lull_tui.widgets.rows import Row, one_line
from lull_tui.widgets.scrolling_list import ScrollingList

_COMMAND = re.compile(r"/([^\s/]*)(?: +([^\n]*))?")
_MENTION = re.compile(r'(?:^|(?<=[\s(]))@(?:"([^"\n]*)|([^\s"]*))\Z')
_WORD = re.compile(r'"([^"\n]*)\Z|([^\s"!=\ud800-\udbff]*)\Z')
_FILES_STAY_FRESH = 10.0
_ROWS = 8


def _folder_entries(cwd: Path, folder: str, hidden: bool) -> list[str]:
    try:
        with os.scandir(cwd / os.path.expanduser(folder)) as entries:
            names = [entry.name + "/" * entry.is_dir() for entry in entries if hidden or entry.name[0] != "."]
    except (OSError, ValueError):
        return []
    return sorted(folder + name for name in names)


class Completion:
    def __init__(self, buffer: Buffer, cwd: Path, redraw: Callable[[], None]) -> None:
        self.commands: Callable[[], dict[str, str]] = dict  # each name with its description
        self.arguments: Callable[[str, str], Awaitable[Sequence[str]]] | None = None
        self.listing = ScrollingList()
        self.kind = ""  # "command", "argument", "file" or "path"; nothing while closed
        self.steered = False  # the user has moved the selection
        self._buffer = buffer
        self.cwd = cwd
        self._redraw = redraw
        self._start = 0
        self._query = ""
        self._source: object = None
        self._values: Sequence[str] = ()
        self._remarks: dict[str, str] = {}
        self._search = FuzzySearch((), redraw)
        self._loading: asyncio.Task[None] | None = None
        self._files: list[str] = []
        self._indexing: asyncio.Task[None] | None = None
        self._indexed_at = -_FILES_STAY_FRESH

    @property
    def count(self) -> int:
        return len(self._search.found) if self.kind else 0

    def close(self) -> None:
        self.kind, self._source = "", None
        if self._loading:
            self._loading.cancel()

    def update(self, *, asked: bool = False) -> None:
        """Follow the text before the cursor. Plain paths are completed only when `asked`."""
        cursor = self._buffer.cursor
        base = max(cursor - 500, 0)
        before = self._buffer.text[base:cursor]
        command = None if base else _COMMAND.fullmatch(before)
        if "@" in before and (found := _MENTION.search(before)):
            query = found[1] or found[2] or ""
            self._aim("file", base + found.start(), query)
            if query.startswith(("/", "~", "./", "../")):
                self._list_folder(query)
            elif self._source != "files":
                self._offer("files", self._files)
                self._index()
        elif command and command[2] is None:
            self._aim("command", 1, command[1])
            self._remarks = self.commands()
            self._offer(len(self._remarks), list(self._remarks))
        elif (asked and not self.count) or (self.kind == "path" and not before.endswith(" ")):
            word = next(_WORD.finditer(before, before.rfind('"') + 1 if before.count('"') % 2 == 0 else 0))
            self._aim("path", base + word.start(), word[1] or word[2] or "")
            self._list_folder(self._query)
        elif command and self.arguments:
            self._aim("argument", command.start(2), command[2])
            if self._loading:
                self._loading.cancel()
            self._loading = asyncio.ensure_future(self._load_arguments(command[1], command[2]))
        else:
            self.close()
            return
        self._search.start(self._query)

    def accept(self, *, only_prefix: bool = False) -> bool:
        """Put the selected value in the text, if there is one."""
        self._search.finish()
        if not self.count:
            return False
        value = self._values[self._search.found[min(self.listing.at, self.count - 1)]]
        if only_prefix and not value.startswith(self._query):
            return False
        kind, folder = self.kind, value.endswith("/")
        if kind in ("file", "path") and re.search(r"\s", value):
            value = f'"{value}' + ("" if folder else '"')
        ending = "" if folder or kind == "argument" else " "
        self._buffer.replace(self._start, self._buffer.cursor, "@" * (kind == "file") + value + ending)
        self.close()
        if kind != "argument":
            self.update()
        return True

    def draw(self, width: int, height: int) -> list[Row]:
        found, values = self._search.found, self._values
        widest = min(max(map(cell_len, self._remarks), default=0), 24) if self.kind == "command" else 0

        def row(index: int) -> Row:
            value = values[found[index]]
            if self.kind == "command":
                name = set_cell_size(value, max(widest, cell_len(value)))
                return [(f"/{name}", ""), ("  " + one_line(self._remarks[value]), "muted")]
            return [(value if len(value) <= width - 4 else "…" + value[5 - width :], "")]

        return self.listing.draw(self.count, row, width, min(_ROWS, height)) if self.count else []

    def _aim(self, kind: str, start: int, query: str) -> None:
        if (kind, start) != (self.kind, self._start):
            self.close()
            self._offer(None, ())
        if query != self._query:
            self.listing.at, self.steered = 0, False
        self.kind, self._start, self._query = kind, start, query

    def _offer(self, source: object, values: Sequence[str]) -> None:
        if source is None or source != self._source:
            self._source, self._values, self._search = source, values, FuzzySearch(values, self._redraw)
            self.listing.at, self.steered = 0, False

    def _list_folder(self, query: str) -> None:
        folder = query[: query.rfind("/") + 1]
        hidden = query.startswith(".", len(folder))
        if (folder, hidden) != self._source:
            self._offer((folder, hidden), _folder_entries(self.cwd, folder, hidden))

    def _arrived(self, source: object, values: Sequence[str]) -> None:
        self._source = None
        self._offer(source, values)
        self._search.start(self._query)
        self._redraw()

    async def _load_arguments(self, command: str, typed: str) -> None:
        values = await self.arguments(command, typed) if self.arguments else ()
        if self.kind == "argument":
            self._arrived(command, values)

    def _index(self) -> None:
        async def index() -> None:
            from lull_tui.editor.files import list_files

            files = await asyncio.to_thread(list_files, self.cwd)
            changed, self._files = files != self._files, files
            self._indexed_at, self._indexing = time.monotonic(), None
            if self._source == "files" and changed:
                self._arrived("files", files)

        if not self._indexing and time.monotonic() - self._indexed_at > _FILES_STAY_FRESH:
            self._indexing = asyncio.ensure_future(index())
