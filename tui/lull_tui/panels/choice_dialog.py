"""A question with a few answers."""

from collections.abc import Callable, Sequence

from textual.events import Key

from lull_tui.panels.pager import Passage
from lull_tui.panels.panel import Panel
from lull_tui.widgets.rows import GUTTER, Row, hints, one_line, rule, wrapped
from lull_tui.widgets.scrolling_list import LISTS, ScrollingList


class ChoiceDialog(Panel[int]):
    """No letter answers it, so neither can a word that was meant for the editor."""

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
        self._title, _, rest = title.strip().partition("\n")
        self._options = [(option, "") if isinstance(option, str) else option for option in options]
        self._text = "\n".join(filter(None, [rest, text]))
        self._preview = preview
        self._cancel = cancel
        self._tone = tone
        self._passage = Passage(self._body)
        self._listing = ScrollingList()
        self._listing.at = at
        self._place = range(0)

    def key(self, event: Key) -> None:
        action = self.keys.action(event.key, LISTS)
        if action in ("confirm", "cancel"):
            self.finish(self._listing.at if action == "confirm" else None)
        elif action in ("select_up", "select_down"):
            self._listing.move(action, len(self._options))
        else:
            self._passage.page(action)

    def scroll(self, lines: int) -> None:
        self._passage.scroll(lines)

    def click(self, y: int) -> None:
        if y in self._place:  # it only selects: a click that brings the window forward must not answer
            self._listing.at = self._listing.top + y - self._place.start

    def draw(self, width: int, height: int) -> list[Row]:
        room = max(min(len(self._options), height - 5), 1)
        options = self._listing.draw(len(self._options), self._option, width, room, marked=self.focused)
        body = self._passage.draw(width, height - len(options) - 4)
        if body:
            more = (
                self._passage.position
                and f"{self._passage.position} · {self.keys.hint('select_page_down', 'for more')}"
            )
            body.append([GUTTER, (more, "warning")])
        self._place = range(1 + len(body), 1 + len(body) + len(options))
        keys = hints(width, self.keys.hint("confirm", "to choose"), self.keys.hint("cancel", self._cancel))
        return [rule(width, [(one_line(self._title), "bold")], style=self._tone), *body, *options, [], *keys[:1]]

    def _option(self, index: int) -> Row:
        name, remark = self._options[index]
        widest = max(len(name) for name, _ in self._options) if remark else 0
        return [(one_line(name).ljust(widest), ""), (remark and f"  {remark}", "muted")]

    def _body(self, width: int) -> list[Row]:
        too_long = len(self._title) > width - 6
        text = "\n".join(filter(None, [self._title if too_long else "", self._text]))
        return [*(wrapped(text, width) if text else []), *(self._preview(width) if self._preview else [])]
