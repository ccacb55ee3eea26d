"""Shows the user what changed: `summaries` after a command or a run, and the `screen` of `/diff`."""

from typing import TYPE_CHECKING

from lull import CommandContext

if TYPE_CHECKING:
    from ..service import Rewind
    from .state import Scope


async def open_review(ctx: CommandContext, rewind: "Rewind", scope: "Scope") -> bool:
    """Show the review screen until it is closed. Returns `False` if there is no terminal, or no file to show."""
    if not ctx.ui.has_terminal:
        return False
    changes = await rewind.changes(scope)
    if not changes.files:
        return False
    from .screen import ReviewScreen

    await ctx.ui.custom(ReviewScreen(ctx, rewind, scope, changes))
    return True
