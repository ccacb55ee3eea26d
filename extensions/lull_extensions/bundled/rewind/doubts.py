"""Decides which recorded changes are not plainly the session's to take back, and says what no restore can."""

import os
import stat
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lull import counted, escape_name

from .journal import Checkpoint, FileChange, GitState, Version, same_content
from .phrases import name_place
from .store import size_in

LATE = "changed after Lull was killed, so probably not by this session"
FROM_STASH = "it may have come out of the stash, and be the only copy"
FROM_ELSEWHERE = "it may have come from elsewhere, and be the only copy"
ADDED_REPOSITORY = "part of a repository or worktree that was added"

# Tools make these again, and nobody keeps work in them. That cannot be said of "build" or "node_modules".
_CACHES = frozenset(
    {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"}
    | {".eslintcache", ".stylelintcache", ".parcel-cache", ".sass-cache", ".DS_Store"}
)


class _Loss(NamedTuple):
    """A file or folder that was removed without having been saved."""

    time: float  # when its checkpoint began
    version: Version


class Doubts:
    """Judges the changes of `checkpoints`. `everyone` has those of all sessions, and `now` is where git stands."""

    def __init__(self, checkpoints: Sequence[Checkpoint], everyone: Sequence[Checkpoint], now: GitState) -> None:
        self._checkpoints = checkpoints
        self._now = now
        self._exact_by_path: dict[str, list[Checkpoint]] = {}
        earliest = min((one.started for one in checkpoints), default=0)
        for other in everyone:
            if other.exact and other.started >= earliest:
                for path in other.changes:
                    self._exact_by_path.setdefault(path, []).append(other)
        # A content that a restore brings back, or that a command only moved, is no one's only copy.
        self._first_replaced: dict[str, float] = {}
        for checkpoint in reversed(checkpoints):
            for change in checkpoint.changes.values():
                if change.old:
                    self._first_replaced[change.old.content or change.old.identity] = checkpoint.started
        self._losses = list(_losses(checkpoints))
        # When a stash from before these checkpoints last went. An earlier command may have applied it.
        drops = [
            one.started
            for one in checkpoints
            if one.git_after.stashes < min(one.git_before.stashes, checkpoints[0].git_before.stashes)
        ]
        self._old_stash_dropped = max(drops, default=0.0)

    def own_changes(self, checkpoint: Checkpoint) -> dict[str, FileChange]:
        """A checkpoint's changes, less those that another call or session is known to have made meanwhile."""
        if checkpoint.exact:
            return checkpoint.changes
        own = {}
        for path, change in checkpoint.changes.items():
            end = float("inf") if checkpoint.interrupted else checkpoint.ended or checkpoint.started
            theirs = [
                other.changes[path]
                for other in self._exact_by_path.get(path, ())
                if checkpoint.started <= other.started <= end
            ]
            if not theirs or not same_content(theirs[-1].new, change.new):
                own[path] = change
            elif not same_content(change.old, theirs[0].old):  # the command changed it first
                own[path] = change._replace(new=theirs[0].old)
        return own

    def reasons_to_leave(self, checkpoint: Checkpoint) -> dict[str, str]:
        """Why each of a checkpoint's files should stay as it is, unless the user says otherwise."""
        changes = checkpoint.changes
        before = checkpoint.git_before
        is_elsewhere = before.commit and before.branch != self._now.branch and before.commit != self._now.commit
        if is_elsewhere and not self._came_back(checkpoint):
            return dict.fromkeys(changes, f"git has moved from {name_place(before)} to {name_place(self._now)}")
        if checkpoint.exact:
            return {}
        losses = [loss for loss in self._losses if loss.time >= checkpoint.started]
        left_stash = checkpoint.git_after.stashes < before.stashes or checkpoint.started <= self._old_stash_dropped
        new_repositories = tuple(
            os.path.dirname(path) + "/"
            for path, change in changes.items()
            if os.path.basename(path) == ".git" and change.old is None and self._is_only_here(checkpoint, change)
        )
        reasons = {}
        for path, change in changes.items():
            if change.doubt == "late":
                reasons[path] = LATE
            elif path.startswith(new_repositories):
                reasons[path] = ADDED_REPOSITORY
            elif not self._is_only_here(checkpoint, change):
                continue
            elif left_stash:
                reasons[path] = FROM_STASH
            elif change.doubt == "arrived" or any(_may_be_copy(change, checkpoint, loss) for loss in losses):
                reasons[path] = FROM_ELSEWHERE
        return reasons

    def notes(self) -> list[str]:
        """What is unknown about these checkpoints, and what git did meanwhile."""
        notes = []
        causes = [one.unknown or "Lull was killed while it ran" for one in self._checkpoints if _is_incomplete(one)]
        for cause in dict.fromkeys(causes):
            notes.append(f"What {counted(causes.count(cause), 'call')} changed is unknown, or known in part: {cause}.")
        if any(one.interrupted for one in self._checkpoints):
            notes.append("Lull was killed during a command, so some changes counted as that command's may be yours.")
        for root in dict.fromkeys(one.elsewhere for one in self._checkpoints if one.elsewhere):
            notes.append(f"What a subagent did in {escape_name(root)} is not covered, and stays.")
        states = [one.git_before for one in self._checkpoints if one.git_before != GitState()]
        if not states:
            return notes
        then = states[0]
        if (then.branch, then.commit) != (self._now.branch, self._now.commit):
            notes.append(
                f"Git's HEAD has moved from {name_place(then)} to {name_place(self._now)}. "
                "Commits and branches are not taken back."
            )
        if then.stashes != self._now.stashes:
            notes.append(f"Git's stash has changed from {then.stashes} to {self._now.stashes}. It is not taken back.")
        return notes

    def _is_only_here(self, checkpoint: Checkpoint, change: FileChange) -> bool:
        """Whether the new content was nowhere in the project before."""
        if change.new is None or same_content(change.old, change.new):
            return False
        replaced = self._first_replaced.get(change.new.content or change.new.identity)
        return replaced is None or replaced > checkpoint.started

    def _came_back(self, checkpoint: Checkpoint) -> bool:
        """Whether these checkpoints began on the present branch, so that taking them all back ends on its files."""
        first = self._checkpoints[0]
        if first is checkpoint or first.git_before.branch != self._now.branch:
            return False
        arrivals = [one for one in self._checkpoints if one.git_after.branch == self._now.branch]
        return any(one.started >= checkpoint.started and one.git_before.branch != self._now.branch for one in arrivals)


def _losses(checkpoints: Sequence[Checkpoint]) -> Iterator[_Loss]:
    """What these checkpoints removed for good, less what they had made themselves and what nobody would miss."""
    made: set[str] = set()
    for checkpoint in checkpoints:
        arrived = {change.new.identity for change in checkpoint.changes.values() if change.new}
        for path, (old, new, doubt) in checkpoint.changes.items():
            if old is None and not doubt:
                made.add(path)
            elif old and not old.content and new is None and old.identity not in arrived and path not in made:
                is_cache = not _CACHES.isdisjoint(path.split("/"))
                if not is_cache and not _is_empty_file(old):
                    yield _Loss(checkpoint.started, old)


def _is_empty_file(version: Version) -> bool:
    return stat.S_ISREG(version.mode) and bool(version.identity) and size_in(version.identity) == 0


def _may_be_copy(change: FileChange, checkpoint: Checkpoint, loss: _Loss) -> bool:
    """Whether the change made a file that may hold what was lost, then or later."""
    if change.old is not None or change.new is None or _is_empty_file(change.new):
        return False
    if loss.time == checkpoint.started or stat.S_ISDIR(loss.version.mode):
        return True
    return bool(loss.version.identity and change.new.identity) and (
        size_in(loss.version.identity) == size_in(change.new.identity)
    )


def _is_incomplete(checkpoint: Checkpoint) -> bool:
    return bool(checkpoint.unknown) or (checkpoint.ended is None and not checkpoint.exact)
