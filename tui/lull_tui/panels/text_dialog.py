"""A dialog that is answered by typing."""

from textual.events import Key

from lull_tui.editor.field import Field
from lull_tui.keys import LISTS
from lull_tui.panels.panel import PAGE_ACTIONS, Panel, split_title, text_below_title, title_rule
from lull_tui.widgets.rows import Row, hints, wrapped


class TextDialog(Panel[str]):
    """Answers with the typed text. With `secret` it is drawn as dots, and with `lines` it may have several lines."""

    def __init__(
        self,
        title: str,
        text: str = "",
        *,
        value: str = "",
        placeholder: str = "",
        secret: bool = False,
        lines: bool = False,
    ) -> None:
        super().__init__()
        self.field = Field(value, placeholder=placeholder, secret=secret, lines=lines)
        self._title, self._text = split_title(title, text)
        self._is_multiline = lines

    def key(self, event: Key) -> None:
        action = self.keys.action(event.key, LISTS)
        if action == "confirm":
            self.finish(self.field.buffer.value)
        elif action == "cancel":
            self.finish(None)
        else:
            self.field.key(event, self.keys)

    def leaves_to_transcript(self, key: str) -> bool:
        return self.keys.action(key, LISTS, "Editing") in (None, *PAGE_ACTIONS)

    def paste(self, text: str) -> None:
        self.field.paste(text)

    def draw(self, width: int, height: int) -> list[Row]:
        above = [title_rule(width, self._title)]
        text = text_below_title(self._title, self._text, width)
        if text:
            above += wrapped(text, width)[: max(height - 5, 1)]
            above.append([])

        field = self.field.draw(width, max(height - len(above) - 2, 1), focused=self.focused)
        x, y = self.field.cursor
        self.cursor = (x, y + len(above))

        hint = self.keys.hint
        new_line = hint("new_line", "for a new line") if self._is_multiline else ""
        key_rows = hints(width, hint("confirm", "to accept"), new_line, hint("cancel", "to cancel"))
        return [*above, *field, [], key_rows[0]]
