"""Draws the widgets, the header and the footer that extensions have set."""

from rich.console import RenderableType

from lull_extensions.extension import Placement, Slot
from lull_extensions.session import Session
from lull_tui.widgets.rows import Row, rendered, wrapped


def widget_rows(session: Session, placement: Placement, width: int) -> list[Row]:
    """Draw the widgets on one side of the editor."""
    rows: list[Row] = []
    for extension, content in session.widgets(placement):
        rows += _draw(f"The widget of {extension}", content, width)
    return rows


def slot_rows(session: Session, slot: Slot, width: int) -> list[Row]:
    """Draw the header or the footer. There are no rows unless an extension has set it."""
    filled = session.slot(slot)
    if filled is None:
        return []
    extension, content = filled
    return _draw(f"The {slot} of {extension}", content, width)


def slot_text(session: Session, slot: Slot) -> str:
    """Return the title or the working message, which is empty unless an extension has set it."""
    filled = session.slot(slot)
    if filled is None:
        return ""
    _, text = filled
    return str(text)


def _draw(what: str, content: RenderableType, width: int) -> list[Row]:
    try:
        if isinstance(content, str):
            return wrapped(content, width)
        return rendered(content, width)
    except (Exception, SystemExit) as error:  # drawing runs the extension's own code
        return wrapped(f"✗ {what} cannot be drawn: {error!r}", width, "error")
