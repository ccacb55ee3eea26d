"""/extensions, which lists extensions and turns them on and off, and the dialog that answers their cards."""

from functools import partial

from lull_extensions.context import CommandContext
from lull_extensions.extension import ExtensionInfo
from lull_extensions.session import Session
from lull_runtime.system.units import short_path
from lull_tui.above_editor_content import visible_cards
from lull_tui.cards import ask_card
from lull_tui.panels.choice_dialog import ChoiceDialog
from lull_tui.panels.pager import Pager
from lull_tui.panels.picker import Picker
from lull_tui.transcript.markdown_rows import markdown_rows
from lull_tui.view import View
from lull_tui.widgets.rows import Row, excerpt

_STATE_STYLES = {"loaded": "success", "failed": "error"}


async def manage_extensions(view: View, session: Session, context: CommandContext) -> str | None:
    """/extensions: list them, show the details of one, and enable or disable it."""
    extensions = session.extensions()
    ids = [extension.id for extension in extensions]
    id_width = max(map(len, ids), default=0)

    def draw_row(index: int, width: int) -> Row:
        extension = extensions[index]
        last_error = excerpt(extension.errors[-1]) if extension.errors else ""
        return [
            (f"{extension.id:<{id_width}}  ", ""),
            (f"{extension.state:<10}", _STATE_STYLES.get(extension.state, "muted")),
            (f"{extension.source:<11}", "muted"),
            (last_error, "error"),
        ]

    empty = "Nothing matches." if extensions else "No extensions. To write one: lull ext new NAME"
    selected = 0
    while True:
        picker = Picker("Extensions", ids, draw_row, at=selected, empty=empty, actions={"confirm": "for details"})
        picked = await view.ask(picker)
        if not picked:
            return None
        selected = picked.item
        extension = extensions[selected]
        enable = extension.state == "disabled"
        options = ["Back", "Enable it" if enable else "Disable it"]
        chosen = await view.ask(ChoiceDialog(extension.id, options, _details(extension), cancel="to go back"))
        if chosen == 1:
            await session.set_extension_enabled(extension.id, enable, context)
            return f"{extension.id} is {'enabled' if enable else 'disabled'}."


def _details(extension: ExtensionInfo) -> str:
    origin = f"{extension.state}, {extension.source}"
    if extension.path and extension.source != "bundled":
        origin += f": {short_path(extension.path)}"
    return "\n".join([origin, *extension.errors])


async def answer_card(view: View, session: Session) -> None:
    """Show an extension's card in full, and run the command of the action that the user chooses."""
    cards = visible_cards(session)
    if not cards:
        view.footer.flash("No card is showing")
        return
    card = cards[0]
    if len(cards) > 1:
        chosen = await view.ask(ChoiceDialog("Which card?", [one.title or one.id for one in cards]))
        if chosen is None:
            return
        card = cards[chosen]
    title = card.title or card.id
    body = partial(markdown_rows, card.text)
    if not card.actions:
        await view.ask(Pager(title, body))
        return
    await ask_card(view, session, card)
