"""The review screen: its widgets and its keys. Only this module of the review knows Textual."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import ClassVar, Literal

from rich.segment import Segment
from textual import events
from textual.app import ComposeResult
from textual.screen import Screen
from textual.strip import Strip
from textual.widget import Widget
from textual.widgets import Input, Static

from lull import CommandContext, LullError, one_line

from ..diffs import ChangeList
from ..service import Rewind
from .actions import ReviewActions
from .diff_pane import DiffPane
from .drawing import STYLE_NAMES, ReviewDrawing, caution_about
from .state import Review, Scope
from .summaries import file_name

_MOVING_KEYS = "↑↓ file · ←→ hunk · space/b/j/k scroll · / find · tab prompt/session"
_ACTING_KEYS = "r revert hunk · R revert file · e edit · c comment · esc close"
_WHEEL_ROWS = 3


class ReviewCanvas(Widget):
    """Shows a `ReviewDrawing`, which is made once for all the keys since the last frame."""

    ALLOW_SELECT = False
    COMPONENT_CLASSES: ClassVar[set[str]] = set(STYLE_NAMES)
    DEFAULT_CSS = """
    ReviewCanvas {
        height: 1fr;
        & > .accent { color: $lull-accent; }
        & > .border { color: $lull-border; }
        & > .error { color: $lull-error; }
        & > .muted { color: $lull-muted; text-style: $lull-muted-style; }
        & > .selected { color: $lull-accent; text-style: bold; }
        & > .success { color: $lull-success; }
        & > .warning { color: $lull-warning; }
    }
    """

    def __init__(self, review: Review) -> None:
        super().__init__()
        self._review = review
        self._drawing: ReviewDrawing | None = None

    def drawing(self) -> ReviewDrawing:
        """Return the current frame. Making it also fits the diff pane to the screen."""
        if self._drawing is None:
            styles = {name: self.get_component_rich_style(name) for name in STYLE_NAMES}
            self._drawing = ReviewDrawing(self._review, styles, *self.size)
        return self._drawing

    def redraw(self) -> None:
        """Show the review's state afresh."""
        self._drawing = None
        self.refresh()

    def render_line(self, y: int) -> Strip:
        """Return one row of the current frame."""
        rows = self.drawing().rows
        row = Segment.adjust_line_length(rows[y] if y < len(rows) else [], self.size.width)
        return Strip(row).apply_style(self.rich_style)

    def on_resize(self) -> None:
        """Lay the frame out for the new size."""
        self.redraw()


class LineField(Input):
    """The field for a comment or a search."""

    def on_paste(self, event: events.Paste) -> None:
        """Take all of a paste, where `Input` would drop what follows its first line."""
        event.prevent_default()
        event.stop()
        self.insert_text_at_cursor(one_line(event.text))


