"""`/worktree` makes, reviews, merges and removes git worktrees, and subagents ask for theirs through `pi.events`."""

import os

from lull import (
    CommandContext,
    CommandResult,
    Context,
    ExtensionAPI,
    LullError,
    SessionStart,
    WorktreeRelease,
    WorktreeRequest,
    one_line,
)

ACTIONS = ("new", "open", "diff", "merge", "remove")
_TITLE_CHARS = 50


def setup(pi: ExtensionAPI) -> None:
    """Register the command and the channels. Their code is imported on first use."""

    def complete(prefix: str) -> list[str]:
        action, space, _ = prefix.partition(" ")
        if not space or action == "new":
            return list(ACTIONS)
        from .repository import Repository

        try:
            worktrees = Repository(pi.context.work_root, pi.lull_dirs.data).worktrees()
        except (LullError, OSError):  # the command itself says why
            return []
        return [f"{action} {worktree.name}" for worktree in worktrees]

    @pi.register_command("worktree", complete=complete, argument_hint=f"[{' | '.join(ACTIONS)}] [NAME]")
    async def worktree(args: str, ctx: CommandContext) -> CommandResult:
        """Work in a git worktree, review it, and bring the result back"""
        from .slash_command import run_command

        return await run_command(pi, ctx, args)

    @pi.on("session_start")
    def start(event: SessionStart, ctx: Context) -> None:
        if event.reason == "startup":
            _tell_of_another_lull(pi, ctx)

    async def create(request: WorktreeRequest) -> None:
        from .lending import lend

        await lend(pi, request)

    async def release(request: WorktreeRelease) -> None:
        from .lending import take_back

        await take_back(pi, request)

    pi.events.on("worktree:create", create)
    pi.events.on("worktree:release", release)


def _tell_of_another_lull(pi: ExtensionAPI, ctx: Context) -> None:
    """Offer a worktree in a notice. A question would hold up scripts, and take keys that were typed ahead."""
    root = ctx.work_root
    if not os.path.exists(root / ".git"):
        return
    for other in pi.live_sessions(root):
        if other.pid != os.getpid() and (other.title or other.status != "idle"):
            title = one_line(other.title, _TITLE_CHARS) or "no prompt yet"
            way = "/worktree new" if ctx.ui.has_terminal else "lull --worktree"
            news = f"Another Lull is in this checkout ({other.status}: {title})."
            ctx.ui.notify(f"{news} To keep your changes apart: {way}", "warning")
            return
