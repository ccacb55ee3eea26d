"""Takes the terminal for the app alone, and gives it back as it was."""

import fcntl
import os
import select
import sys
import termios
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from lull_runtime.errors import SetupError

# In order: the title, the alternate screen, no cursor, no wrapping, focus reports, clicks and drags, marked pastes,
# and modified keys in xterm's way and kitty's. Kitty's higher levels would turn an IME's text into key codes.
_ENTER = "\x1b[22;0t\x1b[?1049h\x1b[?25l\x1b[?7l\x1b[?1004h\x1b[?1002h\x1b[?1006h\x1b[?2004h\x1b[>4;2m\x1b[>1u"
_LEAVE = "\x1b[<u\x1b[>4;0m\x1b[?2004l\x1b[?1006l\x1b[?1002l\x1b[?1004l\x1b[?7h\x1b[0m\x1b[?1049l\x1b[?25h\x1b[23;0t"
_STRAY_BYTES = 2_000


class Tty:
    """While it is open, only `write` reaches the screen: file descriptors 1 and 2 lead to `on_stray`."""

    def __init__(self) -> None:
        if not (os.isatty(0) and os.isatty(1)):
            raise SetupError("the app needs a terminal; to run without one, use: lull -p PROMPT")
        self.active = False
        self.on_stray: Callable[[], None] = lambda: None  # called from another thread
        self._stray = b""
        self._stray_lock = threading.Lock()
        self._streams = sys.stdout, sys.stderr
        self._mode = termios.tcgetattr(0)
        self._flush()
        self.output, self._errors = os.dup(1), os.dup(2)
        self._divert()
        self._set_raw()
        # What was typed until now passed the line discipline, which turned Enter into a line feed.
        self.typed_ahead = os.read(0, 1 << 16).replace(b"\n", b"\r") if select.select([0], [], [], 0)[0] else b""
        self.enter()

    def enter(self) -> None:
        with suppress(termios.error):
            self._set_raw()
        if not self.active:
            self.active = True
            self.write(_ENTER)

    def leave(self) -> None:
        if self.active:
            self.write(_LEAVE)
            self.active = False
            with suppress(termios.error):  # the terminal may be gone
                termios.tcsetattr(0, termios.TCSANOW, self._mode)

    def write(self, text: str) -> None:
        data = memoryview(text.encode("utf-8", "replace"))
        while data and self.active:
            try:
                data = data[os.write(self.output, data) :]
            except BlockingIOError:  # a child left the terminal non-blocking
                select.select([], [self.output], [])
            except OSError:
                return  # hung up; the reader notices and ends the app

    def size(self) -> tuple[int, int]:
        try:
            columns, lines = os.get_terminal_size(self.output)
        except OSError:
            columns = lines = 0
        return columns or 80, lines or 24

    def take_stray(self) -> str:
        """The end of what was written to descriptors 1 and 2 since the last call."""
        with self._stray_lock:
            stray, self._stray = self._stray, b""
        return stray.decode("utf-8", "replace")

    def close(self) -> None:
        self.leave()
        self.on_stray = lambda: None
        sys.stdout, sys.stderr = self._streams
        self._flush()
        for saved, descriptor in (self.output, 1), (self._errors, 2):
            os.dup2(saved, descriptor)
            os.close(saved)

    def _set_raw(self) -> None:
        mode: list[Any] = [*self._mode[:6], list(self._mode[6])]
        mode[0] &= ~(termios.IXON | termios.IXOFF | termios.ICRNL | termios.INLCR | termios.IGNCR)
        mode[3] &= ~(termios.ECHO | termios.ICANON | termios.IEXTEN | termios.ISIG)
        mode[6][termios.VMIN], mode[6][termios.VTIME] = 1, 0
        termios.tcsetattr(0, termios.TCSANOW, mode)

    def _flush(self) -> None:
        for stream in self._streams:
            with suppress(OSError, ValueError):
                stream.flush()

    def _divert(self) -> None:
        reader, writer = os.pipe()
        if resize := getattr(fcntl, "F_SETPIPE_SZ", None):
            with suppress(OSError):  # C code that holds the GIL while it writes cannot be drained meanwhile
                fcntl.fcntl(writer, resize, 1 << 20)
        os.dup2(writer, 1)
        os.dup2(writer, 2)
        os.close(writer)
        threading.Thread(target=self._drain, args=(reader,), name="stray output", daemon=True).start()

    def _drain(self, reader: int) -> None:
        while data := os.read(reader, 1 << 16):
            with self._stray_lock:
                first, self._stray = not self._stray, (self._stray + data)[-_STRAY_BYTES:]
            if first:
                self.on_stray()
        os.close(reader)
