"""The base of every dialog and picker."""

import asyncio
from collections.abc import Callable
from typing import Generic, TypeVar

from rich.cells import cell_len
from textual.events import Key

from lull_tui.keys import Keymap
from lull_tui.widgets.rows import Row, excerpt, rule

T = TypeVar("T")

MAX_PASTED_QUERY_CHARS = 1000
PAGE_ACTIONS = ("select_page_up", "select_page_down")


class Panel(Generic[T]):
    """Something that takes the editor's place until it has an answer of type `T`, or None if it is cancelled.

    It is a plain object and no widget, so it opens between two keys and none of them can go astray.
    """

    takes_text = True  # if not, what is typed belongs to the editor

    def __init__(self) -> None:
        self.answer: asyncio.Future[T | None] = asyncio.get_running_loop().create_future()
        self.cursor: tuple[int, int] | None = None  # where `draw` put it, for an input method's window
        # The input area sets these.
        self.keys = Keymap.default()
        self.redraw: Callable[[], None] = lambda: None
        self.focused = True

    def finish(self, answer: T | None) -> None:
        """Close the panel with this answer, unless it already has one."""
        if not self.answer.done():
            self.answer.set_result(answer)

    def draw(self, width: int, height: int) -> list[Row]:
        """Return at most `height` rows."""
        raise NotImplementedError

    def key(self, event: Key) -> None:
        """Handle a key."""
        raise NotImplementedError

    def leaves_to_transcript(self, key: str) -> bool:
        """Whether the key may scroll or expand the transcript, which a question is often about."""
        return False

    def paste(self, text: str) -> None:
        """Handle pasted text."""

    def scroll(self, lines: int) -> None:
        """Handle a turn of the mouse wheel; up is negative."""

    def click(self, y: int) -> None:
        """Handle a click on row `y`."""


def title_rule(width: int, title: str, remark: str = "", style: str = "border") -> Row:
    """Return a panel's first row: a line with its title at the left and a remark at the right."""
    right = [(remark, "muted")] if remark else []
    return rule(width, [(excerpt(title), "bold")], right, style)


def split_title(title: str, text: str) -> tuple[str, str]:
    """Return a title's first line, and a dialog's text with the title's other lines in front."""
    first_line, _, rest = title.strip().partition("\n")
    return first_line, "\n".join(filter(None, [rest, text]))


def text_below_title(title: str, text: str, width: int) -> str:
    """Return a dialog's text, with the title in front if `title_rule` cannot show it whole."""
    if cell_len(title) <= width - 4:
        return text
    return "\n".join(filter(None, [title, text]))
