"""Turns an exception into one redacted line for the user."""

from pathlib import Path

from lull_runtime.agent.bus import Bus, logger
from lull_runtime.errors import OUT_OF_MEMORY, LullError
from lull_runtime.storage.redaction import Redactor


class ErrorReporter:
    """Lull's own errors are shown as they are. Any other is a bug, and its traceback goes to the log."""

    def __init__(self, bus: Bus, redactor: Redactor, logs: Path) -> None:
        self._bus = bus
        self._redactor = redactor
        self._logs = logs

    def describe(self, error: BaseException) -> str:
        """The line to show for `error`."""
        if isinstance(error, LullError):
            return self._redactor.lenient(str(error))
        if isinstance(error, MemoryError):
            return OUT_OF_MEMORY
        logger.error("unexpected error", exc_info=error)
        return self._redactor.lenient(f"unexpected {type(error).__name__}: {error} (details are in {self._logs})")

    def report(self, error: BaseException) -> None:
        """Show that line as an error notification."""
        self._bus.notify(self.describe(error), "error")
