"""Works out what a restore would change, and makes the change. It blocks: use it in a thread."""

import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from lull import LullError, save_file

from .journal import Span
from .store import EXECUTABLE_MODE, LINK_MODE, Blob, FileChange, SnapshotStore, is_ignore_file


@dataclass
class Restore:
    """A planned restore, from one snapshot to another."""

    now: str  # the snapshot that it starts from
    result: str
    files: dict[str, FileChange] = field(default_factory=dict)
    edited: set[str] = field(default_factory=set)  # those with changes that are not the session's
    skipped: set[str] = field(default_factory=set)  # changed by the session, but ignored or outside the project


def plan_restore(store: SnapshotStore, undone: Sequence[Span], redone: Sequence[Span] = ()) -> Restore:
    """Plan to take back some spans and repeat others. The user's work in files that they did not change stays."""
    now = store.snapshot()
    present = store.files(now)
    wanted: dict[str, Blob | None] = {}
    edited: set[str] = set()

    def replay(span: Span, start: str, end: str) -> None:
        if not (store.has(start) and store.has(end)):
            raise LullError("the checkpoints that go back that far have been cleared; /tree can move without the files")
        for path, change in store.changes(start, end).items():
            # A span that never ended may include changes that the user made afterwards.
            if change.old != wanted.get(path, present.get(path)) or span.after is None:
                edited.add(path)
            wanted[path] = change.new

    for span in reversed(undone):
        replay(span, span.after or now, span.before)
    for span in redone:
        replay(span, span.before, span.after or now)

    differing = {path: blob for path, blob in wanted.items() if blob != present.get(path)}
    skipped = _ignored_now_or_then(store, present, differing)
    to_write = {path: blob for path, blob in differing.items() if path not in skipped}
    files = {path: FileChange(present.get(path), to_write[path]) for path in sorted(to_write)}
    skipped |= {span.missed for span in (*undone, *redone) if span.missed}
    result = store.tree_with(now, to_write) if to_write else now
    return Restore(now, result, files, edited & files.keys(), skipped)


def _ignored_now_or_then(store: SnapshotStore, present: dict[str, Blob], wanted: dict[str, Blob | None]) -> set[str]:
    """A change to .gitignore makes files come and go in snapshots that never did on the disk. These are left alone."""
    if not wanted:
        return set()
    ignored_now = {path for path in wanted if path not in present and _is_file(store.root / path)}
    ignore_files = {path: blob for path, blob in (present | wanted).items() if blob and is_ignore_file(path)}
    return ignored_now | store.ignored(wanted, ignore_files)


def apply_restore(store: SnapshotStore, restore: Restore) -> list[str]:
    """Write and delete the files. Returns those that failed. Nothing that the snapshot lacks is removed to make way."""
    to_write = {path: change.new for path, change in restore.files.items() if change.new}
    to_delete = [path for path in restore.files if path not in to_write]
    contents = dict(store.contents(to_write))
    failures = []
    for path in [*to_delete, *to_write]:  # deletions first: a folder may become a file
        full = store.root / path
        try:
            if os.path.realpath(full.parent) != str(full.parent):
                raise OSError(0, "its folder is now a link")
            if path in to_write:
                _write(full, contents[path], to_write[path].mode)
            else:
                _delete(full, store.root)
        except OSError as error:
            failures.append(f"{path} ({error.strerror})")
        except LullError as error:
            cause = str(error).removeprefix(f"{full}: ")
            failures.append(f"{path} ({cause})")
    return failures


def _is_file(path: Path) -> bool:
    return os.path.islink(path) or os.path.isfile(path)


def _delete(path: Path, root: Path) -> None:
    """Delete the file, and the folders that this leaves empty."""
    path.unlink(missing_ok=True)
    with suppress(OSError):
        for folder in path.parents:
            if folder == root or folder.samefile("."):
                break
            folder.rmdir()


def _write(path: Path, content: bytes, mode: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_symlink() or (mode == LINK_MODE and path.is_file()):
        path.unlink()
    elif path.is_dir():
        path.rmdir()
    if mode == LINK_MODE:
        os.symlink(content, os.fsencode(path))
        return
    save_file(path, content)
    bits = stat.S_IMODE(path.stat().st_mode)
    is_executable = bool(bits & stat.S_IXUSR)
    if mode == EXECUTABLE_MODE and not is_executable:
        read_bits = bits & 0o444
        path.chmod(bits | (read_bits >> 2))  # whoever may read it may run it
    elif mode != EXECUTABLE_MODE and is_executable:
        path.chmod(bits & ~0o111)
