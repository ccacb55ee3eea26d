"""Keeps the name of the running extension in a file, so that the next start can tell who was running at a crash."""

import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lull_runtime.system.files import make_private_dir
from lull_runtime.system.locks import is_locked, lock_descriptor

_SIZE = 256  # holds any file name, and so any id


class CrashNote:
    """A small file that is mapped into memory: changing it takes no system call, and it outlives the process."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / f"{os.getpid()}-{id(self)}"
        self._memory: mmap.mmap | None = None
        self._is_tried = False
        self._is_kept = False
        self._called: list[str] = []  # the extensions whose calls have not returned, the latest last

    @contextmanager
    def naming(self, extension_id: str) -> Iterator[None]:
        """Name the extension while a call of its code runs."""
        self._called.append(extension_id)
        self.set(extension_id)
        try:
            yield
        finally:
            self._called.remove(extension_id)
            self.set("")

    def set(self, extension_id: str) -> None:
        """Name this extension or, given "", the latest whose call has not returned. The first name creates the file."""
        if not extension_id and self._called:
            extension_id = self._called[-1]
        if extension_id and not self._is_tried:
            self._is_tried = True
            with suppress(OSError):  # a full disk must not stop extensions
                self._create()
        if self._memory is not None:
            self._memory[:] = os.fsencode(extension_id)[:_SIZE].ljust(_SIZE, b"\0")

    def keep(self, extension_id: str) -> None:
        """Leave this name for the next start, even if the session goes on to close in order."""
        self.set(extension_id)
        self._memory = None
        self._is_kept = True

    def remove(self) -> None:
        """Delete the file, as the session has closed in order."""
        if self._is_kept:
            return
        self._is_tried = True
        self._memory = None
        with suppress(OSError):
            self._path.unlink()

    def _create(self) -> None:
        make_private_dir(self._path.parent)
        with open(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
            lock_descriptor(file.fileno())  # the map keeps a copy of the descriptor, and so the lock
            file.write(bytes(_SIZE))
            file.flush()
            self._memory = mmap.mmap(file.fileno(), _SIZE)


def take_crash_notes(folder: Path) -> list[str]:
    """Return the extensions that were running in processes that died, and delete their notes."""
    names = set()
    for path in folder.glob("*"):
        with suppress(OSError):  # another start took it first
            if not is_locked(path):
                names.add(os.fsdecode(path.read_bytes().rstrip(b"\0")))
                path.unlink()
    return sorted(names - {""})
