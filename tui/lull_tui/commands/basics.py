"""/copy, /detach and /quit."""

from lull_extensions.context import CommandContext
from lull_extensions.session import Session
from lull_runtime.errors import LullError
from lull_tui.copying import copy_last_answer
from lull_tui.view import View


async def copy_answer(view: View, session: Session, context: CommandContext) -> None:
    """/copy: put the last answer on the clipboard."""
    copy_last_answer(view)


async def detach(view: View, session: Session, context: CommandContext) -> None:
    """/detach: give the terminal back to the shell, and keep the session running."""
    if view.detacher is None:
        raise LullError("only a session that the lull command started can detach")
    view.detacher.detach()


async def quit_app(view: View, session: Session, context: CommandContext) -> None:
    """/quit: end the app."""
    view.app.exit(0)
