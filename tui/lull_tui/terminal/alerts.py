"""Tells someone who is looking elsewhere how the work stands: the window's title, and a notification."""

import os
import time
from collections.abc import Callable

from lull_runtime.system.safe_text import one_line

_OUTCOMES = {"done": "Finished", "error": "Failed"}


class Alerts:
    """Writes the escape sequences for titles and notifications. `has_focus` gives `None` if the terminal never said."""

    def __init__(self, write: Callable[[str], None], has_focus: Callable[[], bool | None]) -> None:
        self.notify_after = 0.0  # seconds of work that are worth a notification; 0 for never
        self._write = write
        self._has_focus = has_focus
        self._title = ""
        self._busy_since: float | None = None

    def set_title(self, text: str, *, busy: bool, asking: bool) -> None:
        """Put the text in the window's title, after a mark for work or for an open question."""
        mark = ""
        if asking:
            mark = "? "
        elif busy:
            mark = "● "
        title = one_line(mark + text, 100)
        if title != self._title:
            self._title = title
            self.write_title()

    def write_title(self) -> None:
        """Send the title, which another program may have changed while it had the terminal."""
        self._write(f"\x1b]2;{self._title}\x07")

    def work_began(self) -> None:
        """Start timing the work, unless it is under way already."""
        if self._busy_since is None:
            self._busy_since = time.monotonic()

    def work_ended(self, outcome: str) -> None:
        """Notify if the work took long, unless the user stopped it."""
        if self._has_worked_long and outcome != "aborted":
            self.notify(_OUTCOMES.get(outcome, "Stopped at a limit"))
        self._busy_since = None

    def needs_answer(self, question: str) -> None:
        """Notify of a question if the work took long, or the user is known to be elsewhere."""
        if self._has_worked_long or self._has_focus() is False:
            self.notify(f"Needs an answer: {question}")

    @property
    def _has_worked_long(self) -> bool:
        return self._busy_since is not None and time.monotonic() - self._busy_since >= self.notify_after

    def notify(self, text: str) -> None:
        """Notify, unless the user has turned that off or is known to be looking."""
        if not self.notify_after or self._has_focus():
            return
        text = one_line(text, 120).replace(";", ",")  # a semicolon would end the field
        term = os.environ.get("TERM", "")
        if "kitty" in term:
            notification = f"\x1b]99;;Lull: {text}\x1b\\"
        elif "VTE_VERSION" in os.environ or term.startswith(("rxvt", "foot")):
            notification = f"\x1b]777;notify;Lull;{text}\x07"
        else:
            notification = f"\x1b]9;Lull: {text}\x07"
        self._write(notification + "\a")  # the bell is for terminals, and tmux, that know none of these
