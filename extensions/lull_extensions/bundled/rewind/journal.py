"""The journal: for each call that changed files, what they were before and after.

It lies beside the saved contents and not in the session, so that a call leaves no entry of its own there. Forks keep
their entries' ids, and with them their checkpoints.
"""

import json
import os
import stat
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from lull import AssistantMessage, Entry, ToolResultMessage, short_id

FORMAT = 1
LATE_SECONDS = 2  # after Lull's last sign of life, a change is no longer taken for its call's


class Version(NamedTuple):
    """One state of a file. Without `content` it was not saved, and only `identity` can recognise it."""

    mode: int  # as in `st_mode`
    content: str = ""  # the id of its bytes in the store
    identity: str = ""  # inode, size and time, which a move keeps

    @property
    def is_link(self) -> bool:
        """Whether it is a symbolic link, whose content is its target."""
        return stat.S_ISLNK(self.mode)


class FileChange(NamedTuple):
    """A file before and after. `None` means that it does not exist."""

    old: Version | None
    new: Version | None
    # "arrived": its content is older than the command. "late": it changed after Lull was killed.
    doubt: Literal["", "arrived", "late"] = ""


class GitState(NamedTuple):
    """Where the user's repository stands."""

    branch: str = ""  # empty if HEAD is detached, or there is no repository
    commit: str = ""
    stashes: int = 0


@dataclass
class Checkpoint:
    """What one call, !command or restore changed. Its fields are the keys of a line of the journal."""

    # A "rewind" moved the conversation too; a "revert" changed only files.
    kind: Literal["call", "shell", "rewind", "revert"]
    entry: str  # a key: of a !command's own entry, or else of the leaf when it began
    session: str
    exact: bool = True  # False for a command: its changes are whatever happened while it ran
    call_id: str = ""
    changes: dict[str, FileChange] = field(default_factory=dict)  # by path: from the root, or absolute if outside it
    git_before: GitState = field(default_factory=GitState)
    git_after: GitState = field(default_factory=GitState)
    unknown: str = ""  # why some of its changes may be missing
    elsewhere: str = ""  # the other project, such as a worktree, in which a subagent made this call
    started: float = field(default_factory=time.time)
    ended: float | None = None  # None while it runs, and if Lull was killed meanwhile
    interrupted: bool = False  # Lull was killed, and its changes were worked out later
    title: str = ""  # of a restore
    made_by: Literal["undo", "redo", "review"] = "undo"  # of a restore
    destination: str | None = None  # of a rewind: the id of the new leaf
    taken_back: bool = False  # of a restore: /redo is done with it
    read_only_tools: list[str] = field(default_factory=list)  # that the session had called: they need no checkpoint
    id: str = field(default_factory=lambda: short_id(12))

    @property
    def is_restore(self) -> bool:
        """Whether it records an undo, a redo or a revert."""
        return self.kind in ("rewind", "revert")


def is_unsaved(version: Version | None) -> bool:
    """Whether something was there, of which the store has no copy."""
    return version is not None and not version.content


def same_content(one: Version | None, other: Version | None) -> bool:
    """Whether two versions are known to hold the same, whatever their permissions."""
    if one is None or other is None:
        return one is other
    if one.content and other.content:
        return one.content == other.content and one.is_link == other.is_link
    return bool(one.identity) and one.identity == other.identity


def same_version(one: Version | None, other: Version | None) -> bool:
    """Whether two versions have the same content and permissions."""
    if one and other and one.mode != other.mode and not one.is_link:
        return False
    return same_content(one, other)


def unsaved_moves(changes: Mapping[str, FileChange]) -> dict[str, str]:
    """Where these changes take each thing of which the store has no copy, by the path that it leaves."""
    targets: dict[str, list[str]] = {}  # hard links share an identity
    for path, (_, new, _) in changes.items():
        if new and not new.content:
            targets.setdefault(new.identity, []).append(path)
    moves = {}
    for path, (old, _, _) in changes.items():
        if old and not old.content and targets.get(old.identity):
            moves[path] = targets[old.identity].pop(0)
    return moves


def key_of(entry: Entry) -> str:
    """How the journal names an entry. An id alone is unique only within its session."""
    return f"{entry.id}@{entry.timestamp}"


def entry_id_in(key: str) -> str | None:
    """The entry's id in a key. The empty key stands for the place before the first entry."""
    return key.partition("@")[0] or None


def append_line(path: Path, value: object) -> None:
    """Add JSON to a private file. The line break comes first, to close a line that was cut off."""
    with open(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "wb") as file:
        file.write(b"\n" + json.dumps(value).encode())


