"""Locks between processes. All are `flock` locks, which the kernel frees however their holder ends."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lull_runtime.errors import StorageError
from lull_runtime.system.files import make_private_dir


@contextmanager
def file_lock(path: Path, timeout: float = 5) -> Iterator[None]:
    """Hold the lock file `path`, which is created if need be and must hold no data.

    Raises TimeoutError if another holder keeps it for `timeout` seconds (0 tries once), or else OSError.
    """
    from filelock import FileLock

    make_private_dir(path.parent)
    with FileLock(path, timeout=timeout, mode=0o600, thread_local=False):
        yield


@contextmanager
def updating(path: Path) -> Iterator[None]:
    """Keep other Lull processes from changing the file `path` between a read and a write. Raises StorageError."""
    path = Path(os.path.realpath(path))
    try:
        with file_lock(path.with_name(f".{path.name}.lock")):
            yield
    except OSError as error:
        cause = error.strerror or "another process holds its lock"
        raise StorageError(f"could not save {path}: {cause}") from error


def is_locked(path: Path) -> bool:
    """Whether some process holds the lock of `path`. Any number may ask at once. Raises OSError."""
    with open(path, "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def lock_descriptor(descriptor: int) -> bool:
    """Lock an open file that holds data, until it is closed. Returns False at once if another holder has it."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
