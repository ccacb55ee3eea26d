"""Finds a folder for commands to start in, after the session's own has been renamed or removed."""

import fcntl
import os
import sys
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_PATH_BYTES = 1024


class StartFolder(NamedTuple):
    """Where a command starts, and what to say if that is not where it was meant to."""

    folder: Path
    note: str = ""


class WorkingFolder:
    """A folder that is held open, so that it can be followed to a new name."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None
        self._empty: Path | None = None
        with suppress(OSError):
            self._descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
            self._close_descriptor = weakref.finalize(self, os.close, self._descriptor)

    def find(self) -> StartFolder:
        """The folder under its old or its new name, or else an empty one."""
        if os.path.isdir(self._path):
            return StartFolder(self._path)
        renamed = self._new_name()
        if renamed:
            return StartFolder(renamed, f"The working folder {self._path} is now {renamed}, and the command ran there.")
        # Not its parent, where a command such as `rm -r *` would hit the neighbours.
        if self._empty is None or not os.path.isdir(self._empty):
            self._empty = Path(tempfile.mkdtemp(prefix="lull-"))
        note = f"The working folder {self._path} is gone, so the command ran in a temporary one. Make it again, or cd."
        return StartFolder(self._empty, note)

    def close(self) -> None:
        """Let go of the folder, and remove the temporary one unless a command has put something there."""
        if self._descriptor is not None:
            self._descriptor = None
            self._close_descriptor()
        if self._empty:
            with suppress(OSError):
                self._empty.rmdir()

    def _new_name(self) -> Path | None:
        if self._descriptor is None:
            return None
        with suppress(OSError):
            if sys.platform == "darwin":
                name = os.fsdecode(fcntl.fcntl(self._descriptor, fcntl.F_GETPATH, bytes(_PATH_BYTES)).rstrip(b"\0"))
            else:
                name = os.readlink(f"/proc/self/fd/{self._descriptor}")
            if os.path.samestat(os.stat(name), os.fstat(self._descriptor)):
                return Path(name)
        return None
