"""Finds what a command would destroy inside the project, where the sandbox does not protect it."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice, pairwise
from pathlib import Path

from .changing import deletes, emptied_by, overwritten_by, starts_of_find
from .parts import Part, Word
from .shell import Script, git_subcommand

_MAX_FILES = 2000  # a folder with more is judged as a whole
# What a build, an install or a test run makes again.
_MADE_AGAIN = re.compile(
    r"node_modules|__pycache__|\.?venv|build|dist|target|out|\.?tmp|coverage|htmlcov|\.coverage|\.DS_Store"
    r"|\.(?:\w+[_-])?cache|\.(?:tox|nox|next|nuxt|turbo|vite|svelte-kit|gradle|hypothesis)"
    r"|.*\.(?:py[co]|o|class|log|pid|tmp|egg-info|tsbuildinfo)"
)


@dataclass
class Losses:
    """What a command would destroy."""

    beyond_undo: str | None = None  # a sentence, if no checkpoint could restore it
    files: list[Path] = field(default_factory=list)  # deleted or overwritten; a checkpoint may hold them
    discards_changes: bool = False  # to files that git tracks, which a checkpoint holds if there is one


def losses_of(script: Script, root: Path) -> Losses:
    """What the command's own words say that it destroys. What a script or a build does is not seen."""
    losses = Losses()
    for part in script.parts:
        if part.program == "git":
            subcommand = git_subcommand(part)
            if _loses_history(subcommand):
                losses.beyond_undo = f"/undo cannot take back this git {subcommand.program}."
            losses.discards_changes |= _discards_changes(subcommand)
        words = _destroyed_by(part)
        is_unknown = part.gets_more_arguments or not part.knows_folder or any(word.patterns is None for word in words)
        if is_unknown and deletes(part):
            losses.beyond_undo = "What it deletes is known only when it runs, so /undo may not restore it."
        for word in words:
            for path in word.paths(part.folders):
                losses.files += _files_at(path, root, follow_link=not deletes(part) or word.text.endswith("/"))
    return losses


def is_destructive(part: Part) -> bool:
    """Whether the part deletes files, or has git throw away history or changes."""
    if part.program != "git":
        return deletes(part)
    subcommand = git_subcommand(part)
    return _loses_history(subcommand) or _discards_changes(subcommand)


def _loses_history(git: Part) -> bool:
    first = next(iter(git.texts), "")
    match git.program:
        case "reset":
            return git.has_option("", "--hard")
        case "clean":
            return not git.has_option("n", "--dry-run")
        case "branch":
            return git.has_option("DMCf", "--force")
        case "tag":
            return git.has_option("df", "--delete", "--force")
        case "stash":
            return first in ("drop", "clear")
        case "reflog":
            return first in ("expire", "delete", "drop")
        case "gc":
            return git.has_option("", "--prune")
        case "worktree" | "submodule":
            return first in ("remove", "deinit") and git.has_option("f", "--force")
        case "push":
            rewrites = git.has_option("fd", "--force-with-lease", "--delete", "--mirror", "--prune")
            return rewrites or any(text.startswith(("+", ":")) for text in git.texts)
    return git.program in ("prune", "filter-branch", "filter-repo", "update-ref")


def _discards_changes(git: Part) -> bool:
    match git.program:
        case "checkout":
            names_file = any(os.path.lexists(path) for word in git.operands() for path in word.paths(git.folders))
            return names_file or "--" in git.texts or git.has_option("f", "--force")
        case "restore":
            return not git.has_option("S", "--staged") or git.has_option("W", "--worktree")
        case "switch" | "rm":
            return git.has_option("f", "--force", "--discard-changes")
    return False


def _destroyed_by(part: Part) -> list[Word]:
    """The words that name what the part deletes or overwrites."""
    words = overwritten_by(part) + emptied_by(part)
    if part.program == "find" and deletes(part):
        words += _deleted_by_find(part)
    return words


def _deleted_by_find(part: Part) -> list[Word]:
    texts = part.texts
    names = [name for option, name in pairwise(texts) if option in ("-name", "-iname")]
    if names and all(map(_MADE_AGAIN.fullmatch, names)) and {"!", "-not"}.isdisjoint(texts):
        return []
    return starts_of_find(part)


def _files_at(path: Path, root: Path, *, follow_link: bool) -> list[Path]:
    """The project's files at or below the path that are worth keeping."""
    if os.path.islink(path) and not follow_link:
        return []
    path = Path(os.path.realpath(path))
    if root.is_relative_to(path):
        path = root
    if not path.is_relative_to(root) or not os.path.lexists(path):
        return []
    if any(map(_MADE_AGAIN.fullmatch, path.relative_to(root).parts)):
        return []
    if not os.path.isdir(path):
        return [path]
    files = list(islice(_files_below(path), _MAX_FILES + 1))
    return files if len(files) <= _MAX_FILES else [path]


def _files_below(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        if ".git" in folders:
            yield Path(parent)  # a repository, which no checkpoint holds whole
            folders.clear()
            continue
        folders[:] = [name for name in folders if not _MADE_AGAIN.fullmatch(name)]
        yield from (Path(parent, name) for name in files if not _MADE_AGAIN.fullmatch(name))
