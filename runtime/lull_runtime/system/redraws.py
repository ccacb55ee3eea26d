"""Thins out what a command draws over, as progress bars do with carriage returns, cursor movements or backspaces."""

import re
import string

from lull_runtime.system.escapes import ESCAPE, split_unfinished, without_colours, without_escapes
from lull_runtime.system.units import counted

LONE_RETURN = re.compile(rb"\r(?!\n)")

_KEPT_WHOLE = 8  # with no more frames than this, none is lost
_KEPT_KINDS = 20
_LONGEST_FRAME = 4096
_SCREEN_ROWS = 200  # no cursor goes further up
_TO_FIRST_COLUMN = re.compile(rb"\x1b\[[01]?G")
_CURSOR_UP = re.compile(rb"\x1b\[\d{0,4}[AF]")
_MOVEMENT = re.compile(rb"(\r|\n|\x1b\[\d{0,4}[ABCEFGJK])")
_BACKSPACES_OR_ERASE = re.compile(r"(\x08+|\x1b\[0?K)")
_NOT_LETTERS = bytes(set(range(256)) - set(string.ascii_letters.encode() + b"\n"))


class Redraws:
    """Takes a command's output block by block, and gives it back without colours and with few redrawn frames."""

    def __init__(self) -> None:
        self._unfinished = b""
        self._rows = _RedrawnRows()
        self._line = _RedrawnLine()
        self._backspaces = _Backspaces()

    def feed(self, data: bytes) -> bytes:
        """Return the output up to what may still be drawn over. `flush` gives that."""
        data, self._unfinished = split_unfinished(self._unfinished + data)
        data = without_colours(data)
        if ESCAPE in data:
            data = _TO_FIRST_COLUMN.sub(b"\r", data)
        return self._backspaces.feed(self._line.feed(self._rows.feed(data)))

    def flush(self) -> bytes:
        """Return what was held back."""
        data = self._line.feed(self._rows.flush()) + self._line.flush()
        data = self._backspaces.feed(data) + self._backspaces.flush() + self._unfinished
        self._unfinished = b""
        return data


class _Frames:
    """Lines that were drawn over. Of those with the same letters it keeps the last, so a warning among them stays."""

    def __init__(self) -> None:
        self.count = 0
        self._first: list[bytes] = []
        self._by_kind: dict[bytes, bytes] = {}  # by their letters, the latest first

    def add(self, frames: list[bytes]) -> None:
        frames = list(filter(None, frames))
        self.count += len(frames)
        self._first += frames[: _KEPT_WHOLE - len(self._first)]
        kinds = _kinds(frames)
        latest = self._by_kind | dict(zip(kinds, frames, strict=True))
        order = dict.fromkeys([*reversed(kinds), *self._by_kind])
        self._by_kind = {kind: latest[kind] for kind in list(order)[:_KEPT_KINDS]}

    def lines(self, final: list[bytes]) -> list[bytes]:
        """The frames to keep, after a count of the others. `final` has the lines that were drawn over them."""
        if self.count <= _KEPT_WHOLE:
            return self._first
        outdated = set(_kinds(final))
        kept = [frame for kind, frame in reversed(self._by_kind.items()) if kind not in outdated]
        if len(kept) == self.count:
            return kept
        left_out = counted(self.count - len(kept), "line that was drawn over is", "lines that were drawn over are")
        return [f"[{left_out} left out]".encode(), *kept]


def _kinds(lines: list[bytes]) -> list[bytes]:
    """The letters of each line."""
    if not lines:
        return []
    return b"\n".join(lines).translate(None, _NOT_LETTERS).split(b"\n")


class _RedrawnLine:
    """Holds the frames of a line that is redrawn with carriage returns, until the line ends."""

    def __init__(self) -> None:
        self._is_redrawing = False  # whether the line has had a carriage return
        self._open = b""  # the frame that is being drawn
        self._frames = _Frames()

    def feed(self, data: bytes) -> bytes:
        if not self._is_redrawing and not (b"\r" in data and LONE_RETURN.search(data)):
            return data
        passed = []
        *lines, rest = data.split(b"\n")
        for line in lines:
            if self._is_redrawing or line.count(b"\r") > _KEPT_WHOLE:
                passed.append(self._feed_part_of_line(line) + self.flush())
            else:
                passed.append(line)
        passed.append(self._feed_part_of_line(rest))
        if len(self._open) > _LONGEST_FRAME:
            passed[-1] += self.flush()
        return b"\n".join(passed)

    def flush(self) -> bytes:
        if not self._is_redrawing:
            return b""
        frames = self._frames
        # Without a frame under way, the last thing drawn was a carriage return.
        ending = b"\r" if frames.count and not self._open else b""
        frames.add([self._open])
        self._open = b""
        self._is_redrawing = False
        self._frames = _Frames()
        return b"\n".join(frames.lines([])) + ending

    def _feed_part_of_line(self, data: bytes) -> bytes:
        """Return what comes up to the line's first carriage return, and hold the frames after it."""
        passed = b""
        if not self._is_redrawing:
            before, carriage_return, data = data.partition(b"\r")
            passed = before + carriage_return
            self._is_redrawing = bool(carriage_return)
        if data:
            *frames, self._open = (self._open + data).split(b"\r")
            self._frames.add(frames)
        return passed


