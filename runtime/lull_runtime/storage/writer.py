"""Appends to a session file: one process at a time, in whole lines, and on a full disk too."""

import asyncio
import errno
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

from lull_runtime import limits
from lull_runtime.errors import SessionLockedError, SetupError, StorageError
from lull_runtime.system import files
from lull_runtime.system.ids import short_id
from lull_runtime.system.locks import lock_descriptor

RESERVE_BYTES = 2 * limits.MB
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


def open_locked(path: Path) -> int:
    """Open a session file for appending, locked until it is closed. Raises SessionLockedError or SetupError.

    The lock is on the file itself, which is where every released Lull takes it.
    """
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_APPEND)
    except OSError as error:
        raise SetupError(f"cannot write to {path}: {error.strerror}; to go on in a copy: lull --fork {path}") from error
    if not lock_descriptor(descriptor):
        os.close(descriptor)
        raise SessionLockedError(str(path))
    return descriptor


class Writer:
    """Appends lines to one session file.

    Give it the `descriptor` of an existing file from `open_locked`, or else `opening`, which returns what a new file
    starts with. A new file appears with the first write, so looking at a session leaves nothing behind.

    A reserve file beside the sessions holds some room, which is given up to save a result when the disk is full.
    """

    def __init__(
        self, path: Path, descriptor: int | None = None, opening: Callable[[], Iterable[bytes]] = list
    ) -> None:
        self.path = path
        self._descriptor = descriptor
        self._opening = opening
        self._closed = False
        self._unwritten = b""
        self._reserve = path.parent / ".reserve"
        self._ends_mid_line = descriptor is not None and not _ends_with_line_feed(descriptor)

    @property
    def exists(self) -> bool:
        """Whether the file has been created, and is still open."""
        return self._descriptor is not None

    def write(self, lines: bytes) -> None:
        """Write all of `lines`, or raise StorageError and write none."""
        try:
            self._append(lines)
        except OSError as error:
            raise self._failure(error) from error

    def write_or_hold(self, lines: bytes) -> None:
        """Write lines that must not be lost. If that fails, use the reserve, or hold them until there is room."""
        try:
            self._append(lines)
        except OSError as error:
            self._unwritten += lines
            if error.errno in _NO_ROOM:
                with suppress(OSError):
                    self._reserve.unlink()
                    self._append(b"")

    async def create_in_thread(self) -> None:
        """Create the file ahead of the first write, which would hold up the event loop while a long opening is copied.

        A write may come meanwhile, and create the file itself. If this fails, the first write reports why.
        """
        draft = files.scratch_beside(self.path)

        def finish(writing: asyncio.Future[int]) -> None:
            if writing.exception():
                return
            if not (self.exists or self._closed or self._unwritten):
                with suppress(OSError):
                    draft.rename(self.path)
                    self._descriptor = writing.result()
                    return
            os.close(writing.result())
            with suppress(OSError):
                draft.unlink()

        writing = asyncio.get_running_loop().run_in_executor(None, partial(_publish, draft, self._opening, sync=True))
        writing.add_done_callback(finish)
        await asyncio.wait([writing])

    def check(self) -> None:
        """Raise StorageError unless all is written, and there is room for more."""
        try:
            if self._unwritten:
                self._append(b"")
            if self.exists:
                self._set_reserve_aside()
        except OSError as error:
            raise self._failure(error) from error

    def sync(self) -> None:
        """Wait until what was written is on the disk."""
        if self._descriptor is not None:
            with suppress(OSError):  # some file systems have no fsync; the write itself has succeeded
                os.fsync(self._descriptor)

    def close(self) -> None:
        """Write what is still held, and free the lock. Raises StorageError if something stays unwritten."""
        try:
            if self._unwritten:
                self.write(b"")
        finally:
            self._closed = True
            self._opening = list  # it refers to the log, which refers to this
            if self._descriptor is not None:
                os.close(self._descriptor)
                self._descriptor = None

    def _append(self, lines: bytes) -> None:
        if self._closed:  # another process may hold the file by now
            raise OSError(errno.EBADF, "the session is closed")
        if self._descriptor is None:
            self._create(lines)
            return
        data = self._unwritten + lines
        if self._ends_mid_line:
            data = b"\n" + data
        before = os.fstat(self._descriptor)
        if before.st_nlink == 0:
            self._put_back(before.st_size)
        try:
            files.write_all(self._descriptor, data)
        except OSError:
            self._undo_write(self._descriptor, before.st_size)
            raise
        self._unwritten = b""
        self._ends_mid_line = False

    def _undo_write(self, descriptor: int, size_before: int) -> None:
        try:
            os.ftruncate(descriptor, size_before)
        except OSError:
            self._ends_mid_line = True  # so that the next line is not joined to the part that stays
            raise

    def _create(self, lines: bytes) -> None:
        self._descriptor = _publish(self.path, lambda: chain(self._opening(), [lines]))
        self._unwritten = b""  # the opening holds every earlier entry
        with suppress(OSError):
            self._set_reserve_aside()

    def _put_back(self, size: int) -> None:
        """Write the file again after it was deleted or replaced, or all that it holds would be lost at exit."""
        assert self._descriptor is not None
        old = self._descriptor
        if self.path.exists():
            self.path.rename(self.path.with_suffix(f".{short_id(4)}.bak"))
        starts = range(0, size, limits.MB)
        self._descriptor = _publish(self.path, lambda: (os.pread(old, min(limits.MB, size - at), at) for at in starts))
        os.close(old)

    def _set_reserve_aside(self) -> None:
        """Make the reserve unless it is there: any process may have spent it. Only a lack of room is an error."""
        with suppress(OSError):
            if self._reserve.stat().st_size >= RESERVE_BYTES:
                return
        try:
            with open(os.open(self._reserve, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.write(bytes(RESERVE_BYTES))
        except OSError as error:
            with suppress(OSError):
                self._reserve.unlink()
            if error.errno in _NO_ROOM:
                raise

    def _failure(self, error: OSError) -> StorageError:
        return StorageError(
            f"could not save the session in {self.path.parent}: {error.strerror}; fix that and try again"
        )


def _publish(path: Path, content: files.Content, *, sync: bool = False) -> int:
    """Create a file and lock it. It gets its name only once it is whole, so no crash leaves it headless."""
    files.make_private_dir(path.parent)
    return files.publish(path, content, sync=sync, prepare=lock_descriptor)


def _ends_with_line_feed(descriptor: int) -> bool:
    size = os.fstat(descriptor).st_size
    return os.pread(descriptor, 1, size - 1) == b"\n"
