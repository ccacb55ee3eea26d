"""Answers `worktree:create` and `worktree:release`, with which another extension borrows a worktree for a subagent."""

import asyncio
from contextlib import ExitStack

from lull import ExtensionAPI, LullError, WorktreeRelease, WorktreeRequest, code_block, file_lock

from .removing import remove
from .repository import Repository


async def lend(pi: ExtensionAPI, request: WorktreeRequest) -> None:
    """Open the worktree `name`, or a new one named after `hint`. Sets `path`, `name` and `branch`, or `error`."""
    try:
        repository = Repository(pi.context.work_root, pi.lull_dirs.data)
        worktree = await asyncio.to_thread(repository.open, request.get("name") or "", request.get("hint") or "")
        if worktree.name not in _held(pi):
            hold = ExitStack()
            hold.enter_context(file_lock(worktree.lock, 0))
            _held(pi)[worktree.name] = hold
    except (LullError, OSError) as error:
        request["error"] = str(error)
        return
    request["path"] = str(repository.same_folder_in(worktree, pi.context.cwd))
    request["name"] = worktree.name
    request["branch"] = worktree.branch


async def take_back(pi: ExtensionAPI, request: WorktreeRelease) -> None:
    """Remove the worktree `name` if nothing would be lost. Sets `removed`, and a `note` that says what is left."""
    name = request["name"]
    if name in _held(pi):
        _held(pi).pop(name).close()
    request["removed"] = False
    try:
        repository = Repository(pi.context.work_root, pi.lull_dirs.data)
        worktree = repository.find(name)
    except (LullError, OSError) as error:
        request["note"] = str(error)
        return
    try:
        await asyncio.to_thread(remove, repository, worktree, pi.live_sessions(worktree.path))
    except (LullError, OSError) as error:
        request["note"] = (
            f"In Lull, `/worktree diff {name}` shows the work, and `/worktree merge {name}` brings it back.\n\n"
            + code_block(f"The work is in {worktree.path}\n{error}")  # as Markdown, __init__.py would lose its marks
        )
        if pi.context.ui.has_terminal:
            pi.context.ui.notify(f"{name} holds the subagent's work · /worktree diff or merge")
    else:
        request["removed"] = True
        request["note"] = f"The worktree {name} held nothing new, and was removed."


def _held(pi: ExtensionAPI) -> dict[str, ExitStack]:
    """The locks of the worktrees that are lent, by name."""
    held: dict[str, ExitStack] = pi.memory.setdefault("held", {})
    return held
