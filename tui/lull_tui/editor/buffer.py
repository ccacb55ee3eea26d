"""The text being edited: its cursor, undo, cuts and collapsed pastes."""

import re
import unicodedata
from typing import NamedTuple

# A chip stands in the text as one lone surrogate, which no typed or pasted text can hold. So it moves, is cut and
# comes back with undo like any character, and no text that merely looks like a chip is taken for one.
CHIP = re.compile("[\ud800-\udbff]")
_CHIPS = [chr(code) for code in range(0xD800, 0xDC00)]
_WORD = re.compile(r"\s*(?:\w+|[\ud800-\udbff]|[^\w\s\ud800-\udbff]+)?")
_COLLAPSE_LINES, _COLLAPSE_CHARS = 10, 1_000
_UNDO_STEPS, _UNDO_CHARS = 500, 20_000_000
_JOINER = "\u200d"


class Chip(NamedTuple):
    label: str
    text: str


def _extends(character: str) -> bool:
    return unicodedata.category(character)[0] == "M" or character == _JOINER or "🏻" <= character <= "🏿" or (
        "\U000e0020" <= character <= "\U000e007f"
    )  # fmt: skip


def grapheme_end(text: str, start: int) -> int:
    """Where the character that the user sees at `start` ends: with its accents, joined emoji or flag."""
    end = start + 1
    if end >= len(text) or text[start] == "\n":
        return min(end, len(text))
    if all("🇦" <= half <= "🇿" for half in text[start : end + 1]):
        return end + 1
    while end < len(text) and (_extends(text[end]) or (text[end - 1] == _JOINER and text[end] > "\u2000")):
        end += 1
    return end


def _grapheme_start(text: str, end: int) -> int:
    start = max(end - 1, 0)
    while start and not text[start].isascii() and end - start < 256:
        start -= 1
    while (following := grapheme_end(text, start)) < end:
        start = following
    return start


def tidy(text: str) -> str:
    return CHIP.sub("\ufffd", text.replace("\r\n", "\n").replace("\r", "\n"))


class Buffer:
    def __init__(self, text: str = "") -> None:
        self.text = tidy(text)  # with chips; `value` is what they stand for
        self.cursor = len(self.text)
        self.chips: dict[str, Chip] = {}
        self._undo: list[tuple[str, int]] = []
        self._redo: list[tuple[str, int]] = []
        self._cuts: list[str] = []
        self._last = ""  # the kind of the last edit, while the cursor has not moved since

    @property
    def value(self) -> str:
        return CHIP.sub(lambda found: self.chips[found[0]].text, self.text) if self.chips else self.text

    def move(self, to: int) -> None:
        self.cursor, self._last = max(0, min(to, len(self.text))), ""

    def replace(self, start: int, end: int, text: str, kind: str = "") -> None:
        """Edits of one `kind` in a row are undone together."""
        if start == end and not text:
            return
        if not kind or kind != self._last:
            self._undo.append((self.text, self.cursor))
            del self._undo[: -max(2, min(_UNDO_STEPS, _UNDO_CHARS // (len(self.text) + 1)))]
        self._redo.clear()
        self.text, self.cursor, self._last = self.text[:start] + text + self.text[end:], start + len(text), kind

    def type(self, text: str) -> None:
        if text.isspace():
            self._last = ""
        self.replace(self.cursor, self.cursor, tidy(text), "type")

    def paste(self, text: str) -> None:
        self.replace(self.cursor, self.cursor, self.collapsed(text))

    def set(self, text: str) -> None:
        self.replace(0, len(self.text), tidy(text))

    def collapsed(self, text: str, label: str = "") -> str:
        """What to put in the buffer for `text`: itself, or a chip if it is long or has a `label`."""
        text = tidy(text)
        lines = text.count("\n") + (not text.endswith("\n"))
        if not label and lines <= _COLLAPSE_LINES and len(text) <= _COLLAPSE_CHARS:
            return text
        if len(self.chips) == len(_CHIPS):
            self._undo, self._redo, self._cuts = [], [], []
            self.chips = {mark: chip for mark, chip in self.chips.items() if mark in self.text}
        mark = next((mark for mark in _CHIPS if mark not in self.chips), None)
        if mark is None:
            return text
        size = f"{lines:,} lines" if lines > _COLLAPSE_LINES else f"{len(text):,} characters"
        self.chips[mark] = Chip(f"[{label or f'pasted {size}'}]", text)
        return mark

    def expand(self) -> None:
        if CHIP.search(self.text):
            cursor = len(CHIP.sub(lambda found: self.chips[found[0]].text, self.text[: self.cursor]))
            self.replace(0, len(self.text), self.value)
            self.move(cursor)

    def jump(self, character: str, *, forward: bool) -> None:
        at = self.text.find(character, self.cursor + 1) if forward else self.text.rfind(character, 0, self.cursor)
        if at >= 0:
            self.move(at)

    def act(self, action: str) -> bool:
        """Carry out an editing action that does not depend on how the text is wrapped; `False` if it is none."""
        if (target := self._target(action)) is not None:
            self.move(target)
        elif action in ("delete_left", "delete_right"):
            self.replace(*self._span(action.replace("delete", "cursor")), "", action)
        elif action.startswith("delete_"):
            self._cut(action.removeprefix("delete_").removeprefix("to_"))
        elif action == "new_line":
            self.type("\n")
        elif action in ("yank", "yank_pop"):
            self._yank(again=action == "yank_pop")
        elif action in ("undo", "redo"):
            source, sink = (self._undo, self._redo) if action == "undo" else (self._redo, self._undo)
            if source:
                sink.append((self.text, self.cursor))
                (self.text, self.cursor), self._last = source.pop(), ""
        else:
            return False
        return True

    def _target(self, motion: str) -> int | None:
        text, at = self.text, self.cursor
        match motion:
            case "cursor_left":
                return _grapheme_start(text, at)
            case "cursor_right":
                return grapheme_end(text, at)
            case "word_left":
                return at - next(_WORD.finditer(text[:at][::-1])).end()
            case "word_right":
                return next(_WORD.finditer(text, at)).end()
            case "line_start":
                return text.rfind("\n", 0, at) + 1
            case "line_end":
                return end if (end := text.find("\n", at)) >= 0 else len(text)
            case "text_start":
                return 0
            case "text_end":
                return len(text)
        return None

    def _span(self, motion: str) -> tuple[int, int]:
        target = self._target(motion) or 0
        return min(target, self.cursor), max(target, self.cursor)

    def _cut(self, motion: str) -> None:
        start, end = self._span(motion)
        if start == end:  # at the edge of a line, the line break goes
            start, end = self._span("cursor_left" if motion in ("line_start", "word_left") else "cursor_right")
        if cut := self.text[start:end]:
            earlier = self._cuts.pop() if self._last == "cut" else ""
            self._cuts = [*self._cuts[-30:], cut + earlier if start < self.cursor else earlier + cut]
            self.replace(start, end, "")
            self._last = "cut"

    def _yank(self, *, again: bool) -> None:
        if self._cuts and (not again or self._last == "yank"):
            start = self.cursor - len(self._cuts[-1]) if again else self.cursor
            if again:
                self._cuts.insert(0, self._cuts.pop())
            self.replace(start, self.cursor, self._cuts[-1])
            self._last = "yank"
