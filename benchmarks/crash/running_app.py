"""One Lull process in a pseudo-terminal, and when each marked word first showed on its screen."""

import fcntl
import os
import re
import select
import signal
import struct
import subprocess
import termios
import time
from contextlib import suppress

_ESCAPE = re.compile(rb"\x1b\[[0-?]*[ -/]*[@-~]")
_WORD = re.compile(rb"\b(?:[pP]\d+[zZ]|w\d+n\d+z)")
_BLAME = b"Go on without witness?"  # asked after a kill that fell inside the extension's code
ESCAPE = "\x1b[27u"
PATIENCE = 60  # seconds


def _own_the_terminal():
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # under nohup it would be ignored
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


class LullProcess:
    """A running Lull, from its start to its end."""

    def __init__(self, argv, cwd, env):
        self._fd, child = os.openpty()
        fcntl.ioctl(self._fd, termios.TIOCSWINSZ, struct.pack("HHHH", 50, 120, 0, 0))
        self.shown = {}
        self.output = b""
        self.process = subprocess.Popen(
            argv,
            cwd=cwd,
            env=env,
            stdin=child,
            stdout=child,
            stderr=child,
            start_new_session=True,
            preexec_fn=_own_the_terminal,
        )
        os.close(child)

    @property
    def text(self):
        """All its output, without escape sequences."""
        return _ESCAPE.sub(b" ", self.output).decode(errors="replace")

    def send(self, keys):
        """Type `keys`."""
        with suppress(OSError):  # it has died, which its exit status tells
            os.write(self._fd, keys.encode())

    def watch(self, seconds):
        """Read its output for this long."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self._read(max(deadline - time.monotonic(), 0))

    def until(self, condition):
        """Read its output until `condition()` holds. Returns False if the process ended, or hung, first."""
        deadline = time.monotonic() + PATIENCE
        while not condition():
            if self.process.poll() is not None or time.monotonic() > deadline:
                return False
            self._read(0.01)
        return True

    def end(self, number):
        """Send it a signal, if any, and return whether it ended. What it had written by then counts as shown."""
        if number:
            self.process.send_signal(number)
        self.until(lambda: False)
        ended = self.process.poll() is not None
        self.process.kill()
        self.process.wait()
        deadline = time.monotonic() + 1  # a detached session may still be writing
        while self._read(0) and time.monotonic() < deadline:
            pass
        os.close(self._fd)
        return ended

    def drop_terminal(self):
        """Close the terminal, as a lost connection does, and return whether that ended it."""
        self._read(0)
        os.close(self._fd)
        try:
            self.process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
            return False
        return True

    def _read(self, timeout):
        try:
            data = os.read(self._fd, 1 << 16) if select.select([self._fd], [], [], timeout)[0] else b""
        except OSError:
            time.sleep(min(timeout, 0.002))
            return False
        # From a whole escape sequence on, as a word or a sequence may straddle two reads.
        start = max(self.output.rfind(b"\x1b"), 0)
        was_asked = _BLAME in self.output
        self.output += data
        if _BLAME in self.output and not was_asked:
            self.send(ESCAPE)  # no
        for word in _WORD.findall(_ESCAPE.sub(b" ", self.output[start:])):
            self.shown.setdefault(word.decode(), time.monotonic())
        return bool(data)
