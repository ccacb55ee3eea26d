"""The escape sequences that switch a terminal to the app's screen and back, and a way to undo them from outside."""

import os
import termios
from contextlib import suppress

ENTER = (
    "\x1b[22;0t"  # save the title
    "\x1b[?1049h"  # the alternate screen
    "\x1b[?25l"  # no cursor
    "\x1b[?7l"  # no wrapping
    "\x1b[?1004h"  # focus reports
    "\x1b[?1002h\x1b[?1006h"  # clicks and drags
    "\x1b[?2004h"  # marked pastes
    "\x1b[>4;2m"  # modified keys in xterm's way
    "\x1b[>5u"  # and in kitty's, with the key of the base layout; its other levels would garble an IME's text
)
LEAVE = "\x1b[<u\x1b[>4;0m\x1b[?2004l\x1b[?1006l\x1b[?1002l\x1b[?1004l\x1b[?7h\x1b[0m\x1b[?1049l\x1b[?25h\x1b[23;0t"

_STDOUT = 1


class SavedTerminal:
    """The terminal's mode before it is lent to a session's process, which may be killed while it has it."""

    def __init__(self) -> None:
        self._mode = termios.tcgetattr(_STDOUT) if os.isatty(_STDOUT) else None

    def restore_if_changed(self) -> None:
        """Bring back the shell's screen and mode, unless the app has done so itself."""
        with suppress(OSError, termios.error):  # the terminal may be gone
            if self._mode and termios.tcgetattr(_STDOUT) != self._mode:
                os.write(_STDOUT, LEAVE.encode())
                termios.tcsetattr(_STDOUT, termios.TCSANOW, self._mode)
