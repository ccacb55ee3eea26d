"""The transcript widget: takes events, keys and the mouse, and repaints the rows that changed."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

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
from lull_tui.textual_adapter import repaint_now, run_for
from lull_tui.transcript.blocks import Block, HeaderBlock, HintBlock, RuleBlock, text_blocks
from lull_tui.transcript.frame_timer import FrameTimer
from lull_tui.transcript.highlights import line_highlights, selected_range
from lull_tui.transcript.history import TranscriptHistory
from lull_tui.transcript.item import RenderableItem, Renderer, StaticItem, TranscriptItem
from lull_tui.transcript.layout import BLANK_MARGIN, BlockRow, Fragment
from lull_tui.transcript.message_items import AnswerItem
from lull_tui.transcript.palette import Palette
from lull_tui.transcript.search import TranscriptSearch
from lull_tui.transcript.strips import StripCache, strip_with_offsets
from lull_tui.transcript.tool_labels import FindTool, no_tool
from lull_tui.transcript.viewport import START, ScreenLine, Viewport

if TYPE_CHECKING:
    from lull_extensions.extension import Drawn

_LONG_BRANCH = 20_000  # entries
_KEY_ECHO_SECONDS = 0.015
_DELTA_EVENTS = ("message_update", "tool_execution_update")
_WHEEL_ROWS = 3
_MAX_SKIPPED_ROWS = 4  # with more unchanged rows between the changed ones, each is repainted alone
_WORD = re.compile(r"[\w/~@-]+(?:[.:]+[\w/~@-]+)*")  # paths count as one word
_LINE = re.compile(".+")


class Transcript(Widget):
    """Shows the conversation. It never has the focus: the app calls its methods for the keys."""

    DEFAULT_CSS = "Transcript { height: 1fr; }"

    class Changed(Message):
        """Posted when `is_following` or `search_status` has changed."""

    def __init__(self, theme: Theme | None = None, *, id: str | None = None) -> None:
        super().__init__(id=id)
        self.set_reactive(Widget.auto_links, False)
        self.renderer: Renderer | None = None
        self.find_tool: FindTool = no_tool
        self._theme = theme or load_theme("dark")
        self._view = self._new_view(())
        self._search: TranscriptSearch | None = None
        self._selection: Selection | None = None
        self._pressed_at: Offset | None = None

        self._strip_cache: StripCache | None = None  # None after a change of theme, size or branch
        self._lines: list[ScreenLine] = []
        self._strips: list[Strip] = []
        self._unpainted_rows: set[int] = set()
        self._outdated = True  # by more than a delta, so it cannot wait for the next frame if Textual asks
        self._frames = FrameTimer(lambda: run_for(self, self._repaint), lambda: self.is_running)
        self._reported_state = (True, "")

    # Content

    def load(self, entries: Sequence[Entry], heading: RenderableType | None = None) -> None:
        """Show the end of this branch in place of everything else. An entry is read only when it comes near.

        `heading` goes above the first entry.
        """
        open_groups = self._view.open_groups
        self._view = self._new_view(entries, None if heading is None else RenderableItem(heading))
        self._view.open_groups = open_groups
        self._search = None
        self._strip_cache = None
        if self._selection:
            self.screen.clear_selection()
        self._selection = None
        # The keys that waited while a long branch was loaded should not wait for its first drawing too.
        self._invalidate(least_delay=_KEY_ECHO_SECONDS if len(entries) > _LONG_BRANCH else 0)

    def unload(self, branch: Sequence[Entry]) -> None:
        """Let go of what a compaction has replaced. It stays in its place, and is read again when it comes near."""
        self._view.history.unload(branch)
        self._invalidate()

    def apply(self, event: Event) -> None:
        """Show an event of the session."""
        if not self._view.history.apply(event):
            return
        is_delta = event.type in _DELTA_EVENTS
        if not is_delta:
            self._outdated = True
        if event.type == "agent_end":
            self._frames.request_at_once()  # nothing follows that the last words could share a frame with
        else:
            self._frames.request_for_event(is_delta=is_delta)

    def set_needs_approval(self, call_id: str, needed: bool) -> None:
        """Show that a call waits for approval, or no longer does."""
        self._view.history.set_needs_approval(call_id, needed)
        self._invalidate()

    def add(self, content: RenderableType, *, markdown: bool = False) -> None:
        """Show something that is not part of the session."""
        self._view.history.add(_item_for(content, markdown))
        self._invalidate()

    def set_theme(self, theme: Theme) -> None:
        """Draw in other colours."""
        self._theme = theme
        self._strip_cache = None
        self._invalidate()

    def last_answer(self) -> str | None:
        """Return the Markdown source of the last reply that has text. It is not made safe to draw."""
        return self._view.history.last_answer()

    def _new_view(self, entries: Sequence[Entry], heading: TranscriptItem | None = None) -> Viewport:
        # Both are looked up on each use, since the app may set them after a branch is loaded.
        return Viewport(TranscriptHistory(entries, self._ask_renderer, lambda name: self.find_tool(name), heading))

    def _ask_renderer(self, name: str, message: object, kind: "Drawn", expanded: bool) -> RenderableType | None:
        if self.renderer is None:
            return None
        return self.renderer(name, message, kind, expanded)

    # Scrolling

    @property
    def is_following(self) -> bool:
        """Whether the view stays at the end as more arrives."""
        return self._view.is_following

    def scroll_lines(self, count: int) -> None:
        """Scroll down, or up if `count` is negative."""
        self._sized_view().scroll(count)
        self._invalidate()

    def scroll_pages(self, count: int) -> None:
        """Scroll by screens, which overlap by two rows."""
        self.scroll_lines(count * max(self.size.height - 2, 1))

    def go_top(self) -> None:
        """Scroll to the start of the branch."""
        self._sized_view().show(START)
        self._invalidate()

    def go_bottom(self) -> None:
        """Scroll to the end, and follow it."""
        self._view.follow()
        self._invalidate()

    def previous_prompt(self) -> None:
        """Scroll up to the nearest prompt, or to the start."""
        self._sized_view().show_previous_prompt()
        self._invalidate()

    def next_prompt(self) -> None:
        """Scroll down to the next prompt, or to the end."""
        self._sized_view().show_next_prompt()
        self._invalidate()

    # Opening and closing items

    @property
    def tools_expanded(self) -> bool:
        """Whether tool calls, summaries and long prompts are open."""
        return "tools" in self._view.open_groups

    @tools_expanded.setter
    def tools_expanded(self, expanded: bool) -> None:
        self._view.set_group_expanded("tools", expanded)
        self._invalidate()

    @property
    def thinking_expanded(self) -> bool:
        """Whether the model's thinking is open."""
        return "thinking" in self._view.open_groups

    @thinking_expanded.setter
    def thinking_expanded(self, expanded: bool) -> None:
        self._view.set_group_expanded("thinking", expanded)
        self._invalidate()

    def toggle_tools(self) -> bool:
        """Open or close all tool calls. Returns whether they are now open."""
        self.tools_expanded = not self.tools_expanded
        return self.tools_expanded

    def toggle_thinking(self) -> bool:
        """Open or close all thinking. Returns whether it is now open."""
        self.thinking_expanded = not self.thinking_expanded
        return self.thinking_expanded

    # Searching

    def search(self, query: str) -> None:
        """Go to the newest match. The rest are counted in the background."""
        self._search = None
        if query:
            self._search = TranscriptSearch(self._view.history, query)
            self._advance_search(self._search)
        self._invalidate()

    def search_next(self) -> None:
        """Go to the next older match."""
        self._move_to_match(1)

    def search_previous(self) -> None:
        """Go to the next newer match."""
        self._move_to_match(-1)

    def clear_search(self) -> None:
        """End the search, and remove its highlights."""
        self.search("")

    @property
    def search_status(self) -> str:
        """The search's progress in words, or "" if there is none."""
        return self._search.status if self._search else ""

    def _advance_search(self, search: TranscriptSearch) -> None:
        if search is not self._search:
            return
        had_match = search.current is not None
        search.advance()
        if search.current and not had_match:
            self._sized_view().reveal(search.current)
        if search.is_busy:
            when_quiet(lambda: self._advance_search(search))
        self._invalidate(urgent=False)

    def _move_to_match(self, step: int) -> None:
        search = self._search
        if search is None or search.current is None:
            return
        was_paused = not search.is_busy
        search.move(step)
        self._sized_view().reveal(search.current)
        self._invalidate()
        if was_paused and search.is_busy:
            self._advance_search(search)

    # The mouse. Textual calls these.

    def get_selection(self, selection: Selection) -> tuple[str, str] | None:
        """Return the selected text, and what separates it from that of the next widget."""
        selected = selected_range(selection, self._lines)
        if selected is None:
            return None
        return self._view.text(selected.start, selected.end), "\n"

    def selection_updated(self, selection: Selection | None) -> None:
        """Highlight a new selection."""
        self._selection = selection
        self._invalidate()

    def on_mouse_scroll_up(self, event: ui.MouseScrollUp) -> None:
        """Scroll towards the start."""
        event.stop()
        self.scroll_lines(-_WHEEL_ROWS)

    def on_mouse_scroll_down(self, event: ui.MouseScrollDown) -> None:
        """Scroll towards the end."""
        event.stop()
        self.scroll_lines(_WHEEL_ROWS)

    def on_mouse_down(self, event: ui.MouseDown) -> None:
        """Remember where, so that a click can be told from a drag."""
        self._pressed_at = event.offset

    def on_mouse_move(self, event: ui.MouseMove) -> None:
        """Scroll while a selection is dragged over the top or the bottom row."""
        is_selecting = event.button and self._selection
        if not is_selecting or not self._pressed_at or event.y == self._pressed_at.y:
            return
        if event.y == 0:
            self.scroll_lines(-1)
        elif event.y == self.size.height - 1:
            self.scroll_lines(1)

    def on_click(self, event: ui.Click) -> None:
        """Open or close an item, or select a word (double click) or a line (triple click)."""
        event.prevent_default()  # Textual's double click would select everything
        was_drag = self._pressed_at is not None and self._pressed_at != event.offset
        if was_drag or event.y >= len(self._lines):
            return
        line = self._lines[event.y]
        if not self.is_following and event.y == self.size.height - 1:  # on "more below"
            self.go_bottom()
        elif isinstance(line.block, HeaderBlock | HintBlock | RuleBlock) and not line.is_gap:
            self._view.toggle(line.place.slot, line.place.item)
            self._invalidate()
        elif event.chain == 2:
            self._select_around(event.screen_offset, line.block.text, _WORD)
        elif event.chain > 2:
            self._select_around(event.screen_offset, line.block.text, _LINE)

    def _select_around(self, pointer: Offset, text: str, unit: re.Pattern[str]) -> None:
        _, offset = self.screen.get_widget_and_offset_at(*pointer)
        if not offset:
            return
        for match in unit.finditer(text):
            if offset.x in range(match.start(), match.end()):
                selection = Selection(Offset(match.start(), offset.y), Offset(match.end(), offset.y))
                self.screen.selections = {self: selection}
                self.screen.post_message(ui.TextSelected())

    # Drawing

    def on_mount(self) -> None:
        """Ask for the first frame."""
        self._invalidate()

    def on_unmount(self) -> None:
        """Drop the search and the frame that is due."""
        self._search = None
        self._frames.cancel()

    def render_lines(self, crop: Region) -> list[Strip]:
        """Return finished strips. Textual's own version would restyle each, and lose its encoded form."""
        self._draw_if_outdated()
        strips = self._strips[crop.y : crop.bottom]
        if not self.app.no_color:  # Textual's filter for that would turn colours into greys
            for line_filter in self.get_line_filters():
                _, background = self.background_colors
                strips = [strip.apply_filter(line_filter, background) for strip in strips]
        if crop.width == self.size.width:
            return strips
        return [strip.crop(crop.x, crop.right) for strip in strips]

    def render_line(self, y: int) -> Strip:
        """Return a row with its offsets. Textual calls this only to learn what lies under the pointer."""
        self._draw_if_outdated()
        if not self._lines:
            return Strip.blank(self.size.width)
        if y < len(self._lines):
            return strip_with_offsets(self._lines[y], self.size.width)
        last = self._lines[-1]
        past_the_end = last._replace(row=BlockRow((), len(last.block.text)))
        return strip_with_offsets(past_the_end, self.size.width)

    def _sized_view(self) -> Viewport:
        """Return the viewport, after giving it the widget's size."""
        view = self._view
        width, height = self.size
        text_width = width - 1  # the last column stays blank
        if width and height and (view.width != text_width or view.height != height):
            view.width = text_width
            view.height = height
            self._strip_cache = None
        return view

    def _invalidate(self, *, urgent: bool = True, least_delay: float = 0) -> None:
        """Ask for a frame. However much changes until it is due, it is drawn once."""
        if urgent:
            self._outdated = True
        self._frames.request(least_delay)

    def _repaint(self) -> None:
        self._draw()
        if not self._unpainted_rows:
            return
        rows = sorted(self._unpainted_rows)
        self._unpainted_rows.clear()
        width = self.size.width
        height = rows[-1] - rows[0] + 1
        if height - len(rows) <= _MAX_SKIPPED_ROWS:
            repaint_now(self, [Region(0, rows[0], width, height)])
        else:
            repaint_now(self, [Region(0, y, width, 1) for y in rows])

    def _draw_if_outdated(self) -> None:
        self._sized_view()
        if self._outdated or self._strip_cache is None:
            self._draw()

    def _draw(self) -> None:
        """Make the strips for the screen, and note which rows have changed."""
        view = self._sized_view()
        width, height = self.size
        if not width or not height:
            return
        self._outdated = False
        if self._strip_cache is None:
            self._strip_cache = StripCache(Palette(self._theme, color=not self.app.no_color), width)
        self._lines = view.lines()
        while any(view.item(line.place).fall_back_if_failed(line.block) for line in self._lines):
            self._lines = view.lines()

        selected = selected_range(self._selection, self._lines)
        to_strip = self._strip_cache.strip
        strips = [to_strip(line.row, line_highlights(line, self._search, selected)) for line in self._lines]
        strips += [to_strip(BlockRow(), ())] * (height - len(strips))
        if not view.is_following:
            more_below = Fragment("↓ more below".center(width), "muted")
            strips[-1] = to_strip(BlockRow((more_below,)), ())

        old = self._strips
        self._unpainted_rows.update(y for y, strip in enumerate(strips) if y >= len(old) or strip is not old[y])
        self._strips = strips

        state = (view.is_following, self.search_status)
        if state != self._reported_state:
            self._reported_state = state
            self.post_message(self.Changed())


def _item_for(content: RenderableType, markdown: bool) -> TranscriptItem:
    if not isinstance(content, str):
        return RenderableItem(content)
    if not markdown:
        return StaticItem(text_blocks(Block, content, BLANK_MARGIN))
    answer = AnswerItem()
    answer.finish(content)
    return answer
