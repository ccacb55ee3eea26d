"""Opens and saves the user's files without hanging on them, tearing them or changing who may use them."""

import errno
import os
import stat
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from lull_runtime.errors import suggest
from lull_runtime.system import files, overwrite
from lull_runtime.tools.paths import printable
from lull_runtime.tools.types import ToolError

Stamp = tuple[int, int, int]
_sweep_once = lru_cache(1024)(files.sweep)


def stamp(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_size, status.st_mtime_ns


def failure(path: Path, name: str, error: OSError) -> ToolError:
    if not isinstance(error, FileNotFoundError):
        return ToolError(f"{name[:300]}: {error.strerror}")
    hint = ""
    with suppress(OSError):
        hint = printable(suggest(path.name, os.listdir(path.parent)[:2000]))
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
        if (before and before.st_nlink > 1) or not _replace(path, name, data, before):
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
    """Rename a finished copy over the file. False if this user cannot make a copy that passes for it."""
    scratch = files.scratch_beside(path)
    _sweep_once(path.parent)
    try:
        _write_copy(scratch, path, data, before)
        _require_unchanged(path, name, before)
        os.replace(scratch, path)
    except OSError as error:
        # Busy: the file is itself a mount point, as in a container.
        if before and (isinstance(error, PermissionError) or error.errno == errno.EBUSY):
            return False
        raise
    finally:
        with suppress(OSError):
            scratch.unlink()
    return True


def _write_copy(scratch: Path, path: Path, data: bytes, before: os.stat_result | None) -> None:
    @contextmanager
    def filled(where: Path, flags: int) -> Iterator[int]:
        with open(os.open(where, os.O_WRONLY | flags, 0o600 if before else 0o666), "wb") as file:
            file.write(data)
            file.flush()
            if before:
                _copy_identity(path, before, file.fileno())
            os.fsync(file.fileno())
            yield file.fileno()

    if sys.platform == "linux":
        # Named only once it is finished, so that a kill leaves no litter. Not every file system can do that.
        with suppress(OSError), filled(scratch.parent, os.O_TMPFILE) as fd:
            os.link(f"/proc/self/fd/{fd}", scratch, src_dir_fd=fd)  # with a dir_fd, Python follows the link
            return
    with filled(scratch, os.O_CREAT | os.O_EXCL):
        return


def _copy_identity(path: Path, before: os.stat_result, fd: int) -> None:
    made = os.fstat(fd)
    if (made.st_uid, made.st_gid) != (before.st_uid, before.st_gid):
        os.fchown(fd, before.st_uid, before.st_gid)
    os.fchmod(fd, stat.S_IMODE(before.st_mode))
    if sys.platform == "linux":
        with suppress(OSError):
            for attribute in os.listxattr(path):  # access lists are among them
                with suppress(OSError):
                    os.setxattr(fd, attribute, os.getxattr(path, attribute))


def _require_unchanged(path: Path, name: str, before: os.stat_result | None) -> None:
    now = stamp(os.lstat(path)) if os.path.lexists(path) else None
    if now != (stamp(before) if before else None):
        raise ToolError(f"{name}: something else changed it just now, so nothing was saved; read it again")


def _overwrite(path: Path, data: bytes) -> None:
    done = subprocess.run(
        [sys.executable, "-I", "-S", overwrite.__file__, path, str(len(data))],
        input=data,
        capture_output=True,
        start_new_session=True,
        restore_signals=False,
    )
    if done.returncode:
        raise OSError(done.returncode, done.stderr.decode(errors="replace").strip()[-200:])
