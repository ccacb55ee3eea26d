"""The app's own messages to the user, such as warnings and errors."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from lull_runtime.errors import OUT_OF_MEMORY, LullError
from lull_tui.widgets.footer import Footer

if TYPE_CHECKING:
    from lull_runtime.events import Level


class Notices:
    """Adds notices to the transcript. Until it shows a session, they flash in the footer and are kept for it."""

    def __init__(self, footer: Footer, logs: Path) -> None:
        self.redact: Callable[[str], str] = lambda text: text
        """Takes secrets out of an error's text. The session's redactor replaces it."""
        self._footer = footer
        self._logs = logs
        self._add_to_transcript: Callable[[str, Level], None] | None = None
        self._kept: list[tuple[str, Level]] = []

    def send_to(self, add_to_transcript: "Callable[[str, Level], None]") -> None:
        """Send the notices that were kept, and all later ones, to the transcript."""
        self._add_to_transcript = add_to_transcript
        for text, level in self._kept:
            add_to_transcript(text, level)
        self._kept.clear()

    def show(self, text: str, level: "Level" = "info") -> None:
        """Show a notice."""
        if self._add_to_transcript:
            self._add_to_transcript(text, level)
        else:
            self._kept.append((text, level))
            self._footer.flash(text)

    def warn(self, text: str) -> None:
        """Show a warning."""
        self.show(text, "warning")

    def report(self, error: BaseException) -> None:
        """Show an error. One that is a bug also goes to the log, with its traceback."""
        text = str(error)
        if isinstance(error, MemoryError):
            text = OUT_OF_MEMORY
        elif not isinstance(error, LullError | OSError):
            import logging

            logging.getLogger("lull").error("unexpected error in the terminal app", exc_info=error)
            text = f"unexpected {type(error).__name__}: {error} (details are in {self._logs})"
        self.show(self.redact(text), "error")

    def show_stray_output(self, output: str) -> None:
        """Show what some program wrote to the standard output or error, unless it is blank."""
        if output.strip():
            self.warn(f"A program wrote to the terminal: {output.strip()}")