class ReviewScreen(Screen[None], inherit_bindings=False):
    """The changed files and their diffs. Its last rows hold the keys, or a question, or a field to type in."""

    AUTO_FOCUS = ""
    DEFAULT_CSS = """
    ReviewScreen {
        overflow: hidden;
        & > Static { padding: 0 2; }
        & > #status { color: $lull-accent; border-top: solid $lull-border; max-height: 5; }
        & > #status.warning { color: $lull-warning; }
        & > #status.keys, & > #keys {
            color: $lull-muted; text-style: $lull-muted-style; text-wrap: nowrap; text-overflow: ellipsis;
        }
        & > LineField, & > LineField:focus {
            display: none; height: 1; padding: 0 2; border: none; background: $background; background-tint: 0%;
        }
    }
    """

    def __init__(self, ctx: CommandContext, rewind: Rewind, scope: Scope, changes: ChangeList) -> None:
        super().__init__()
        self._review = Review(scope, changes, ctx.ui.diff_rows)
        self._actions = ReviewActions(ctx, rewind, self._review)
        self._canvas = ReviewCanvas(self._review)
        self._status = Static(_MOVING_KEYS, id="status", classes="keys", markup=False)
        self._keys = Static(_ACTING_KEYS, id="keys", markup=False)
        self._field = LineField(select_on_focus=False)
        self._field.cursor_blink = False
        self._on_yes: Callable[[], Awaitable[str]] | None = None  # set while a question is open
        self._typing: Literal["comment", "search"] | None = None
        self._comment_place = ""

    def compose(self) -> ComposeResult:
        """Put the files and the diff above the status line, the field and the keys."""
        yield self._canvas
        yield self._status
        yield self._field
        yield self._keys

    async def on_key(self, event: events.Key) -> None:
        """Give the key to the open field or question, or else to the review."""
        try:
            if self._typing:
                self._field_key(event)
            elif self._on_yes:
                await self._answer(self._on_yes, yes=event.key == "y")
            else:
                self._say("")
                await self._review_key(event.character if event.is_printable else event.key)
        except (LullError, OSError) as error:
            self._say(str(error), warning=True)
        self._canvas.redraw()

    def on_input_changed(self) -> None:
        """Search as the user types."""
        if self._typing == "search":
            self._review.find(self._field.value)
            self._canvas.redraw()

    def on_click(self, event: events.Click) -> None:
        """Select the file that was clicked."""
        drawing = self._canvas.drawing()
        if self._is_browsing and event.screen_x < drawing.list_width and event.screen_y in drawing.file_at_row:
            self._review.select(drawing.file_at_row[event.screen_y])
            self._canvas.redraw()

    def on_mouse_scroll_down(self) -> None:
        """Scroll the diff down."""
        self._turn_wheel(_WHEEL_ROWS)

    def on_mouse_scroll_up(self) -> None:
        """Scroll the diff up."""
        self._turn_wheel(-_WHEEL_ROWS)

    @property
    def _is_browsing(self) -> bool:
        return not (self._typing or self._on_yes)

    def _turn_wheel(self, rows: int) -> None:
        if self._is_browsing and self._review.pane:
            self._review.pane.scroll(rows)
            self._canvas.redraw()

    async def _review_key(self, key: str | None) -> None:
        review = self._review
        files = {"up": review.selected - 1, "down": review.selected + 1, "home": 0, "end": len(review.files)}
        if key in files:
            review.select(files[key])
        elif key == "escape" and review.search:
            review.find("")
        elif key in ("escape", "q"):
            self.dismiss()
        elif key in ("tab", "shift+tab"):
            self._say(await self._actions.switch_scope())
        elif key == "/":
            self._open_field("search", "Find a file by its name", review.search)
        elif key == "!":
            review.shows_all_notes = not review.shows_all_notes
        elif review.pane:
            self._canvas.drawing()  # the pane must know its size, even if this key came before a frame
            await self._diff_key(key, review.pane)

    async def _diff_key(self, key: str | None, pane: DiffPane) -> None:
        page = max(pane.height - 1, 1)
        rows = {"j": 1, "k": -1, " ": page, "pagedown": page, "b": -page, "pageup": -page}
        if key in rows:
            pane.scroll(rows[key])
        elif key in ("right", "n"):
            pane.select(pane.selected + 1)
        elif key in ("left", "p"):
            pane.select(pane.selected - 1)
        elif key in ("r", "R"):
            self._ask_to_revert(pane, whole_file=key == "R")
        elif key == "e":
            self._say(await self._actions.edit(pane.file, pane.hunk))
        elif key == "c":
            self._comment_place = self._actions.place(pane.file, pane.hunk)
            self._open_field("comment", f"Comment on {self._comment_place}", "")

    def _ask_to_revert(self, pane: DiffPane, *, whole_file: bool) -> None:
        file = pane.file
        hunk = None if whole_file else pane.hunk
        if file.old is None:
            question = f"Delete {file_name(file)}?"
        elif file.new is None:
            question = f"Bring back {file_name(file)}?"
        elif hunk:
            question = f"Revert hunk {pane.selected + 1:,} of {file_name(file)}?"
        else:
            question = f"Revert all of {file_name(file)}?"
        self._on_yes = partial(self._actions.revert, file, hunk)
        self._say(f"{question} {caution_about(file)}", warning=True, keys="y for yes · any other key for no")

    async def _answer(self, on_yes: Callable[[], Awaitable[str]], *, yes: bool) -> None:
        self._on_yes = None
        self._say(await on_yes() if yes else "")

    def _open_field(self, purpose: Literal["comment", "search"], title: str, text: str) -> None:
        self._typing = purpose
        self._field.value = text
        self._field.cursor_position = len(text)
        self._field.display = True
        self.set_focus(self._field)
        enter = "to add it to the prompt" if purpose == "comment" else "to keep these files"
        self._say(title, keys=f"enter {enter} · esc to cancel")

    def _field_key(self, event: events.Key) -> None:
        if event.key in ("enter", "escape"):
            self._close_field(self._field.value if event.key == "enter" else "")
        elif event.is_printable and event.character:  # typed before the field had the focus
            self._field.insert_text_at_cursor(event.character)

    def _close_field(self, text: str) -> None:
        said = ""
        if self._typing == "search":
            self._review.find(text)
        elif text.strip():
            said = self._actions.comment(self._comment_place, text.strip())
        self._typing = None
        self._field.display = False
        self.set_focus(None)
        self._say(said)

    def _say(self, text: str, *, warning: bool = False, keys: str = _ACTING_KEYS) -> None:
        """Put a message in place of the first row of keys. Without one, those come back."""
        shown = one_line(text, 300) or _MOVING_KEYS
        if shown != self._status.content:
            self._status.update(shown)
            self._status.set_class(warning, "warning")
            self._status.set_class(not text, "keys")
            self._keys.update(keys)
