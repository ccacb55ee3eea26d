"""Tells what a restore leaves in git's index, since the user's repository is never written to. It blocks."""

from contextlib import suppress
from pathlib import Path

from lull import LullError, git_folder

from .git import Git
from .phrases import name_files
from .plan import RestorePlan, RestoreRequest
from .store import CLOCK_TICK_SECONDS, status_of


def staging_notes(root: Path, request: RestoreRequest, plan: RestorePlan) -> list[str]:
    """A sentence about staging, if the index has been written since the first of the changes that are taken back."""
    index = status_of(git_folder(root) / "index")
    if index is None or all(index.st_mtime < one.started - CLOCK_TICK_SECONDS for one in request.undone):
        return []
    staged = _staged(root) & plan.files.keys()
    if staged:
        return [f"Staging is not taken back, so git's index keeps its own version of {name_files(staged)}."]
    # A commit or a stash writes the index too, and has a sentence of its own.
    if any(not one.exact and one.git_before == one.git_after for one in request.undone):
        # So does `git status`. To tell it from staging, the index would have to be read before every command.
        return ["If anything was staged or unstaged meanwhile, that is not taken back."]
    return []


def _staged(root: Path) -> set[str]:
    with suppress(LullError):
        return set(Git(root, {}).paths("diff", "--cached", "-z", "--name-only", "--no-renames"))
    return set()
