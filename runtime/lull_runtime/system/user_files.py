"""Opens and saves the user's files without hanging on them, tearing them or changing who may use them."""

import errno
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

from lull_runtime.errors import ToolError, suggest
from lull_runtime.system import files, overwrite
from lull_runtime.system.programs import run_program
from lull_runtime.system.safe_text import escape_name

_sweep_once = lru_cache(1024)(files.sweep)


class Stamp(NamedTuple):
    """What changes in a file's status when the file does."""

    inode: int
    size: int
    modified_ns: int


def stamp(status: os.stat_result) -> Stamp:
    """Return the stamp of a file with this status."""
    return Stamp(status.st_ino, status.st_size, status.st_mtime_ns)


def failure(path: Path, name: str, error: OSError) -> ToolError:
    """Turn an error about `path` into one that calls it `name` and, if it is missing, suggests a neighbour."""
    if not isinstance(error, FileNotFoundError):
        return ToolError(f"{name[:300]}: {error.strerror}")
    hint = "; variables are not expanded, so write the path out" if name.startswith("$") else ""
    with suppress(OSError):
        hint = hint or escape_name(suggest(path.name, os.listdir(path.parent)[:2000]))
    return ToolError(f"{name[:300]}: no such file or folder{hint}")


@contextmanager
def open_regular(path: Path, name: str) -> Iterator[BinaryIO]:
    """Open a file to read. Every failure, in the body too, becomes a ToolError about `name`."""
    try:
        _require_regular(os.stat(path), name)  # first, because merely opening a device can act on it
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
            _require_regular(os.fstat(file.fileno()), name)
            yield file
    except OSError as error:
        raise failure(path, name, error) from error


def _require_regular(status: os.stat_result, name: str) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise ToolError(f"{name}: a folder, not a file; name a file in it")
    if not stat.S_ISREG(status.st_mode):
        raise ToolError(f"{name}: a pipe, socket or device, not a regular file")


def save(path: Path, name: str, data: bytes, before: os.stat_result | None) -> None:
    """Put `data` in the file, which must still be as `before` describes it (None: absent). All or nothing."""
    try:
        if before is None:
            path.parent.mkdir(parents=True, exist_ok=True)
        has_other_names = before is not None and before.st_nlink > 1
        if has_other_names or not _replace(path, name, data, before):
            _require_unchanged(path, name, before)
            _overwrite(path, data)
    except OSError as error:
        raise ToolError(f"{name}: could not save: {error.strerror}; the file is unchanged") from error


def save_file(path: Path, data: bytes) -> None:
    """Save as `write` does: whole or not at all, keeping its mode, owner and links. It blocks; raises `LullError`."""
    real = Path(os.path.realpath(path))
    try:
        before = os.stat(real)
        _require_regular(before, str(path))
        if not os.access(real, os.W_OK):
            raise ToolError(f"{path}: the file is read-only")
    except FileNotFoundError:
        before = None
    except OSError as error:
        raise failure(real, str(path), error) from error
    save(real, str(path), data, before)


def _replace(path: Path, name: str, data: bytes, before: os.stat_result | None) -> bool:
    """Rename a finished copy over the file. Returns False if this user cannot make a copy that passes for it."""

    def prepare(descriptor: int) -> None:
        if before:
            _copy_identity(path, before, descriptor)

    def check() -> None:
        _require_unchanged(path, name, before)

    _sweep_once(path.parent)
    mode = 0o600 if before else 0o666  # a new file's mode is left to the umask
    try:
        os.close(files.publish(path, data, mode=mode, prepare=prepare, check=check))
    except OSError as error:
        # Busy: the file is itself a mount point, as in a container.
        if before and (isinstance(error, PermissionError) or error.errno == errno.EBUSY):
            return False
        raise
    return True


def _copy_identity(path: Path, before: os.stat_result, descriptor: int) -> None:
    """Give the copy the owner, mode and extended attributes of the file."""
    made = os.fstat(descriptor)
    if made.st_uid != before.st_uid or made.st_gid != before.st_gid:
        os.fchown(descriptor, before.st_uid, before.st_gid)
    os.fchmod(descriptor, stat.S_IMODE(before.st_mode))
    if sys.platform == "linux":
        with suppress(OSError):
            for attribute in os.listxattr(path):  # access lists are among them
                with suppress(OSError):
                    os.setxattr(descriptor, attribute, os.getxattr(path, attribute))


def _require_unchanged(path: Path, name: str, before: os.stat_result | None) -> None:
    now = stamp(os.lstat(path)) if os.path.lexists(path) else None
    expected = stamp(before) if before else None
    if now != expected:
        raise ToolError(f"{name}: something else changed it just now, so nothing was saved; read it again")


def _overwrite(path: Path, data: bytes) -> None:
    argv = [sys.executable, "-I", "-S", overwrite.__file__, str(path), str(len(data))]
    done = run_program(argv, input=data, mode="detached")
    if not done.ok:
        raise OSError(done.status, done.stderr.decode(errors="replace").strip()[-200:])
