"""Puts a planned restore into words, for the question before it and the report after it."""

from typing import NamedTuple

from lull import escape_name

from .diffs import NOT_WATCHED, ChangeList
from .journal import FileChange, unsaved_moves
from .phrases import group_by_reason, name_files, name_files_by_folder
from .plan import RestorePlan

DURING_COMMAND = "(during a command)"


class Preview(NamedTuple):
    """A line for each file, by path, and the sentences that go with them."""

    warnings: list[str]
    rows: dict[str, str]  # the files that change
    doubted_rows: dict[str, str]  # those that change only if they are ticked
    ticked_rows: dict[str, str]  # how each of the doubted rows reads once it is ticked
    notes: list[str]

    def text(self, max_rows: int | None = None) -> str:
        """All of it, or with only the first `max_rows` files of each kind."""
        lines = list(self.warnings)
        for rows in (self.rows, self.doubted_rows):
            lines += list(rows.values())[:max_rows]
            if max_rows and len(rows) > max_rows:
                lines.append(f"and {len(rows) - max_rows:,} more")
        return "\n".join([*lines, *self.notes])


def preview_of(plan: RestorePlan, changes: ChangeList) -> Preview:
    """Describe the plan. `changes` is what it takes back, for the counts and the renames."""
    listed = {file.path: file for file in changes.files}
    old_names = unsaved_moves(plan.files) | {
        file.path: file.renamed_from for file in changes.files if file.renamed_from
    }
    named_in_a_rename = set(old_names.values())
    rows = {}
    for path, change in plan.files.items():
        if path in named_in_a_rename:
            continue
        file = listed.get(path)
        parts = [f"{_verb_for(change):<9}{escape_name(path)}"]
        if path in old_names:
            parts = [f"{'rename':<9}{escape_name(path)} → {escape_name(old_names[path])}"]
        if file and file.old != file.new:
            parts.append("binary" if file.binary else f"+{file.removed} -{file.added}")
        if path in plan.during_command:
            parts.append(DURING_COMMAND)
        rows[path] = "  ".join(parts)
    doubted_rows = {}
    ticked_rows = {}
    for path, reason in plan.doubted.items():
        if path not in plan.files:
            doubted_rows[path] = f"{'leave':<9}{escape_name(path)}  ({reason})"
            ticked_rows[path] = f"{'undo':<9}{escape_name(path)}  ({reason})"
    warnings = []
    if plan.overwritten:
        warnings.append(f"Warning: this overwrites your own later edits to {name_files(plan.overwritten)}")
    notes = []
    if plan.merged:
        notes.append(f"Later edits stay in {name_files(plan.merged)}.")
    for path in sorted(plan.doubted.keys() & plan.files.keys()):
        notes.append(f"Only the later changes to {escape_name(path)} are taken back: {plan.doubted[path]}.")
    for reason, paths in group_by_reason(plan.left).items():
        notes.append(f"Not taken back ({reason}): {name_files_by_folder(paths)}")
    notes += plan.notes
    if plan.ran_commands and not plan.files:
        notes.append(NOT_WATCHED)
    return Preview(warnings, rows, doubted_rows, ticked_rows, notes)


def _verb_for(change: FileChange) -> str:
    if change.new is None:
        return "delete"
    if change.old is None:
        return "recreate"
    return "restore"
