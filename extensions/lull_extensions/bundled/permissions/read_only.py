"""Finds the files and folders that the sandbox keeps read-only because of the `edit(...)` rules."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from .patterns import PathPattern
from .places import MAX_WALKED, NOT_WALKED, Target
from .rules import Rules

MAX_PATHS = 100  # of one rule; each is a mount, which every command pays for
_REASONS = {
    "deny": "the user's rule {} denies changing it. Do not look for a way around that.",
    "ask": "the user's rule {} covers it. Change it with a file tool, or a plain command such as rm, which asks.",
}


@dataclass
class ReadOnlyPaths:
    """What the rules under `deny` and `ask` keep from being changed."""

    reasons: dict[Path, str] = field(default_factory=dict)  # worded for the model
    cut_short: list[str] = field(default_factory=list)  # the rules that cover more than `MAX_PATHS`


def read_only_paths(rules: Rules, root: Path) -> ReadOnlyPaths:
    """Look the rules' patterns up on the disk. It blocks."""
    found = ReadOnlyPaths()
    for list_name, reason in _REASONS.items():
        for rule in rules.lists[list_name]:
            if rule.path is None or rule.kind != "edit":
                continue
            paths = list(islice(_matches(rule.path, root), MAX_PATHS + 1))
            if len(paths) > MAX_PATHS:
                found.cut_short.append(rule.text)
            for path in paths[:MAX_PATHS]:
                found.reasons.setdefault(path, reason.format(rule.text))
    return found


def _matches(pattern: PathPattern, root: Path) -> Iterator[Path]:
    """The outermost paths that match. Those near the top come first, so that a large project does not hide them."""
    if not pattern.has_wildcard:
        yield pattern.folder
        return
    start = root if root.is_relative_to(pattern.folder) else pattern.folder
    waiting = deque([(str(start), True)])
    for _ in range(MAX_WALKED):
        if not waiting:
            return
        path, is_entered = waiting.popleft()
        if pattern.may_match(Target.as_written(root, path)):
            yield Path(path)
        elif is_entered and len(waiting) < MAX_WALKED:
            with suppress(OSError), os.scandir(path) as entries:
                for entry in entries:
                    waiting.append((entry.path, entry.is_dir(follow_symlinks=False) and entry.name not in NOT_WALKED))
