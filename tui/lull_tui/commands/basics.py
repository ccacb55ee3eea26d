"""/copy and /quit."""

from lull_extensions.context import CommandContext
from lull_extensions.session import Session
from lull_tui.copying import copy_last_answer
from lull_tui.view import View


async def copy_answer(view: View, session: Session, context: CommandContext) -> None:
    """/copy: put the last answer on the clipboard."""
    copy_last_answer(view)


async def quit_app(view: View, session: Session, context: CommandContext) -> None:
    """/quit: end the app."""
    view.app.exit(0)
