"""One background command, and the end of its output."""

import asyncio
import re
from collections.abc import Callable

from lull import ToolResult, one_line

# Both are within what one tool result may hold.
KEPT_CHARACTERS = 12_000
KEPT_LINES = 1_500
LINES_IN_NOTICE = 20
CHARACTERS_IN_NOTICE = 2_000


class BackgroundCommand:
    """One command: whether it still runs, and the end of its output."""

    def __init__(self, number: int, text: str) -> None:
        self.number = number
        self.text = text
        self.ending: str | None = None  # how it ended, such as "exit 0"
        self.failed = False
        self.task: asyncio.Task[None]
        # The progress functions of the tool calls that wait for its end. Their results will tell the model of it.
        self.watchers: list[Callable[[str], None]] = []
        self.end_message_id: str | None = None
        self.output = ""
        self.full_output_path = ""
        self._unread_characters = 0
        self._unmatched = ""  # the end of the output since a pattern last matched

    @property
    def is_running(self) -> bool:
        """Whether it has neither ended nor been stopped."""
        return self.ending is None

    @property
    def status(self) -> str:
        """How it ended, or "running"."""
        return self.ending or "running"

    @property
    def label(self) -> str:
        """The start of the command, on one line."""
        return one_line(self.text, 80)

    def add_output(self, text: str) -> None:
        """Append to the output, drop what is too old, and pass the text to the calls that wait."""
        self._unread_characters += len(text)
        self._unmatched = self._unmatched[-KEPT_CHARACTERS:] + text
        output = self.output + text
        if len(output) > KEPT_CHARACTERS:
            # Cut between lines where possible, because a redactor cannot recognise half a secret.
            line_break = output.find("\n", -KEPT_CHARACTERS, -1)
            start = line_break + 1 if line_break >= 0 else -KEPT_CHARACTERS
            output = output[start:]
        self.output = "\n".join(output.split("\n")[-KEPT_LINES:])
        for watcher in self.watchers:
            watcher(text)

    def take_match(self, pattern: re.Pattern[str]) -> bool:
        """Whether the pattern is in the output since the last match, which the model may have read already."""
        if pattern.search(self._unmatched) is None:
            return False
        self._unmatched = ""
        return True

    def last_lines(self) -> str:
        """The end of the output, in whole lines where they fit."""
        lines = self.output.rstrip("\n").split("\n")[-LINES_IN_NOTICE:]
        while len(lines) > 1 and sum(map(len, lines)) > CHARACTERS_IN_NOTICE:
            del lines[0]
        return "\n".join(lines)[-CHARACTERS_IN_NOTICE:]

    def take_report(self) -> ToolResult:
        """Return the status and the output that the model has not seen, which then counts as read."""
        unread = self._unread_characters
        self._unread_characters = 0
        lines = []
        if unread > len(self.output):
            lines.append("[Earlier output was left out.]")
        new_output = self.output[-unread:] if unread else ""
        nothing = "(no new output)" if self.output else "(no output)"
        lines.append(new_output.rstrip("\n") or nothing)
        if self.full_output_path:
            lines.append(f"[Full output: {self.full_output_path}]")
        lines.append(f"[background command {self.number}: {self.status}]")
        details = {"summary": self.status, "shown": new_output, "show_end": True}
        return ToolResult("\n".join(lines), is_error=self.failed, details=details)
