"""Finds text in the whole branch, newest first, a few milliseconds at a time."""

import re
import time
from collections.abc import Iterator

from lull_tui.transcript.history import History
from lull_tui.transcript.viewport import Place, Point

_AHEAD = 1000  # matches past the current one; more are found when the reader gets there
_SLICE = 0.008  # seconds


class Search:
    """Letter case counts only if the query has a capital. Closed items are searched as if open."""

    def __init__(self, history: History, query: str) -> None:
        self.pattern = re.compile(re.escape(query), 0 if query != query.lower() else re.IGNORECASE)
        self.matches: list[Point] = []
        self.index = 0
        self.done = False
        self._length = len(query)
        # Markup can stand between the words of a match, so only one word is looked for in the stored text.
        self._scan = self._points(history, max(re.findall(r"[^\W_]+", query.lower()), key=len, default=""))

    @property
    def current(self) -> Point | None:
        return self.matches[self.index] if self.matches else None

    @property
    def busy(self) -> bool:
        return not self.done and len(self.matches) < self.index + _AHEAD

    @property
    def status(self) -> str:
        if not self.matches:
            return "no matches" if self.done else "searching…"
        return f"{self.index + 1} of {len(self.matches)}{'' if self.done else '+'}"

    def advance(self) -> None:
        deadline = time.monotonic() + _SLICE
        for point in self._scan:
            if point:
                self.matches.append(point)
            if not self.busy or time.monotonic() > deadline:
                return
        self.done = True

    def move(self, step: int) -> None:
        if self.matches:
            index = self.index + step
            self.index = index % len(self.matches) if self.done else max(min(index, len(self.matches) - 1), 0)

    def _points(self, history: History, word: str) -> Iterator[Point | None]:
        """Yields None wherever it may be paused."""
        for slot in reversed(range(len(history))):
            yield None
            if not history.may_hold(slot, word):
                continue
            for index, item in reversed(list(enumerate(history[slot]))):
                blocks, rest = item.blocks(True), ""
                for n in reversed(range(len(blocks))):
                    text = blocks[n].text
                    starts = [match.start() for match in self.pattern.finditer(text + rest)]
                    yield from ((Place(slot, index, n), start) for start in reversed(starts))
                    yield None
                    rest = text[: self._length - 1] if blocks[n].joined else ""
