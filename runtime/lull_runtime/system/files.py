"""Reads the files that people write, and writes Lull's own so that a crash leaves them whole."""

import codecs
import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lull_runtime.errors import StorageError

_SCRATCH = re.compile(r"\.lull-[0-9a-f]{8}\.tmp")
_SCRATCH_SECONDS = 60
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def wide_encoding(head: bytes) -> str | None:
    """The encoding that a byte-order mark, or the NULs of UTF-16 without one, give away."""
    if encoding := next((name for mark, name in _MARKS if head.startswith(mark)), None):
        return encoding
    if len(head) >= 2 and (head[0] == 0) != (head[1] == 0):
        return "utf-16-le" if head[0] else "utf-16-be"
    return None


def decode(data: bytes) -> str:
    """The text as its author saw it, with LF line ends, whichever editor saved it."""
    try:
        text = data.decode(wide_encoding(data) or "utf-8")
    except UnicodeDecodeError:
        text = data.decode(wide_encoding(data) or "cp1252", "replace")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path) -> str:
    """Read a settings, instruction or resource file. Raises OSError, for a pipe or device too."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError(0, "not a regular file", str(path))
    return decode(path.read_bytes())


def make_private_dir(folder: Path) -> None:
    """Create `folder` and its missing parents, open to the user alone."""
    if not folder.is_dir():
        make_private_dir(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)


def scratch_beside(path: Path) -> Path:
    """Where a file is written before it takes the place of `path`."""
    return path.with_name(f".lull-{os.urandom(4).hex()}.tmp")


def sweep(*folders: Path) -> None:
    """Remove the scratch files that killed processes left. A fresh one may still be in use."""
    oldest = time.time() - _SCRATCH_SECONDS
    for folder in folders:
        with suppress(OSError), os.scandir(folder) as found:
            for entry in found:
                if _SCRATCH.fullmatch(entry.name) and entry.stat(follow_symlinks=False).st_mtime < oldest:
                    os.unlink(entry)


def write_whole(path: Path, data: bytes, *, mode: int | None = None, sync: bool = True) -> None:
    """Replace the file, or the target of the link, in one step. It keeps its mode; a new file is private."""
    path = Path(os.path.realpath(path))
    scratch = scratch_beside(path)
    try:
        make_private_dir(path.parent)
        if mode is None:
            mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else 0o600
        with open(os.open(scratch, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            os.fchmod(file.fileno(), mode)
            file.write(data)
            file.flush()
            if sync:
                os.fsync(file.fileno())
        os.replace(scratch, path)
    except OSError as error:
        with suppress(OSError):
            scratch.unlink()
        raise StorageError(f"could not save {path}: {error.strerror}") from error


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other Lull processes from changing `path` between a read and a write."""
    from filelock import FileLock

    path = Path(os.path.realpath(path))
    try:
        make_private_dir(path.parent)
        with FileLock(path.with_name(f".{path.name}.lock"), timeout=5, mode=0o600):
            yield
    except OSError as error:  # filelock's Timeout is one
        raise StorageError(f"could not save {path}: {error.strerror or 'another process holds its lock'}") from error
