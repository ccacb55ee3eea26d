"""Carries out `/worktree`."""

import asyncio
import os

from lull import CommandContext, CommandResult, ExtensionAPI, IdleContext, LullError, file_lock, one_line, suggest

from .merging import ConflictError, WorktreeChanges
from .removing import remove, what_would_be_lost
from .repository import Repository, Worktree

_USAGE = "usage: /worktree [new | open | diff | merge | remove] [NAME]"
_TITLE_CHARS = 50


async def run_command(pi: ExtensionAPI, ctx: CommandContext, args: str) -> CommandResult:
    """Do what the words after `/worktree` ask."""
    command = _Command(pi, ctx)
    actions = {
        "list": command.list,
        "new": command.new,
        "open": command.open,
        "diff": command.diff,
        "merge": command.merge,
        "remove": command.remove,
    }
    action, *names = args.split() or ["list"]
    if action not in actions:
        raise LullError(f'/worktree has no action "{action}"{suggest(action, actions) or f"; {_USAGE}"}')
    if len(names) > 1:
        raise LullError(_USAGE)
    if action not in ("list", "diff"):
        ctx.require_scope("write", f"/worktree {action}")
    try:
        return await actions[action]("".join(names))
    except OSError as error:
        raise LullError(f"/worktree {action} failed: {error}") from error


class _Command:
    """One use of the command. Each action takes the name that was typed, or ""."""

    def __init__(self, pi: ExtensionAPI, ctx: CommandContext) -> None:
        self._pi = pi
        self._ctx = ctx
        self._repository = Repository(ctx.work_root, pi.lull_dirs.data)

    async def list(self, name: str) -> CommandResult:
        worktrees = [self._repository.find(name)] if name else self._repository.worktrees()
        if not worktrees:
            return CommandResult("This repository has no worktree of Lull's. /worktree new moves you to one.")
        descriptions = [await self._describe(worktree) for worktree in worktrees]
        return CommandResult("\n".join([*descriptions, "/worktree open, diff, merge or remove, with the name"]))

    async def new(self, name: str) -> CommandResult:
        if any(worktree.name == name for worktree in self._repository.worktrees()):
            raise LullError(f"the worktree {name} exists; go there with /worktree open {name}")
        return await self._enter(await asyncio.to_thread(self._repository.open, name))

    async def open(self, name: str) -> CommandResult:
        worktree = self._repository.find(name)
        if worktree.path == self._repository.root:
            return CommandResult(f"This session is in the worktree {worktree.name}.")
        return await self._enter(worktree)

    async def diff(self, name: str) -> CommandResult:
        worktree = self._repository.find(name)
        diff = await asyncio.to_thread(lambda: WorktreeChanges(self._repository, worktree).diff())
        if not diff:
            return CommandResult(f"The worktree {worktree.name} has no changes to bring back.")
        return CommandResult(diff, kind="diff")

    async def merge(self, name: str) -> CommandResult:
        worktree = self._repository.find(name)
        try:
            outcome = await self._merge(worktree)
        except (LullError, OSError) as error:
            await self._drop_waiting_note(worktree)
            # The user's next prompt may well be "fix that".
            note = (
                f"The user ran `/worktree merge {worktree.name}`, and it failed: {error}\n"
                f"That worktree is {worktree.path}, with the branch {worktree.branch}."
            )
            await self._pi.send_message(note, metadata=worktree.name, display=False)
            raise
        await self._drop_waiting_note(worktree)
        return CommandResult(outcome)

    async def remove(self, name: str) -> CommandResult:
        worktree = self._repository.find(name)
        if worktree.path == self._repository.root:
            raise LullError(f"this session is in {worktree.name}; remove it from {self._repository.main}")
        await asyncio.to_thread(remove, self._repository, worktree, self._pi.live_sessions(worktree.path))
        await self._drop_waiting_note(worktree)
        return CommandResult(f"Removed the worktree {worktree.name} and its branch.")

    async def _drop_waiting_note(self, worktree: Worktree) -> None:
        """Withdraw the note about an earlier merge, if the model has not read it yet."""
        for message in self._pi.pending_messages():
            if message.metadata == worktree.name:
                await self._pi.cancel_message(message.key)

    async def _merge(self, worktree: Worktree) -> str:
        def bring_back() -> str:
            with file_lock(worktree.lock, 0):
                return WorktreeChanges(self._repository, worktree).bring_back()

        async def when_idle(idle: IdleContext) -> str:
            for session in self._pi.live_sessions(worktree.path):
                if session.pid != os.getpid() and session.status != "idle":
                    raise LullError(f"the session {session.id[:8]} in {worktree.name} is still {session.status}")
            return await asyncio.to_thread(bring_back)

        try:
            return await self._ctx.when_idle(when_idle)
        except TimeoutError:
            raise LullError(f"a subagent is still at work in {worktree.name}") from None
        except ConflictError as conflict:
            if conflict.diff:
                self._ctx.ui.notify(conflict.diff, kind="diff")
            raise LullError(str(conflict)) from None

    async def _enter(self, worktree: Worktree) -> CommandResult:
        """Ask the terminal app to go there. Other front ends stay where they are."""
        folder = self._repository.same_folder_in(worktree, self._ctx.cwd)
        if await self._ctx.when_idle(lambda idle: idle.ui.move_to(folder)):
            return CommandResult()
        return CommandResult(f"The worktree is {worktree.path}. To work in it: lull --worktree={worktree.name}")

    async def _describe(self, worktree: Worktree) -> str:
        losses = await asyncio.to_thread(what_would_be_lost, self._repository, worktree)
        lines = [f"{worktree.name}  {worktree.path}", f"  holds {'; '.join(losses) or 'nothing new'}"]
        for session in self._pi.live_sessions(worktree.path):
            lines.append(f"  {session.id[:8]} [{session.status}] {one_line(session.title, _TITLE_CHARS)}")
        return "\n".join(lines)
