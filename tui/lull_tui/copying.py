"""Copies text to the clipboard, and tells the user whether that worked."""

from lull_runtime.errors import LullError
from lull_runtime.system.safe_text import clean
from lull_tui.terminal import clipboard
from lull_tui.view import View

_OSC_52_BYTES = 74_000  # terminals cut or refuse more


def copy_last_answer(view: View) -> None:
    """Copy the model's last answer, if there is one."""
    answer = view.transcript.last_answer() if view.transcript else None
    if answer:
        copy_text(view, answer, "the last answer")
    else:
        view.footer.flash("There is no answer to copy yet")


def copy_text(view: View, text: str, what: str) -> None:
    """Copy `text` through both the terminal and a clipboard program. `what` names it in the footer."""
    view.jobs.spawn(_copy(view, clean(text), what))


async def _copy(view: View, text: str, what: str) -> None:
    fits_terminal = len(text.encode()) <= _OSC_52_BYTES
    if fits_terminal:
        view.app.copy_to_clipboard(text)
    if await clipboard.copy(text):
        view.footer.flash(f"Copied {what}")
    elif fits_terminal:  # a terminal never says whether it did
        view.footer.flash(f"Asked the terminal to copy {what}")
    else:
        raise LullError("not copied: it is too long for the terminal, and no clipboard program took it; use /export")
