"""Finds the parts of a git repository that commands must write to, and those that would run code outside."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from lull import ProgramNotFoundError, run_program

from .backend import real

_GIT_SECONDS = 20
# Settings can name programs, and the other two say where git finds its settings.
_GUARDED_FILES = ("config", "config.worktree", "commondir", "gitdir")
_SUBMODULE_PATH = re.compile(rb"^\s*path\s*=\s*(.+?)\s*$", re.MULTILINE)


@dataclass(frozen=True)
class GitFolders:
    """Where git keeps a project's history and hooks.

    It is found once, so that a command cannot make another folder writable by pointing `.git` at it.
    """

    root: Path
    common: Path | None = None  # outside `root` for a linked worktree or a submodule
    hooks: Path | None = None

    @classmethod
    def find(cls, root: Path) -> "GitFolders":
        """Ask git. It blocks."""
        lines = git(root, ["rev-parse", "--git-common-dir", "--git-path", "hooks"])
        if lines is None or not os.path.lexists(root / ".git"):
            return cls(root)
        common, hooks = (real(root / line) for line in os.fsdecode(lines).splitlines())
        return cls(root, common, hooks)

    def folders(self) -> list[Path]:
        """Git's own folders, also one that a command has made since. As mounts, they cannot be renamed away."""
        found = {self.common} if self.common else set()
        own = self.root / ".git"
        if own.is_dir() and not own.is_symlink():
            found.add(own)
        return [folder for folder in found if folder.is_dir()]

    def guarded(self) -> Iterator[Path]:
        """The hooks and settings of the repository, its worktrees and its submodules. Some may not exist."""
        if self.hooks and self.hooks != self.root:
            yield self.hooks
        for folder in self.folders():
            yield from _guarded_in(folder)
        yield from _pointers(self.root)


def git(root: Path, arguments: Sequence[str]) -> bytes | None:
    """Run git outside the sandbox and return its output; `None` without git or a repository. It blocks."""
    # Not QuietGit, which would hide where the hooks are.
    try:
        result = run_program(["git", "-c", "core.fsmonitor=false", *arguments], cwd=root, timeout=_GIT_SECONDS)
    except (ProgramNotFoundError, OSError):
        return None
    return result.stdout if result.ok else None


def _guarded_in(folder: Path) -> Iterator[Path]:
    if (folder / "objects").is_dir() and os.access(folder, os.W_OK) and not os.path.lexists(folder / "hooks"):
        (folder / "hooks").mkdir(exist_ok=True)  # only what exists can be guarded
    yield folder / "hooks"
    for name in _GUARDED_FILES:
        yield folder / name
    for holder in ("worktrees", "modules"):
        for parent, folders, files in os.walk(folder / holder):
            if "HEAD" in files:
                folders.clear()
                yield from _guarded_in(Path(parent))


def _pointers(checkout: Path) -> Iterator[Path]:
    """The `.git` files of a checkout and its submodules, which say where the git folder is."""
    if (checkout / ".git").is_file():
        yield checkout / ".git"
    listing = checkout / ".gitmodules"
    if listing.is_file():
        for name in _SUBMODULE_PATH.findall(listing.read_bytes()):
            submodule = real(checkout / os.fsdecode(name))
            if checkout in submodule.parents:
                yield from _pointers(submodule)
