"""The bar that searches the transcript."""

from textual.events import Key

from lull_tui.editor.field import Field
from lull_tui.panels.panel import Panel
from lull_tui.transcript.widget import Transcript
from lull_tui.widgets.rows import Row, rule, spread
from lull_tui.widgets.scrolling_list import LISTS


class FindBar(Panel[None]):
    def __init__(self, transcript: Transcript) -> None:
        super().__init__()
        self._transcript = transcript
        self._field = Field(placeholder="Type to search")

    def key(self, event: Key) -> None:
        action, before = self.keys.action(event.key, "Searching the transcript", LISTS), self._field.buffer.text
        if action == "cancel":
            self._transcript.clear_search()
            self.finish(None)
        elif action == "search_next":
            self._transcript.search_next()
        elif action == "search_previous":
            self._transcript.search_previous()
        elif action in ("select_page_up", "select_page_down"):
            self._transcript.scroll_pages(1 if action == "select_page_down" else -1)
        elif self._field.key(event, self.keys) and self._field.buffer.text != before:
            self._transcript.search(self._field.buffer.value)

    def paste(self, text: str) -> None:
        self._field.paste(text[:1000])
        self._transcript.search(self._field.buffer.value)

    def draw(self, width: int, height: int) -> list[Row]:
        hint = self.keys.hint
        keys = " · ".join(
            filter(None, [hint("search_next", "older"), hint("search_previous", "newer"), hint("cancel", "to close")])
        )
        status = self._transcript.search_status if self._field.buffer.text else ""
        (field,) = self._field.draw(width - len(status) - 2, 1)
        self.cursor = (self._field.cursor[0], 1)
        return [
            rule(width, [("Search", "bold")], [(keys, "muted")], share=0.8),
            spread(field, [(status, "muted")], width),
        ]
