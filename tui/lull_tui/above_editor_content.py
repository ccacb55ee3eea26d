"""Works out what stands above the editor: waiting messages and callbacks, and extensions' widgets and cards."""

from functools import partial

from lull_extensions.descriptors import UiItem
from lull_extensions.session import Session
from lull_runtime.events import PendingMessage
from lull_tui.extension_content import widget_rows
from lull_tui.keys import Keymap
from lull_tui.transcript.markdown_rows import markdown_rows
from lull_tui.widgets.above_editor import QueuedItem
from lull_tui.widgets.rows import GUTTER, Row, Span, excerpt, fit, joined

_DELIVERY_LABELS = {"steer": "steer", "follow_up": "follow-up", "next_run": "next run"}


def waiting_items(session: Session) -> list[QueuedItem]:
    """Return the pending messages and then the idle callbacks, each with a way to cancel it."""
    items = [_waiting_message(session, message) for message in session.pending_messages()]
    for callback in session.waiting_callbacks():
        items.append(QueuedItem("when idle", callback.name, callback.extension or "", callback.cancel))
    return items


def _waiting_message(session: Session, message: PendingMessage) -> QueuedItem:
    kind = "parked" if message.parked else _DELIVERY_LABELS[message.deliver_as]
    text = message.text or "(an image)"
    owner = message.extension or ""
    if message.route and not owner:
        owner = "lull"
    return QueuedItem(kind, text, owner, partial(session.cancel_message, message.key), message.display)


def visible_cards(session: Session) -> list[UiItem]:
    """Return the cards that extensions are showing."""
    return [item for item in session.ui_items() if item.visible and item.kind == "card"]


def extension_rows(session: Session, keys: Keymap, width: int) -> list[Row]:
    """Draw extensions' widgets, and then their cards."""
    rows = widget_rows(session, "above", width)
    for card in visible_cards(session):
        if rows:
            rows.append([])
        rows += _card_rows(card, keys, width)
    return rows


def _card_rows(card: UiItem, keys: Keymap, width: int) -> list[Row]:
    edge: list[Span] = [GUTTER, ("┃  ", "accent")]
    name = card.title or card.id
    owner = "" if name.casefold() == card.extension.casefold() else f"  {card.extension}"
    title = [*edge, (excerpt(name), "bold"), (owner, "muted")]
    body = [[GUTTER, ("┃", "accent"), *row] for row in markdown_rows(card.text.strip(), width - 3)]
    if card.opens:  # its dialog has shown all of it
        body = body[:1]
    actions = joined([(action.label, "accent")] for action in card.actions)
    hint = keys.hint("card", "to answer" if actions else "to read it all")
    last_row = [*edge, *joined([actions, [(hint, "muted")]], ("   ", ""))]
    return [fit(title, width), *body, fit(last_row, width)]
