"""Works out what a restore would change, and makes the change. It blocks: use it in a thread."""

import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from lull import LullError, save_file

from .journal import Span
from .store import Blob, Store, is_ignore_file


@dataclass
class Restore:
    now: str  # the snapshot that it starts from
    result: str
    files: dict[str, tuple[Blob | None, Blob | None]] = field(default_factory=dict)  # as each is, and is to be
    edited: set[str] = field(default_factory=set)  # those with changes that are not the session's
    skipped: set[str] = field(default_factory=set)  # changed by the session, but ignored or outside the project


def prepare(store: Store, undone: Sequence[Span], redone: Sequence[Span] = ()) -> Restore:
    """Only files that those spans changed are touched; the user's work in all others stays."""
    now = store.snapshot()
    present = store.files(now)
    wanted: dict[str, Blob | None] = {}
    edited: set[str] = set()
    for span, backwards in [*((span, True) for span in reversed(undone)), *((span, False) for span in redone)]:
        after = span.after or now
        if not (store.has(span.before) and store.has(after)):
            raise LullError("the checkpoints that go back that far have been cleared; /tree can move without the files")
        for path, (start, end) in store.changes(*((after, span.before) if backwards else (span.before, after))).items():
            if start != wanted.get(path, present.get(path)) or span.after is None:
                edited.add(path)
            wanted[path] = end
    wanted = {path: blob for path, blob in wanted.items() if blob != present.get(path)}
    # A change to .gitignore makes files come and go in snapshots that never did on the disk.
    rules = {path: blob for path, blob in (present | wanted).items() if blob and is_ignore_file(path)}
    skipped = {path for path in wanted if path not in present and _is_file(store.root / path)}
    skipped |= store.ignored(wanted, rules) if wanted else set()
    wanted = {path: blob for path, blob in wanted.items() if path not in skipped}
    files = {path: (present.get(path), wanted[path]) for path in sorted(wanted)}
    skipped |= {span.missed for span in (*undone, *redone) if span.missed}
    return Restore(now, store.tree_with(now, wanted) if wanted else now, files, edited & files.keys(), skipped)


def carry_out(store: Store, restore: Restore) -> list[str]:
    """Returns what could not be done. Nothing that the snapshot lacks is removed to make way."""
    kept = {path: blob for path, (_, blob) in restore.files.items() if blob}
    contents = dict(store.contents(kept))
    failures = []
    for path in sorted(restore.files, key=kept.__contains__):  # deletions first: a folder may become a file
        full = store.root / path
        try:
            if os.path.realpath(full.parent) != str(full.parent):
                raise OSError(0, "its folder is now a link")
            if path in kept:
                _write(full, contents[path], kept[path].mode)
            else:
                _delete(full, store.root)
        except OSError as error:
            failures.append(f"{path} ({error.strerror})")
        except LullError as error:
            failures.append(f"{path} ({str(error).removeprefix(f'{full}: ')})")
    return failures


def _is_file(path: Path) -> bool:
    return os.path.islink(path) or os.path.isfile(path)


def _delete(path: Path, root: Path) -> None:
    path.unlink(missing_ok=True)
    with suppress(OSError):
        for folder in path.parents:
            if folder == root or folder.samefile("."):
                break
            folder.rmdir()


def _write(path: Path, content: bytes, mode: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_symlink() or (mode == "120000" and path.is_file()):
        path.unlink()
    elif path.is_dir():
        path.rmdir()
    if mode == "120000":
        os.symlink(content, os.fsencode(path))
        return
    save_file(path, content)
    bits = stat.S_IMODE(path.stat().st_mode)
    if (mode == "100755") != bool(bits & stat.S_IXUSR):
        path.chmod(bits | (bits & 0o444) >> 2 if mode == "100755" else bits & ~0o111)
