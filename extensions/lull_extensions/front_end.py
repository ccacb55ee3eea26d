"""What a front end's `Dialogs` object may offer besides dialogs. Each protocol is optional."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, runtime_checkable

if TYPE_CHECKING:
    from rich.segment import Segment


@runtime_checkable
class PromptEditor(Protocol):
    """The place where the user writes a prompt. It stands behind `ui.editor_text` and `ui.set_editor_text`."""

    @property
    def editor_text(self) -> str:
        """What is written there and not yet sent."""

    def set_editor_text(self, text: str) -> None:
        """Replace that text."""


@runtime_checkable
class TerminalApp(Protocol):
    """What only a front end that runs in a terminal can do."""

    async def confirm(self, title: str, message: str, *, default: bool = True) -> bool:
        """Ask for a yes or a no, with `default` selected at first."""

    def lend_terminal(self) -> AbstractContextManager[None]:
        """Stop drawing and reading keys for the time of the block."""

    async def edit_file(self, path: Path, line: int | None) -> None:
        """Open a file in the user's editor program, and wait for it to exit."""

    def move_to(self, folder: Path) -> bool:
        """Close the session, and start a new one in `folder`. Returns whether it will."""

    def color(self, name: str) -> str | None:
        """The current theme's colour of that name; `None` if it has none."""

    def alert(self, text: str) -> None:
        """Have the terminal show a desktop notification."""

    def diff_rows(self, diff: str, width: int) -> "Iterator[list[Segment]]":
        """Draw a unified diff as the transcript does, in the current theme."""


class EditorBuffer(Protocol):
    """The prompt as a handler of editor keys gets it. A collapsed paste is one character of `text`."""

    text: str
    cursor: int

    def move(self, to: int) -> None:
        """Put the cursor at an offset."""

    def replace(self, start: int, end: int, text: str) -> None:
        """Replace a range, as one step of undo, and put the cursor after it."""

    def act(self, action: str) -> bool:
        """Carry out an editing action of the key bindings, such as "word_right" or "undo"."""
