"""Appends to a session file: one process at a time, in whole lines, and on a full disk too."""

import asyncio
import errno
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO, Protocol

from lull_runtime import limits
from lull_runtime.errors import SessionLockedError, SetupError, StorageError
from lull_runtime.system import files
from lull_runtime.system.ids import short_id
from lull_runtime.system.locks import lock_descriptor

RESERVE_BYTES = 2 * limits.MB
_HEAD_BYTES = 128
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


class Contents(Protocol):
    """The session, as its writer knows it."""

    def opening(self) -> Iterable[bytes]:
        """Encode all that was stored so far."""

    def is_whole_in(self, file: BinaryIO) -> bool:
        """Whether the file, which another program has changed, still holds all of that."""

    def on_new_file(self, set_aside: Path | None) -> None:
        """Learn that a file was written. `set_aside` is where another program's, which was in its place, has gone."""


class Writer:
    """Appends lines to one session file.

    Give it the `descriptor` of an existing file from `open_locked`, or else a new file appears with the first write, so
    looking at a session leaves nothing behind. A file that is deleted, replaced or overwritten is written again.

    A reserve file beside the sessions holds some room, which is given up to save a result when the disk is full.
    """

    def __init__(self, path: Path, contents: Contents, descriptor: int | None = None) -> None:
        self.path = path
        self._descriptor = descriptor
        self._contents: Contents | None = contents  # None once it is closed
        self._as_left = None if descriptor is None else _stamp(descriptor)  # by the last write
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
        contents = self._contents
        if contents is None:
            return

        def finish(writing: asyncio.Future[int]) -> None:
            if writing.exception():
                return
            if self._contents and not (self.exists or self._unwritten):
                with suppress(OSError):
                    draft.rename(self.path)
                    self._take(writing.result())
                    contents.on_new_file(None)
                    return
            os.close(writing.result())
            with suppress(OSError):
                draft.unlink()

        writing = asyncio.get_running_loop().run_in_executor(
            None, partial(_publish, draft, contents.opening, sync=True)
        )
        writing.add_done_callback(finish)
        await asyncio.wait([writing])

    def check(self) -> None:
        """Raise StorageError unless all is written, and there is room for more."""
        try:
            if self._is_behind():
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
            if self._is_behind() or self._is_replaced_by_less():
                self.write(b"")
        finally:
            self._contents = None  # it is the log, which refers to this
            if self._descriptor is not None:
                os.close(self._descriptor)
                self._descriptor = None

    def _is_behind(self) -> bool:
        """Whether the file may lack something: what is held, or what another program has taken out."""
        if self._unwritten:
            return True
        with suppress(OSError):
            return self._descriptor is not None and _stamp(self._descriptor) != self._as_left
        return False

    def _is_replaced_by_less(self) -> bool:
        """Whether another file has taken its name, and lacks part of the session."""
        with suppress(OSError):
            if self._contents and self._descriptor is not None and os.fstat(self._descriptor).st_nlink == 0:
                with self.path.open("rb") as file:
                    return not self._contents.is_whole_in(file)
        return False

    def _append(self, lines: bytes) -> None:
        contents = self._contents
        if contents is None:  # another process may hold the file by now
            raise OSError(errno.EBADF, "the session is closed")
        if self._descriptor is None or self._has_lost_lines(self._descriptor, contents):
            self._replace_file(contents, lambda: chain(contents.opening(), [lines]))
            self._unwritten = b""  # the opening holds every earlier entry
            self._ends_mid_line = False
            return
        data = self._unwritten + lines
        if self._ends_mid_line:
            data = b"\n" + data
        before = os.fstat(self._descriptor)
        if before.st_nlink == 0:  # deleted or replaced, so all that it holds would be lost at exit
            self._replace_file(contents, partial(_read_in_parts, self._descriptor, before.st_size))
        try:
            files.write_all(self._descriptor, data)
        except OSError:
            self._undo_write(self._descriptor, before.st_size)
            raise
        self._unwritten = b""
        self._ends_mid_line = False
        self._note_state(self._descriptor)

    def _has_lost_lines(self, descriptor: int, contents: Contents) -> bool:
        """Whether another program has written to the file in such a way that part of the session is gone."""
        if _stamp(descriptor) == self._as_left:
            return False
        self._ends_mid_line = not _ends_with_line_feed(descriptor)
        with open(descriptor, "rb", closefd=False) as file:
            file.seek(0)
            return not contents.is_whole_in(file)

    def _undo_write(self, descriptor: int, size_before: int) -> None:
        try:
            os.ftruncate(descriptor, size_before)
            self._note_state(descriptor)
        except OSError:
            self._ends_mid_line = True  # so that the next line is not joined to the part that stays
            raise

    def _replace_file(self, contents: Contents, data: files.Content) -> None:
        """Write a new file. What another program has left in the old one's place is kept under another name."""
        old = self._descriptor
        set_aside = None
        if old is not None and self.path.exists():
            set_aside = self.path.with_suffix(f".{short_id(4)}.bak")
        move_aside = partial(self.path.rename, set_aside) if set_aside else None
        self._take(_publish(self.path, data, before_naming=move_aside))
        if old is not None:
            os.close(old)
        with suppress(OSError):
            self._set_reserve_aside()
        contents.on_new_file(set_aside)

    def _take(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._note_state(descriptor)

    def _note_state(self, descriptor: int) -> None:
        with suppress(OSError):  # the write has succeeded; at worst, the next one looks the file over
            self._as_left = _stamp(descriptor)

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


def _publish(
    path: Path, content: files.Content, *, sync: bool = False, before_naming: Callable[[], object] | None = None
) -> int:
    """Create a file and lock it. It gets its name only once it is whole, so no crash leaves it headless."""
    files.make_private_dir(path.parent)
    return files.publish(path, content, sync=sync, prepare=lock_descriptor, check=before_naming)


def _read_in_parts(descriptor: int, size: int) -> Iterator[bytes]:
    for start in range(0, size, limits.MB):
        yield os.pread(descriptor, min(limits.MB, size - start), start)


def _stamp(descriptor: int) -> tuple[int, bytes]:
    """What changes when another program writes to the file. Its time would change by itself on some file systems."""
    return os.fstat(descriptor).st_size, os.pread(descriptor, _HEAD_BYTES, 0)


def _ends_with_line_feed(descriptor: int) -> bool:
    size = os.fstat(descriptor).st_size
    return size == 0 or os.pread(descriptor, 1, size - 1) == b"\n"
