"""What every dialog and picker has in common."""

import asyncio
from collections.abc import Callable
from typing import Generic, TypeVar

from textual.events import Key

from lull_tui.keys import Keymap
from lull_tui.widgets.rows import Row

T = TypeVar("T")


class Panel(Generic[T]):
    """A plain object and no widget, so it opens between two keys and none of them can go astray."""

    takes_text = True  # if not, what is typed belongs to the editor

    def __init__(self) -> None:
        self.answer: asyncio.Future[T | None] = asyncio.get_running_loop().create_future()
        self.keys = Keymap.default()
        self.redraw: Callable[[], None] = lambda: None
        self.focused = True
        self.cursor: tuple[int, int] | None = None  # where `draw` put it, for an IME's window

    def finish(self, answer: T | None) -> None:
        if not self.answer.done():
            self.answer.set_result(answer)

    def draw(self, width: int, height: int) -> list[Row]:
        """At most `height` rows."""
        raise NotImplementedError

    def key(self, event: Key) -> None:
        raise NotImplementedError

    def paste(self, text: str) -> None:
        """Text was pasted."""

    def scroll(self, lines: int) -> None:
        """The wheel turned."""

    def click(self, y: int) -> None:
        """Row `y` was clicked."""
