"""Draws the widgets, the header and the footer that extensions have set."""

from collections import deque

from rich.console import Console, RenderableType
from rich.text import Text

from lull_extensions.extension import Placement, Slot
from lull_extensions.session import Session
from lull_tui.widgets.rows import Row, excerpt, rendered, wrapped

_LONGEST_LINE = 400

# Content that could not be drawn, and why. It is not tried again at each repaint, as failing may take long.
_failures: deque[tuple[RenderableType, str]] = deque(maxlen=16)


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


def styled_line(text: str | Text, style: str) -> Row:
    """Return the start of a status or a working message. What has no style of its own gets `style`."""
    if isinstance(text, str):
        return [(excerpt(text), style)]
    pieces = text[:_LONGEST_LINE].render(Console())
    return [(piece.text, piece.style or style) for piece in pieces]


def _draw(what: str, content: RenderableType, width: int) -> list[Row]:
    for failed, warning in _failures:
        if failed is content:
            return wrapped(warning, width, "error")
    try:
        if isinstance(content, str):
            return wrapped(content, width)
        return rendered(content, width)
    except BaseException as error:  # drawing runs the extension's own code
        warning = f"✗ {what} cannot be drawn: {error!r}"
        _failures.append((content, warning))
        return wrapped(warning, width, "error")


def is_bundled(session: Session, extension: str | None) -> bool:
    """Return whether the extension comes with Lull, so that the user takes what it does for Lull's own doing."""
    return any(info.id == extension and info.source == "bundled" for info in session.extensions())
