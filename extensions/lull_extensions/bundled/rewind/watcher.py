"""Asks Linux's inotify which paths have changed, so that a look at the project need not list it all."""

import ctypes
import errno
import os
import struct
import sys
import threading
from contextlib import suppress
from pathlib import Path

# Modified, attributes changed, closed after writing, moved away, moved here, created, deleted.
_CHANGES = 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x100 | 0x200
_REAL_FOLDERS_ONLY = 0x0100_0000 | 0x0200_0000
_OVERFLOW = 0x4000
_EVENT = struct.Struct("iIII")  # watch, mask, cookie, length of the name


class Watcher:
    """Watches folders of the project. On other systems, or past the user's limit of watches, it knows nothing."""

    def __init__(self, root: Path) -> None:
        self._root = os.fsencode(root)
        self._folders: dict[int, str] = {}  # by watch
        self._descriptor = -1
        self._lock = threading.Lock()
        if sys.platform == "linux":
            self._libc = ctypes.CDLL(None, use_errno=True)
            self._descriptor = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)

    @property
    def works(self) -> bool:
        """Whether every folder that it was given is being watched."""
        return self._descriptor >= 0

    def watch(self, folder: str) -> None:
        """Watch what is directly in a folder. Call it before listing the folder, so that no change is missed."""
        with self._lock:
            if not self.works:
                return
            path = os.path.join(self._root, os.fsencode(folder))
            watch = self._libc.inotify_add_watch(self._descriptor, path, _CHANGES | _REAL_FOLDERS_ONLY)
            if watch >= 0:
                self._folders[watch] = folder
                return
        if ctypes.get_errno() not in (errno.ENOENT, errno.ENOTDIR, errno.EACCES):
            self.close()

    def changed(self) -> set[str] | None:
        """The paths that were touched since the last call, or `None` if it may be any."""
        with self._lock:
            if not self.works:
                return None
            events = bytearray()
            with suppress(BlockingIOError):
                while True:
                    events += os.read(self._descriptor, 1 << 16)
        paths = set()
        position = 0
        while position < len(events):
            watch, mask, _, length = _EVENT.unpack_from(events, position)
            position += _EVENT.size + length
            name = bytes(events[position - length : position]).rstrip(b"\0")
            if mask & _OVERFLOW:
                return None
            if name:
                paths.add(os.path.join(self._folders[watch], os.fsdecode(name)))
        return paths

    def close(self) -> None:
        """Stop watching."""
        with self._lock:
            if self.works:
                os.close(self._descriptor)
                self._descriptor = -1
