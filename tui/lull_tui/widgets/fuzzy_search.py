"""Finds and ranks the rows that match what the user typed, without holding up the next key."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain

from lull_runtime.system.pacing import SLICE, when_quiet

_LOOSE_LENGTH = 300  # in a longer text, scattered letters would match nearly any query
_RANKS = 6


def _ranker(word: str) -> Callable[[str], int | None]:
    """How well a folded text matches `word`: 0 is best, `None` is not at all."""
    letters = [re.escape(letter) for letter in word]
    scattered = re.compile("".join(f"[^{letter}]*+{letter}" for letter in letters)).match

    def rank(text: str) -> int | None:
        at = text.find(word)
        if at < 0:
            if len(text) > _LOOSE_LENGTH or not scattered(text):
                return None
            return 4 if scattered(text, text.rfind("/", 0, -1) + 1) else 5
        name = text.rfind("/", 0, -1) + 1
        if at == 0 or text.startswith(word, name):
            return 0 if len(word) in (len(text), len(text) - name) else 1
        return 3 if text[at - 1].isalnum() else 2

    return rank


class FuzzySearch:
    """`found` holds the indexes of the matching texts, best first. A long search goes on between keys."""

    def __init__(self, texts: Sequence[str], on_done: Callable[[], None], *, ranked: bool = True) -> None:
        self.found: Sequence[int] = range(len(texts))
        self._texts = texts
        self._on_done = on_done
        self._ranked = ranked
        self._query = self._found_for = ""
        self._work: Iterator[None] | None = None

    @property
    def running(self) -> bool:
        return self._work is not None

    def start(self, query: str) -> None:
        if (query := query.casefold()) != self._query:
            self._query, self._work = query, self._match(query)
            self._advance(self._work)

    def finish(self) -> None:
        """Have the answer now, as for an Enter typed right after the query."""
        for _ in self._work or ():
            pass

    def _advance(self, work: Iterator[None]) -> None:
        if work is self._work:
            deadline = time.perf_counter() + SLICE
            for _ in work:
                if time.perf_counter() > deadline:
                    when_quiet(partial(self._advance, work))
                    return

    def _match(self, query: str) -> Iterator[None]:
        among = sorted(self.found) if self._found_for and query.startswith(self._found_for) else range(len(self._texts))
        rankers = [_ranker(word) for word in query.split()]
        ranks: list[list[int]] = [[] for _ in range(_RANKS)]
        for count, index in enumerate(among if rankers else (), 1):
            text, worst = self._texts[index].casefold(), 0
            for ranker in rankers:
                if (rank := ranker(text)) is None:
                    break
                worst = max(worst, rank)
            else:
                ranks[worst if self._ranked else worst // 4].append(index)
            if count % 256 == 0:
                yield
        if not self._ranked and ranks[0]:
            ranks = ranks[:1]  # where rows keep their order, loose matches would bury the good ones
        self.found = list(chain(*ranks)) if rankers else range(len(self._texts))
        self._found_for, self._work = query if self._ranked else "", None
        self._on_done()
