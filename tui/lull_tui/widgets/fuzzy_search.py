"""Finds and ranks the texts that match what the user typed, without holding up the next key."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain

from lull_runtime.system.pacing import SLICE, when_quiet

# How well a text matches a word, best first. A text's "name" is what follows its last slash.
_WHOLE = 0  # the word is the whole text or the whole name
_PREFIX = 1  # it starts the text or the name
_WORD_START = 2
_INSIDE_WORD = 3
_SCATTERED_IN_NAME = 4  # its letters come in order, with others between
_SCATTERED = 5

_MAX_SCATTERED_CHARS = 300  # in a longer text, scattered letters would match nearly any query
_TEXTS_PER_STEP = 256


class FuzzySearch:
    """Searches a list of texts. `found` holds the indexes of the matches, and `on_done` is called when it changes.

    The best matches come first or, without `ranked`, all keep their order. A long search goes on between keys.
    """

    def __init__(self, texts: Sequence[str], on_done: Callable[[], None], *, ranked: bool = True) -> None:
        self.found: Sequence[int] = range(len(texts))
        self._texts = texts
        self._on_done = on_done
        self._ranked = ranked
        self._query = ""
        self._found_for = ""  # the query of which `found` holds every match
        self._work: Iterator[None] | None = None

    @property
    def running(self) -> bool:
        """Whether `found` is still that of an earlier query."""
        return self._work is not None

    def start(self, query: str) -> None:
        """Search for texts that match every word of `query`. A short search ends before this returns."""
        query = query.casefold()
        if query != self._query:
            self._query = query
            self._work = self._search(query)
            self._advance(self._work)

    def finish(self) -> None:
        """Complete the search now, as for an Enter typed right after the query."""
        for _ in self._work or ():
            pass

    def _advance(self, work: Iterator[None]) -> None:
        if work is not self._work:
            return
        deadline = time.perf_counter() + SLICE
        for _ in work:
            if time.perf_counter() > deadline:
                when_quiet(partial(self._advance, work))
                return

    def _search(self, query: str) -> Iterator[None]:
        """Do one search, yielding wherever it may be paused."""
        rankers = [_ranker(word) for word in query.split()]
        if rankers:
            by_rank: list[list[int]] = [[] for _ in range(_SCATTERED + 1)]
            yield from self._sort_into(by_rank, self._candidates(query), rankers)
            self.found = self._in_order(by_rank)
        else:
            self.found = range(len(self._texts))
        self._found_for = query if self._ranked else ""
        self._work = None
        self._on_done()

    def _candidates(self, query: str) -> Sequence[int]:
        if self._found_for and query.startswith(self._found_for):  # typing on can only narrow the matches
            return sorted(self.found)
        return range(len(self._texts))

    def _sort_into(
        self, by_rank: list[list[int]], candidates: Sequence[int], rankers: list[Callable[[str], int | None]]
    ) -> Iterator[None]:
        """File each matching text under the rank of the word that it matches worst."""
        for count, index in enumerate(candidates, 1):
            text = self._texts[index].casefold()
            worst = _WHOLE
            for ranker in rankers:
                rank = ranker(text)
                if rank is None:
                    break
                worst = max(worst, rank)
            else:
                by_rank[worst].append(index)
            if count % _TEXTS_PER_STEP == 0:
                yield

    def _in_order(self, by_rank: list[list[int]]) -> list[int]:
        if self._ranked:
            return list(chain(*by_rank))
        # Where texts keep their order, scattered matches would bury the good ones.
        exact = sorted(chain(*by_rank[:_SCATTERED_IN_NAME]))
        return exact or sorted(chain(*by_rank[_SCATTERED_IN_NAME:]))


def _ranker(word: str) -> Callable[[str], int | None]:
    """Return a function that gives the rank of a case-folded text for `word`, or None if it does not match."""
    letters = [re.escape(letter) for letter in word]
    has_letters = re.compile("".join(f"[^{letter}]*+{letter}" for letter in letters)).match

    def rank(text: str) -> int | None:
        position = text.find(word)
        if position < 0 and (len(text) > _MAX_SCATTERED_CHARS or not has_letters(text)):
            return None
        name_start = text.rfind("/", 0, -1) + 1
        if position < 0:
            return _SCATTERED_IN_NAME if has_letters(text, name_start) else _SCATTERED
        if position == 0 or text.startswith(word, name_start):
            is_whole = len(word) in (len(text), len(text) - name_start)
            return _WHOLE if is_whole else _PREFIX
        return _INSIDE_WORD if text[position - 1].isalnum() else _WORD_START

    return rank
