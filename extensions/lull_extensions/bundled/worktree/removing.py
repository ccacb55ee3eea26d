"""Removes a worktree and its branch, if nothing would be lost. Git alone would delete ignored files without a word."""

import filecmp
import os
from pathlib import Path

from lull import LiveSession, LullError, counted, file_lock

from .merging import name_some
from .repository import Repository, Worktree, git, git_paths

_CACHE_TAG = "CACHEDIR.TAG"
_CACHE_SIGNATURE = b"Signature: 8a477f597d28d172789f06886806bc55"  # from the Cache Directory Tagging Specification


def remove(repository: Repository, worktree: Worktree, sessions: list[LiveSession]) -> None:
    """Remove the worktree, in which `sessions` are open. Raises LullError with the reason to keep it."""
    kept = f"the worktree {worktree.name} is kept"
    if sessions:
        raise LullError(f"{kept}, because the session {sessions[0].id[:8]} is open in it; end that first")
    try:
        with file_lock(worktree.lock, 0):
            losses = what_would_be_lost(repository, worktree)
            if losses:
                raise LullError(f"{kept}, because it holds {'; '.join(losses)}")
            git(repository.main, "worktree", "remove", str(worktree.path))
    except TimeoutError:
        raise LullError(f"{kept}, because a subagent is at work in it") from None
    if repository.has_branch(worktree):
        git(repository.main, "branch", "--delete", "--force", worktree.branch)


def what_would_be_lost(repository: Repository, worktree: Worktree) -> list[str]:
    """A phrase for each kind of thing that exists only in the worktree."""
    folder = worktree.path
    losses = []
    # The branch too, since the worktree may have left it.
    own = ("--ignore-missing", "HEAD", f"refs/heads/{worktree.branch}")
    others = (f"--exclude={worktree.branch}", "--branches", "--remotes", "--tags", "main-worktree/HEAD")
    commits = int(git(folder, "rev-list", "--count", *own, "--not", *others, "--"))
    if commits:
        losses.append(f"{counted(commits, 'commit')} neither merged nor pushed")

    status = git_paths(folder, "status", "--porcelain", "--no-renames", "--untracked-files=normal")
    changed = [line[len("XY ") :] for line in status]
    if changed:
        losses.append(f"uncommitted changes ({name_some(changed)})")

    unseen = _without_caches(folder, git_paths(folder, "ls-files", "--others", "--ignored", "--exclude-standard"))
    for line in git_paths(folder, "ls-files", "-v"):
        tag, _, path = line.partition(" ")
        if (tag.islower() or tag == "S") and os.path.lexists(folder / path):  # assume-unchanged or skip-worktree
            unseen.append(path)
    only_here = [path for path in unseen if not _is_same(folder / path, repository.main / path)]
    if only_here:
        names = name_some(_by_ignored_folder(folder, only_here))
        losses.append(f"ignored files ({names}), which `git clean -dXi` there offers to delete")
    return losses


def _without_caches(root: Path, ignored: list[str]) -> list[str]:
    """The ignored paths, less compiled Python and what lies in a folder that is tagged as a cache."""
    # A tag in the root would pass off every ignored file as a cache.
    tags = [path for path in ignored if path.endswith(f"/{_CACHE_TAG}") and _is_cache_tag(root / path)]
    caches = tuple(tag.removesuffix(_CACHE_TAG) for tag in tags)
    others = []
    for path in ignored:
        is_repository = path.endswith("/")  # such as a dependency that is being edited inside a virtual environment
        is_compiled = path.endswith(".pyc") and Path(path).parent.name == "__pycache__"
        if is_repository or not (is_compiled or path.startswith(caches)):
            others.append(path)
    return others


def _is_cache_tag(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_CACHE_SIGNATURE)) == _CACHE_SIGNATURE


def _by_ignored_folder(root: Path, paths: list[str]) -> list[str]:
    """The paths, with each ignored folder in place of its files. A build would crowd out a file that matters."""
    ignored = set(git_paths(root, "ls-files", "--others", "--ignored", "--exclude-standard", "--directory"))
    names = []
    for path in paths:
        folders = [f"{parent}/" for parent in Path(path).parents if f"{parent}/" in ignored]
        names.append(folders[0] if folders else path)
    return list(dict.fromkeys(names))


def _is_same(copy: Path, original: Path) -> bool:
    if copy.is_symlink():
        return original.is_symlink() and copy.readlink() == original.readlink()
    return original.is_file() and filecmp.cmp(copy, original, shallow=False)
