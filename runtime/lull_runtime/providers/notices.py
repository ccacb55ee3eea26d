"""Tells the user of a change to their requests, once."""

from collections.abc import Callable, Hashable


class ModelNotices:
    """The warnings about models that a session has given. Its child sessions share them."""

    def __init__(self) -> None:
        self.show: Callable[[str], None] = lambda text: None  # the session sets it
        self._given: set[Hashable] = set()

    def once(self, text: str, about: Hashable = None) -> None:
        """Show `text`, unless the same text, or another `about` the same thing, was shown before."""
        key = about or text
        if key not in self._given:
            self._given.add(key)
            self.show(text)
