"""Appends to a session file: one process at a time, in whole lines, and on a full disk too."""

import errno
import fcntl
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from lull_runtime import limits
from lull_runtime.errors import SessionLockedError, SetupError, StorageError
from lull_runtime.system import files

RESERVE_BYTES = 2 * limits.MB
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


def lock(path: Path) -> int:
    """Open `path` for appending. The kernel frees the lock however the process ends."""
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_APPEND)
    except OSError as error:
        raise SetupError(f"cannot write to {path}: {error.strerror}; to go on in a copy: lull --fork {path}") from error
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise SessionLockedError(str(path)) from None
    return descriptor


class Writer:
    """Made either with the lock on an existing file, or with `opening`: what a new file starts with.

    A new file appears with the first write, so looking at a session leaves nothing behind.
    """

    def __init__(self, path: Path, descriptor: int | None = None, opening: Callable[[], list[bytes]] = list) -> None:
        self.path = path
        self._descriptor = descriptor
        self._opening = opening
        self._closed = False
        self._unwritten = b""
        self._reserve = path.parent / ".reserve"
        self._size = os.fstat(descriptor).st_size if descriptor is not None else 0
        self._torn = descriptor is not None and os.pread(descriptor, 1, self._size - 1) != b"\n"

    @property
    def exists(self) -> bool:
        return self._descriptor is not None

    def write(self, lines: bytes) -> None:
        """Write all of `lines`, or raise StorageError and write none."""
        try:
            self._append(lines)
        except OSError as error:
            raise self._failure(error) from error

    def keep(self, lines: bytes) -> None:
        """For what has happened already, such as a tool's result: use the reserve, or hold it until there is room."""
        try:
            self._append(lines)
        except OSError as error:
            self._unwritten += lines
            if error.errno in _NO_ROOM:
                with suppress(OSError):
                    self._reserve.unlink()
                    self._append(b"")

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
        if self._descriptor is not None:
            with suppress(OSError):  # some file systems have no fsync; the write itself has succeeded
                os.fsync(self._descriptor)

    def close(self) -> None:
        try:
            if self._unwritten:
                self.write(b"")
        finally:
            self._closed = True
            if self._descriptor is not None:
                os.close(self._descriptor)
                self._descriptor = None

    def _append(self, lines: bytes) -> None:
        if self._closed:  # another process may hold the file by now
            raise OSError(errno.EBADF, "the session is closed")
        if self._descriptor is None:
            self._create(lines)
            return
        data = (b"\n" if self._torn else b"") + self._unwritten + lines
        before = os.fstat(self._descriptor)
        if before.st_nlink == 0:
            self._put_back(before.st_size)
        try:
            _write_all(self._descriptor, data)
        except OSError:
            torn, self._torn = self._torn, True
            os.ftruncate(self._descriptor, before.st_size)
            self._torn = torn
            raise
        self._unwritten, self._torn = b"", False

    def _create(self, lines: bytes) -> None:
        self._descriptor = self._publish(*self._opening(), lines)  # the opening holds every earlier entry
        self._unwritten = b""
        with suppress(OSError):
            self._set_reserve_aside()

    def _put_back(self, size: int) -> None:
        """The file was deleted or replaced under us; what we appended to it would be lost at exit."""
        assert self._descriptor is not None
        old = self._descriptor
        if self.path.exists():
            self.path.rename(self.path.with_suffix(f".{os.urandom(2).hex()}.bak"))
        self._descriptor = self._publish(os.pread(old, size, 0))
        os.close(old)

    def _publish(self, *parts: bytes) -> int:
        """No crash leaves a file without its header: it gets its name only once it is whole."""
        files.make_private_dir(self.path.parent)
        scratch = files.scratch_beside(self.path)
        descriptor = os.open(scratch, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_TRUNC, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            for part in parts:
                _write_all(descriptor, part)
            scratch.rename(self.path)
        except OSError:
            os.close(descriptor)
            scratch.unlink()
            raise
        return descriptor

    def _set_reserve_aside(self) -> None:
        """Another process, or an earlier one, may have spent it. Only a lack of room is an error."""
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
            f"could not save the session in {self.path.parent}: {error.strerror}; mend that and try again"
        )


def _write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]
