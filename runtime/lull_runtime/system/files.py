"""Reads and writes whole files, so that neither a pipe can hang Lull nor a crash tear what it saves."""

import os
import re
import stat
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from lull_runtime.errors import StorageError
from lull_runtime.system.ids import short_id

_SCRATCH = re.compile(r"\.lull-[0-9a-f]{8}\.tmp")
_SCRATCH_SECONDS = 60

Content = bytes | Callable[[], Iterable[bytes]]
"""A file's bytes, or a function that yields them in parts. It is called again if the first try at writing fails."""


def read_regular(path: Path) -> bytes:
    """Read a file's bytes. Raises OSError, also for a pipe or a device, which could block for ever."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError(0, "not a regular file", str(path))
    return path.read_bytes()


def make_private_dir(folder: Path) -> None:
    """Create `folder` and its missing parents, open to the user alone."""
    if not folder.is_dir():
        make_private_dir(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)


def scratch_beside(path: Path) -> Path:
    """Return a new name under which to write a file before it takes the place of `path`."""
    return path.with_name(f".lull-{short_id()}.tmp")


def sweep(*folders: Path) -> None:
    """Remove the scratch files that killed processes left. A fresh one may still be in use."""
    oldest = time.time() - _SCRATCH_SECONDS
    for folder in folders:
        with suppress(OSError):
            for name in filter(_SCRATCH.fullmatch, os.listdir(folder)):
                scratch = folder / name
                if scratch.lstat().st_mtime < oldest:
                    scratch.unlink()


def write_whole(path: Path, data: Content, *, mode: int | None = None, sync: bool = True) -> None:
    """Replace one of Lull's files, or the target of the link, in one step. Raises StorageError.

    Unless `mode` is given, the file keeps its mode, and a new one is private.
    """
    path = Path(os.path.realpath(path))
    try:
        make_private_dir(path.parent)
        if mode is None:
            mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else 0o600
        os.close(publish(path, data, sync=sync, prepare=lambda descriptor: os.fchmod(descriptor, mode)))
    except OSError as error:
        raise StorageError(f"could not save {path}: {error.strerror}") from error


def publish(
    path: Path,
    data: Content,
    *,
    mode: int = 0o600,
    sync: bool = True,
    prepare: Callable[[int], object] | None = None,
    check: Callable[[], object] | None = None,
) -> int:
    """Write a new file and rename it to `path`: the atomic write under all others. Raises OSError.

    `prepare` gets the filled file's descriptor, to set its owner or to lock it. `check` runs just before the rename,
    and stops it by raising. Returns the descriptor, open for reading and appending; the caller closes it.
    """
    scratch = scratch_beside(path)

    def fill(descriptor: int) -> None:
        for part in [data] if isinstance(data, bytes) else data():
            write_all(descriptor, part)
        if prepare:
            prepare(descriptor)
        if sync:
            os.fsync(descriptor)

    descriptor = None
    try:
        descriptor = _fill_then_name(scratch, mode, fill)
        if descriptor is None:
            descriptor = os.open(scratch, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_EXCL, mode)
            fill(descriptor)
        if check:
            check()
        os.replace(scratch, path)
    except BaseException:
        if descriptor is not None:
            os.close(descriptor)
        with suppress(OSError):
            scratch.unlink()
        raise
    return descriptor


def _fill_then_name(scratch: Path, mode: int, fill: Callable[[int], None]) -> int | None:
    """Name the file only once it is full, so that a kill leaves no litter. None where the system cannot do that."""
    if sys.platform != "linux":
        return None
    with suppress(OSError), ExitStack() as on_failure:
        descriptor = os.open(scratch.parent, os.O_RDWR | os.O_APPEND | os.O_TMPFILE, mode)
        on_failure.callback(os.close, descriptor)
        fill(descriptor)
        os.link(f"/proc/self/fd/{descriptor}", scratch, src_dir_fd=descriptor)  # with a dir_fd, it follows the link
        on_failure.pop_all()
        return descriptor
    return None


def write_all(descriptor: int, data: bytes) -> None:
    """Write all of `data`, which one `os.write` may not."""
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]
