"""Replaces older history with a summary, so that the conversation keeps fitting the model's window."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from lull_runtime.agent.activity import Activity
from lull_runtime.agent.summaries import summarize, summary_tokens
from lull_runtime.errors import LullError
from lull_runtime.events import (
    CompactionStart,
    CompactReason,
    MessageEnd,
    MessageStart,
    Origin,
    SessionBeforeCompact,
    SessionCompact,
)
from lull_runtime.messages import Message, SummaryMessage, ToolResultMessage, UserMessage
from lull_runtime.storage.entries import encode_message
from lull_runtime.storage.history import estimate

if TYPE_CHECKING:
    from lull_runtime.agent.runtime import Runtime


def threshold(runtime: "Runtime") -> int:
    window = runtime.require_model().context_window
    return window - min(runtime.settings.compaction.reserve_tokens, window // 4)


def is_due(runtime: "Runtime") -> bool:
    if not runtime.settings.compaction.enabled or runtime.context_tokens() <= threshold(runtime):
        return False
    # When it is the system prompt and the tools that fill the window, a summary would free nothing.
    return runtime.context_tokens() - runtime.overhead() > summary_tokens(runtime.require_model().context_window)


async def compact_if_possible(runtime: "Runtime") -> bool:
    """At the threshold there is still some room, so a failure does not end the run."""
    try:
        return await compact(runtime, "threshold")
    except LullError as error:
        runtime.bus.notify(runtime.describe(error), "warning")
        return False


async def compact(runtime: "Runtime", reason: CompactReason, focus: str | None = None) -> bool:
    """False if a handler cancelled it or there is no history. On any failure the history stays as it was."""
    messages, sources = list(runtime.history.messages), list(runtime.history.sources)
    if not messages:
        runtime.bus.notify("There is nothing to compact yet.")
        return False
    cut, tokens_before = _first_kept(runtime, messages, reason), runtime.context_tokens()
    runtime.driver.set_doing(Activity("compacting"))
    gate = SessionBeforeCompact(reason, tuple(messages[:cut]))
    if not await runtime.passes(gate):
        return False
    await runtime.bus.emit(CompactionStart(reason))
    try:
        summary = gate.summary or await summarize(runtime, messages[:cut], "compaction", focus)
        summary = await runtime.admissions.filter(summary, Origin(gate._author if gate.summary else None, "summary"))
    except LullError as error:
        raise LullError(f"compaction failed, and the history is unchanged: {error}") from error
    runtime.driver.check()
    entry_id = runtime.log.new_id()
    body = encode_message(SummaryMessage("compaction", summary, tokens_before))
    # Keeping nothing is written as keeping from the compaction itself.
    (entry,) = runtime.log.append(body | {"id": entry_id, "firstKeptEntryId": [*sources, entry_id][cut]})
    assert entry.message is not None
    done = SessionCompact(reason, entry.message.text, tokens_before, entry.id)
    await runtime.bus.emit_all([MessageStart(entry.message), MessageEnd(entry.message, entry.id), done])
    return True


def _first_kept(runtime: "Runtime", messages: Sequence[Message], reason: CompactReason) -> int:
    """Never 0, and never between a call and its result."""
    window, total = runtime.require_model().context_window, sum(map(estimate, messages))
    room = threshold(runtime) - runtime.overhead() - summary_tokens(window)
    keep = min(runtime.settings.compaction.keep_tokens, window // 4, room)
    if reason != "threshold":  # the estimate was too low, or the user wants less: go by what there is
        keep = min(keep, total // 4)
    cut, kept = len(messages), 0
    for index in range(len(messages) - 1, 0, -1):
        kept += estimate(messages[index])
        if isinstance(messages[index], ToolResultMessage):
            continue
        # What the model has yet to answer stays word for word if there is any way for it to.
        unanswered = cut == len(messages) and isinstance(messages[-1], UserMessage | ToolResultMessage)
        suspect = reason == "overflow" and kept > max(total // 2, summary_tokens(window))
        if kept > (room if unanswered and not suspect else keep):
            break
        cut = index
    return cut
