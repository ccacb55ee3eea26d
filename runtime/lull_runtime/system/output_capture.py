"""Turns the bytes that a command prints into plain text, in constant memory however much it prints."""

import asyncio
import codecs
import re
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from lull_runtime import limits
from lull_runtime.system import units
from lull_runtime.system.escapes import split_unfinished, without_escapes
from lull_runtime.system.long_output import OutputFile, fits, tail
from lull_runtime.system.redraws import LONE_RETURN, Redraws

_KEPT_BYTES = 256 * 1024  # of the end; any more output than this is saved as it comes
_SAVED_AT_ONCE = 32 * 1024  # at least
_LONGEST_WORD = 1024 * 1024
_COUNTED_CHARS = 4 * 1024 * 1024  # counting the lines of a flood would slow the command
_OVERLAP = 8192  # characters that are redacted again with what follows them
# Output is a flood once thinning it has taken this much CPU time, and this share of the command's time besides.
_THINNING_SECONDS = 0.2
_THINNING_SHARE = 0.2
_LIVE_BYTES = 16_000
_LIVE_SECONDS = 0.05
_LIVE_PATIENCE = 6  # ticks for which an unfinished line is held back

_RETURNS = re.compile(rb"\r\r*\n?")
_CONTROLS = bytes({*range(32), 127} - set(b"\t\n"))
_HIGH_CONTROL = re.compile("[\x80-\x9f]")
_HIGH_CONTROL_BYTES = re.compile(rb"\xc2[\x80-\x9f]")


class OutputDecoder:
    """Decodes UTF-8 and drops what was meant for a terminal, wherever the reads split it.

    The result is for the model; `safe_text` still stands between it and the screen. Each pass is kept for the
    blocks that need it, since looking for a byte is many times faster.
    """

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = b""

    def feed(self, data: bytes, *, last: bool = False) -> str:
        """Return the text of the next block. An unfinished sequence at its end waits for the one after."""
        data = self._held + data
        self._held = b""
        if not last:
            data, self._held = split_unfinished(data)
        data = without_escapes(_with_line_feeds(data))
        if any(control in data for control in _CONTROLS):
            data = data.translate(None, _CONTROLS)
        has_high_controls = self._may_have_high_controls(data)
        text = self._decoder.decode(data, last)
        if has_high_controls:
            return _HIGH_CONTROL.sub("", text)
        return text

    def _may_have_high_controls(self, data: bytes) -> bool:
        undecoded, _ = self._decoder.getstate()
        if undecoded == b"\xc2":
            return True
        return b"\xc2" in data and _HIGH_CONTROL_BYTES.search(data) is not None


def _with_line_feeds(data: bytes) -> bytes:
    """Turn lone carriage returns into line ends. `Redraws` has thinned out a progress bar's frames before."""
    if b"\r" in data and LONE_RETURN.search(data):
        return _RETURNS.sub(b"\n", data)
    return data


