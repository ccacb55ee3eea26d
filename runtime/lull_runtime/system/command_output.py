"""Turns the bytes that a command prints into plain text, in constant memory however much it prints."""

import asyncio
import codecs
import re
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from lull_runtime import limits
from lull_runtime.immutable import immutable
from lull_runtime.system import units
from lull_runtime.system.long_output import OutputFile, fits, tail
from lull_runtime.system.redraws import Redraws

_BLOCK = 256 * 1024
_LONGEST_WORD = 4 * _BLOCK
_OVERLAP = 8192
_LIVE_BYTES = 16_000
_LIVE_SECONDS = 0.05
_LIVE_PATIENCE = 6  # ticks for which an unfinished line is held back
_LONGEST_ESCAPE = 4100
_COMMON_COLOURS = 6

_ESCAPE = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\r\n]{0,4000}(?:\x07|\x1b\\)|[ -/]*[0-~])")
_COLOUR = re.compile(rb"\x1b\[[0-9;]*[mK]")
_UNFINISHED = re.compile(rb"(?:\x1b(?:\[[0-?]*[ -/]*|[\]PX^_][^\x07\x1b\r\n]*\x1b?|[ -/]*)|\r+)\Z")
_RETURNS = re.compile(rb"\r\r*\n?")
_CONTROLS = bytes({*range(32), 127} - set(b"\t\n"))
_HIGH_CONTROL = re.compile("[\x80-\x9f]")
_HIGH_CONTROL_BYTES = re.compile(rb"\xc2[\x80-\x9f]")


@immutable
class CommandOutput:
    """What a command printed, and how it ended."""

    output: str  # stdout and stderr as clean text; if too long, a note and the end
    exit_code: int  # 128 + N after signal N, as shells have it; never 0 after a timeout
    signal: int | None = None
    timed_out: bool = False
    full_output_path: Path | None = None

    def with_note(self, note: str) -> "CommandOutput":
        """Return a copy whose output ends with the note, in brackets."""
        printed = self.output.rstrip("\n")
        if not printed:
            return replace(self, output=f"[{note}]")
        return replace(self, output=f"{printed}\n\n[{note}]")


class OutputDecoder:
    """Decodes UTF-8 and drops what was meant for a terminal, wherever the reads split it.

    The result is for the model; `safe_text` still stands between it and the screen. Each regular expression is kept
    for the blocks that need it, since plain byte operations are many times faster.
    """

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = b""

    def feed(self, data: bytes, *, last: bool = False) -> str:
        """Return the text of the next block. An unfinished sequence at its end waits for the one after."""
        data = self._held + data
        self._held = b""
        if b"\x1b" in data or b"\r" in data:
            if not last:
                data = self._hold_unfinished(data)
            data = _without_escapes(_with_line_feeds(data))
        data = data.translate(None, _CONTROLS)
        has_high_controls = self._may_have_high_controls(data)
        text = self._decoder.decode(data, last)
        if has_high_controls:
            return _HIGH_CONTROL.sub("", text)
        return text

    def _hold_unfinished(self, data: bytes) -> bytes:
        unfinished = _UNFINISHED.search(data, max(0, len(data) - _LONGEST_ESCAPE))
        if not unfinished:
            return data
        self._held = unfinished[0]
        return data[: unfinished.start()]

    def _may_have_high_controls(self, data: bytes) -> bool:
        undecoded, _ = self._decoder.getstate()
        if undecoded == b"\xc2":
            return True
        return b"\xc2" in data and _HIGH_CONTROL_BYTES.search(data) is not None


def _with_line_feeds(data: bytes) -> bytes:
    """Turn carriage returns into line ends. `Redraws` has thinned out a progress bar's frames before."""
    if b"\r" not in data:
        return data
    if b"\r\r" in data:
        return _RETURNS.sub(b"\n", data)
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _without_escapes(data: bytes) -> bytes:
    for _ in range(_COMMON_COLOURS):  # most output repeats a few colour codes
        colour = _COLOUR.match(data, max(0, data.find(b"\x1b")))
        if not colour:
            break
        data = data.replace(colour[0], b"")
    if b"\x1b" in data:
        return _ESCAPE.sub(b"", data)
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
        self._recent = _Recent(_BLOCK)
        self._total = 0
        self._redraws = Redraws()
        self._decoder = OutputDecoder()
        self._unsaved = bytearray()
        self._open_line = ""
        self._file: OutputFile | None = None

    def feed(self, data: bytes) -> None:
        """Take the next block of output."""
        self._total += len(data)
        if self._total > limits.SPILL_BYTES:  # in a flood, only the end is kept, and thinning would keep us busy
            self._keep(self._redraws.flush() + data)
        else:
            self._keep(self._redraws.feed(data))

    def _keep(self, data: bytes) -> None:
        self._recent.add(data)
        if self._file and self._file.full:
            return
        self._unsaved += data
        if len(self._unsaved) > _BLOCK:
            file = self._save()
            # Counted before decoding, so that endless control codes cannot keep us busy either.
            if self._total > limits.SPILL_BYTES:
                file.full = True

    def finish(self) -> tuple[str, Path | None]:
        """Return the text for the model, and the file with all of the output if that was too long."""
        self._keep(self._redraws.flush())
        text = OutputDecoder().feed(self._recent.take().data, last=True)
        if self._file is None and fits(text):
            return text, None
        file = self._save(last=True)
        text = tail(self._redact(text))  # before the cut, which could leave half a secret
        file.close(text)
        return f"[This is the end of {units.size(self._total)} of output. {file.note()}]\n{text}", file.path

    def close(self) -> None:
        """Close the file, if there is one."""
        if self._file:
            self._file.close()

    def _save(self, *, last: bool = False) -> OutputFile:
        if self._file is None:
            self._file = OutputFile(self._output_dir)
        text = self._open_line + self._decoder.feed(bytes(self._unsaved), last=last)
        self._unsaved.clear()
        # A redactor must see each secret whole, so a block ends with a line, or failing that with a word.
        end = len(text) if last else text.rfind("\n") + 1
        if len(text) - end > _LONGEST_WORD:
            end = max(end, text.rfind(" ") + 1)
        if len(text) - end > _LONGEST_WORD:
            text = self._redact(text)
            self._file.write(text[:-_OVERLAP])
            self._open_line = text[-_OVERLAP:]
        else:
            if end:
                self._file.write(self._redact(text[:end]))
            self._open_line = text[end:]
        return self._file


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
