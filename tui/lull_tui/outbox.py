"""Holds what the user typed, on disk too, until the session has it."""

import asyncio
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from lull_runtime.errors import LullError
from lull_tui.editor.editor import Editor
from lull_tui.editor.saved import Draft, Sending

_SAVE_AFTER = 0.5


@dataclass(eq=False)
class Outgoing:
    text: str
    follow_up: bool = False
    sending: Sending | None = None


class Outbox:
    def __init__(self, editor: Editor, draft: Draft, warn: Callable[[str], None]) -> None:
        self.unsent: list[Outgoing] = []
        self.redact: Callable[[str], str] | None = None  # nothing is written until the redactors have loaded
        self._editor = editor
        self._draft = draft
        self._warn = warn
        self._timer: asyncio.TimerHandle | None = None
        self.failing = False

    def recover(self) -> None:
        if text := self._draft.recover():
            self._editor.restore(text)

    def changed(self) -> None:
        self._timer = self._timer or asyncio.get_running_loop().call_later(_SAVE_AFTER, self.save)

    def save(self) -> bool:
        """Whether the draft is on disk."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self.redact is None:
            return False
        texts = [*(outgoing.text for outgoing in self.unsent if not outgoing.sending), self._editor.buffer.value]
        sending = [outgoing.sending for outgoing in self.unsent if outgoing.sending]
        try:
            self._draft.save("\n\n".join(filter(None, texts)), self.redact, sending)
        except LullError as error:
            if not self.failing:
                self._warn(f"The draft is not saved: {error}")
            self.failing = True
        else:
            self.failing = False
        return not self.failing

    def take(self, *, follow_up: bool) -> Outgoing:
        self.unsent.append(outgoing := Outgoing(self._editor.take(), follow_up))
        self._editor.history.remember(outgoing.text)
        return outgoing

    def address(self, outgoing: Outgoing, session: Path | None) -> str:
        """The key to submit it under, so that a crash cannot leave it both in the session and in the draft."""
        key = os.urandom(8).hex()
        outgoing.sending = Sending(outgoing.text, key, session) if session else None
        if self._draft.is_on_disk:
            self.save()
        return key

    def sent(self, outgoing: Outgoing) -> None:
        if outgoing in self.unsent:
            self.unsent.remove(outgoing)
            self.save()

    def give_back(self, *messages: Outgoing) -> None:
        self.unsent = [outgoing for outgoing in self.unsent if outgoing not in messages]
        self._editor.restore("\n\n".join(outgoing.text for outgoing in messages))
        self.save()
