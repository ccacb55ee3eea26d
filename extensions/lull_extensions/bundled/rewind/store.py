"""Where checkpoints are kept: saved contents, which all projects share, and a folder for each project."""

import hashlib
import os
import stat
import sys
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from lull import LullError, path_key

from .journal import Journal, Version
from .replacing import replacing
from .settings import MEGABYTE, RewindSettings

CLOCK_TICK_SECONDS = 0.02  # files' times come from a coarser clock than `time.time`
_LINUX_COARSE_CLOCK = 5


class ContentCleared(LullError):
    """A saved content is no longer in the store."""


def content_id(data: bytes) -> str:
    """The id that git would give these bytes, so that they can be compared with its index."""
    digest = hashlib.sha1(b"blob %d\0" % len(data), usedforsecurity=False)
    digest.update(data)
    return digest.hexdigest()


def file_clock() -> float:
    """The time that a file would get now. On a machine that stalls, it can be far behind `time.time`."""
    if sys.platform == "linux":
        return time.clock_gettime(_LINUX_COARSE_CLOCK)
    return time.time()


def changed_at(path: Path) -> float:
    """When the file last changed or, if it is gone, the nearest folder that held it."""
    for place in (path, *path.parents):
        status = status_of(place)
        if status:
            return status.st_ctime
    return time.time()


def identity_of(status: os.stat_result) -> str:
    """What a file or folder keeps when it is moved, and loses when it is changed."""
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"


def size_in(identity: str) -> int:
    """The size of the file with that identity."""
    return int(identity.split(":")[1])


def status_of(path: Path) -> os.stat_result | None:
    """The status of the path itself, or `None` if nothing is there."""
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def bytes_of(path: Path, status: os.stat_result) -> bytes | None:
    """A file's bytes or a link's target. `None` for anything else, and for what cannot be read."""
    with suppress(OSError):
        if stat.S_ISLNK(status.st_mode):
            return os.readlink(os.fsencode(path))
        if stat.S_ISREG(status.st_mode):
            return path.read_bytes()
    return None


def describe_failure(error: Exception) -> str:
    """The cause of a failure, in a few words."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return str(error) or type(error).__name__


class Contents:
    """Compressed files, named by their ids. A file's time is when it was last needed."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.bytes_added = 0  # since the store's size was last checked

    def save(self, data: bytes, *, durable: bool = False) -> str:
        """Store the bytes and return their id. With `durable`, they outlast a power cut. Raises `OSError`."""
        name = content_id(data)
        path = self.folder / name
        if not self.refresh(name):
            if not self.folder.is_dir():
                self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            with replacing(path) as scratch:
                self.bytes_added += scratch.write_bytes(zlib.compress(data, 1))
        if durable:
            with path.open("rb") as file:
                os.fsync(file.fileno())
        return name

    def refresh(self, name: str) -> bool:
        """Mark a content as needed now. Returns whether it is stored."""
        path = self.folder / name
        try:
            os.utime(path)
            return path.stat().st_size > 0  # a power cut can leave it empty
        except FileNotFoundError:
            return False

    def remove(self, name: str) -> None:
        """Remove a content, if that is possible."""
        with suppress(OSError):
            (self.folder / name).unlink()

    def load(self, name: str) -> bytes:
        """The bytes with that id. Raises `ContentCleared`."""
        try:
            return zlib.decompress((self.folder / name).read_bytes())
        except (FileNotFoundError, zlib.error):
            raise ContentCleared("its checkpoint has been cleared") from None


class CheckpointStore:
    """The checkpoints of the project at `root`. Nothing is created until something is saved."""

    def __init__(self, data_dir: Path, root: Path, settings: RewindSettings, private: Sequence[Path]) -> None:
        self.data_dir = data_dir
        self.root = root
        self.settings = settings
        self.folder = data_dir / path_key(root)
        self.contents = Contents(data_dir / "contents")
        self.journal = Journal(self.folder / "journal")
        self.private = [Path(os.path.realpath(path)) for path in private]  # Lull's own, which are never saved
        # Room for two versions of a file, or saving the new one would clear the old.
        self.max_file_bytes = min(settings.max_file_megabytes * MEGABYTE, settings.max_total_megabytes * MEGABYTE // 3)

    def name_of(self, path: Path) -> str:
        """How the journal spells an absolute path. `root / name` gives it back."""
        if path.is_relative_to(self.root):
            return str(path.relative_to(self.root))
        return str(path)

    def read(self, name: str) -> tuple[Version | None, bytes | None]:
        """A file's version and bytes as they are on the disk. There are no bytes of what is not to be saved."""
        path = self.root / name
        status = status_of(path)
        if status is None:
            return None, None
        data = None
        if status.st_size <= self.max_file_bytes and path not in self.private:
            data = bytes_of(path, status)
        content = "" if data is None else content_id(data)
        return Version(status.st_mode, content, identity_of(status)), data

    def capture(self, name: str) -> Version | None:
        """Save a file as it is now, and return its version. Raises `OSError`."""
        version, data = self.read(name)
        if data is not None:
            self.contents.save(data)
        return version
