"""The text being edited: its cursor, undo, cuts and collapsed pastes."""

import re
import unicodedata
from typing import NamedTuple

# A chip stands in the text as one lone surrogate, which no typed or pasted text can hold. So it moves, is cut and
# comes back with undo like any character, and no text that merely looks like a chip is taken for one.
CHIP = re.compile("[\ud800-\udbff]")
_CHIP_MARKS = [chr(code) for code in range(0xD800, 0xDC00)]
_WORD = re.compile(r"\s*(?:\w+|[\ud800-\udbff]|[^\w\s\ud800-\udbff]+)?")
_COLLAPSE_OVER_LINES = 10
_COLLAPSE_OVER_CHARS = 1_000
_UNDO_STEPS = 500
_UNDO_CHARS = 20_000_000
_CUTS_KEPT = 31
_LONGEST_GRAPHEME = 256
_JOINER = "\u200d"
_SKIN_TONES = range(0x1F3FB, 0x1F400)
_EMOJI_TAGS = range(0xE0020, 0xE0080)
_FLAG_LETTERS = range(0x1F1E6, 0x1F200)

# Each action that deletes, with the motion over which it does.
_DELETIONS = {"delete_left": "cursor_left", "delete_right": "cursor_right"}
_CUTS = {
    "delete_word_left": "word_left",
    "delete_word_right": "word_right",
    "delete_to_line_start": "line_start",
    "delete_to_line_end": "line_end",
}


class Chip(NamedTuple):
    """A long paste or an image's path, which the editor shows as a short label."""

    label: str
    text: str


class _Snapshot(NamedTuple):
    """What undo and redo go back to."""

    text: str
    cursor: int


def grapheme_end(text: str, start: int) -> int:
    """Return where the character that the user sees at `start` ends: with its accents, joined emoji or flag."""
    end = start + 1
    if end >= len(text) or text[start] == "\n":
        return min(end, len(text))
    if ord(text[start]) in _FLAG_LETTERS and ord(text[end]) in _FLAG_LETTERS:
        return end + 1
    while end < len(text) and _continues_grapheme(text[end - 1], text[end]):
        end += 1
    return end


def _continues_grapheme(previous: str, character: str) -> bool:
    if character == _JOINER or unicodedata.category(character).startswith("M"):
        return True
    if ord(character) in _SKIN_TONES or ord(character) in _EMOJI_TAGS:
        return True
    return previous == _JOINER and character > "\u2000"


def _grapheme_start(text: str, end: int) -> int:
    # Graphemes can only be read forwards, so go back to a character that surely starts one.
    start = max(end - 1, 0)
    while start and not text[start].isascii() and end - start < _LONGEST_GRAPHEME:
        start -= 1
    while grapheme_end(text, start) < end:
        start = grapheme_end(text, start)
    return start


def normalize(text: str) -> str:
    """Make outside text fit for a buffer: line feeds for line ends, and nothing that could pass for a chip."""
    return CHIP.sub("\ufffd", text.replace("\r\n", "\n").replace("\r", "\n"))


