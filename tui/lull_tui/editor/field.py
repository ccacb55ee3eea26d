"""A buffer on screen: wrapping, the cursor, and the keys that edit. The prompt editor and dialogs all use it."""

import re
from bisect import bisect_right
from collections.abc import Callable
from typing import NamedTuple

from rich.cells import cell_len
from rich.style import Style
from textual.events import Key

from lull_runtime.system.safe_text import reveal
from lull_tui.editor.buffer import CHIP, Buffer, grapheme_end
from lull_tui.keys import Keymap
from lull_tui.widgets.rows import GUTTER, Row, Span, width_of
from lull_tui.widgets.wrapping import first_row_length

_TAB = "    "
_MARGIN = 2  # cells at either side
_MOST_CHARS_IN_A_CELL = 8  # accents and joined emoji take none of their own


class _AimedColumn(NamedTuple):
    """The column that moves up and down return to, for as long as the cursor stays where the last one left it."""

    column: int
    cursor: int


class Field:
    """An editable text. With `lines` it may have several, and a `secret` one is shown as dots."""

    def __init__(self, text: str = "", *, placeholder: str = "", secret: bool = False, lines: bool = False) -> None:
        self.buffer = Buffer(text)
        self.placeholder = placeholder
        self.cursor = (0, 0)  # column and row, in the rows last drawn
        self.rows_above = 0  # those that were scrolled out of sight
        self.rows_below = 0
        self.highlights: dict[str, list[Style]] = {}  # by word: the styles that its letters take in turn
        self._secret = secret
        self._lines = lines
        self._width = 76
        self._pending_jump: str | None = None  # the action that waits for its character
        self._aimed: _AimedColumn | None = None
        self._row_starts = [0]
        self._wrapped_text = ""  # what `_row_starts` was worked out for
        self._wrapped_width = 0

    def key(self, event: Key, keys: Keymap) -> bool:
        """Act on a key. Returns whether it meant something here."""
        jump = self._pending_jump
        self._pending_jump = None
        action = keys.action(event.key, "Editing")
        if action is None:
            character = event.character
            if not character or character < " " or character == "\x7f":
                return False
            if jump:
                self.buffer.jump(character, forward=jump == "jump_forward")
            else:
                self.buffer.type(character)
        elif action in ("jump_forward", "jump_backward"):
            self._pending_jump = action
        elif action == "cursor_up":
            return self._move_by_rows(-1)
        elif action == "cursor_down":
            return self._move_by_rows(1)
        elif action != "new_line" or self._lines:
            return self.buffer.act(action)
        return True

    def paste(self, text: str) -> None:
        """Insert pasted text. In a field of one line, its lines are joined."""
        if self._lines:
            self.buffer.paste(text)
        else:
            self.buffer.type(" ".join(text.strip().splitlines()))

    def click(self, x: int, y: int) -> None:
        """Put the cursor at a place in the rows last drawn."""
        row = self.rows_above + y
        if row in range(len(self._wrap())):
            self.buffer.move(self._offset_at(row, x - _MARGIN))

    def draw(self, width: int, height: int, mark: Span = ("› ", "accent"), *, focused: bool = True) -> list[Row]:
        """Return at most `height` rows, scrolled so that the cursor shows. `mark` stands before the first."""
        self._width = max(width - 2 * _MARGIN, 2)
        starts = self._wrap()
        cursor_row = bisect_right(starts, self.buffer.cursor) - 1
        top = min(self.rows_above, cursor_row, len(starts) - height)
        top = max(top, cursor_row - height + 1, 0)
        bottom = min(top + height, len(starts))
        self.rows_above = top
        self.rows_below = len(starts) - bottom
        rows: list[Row] = []
        for row in range(top, bottom):
            if row == cursor_row and focused:
                spans = self._spans_with_cursor(row)
            else:
                spans = self._spans(starts[row], self._row_end(row))
            if self.placeholder and not self.buffer.text:
                first_style = "reverse" if focused else "muted"
                spans = [(self.placeholder[0], first_style), (self.placeholder[1:], "muted")]
            rows.append([GUTTER if row else mark, *spans])
        return rows

    def _spans_with_cursor(self, row: int) -> list[Span]:
        cursor = self.buffer.cursor
        end = self._row_end(row)
        after_cursor = min(grapheme_end(self.buffer.text, cursor), end)
        before = self._spans(self._row_starts[row], cursor)
        under_cursor = "".join(text for text, _ in self._spans(cursor, after_cursor)) or " "
        self.cursor = (_MARGIN + width_of(before), row - self.rows_above)
        return [*before, (under_cursor, "reverse"), *self._spans(after_cursor, end)]

    def _spans(self, start: int, end: int) -> list[Span]:
        text = self.buffer.text[start:end]
        if self._secret:
            return [("•" * len(text), "")]
        spans: list[Span] = []
        done = 0
        for chip in CHIP.finditer(text):
            spans += self._highlighted(start + done, start + chip.start())
            spans.append((self.buffer.chips[chip[0]].label, "accent"))
            done = chip.end()
        return spans + self._highlighted(start + done, start + len(text))

    def _highlighted(self, start: int, end: int) -> list[Span]:
        """The spans of a range without chips. A highlighted word may begin before it, or end after it."""
        text = self.buffer.text
        styles: dict[int, Style] = {}
        for word, cycle in self.highlights.items():
            pattern = re.compile(re.escape(word), re.IGNORECASE)
            for found in pattern.finditer(text, max(start - len(word), 0), end + len(word)):
                for letter, offset in enumerate(range(*found.span())):
                    styles[offset] = cycle[letter % len(cycle)]
        if not styles:
            return [(_visible(text[start:end]), "")]
        spans: list[Span] = []
        while start < end:
            following = min(grapheme_end(text, start), end)
            spans.append((_visible(text[start:following]), styles.get(start, "")))
            start = following
        return spans

    def _wrap(self) -> list[int]:
        """Return where in the text each row starts."""
        if self._wrapped_width != self._width:
            self._wrapped_width = self._width
            self._wrapped_text = ""
            self._row_starts = [0]
        if self._wrapped_text != self.buffer.text:
            self._row_starts = self._wrap_changed_rows(self._wrapped_text, self.buffer.text)
            self._wrapped_text = self.buffer.text
        return self._row_starts

    def _wrap_changed_rows(self, old_text: str, text: str) -> list[int]:
        """Wrap only the rows around what changed, so that a key stays quick in a long text."""
        old_starts = self._row_starts
        growth = len(text) - len(old_text)
        shorter = min(len(text), len(old_text))
        same_head = _longest(lambda size: text[:size] == old_text[:size], shorter)
        same_tail = _longest(lambda size: text[-size:] == old_text[-size:], shorter - same_head)
        rows_kept = max(bisect_right(old_starts, same_head) - 2, 1)  # a word that got shorter may move up a row
        starts = old_starts[:rows_kept]
        while True:
            start = self._next_row_start(starts[-1])
            if start is None:
                return starts
            if start > len(text) - same_tail:
                old_row = bisect_right(old_starts, start - growth) - 1
                if old_starts[old_row] == start - growth:  # from here on the rows are the old ones, shifted
                    return starts + [later + growth for later in old_starts[old_row:]]
            starts.append(start)

    def _next_row_start(self, start: int) -> int | None:
        """Return where the row after the one at `start` begins, or `None` if that is the last."""
        text = self.buffer.text
        line, line_feed, _ = text[start : start + _MOST_CHARS_IN_A_CELL * self._width].partition("\n")
        length = first_row_length(line, self._width, self._cells)
        if length == len(line) and line_feed:
            return start + length + 1
        return start + length if start + length < len(text) else None

    def _cells(self, grapheme: str) -> int:
        chip = self.buffer.chips.get(grapheme[0])
        return cell_len(chip.label if chip else _visible(grapheme))

    def _row_end(self, row: int) -> int:
        if row + 1 == len(self._row_starts):
            return len(self.buffer.text)
        next_start = self._row_starts[row + 1]
        if self.buffer.text[next_start - 1] == "\n":
            return next_start - 1
        return next_start

    def _offset_at(self, row: int, column: int) -> int:
        """Return the offset nearest to a column, never so far right that the cursor would show in the next row."""
        offset = self._row_starts[row]
        end = self._row_end(row)
        is_last_row = row + 1 == len(self._row_starts)
        while offset < end:
            following = grapheme_end(self.buffer.text, offset)
            if not is_last_row and following == self._row_starts[row + 1]:
                break
            column -= width_of(self._spans(offset, following))
            if column < 0:
                break
            offset = following
        return offset

    def _move_by_rows(self, rows: int) -> bool:
        """Move the cursor up or down. Returns `False` if there is no such row."""
        starts = self._wrap()
        cursor = self.buffer.cursor
        row = bisect_right(starts, cursor) - 1
        if row + rows not in range(len(starts)):
            return False
        if self._aimed and self._aimed.cursor == cursor:
            column = self._aimed.column
        else:
            column = width_of(self._spans(starts[row], cursor))
        self.buffer.move(self._offset_at(row + rows, column))
        self._aimed = _AimedColumn(column, self.buffer.cursor)
        return True


def _visible(text: str) -> str:
    """Spell out tabs, line feeds and control characters."""
    if text.isprintable():
        return text
    return reveal(text).replace("\t", _TAB).replace("\n", "␤")


def _longest(matches: Callable[[int], bool], most: int) -> int:
    """Find, by bisection, the greatest size up to `most` that `matches`."""
    return bisect_right(range(1, most + 1), False, key=lambda size: not matches(size))
