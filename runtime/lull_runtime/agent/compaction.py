"""Replaces older history with a summary, so that the conversation keeps fitting the model's window."""

from collections.abc import Callable, Sequence

from lull_runtime import limits
from lull_runtime.agent.activity import Activity
from lull_runtime.agent.bus import Bus
from lull_runtime.agent.current_session import CurrentSession
from lull_runtime.agent.model_context import ModelContext
from lull_runtime.agent.model_selection import ModelSelection
from lull_runtime.agent.summaries import Summarizer, summary_tokens
from lull_runtime.agent.work import Work
from lull_runtime.config.settings import Settings
from lull_runtime.errors import LullError
from lull_runtime.events import (
    CompactionStart,
    CompactReason,
    MessageEnd,
    MessageStart,
    SessionBeforeCompact,
    SessionCompact,
)
from lull_runtime.messages import Message, SummaryMessage, ToolResultMessage, UserMessage
from lull_runtime.storage.message_format import encode_message
from lull_runtime.tokens import estimate

_WORTH_FREEING_BYTES = 10 * limits.MB


class Compactor:
    """Decides when to compact and where to cut, and stores the summary."""

    def __init__(
        self,
        *,
        bus: Bus,
        work: Work,
        current: CurrentSession,
        context: ModelContext,
        selection: ModelSelection,
        summarizer: Summarizer,
        settings: Callable[[], Settings],
    ) -> None:
        self._bus = bus
        self._work = work
        self._current = current
        self._context = context
        self._selection = selection
        self._summarizer = summarizer
        self._settings = settings

    @property
    def is_automatic(self) -> bool:
        """Whether the settings let a run compact without being asked."""
        return self._settings().compaction.enabled

    def is_due(self) -> bool:
        """Whether the next request is near enough to the window's end to compact first."""
        if not self.is_automatic:
            return False
        tokens = self._context.tokens()
        if tokens <= self._threshold():
            return False
        # When it is the system prompt and the tools that fill the window, a summary would free nothing.
        return tokens - self._context.overhead() > summary_tokens(self._window())

    async def compact(self, reason: CompactReason, focus: str | None = None) -> bool:
        """Summarise older history. Returns False if there is none, or if a handler cancelled it.

        On any failure the history stays as it was.
        """
        messages = list(self._current.history.messages)
        entry_ids = list(self._current.history.sources)
        if not messages:
            self._bus.notify("There is nothing to compact yet.")
            return False
        cut = self._first_kept(messages, reason)
        tokens_before = self._context.tokens()
        self._work.set_activity(Activity("compacting"))
        gate = SessionBeforeCompact(reason, tuple(messages[:cut]))
        if not await self._bus.passes(gate):
            return False
        await self._bus.emit(CompactionStart(reason))
        try:
            summary = await self._summarizer.summarize(gate, messages[:cut], "compaction", focus)
        except LullError as error:
            raise LullError(f"compaction failed, and the history is unchanged: {error}") from error
        self._work.raise_if_stopping()

        log = self._current.log
        own_id = log.new_id()
        # Keeping nothing is written as keeping from the compaction itself.
        first_kept_id = entry_ids[cut] if cut < len(entry_ids) else own_id
        body = encode_message(SummaryMessage("compaction", summary, tokens_before))
        (entry,) = log.append(body | {"id": own_id, "firstKeptEntryId": first_kept_id})
        assert entry.message is not None
        compacted = SessionCompact(reason, entry.message.text, tokens_before, entry.id)
        await self._bus.emit_all([MessageStart(entry.message), MessageEnd(entry.message, entry.id), compacted])
        if sum(log.get(entry_id).bytes_to_read() for entry_id in set(entry_ids[:cut])) > _WORTH_FREEING_BYTES:
            self._current.last_request = None  # which holds every message that was replaced
        return True

    def _window(self) -> int:
        return self._selection.require_model().context_window

    def _threshold(self) -> int:
        window = self._window()
        return window - min(self._settings().compaction.reserve_tokens, window // 4)

    def _first_kept(self, messages: Sequence[Message], reason: CompactReason) -> int:
        """The index of the first message that stays word for word. It is never 0, and never a call's result."""
        window = self._window()
        total = sum(map(estimate, messages))
        room = self._threshold() - self._context.overhead() - summary_tokens(window)
        keep = min(self._settings().compaction.keep_tokens, window // 4, room)
        if reason != "threshold":  # the estimate was too low, or the user wants less: go by what there is
            keep = min(keep, total // 4)
        ends_unanswered = isinstance(messages[-1], UserMessage | ToolResultMessage)
        cut = len(messages)
        kept = 0
        for index in range(len(messages) - 1, 0, -1):
            kept += estimate(messages[index])
            if isinstance(messages[index], ToolResultMessage):
                continue
            # What the model has yet to answer may take all the room, unless it is likely what overflowed.
            is_unanswered = ends_unanswered and cut == len(messages)
            likely_overflowed = reason == "overflow" and kept > max(total // 2, summary_tokens(window))
            allowed = room if is_unanswered and not likely_overflowed else keep
            if kept > allowed:
                break
            cut = index
        return cut