class _Taken(NamedTuple):
    """The bytes that were kept of a stream."""

    data: bytes
    dropped: bool  # other bytes came before these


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

    def take(self) -> _Taken:
        """Remove and return at most `size` bytes. If some were dropped, these start at a line where they can."""
        data = b"".join(self._chunks)
        dropped = self._dropped or self._held > self._size
        self._chunks.clear()
        self._held = 0
        self._dropped = False
        if dropped:
            data = data[-self._size :]
            data = data[data.find(b"\n", 0, self._size // 2) + 1 :]
        return _Taken(data, dropped)


class Capture:
    """Keeps the end of the output for the model and, once there is too much, all of it in a file."""

    def __init__(self, output_dir: Path, redact: Callable[[str], str]) -> None:
        self._output_dir = output_dir
        self._redact = redact
        self._recent = _Recent(_KEPT_BYTES)
        self._total = 0
        self._redraws: Redraws | None = Redraws()  # None in a flood, where thinning would only keep us busy
        self._began = time.monotonic()
        self._thinning_seconds = 0.0
        self._unsaved: list[bytes] = []
        self._unsaved_bytes = 0
        self._copy: _SavedCopy | None = None

    def feed(self, data: bytes) -> None:
        """Take the next block of output."""
        self._total += len(data)
        if self._redraws and self._is_flood():
            self._stop_thinning()
        if self._redraws:
            before = time.thread_time()
            data = self._redraws.feed(data)
            self._thinning_seconds += time.thread_time() - before
        self._keep(data)

    def finish(self) -> tuple[str, Path | None]:
        """Return the text for the model, and the file with all of the output if that was too long."""
        self._stop_thinning()
        text = OutputDecoder().feed(self._recent.take().data, last=True)
        if self._copy is None and fits(text):
            return text, None
        file = self._save(last=True)
        text = tail(self._redact(text))  # before the cut, which could leave half a secret
        file.close(text)
        place = ""
        if self._copy and self._copy.line_feeds is not None and not file.full:
            first_line = self._copy.line_feeds - text.count("\n") + 1
            place = f", from line {first_line:,}"
        return f"[This is the end of {units.size(self._total)} of output{place}. {file.note()}]\n{text}", file.path

    def close(self) -> None:
        """Close the file, if there is one."""
        if self._copy:
            self._copy.file.close()

    def _is_flood(self) -> bool:
        allowed = _THINNING_SECONDS + _THINNING_SHARE * (time.monotonic() - self._began)
        return self._total > limits.SPILL_BYTES or self._thinning_seconds > allowed

    def _stop_thinning(self) -> None:
        if self._redraws:
            self._keep(self._redraws.flush())
            self._redraws = None

    def _keep(self, data: bytes) -> None:
        if not data:
            return
        self._recent.add(data)
        if self._copy and self._copy.file.full:
            return
        self._unsaved.append(data)
        self._unsaved_bytes += len(data)
        if self._unsaved_bytes > (_SAVED_AT_ONCE if self._copy else _KEPT_BYTES):
            file = self._save()
            # Counted before decoding, so that endless control codes cannot keep us busy either.
            if self._total > limits.SPILL_BYTES:
                file.full = True

    def _save(self, *, last: bool = False) -> OutputFile:
        if self._copy is None:
            self._copy = _SavedCopy(OutputFile(self._output_dir), self._redact)
        self._copy.write(b"".join(self._unsaved), last=last)
        self._unsaved.clear()
        self._unsaved_bytes = 0
        return self._copy.file


class _SavedCopy:
    """Writes output to a file, cleaned and redacted.

    A redactor must see each secret whole, so it gets text that ends with a line, or failing that with a word.
    As a private key spans lines, it gets the last lines again with the next ones.
    """

    def __init__(self, file: OutputFile, redact: Callable[[str], str]) -> None:
        self.file = file
        self.line_feeds: int | None = 0  # in the file; None once it is too long to count them
        self._length = 0
        self._redact = redact
        self._decoder = OutputDecoder()
        self._unwritten: list[str] = []

    def write(self, data: bytes, *, last: bool) -> None:
        text = self._decoder.feed(data, last=last)
        end = len(text) if last else text.rfind("\n") + 1
        if end or last:
            lines = self._redact("".join([*self._unwritten, text[:end]]))
            written = len(lines) if last else lines.find("\n", -_OVERLAP) + 1
            self._save(lines[:written])
            self._unwritten = [lines[written:]]
        self._unwritten.append(text[end:])
        if sum(map(len, self._unwritten)) > _LONGEST_WORD:
            self._write_part_of_line()

    def _write_part_of_line(self) -> None:
        text = "".join(self._unwritten)
        end = text.rfind(" ") + 1
        if len(text) - end > _LONGEST_WORD:
            text = self._redact(text)
            self._save(text[:-_OVERLAP])
            self._unwritten = [text[-_OVERLAP:]]
        else:
            self._save(self._redact(text[:end]))
            self._unwritten = [text[end:]]

    def _save(self, text: str) -> None:
        self._length += len(text)
        if self._length > _COUNTED_CHARS:
            self.line_feeds = None
        if self.line_feeds is not None:
            self.line_feeds += text.count("\n")
        self.file.write(text)


class LiveOutput:
    """Passes output on while the command runs: a few times a second, and only the latest of a flood."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show
        self._recent = _Recent(_LIVE_BYTES)
        self._decoder = OutputDecoder()
        self._open_line = ""
        self._ticks_waited = 0
        self._timer: asyncio.TimerHandle | None = None

    def feed(self, data: bytes) -> None:
        """Take the next block of output."""
        self._recent.add(data)
        self._schedule()

    def close(self) -> None:
        """Show what is left."""
        if self._timer:
            self._timer.cancel()
        self._flush(last=True)

    def _schedule(self) -> None:
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_LIVE_SECONDS, self._flush)

    def _flush(self, last: bool = False) -> None:
        self._timer = None
        taken = self._recent.take()
        if taken.dropped:
            self._decoder = OutputDecoder()
            self._open_line = "…\n"
        redraws = Redraws()
        data = redraws.feed(taken.data) + redraws.flush()
        text = self._open_line + self._decoder.feed(data, last=last)
        self._ticks_waited = 0 if "\n" in text else self._ticks_waited + 1
        end = text.rfind("\n") + 1
        if last or self._ticks_waited > _LIVE_PATIENCE or len(text) - end > _LIVE_BYTES // 2:
            end = len(text)
            self._ticks_waited = 0
        self._open_line = text[end:]
        if self._open_line:
            self._schedule()
        if end:
            self._show(text[:end])
