"""Turns the bytes that a command prints into clean text, in constant memory however much it prints."""

import asyncio
import codecs
import re
from collections import deque
from collections.abc import Callable
from pathlib import Path

from lull_runtime import limits
from lull_runtime.system.long_output import Spill, fits, size_text, tail
from lull_runtime.tools.types import Workspace

_BLOCK = 256 * 1024
_LONGEST_WORD = 4 * _BLOCK
_OVERLAP = 8192
_LIVE_BYTES = 16_000
_LIVE_SECONDS = 0.05
_LIVE_PATIENCE = 6  # ticks for which an unfinished line is held back

_ESCAPE = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\r\n]{0,4000}(?:\x07|\x1b\\)|[ -/]*[0-~])")
_COLOUR = re.compile(rb"\x1b\[[0-9;]*[mK]")
_UNFINISHED = re.compile(rb"(?:\x1b(?:\[[0-?]*[ -/]*|[\]PX^_][^\x07\x1b\r\n]*\x1b?|[ -/]*)|\r+)\Z")
_RETURNS = re.compile(rb"\r\r*\n?")
_CONTROLS = bytes({*range(32), 127} - {9, 10})
_HIGH_CONTROL = re.compile("[\x80-\x9f]")
_HIGH_CONTROL_BYTES = re.compile(rb"\xc2[\x80-\x9f]")


class Cleaner:
    """Decodes UTF-8 and drops escape sequences and control characters, wherever the reads split them.

    Each regular expression is kept for the blocks that need it, since plain byte operations are many times faster.
    """

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = b""

    def feed(self, data: bytes, *, last: bool = False) -> str:
        data, self._held = self._held + data, b""
        if b"\x1b" in data or b"\r" in data:
            if not last and (unfinished := _UNFINISHED.search(data, max(0, len(data) - 4100))):
                data, self._held = data[: unfinished.start()], unfinished[0]
            data = _without_escapes(_line_feeds(data))
        data = data.translate(None, _CONTROLS)
        suspect = self._decoder.getstate()[0] == b"\xc2" or (b"\xc2" in data and _HIGH_CONTROL_BYTES.search(data))
        text = self._decoder.decode(data, last)
        return _HIGH_CONTROL.sub("", text) if suspect else text


def _line_feeds(data: bytes) -> bytes:
    """A progress bar's carriage returns become lines, so that nothing it drew over is lost."""
    if b"\r" not in data:
        return data
    return _RETURNS.sub(b"\n", data) if b"\r\r" in data else data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _without_escapes(data: bytes) -> bytes:
    for _ in range(6):  # most output repeats a few colour codes
        if not (colour := _COLOUR.match(data, max(0, data.find(b"\x1b")))):
            break
        data = data.replace(colour[0], b"")
    return _ESCAPE.sub(b"", data) if b"\x1b" in data else data


class _Recent:
    """The last chunks of a stream: at least `size` bytes of it."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._chunks: deque[bytes] = deque()
        self._held = 0
        self._dropped = False

    def add(self, data: bytes) -> None:
        self._chunks.append(data)
        self._held += len(data)
        while self._held - len(self._chunks[0]) >= self._size:
            self._held -= len(self._chunks.popleft())
            self._dropped = True

    def take(self) -> tuple[bytes, bool]:
        """At most `size` bytes, and whether any came before them. If so, they start at a line where they can."""
        data, dropped = b"".join(self._chunks), self._dropped or self._held > self._size
        self._chunks.clear()
        self._held, self._dropped = 0, False
        if dropped:
            data = data[-self._size :]
            data = data[data.find(b"\n", 0, self._size // 2) + 1 :]
        return data, dropped


class Capture:
    """Keeps the end of the output for the model and, once there is too much, all of it in a file."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._recent = _Recent(_BLOCK)
        self._total = 0
        self._cleaner = Cleaner()
        self._unsaved = bytearray()
        self._open_line = ""
        self._spill: Spill | None = None

    def feed(self, data: bytes) -> None:
        self._total += len(data)
        self._recent.add(data)
        if not (self._spill and self._spill.full):
            self._unsaved += data
            if len(self._unsaved) > _BLOCK:
                # Counted before cleaning, so that endless control codes cannot keep us busy either.
                self._save().full |= self._total > limits.SPILL_BYTES

    def finish(self) -> tuple[str, Path | None]:
        data, _ = self._recent.take()
        text = Cleaner().feed(data, last=True)
        if self._spill is None and fits(text):
            return text, None
        spill = self._save(last=True)
        text = tail(self._workspace.redact(text))  # before the cut, which could leave half a secret
        spill.close(text)
        return f"[This is the end of {size_text(self._total)} of output. {spill.note()}]\n{text}", spill.path

    def close(self) -> None:
        if self._spill:
            self._spill.close()

    def _save(self, *, last: bool = False) -> Spill:
        spill = self._spill = self._spill or Spill(self._workspace.output_dir)
        text = self._open_line + self._cleaner.feed(bytes(self._unsaved), last=last)
        self._unsaved.clear()
        # A redactor must see each secret whole, so a block ends with a line, or failing that with a word.
        end = len(text) if last else text.rfind("\n") + 1
        if len(text) - end > _LONGEST_WORD:
            end = max(end, text.rfind(" ") + 1)
        if len(text) - end > _LONGEST_WORD:
            text = self._workspace.redact(text)
            block, self._open_line = text[:-_OVERLAP], text[-_OVERLAP:]
        else:
            block, self._open_line = self._workspace.redact(text[:end]) if end else "", text[end:]
        spill.write(block)
        return spill


class Live:
    """Passes output on while the command runs: a few times a second, and only the latest of a flood."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show
        self._recent = _Recent(_LIVE_BYTES)
        self._cleaner = Cleaner()
        self._open_line = ""
        self._waited = 0
        self._timer: asyncio.TimerHandle | None = None

    def feed(self, data: bytes) -> None:
        self._recent.add(data)
        self._schedule()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._flush(last=True)

    def _schedule(self) -> None:
        self._timer = self._timer or asyncio.get_running_loop().call_later(_LIVE_SECONDS, self._flush)

    def _flush(self, last: bool = False) -> None:
        self._timer = None
        data, dropped = self._recent.take()
        if dropped:
            self._cleaner, self._open_line = Cleaner(), "…\n"
        text = self._open_line + self._cleaner.feed(data, last=last)
        self._waited = 0 if "\n" in text else self._waited + 1
        end = text.rfind("\n") + 1
        if last or self._waited > _LIVE_PATIENCE or len(text) - end > _LIVE_BYTES // 2:
            end, self._waited = len(text), 0
        self._open_line = text[end:]
        if self._open_line:
            self._schedule()
        if end:
            self._show(text[:end])
