"""Sends what the user typed to the session, and takes queued messages back into the editor."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from lull_extensions.commands import parse
from lull_extensions.session import Session
from lull_runtime.errors import LullError
from lull_runtime.events import DeliverAs, PendingMessage
from lull_runtime.messages import Image
from lull_tui.editor.images import as_editable_text, load_images, named_images
from lull_tui.editor.outbox import Outgoing
from lull_tui.view import View


def own_messages(session: Session) -> list[PendingMessage]:
    """Return the pending messages that the user sent, leaving out those of extensions."""
    return [message for message in session.pending_messages() if message.route is None]


class Sender:
    """Moves text between the editor and the session's inbox, so that at every moment one of them has it on disk."""

    def __init__(self, view: View, session: Session) -> None:
        self._editor = view.editor
        self._outbox = view.outbox
        self._session = session
        self._unfinished: list[Outgoing] = []  # a command stays here until it ends
        self._in_order = asyncio.Lock()  # a prompt whose images are loading must not be overtaken

    async def send(self, outgoing: Outgoing) -> None:
        """Submit a prompt or a command. If the session refuses it, it goes back to the editor."""
        session = self._session
        text = outgoing.text
        deliver_as: DeliverAs = "follow_up" if outgoing.follow_up else "steer"
        self._unfinished.append(outgoing)
        try:
            async with self._in_order:
                if self._is_command(text):
                    images = []
                    self._outbox.mark_sent(outgoing)  # it may run for long, and must not come back after a crash
                else:
                    images = await self._load_images(text)
            with suppress(LullError):  # a full disk is reported by the session and the draft
                self._editor.history.store(session.redact(text))
            key = self._outbox.assign_key(outgoing, session.path)
            await session.submit(text, images=images, deliver_as=deliver_as, key=key)
        except Exception:
            self._return_to_editor(outgoing)
            raise
        finally:
            self._unfinished.remove(outgoing)
        self._outbox.mark_sent(outgoing)

    def take_back_queued(self) -> bool:
        """Move all of the user's pending messages to the editor. Returns whether any were moved."""
        messages = own_messages(self._session)
        if not messages:
            return False
        return self._move_to_editor(messages, unless_there=False)

    def take_back_commands(self) -> None:
        """Cancel the typed commands that still wait for the session to be idle, and move them to the editor."""
        for outgoing in list(self._unfinished):
            line = parse(outgoing.text)
            if line is None:
                continue
            waiting = [one for one in self._session.waiting_callbacks() if one.name == f"/{line.name}"]
            # In front of other text it would take that for its arguments. The session says that it was cancelled.
            if waiting and waiting[0].cancel() and not self._editor.buffer.value.strip():
                self._outbox.return_to_editor(outgoing)

    def _return_to_editor(self, outgoing: Outgoing) -> None:
        """Put it back, unless it is a command that would take the editor's text for its arguments."""
        if self._is_command(outgoing.text) and self._editor.buffer.value.strip():
            self._outbox.leave_in_history(outgoing)
        else:
            self._outbox.return_to_editor(outgoing)

    def take_back_parked(self) -> None:
        """Move the user's messages that no run will deliver to the editor, such as after an abort or a crash."""
        messages = [message for message in own_messages(self._session) if message.parked]
        if messages and not self._outbox.failing:
            # After a crash in the middle of a move, both the draft and the reopened session hold them.
            self._move_to_editor(messages, unless_there=True)

    def _move_to_editor(self, messages: Sequence[PendingMessage], *, unless_there: bool) -> bool:
        """Put the messages in the editor. They leave the inbox only once the draft is on disk."""
        session = self._session
        texts = [as_editable_text(one.text, one.images, session.cwd, session.paths.data) for one in messages]
        text = "\n\n".join(texts)
        before = self._editor.buffer.value
        is_there = f"\n\n{text}\n\n" in f"\n\n{before}\n\n"
        if not (unless_there and is_there):
            self._editor.restore(text)
        if not self._outbox.save():
            self._editor.recall(before)
            return False
        for message in messages:
            session.cancel_message(message.key, "returned")
        return True

    def _is_command(self, text: str) -> bool:
        if text.startswith("!"):
            return True
        parsed = parse(text)
        if parsed is None:
            return False
        name, _ = parsed
        return any(command.name == name for command in self._session.commands())

    async def _load_images(self, text: str) -> list[Image]:
        paths = named_images(text, self._session.cwd)
        if not paths:
            return []
        return await asyncio.to_thread(load_images, paths, self._session.cwd)
