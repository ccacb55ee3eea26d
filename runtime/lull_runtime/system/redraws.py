"""Thins out the frames of a line that a command redraws, as a progress bar does with carriage returns."""

import re
import string

_KEPT_WHOLE = 8  # a line with no more frames than this loses none
_KEPT_KINDS = 20
_LONGEST_FRAME = 4096
_TO_FIRST_COLUMN = re.compile(rb"\x1b\[[01]?G")
_NOT_LETTERS = bytes(set(range(256)) - set(string.ascii_letters.encode()))


class Redraws:
    """Of frames that differ only in numbers and signs it keeps the last, so a warning among them stays."""

    def __init__(self) -> None:
        self._is_redrawing = False  # whether the line has had a carriage return
        self._open = b""  # the frame that is being drawn
        self._count = 0
        self._first: list[bytes] = []
        self._by_kind: dict[bytes, bytes] = {}  # by their letters, the latest last

    def feed(self, data: bytes) -> bytes:
        """Return the block without the frames of a line that has not ended yet. `flush` gives those."""
        if b"\x1b[" in data and b"G" in data:
            data = _TO_FIRST_COLUMN.sub(b"\r", data)
        if not self._is_redrawing and (b"\r" not in data or data.count(b"\r") == data.count(b"\r\n")):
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
        """Return what was held back."""
        if not self._is_redrawing:
            return b""
        # Without a frame under way, the last thing drawn was a carriage return.
        ending = b"\r" if self._count and not self._open else b""
        self._add([self._open])
        self._open = b""
        self._is_redrawing = False
        return self._take_line() + ending

    def _feed_part_of_line(self, data: bytes) -> bytes:
        """Return what comes up to the line's first carriage return, and hold the frames after it."""
        passed = b""
        if not self._is_redrawing:
            before, carriage_return, data = data.partition(b"\r")
            passed = before + carriage_return
            self._is_redrawing = bool(carriage_return)
        if data:
            *frames, self._open = (self._open + data).split(b"\r")
            self._add(frames)
        return passed

    def _add(self, frames: list[bytes]) -> None:
        frames = [frame for frame in frames if frame]
        self._count += len(frames)
        self._first += frames[: _KEPT_WHOLE - len(self._first)]
        for frame in frames:
            kind = frame.translate(None, _NOT_LETTERS)
            self._by_kind.pop(kind, None)
            self._by_kind[kind] = frame
        for kind in list(self._by_kind)[:-_KEPT_KINDS]:
            del self._by_kind[kind]

    def _take_line(self) -> bytes:
        kept = self._first if self._count <= _KEPT_WHOLE else list(self._by_kind.values())
        if len(kept) < self._count:
            kept = [f"[{self._count - len(kept):,} lines that were drawn over are left out]".encode(), *kept]
        self._count = 0
        self._first = []
        self._by_kind = {}
        return b"\n".join(kept)
