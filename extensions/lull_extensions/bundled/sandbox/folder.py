"""The private folder of one sandbox, which holds its commands' /tmp."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from .backend import TMP, real


class SessionFolder:
    """A new folder that only the user can enter. A reload keeps it."""

    def __init__(self) -> None:
        # Not under TMPDIR, which may lie in the project or be too long for the name of a socket.
        self.path = real(tempfile.mkdtemp(prefix="lull-", dir=TMP))
        self.temp = self.path / "tmp"
        self.stand_ins = self.path / "stand-ins"
        self.shown: set[Path] = set()  # entries of the host's /tmp that commands see in theirs
        self.temp.mkdir()

    def close(self) -> None:
        """Remove it, unless commands left files in their /tmp. Those stay, as they would in the real one."""
        shutil.rmtree(self.stand_ins, ignore_errors=True)
        for entry in self.shown:
            with suppress(OSError):
                (self.temp / entry.name).unlink()  # the empty file that it was mounted on
        for parent, _, _ in os.walk(self.path, topdown=False):
            with suppress(OSError):
                os.rmdir(parent)
