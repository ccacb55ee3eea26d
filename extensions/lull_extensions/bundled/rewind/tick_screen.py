"""The question before a restore in the terminal app, where each file can be ticked or unticked."""

from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.screen import Screen
from textual.widgets import Static

from .preview import Preview

_KEYS = "↑↓ move · space tick · a all or none · enter go ahead · esc cancel"


class TickScreen(Screen[set[str] | None]):
    """Is dismissed with the ticked paths, or with `None` if the user cancels."""

    DEFAULT_CSS: ClassVar[str] = """
    TickScreen { padding: 0 1; }
    TickScreen Static { height: auto; }
    TickScreen #files { height: 1fr; margin: 1 0; }
    TickScreen #notes { max-height: 40%; }
    """

    def __init__(self, question: str, preview: Preview) -> None:
        super().__init__()
        self._question = question
        self._preview = preview
        self._rows = list((preview.rows | preview.doubted_rows).items())
        self._ticked = set(preview.rows)
        self._cursor = 0

    def compose(self) -> ComposeResult:
        """The question, the files, the notes and the keys, from top to bottom."""
        yield Static(Text("\n".join([self._question, *self._preview.warnings]), "bold"))
        yield Static(id="files")
        yield Static(Text("\n".join(self._preview.notes)), id="notes")
        yield Static(id="keys")

    def on_resize(self) -> None:
        """Draw as many files as now fit."""
        self.call_after_refresh(self._draw)

    def on_key(self, event: events.Key) -> None:
        """Move, tick or answer."""
        page = self.query_one("#files").size.height
        moves = {"up": -1, "k": -1, "down": 1, "j": 1, "pageup": -page, "pagedown": page}
        event.stop()
        if event.key == "enter":
            self.dismiss(self._ticked)
        elif event.key in ("escape", "ctrl+c"):
            self.dismiss(None)
        elif event.key == "space":
            path, _ = self._rows[self._cursor]
            self._ticked ^= {path}
        elif event.key == "a":
            self._ticked = set() if self._ticked else {path for path, _ in self._rows}
        elif event.key in moves:
            self._cursor = max(0, min(len(self._rows) - 1, self._cursor + moves[event.key]))
        self._draw()

    def _draw(self) -> None:
        files = self.query_one("#files", Static)
        lines = self._lines_of(self._cursor, files.size.width)
        first = self._cursor
        last = self._cursor
        # Grow in both directions from the cursor, while whole rows fit.
        shown = None
        while shown != (first, last):
            shown = (first, last)
            above = self._lines_of(first - 1, files.size.width)
            if above and len(lines) + len(above) <= files.size.height:
                lines = above + lines
                first -= 1
            below = self._lines_of(last + 1, files.size.width)
            if below and len(lines) + len(below) <= files.size.height:
                lines += below
                last += 1
        files.update(Text("\n").join(lines))

        count = f"{len(self._ticked):,} of {len(self._rows):,} ticked"
        if first > 0:
            count += f" · {first:,} above"
        if last < len(self._rows) - 1:
            count += f" · {len(self._rows) - 1 - last:,} below"
        self.query_one("#keys", Static).update(Text(f"{count}\n{_KEYS}", "dim"))

    def _lines_of(self, number: int, width: int) -> list[Text]:
        """The lines of one file's row, which wraps beside its box. There are none outside the list."""
        if not 0 <= number < len(self._rows):
            return []
        path, row = self._rows[number]
        if path in self._ticked:
            row = self._preview.ticked_rows.get(path, row)
        pointer = "›" if number == self._cursor else " "
        box = "[x]" if path in self._ticked else "[ ]"
        style = "bold" if number == self._cursor else ""
        margin = f"{pointer} {box} "
        lines = []
        for line in Text(row).wrap(self.app.console, max(width - len(margin), 10)):
            lines.append(Text(margin + line.plain.rstrip(), style))
            margin = " " * len(margin)
        return lines
