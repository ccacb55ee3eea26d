"""/resume and /fork: moving to another session."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

from lull_extensions.context import CommandContext, IdleContext
from lull_extensions.session import Session
from lull_runtime.errors import LullError, SessionLockedError
from lull_runtime.messages import UserMessage
from lull_runtime.storage.entries import Entry
from lull_runtime.storage.session_list import SessionInfo
from lull_runtime.system.paths import in_main_checkout
from lull_tui.editor.images import as_editable_text
from lull_tui.launch_options import Move
from lull_tui.panels.choice_dialog import ChoiceDialog
from lull_tui.panels.picker import Picker
from lull_tui.panels.sessions import SessionPicker, title_of
from lull_tui.transcript import inline
from lull_tui.view import View

STOPPED = "An extension stopped that."
_LAST_SCREEN_BYTES = 32_000  # of a session's file


async def resume(view: View, session: Session, context: CommandContext) -> str | None:
    """/resume: list the sessions, to open or delete one. The list opens again after every action but opening."""
    everywhere = False
    only_named = False
    query = ""
    selected = 0
    while True:
        sessions = await session.list_sessions(everywhere=everywhere, worktrees=True)
        current_is_first = len(sessions) > 1 and sessions[0].id == session.id
        others_run = any(other.status != "closed" and other.id != session.id for other in sessions)
        if selected == 0 and not query and current_is_first and not others_run:
            selected = 1  # nobody wants to resume the session that they are in
        picker = SessionPicker(sessions, session.id, everywhere=everywhere, named=only_named, query=query, at=selected)
        picker.follow_running(session.paths.live)
        picked = await view.ask(picker)
        if picked is None:
            return None
        query = picker.query
        selected = 0
        try:
            match picked.action:
                case "confirm" if view.detacher and picker.runs_elsewhere(picked.item):
                    view.detacher.switch_to(picker.session(picked.item).id)
                    return None
                case "confirm" if _is_in_another_checkout(picker.session(picked.item), session):
                    await _go_to(view, context, picker.session(picked.item))
                    return None
                case "confirm":
                    path = picker.session(picked.item).path
                    await asyncio.to_thread(_prepare_to_draw, path)
                    switched = await context.switch_session(path)
                    return None if switched else STOPPED
                case "resume_scope":
                    everywhere = not everywhere
                case "resume_named":
                    only_named = not only_named
                case "resume_delete":
                    selected = picker.listing.at
                    if picked.item >= 0:
                        await _delete(view, session, picker.session(picked.item))
        except SessionLockedError as error:
            view.notices.warn(str(error))
        except LullError as error:
            view.notices.show(str(error), "error")


def _prepare_to_draw(session_file: Path) -> None:
    """Load what the end of a session is drawn with. Left to its first frame, that would hold up the keys."""
    with suppress(OSError), session_file.open("rb") as file:  # opening the session says what is wrong
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - _LAST_SCREEN_BYTES, 0))
        inline.warm_up(file.read().decode(errors="replace"))


def _is_in_another_checkout(other: SessionInfo, session: Session) -> bool:
    """Whether the two are in different folders, and one of these is a worktree, whose work must be kept apart."""
    folder = Path(other.cwd)
    is_worktree = in_main_checkout(folder) != folder or in_main_checkout(session.cwd) != session.cwd
    return is_worktree and folder != session.cwd and folder.is_absolute() and folder.is_dir()


async def _go_to(view: View, context: CommandContext, other: SessionInfo) -> None:
    """Open a stored session in its own folder, which takes a new start of the app."""

    async def leave(idle: IdleContext) -> None:
        if view.detacher and view.detacher.has_detached:
            view.detacher.switch_to(other.id)  # the client that lent the terminal opens it
        else:
            view.move = Move(Path(other.cwd), other.path)
            view.app.exit(0)

    await context.when_idle(leave)


async def _delete(view: View, session: Session, doomed: SessionInfo) -> None:
    text = f"{title_of(doomed)}\nThis cannot be undone."
    chosen = await view.ask(ChoiceDialog("Delete this session?", ["Keep it", "Delete it"], text, tone="error"))
    if chosen == 1:
        await session.delete_session(doomed.path)
        view.footer.flash("Deleted")


async def fork(view: View, session: Session, context: CommandContext, entry_id: str = "") -> str | None:
    """/fork: go on in a new session from just before a prompt, which returns to the editor, or after another entry."""
    entry = session.entry(entry_id) if entry_id else await _pick_prompt(view, session)
    if entry is None:
        return None
    if not await context.fork(entry.id, before=isinstance(entry.message, UserMessage)):
        return STOPPED
    put_prompt_in_editor(view, session, entry)
    return "This is now a fork of the session. The files stay as they are."


async def _pick_prompt(view: View, session: Session) -> Entry | None:
    prompts: list[Entry] = []
    texts: list[str] = []
    for entry in reversed(session.branch()):
        message = entry.message if entry.role == "user" else None
        if isinstance(message, UserMessage):
            prompts.append(entry)
            texts.append(message.text)
    empty = "Nothing matches." if prompts else "No prompts yet."
    picker = Picker("Fork before which prompt?", texts, actions={"confirm": "to fork"}, empty=empty, ranked=False)
    picked = await view.ask(picker)
    return prompts[picked.item] if picked else None


def put_prompt_in_editor(view: View, session: Session, entry: Entry) -> None:
    """If the entry is a prompt, put it in the editor with its images, to be changed and sent again."""
    message = entry.message
    if isinstance(message, UserMessage):
        view.editor.restore(as_editable_text(message.text, message.images, session.cwd, session.paths.data))
        view.outbox.save_soon()
