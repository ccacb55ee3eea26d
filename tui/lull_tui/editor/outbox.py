"""Holds what the user typed, on disk too, until the session has it."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from lull_runtime.errors import LullError
from lull_runtime.system.ids import short_id
from lull_tui.editor.draft import Draft, PromptInFlight
from lull_tui.editor.editor import Editor

_SAVE_AFTER_SECONDS = 0.5


@dataclass(eq=False)
class Outgoing:
    """A prompt or command that has left the editor."""

    text: str
    follow_up: bool = False
    in_flight: PromptInFlight | None = None  # set once it is being submitted to a session that has a file


class Outbox:
    """What was submitted and is not yet in the session. It saves that, with the editor's text, as the draft."""

    def __init__(self, editor: Editor, draft: Draft, warn: Callable[[str], None]) -> None:
        self.unsent: list[Outgoing] = []
        self.redact: Callable[[str], str] | None = None  # nothing is written until the redactors have loaded
        self.failing = False  # the last save failed, and the user was told
        self._editor = editor
        self._draft = draft
        self._warn = warn
        self._timer: asyncio.TimerHandle | None = None

    def recover(self) -> None:
        """Put the draft that an earlier run left in the editor."""
        text = self._draft.recover()
        if text:
            self._editor.restore(text)

    def save_soon(self) -> None:
        """Save the draft in a moment, once for all the changes until then."""
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_SAVE_AFTER_SECONDS, self.save)

    def save(self) -> bool:
        """Save the draft now. Returns whether it is on disk."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self.redact is None:
            return False
        texts = [outgoing.text for outgoing in self.unsent if not outgoing.in_flight]
        texts.append(self._editor.buffer.value)
        in_flight = [outgoing.in_flight for outgoing in self.unsent if outgoing.in_flight]
        try:
            self._draft.save("\n\n".join(text for text in texts if text), self.redact, in_flight)
        except LullError as error:
            if not self.failing:
                self._warn(f"The draft is not saved: {error}")
            self.failing = True
            return False
        self.failing = False
        return True

    def close(self) -> None:
        """Stop saving, and leave the draft as it is to the next start."""
        self.redact = None
        self._draft.close()

    def take_from_editor(self, *, follow_up: bool) -> Outgoing:
        """Move the editor's text into the outbox."""
        outgoing = Outgoing(self._editor.take(), follow_up)
        self.unsent.append(outgoing)
        self._editor.history.remember(outgoing.text)
        return outgoing

    def assign_key(self, outgoing: Outgoing, session_file: Path | None) -> str:
        """Return the key to submit it under, so that a crash cannot leave it both in the session and in the draft."""
        key = short_id(16)
        if session_file:
            outgoing.in_flight = PromptInFlight(outgoing.text, key, session_file)
        if self._draft.is_on_disk:
            self.save()
        return key

    def mark_sent(self, outgoing: Outgoing) -> None:
        """Drop what the session now has."""
        if outgoing in self.unsent:
            self.unsent.remove(outgoing)
            self.save()

    def leave_in_history(self, outgoing: Outgoing) -> None:
        """Drop a command that was not carried out, and say where to find it."""
        self.mark_sent(outgoing)
        self._warn(f"{outgoing.text.split()[0]} was not carried out; the prompt history has it.")

    def return_to_editor(self, *messages: Outgoing) -> None:
        """Move messages back from the outbox into the editor."""
        self.unsent = [outgoing for outgoing in self.unsent if outgoing not in messages]
        self._editor.restore("\n\n".join(outgoing.text for outgoing in messages))
        self.save()