class Journal:
    """A folder with a file for each writer, so that none needs a lock. The latest line about a checkpoint counts."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._own_file: Path | None = None
        self._read_up_to: dict[Path, int] = {}
        self._latest: dict[str, tuple[int, Checkpoint]] = {}  # by id, with the time of its line
        self._reading = threading.Lock()

    def write(self, checkpoint: Checkpoint) -> None:
        """Add a checkpoint, or a newer version of one. Raises `OSError`."""
        if self._own_file is None or not self._own_file.exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            # A new name, as readers remember how far they have read in a file that may have been deleted since.
            self._own_file = self._folder / f"{short_id(12)}.jsonl"
        append_line(self._own_file, {"format": FORMAT, "written": time.time_ns(), **vars(checkpoint)})

    def read(self) -> list[Checkpoint]:
        """Every checkpoint of the project, oldest first. Damaged lines are passed over."""
        with self._reading:
            for path in self._folder.glob("*.jsonl"):
                with suppress(FileNotFoundError):
                    self._read_new_lines(path)
            checkpoints = [checkpoint for _, checkpoint in self._latest.values()]
        return sorted(checkpoints, key=lambda checkpoint: checkpoint.started)

    def _read_new_lines(self, path: Path) -> None:
        position = self._read_up_to.get(path, 0)
        if path.stat().st_size == position:
            return
        with path.open("rb") as file:
            file.seek(position)
            for line in file:
                position += len(line)
                with suppress(ValueError, TypeError, KeyError, AttributeError):
                    written, checkpoint = _parse(line)
                    if checkpoint.id not in self._latest or written >= self._latest[checkpoint.id][0]:
                        self._latest[checkpoint.id] = (written, checkpoint)
                    # Only past a whole line: the last one may still be being written.
                    self._read_up_to[path] = position


def _parse(line: bytes) -> tuple[int, Checkpoint]:
    values = json.loads(line)
    if values.pop("format") != FORMAT:
        raise ValueError("written by a later Lull")
    written = int(values.pop("written"))
    checkpoint = Checkpoint(**values)
    checkpoint.git_before = GitState(*values["git_before"])
    checkpoint.git_after = GitState(*values["git_after"])
    checkpoint.changes = {
        path: FileChange(Version(*old) if old else None, Version(*new) if new else None, doubt)
        for path, (old, new, doubt) in values["changes"].items()
    }
    return written, checkpoint


def unrecorded(checkpoints: Sequence[Checkpoint], branch: Sequence[Entry], read_only: Set[str]) -> list[Checkpoint]:
    """A stand-in for each call on the branch that ran and may have changed files, but has no checkpoint."""
    recorded = {checkpoint.entry for checkpoint in checkpoints if checkpoint.kind == "call"}
    read_only = {*read_only, *(name for checkpoint in checkpoints for name in checkpoint.read_only_tools)}
    missing = []
    keys: list[str] = []  # of the last message, and of the entries since
    for entry in branch:
        message = entry.message
        may_have_written = (
            isinstance(message, ToolResultMessage) and message.duration is not None and message.name not in read_only
        )
        if may_have_written and keys and recorded.isdisjoint(keys):
            missing.append(Checkpoint("call", keys[-1], "", unknown="no checkpoint was taken", id=keys[-1]))
        if message is not None:
            keys = []
        keys.append(key_of(entry))
    return missing


def _is_real_result(message: object) -> bool:
    """Going back into a step closes its later calls with a result that says so. On that branch they have not run."""
    if not isinstance(message, ToolResultMessage):
        return False
    return not (isinstance(message.details, dict) and message.details.get("taken_back"))


def _between_steps(branch: Sequence[Entry]) -> Iterator[Entry]:
    """The entries at which no call waits for its result. A call that begins there is a background subagent's."""
    waiting = 0
    for entry in branch:
        message = entry.message
        if isinstance(message, AssistantMessage):
            waiting = len(message.calls)
        elif isinstance(message, ToolResultMessage):
            waiting -= 1
        if waiting <= 0:
            yield entry


def on_branch(checkpoints: Iterable[Checkpoint], branch: Sequence[Entry]) -> list[Checkpoint]:
    """The changes that have happened by the end of `branch`. A call's change counts once its result is there."""
    reached: set[tuple[str, str]] = set()  # the kind and the entry of each checkpoint that counts
    next_message_is_result = False
    for entry in reversed(branch):
        key = key_of(entry)
        reached.add(("shell", key))
        reached.add(("revert", key))
        if next_message_is_result:
            reached.add(("call", key))
        if entry.message is not None:
            next_message_is_result = _is_real_result(entry.message)
    reached.update(("call", key_of(entry)) for entry in _between_steps(branch))
    return [checkpoint for checkpoint in checkpoints if (checkpoint.kind, checkpoint.entry) in reached]
