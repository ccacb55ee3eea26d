"""Notices a reply that has fallen into repeating one sentence, which a small model can do until its window is full."""

from lull_runtime.models import Delta, ProviderError

_STRETCH = 12_000  # characters that must be nothing but the repetition
_LONGEST_PERIOD = 1_000
_FEWEST_WORDS = 3  # a repeated word or number can be data that was asked for


class RepetitionWatch:
    """Looks at the prose of one reply, a stretch at a time."""

    def __init__(self) -> None:
        self._parts: list[str] = []
        self._chars = 0

    def add(self, delta: Delta) -> None:
        """Take in a delta. Raises ProviderError if the reply is only repeating itself."""
        if delta.kind == "tool_call":
            return
        self._parts.append(delta.text)
        self._chars += len(delta.text)
        if self._chars < _STRETCH:
            return
        stretch = "".join(self._parts)[-_STRETCH:]
        self._parts = []
        self._chars = 0
        if _repeats_a_sentence(stretch):
            raise ProviderError("the model kept repeating one sentence", "transient")


def _repeats_a_sentence(text: str) -> bool:
    period = text.find(text[:_LONGEST_PERIOD], 1, 2 * _LONGEST_PERIOD)
    if period < 0 or text[period:] != text[:-period]:
        return False
    sentence = text[:period]
    if not sentence.isascii() and period > 2 * _FEWEST_WORDS:
        return True  # not every script has spaces
    return sum(map(str.isspace, sentence)) >= _FEWEST_WORDS
