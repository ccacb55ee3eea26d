"""A question that is answered by typing."""

from textual.events import Key

from lull_tui.editor.field import Field
from lull_tui.panels.panel import Panel
from lull_tui.widgets.rows import Row, hints, one_line, rule, wrapped
from lull_tui.widgets.scrolling_list import LISTS


class TextDialog(Panel[str]):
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
        self._title = title
        self._text = text
        self._lines = lines

    def key(self, event: Key) -> None:
        action = self.keys.action(event.key, LISTS)
        if action in ("confirm", "cancel"):
            self.finish(self.field.buffer.value if action == "confirm" else None)
        else:
            self.field.key(event, self.keys)

    def paste(self, text: str) -> None:
        self.field.paste(text)

    def draw(self, width: int, height: int) -> list[Row]:
        too_long = "\n" in self._title or len(self._title) > width - 6
        text = "\n".join(filter(None, [self._title if too_long else "", self._text]))
        above: list[Row] = [rule(width, [(one_line(self._title), "bold")])]
        above += [*wrapped(text, width)[: max(height - 5, 1)], []] if text else []
        field = self.field.draw(width, max(height - len(above) - 2, 1), focused=self.focused)
        self.cursor = (self.field.cursor[0], self.field.cursor[1] + len(above))
        hint = self.keys.hint
        breaks = hint("new_line", "for a new line") if self._lines else ""
        return [
            *above,
            *field,
            [],
            *hints(width, hint("confirm", "to accept"), breaks, hint("cancel", "to cancel"))[:1],
        ]
