"""The prompt's key actions that wait for something: the clipboard, another program or a list to choose from."""

from lull_tui.editor.external_editor import edit_text
from lull_tui.editor.images import save_image
from lull_tui.panels.picker import Picker
from lull_tui.terminal import clipboard
from lull_tui.terminal.driver import terminal_of
from lull_tui.view import View
from lull_tui.widgets.rows import excerpt


async def run(action: str, view: View) -> None:
    """Carry out one of these actions, by its name in the key bindings."""
    actions = {
        "paste": _paste_from_clipboard,
        "external_editor": _edit_in_external_editor,
        "history_search": _search_history,
        "pending": _cancel_waiting_item,
    }
    await actions[action](view)


async def _paste_from_clipboard(view: View) -> None:
    pasted = await clipboard.paste()
    if isinstance(pasted, bytes):
        view.editor.insert_image(save_image(pasted, view.paths.data))
    elif pasted:
        view.input_area.paste(pasted)
    else:
        view.footer.flash("The clipboard is empty or out of reach; name an image with @")
    view.input_area.redraw()
    view.outbox.save_soon()


async def _edit_in_external_editor(view: View) -> None:
    before = view.editor.buffer.value
    view.outbox.save()
    edited = await edit_text(before, terminal_of(view.app))
    if view.editor.buffer.value == before:
        view.editor.recall(edited)
    else:  # queued messages came back meanwhile
        view.editor.restore(edited)
    view.outbox.save()


async def _search_history(view: View) -> None:
    prompts = view.editor.history.prompts
    empty = "Nothing matches." if prompts else "No prompts yet."
    picked = await view.ask(Picker("Earlier prompts", prompts, empty=empty, ranked=False))
    if picked:
        view.editor.recall(prompts[picked.item])
        view.outbox.save_soon()


async def _cancel_waiting_item(view: View) -> None:
    waiting = list(view.above_editor.waiting)
    if not waiting:
        view.footer.flash("Nothing is waiting")
        return
    texts = [excerpt(f"{item.kind} {item.owner} {item.text}") for item in waiting]
    picker = Picker("Waiting", texts, lambda at, width: waiting[at].row(width), actions={"confirm": "to cancel it"})
    picked = await view.ask(picker)
    if picked:
        cancelled = waiting[picked.item].cancel()
        view.footer.flash("Cancelled" if cancelled else "It was no longer waiting")
