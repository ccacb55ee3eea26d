"""A program in a real pseudo-terminal, and the screen that it draws."""

import fcntl
import os
import re
import select
import struct
import subprocess
import sys
import termios
import time
from pathlib import Path

import pyte

from support.outside import is_running

# pyte knows no private keyboard or title-stack sequences, and would print their ends.
_UNKNOWN_TO_PYTE = re.compile(rb"\x1b\[(?:[<>][\d;]*[mu]|\?\d+\$p|2[23];0t)")
_UNFINISHED_SEQUENCE = re.compile(rb"\x1b(?:\[[0-?]*\$?)?\Z")
_MODES = (b"?1049", b"?1002", b"?1006", b"?1004", b"?2004")


class Terminal:
    def __init__(self, argv, cwd, env=None, size=(80, 24), typed_ahead=""):
        self.fd, self._child = os.openpty()
        self.screen = pyte.Screen(*size)
        self._stream = pyte.ByteStream(self.screen)
        self.output = b""
        self._unfinished = b""  # the start of a sequence that a read has cut in two
        self.resize(*size)
        self._mode = termios.tcgetattr(self._child)
        self.send(typed_ahead)
        path = f"{os.environ['PATH']}{os.pathsep}{Path(sys.executable).parent}"  # it has `lull`, as a user's does
        own = {"TERM": "xterm-256color", "DISPLAY": "", "WAYLAND_DISPLAY": "", "PATH": path}
        self.process = subprocess.Popen(
            argv,
            cwd=cwd,
            env={**os.environ, **own, **(env or {})},
            stdin=self._child,
            stdout=self._child,
            stderr=self._child,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display)

    @property
    def session_pid(self):
        """The process that runs the session. `process` is only its launcher."""
        pid = self.process.pid
        return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())

    @property
    def restored(self):
        """Whether every mode that was switched on is off again."""
        output = self.output
        return (
            all(output.rfind(mode + b"l") > output.rfind(mode + b"h") >= 0 for mode in _MODES)
            and all(output.rfind(mode + b"h") > output.rfind(mode + b"l") for mode in (b"?25", b"?7"))
            and output.count(b"\x1b[>5u") == output.count(b"\x1b[<u")
            and termios.tcgetattr(self.fd) == self._mode
        )

    def send(self, text):
        data = text.encode()
        while data:
            data = data[os.write(self.fd, data[:1024]) :]
            self._read(0)

    def paste(self, text):
        self.send(f"\x1b[200~{text}\x1b[201~")

    def resize(self, columns, lines):
        self.screen.resize(lines, columns)
        fcntl.ioctl(self.fd, termios.TIOCSWINSZ, struct.pack("HHHH", lines, columns, 0, 0))

    def until(self, wanted):
        """Wait for a text on the screen, or for a condition."""
        deadline = time.monotonic() + 40
        while not (wanted in self.text if isinstance(wanted, str) else wanted()):
            assert time.monotonic() < deadline, f"never saw {wanted!r}:\n{self.text}"
            self._read(0.02)
            while time.monotonic() < deadline and self._read(0):  # a frame is longer than one read
                pass

    def exit_status(self):
        self.until(lambda: self.process.poll() is not None)
        while self._read(0):
            pass
        return self.process.returncode

    def kill(self):
        """Kill the launcher, and wait until the session's process has followed it. The launcher is not reaped."""
        session_pid = self.session_pid
        self.process.kill()
        self.until(lambda: not is_running(session_pid) and not is_running(self.process.pid))

    def hang_up(self):
        os.close(self.fd)
        self.fd = None

    def close(self):
        self.process.kill()
        os.close(self._child)
        if self.fd is not None:
            self.hang_up()
        self.process.wait()

    def _read(self, timeout):
        if not select.select([self.fd], [], [], timeout)[0]:
            return False
        try:
            data = os.read(self.fd, 1 << 16)
        except OSError:
            return False
        self.output += data
        unread = self._unfinished + data
        unfinished = _UNFINISHED_SEQUENCE.search(unread)
        self._unfinished = unfinished[0] if unfinished else b""
        self._stream.feed(_UNKNOWN_TO_PYTE.sub(b"", unread.removesuffix(self._unfinished)))
        return bool(data)
