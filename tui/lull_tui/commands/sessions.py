"""Moving between sessions, and within one."""

import asyncio
from functools import partial
from typing import TYPE_CHECKING

from lull_extensions.context import CommandContext
from lull_extensions.core_commands import STOPPED
from lull_runtime.errors import LullError, SessionLockedError
from lull_runtime.messages import UserMessage
from lull_runtime.storage.entries import Entry
from lull_runtime.storage.session_list import SessionInfo
from lull_tui.editor.outside import with_images
from lull_tui.panels.choice_dialog import ChoiceDialog
from lull_tui.panels.picker import Picker
from lull_tui.panels.sessions import SessionPicker, title_of
from lull_tui.panels.text_dialog import TextDialog
from lull_tui.panels.tree import FILTERS, TreeLayout, TreePicker, lay_out_tree

if TYPE_CHECKING:
    from lull_tui.link import Link

_MANY_ENTRIES = 5_000  # arranging more would hold up the screen


async def resume(link: "Link", context: CommandContext) -> str | None:
    session, everywhere, named, query, at = link.session, False, False, "", 0
    while True:
        sessions = await session.list_sessions(everywhere=everywhere)
        at = at or int(not query and len(sessions) > 1 and sessions[0].id == session.id)
        picker = SessionPicker(sessions, session.id, everywhere=everywhere, named=named, query=query, at=at)
        if (picked := await link.ask(picker)) is None:
            return None
        query, at = picker.query, picker.listing.at if picked.action == "resume_delete" else 0
        everywhere ^= picked.action == "resume_scope"
        named ^= picked.action == "resume_named"
        try:
            if picked.action == "confirm":
                return None if await context.switch_session(picker.session(picked.item).path) else STOPPED
            if picked.action == "resume_delete" and picked.item >= 0:
                await _delete(link, picker.session(picked.item))
        except LullError as error:
            link.app.tell(str(error), "warning" if isinstance(error, SessionLockedError) else "error")


async def _delete(link: "Link", info: SessionInfo) -> None:
    text = f"{title_of(info)}\nThis cannot be undone."
    if await link.ask(ChoiceDialog("Delete this session?", ["Keep it", "Delete it"], text, tone="error")) == 1:
        await link.session.delete_session(info.path)
        link.app.footer.flash("Deleted")


async def fork(link: "Link", context: CommandContext) -> str | None:
    prompts = [entry for entry in reversed(link.session.branch()) if isinstance(entry.message, UserMessage)]
    texts = [entry.message.text if entry.message else "" for entry in prompts]
    empty = "Nothing matches." if prompts else "No prompts yet."
    picker = Picker("Fork before which prompt?", texts, actions={"confirm": "to fork"}, empty=empty, ranked=False)
    if (picked := await link.ask(picker)) is None:
        return None
    if not await context.fork(prompts[picked.item].id, before=True):
        return STOPPED
    _offer_again(link, prompts[picked.item])
    return "This is now a fork of the session."


async def navigate(link: "Link", context: CommandContext) -> str | None:
    session, view, selected = link.session, FILTERS[0], None
    while True:
        branch, labels = session.branch(), session.labels
        draw = partial(_draw_tree, link, branch, view)
        many = len(branch) > _MANY_ENTRIES or len(session.entries()) > _MANY_ENTRIES
        drawing, ids = await asyncio.to_thread(draw) if many else draw()
        tree = TreePicker(ids, labels, leaf=branch[-1].id if branch else None, drawing=drawing, selected=selected)
        if (picked := await link.ask(tree)) is None:
            return None
        entry = tree.entry(picked.item)
        view, selected = tree.view, entry.id
        if picked.action == "tree_copy":
            link.app.controls.copy(entry.message.text if entry.message else entry.id, "the entry")
        elif picked.action == "tree_label":
            question = TextDialog("Label", value=session.labels.get(entry.id, ""), placeholder="Empty for none")
            if (label := await link.ask(question)) is not None:
                session.set_label(entry.id, label.strip() or None)
        elif way := await _way_there(link, entry):
            return await _go(link, context, entry, way)


def _draw_tree(link: "Link", branch: list[Entry], view: str) -> tuple[TreeLayout, set[str]]:
    return lay_out_tree(link.session.entries(), link.session.labels, view), {entry.id for entry in branch}


def _target(entry: Entry) -> str | None:
    """Going to a prompt means standing just before it, to send it again in another form."""
    return entry.parent_id if isinstance(entry.message, UserMessage) else entry.id


async def _way_there(link: "Link", entry: Entry) -> str | None:
    session, target = link.session, _target(entry)
    kept = {one.id for one in session.branch(target)} if target else set()
    ways = {"go": ("Go there", "the files stay as they are")}
    if any(one.id not in kept and one.message for one in session.branch()):
        ways["summarize"] = ("Go there with a summary", "the model sums up the branch that you leave")
    if target != session.leaf_id and any(command.name == "undo" for command in session.commands()):
        ways["undo"] = ("Rewind files too", "shows what would change first")
    if len(ways) == 1:
        return "go"
    chosen = await link.ask(ChoiceDialog("Go to this point?", list(ways.values()), cancel="to go back"))
    return None if chosen is None else list(ways)[chosen]


async def _go(link: "Link", context: CommandContext, entry: Entry, way: str) -> str | None:
    leaf = link.session.leaf_id
    if way == "undo":
        await link.run(f"/undo {entry.id}")
        if link.session.leaf_id == leaf:
            return None
    elif entry.id == leaf == _target(entry):
        return "You are there already."
    elif not await context.navigate_tree(_target(entry), summarize=way == "summarize"):
        return STOPPED
    if all(one is not entry for one in link.session.branch()):
        _offer_again(link, entry)
    return None


def _offer_again(link: "Link", entry: Entry) -> None:
    if isinstance(message := entry.message, UserMessage):
        link.app.editor.restore(with_images(message.text, message.images, link.session.cwd, link.session.paths.data))
        link.app.outbox.changed()
