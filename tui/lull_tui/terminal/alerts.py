"""Tells someone who is looking elsewhere how the work stands: the window's title, and a notification."""

import os
import time
from collections.abc import Callable

from lull_tui.widgets.rows import one_line


class Alerts:
    def __init__(self, write: Callable[[str], None], watched: Callable[[], bool | None]) -> None:
        self.after = 0.0  # seconds of work that are worth a notification; 0 for never
        self._write = write
        self._watched = watched
        self._title = ""
        self._busy_since: float | None = None

    def show(self, name: str, *, busy: bool, asking: bool) -> None:
        title = one_line(f"{'? ' if asking else '● ' if busy else ''}lull · {name}", 100)
        if title != self._title:
            self._title = title
            self.write_title()

    def write_title(self) -> None:
        self._write(f"\x1b]2;{self._title}\x07")

    def began(self) -> None:
        self._busy_since = self._busy_since or time.monotonic()

    def settled(self, outcome: str) -> None:
        if self._long and outcome != "aborted":
            self._notify({"done": "Finished", "error": "Failed"}.get(outcome, "Stopped at a limit"))
        self._busy_since = None

    def needs_answer(self, question: str) -> None:
        if self._long or self._watched() is False:
            self._notify(f"Needs an answer: {question}")

    @property
    def _long(self) -> bool:
        return self._busy_since is not None and time.monotonic() - self._busy_since >= self.after

    def _notify(self, text: str) -> None:
        if not self.after or self._watched():
            return
        text, term = one_line(text, 120).replace(";", ","), os.environ.get("TERM", "")
        if "kitty" in term:
            self._write(f"\x1b]99;;Lull: {text}\x1b\\\a")
        elif "VTE_VERSION" in os.environ or term.startswith(("rxvt", "foot")):
            self._write(f"\x1b]777;notify;Lull;{text}\x07\a")
        else:
            self._write(f"\x1b]9;Lull: {text}\x07\a")  # the bell is for terminals, and tmux, that know none of these
