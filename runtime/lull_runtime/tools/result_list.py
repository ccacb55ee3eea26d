"""The form that the results of `ls`, `find` and `grep` take: one a line, up to a limit."""

from lull_runtime.system import units
from lull_runtime.system.long_output import ROOM_BYTES, ROOM_LINES
from lull_runtime.tools.types import ToolResult


class ListFull(Exception):
    """No more rows can be taken; the message says why, and what to do about it."""


class ResultList:
    """The rows of a result, up to the call's limit and the limits of any tool's output."""

    def __init__(self, limit: int, noun: str, plural: str) -> None:
        self.in_place_of_rows = f"(no {plural})"  # the text if there is no row
        self._limit = limit
        self._noun = noun
        self._plural = plural
        self._rows: list[str] = []
        self._count = 0
        self._bytes = 0

    @property
    def is_at_limit(self) -> bool:
        """Whether it holds as many results as the call asked for."""
        return self._count == self._limit

    @property
    def is_empty(self) -> bool:
        """Whether it holds no row."""
        return not self._rows

    def add(self, row: str, *, counts: bool = True) -> None:
        """Add a row, or raise ListFull. A row of context does not count as a result."""
        if counts and self.is_at_limit:
            raise ListFull(f"There are more than {self._counted()}; raise limit or narrow it.")
        self._bytes += len(row.encode()) + 1
        if self._bytes > ROOM_BYTES or len(self._rows) == ROOM_LINES:
            raise ListFull(f"There are more {self._plural} than fit; ask for something narrower.")
        self._rows.append(row)
        if counts:
            self._count += 1

    def result(self, note: str = "") -> ToolResult:
        """Return the rows as a tool's result, with the note below them."""
        text = "\n".join(self._rows) or self.in_place_of_rows
        if note:
            text += f"\n\n[{note}]"
        return ToolResult(text, details={"summary": self._counted()})

    def _counted(self) -> str:
        return units.counted(self._count, self._noun, self._plural)
