"""Lists extensions and turns them on and off, and answers their cards."""

from functools import partial
from typing import TYPE_CHECKING

from lull_extensions.context import CommandContext
from lull_runtime.system import units as figures
from lull_tui import status
from lull_tui.panels.choice_dialog import ChoiceDialog
from lull_tui.panels.pager import Pager
from lull_tui.panels.picker import Picker
from lull_tui.transcript.markdown_rows import markdown_rows
from lull_tui.widgets.rows import Row, one_line

if TYPE_CHECKING:
    from lull_tui.link import Link

_TONES = {"loaded": "success", "failed": "error"}


async def manage(link: "Link", context: CommandContext) -> str | None:
    infos = link.session.extensions()
    widest = max((len(info.id) for info in infos), default=0)

    def row(index: int, width: int) -> Row:
        info = infos[index]
        state = (f"{info.state:<10}", _TONES.get(info.state, "muted"))
        error = one_line(info.errors[-1]) if info.errors else ""
        return [(f"{info.id:<{widest}}  ", ""), state, (f"{info.source:<11}", "muted"), (error, "error")]

    empty = "Nothing matches." if infos else "No extensions. To write one: lull ext new NAME"
    texts, at = [info.id for info in infos], 0
    while picked := await link.ask(
        Picker("Extensions", texts, row, at=at, empty=empty, actions={"confirm": "for details"})
    ):
        info = infos[at := picked.item]
        enable = info.state == "disabled"
        source = f"{info.state}, {info.source}" + (
            f": {figures.short_path(info.path)}" if info.path and info.source != "bundled" else ""
        )
        options = ["Back", "Enable it" if enable else "Disable it"]
        if await link.ask(ChoiceDialog(info.id, options, "\n".join([source, *info.errors]), cancel="to go back")) == 1:
            await link.session.set_extension_enabled(info.id, enable, context)
            return f"{info.id} is {'enabled' if enable else 'disabled'}."
    return None


async def answer_card(link: "Link") -> None:
    cards = status.cards(link.session)
    if not cards:
        link.app.footer.flash("No card is showing")
        return
    at = 0 if len(cards) == 1 else await link.ask(ChoiceDialog("Which card?", [one.title or one.id for one in cards]))
    if at is None:
        return
    card = cards[at]
    body = partial(markdown_rows, card.text)
    if not card.actions:
        await link.ask(Pager(card.title or card.id, body))
        return
    options = [(action.label, action.command) for action in card.actions]
    if (
        chosen := await link.ask(ChoiceDialog(card.title or card.id, options, preview=body, tone="accent"))
    ) is not None:
        await link.run(card.actions[chosen].command)
