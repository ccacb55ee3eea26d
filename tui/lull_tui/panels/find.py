"""The bar that searches the transcript."""

from textual.events import Key

from lull_tui.editor.field import Field
from lull_tui.keys import LISTS
from lull_tui.panels.panel import MAX_PASTED_QUERY_CHARS, Panel
from lull_tui.transcript.widget import Transcript
from lull_tui.widgets.rows import Row, dotted, rule, spread


class FindBar(Panel[None]):
    """A field whose text is searched for in the transcript as it is typed."""

    def __init__(self, transcript: Transcript) -> None:
        super().__init__()
        self._transcript = transcript
        self._field = Field(placeholder="Type to search")

    def key(self, event: Key) -> None:
        action = self.keys.action(event.key, "Searching the transcript", LISTS)
        if action == "cancel":
            self._transcript.clear_search()
            self.finish(None)
        elif action == "search_next":
            self._transcript.search_next()
        elif action == "search_previous":
            self._transcript.search_previous()
        elif action == "select_page_up":
            self._transcript.scroll_pages(-1)
        elif action == "select_page_down":
            self._transcript.scroll_pages(1)
        else:
            before = self._field.buffer.text
            self._field.key(event, self.keys)
            if self._field.buffer.text != before:
                self._transcript.search(self._field.buffer.value)

    def paste(self, text: str) -> None:
        self._field.paste(text[:MAX_PASTED_QUERY_CHARS])
        self._transcript.search(self._field.buffer.value)

    def draw(self, width: int, height: int) -> list[Row]:
        hint = self.keys.hint
        keys = dotted(hint("search_next", "older"), hint("search_previous", "newer"), hint("cancel", "to close"))
        status = self._transcript.search_status if self._field.buffer.text else ""
        (field,) = self._field.draw(width - len(status) - 2, 1)
        x, _ = self._field.cursor
        self.cursor = (x, 1)
        return [
            rule(width, [("Search", "bold")], [(keys, "muted")], share=0.8),
            spread(field, [(status, "muted")], width),
        ]
