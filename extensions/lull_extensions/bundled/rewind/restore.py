"""Carries out a restore, so that it can be taken back, and be finished if it is cut short. It blocks.

First all that it will replace is saved and the restore is written to the journal. A marker then says that it is under
way. Each file is changed in one step, and only if it is still as planned, so doing it all again is harmless.
"""

import errno
import os
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from lull import LullError, file_lock, save_file

from .journal import Checkpoint, FileChange, Version, is_unsaved, same_content, same_version, unsaved_moves
from .replacing import SCRATCH_GLOB, replacing
from .store import CheckpointStore, describe_failure

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


class Restore:
    """One restore. Between `begin` or `resume` and `release`, no other process takes it for abandoned."""

    def __init__(self, store: CheckpointStore, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self.failures: dict[str, str] = {}  # by path
        self.lacks_room = False  # then it stays unfinished
        self._store = store
        self._marker = store.data_dir / "unfinished" / f"{store.folder.name}-{checkpoint.id}"
        self._held = ExitStack()

    def begin(self) -> None:
        """Save what will be replaced, and record the restore. Raises `LullError`; no file has changed by then."""
        try:
            self._record()
        except OSError as error:
            cause = describe_failure(error)
            raise LullError(f"what /redo would need cannot be saved in {self._store.data_dir} ({cause})") from None

    def _record(self) -> None:
        for path, change in self.checkpoint.changes.items():
            if change.old and change.old.content:
                _, data = self._store.read(path)
                if data is not None:
                    self._store.contents.save(data, durable=True)
        self._take_charge()
        self._marker.touch()
        self._store.journal.write(self.checkpoint)

    def resume(self) -> None:
        """Take up a restore that was cut short. Raises `TimeoutError` if another process is carrying it out."""
        self._take_charge()
        for folder in {(self._store.root / name).parent for name in self.checkpoint.changes}:
            with suppress(OSError):
                for scratch in folder.glob(SCRATCH_GLOB):  # of the file that was being written
                    scratch.unlink()

    def apply(self) -> None:
        """Change the files. What fails is noted in `failures`."""
        changes = self.checkpoint.changes
        sources = {target: source for source, target in unsaved_moves(changes).items()}
        # Deletions come first, as a folder may become a file.
        for path, change in sorted(changes.items(), key=lambda item: item[1].new is not None):
            with self._noting_failure(path):
                if change.new and is_unsaved(change.new):
                    if path not in sources:
                        raise LullError("it was a hard link, and no copy was saved")
                    self._move(sources[path], path, change.new)
                elif not is_unsaved(change.old):
                    self._change(path, change)
        if not self.lacks_room:
            self._finish()

    def cancel(self) -> None:
        """Give up a restore that has not changed any file."""
        self.checkpoint.changes = {}
        self.checkpoint.taken_back = True
        self._finish()

    def release(self) -> None:
        """Stop being in charge of the restore."""
        if not self._marker.exists():
            with suppress(OSError):
                self._marker.with_suffix(".lock").unlink()
        self._held.close()

    def _take_charge(self) -> None:
        self._held.enter_context(file_lock(self._marker.with_suffix(".lock"), timeout=0))

    def _finish(self) -> None:
        for path in self.failures:
            del self.checkpoint.changes[path]
        self.checkpoint.ended = time.time()
        with suppress(OSError):  # the marker then stays, and the next start finds nothing left to change
            self._store.journal.write(self.checkpoint)
            self._marker.unlink(missing_ok=True)

    @contextmanager
    def _noting_failure(self, path: str) -> Iterator[None]:
        try:
            yield
        except (OSError, LullError) as error:
            cause = error.__cause__ if isinstance(error.__cause__, OSError) else error
            self.failures[path] = describe_failure(cause)
            if isinstance(cause, OSError) and cause.errno in _NO_ROOM:
                self.lacks_room = True

    def _change(self, name: str, change: FileChange) -> None:
        path = self._real_path(name)
        present, _ = self._store.read(name)
        if present and stat.S_ISDIR(present.mode):
            path.rmdir()
            present = None
        if same_version(present, change.new):
            return
        if not (same_content(present, change.old) or same_content(present, change.new)):
            raise LullError("it has been changed again")
        if change.new is None:
            path.unlink()
            self._remove_empty_folders(path)
        else:
            _write(path, self._store.contents.load(change.new.content), change.new, present)

    def _move(self, source: str, target: str, version: Version) -> None:
        present, _ = self._store.read(target)
        if same_content(present, version):
            return
        if present is not None:
            raise LullError("something else is there now")
        path = self._real_path(target)
        path.parent.mkdir(parents=True, exist_ok=True)
        self._real_path(source).rename(path)
        self._remove_empty_folders(self._store.root / source)

    def _real_path(self, name: str) -> Path:
        path = self._store.root / name
        if os.path.realpath(path.parent) != str(path.parent):
            raise LullError("its folder is now a link")
        return path

    def _remove_empty_folders(self, path: Path) -> None:
        with suppress(OSError):
            for folder in path.parents:
                if self._store.root not in folder.parents or folder.samefile("."):
                    break
                folder.rmdir()


def unfinished_restores(store: CheckpointStore) -> list[Restore]:
    """The project's restores that were begun and not finished, oldest first. Some may still be under way."""
    markers = {path.name.partition("-")[2]: path for path in store.data_dir.glob(f"unfinished/{store.folder.name}-*")}
    return [Restore(store, checkpoint) for checkpoint in store.journal.read() if checkpoint.id in markers]


def _write(path: Path, data: bytes, version: Version, present: Version | None) -> None:
    permissions = stat.S_IMODE(version.mode)
    if present and present.mode == version.mode and not version.is_link and os.access(path, os.W_OK):
        save_file(path, data)  # it keeps the owner and the other names
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as scratch:
        if version.is_link:
            os.symlink(data, os.fsencode(scratch))
        else:
            scratch.touch(0o600)
            scratch.write_bytes(data)
            scratch.chmod(permissions)
