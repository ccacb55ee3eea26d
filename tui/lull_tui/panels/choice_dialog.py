"""A dialog that is answered by choosing one of a few options."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from textual.events import Key

from lull_tui.keys import LISTS
from lull_tui.panels.pager import ScrollingText
from lull_tui.panels.panel import PAGE_ACTIONS, Panel, split_title, text_below_title, title_rule
from lull_tui.widgets.rows import GUTTER, Row, blank_rows, excerpt, hints, wrapped
from lull_tui.widgets.scrolling_list import ScrollingList


class _Option(NamedTuple):
    """One choice, and the remark that is shown beside it."""

    name: str
    remark: str = ""


class ChoiceDialog(Panel[int]):
    """Answers with the index of the chosen option. No letter answers it, so a word meant for the editor cannot.

    An option is a name, or a name and a remark. `preview` draws rows for a width, to go below `text`. `at` is the
    option selected at first, `cancel` the hint for Esc, and `tone` the style of the title's line.
    """

    takes_text = False

    def __init__(
        self,
        title: str,
        options: Sequence[str | tuple[str, str]],
        text: str = "",
        *,
        preview: Callable[[int], list[Row]] | None = None,
        at: int = 0,
        cancel: str = "to cancel",
        tone: str = "border",
    ) -> None:
        super().__init__()
        self._title, self._text = split_title(title, text)
        self._options = [_Option(option) if isinstance(option, str) else _Option(*option) for option in options]
        self._preview = preview
        self._cancel_hint = cancel
        self._tone = tone
        self._body = ScrollingText(self._body_rows)
        self._list = ScrollingList()
        self._list.at = at
        self._option_rows = range(0)  # where the options were last drawn

    def key(self, event: Key) -> None:
        action = self.keys.action(event.key, LISTS)
        if action == "confirm":
            self.finish(self._list.at)
        elif action == "cancel":
            self.finish(None)
        elif action in ("select_up", "select_down"):
            self._list.move(action, len(self._options))
        else:
            self._body.turn_page(action)

    def leaves_to_transcript(self, key: str) -> bool:
        action = self.keys.action(key, LISTS)
        if action in PAGE_ACTIONS:
            return not self._body.position
        return action is None

    def scroll(self, lines: int) -> None:
        self._body.scroll(lines)

    def click(self, y: int) -> None:
        if y in self._option_rows:  # it only selects: a click that brings the window forward must not answer
            self._list.at = self._list.top + y - self._option_rows.start

    def draw(self, width: int, height: int) -> list[Row]:
        list_height = max(min(len(self._options), height - 5), 1)
        options = self._list.draw(len(self._options), self._option_row, width, list_height, marked=self.focused)
        in_full = self._selected_in_full(width, height)
        body = self._body.draw(width, height - len(options) - len(in_full) - 4)
        if body:
            body.append([GUTTER, (self._more_hint(), "warning")])
        above = [title_rule(width, self._title, style=self._tone), *body]
        self._option_rows = range(len(above), len(above) + len(options))
        key_rows = hints(width, self.keys.hint("confirm", "to choose"), self.keys.hint("cancel", self._cancel_hint))
        return [*above, *options, *in_full, [], key_rows[0]]

    def _selected_in_full(self, width: int, height: int) -> list[Row]:
        """Spell out the selected option if its row cuts it. The room is the same for each, so that nothing jumps."""
        spelled = [wrapped(excerpt(option.name), width, "muted") for option in self._options]
        count = min(max(map(len, spelled), default=0), height // 4)
        if count < 2:
            return []
        rows = spelled[self._list.at][:count]
        if len(rows) == 1:
            rows = []
        return [[], *rows, *blank_rows(count - len(rows))]

    def _more_hint(self) -> str:
        if not self._body.position:
            return ""
        if self._body.is_at_end:
            return f"{self._body.position} · {self.keys.hint('select_page_up', 'to go back')}"
        return f"{self._body.position} · {self.keys.hint('select_page_down', 'for more')}"

    def _option_row(self, index: int) -> Row:
        option = self._options[index]
        name = excerpt(option.name)
        remark = ""
        if option.remark:
            widest = max(len(other.name) for other in self._options)
            name = name.ljust(widest)
            remark = f"  {option.remark}"
        return [(name, ""), (remark, "muted")]

    def _body_rows(self, width: int) -> list[Row]:
        text = text_below_title(self._title, self._text, width)
        rows = wrapped(text, width) if text else []
        if self._preview:
            rows += self._preview(width)
        return rows
