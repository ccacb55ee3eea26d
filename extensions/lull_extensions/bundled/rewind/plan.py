"""Works out what taking checkpoints back would do to the files as they are now. It blocks: use it in a thread."""

import os
import stat
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from lull import LullError

from .doubts import ADDED_REPOSITORY, FROM_ELSEWHERE, FROM_STASH, LATE, Doubts
from .git import Git
from .git_state import read_git_state
from .journal import LATE_SECONDS, Checkpoint, FileChange, Version, is_unsaved, same_content, same_version
from .phrases import name_files
from .store import CheckpointStore, ContentCleared, changed_at

NOT_SAVED = "not saved: ignored, too large or a .git"
CLEARED = "its checkpoints have been cleared"
UNTICKED = "you chose to keep it"


@dataclass(frozen=True)
class RestoreRequest:
    """The checkpoints to take back and those to repeat, each oldest first."""

    undone: Sequence[Checkpoint]
    redone: Sequence[Checkpoint] = ()
    only: Collection[str] = ()  # files or folders; empty for all
    kept: Collection[str] = ()  # files or folders that the user wants left alone
    despite_doubts: Collection[str] = ()  # files or folders to restore even where there is a reason not to
    for_review: bool = False  # the plan will only be shown, so it includes doubted changes


@dataclass
class RestorePlan:
    """A restore that has yet to be carried out. Each change leads from the disk's present state to the wanted one."""

    files: dict[str, FileChange] = field(default_factory=dict)
    during_command: set[str] = field(default_factory=set)  # so someone else may have made the change
    overwritten: set[str] = field(default_factory=set)  # they hold edits by others, which would go
    merged: set[str] = field(default_factory=set)  # they hold edits by others, which stay
    doubted: dict[str, str] = field(default_factory=dict)  # left alone unless the user ticks them, and why
    cautions: dict[str, str] = field(default_factory=dict)  # in a plan for review: why a restore would leave them
    left: dict[str, str] = field(default_factory=dict)  # left alone in any case, and why
    notes: list[str] = field(default_factory=list)
    ran_commands: bool = False


class _Move(NamedTuple):
    """One step in the life of a file, in the direction in which it is to be made."""

    source: Version | None
    target: Version | None
    exact: bool
    doubt: str
    switches_branch: bool


def is_among(path: str, places: Collection[str]) -> bool:
    """Whether the path is one of these files, or in one of these folders. "." holds everything."""
    return path in places or "." in places or any(str(folder) in places for folder in Path(path).parents)


def make_plan(store: CheckpointStore, request: RestoreRequest) -> RestorePlan:
    """Plan a restore. Others' work stays: in other files always, in the same file where the two can be told apart."""
    everyone = store.journal.read()
    only = _with_other_names(request.only, request)
    kept = _with_other_names(request.kept, request)
    now = read_git_state(store.root)
    plan = RestorePlan()
    moves: dict[str, list[_Move]] = {}
    for checkpoints, backwards in ((request.undone, True), (request.redone, False)):
        doubts = Doubts(checkpoints, everyone, now)
        plan.notes += doubts.notes()
        for checkpoint in reversed(checkpoints) if backwards else checkpoints:
            plan.ran_commands = plan.ran_commands or not checkpoint.exact
            reasons = doubts.reasons_to_leave(checkpoint)
            switches_branch = not checkpoint.exact and checkpoint.git_before.branch != checkpoint.git_after.branch
            for path, (old, new, _) in doubts.own_changes(checkpoint).items():
                if only and not is_among(path, only):
                    continue
                doubt = reasons.get(path, "")
                if checkpoint.ended is None:  # killed in the middle of a write
                    new = store.capture(path)
                    if not checkpoint.is_restore and changed_at(store.root / path) > checkpoint.started + LATE_SECONDS:
                        doubt = LATE
                if doubt and is_among(path, request.despite_doubts):
                    doubt = ""
                source, target = (new, old) if backwards else (old, new)
                moves.setdefault(path, []).append(
                    _Move(source, target, checkpoint.exact and bool(checkpoint.ended), doubt, switches_branch)
                )
    for path in sorted(moves):
        try:
            _plan_file(store, plan, path, moves[path], for_review=request.for_review)
        except ContentCleared:
            plan.left[path] = CLEARED
        except OSError as error:
            plan.left[path] = error.strerror or str(error)
        if path in plan.files and kept and is_among(path, kept):
            del plan.files[path]
            plan.left[path] = UNTICKED
    _leave_unsaved(plan)
    if only:
        plan.notes += _note_on_other_halves(request, only, plan)
    for marked in (plan.during_command, plan.overwritten, plan.merged):
        marked.intersection_update(plan.files)
    plan.notes = list(dict.fromkeys(plan.notes))
    return plan


def _with_other_names(places: Collection[str], request: RestoreRequest) -> set[str]:
    """The places, and where their files were moved from or to. Taking back half a move would delete the file."""
    found = set(places)
    if not found:
        return found
    checkpoints = [*request.undone, *request.redone]
    for checkpoint in [*checkpoints, *reversed(checkpoints)]:  # both ways, for a file that was moved twice
        for source, target in _moves_in(checkpoint):
            if is_among(source, found) or is_among(target, found):
                found |= {source, target}
    return found


