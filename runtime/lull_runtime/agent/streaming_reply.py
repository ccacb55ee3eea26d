"""The model's reply as it streams: announces its pieces, and keeps what has arrived safe from an abort or a crash."""

import asyncio

from lull_runtime.agent.activity import Activity
from lull_runtime.agent.bus import Bus
from lull_runtime.agent.current_session import CurrentSession
from lull_runtime.agent.error_reporter import ErrorReporter
from lull_runtime.agent.model_calls import ModelCalls
from lull_runtime.agent.work import Work
from lull_runtime.events import MessageEnd, MessageStart, MessageUpdate
from lull_runtime.messages import AssistantMessage, StopReason, Text, Thinking
from lull_runtime.models import Delta, Model, ProviderError, Request
from lull_runtime.storage import recovery
from lull_runtime.storage.log import SessionLog
from lull_runtime.storage.message_format import encode_message
from lull_runtime.storage.redaction import Redactor

SAVE_EVERY = 0.5  # seconds


class PartialReply:
    """The text of one attempt so far. It is saved beside the session every half second, in case of a crash."""

    def __init__(self, model: Model, bus: Bus, log: SessionLog, redactor: Redactor) -> None:
        self._model = model
        self._bus = bus
        self._log = log
        self._redactor = redactor
        self._pieces: dict[tuple[int, str], list[str]] = {}  # by the block's index and kind
        self._save_timer: asyncio.TimerHandle | None = None
        self._saved = False

    async def add(self, delta: Delta) -> None:
        """Keep a piece, and announce it. Half a tool call is of no use later, so calls are not kept."""
        if delta.kind != "tool_call":
            self._pieces.setdefault((delta.index, delta.kind), []).append(delta.text)
            if self._save_timer is None:
                self._save_timer = asyncio.get_running_loop().call_later(SAVE_EVERY, self._save)
        await self._bus.emit(MessageUpdate(delta.kind, delta.index, delta.text, delta.name))

    def as_message(self, stop_reason: StopReason, error: str | None = None) -> AssistantMessage:
        """What has arrived, as a message that ended for `stop_reason`."""
        blocks: list[Text | Thinking] = []
        for (_, kind), pieces in self._pieces.items():
            text = "".join(pieces)
            pieces[:] = [text]  # so that the next save has less to join
            blocks.append(Text(text) if kind == "text" else Thinking(text))
        if blocks and self._redactor.rules:
            blocks[-1] = _without_last_word(blocks[-1])  # no redactor would recognise the first half of a secret
        model = self._model
        return AssistantMessage(
            tuple(blocks), model.api, model.provider, model.id, stop_reason=stop_reason, error=error
        )

    def end(self) -> None:
        """Delete the saved copy, once the reply is stored or discarded."""
        if self._save_timer:
            self._save_timer.cancel()
        if self._saved:
            recovery.forget_partial(self._log)

    def _save(self) -> None:
        self._save_timer = None
        self._saved = True
        recovery.save_partial(self._log, self.as_message("aborted"), self._redactor)


def _without_last_word(block: Text | Thinking) -> Text | Thinking:
    last_space = max(block.text.rfind(space) for space in " \n\t")
    return type(block)(block.text[: last_space + 1])


class ReplyStreamer:
    """Streams the replies of one run. Each `message_start` that it fires is ended by `store` or `discard`."""

    def __init__(
        self,
        *,
        bus: Bus,
        work: Work,
        current: CurrentSession,
        calls: ModelCalls,
        redactor: Redactor,
        errors: ErrorReporter,
    ) -> None:
        self._bus = bus
        self._work = work
        self._current = current
        self._calls = calls
        self._redactor = redactor
        self._errors = errors
        self.partial: PartialReply | None = None  # until the reply is stored or discarded

    async def stream(self, request: Request) -> AssistantMessage:
        """Send the request, with retries, and return the reply, which is not stored yet. Raises `ProviderError`."""

        async def try_once() -> AssistantMessage:
            self._work.set_activity(Activity("request", request.model.id))
            partial = PartialReply(request.model, self._bus, self._current.log, self._redactor)
            self.partial = partial
            await self._bus.emit(MessageStart(partial.as_message("stop")))
            self._work.raise_if_stopping()
            self._current.last_request = request
            return await self._calls.attempt(request, partial.add)

        async def before_retry(error: ProviderError, waiting: Activity) -> None:
            self._work.set_activity(waiting)
            await self.discard(error)

        reply = await self._calls.with_retries(request.model, try_once, before_retry)
        if reply.stop_reason in ("error", "aborted"):
            raise ProviderError(reply.error or f"{request.model.name} gave up on its reply")
        return reply

    def store(self, reply: AssistantMessage) -> MessageEnd:
        """Append the reply to the session. Returns the event for the caller to emit, with the reply as stored."""
        (entry,) = self._current.log.append(encode_message(reply), happened=True)
        assert entry.message is not None
        assert self.partial is not None
        self.partial.end()
        self.partial = None
        return MessageEnd(entry.message, entry.id)

    async def discard(self, error: ProviderError) -> None:
        """Drop a failed attempt that will be made again."""
        partial = self.partial
        if partial is None:
            return
        self.partial = None
        partial.end()
        await self._bus.emit(MessageEnd(partial.as_message("error", self._errors.describe(error)), None))
