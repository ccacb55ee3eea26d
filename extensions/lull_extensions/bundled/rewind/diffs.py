"""What the session changed, in the form that is shown: files with their old and new bytes."""

import difflib
import io
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from lull import escape_name

from .journal import is_unsaved
from .plan import RestorePlan
from .store import CheckpointStore, ContentCleared
from .wording import group_by_reason, name_files, name_files_by_folder

NOT_WATCHED = "What commands did inside ignored folders, or outside the project, is unknown."
_MAX_COMPARED_LINES = 20_000  # comparing more takes too long, and they are shown as replaced
_CONTEXT_LINES = 3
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

    def patch(self) -> str:
        """The change as git would print it."""
        old_name = escape_name(self.renamed_from or self.path)
        new_name = escape_name(self.path)
        lines = [f"diff --git a/{old_name} b/{new_name}\n"]
        if self.renamed_from:
            lines.append(f"rename from {old_name}\nrename to {new_name}\n")
        if self.binary and self.old != self.new:
            lines.append(f"Binary files a/{old_name} and b/{new_name} differ\n")
        elif self.old != self.new:
            lines.append("--- /dev/null\n" if self.old is None else f"--- a/{old_name}\n")
            lines.append("+++ /dev/null\n" if self.new is None else f"+++ b/{new_name}\n")
            for line in _hunk_lines(self.old, self.new):
                lines.append(line.decode(errors="replace"))
                if not line.endswith(b"\n"):
                    lines.append("\n\\ No newline at end of file\n")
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
            path, old, new, during_command=path in plan.during_command, edited_since=path in plan.overwritten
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
    if not (file.old and file.new):
        return replace(file, added=len(_lines(file.new)), removed=len(_lines(file.old)))
    signs = [line[:1] for line in _hunk_lines(file.old, file.new)]
    return replace(file, added=signs.count(b"+"), removed=signs.count(b"-"))


def _hunk_lines(old: bytes | None, new: bytes | None) -> Iterator[bytes]:
    old_lines = _lines(old)
    new_lines = _lines(new)
    # The lines that both share at each end are set aside, which makes a small change in a long file quick.
    start = max(0, _shared_lines(old_lines, new_lines) - _CONTEXT_LINES)
    end = max(0, _shared_lines(old_lines[start:][::-1], new_lines[start:][::-1]) - 2 * _CONTEXT_LINES)
    old_lines = old_lines[start : len(old_lines) - end]
    new_lines = new_lines[start : len(new_lines) - end]
    groups = [[("replace", 0, len(old_lines), 0, len(new_lines))]]
    if max(len(old_lines), len(new_lines)) <= _MAX_COMPARED_LINES:
        groups = [list(group) for group in difflib.SequenceMatcher(None, old_lines, new_lines).get_grouped_opcodes()]
    for group in groups:
        _, old_first, _, new_first, _ = group[0]
        _, _, old_last, _, new_last = group[-1]
        old_range = _range(start + old_first, old_last - old_first)
        new_range = _range(start + new_first, new_last - new_first)
        yield f"@@ -{old_range} +{new_range} @@\n".encode()
        for tag, old_from, old_to, new_from, new_to in group:
            if tag == "equal":
                yield from (b" " + line for line in old_lines[old_from:old_to])
            else:
                yield from (b"-" + line for line in old_lines[old_from:old_to])
                yield from (b"+" + line for line in new_lines[new_from:new_to])


def _lines(data: bytes | None) -> list[bytes]:
    return io.BytesIO(data or b"").readlines()  # unlike `splitlines`, it does not break at a lone CR


def _shared_lines(one: list[bytes], other: list[bytes]) -> int:
    for number, (left, right) in enumerate(zip(one, other, strict=False)):
        if left != right:
            return number
    return min(len(one), len(other))


def _range(skipped: int, length: int) -> str:
    if length == 1:
        return str(skipped + 1)
    return f"{skipped + 1 if length else skipped},{length}"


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
            renamed[file.path] = _counted(replace(file, old=gone.old, renamed_from=gone.path))
    sources = {file.renamed_from for file in renamed.values()}
    return [renamed.get(file.path, file) for file in files if file.path not in sources]


def _are_alike(old: bytes, new: bytes) -> bool:
    old_lines = set(old.splitlines())
    new_lines = set(new.splitlines())
    return len(old_lines & new_lines) * 2 > max(len(old_lines), len(new_lines))