class Buffer:
    """Text with a cursor, and the edits that do not depend on how it is wrapped."""

    def __init__(self, text: str = "") -> None:
        self.text = normalize(text)  # with chips; `value` is what they stand for
        self.cursor = len(self.text)
        self.chips: dict[str, Chip] = {}  # by the character that stands for each
        self._undo: list[_Snapshot] = []
        self._redo: list[_Snapshot] = []
        self._cuts: list[str] = []
        self._last_edit = ""  # its kind, while the cursor has not moved since

    @property
    def value(self) -> str:
        """The text with every chip expanded."""
        return self._expanded(self.text)

    def move(self, to: int) -> None:
        """Put the cursor at an offset, or as near as the text allows."""
        self.cursor = max(0, min(to, len(self.text)))
        self._last_edit = ""

    def replace(self, start: int, end: int, text: str, kind: str = "") -> None:
        """Replace a range, and put the cursor after it. Edits of one `kind` in a row are undone together."""
        if start == end and not text:
            return
        if not kind or kind != self._last_edit:
            self._save_for_undo()
        self._redo.clear()
        self.text = self.text[:start] + text + self.text[end:]
        self.cursor = start + len(text)
        self._last_edit = kind

    def type(self, text: str) -> None:
        """Insert typed text at the cursor. Undo takes typing back a word at a time."""
        if text.isspace():
            self._last_edit = ""
        self.replace(self.cursor, self.cursor, normalize(text), "type")

    def paste(self, text: str) -> None:
        """Insert pasted text at the cursor, as a chip if it is long."""
        self.replace(self.cursor, self.cursor, self.collapsed(text))

    def set(self, text: str) -> None:
        """Replace the whole text."""
        self.replace(0, len(self.text), normalize(text))

    def collapsed(self, text: str, label: str = "") -> str:
        """Return what to put in the buffer for `text`: itself, or a new chip if it is long or has a `label`."""
        text = normalize(text)
        if not label:
            lines = text.removesuffix("\n").count("\n") + 1
            if lines > _COLLAPSE_OVER_LINES:
                label = f"pasted {lines:,} lines"
            elif len(text) > _COLLAPSE_OVER_CHARS:
                label = f"pasted {len(text):,} characters"
            else:
                return text
        mark = self._free_chip_mark()
        if mark is None:
            return text
        self.chips[mark] = Chip(f"[{label}]", text)
        return mark

    def expand(self) -> None:
        """Replace every chip with its text."""
        if CHIP.search(self.text):
            cursor = len(self._expanded(self.text[: self.cursor]))
            self.replace(0, len(self.text), self.value)
            self.move(cursor)

    def jump(self, character: str, *, forward: bool) -> None:
        """Move to the next or the previous occurrence of a character, if there is one."""
        following = self.text.find(character, self.cursor + 1)
        preceding = self.text.rfind(character, 0, self.cursor)
        found = following if forward else preceding
        if found >= 0:
            self.move(found)

    def act(self, action: str) -> bool:
        """Carry out an action of the key bindings. Returns `False` if it is not one of the buffer's."""
        target = self._target(action)
        if target is not None:
            self.move(target)
        elif action in _DELETIONS:
            start, end = self._range_of(_DELETIONS[action])
            self.replace(start, end, "", action)
        elif action in _CUTS:
            self._cut(_CUTS[action])
        elif action == "new_line":
            self.type("\n")
        elif action == "yank":
            self._yank()
        elif action == "yank_pop":
            self._yank_earlier()
        elif action == "undo":
            self._step_through(self._undo, self._redo)
        elif action == "redo":
            self._step_through(self._redo, self._undo)
        else:
            return False
        return True

    def _expanded(self, text: str) -> str:
        if not self.chips:
            return text
        return CHIP.sub(lambda found: self.chips[found[0]].text, text)

    def _free_chip_mark(self) -> str | None:
        if len(self.chips) == len(_CHIP_MARKS):
            # Marks that are not in the text can be used again, once nothing can bring them back.
            self._undo.clear()
            self._redo.clear()
            self._cuts.clear()
            self.chips = {mark: chip for mark, chip in self.chips.items() if mark in self.text}
        return next((mark for mark in _CHIP_MARKS if mark not in self.chips), None)

    def _save_for_undo(self) -> None:
        self._undo.append(_Snapshot(self.text, self.cursor))
        steps_that_fit = _UNDO_CHARS // (len(self.text) + 1)
        steps_kept = max(2, min(_UNDO_STEPS, steps_that_fit))
        del self._undo[:-steps_kept]

    def _step_through(self, source: list[_Snapshot], other: list[_Snapshot]) -> None:
        """Go to the last snapshot of `source`, and keep the present state in `other`."""
        if source:
            other.append(_Snapshot(self.text, self.cursor))
            self.text, self.cursor = source.pop()
            self._last_edit = ""

    def _target(self, motion: str) -> int | None:
        """Return the offset that a motion leads to, or `None` if the action is no motion."""
        text = self.text
        cursor = self.cursor
        match motion:
            case "cursor_left":
                return _grapheme_start(text, cursor)
            case "cursor_right":
                return grapheme_end(text, cursor)
            case "word_left":
                backwards = text[:cursor][::-1]
                return cursor - next(_WORD.finditer(backwards)).end()
            case "word_right":
                return next(_WORD.finditer(text, cursor)).end()
            case "line_start":
                return text.rfind("\n", 0, cursor) + 1
            case "line_end":
                line_feed = text.find("\n", cursor)
                return line_feed if line_feed >= 0 else len(text)
            case "text_start":
                return 0
            case "text_end":
                return len(text)
        return None

    def _range_of(self, motion: str) -> tuple[int, int]:
        target = self._target(motion) or 0
        return min(target, self.cursor), max(target, self.cursor)

    def _cut(self, motion: str) -> None:
        backwards = motion in ("line_start", "word_left")
        start, end = self._range_of(motion)
        if start == end:  # at the edge of a line, the line break goes
            start, end = self._range_of("cursor_left" if backwards else "cursor_right")
        cut = self.text[start:end]
        if not cut:
            return
        if self._last_edit == "cut":  # cuts in a row come back as one
            earlier = self._cuts.pop()
            cut = cut + earlier if backwards else earlier + cut
        self._cuts.append(cut)
        del self._cuts[:-_CUTS_KEPT]
        self.replace(start, end, "")
        self._last_edit = "cut"

    def _yank(self) -> None:
        if self._cuts:
            self.replace(self.cursor, self.cursor, self._cuts[-1])
            self._last_edit = "yank"

    def _yank_earlier(self) -> None:
        """Swap what was just put back for the cut before it."""
        if self._cuts and self._last_edit == "yank":
            yanked = self._cuts.pop()
            self._cuts.insert(0, yanked)
            self.replace(self.cursor - len(yanked), self.cursor, self._cuts[-1])
            self._last_edit = "yank"
