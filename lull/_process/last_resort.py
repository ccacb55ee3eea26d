"""Kills Lull some seconds after a SIGTERM that it could not act on, because native code never returned to Python.

Python's own signal handlers wait for that return. `faulthandler`'s is written in C and does not, so it is made to
write to a small process, which then starts a clock. That process ends when Lull does.
"""

import faulthandler
import os
import signal
import subprocess
import sys
from contextlib import suppress
from functools import cache

SECONDS = 9  # longer than `stop_deadline` and the launcher wait, as those end Lull more gently

_WAIT_IN_SHELL = 'unset TMOUT; read -r line && exec "$@"'
_KILL_UNLESS_GONE = """
import os, signal, sys
lull, seconds = map(int, sys.argv[1:])
signal.signal(signal.SIGALRM, lambda *_: os.getppid() == lull and os.kill(lull, signal.SIGKILL))
signal.alarm(seconds)
sys.stdin.buffer.read()
"""


def install() -> None:
    """Call this after Python's handler for SIGTERM is set, which goes on being called."""
    with suppress(OSError):  # Lull can do without
        alarm_line = _clock().stdin
        assert alarm_line is not None
        faulthandler.unregister(signal.SIGTERM)  # or a second call would not take its place back from Python's
        faulthandler.register(signal.SIGTERM, alarm_line, all_threads=False, chain=True)


@cache
def _clock() -> "subprocess.Popen[bytes]":
    kill = [sys.executable, "-I", "-S", "-c", _KILL_UNLESS_GONE, str(os.getpid()), str(SECONDS)]
    return subprocess.Popen(
        ["/bin/sh", "-c", _WAIT_IN_SHELL, "lull-last-resort", *kill],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,
    )
