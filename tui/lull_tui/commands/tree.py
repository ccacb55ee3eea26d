"""/tree: moving to another point of this session."""

import asyncio
from enum import Enum

from lull_extensions.context import CommandContext
from lull_extensions.session import Session
from lull_runtime.messages import UserMessage
from lull_runtime.storage.entries import Entry
from lull_tui.commands.sessions import STOPPED, put_prompt_in_editor
from lull_tui.copying import copy_text
from lull_tui.panels.choice_dialog import ChoiceDialog
from lull_tui.panels.text_dialog import TextDialog
from lull_tui.panels.tree import FILTERS, TreeLayout, TreePicker, lay_out_tree
from lull_tui.view import View

_MANY_ENTRIES = 5_000  # arranging more on the event loop would hold up the screen


class _WayToEntry(Enum):
    """The ways to go to an entry, each with its label and remark in the dialog."""

    PLAIN = ("Go there", "the files stay as they are")
    SUMMARIZE = ("Go there with a summary", "the model sums up the branch that you leave")
    REWIND_FILES = ("Rewind files too", "shows what would change first")


async def navigate_tree(view: View, session: Session, context: CommandContext) -> str | None:
    """Draw the session's tree, to go to, label or copy an entry. It opens again after every action but going."""
    tree_filter = FILTERS[0]
    selected_id = None
    while True:
        picker = await _build_picker(session, tree_filter, selected_id)
        picked = await view.ask(picker)
        if picked is None:
            return None
        entry = picker.entry(picked.item)
        tree_filter = picker.view
        selected_id = entry.id
        if picked.action == "tree_copy":
            copy_text(view, entry.message.text if entry.message else entry.id, "the entry")
        elif picked.action == "tree_label":
            await _edit_label(view, session, entry)
        else:
            move = await _choose_move(view, session, entry)
            if move:
                return await _go_to(view, session, context, entry, move)


async def _build_picker(session: Session, tree_filter: str, selected_id: str | None) -> TreePicker:
    branch = session.branch()

    def lay_out() -> tuple[TreeLayout, set[str]]:
        return lay_out_tree(session.entries(), session.labels, tree_filter), {entry.id for entry in branch}

    if len(branch) > _MANY_ENTRIES or len(session.entries()) > _MANY_ENTRIES:
        drawing, branch_ids = await asyncio.to_thread(lay_out)
    else:
        drawing, branch_ids = lay_out()
    leaf = branch[-1].id if branch else None
    return TreePicker(
        branch_ids, session.labels, leaf=leaf, drawing=drawing, selected=selected_id, find_tool=session.tool
    )


async def _edit_label(view: View, session: Session, entry: Entry) -> None:
    label = await view.ask(TextDialog("Label", value=session.labels.get(entry.id, ""), placeholder="Empty for none"))
    if label is not None:
        session.set_label(entry.id, label.strip() or None)


def _destination(entry: Entry) -> str | None:
    """Return the new leaf. Going to a prompt means standing just before it, to send it again in another form."""
    if isinstance(entry.message, UserMessage):
        return entry.parent_id
    return entry.id


async def _choose_move(view: View, session: Session, entry: Entry) -> _WayToEntry | None:
    """Ask how to go to the entry, if there is more than one way."""
    destination = _destination(entry)
    kept_ids = {kept.id for kept in session.branch(destination)} if destination else set()
    leaves_messages = any(other.id not in kept_ids and other.message for other in session.branch())
    can_rewind = any(command.name == "undo" for command in session.commands())
    moves = [_WayToEntry.PLAIN]
    if leaves_messages:
        moves.append(_WayToEntry.SUMMARIZE)
    if can_rewind and destination != session.leaf_id:
        moves.append(_WayToEntry.REWIND_FILES)
    if len(moves) == 1:
        return _WayToEntry.PLAIN
    chosen = await view.ask(ChoiceDialog("Go to this point?", [move.value for move in moves], cancel="to go back"))
    return None if chosen is None else moves[chosen]


async def _go_to(view: View, session: Session, context: CommandContext, entry: Entry, move: _WayToEntry) -> str | None:
    leaf_before = session.leaf_id
    destination = _destination(entry)
    if move is _WayToEntry.REWIND_FILES:
        await session.submit(f"/undo {entry.id}")
        if session.leaf_id == leaf_before:  # the user declined
            return None
    elif destination == leaf_before and entry.id == leaf_before:
        return "You are there already."
    elif not await context.navigate_tree(destination, summarize=move is _WayToEntry.SUMMARIZE):
        return STOPPED
    if all(other is not entry for other in session.branch()):
        put_prompt_in_editor(view, session, entry)
    return None
