"""What the session changed, in the form that is shown: files with their old and new bytes."""

import stat
from dataclasses import dataclass, replace
from pathlib import Path

from lull import escape_name, unified_diff

from .journal import is_unsaved
from .phrases import group_by_reason, name_files, name_files_by_folder
from .plan import RestorePlan
from .store import CheckpointStore, ContentCleared

NOT_WATCHED = "What commands did inside ignored folders, or outside the project, is unknown."
_MAX_RENAME_CANDIDATES = 50


@dataclass(frozen=True)
class FileDiff:
    """One changed file. `old` and `new` are `None` where it does not exist."""

    path: str  # from the project's root, or absolute if outside it
    old: bytes | None
    new: bytes | None
    added: int = 0
    removed: int = 0
    binary: bool = False
    renamed_from: str | None = None
    during_command: bool = False  # so someone else may have made the change
    edited_since: bool = False  # it holds edits by others that cannot be told from the session's
    caution: str = ""  # why /undo leaves it unless it is forced
    old_mode: int = 0  # as in `st_mode`; 0 where the file does not exist
    new_mode: int = 0

    @property
    def mode_change(self) -> tuple[str, str] | None:
        """The old and the new mode in octal, if the file had one and now has another."""
        if not self.old_mode or not self.new_mode:
            return None
        old = _octal(self.old_mode)
        new = _octal(self.new_mode)
        return None if old == new else (old, new)

    def patch(self) -> str:
        """The change as git would print it."""
        old_name = escape_name(self.renamed_from or self.path)
        new_name = escape_name(self.path)
        lines = [f"diff --git a/{old_name} b/{new_name}\n"]
        if self.mode_change:
            old_mode, new_mode = self.mode_change
            lines.append(f"old mode {old_mode}\nnew mode {new_mode}\n")
        elif self.new_mode and not self.old_mode:
            lines.append(f"new file mode {_octal(self.new_mode)}\n")
        elif self.old_mode and not self.new_mode:
            lines.append(f"deleted file mode {_octal(self.old_mode)}\n")
        if self.renamed_from:
            lines.append(f"rename from {old_name}\nrename to {new_name}\n")
        if self.binary and self.old != self.new:
            lines.append(f"Binary files a/{old_name} and b/{new_name} differ\n")
        elif self.old != self.new:
            old = _text(self.old)
            new = _text(self.new)
            name = f"a/{old_name}" if new is None else f"b/{new_name}"
            lines.append(unified_diff(name, old, new, moved_from=f"a/{old_name}").text)
        return "".join(lines)


@dataclass(frozen=True)
class ChangeList:
    """The changed files of a project, and sentences about what is unknown or not covered."""

    root: Path
    files: list[FileDiff]
    notes: list[str]


def list_changes(store: CheckpointStore, plan: RestorePlan) -> ChangeList:
    """The changes that `plan` would take back. It blocks."""
    files = []
    left = plan.doubted | plan.left
    for path, (present, wanted, _) in plan.files.items():
        if is_unsaved(present) or is_unsaved(wanted):
            left[path] = "moved, and not saved"
            continue
        try:
            old = store.contents.load(wanted.content) if wanted else None
        except ContentCleared as error:
            left[path] = str(error)
            continue
        new = store.read(path)[1] if present else None
        file = FileDiff(
            path,
            old,
            new,
            during_command=path in plan.during_command,
            edited_since=path in plan.overwritten,
            caution=plan.cautions.get(path, ""),
            old_mode=wanted.mode if wanted else 0,
            new_mode=present.mode if present else 0,
        )
        files.append(_counted(file))
    notes = list(plan.notes)
    if plan.overwritten:
        notes.append(f"Includes edits made outside this session: {name_files(plan.overwritten)}")
    for reason, paths in group_by_reason(left).items():
        notes.append(f"Not shown ({reason}): {name_files_by_folder(paths)}")
    if plan.ran_commands and not files:
        notes.append(NOT_WATCHED)
    return ChangeList(store.root, _with_renames(files), notes)


def _counted(file: FileDiff) -> FileDiff:
    if any(b"\0" in data[:8000] for data in (file.old, file.new) if data):
        return replace(file, binary=True)
    diff = unified_diff(file.path, _text(file.old), _text(file.new))
    return replace(file, added=diff.added, removed=diff.removed)


def _octal(mode: int) -> str:
    """A mode as git spells it, but with all of a file's permissions, so that a `chmod 600` shows too."""
    if stat.S_ISLNK(mode):
        return f"{stat.S_IFLNK:o}"
    return f"{mode:o}"


def _text(data: bytes | None) -> str | None:
    # Bytes that are not UTF-8 must still differ from each other.
    return None if data is None else data.decode(errors="surrogateescape")


def _with_renames(files: list[FileDiff]) -> list[FileDiff]:
    """Join each new file with a deleted one that had the same content, or at least half of its lines."""
    deleted = {file.path: file for file in files if file.new is None and file.old}
    by_content = {file.old: path for path, file in deleted.items()}
    renamed = {}
    for file in files:
        if file.old is not None or not file.new:
            continue
        source = by_content.get(file.new)
        if source not in deleted and len(deleted) <= _MAX_RENAME_CANDIDATES:
            source = next((path for path, gone in deleted.items() if _are_alike(gone.old or b"", file.new)), None)
        if source in deleted:
            gone = deleted.pop(source)
            renamed[file.path] = _counted(replace(file, old=gone.old, old_mode=gone.old_mode, renamed_from=gone.path))
    sources = {file.renamed_from for file in renamed.values()}
    return [renamed.get(file.path, file) for file in files if file.path not in sources]


def _are_alike(old: bytes, new: bytes) -> bool:
    old_lines = set(old.splitlines())
    new_lines = set(new.splitlines())
    return len(old_lines & new_lines) * 2 > max(len(old_lines), len(new_lines))
