"""The transcript widget: takes events, keys and the mouse, and repaints the rows that changed."""

import asyncio
import re
import time
from collections.abc import Sequence

from rich.console import RenderableType
from textual import events as ui
from textual.geometry import Offset, Region
from textual.message import Message
from textual.selection import Selection
from textual.strip import Strip
from textual.widget import Widget

from lull_runtime.events import Event
from lull_runtime.storage.entries import Entry
from lull_runtime.system.pacing import when_quiet
from lull_themes import Theme, load_theme
from lull_tui.transcript.blocks import Block, Header, Hint, Rule, plain
from lull_tui.transcript.history import History
from lull_tui.transcript.items import Answer, Drawn, Fixed, Renderer
from lull_tui.transcript.paint import Mark, Painter, point_at, with_offsets
from lull_tui.transcript.palette import Palette
from lull_tui.transcript.rows import Margin, Row, Run
from lull_tui.transcript.search import Search
from lull_tui.transcript.viewport import START, Line, Place, Point, Viewport

_FRAME = 1 / 30
_DELTAS = ("message_update", "tool_execution_update")
_WHEEL_ROWS = 3
_WORD = re.compile(r"[\w/~@-]+(?:[.:]+[\w/~@-]+)*")
_FAR = 1 << 40


class Transcript(Widget):
    """Never has the focus: the app calls its methods for the keys."""

    DEFAULT_CSS = "Transcript { height: 1fr; }"

    class Changed(Message):
        """`is_following` or `search_status` changed."""

    def __init__(self, theme: Theme | None = None, *, id: str | None = None) -> None:
        super().__init__(id=id)
        self.set_reactive(Widget.auto_links, False)
        self.renderer: Renderer | None = None
        self._theme = theme or load_theme("dark")
        self._view = Viewport(History((), self._ask_renderer))
        self._painter: Painter | None = None
        self._search: Search | None = None
        self._selection: Selection | None = None
        self._lines: list[Line] = []
        self._strips: list[Strip] = []
        self._unpainted: set[int] = set()
        self._outdated = True  # by more than a delta, so it cannot wait for the next frame if Textual asks
        self._frame: asyncio.Handle | None = None
        self._last_frame = 0.0
        self._reported = (True, "")
        self._pressed: Offset | None = None

    def load(self, entries: Sequence[Entry]) -> None:
        """Show the end of this branch in place of everything else. An entry is read only when it comes near."""
        groups = self._view.open_groups
        self._view = Viewport(History(entries, self._ask_renderer))
        self._view.open_groups = groups
        self._search = self._painter = None
        if self._selection:
            self.screen.clear_selection()
        self._selection = None
        self._invalidate()

    def apply(self, event: Event) -> None:
        if self._view.history.apply(event):
            self._invalidate(urgent=event.type not in _DELTAS)

    def hold(self, call_id: str, held: bool) -> None:
        """Show that a call waits for approval, or no longer does."""
        self._view.history.hold(call_id, held)
        self._invalidate()

    def add(self, content: RenderableType, *, markdown: bool = False) -> None:
        """Show something that is not part of the session."""
        if not isinstance(content, str):
            self._view.history.add(Drawn(content))
        elif markdown:
            self._view.history.add(answer := Answer())
            answer.finish(content)
        else:
            self._view.history.add(Fixed(plain(Block, content, Margin())))
        self._invalidate()

    def set_theme(self, theme: Theme) -> None:
        self._theme, self._painter = theme, None
        self._invalidate()

    def last_answer(self) -> str | None:
        """The Markdown source of the last reply that has text. It is not cleaned."""
        return self._view.history.last_answer()

    @property
    def is_following(self) -> bool:
        return self._view.following

    def scroll_lines(self, count: int) -> None:
        """Down, or up if negative."""
        self._sized().scroll(count)
        self._invalidate()

    def scroll_pages(self, count: int) -> None:
        self.scroll_lines(count * max(self.size.height - 2, 1))

    def go_top(self) -> None:
        self._sized().show(START)
        self._invalidate()

    def go_bottom(self) -> None:
        self._view.follow()
        self._invalidate()

    def previous_prompt(self) -> None:
        if lines := self._sized().lines():
            top = lines[0]
            inside = top.place[1:] > (0, 0) or top.number > 0
            self._go_prompt(range(top.place.slot - (not inside), -1, -1), START)

    def next_prompt(self) -> None:
        if lines := self._sized().lines():
            top, end = lines[0], len(self._view.history)
            self._go_prompt(range(top.place.slot + (top.number >= 0), end), None)

    def _go_prompt(self, slots: range, otherwise: Place | None) -> None:
        place = next((Place(slot, 0, 0) for slot in slots if self._view.history.is_prompt(slot)), otherwise)
        if place is None:
            self._view.follow()
        else:
            self._view.show(place)
        self._invalidate()

    @property
    def tools_expanded(self) -> bool:
        return "tools" in self._view.open_groups

    @tools_expanded.setter
    def tools_expanded(self, expanded: bool) -> None:
        self._view.open_group("tools", expanded)
        self._invalidate()

    @property
    def thinking_expanded(self) -> bool:
        return "thinking" in self._view.open_groups

    @thinking_expanded.setter
    def thinking_expanded(self, expanded: bool) -> None:
        self._view.open_group("thinking", expanded)
        self._invalidate()

    def toggle_tools(self) -> bool:
        self.tools_expanded = not self.tools_expanded
        return self.tools_expanded

    def toggle_thinking(self) -> bool:
        self.thinking_expanded = not self.thinking_expanded
        return self.thinking_expanded

    def search(self, query: str) -> None:
        """Go to the newest match. The rest are counted in the background."""
        self._search = Search(self._view.history, query) if query else None
        if self._search:
            self._scan(self._search)
        self._invalidate()

    def search_next(self) -> None:
        """The next older match."""
        self._move_match(1)

    def search_previous(self) -> None:
        self._move_match(-1)

    def clear_search(self) -> None:
        self.search("")

    @property
    def search_status(self) -> str:
        return self._search.status if self._search else ""

    def _scan(self, search: Search) -> None:
        if search is not self._search:
            return
        had = search.current
        search.advance()
        if search.current and not had:
            self._sized().reveal(search.current)
        if search.busy:
            when_quiet(lambda: self._scan(search))
        self._invalidate(urgent=False)

    def _move_match(self, step: int) -> None:
        if (search := self._search) and search.current:
            paused = not search.busy
            search.move(step)
            self._sized().reveal(search.current)
            self._invalidate()
            if paused and search.busy:
                self._scan(search)

    def get_selection(self, selection: Selection) -> tuple[str, str] | None:
        ends = self._ends(selection)
        return (self._view.text(*ends), "\n") if ends else None

    def selection_updated(self, selection: Selection | None) -> None:
        self._selection = selection
        self._invalidate()

    def _ends(self, selection: Selection | None) -> tuple[Point, Point] | None:
        """A selection that runs out of the widget ends at the edge of the screen, not of the session."""
        if selection is None or not self._lines:
            return None
        first, last = self._lines[0], self._lines[-1]
        end = max((run.offset + len(run.text) for run in last.row.runs if run.offset >= 0), default=last.row.start)
        return (
            (first.place, first.row.start) if selection.start is None else point_at(selection.start),
            (last.place, end) if selection.end is None else point_at(selection.end),
        )

    def on_mouse_scroll_up(self, event: ui.MouseScrollUp) -> None:
        event.stop()
        self.scroll_lines(-_WHEEL_ROWS)

    def on_mouse_scroll_down(self, event: ui.MouseScrollDown) -> None:
        event.stop()
        self.scroll_lines(_WHEEL_ROWS)

    def on_mouse_down(self, event: ui.MouseDown) -> None:
        self._pressed = event.offset

    def on_mouse_move(self, event: ui.MouseMove) -> None:
        if event.button and self._selection and self._pressed and event.y != self._pressed.y:
            self.scroll_lines(-1 if event.y == 0 else 1 if event.y == self.size.height - 1 else 0)

    def on_click(self, event: ui.Click) -> None:
        event.prevent_default()  # Textual's double click would select everything
        if event.y >= len(self._lines) or self._pressed not in (None, event.offset):
            return
        line = self._lines[event.y]
        if not self.is_following and event.y == self.size.height - 1:
            self.go_bottom()
        elif isinstance(line.block, Header | Hint | Rule) and line.number >= 0:
            self._view.toggle(line.place.slot, line.place.item)
            self._invalidate()
        elif event.chain > 1:
            self._select_around(event.screen_offset, line.block.text, _WORD if event.chain == 2 else re.compile(".+"))

    def _select_around(self, pointer: Offset, text: str, unit: re.Pattern[str]) -> None:
        _, at = self.screen.get_widget_and_offset_at(*pointer)
        for match in unit.finditer(text):
            if at and match.start() <= at.x < match.end():
                self.screen.selections = {self: Selection(Offset(match.start(), at.y), Offset(match.end(), at.y))}
                self.screen.post_message(ui.TextSelected())

    def on_mount(self) -> None:
        self._invalidate()

    def on_unmount(self) -> None:
        self._search = None
        if self._frame:
            self._frame.cancel()

    def render_lines(self, crop: Region) -> list[Strip]:
        # Textual's own version restyles and rebuilds each row; these are final, so their encoded form is reused.
        self._catch_up()
        strips = self._strips[crop.y : crop.bottom]
        for line_filter in () if self.app.no_color else self.get_line_filters():  # Textual's answer would be greys
            background = self.background_colors[1]
            strips = [strip.apply_filter(line_filter, background) for strip in strips]
        return strips if crop.width == self.size.width else [strip.crop(crop.x, crop.right) for strip in strips]

    def render_line(self, y: int) -> Strip:
        """Textual calls this only to learn what lies under the pointer."""
        self._catch_up()
        if not self._lines:
            return Strip.blank(self.size.width)
        last = self._lines[-1]
        line = self._lines[y] if y < len(self._lines) else last._replace(row=Row((), len(last.block.text)))
        return with_offsets(line, self.size.width)

    def _ask_renderer(self, name: str, message: object) -> RenderableType | None:
        return self.renderer(name, message) if self.renderer and name != "!" else None

    def _sized(self) -> Viewport:
        view, (width, height) = self._view, self.size
        if width and height and (view.width, view.height) != (width - 1, height):
            view.width, view.height = width - 1, height
            self._painter = None
        return view

    def _invalidate(self, *, urgent: bool = True) -> None:
        self._outdated |= urgent
        if self._frame is None and self.is_running:
            delay = self._last_frame + _FRAME - time.monotonic()
            self._frame = asyncio.get_running_loop().call_later(max(delay, 0), self._next_frame)

    def _next_frame(self) -> None:
        # Through the message queue, so that Textual's context is set and a failure is reported like any other.
        self.call_later(self._repaint)

    def _repaint(self) -> None:
        self._frame, self._last_frame = None, time.monotonic()
        self._draw()
        if rows := sorted(self._unpainted):
            self._unpainted.clear()
            whole = len(rows) > rows[-1] - rows[0] - 4
            spans = [(rows[0], rows[-1] - rows[0] + 1)] if whole else [(y, 1) for y in rows]
            self.refresh(*(Region(0, y, self.size.width, height) for y, height in spans))

    def _catch_up(self) -> None:
        self._sized()
        if self._outdated or self._painter is None:
            self._draw()

    def _draw(self) -> None:
        view, (width, height) = self._sized(), self.size
        if not (width and height):
            return
        self._outdated = False
        if self._painter is None:
            self._painter = Painter(Palette(self._theme, color=not self.app.no_color), width)
        self._lines = view.lines()
        while any(view.item(line.place).recover(line.block) for line in self._lines):
            self._lines = view.lines()
        selected = self._ends(self._selection)
        paint = self._painter.strip
        strips = [paint(line.row, self._marks(line, selected)) for line in self._lines]
        strips += [paint(Row(), ())] * (height - len(strips))
        if not view.following:
            strips[-1] = paint(Row((Run("↓ more below".center(width), "muted"),)), ())
        old = self._strips
        self._unpainted.update(y for y, strip in enumerate(strips) if y >= len(old) or strip is not old[y])
        self._strips = strips
        if self._reported != (state := (view.following, self.search_status)):
            self._reported = state
            self.post_message(self.Changed())

    def _marks(self, line: Line, selected: tuple[Point, Point] | None) -> tuple[Mark, ...]:
        marks: list[Mark] = []
        if self._search and (runs := [run for run in line.row.runs if run.offset >= 0]):
            for match in self._search.pattern.finditer(line.block.text):
                if match.end() > runs[0].offset and match.start() < runs[-1].offset + len(runs[-1].text):
                    current = self._search.current == (line.place, match.start())
                    marks.append((*match.span(), "current" if current else "match"))
        if selected and selected[0][0] <= line.place <= selected[1][0]:
            (first, start), (last, end) = selected
            marks.append((start if line.place == first else 0, end if line.place == last else _FAR, "selection"))
        return tuple(marks)
