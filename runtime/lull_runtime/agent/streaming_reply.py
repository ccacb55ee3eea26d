"""One reply as it streams: announces its pieces, and keeps what has arrived safe from an abort or a crash."""

import asyncio
from typing import TYPE_CHECKING

from lull_runtime.events import MessageUpdate
from lull_runtime.messages import AssistantMessage, StopReason, Text, Thinking
from lull_runtime.models import Delta, Model
from lull_runtime.storage import recovery

if TYPE_CHECKING:
    from lull_runtime.agent.runtime import Runtime

SAVE_EVERY = 0.5  # seconds


class Reply:
    def __init__(self, runtime: "Runtime", model: Model) -> None:
        self._runtime = runtime
        self._model = model
        self._pieces: dict[tuple[int, str], list[str]] = {}
        self._save: asyncio.TimerHandle | None = None
        self._saved = False

    async def add(self, delta: Delta) -> None:
        if delta.kind != "tool_call":
            self._pieces.setdefault((delta.index, delta.kind), []).append(delta.text)
            if self._save is None:
                self._save = self._runtime.home.loop.call_later(SAVE_EVERY, self._save_now)
        await self._runtime.bus.emit(MessageUpdate(delta.kind, delta.index, delta.text, delta.name))

    def so_far(self, stop_reason: StopReason, error: str | None = None) -> AssistantMessage:
        blocks: list[Text | Thinking] = []
        for (_, kind), pieces in self._pieces.items():
            pieces[:] = [text := "".join(pieces)]
            blocks.append(Text(text) if kind == "text" else Thinking(text))
        if blocks and self._runtime.redactor.rules:  # no redactor would recognise the first half of a secret
            text = blocks[-1].text
            blocks[-1] = type(blocks[-1])(text[: max(map(text.rfind, " \n\t")) + 1])
        model = self._model
        return AssistantMessage(
            tuple(blocks), model.api, model.provider, model.id, stop_reason=stop_reason, error=error
        )

    def end(self) -> None:
        """Call once the reply is stored or discarded."""
        if self._save:
            self._save.cancel()
        if self._saved:
            recovery.forget_partial(self._runtime.log)

    def _save_now(self) -> None:
        self._save, self._saved = None, True
        recovery.save_partial(self._runtime.log, self.so_far("aborted"), self._runtime.redactor)
