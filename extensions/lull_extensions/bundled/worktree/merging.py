"""Shows the work in a worktree, and brings it back. A merge is worked out in full before any file changes."""

import os
import shutil
import tempfile
from pathlib import Path

from lull import LullError, QuietGit, counted, escape_name, first_few

from .repository import Repository, Worktree, git, git_paths

_DIFF = ("diff", "--no-color", "--no-ext-diff", "--no-textconv", "--src-prefix=a/", "--dst-prefix=b/")
_UNFINISHED = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")
_PATHS_NAMED = 8


class ConflictError(LullError):
    """Both sides changed the same lines."""

    def __init__(self, message: str, diff: str) -> None:
        super().__init__(message)
        self.diff = diff  # what the merge would write, with conflict markers


def name_some(paths: list[str]) -> str:
    """The first few paths, and how many more there are."""
    return first_few([escape_name(path) for path in paths], _PATHS_NAMED)


class WorktreeChanges:
    """All that was done in a worktree, committed or not. It goes back to the checkout `target`."""

    def __init__(self, repository: Repository, worktree: Worktree) -> None:
        self._worktree = worktree
        self.target = repository.main if repository.root == worktree.path else repository.root
        self._head = git(self.target, "rev-parse", "HEAD")
        self._commit = self._snapshot(left_out=set(repository.included_files()))

    def diff(self) -> str:
        """The changes since the worktree and the target parted."""
        return self._diff(f"{self._head}...{self._commit}")

    def bring_back(self) -> str:
        """Merge it into the target's branch, or raise LullError and change nothing. Returns a line for the user."""
        name = self._worktree.name
        for folder in (self._worktree.path, self.target):
            if any(_git_path(folder, marker).exists() for marker in _UNFINISHED):
                raise LullError(f"a merge or rebase is under way in {folder}; finish or abort it first")
        base = git(self.target, "merge-base", self._head, self._commit)
        if base == self._commit:
            return f"The worktree {name} holds nothing that {self.target} lacks."
        result = self._commit if base == self._head else self._merge()
        changed = git_paths(self.target, "diff", "--name-only", "--no-renames", self._head, result)
        self._refuse_to_overwrite(changed)
        git(self.target, "merge", "--quiet", "--ff-only", "--no-overwrite-ignore", "--no-autostash", result)
        git(self._worktree.path, "reset", "--quiet", self._commit)  # its files stay, and now count as committed
        return f"Merged {name} into {self.target}: {counted(len(changed), 'file')} changed."

    def _snapshot(self, left_out: set[str]) -> str:
        """A commit of the worktree's files as they are. No branch, index or file changes."""
        folder = self._worktree.path
        new = [path for path in git_paths(folder, "ls-files", "--others", "--exclude-standard") if path not in left_out]
        with tempfile.TemporaryDirectory() as scratch:
            index = shutil.copy2(_git_path(folder, "index"), scratch)
            staging = QuietGit(folder, {"GIT_INDEX_FILE": str(index)})
            staging.run("add", "--update")
            staging.run("update-index", "--add", "-z", "--stdin", input=os.fsencode("\0".join([*new, ""])))
            tree = staging.run("write-tree").decode().strip()
        if tree == git(folder, "rev-parse", "HEAD^{tree}"):
            return git(folder, "rev-parse", "HEAD")
        return _commit(folder, tree, ["HEAD"], f"Work from the worktree {self._worktree.name}")

    def _merge(self) -> str:
        """The commit that merges the work with the target's. Raises ConflictError."""
        arguments = ("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", self._head, self._commit)
        output = QuietGit(self.target).run(*arguments, ok_statuses=(0, 1))
        tree, *conflicts = os.fsdecode(output).rstrip("\0").split("\0")
        if conflicts:
            diff = self._diff(self._head, tree, "--", *(f":(literal){path}" for path in conflicts))
            diff = diff.replace(f"<<<<<<< {self._head}", f"<<<<<<< {self.target.name}")
            diff = diff.replace(f">>>>>>> {self._commit}", f">>>>>>> {self._worktree.branch}")
            raise ConflictError(
                f"nothing was merged, because both sides changed {name_some(conflicts)}; in the worktree, commit, "
                f"run `git merge {self._head[:10]}` and resolve that, then merge again",
                diff,
            )
        return _commit(self.target, tree, [self._head, self._commit], f"Merge the worktree {self._worktree.name}")

    def _refuse_to_overwrite(self, changed: list[str]) -> None:
        edited = set(git_paths(self.target, "diff", "--name-only", "--no-renames", "HEAD"))
        tracked = set(git_paths(self.target, "ls-files"))
        in_the_way = [
            path for path in changed if path in edited or (path not in tracked and (self.target / path).is_file())
        ]
        if in_the_way:
            raise LullError(
                f"nothing was merged, because {self.target} has uncommitted changes to {name_some(in_the_way)}; "
                "commit or move them first"
            )

    def _diff(self, *arguments: str) -> str:
        return QuietGit(self.target).run(*_DIFF, *arguments).decode(errors="replace")


def _git_path(folder: Path, name: str) -> Path:
    return folder / git(folder, "rev-parse", "--git-path", name)


def _commit(folder: Path, tree: str, parents: list[str], message: str) -> str:
    """Store a commit that is on no branch yet, as the user or, if git does not know them, as Lull."""
    identity = {name: value for name, value in os.environ.items() if name.startswith(("GIT_AUTHOR", "GIT_COMMITTER"))}
    settings = {}
    if not QuietGit(folder, identity).run("var", "GIT_COMMITTER_IDENT", ok_statuses=(0, 128)):
        settings = {"user.name": "Lull", "user.email": "lull@localhost"}
    arguments = ["commit-tree", tree, "-m", message]
    for parent in parents:
        arguments += ["-p", parent]
    return QuietGit(folder, identity, settings).run(*arguments).decode().strip()
