"""Finds and creates the worktrees that Lull keeps for a repository."""

import itertools
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from lull import LullError, QuietGit, file_lock, in_main_checkout, path_key, suggest, worktrees_folder

INCLUDE_FILE = ".worktreeinclude"
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]*(\.[A-Za-z0-9_-]+)*")
_NAME_CHARS = 64
_WORDS_IN_NAME = 4
_LOCK_SECONDS = 120


def git(folder: Path, *arguments: str) -> str:
    """The output of a git command, without its last line break. No hook runs. Raises LullError."""
    return os.fsdecode(QuietGit(folder, watched=False).run(*arguments)).removesuffix("\n")


def git_paths(folder: Path, command: str, *arguments: str) -> list[str]:
    """The paths that a git command lists."""
    return QuietGit(folder, watched=False).paths(command, "-z", *arguments)


@dataclass(frozen=True)
class Worktree:
    """One of Lull's worktrees."""

    path: Path

    @property
    def name(self) -> str:
        """What the user calls it."""
        return self.path.name

    @property
    def branch(self) -> str:
        """The branch that was made for it."""
        return f"lull/{self.name}"

    @property
    def lock(self) -> Path:
        """The lock file that is held while a subagent works in it."""
        return self.path.with_name(f".{self.name}.lock")


class Repository:
    """The repository of the checkout `root`. Its methods block, and raise LullError or OSError."""

    def __init__(self, root: Path, data_folder: Path) -> None:
        if not os.path.exists(root / ".git"):
            raise LullError(f"worktrees need a git repository, and {root} is not in one")
        self.root = root
        self.main = in_main_checkout(root)
        digest = path_key(self.main, 8)
        self.folder = worktrees_folder(data_folder) / f"{self.main.name}-{digest}"

    def worktrees(self) -> list[Worktree]:
        """Lull's worktrees of this repository, by name."""
        paths = sorted(marker.parent for marker in self.folder.glob("*/.git"))
        return [Worktree(path) for path in paths if in_main_checkout(path) == self.main]

    def find(self, name: str) -> Worktree:
        """The worktree of that name. Without a name, the one that `root` is, or the only one."""
        known = {worktree.name: worktree for worktree in self.worktrees()}
        if not known:
            raise LullError("this repository has no worktree of Lull's; make one with /worktree new")
        if not name and self.root != self.main:
            name = self.root.name
        if not name and len(known) == 1:
            [name] = known
        if not name:
            raise LullError(f"name a worktree: {', '.join(known)}")
        if name not in known:
            raise LullError(f'there is no worktree "{name}"{suggest(name, known) or "; /worktree lists them"}')
        return known[name]

    def open(self, name: str, hint: str = "") -> Worktree:
        """The worktree of that name, made if need be. Without a name, a new one that is named after `hint`."""
        if name and (not _NAME.fullmatch(name) or len(name) > _NAME_CHARS or name.endswith(".lock")):
            raise LullError(f'"{name}" cannot name a worktree; use up to {_NAME_CHARS} letters, digits, - and _')
        if self.folder.is_relative_to(self.main):
            raise LullError(f"worktrees would be in {self.folder}, inside the repository; set LULL_HOME outside it")
        if not git(self.root, "rev-list", "-1", "--ignore-missing", "HEAD", "--"):
            raise LullError("a worktree starts from a commit, and this repository has none yet")
        if not (self.main / ".git").is_dir():
            raise LullError(f"{self.main} is a submodule or a worktree that Lull did not make; use the main checkout")
        with file_lock(self.folder / ".lock", _LOCK_SECONDS):
            worktree = Worktree(self.folder / (name or self._free_name(hint)))
            if worktree not in self.worktrees():
                self._create(worktree)
        return worktree

    def same_folder_in(self, worktree: Worktree, folder: Path) -> Path:
        """The worktree's copy of a folder of this checkout, or its root if it has none."""
        copy = worktree.path / folder.relative_to(self.root)
        return copy if copy.is_dir() else worktree.path

    def included_files(self) -> list[str]:
        """The files of this checkout that git does not track and `.worktreeinclude` names."""
        patterns = self.root / INCLUDE_FILE
        if not patterns.is_file():
            return []
        return git_paths(self.root, "ls-files", "--others", "--ignored", f"--exclude-from={patterns}")

    def has_branch(self, worktree: Worktree) -> bool:
        """Whether the branch for that worktree exists."""
        return bool(git(self.root, "branch", "--list", worktree.branch))

    def _free_name(self, hint: str) -> str:
        words = re.findall("[a-z0-9]{1,12}", hint.lower())
        stem = "-".join(words[:_WORDS_IN_NAME]) or "work"
        worktree = Worktree(self.folder / stem)
        numbers = itertools.count(2)
        while os.path.lexists(worktree.path) or self.has_branch(worktree):
            worktree = Worktree(self.folder / f"{stem}-{next(numbers)}")
        return worktree.name

    def _create(self, worktree: Worktree) -> None:
        if os.path.lexists(worktree.path):
            raise LullError(f"{worktree.path} exists, and is no worktree of this repository; choose another name")
        if self.has_branch(worktree):
            raise LullError(f"the branch {worktree.branch} exists without its worktree; choose another name")
        git(self.root, "worktree", "add", "--quiet", "-b", worktree.branch, str(worktree.path), "HEAD")
        for name in self.included_files():
            self._copy(name, worktree)

    def _copy(self, name: str, worktree: Worktree) -> None:
        source = self.root / name
        copy = worktree.path / name
        # A link that the commit holds could lead out of the worktree.
        if os.path.lexists(copy) or not copy.resolve().is_relative_to(worktree.path):
            return
        copy.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith("/"):  # a repository inside this one
            shutil.copytree(source, copy, symlinks=True)
        else:
            shutil.copy2(source, copy, follow_symlinks=False)