def _moves_in(checkpoint: Checkpoint) -> Iterator[tuple[str, str]]:
    """Yield each path that a checkpoint removed, with one that got its content."""
    removed: dict[str, list[str]] = {}
    for path, (old, new, _) in checkpoint.changes.items():
        if old and old.content and new is None:
            removed.setdefault(old.content, []).append(path)
    for path, change in checkpoint.changes.items():
        sources = removed.get(change.new.content) if change.new else None
        if sources:
            # Of equal files, such as empty ones, it is the one whose path ends most like this.
            yield max(sources, key=lambda source: _shared_ending(source, path)), path


def _shared_ending(one: str, other: str) -> int:
    """How many names two paths have in common, counted from their ends."""
    pairs = zip(reversed(one.split("/")), reversed(other.split("/")), strict=False)
    return sum(left == right for left, right in pairs)


def _note_on_other_halves(request: RestoreRequest, only: Collection[str], plan: RestorePlan) -> Iterator[str]:
    """A file that was moved and changed in one call cannot be told from a new one, so name what that call removed."""
    for checkpoint in request.undone:
        changes = checkpoint.changes.items()
        created = [path for path, change in changes if change.old is None and path in plan.files]
        removed = [path for path, change in changes if change.new is None and not is_among(path, only)]
        if created and removed:
            yield (
                f"The call that made {name_files(created)} also removed {name_files(removed)}, which stays removed. "
                "If that was a move, undo both."
            )


def _plan_file(
    store: CheckpointStore, plan: RestorePlan, path: str, moves: Sequence[_Move], *, for_review: bool
) -> None:
    present, data = store.read(path)
    if present and stat.S_ISDIR(present.mode) and not any(_is_folder(move.source) for move in moves):
        present = None  # a folder is in the file's place, and is gone once its own files are
    if present and is_unsaved(moves[0].source):
        present = present._replace(content="")
    wanted = present
    for move in moves:
        if same_version(wanted, move.target):
            continue
        if move.doubt and for_review and _is_worth_showing(move, wanted):
            plan.cautions[path] = move.doubt
        elif move.doubt:
            plan.doubted[path] = move.doubt
            break
        if wanted and wanted.content and (is_unsaved(move.source) or is_unsaved(move.target)):
            plan.left[path] = NOT_SAVED
            break
        if not move.exact:
            plan.during_command.add(path)
        if same_content(wanted, move.source):
            wanted = _with_permissions(move, move.target, wanted)
            continue
        if data is not None:
            store.contents.save(data)
        merged = _merge(store, wanted, move)
        if merged:
            plan.merged.add(path)
        elif wanted is not None:
            plan.overwritten.add(path)
        wanted = _with_permissions(move, merged or move.target, wanted)
    if same_version(present, wanted):
        return
    if wanted and wanted.content and not store.contents.refresh(wanted.content):
        raise ContentCleared(path)
    plan.files[path] = FileChange(present, wanted)


def _is_worth_showing(move: _Move, present: Version | None) -> bool:
    """Whether a review shows a doubted change. What git checked out would bury the session's own work."""
    if move.doubt in (LATE, FROM_STASH, FROM_ELSEWHERE):
        return True
    if move.doubt == ADDED_REPOSITORY or move.switches_branch:
        return False
    return same_content(present, move.source)  # it was made on another branch, and has come along to this one


def _is_folder(version: Version | None) -> bool:
    return version is not None and stat.S_ISDIR(version.mode)


def _with_permissions(move: _Move, version: Version | None, present: Version | None) -> Version | None:
    """A file keeps its present permissions, unless the move is one that changed them."""
    keeps_mode = move.source and move.target and move.source.mode == move.target.mode
    if keeps_mode and version and present and stat.S_IFMT(present.mode) == stat.S_IFMT(version.mode):
        return version._replace(mode=present.mode)
    return version


def _merge(store: CheckpointStore, present: Version | None, move: _Move) -> Version | None:
    """Make the move in a file that has been edited since. Returns `None` if the two touch the same lines."""
    versions = [one for one in (present, move.source, move.target) if one and one.content and not one.is_link]
    if len(versions) < 3:
        return None
    try:
        with tempfile.TemporaryDirectory(dir=store.data_dir) as folder:
            names = ("present", "source", "target")
            for name, version in zip(names, versions, strict=True):
                Path(folder, name).write_bytes(store.contents.load(version.content))
            merged = Git(Path(folder), {"GIT_DIR": os.devnull}).run("merge-file", "--stdout", *names)
    except LullError:
        return None
    return Version(versions[-1].mode, store.contents.save(merged))


def _leave_unsaved(plan: RestorePlan) -> None:
    """What was not saved can be moved back, but is never removed, replaced or recreated."""
    while True:
        leaving = {change.old.identity for change in plan.files.values() if change.old and not change.old.content}
        arriving = {change.new.identity for change in plan.files.values() if change.new and not change.new.content}
        moved = (leaving & arriving) - {""}
        impossible = [
            path
            for path, (old, new, _) in plan.files.items()
            if any(version and not version.content and version.identity not in moved for version in (old, new))
            or (old and new and not (old.content and new.content))
        ]
        if not impossible:
            return
        for path in impossible:
            del plan.files[path]
            plan.left[path] = NOT_SAVED
