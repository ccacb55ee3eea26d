"""Takes the terminal for the app alone, and gives it back as it was."""

import copy
import fcntl
import os
import select
import sys
import termios
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from lull_runtime.errors import SetupError
from lull_tui.terminal.modes import ENTER, LEAVE

_STDIN = 0
_STDOUT = 1
_STDERR = 2
_READ_BYTES = 1 << 16
_STRAY_BYTES_KEPT = 2_000
_STALL_SECONDS = 10.0
# Places in the list that `termios.tcgetattr` returns.
_INPUT_FLAGS = 0
_LOCAL_FLAGS = 3
_CONTROL_CHARACTERS = 6


class Tty:
    """The process's terminal, in raw mode.

    Until it is closed, only `write` reaches the screen. Whatever else is written to the standard output or error is
    "stray output", and is collected. The terminal can be given up, and another taken: the descriptors stay the same.
    """

    def __init__(self, *, connected: bool = True) -> None:
        if connected and not (os.isatty(_STDIN) and os.isatty(_STDOUT)):
            raise SetupError("the app needs a terminal; to run without one, use: lull -p PROMPT")
        self.connected = connected  # whether there is a terminal at all
        self.active = False  # between `enter` and `leave`
        self.on_stray_output: Callable[[], None] = lambda: None  # called from another thread
        self.on_stall: Callable[[], None] | None = None  # called when a terminal takes no output for a long time
        self._last_size = (80, 24)
        self._is_open = True
        self._stray_output = b""
        self._stray_lock = threading.Lock()
        self._original_streams = (sys.stdout, sys.stderr)
        self._original_mode = termios.tcgetattr(_STDIN) if connected else []
        self._flush_streams()
        self.input = _STDIN
        self.output = os.dup(_STDOUT)
        self._original_stderr = os.dup(_STDERR)
        self._divert_stray_output()
        self.typed_ahead = b""
        if connected:
            self._set_raw_mode()
            self.typed_ahead = self._read_typed_ahead()
            self.enter()

    def connect(self, new_input: int, new_output: int) -> None:
        """Take another terminal, after `disconnect`. It stays as it is until `enter`."""
        self._original_mode = termios.tcgetattr(new_input)
        self._point_descriptors_at(new_input, new_output)
        self.connected = True

    def disconnect(self) -> None:
        """Leave the terminal, and keep no descriptor of it."""
        self.leave()
        self.connected = False
        nowhere = os.open(os.devnull, os.O_RDWR)
        self._point_descriptors_at(nowhere, nowhere)
        os.close(nowhere)

    @contextmanager
    def blocking(self) -> Iterator[None]:
        """Make writes to the terminal block for the time of the block, as other programs expect."""
        was_blocking = os.get_blocking(self.output)
        os.set_blocking(self.output, True)
        try:
            yield
        finally:
            if self._is_open and not was_blocking:
                os.set_blocking(self.output, False)

    def enter(self) -> None:
        """Switch to raw mode and the app's own screen."""
        with suppress(termios.error):
            self._set_raw_mode()
        if not self.active:
            self.active = True
            self.write(ENTER)

    def leave(self) -> None:
        """Switch back to the shell's screen and mode."""
        if self.active:
            self.write(LEAVE)
            self.active = False
            with suppress(termios.error):  # the terminal may be gone
                termios.tcsetattr(self.input, termios.TCSANOW, self._original_mode)

    def read(self) -> bytes | None:
        """Return the input that has arrived, which may be nothing, or `None` if the terminal has hung up."""
        try:
            return os.read(self.input, _READ_BYTES) or None
        except BlockingIOError:
            return b""
        except OSError:
            return None

    def write(self, text: str) -> None:
        """Write all of `text`. While the app does not have the terminal, it is dropped."""
        data = memoryview(text.encode("utf-8", "replace"))
        while data and self.active:
            try:
                written = os.write(self.output, data)
                data = data[written:]
            except BlockingIOError:  # a borrowed terminal is non-blocking, and a child may leave any so
                _, writable, _ = select.select([], [self.output], [], _STALL_SECONDS)
                if not writable and self.on_stall:
                    self.active = False
                    self.on_stall()
            except OSError:
                return  # hung up; the reader notices and ends the app

    def size(self) -> tuple[int, int]:
        """Return the columns and lines, or the last known ones (at first 80 by 24) if no terminal says."""
        with suppress(OSError):
            columns, lines = os.get_terminal_size(self.output)
            self._last_size = (columns or 80, lines or 24)
        return self._last_size

    def take_stray_output(self) -> str:
        """Return the end of the stray output since the last call."""
        with self._stray_lock:
            output = self._stray_output
            self._stray_output = b""
        return output.decode("utf-8", "replace")

    @contextmanager
    def undiverted(self) -> Iterator[None]:
        """Let the standard output and error reach the terminal for the time of the block."""
        self._flush_streams()
        pipe = os.dup(_STDOUT)
        streams = (sys.stdout, sys.stderr)  # Textual has put its own there
        self._reconnect_streams()
        try:
            yield
        finally:
            self._flush_streams()
            if self._is_open:
                sys.stdout, sys.stderr = streams
                os.dup2(pipe, _STDOUT)
                os.dup2(pipe, _STDERR)
            os.close(pipe)

    def close(self) -> None:
        """Leave, and connect the standard output and error to the terminal again."""
        self.leave()
        self.on_stray_output = lambda: None
        self._reconnect_streams()
        self._is_open = False
        os.close(self.output)
        os.close(self._original_stderr)

    def _reconnect_streams(self) -> None:
        sys.stdout, sys.stderr = self._original_streams
        self._flush_streams()
        os.dup2(self.output, _STDOUT)
        os.dup2(self._original_stderr, _STDERR)

    def _point_descriptors_at(self, new_input: int, new_output: int) -> None:
        os.dup2(new_input, self.input)
        os.dup2(new_output, self.output, inheritable=False)
        os.dup2(new_output, self._original_stderr, inheritable=False)

    def _set_raw_mode(self) -> None:
        mode = copy.deepcopy(self._original_mode)
        mode[_INPUT_FLAGS] &= ~(termios.IXON | termios.IXOFF | termios.ICRNL | termios.INLCR | termios.IGNCR)
        mode[_LOCAL_FLAGS] &= ~(termios.ECHO | termios.ICANON | termios.IEXTEN | termios.ISIG)
        mode[_CONTROL_CHARACTERS][termios.VMIN] = 1
        mode[_CONTROL_CHARACTERS][termios.VTIME] = 0
        termios.tcsetattr(self.input, termios.TCSANOW, mode)

    def _read_typed_ahead(self) -> bytes:
        readable, _, _ = select.select([self.input], [], [], 0)
        if not readable:
            return b""
        # What was typed until now passed the line discipline, which turned Enter into a line feed.
        return (self.read() or b"").replace(b"\n", b"\r")

    def _flush_streams(self) -> None:
        for stream in self._original_streams:
            with suppress(OSError, ValueError):
                stream.flush()

    def _divert_stray_output(self) -> None:
        reader, writer = os.pipe()
        if hasattr(fcntl, "F_SETPIPE_SZ"):
            with suppress(OSError):  # C code that holds the GIL while it writes cannot be drained meanwhile
                fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 1 << 20)
        os.dup2(writer, _STDOUT)
        os.dup2(writer, _STDERR)
        os.close(writer)
        threading.Thread(target=self._collect_stray_output, args=(reader,), name="stray output", daemon=True).start()

    def _collect_stray_output(self, reader: int) -> None:
        while data := os.read(reader, _READ_BYTES):
            with self._stray_lock:
                is_first = not self._stray_output
                self._stray_output = (self._stray_output + data)[-_STRAY_BYTES_KEPT:]
            if is_first:
                self.on_stray_output()
        os.close(reader)


def print_to_shell(text: str) -> None:
    """Leave text in the terminal, after its `Tty` is closed."""
    with suppress(OSError):  # after a hang-up there is nobody to tell
        os.set_blocking(_STDOUT, True)
        sys.stdout.flush()
        os.write(_STDOUT, text.encode("utf-8", "replace"))
