"""Catches what extensions print, and keeps a flood of it from filling the memory or the screen."""

import asyncio
import io
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from lull_extensions.extension import Extension

CHARACTERS_A_MINUTE = 200_000
NOTICES_A_MINUTE = 200
_TOO_MUCH = "It prints too much; the rest of this minute's output is dropped."


@dataclass
class _Allowance:
    """What one extension may still print in the current minute."""

    ends: float = field(default_factory=lambda: time.monotonic() + 60)
    characters: int = CHARACTERS_A_MINUTE
    notices: int = NOTICES_A_MINUTE

    @property
    def is_spent(self) -> bool:
        return self.characters <= 0 or self.notices <= 0


class PrintCatcher(io.TextIOBase):
    """Stands in for `sys.stdout` and `sys.stderr`. What is printed in one turn of the loop becomes one notification."""

    encoding = "utf-8"

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        author: Callable[[], Extension | None],
        show: Callable[[str, Extension | None], None],
    ) -> None:
        self._loop = loop
        self._author = author
        self._show = show
        self._pending: dict[Extension | None, list[str]] = {}
        self._allowances: dict[str | None, _Allowance] = {}
        self._lock = threading.Lock()

    def write(self, text: str) -> int:
        """Keep the text for its author's next notification, unless the author has printed too much."""
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        author = self._author()
        with self._lock:
            allowance = self._allowance(author)
            if allowance.is_spent or not text:
                return len(text)
            is_first = not self._pending
            allowance.characters -= len(text)
            if author not in self._pending:
                allowance.notices -= 1
            self._pending.setdefault(author, []).append(text)
            is_last = allowance.is_spent
        with suppress(RuntimeError):  # the loop has closed
            if is_first:
                self._loop.call_soon_threadsafe(self._show_pending)
            if is_last:
                self._loop.call_soon_threadsafe(self._show, _TOO_MUCH, author)
        return len(text)

    def writable(self) -> bool:
        """Always true, as for the stream that it stands in for."""
        return True

    def fileno(self) -> int:
        """The descriptor of standard error."""
        return 2  # for children that are handed sys.stdout; each front end keeps it away from its own output

    def close(self) -> None:
        """Stay open, whoever asks."""

    def _allowance(self, author: Extension | None) -> _Allowance:
        name = author.id if author else None
        if name not in self._allowances or self._allowances[name].ends < time.monotonic():
            self._allowances[name] = _Allowance()
        return self._allowances[name]

    def _show_pending(self) -> None:
        with self._lock:
            pending = self._pending
            self._pending = {}
        for extension, pieces in pending.items():
            text = "".join(pieces).rstrip()
            if text:
                self._show(text, extension)
