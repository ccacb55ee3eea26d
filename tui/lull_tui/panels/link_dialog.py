"""The dialog of a sign-in: the link to open, and a field for the address that the browser ends at."""

from collections.abc import Callable

from rich.style import Style
from textual.events import Key

from lull_runtime.system.safe_text import one_line
from lull_tui.editor.field import Field
from lull_tui.keys import LISTS
from lull_tui.panels.panel import Panel, title_rule
from lull_tui.widgets.rows import GUTTER, Row, hints, wrapped

_LONGEST_LINK = 8_000
_FIELD_ROWS = 2


class LinkDialog(Panel[str]):
    """Answers with the pasted address. Enter with nothing pasted calls `copy_link`."""

    def __init__(self, title: str, link: str, opened: bool, problem: str, copy_link: Callable[[], None]) -> None:
        super().__init__()
        self.field = Field(placeholder="Paste the address")
        self._title = title
        self._link = one_line(link, _LONGEST_LINK)
        self._opened = opened
        self._problem = problem
        self._copy_link = copy_link

    def key(self, event: Key) -> None:
        action = self.keys.action(event.key, LISTS)
        if action == "cancel":
            self.finish(None)
        elif action != "confirm":
            self.field.key(event, self.keys)
        elif self.field.buffer.value.strip():
            self.finish(self.field.buffer.value)
        else:
            self._copy_link()

    def paste(self, text: str) -> None:
        self.field.paste(text)

    def draw(self, width: int, height: int) -> list[Row]:
        opening = "Go on in your browser. If it did not open, use this link:"
        if not self._opened:
            opening = "Open this link in a browser:"
        advice = "If the browser is on another machine, it ends at a page that does not load. Paste that address here."
        above = [title_rule(width, self._title), *wrapped(opening, width)]
        below = wrapped(self._problem, width, "warning") if self._problem else wrapped(advice, width)
        field = self.field.draw(width, _FIELD_ROWS, focused=self.focused)

        # The link has no margins, so that selecting it with the mouse picks up no spaces.
        style = Style(link=self._link)
        link: list[Row] = [[(self._link[at : at + width], style)] for at in range(0, len(self._link), width)]
        if len(above) + len(link) + len(below) + len(field) + 2 > height:
            link = [[GUTTER, ("The link does not fit here; copy it.", style)]]
        rows = [*above, *link, [], *below]

        x, y = self.field.cursor
        self.cursor = (x, y + len(rows))
        confirm = "to accept" if self.field.buffer.value.strip() else "to copy the link"
        key_rows = hints(width, self.keys.hint("confirm", confirm), self.keys.hint("cancel", "to cancel"))
        return [*rows, *field, key_rows[0]][:height]
