"""Reads where the user's repository stands from its files, since an edit cannot wait for a git process."""

import os
from functools import lru_cache
from pathlib import Path

from lull import git_folder

from .journal import GitState


def common_git_folder(root: Path) -> Path:
    """The folder with what all worktrees of the repository share."""
    folder = git_folder(root)
    return folder / _text(folder, "commondir")


def read_git_state(root: Path) -> GitState:
    """The branch, the commit and the number of stashes. All are empty outside a repository."""
    folder = git_folder(root)
    head = _text(folder, "HEAD")
    if not head:
        return GitState()
    common = folder / _text(folder, "commondir")
    stashes = len(_text(common, "logs/refs/stash").splitlines())
    if not head.startswith("ref: "):
        return GitState("", head, stashes)
    ref = head.removeprefix("ref: ")
    commit = _text(common, ref)
    if not commit and (common / "packed-refs").exists():
        commit = _packed_commit(common, (common / "packed-refs").stat().st_mtime_ns, ref)
    return GitState(ref.removeprefix("refs/heads/"), commit, stashes)


@lru_cache(8)
def _packed_commit(folder: Path, modified_ns: int, ref: str) -> str:
    before, found, _ = (_text(folder, "packed-refs") + "\n").partition(f" {ref}\n")
    return before.rpartition("\n")[2] if found else ""


def _text(folder: Path, name: str) -> str:
    try:
        with open(f"{folder}/{name}", "rb", buffering=0) as file:
            return os.fsdecode(file.read()).strip()
    except OSError:
        return ""
