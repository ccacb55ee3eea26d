"""Finds text in the whole branch, newest first, a few milliseconds at a time."""

import re
import time
from collections.abc import Iterator, Sequence

from lull_tui.transcript.blocks import Block
from lull_tui.transcript.history import TranscriptHistory
from lull_tui.transcript.viewport import BlockPlace, Point

_MATCHES_AHEAD = 1000  # past the current one; more are found when the reader gets there
_SLICE_SECONDS = 0.008
_WORD = re.compile(r"[^\W_]+")


class TranscriptSearch:
    """One query and its matches. Case counts only if the query has a capital. Closed items are searched as if open."""

    def __init__(self, history: TranscriptHistory, query: str) -> None:
        flags = re.IGNORECASE if query == query.lower() else re.NOFLAG
        self.pattern = re.compile(re.escape(query), flags)
        self._query_length = len(query)
        self._matches: list[Point] = []
        self._index = 0
        self._done = False
        # Markup can stand between the words of a match, so only one word is looked for in the stored text.
        longest_word = max(_WORD.findall(query.lower()), key=len, default="")
        self._scan = self._scan_history(history, longest_word)

    @property
    def current(self) -> Point | None:
        """The match that the reader is at."""
        if not self._matches:
            return None
        return self._matches[self._index]

    @property
    def is_busy(self) -> bool:
        """Whether `advance` should be called again."""
        return not self._done and len(self._matches) < self._index + _MATCHES_AHEAD

    @property
    def status(self) -> str:
        """The progress in words, such as "3 of 12". A "+" says that more may be found."""
        if not self._matches:
            return "no matches" if self._done else "searching…"
        status = f"{self._index + 1} of {len(self._matches)}"
        return status if self._done else f"{status}+"

    def advance(self) -> None:
        """Search on for one slice of time."""
        deadline = time.monotonic() + _SLICE_SECONDS
        for point in self._scan:
            if point:
                self._matches.append(point)
            if not self.is_busy or time.monotonic() > deadline:
                return
        self._done = True

    def move(self, step: int) -> None:
        """Go `step` matches towards the oldest. It wraps around only once all are known."""
        if not self._matches:
            return
        index = self._index + step
        if self._done:
            self._index = index % len(self._matches)
        else:
            self._index = max(min(index, len(self._matches) - 1), 0)

    def _scan_history(self, history: TranscriptHistory, word: str) -> Iterator[Point | None]:
        """Yield each match, and None wherever the search may be paused."""
        for slot in reversed(range(len(history))):
            yield None
            if not history.may_contain(slot, word):
                continue
            for index, item in reversed(list(enumerate(history[slot]))):
                yield from self._scan_blocks(slot, index, item.blocks(expanded=True))

    def _scan_blocks(self, slot: int, item: int, blocks: Sequence[Block]) -> Iterator[Point | None]:
        overlap = ""  # the start of the block below, if it continues this one's line: a match may span the two
        for index in reversed(range(len(blocks))):
            block = blocks[index]
            starts = [match.start() for match in self.pattern.finditer(block.text + overlap)]
            for start in reversed(starts):
                yield Point(BlockPlace(slot, item, index), start)
            yield None
            overlap = block.text[: self._query_length - 1] if block.continues_line else ""
