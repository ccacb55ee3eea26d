"""Asks for the answer to an extension's card."""

from functools import partial

from lull_extensions.descriptors import UiItem
from lull_extensions.session import Session
from lull_tui.above_editor_content import visible_cards
from lull_tui.panels.choice_dialog import ChoiceDialog
from lull_tui.transcript.markdown_rows import markdown_rows
from lull_tui.view import View


async def ask_card(view: View, session: Session, card: UiItem, *, unasked: bool = False) -> None:
    """Show the card in full, and run the command of the action that the user chooses."""
    options = [(action.label, action.command) for action in card.actions]
    preview = partial(markdown_rows, card.text)
    dialog = ChoiceDialog(card.title or card.id, options, preview=preview, cancel="to close", tone="accent")

    def close_if_overtaken() -> None:
        """A dialog that opened by itself leaves the editor usable, so the user may have answered there."""
        if card not in visible_cards(session) or session.is_running:
            dialog.finish(None)

    stop_watching = session.watch(close_if_overtaken) if unasked else None
    try:
        chosen = await view.input_area.ask(dialog, unasked=unasked)
    finally:
        if stop_watching:
            stop_watching()
    if chosen is not None:
        await session.submit(card.actions[chosen].command)