class _RedrawnRows:
    """Follows the cursor from when it first goes up, until what it redraws has scrolled away.

    It knows rows and no columns: text at the start of a row replaces all of that row.
    """

    def __init__(self) -> None:
        self._rows: list[bytes] = []  # empty while no cursor is followed
        self._cursor = 0
        self._top = 0  # the first row of what is being redrawn
        self._has_grown = False  # by a row at the bottom, since the cursor last went up
        self._is_at_start = True  # of its row
        self._frames = _Frames()
        self._drawn_over: list[bytes] = []  # not yet added to the frames
        self._passed_whole_line = True

    def feed(self, data: bytes) -> bytes:
        if not self._rows and not (ESCAPE in data and _CURSOR_UP.search(data)):
            return self._pass(data)
        passed = []
        for index, piece in enumerate(_MOVEMENT.split(data)):
            if not piece:
                continue
            if not self._rows:
                if not _CURSOR_UP.match(piece):
                    passed.append(self._pass(piece))
                    continue
                passed.append(b"" if self._passed_whole_line else b"\n")
                self._rows = [b""]
            is_movement = index % 2 == 1
            if is_movement:
                self._move(piece)
            else:
                self._write(piece)
            if len(self._rows) > _SCREEN_ROWS or len(self._rows[self._cursor]) > _LONGEST_FRAME:
                passed.append(self._make_room())
        self._keep_frames()
        return b"".join(passed)

    def flush(self) -> bytes:
        if not self._rows:
            return b""
        self._keep_frames()
        rows = self._rows
        if self._cursor < len(rows) - 1:
            rows.append(b"")  # what follows does not continue the last row
        lines = [*rows[: self._top], *self._frames.lines(rows), *rows[self._top :]]
        self._rows = []
        self._cursor = 0
        self._frames = _Frames()
        return self._pass(b"\n".join(lines))

    def _pass(self, data: bytes) -> bytes:
        if data:
            self._passed_whole_line = data.endswith(b"\n")
        return data

    def _write(self, text: bytes) -> None:
        if self._is_at_start:
            if text.startswith(ESCAPE) and not without_escapes(text):  # such as the one that hides the cursor
                return
            self._erase_row()
            self._is_at_start = False
        self._rows[self._cursor] += without_escapes(text)

    def _move(self, movement: bytes) -> None:
        letter = movement[-1:]
        number = int(movement[2:-1] or 0)
        if letter in b"\nBE":
            self._go_down(max(number, 1))
        elif letter in b"AF":
            self._go_up(max(number, 1))
        elif letter in b"\rCG":
            self._is_at_start = letter == b"\r"
        else:
            if self._is_at_start or number == 2:
                self._erase_row()
            if letter == b"J":
                self._drawn_over += self._rows[self._cursor + 1 :]
                del self._rows[self._cursor + 1 :]
                self._top = min(self._top, self._cursor)

    def _go_down(self, count: int) -> None:
        self._cursor += min(count, _SCREEN_ROWS)
        while self._cursor >= len(self._rows):
            self._rows.append(b"")
            self._has_grown = True
        self._is_at_start = True

    def _go_up(self, count: int) -> None:
        already_passed = min(count - self._cursor, _SCREEN_ROWS - len(self._rows))
        self._rows[:0] = [b""] * already_passed
        self._cursor = max(self._cursor - count, 0)
        if self._has_grown or self._cursor < self._top:
            self._top = self._cursor
        self._has_grown = False
        self._is_at_start = True

    def _erase_row(self) -> None:
        self._drawn_over.append(self._rows[self._cursor])
        self._rows[self._cursor] = b""

    def _make_room(self) -> bytes:
        """Return the rows that have scrolled away, or all of them if no more can be redrawn."""
        surplus = len(self._rows) - _SCREEN_ROWS
        if not 0 < surplus <= self._top:
            return self.flush()
        scrolled = self._rows[:surplus]
        del self._rows[:surplus]
        self._cursor -= surplus
        self._top -= surplus
        return b"\n".join(scrolled) + b"\n"

    def _keep_frames(self) -> None:
        self._frames.add(self._drawn_over)
        self._drawn_over = []


class _Backspaces:
    """Lets what follows a backspace replace what came before it, as a terminal does."""

    def __init__(self) -> None:
        self._open_line = b""

    def feed(self, data: bytes) -> bytes:
        data = self._open_line + data
        end = data.rfind(b"\n") + 1
        self._open_line = data[end:]
        if len(self._open_line) > _LONGEST_FRAME:
            # What follows the last backspace may end in half a character.
            before, backspace, after = self._open_line.rpartition(b"\b")
            self._open_line = _typed_over(before + backspace) + after
        passed = _typed_over(data[:end])
        if len(self._open_line) > _LONGEST_FRAME:
            passed += self.flush()
        return passed

    def flush(self) -> bytes:
        line = _typed_over(self._open_line)
        self._open_line = b""
        return line


def _typed_over(data: bytes) -> bytes:
    if b"\b" not in data:
        return data
    return b"".join(_line_typed_over(line) if b"\b" in line else line for line in data.splitlines(keepends=True))


def _line_typed_over(line: bytes) -> bytes:
    """The line as it would look. If the cursor is not at its end, backspaces follow to put it back."""
    text = line.rstrip(b"\r\n")
    cells: list[str] = []
    cursor = 0
    for index, piece in enumerate(_BACKSPACES_OR_ERASE.split(text.decode(errors="surrogateescape"))):
        is_text = index % 2 == 0
        if is_text:
            if "\x1b" in piece:
                piece = without_escapes(piece.encode(errors="surrogateescape")).decode(errors="surrogateescape")
            cells[cursor : cursor + len(piece)] = piece
            cursor += len(piece)
        elif piece.endswith("K"):
            del cells[cursor:]
        else:
            cursor = max(cursor - len(piece), 0)
    return "".join(cells).encode(errors="surrogateescape") + b"\b" * (len(cells) - cursor) + line[len(text) :]
