"""A buffer on screen: wrapping, the cursor, and the keys that edit."""

from bisect import bisect_right
from collections.abc import Callable

from rich.cells import cell_len
from textual.events import Key

from lull_runtime.system.safe_text import reveal
from lull_tui.editor.buffer import CHIP, Buffer, grapheme_end
from lull_tui.keys import Keymap
from lull_tui.widgets.rows import GUTTER, Row, Span, width_of

_TAB = "    "


def _shown(piece: str) -> str:
    return piece if piece.isprintable() else reveal(piece).replace("\t", _TAB).replace("\n", "␤")


def _shared(same: Callable[[int], bool], most: int) -> int:
    """The greatest size up to `most` for which two texts are the `same`."""
    return bisect_right(range(1, most + 1), False, key=lambda size: not same(size))


def _row_length(text: str, width: int, chips: dict[str, int]) -> int:
    """How much of `text` goes on one row: whole words if possible, and always whole characters."""
    used = at = 0
    while at < len(text):
        end = grapheme_end(text, at)
        used += chips.get(text[at]) or cell_len(_shown(text[at:end]))
        if used > width and at:
            return at + 1 if text[at] == " " else text.rfind(" ", 0, at) + 1 or at
        at = end
    return at


class Field:
    def __init__(self, text: str = "", *, placeholder: str = "", secret: bool = False, lines: bool = False) -> None:
        self.buffer = Buffer(text)
        self.placeholder = placeholder
        self.cursor = (0, 0)  # in the rows last drawn
        self.hidden = (0, 0)  # rows above and below them
        self._secret = secret
        self._lines = lines
        self._width = 76
        self._top = 0
        self._jump: str | None = None
        self._column: tuple[int, int] | None = None  # the cursor after a move up or down, and the column aimed at
        self._laid_out = ("", 0)
        self._starts = [0]

    def key(self, event: Key, keys: Keymap) -> bool:
        """Whether the key meant something here."""
        jump, self._jump = self._jump, None
        action = keys.action(event.key, "Editing")
        if action is None:
            if not (event.character and event.character >= " " and event.character != "\x7f"):
                return False
            if jump:
                self.buffer.jump(event.character, forward=jump == "jump_forward")
            else:
                self.buffer.type(event.character)
        elif action in ("jump_forward", "jump_backward"):
            self._jump = action
        elif action in ("cursor_up", "cursor_down"):
            return self._move_by(-1 if action == "cursor_up" else 1)
        elif action != "new_line" or self._lines:
            return self.buffer.act(action)
        return True

    def paste(self, text: str) -> None:
        if self._lines:
            self.buffer.paste(text)
        else:
            self.buffer.type(" ".join(text.strip().splitlines()))

    def click(self, x: int, y: int) -> None:
        if 0 <= self._top + y < len(self._layout()):
            self.buffer.move(self._offset(self._top + y, x - 2))

    def draw(self, width: int, height: int, mark: Span = ("› ", "accent"), *, focused: bool = True) -> list[Row]:
        self._width = max(width - 4, 2)
        starts, cursor = self._layout(), self.buffer.cursor
        current = bisect_right(starts, cursor) - 1
        self._top = max(min(self._top, current, len(starts) - height), current - height + 1, 0)
        rows: list[Row] = []
        for y in range(self._top, min(self._top + height, len(starts))):
            start, end = starts[y], self._end(y)
            if y == current and focused:
                after = min(grapheme_end(self.buffer.text, cursor), end)
                before = self._spans(start, cursor)
                under = "".join(text for text, _ in self._spans(cursor, after)) or " "
                spans = [*before, (under, "reverse"), *self._spans(after, end)]
                self.cursor = (2 + width_of(before), y - self._top)
            else:
                spans = self._spans(start, end)
            if self.placeholder and not self.buffer.text:
                spans = [(self.placeholder[0], "reverse" if focused else "muted"), (self.placeholder[1:], "muted")]
            rows.append([GUTTER if y else mark, *spans])
        self.hidden = (self._top, len(starts) - self._top - len(rows))
        return rows

    def _spans(self, start: int, end: int) -> list[Span]:
        text, spans, at = self.buffer.text[start:end], list[Span](), 0
        if self._secret:
            return [("•" * len(text), "")]
        for chip in CHIP.finditer(text):
            spans += [(_shown(text[at : chip.start()]), ""), (self.buffer.chips[chip[0]].label, "accent")]
            at = chip.end()
        return [*spans, (_shown(text[at:]), "")]

    def _layout(self) -> list[int]:
        """Where in the text each row starts. Only the rows around what changed are wrapped again."""
        text, (before, width) = self.buffer.text, self._laid_out
        if width != self._width:
            before, self._starts = "", [0]
        if text != before:
            old, grown = self._starts, len(text) - len(before)
            head = _shared(lambda size: text[:size] == before[:size], min(len(text), len(before)))
            tail = _shared(lambda size: text[-size:] == before[-size:], min(len(text), len(before)) - head)
            self._starts = starts = old[: max(bisect_right(old, head) - 2, 1)]  # a shorter word may move up a row
            while (start := self._next_start(starts[-1])) is not None:
                if start > len(text) - tail and old[row := bisect_right(old, start - grown) - 1] == start - grown:
                    starts += [later + grown for later in old[row:]]
                    break
                starts.append(start)
        self._laid_out = (text, self._width)
        return self._starts

    def _next_start(self, start: int) -> int | None:
        text, width = self.buffer.text, self._width
        line, broken, _ = text[start : start + 8 * width].partition("\n")
        if line.isascii() and line.isprintable():
            length = len(line) if len(line) <= width else line.rfind(" ", 0, width + 1) + 1 or width
        elif chips := {mark: cell_len(self.buffer.chips[mark].label) for mark in CHIP.findall(line)}:
            length = _row_length(line, width, chips)
        else:
            length = (
                len(line) if len(line) <= width and cell_len(_shown(line)) <= width else _row_length(line, width, {})
            )
        if length == len(line) and broken:
            return start + length + 1
        return start + length if start + length < len(text) else None

    def _end(self, row: int) -> int:
        if row + 1 == len(self._starts):
            return len(self.buffer.text)
        following = self._starts[row + 1]
        return following - (self.buffer.text[following - 1] == "\n")

    def _offset(self, row: int, column: int) -> int:
        at, end = self._starts[row], self._end(row)
        while at < end and (following := grapheme_end(self.buffer.text, at)) not in self._starts[row + 1 : row + 2]:
            column -= width_of(self._spans(at, following))
            if column < 0:
                break
            at = following
        return at

    def _move_by(self, rows: int) -> bool:
        starts, cursor = self._layout(), self.buffer.cursor
        row = bisect_right(starts, cursor) - 1
        if not 0 <= row + rows < len(starts):
            return False
        aimed = self._column and self._column[0] == cursor
        column = self._column[1] if self._column and aimed else width_of(self._spans(starts[row], cursor))
        self.buffer.move(self._offset(row + rows, column))
        self._column = (self.buffer.cursor, column)
        return True
