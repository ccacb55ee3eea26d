"""Folds a branch into the messages that a model is sent, one entry at a time."""

import json
import sys
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lull_runtime.messages import (
    AnyMessage,
    AssistantMessage,
    CustomMessage,
    Image,
    Message,
    ShellMessage,
    SummaryMessage,
    Text,
    ToolCall,
    ToolResultMessage,
    UserMessage,
)
from lull_runtime.storage.entries import Entry
from lull_runtime.storage.log import SessionLog

OUTCOME_UNKNOWN = (
    "This call was cut off and its outcome is unknown: it may or may not have run. Check before repeating it."
)
IMAGE_TOKENS = 1_600
_SUMMARY_OF = {
    "compaction": "The conversation so far no longer fits, so this summary stands in for its earlier part:",
    "branch": "The user tried another line of work from this point and came back. This is what happened there:",
}


def estimate(message: AnyMessage) -> int:
    """Roughly how many tokens a message takes."""
    if (tokens := message.memo.get(estimate)) is None:
        tokens = 4
        for block in message.blocks:
            if isinstance(block, Image):
                tokens += IMAGE_TOKENS
            else:
                tokens += estimate_text(json.dumps(block.arguments) if isinstance(block, ToolCall) else block.text)
        message.memo[estimate] = tokens
    return int(tokens)


def estimate_text(text: str) -> int:
    return (len(text) if text.isascii() else len(text.encode("utf-8", "replace"))) // 4


def for_model(message: AnyMessage | None) -> Message | None:
    if isinstance(message, AssistantMessage):
        return message if message.content and message.stop_reason not in ("error", "aborted") else None
    if isinstance(message, CustomMessage):
        # Only the run that a heartbeat starts sees its text.
        return UserMessage("(A periodic check.)" if message.route == "heartbeat" else message.content, 0)
    if isinstance(message, SummaryMessage):
        return UserMessage(f"{_SUMMARY_OF[message.kind]}\n\n<summary>\n{message.content}\n</summary>", 0)
    if isinstance(message, ShellMessage):
        ending = "was stopped" if message.cancelled else f"exited with status {message.exit_code}"
        report = f"I ran this command, which {ending}:\n$ {message.command}\n{message.content or '(no output)'}"
        return None if message.private else UserMessage(report, 0)
    return message


def unknown_result(call: ToolCall) -> ToolResultMessage:
    return ToolResultMessage(call.id, call.name, (Text(OUTCOME_UNKNOWN),), is_error=True)


class Pairing:
    """Keeps each call followed by exactly one result, whatever order messages come in."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.sources: list[str] = []  # the entry that each message came from
        self.unanswered: dict[int, ToolCall] = {}  # of the last reply, by the place of its result

    def add(self, message: Message, source: str = "") -> None:
        if isinstance(message, ToolResultMessage):
            place = next((place for place, call in self.unanswered.items() if call.id == message.call_id), None)
            if place is not None:
                del self.unanswered[place]
                self.messages[place], self.sources[place] = message, source
            return
        self.messages.append(message)
        self.sources.append(source)
        if isinstance(message, AssistantMessage):
            self.unanswered = dict(enumerate(message.calls, len(self.messages)))
            self.messages += map(unknown_result, self.unanswered.values())
            self.sources += [source] * len(self.unanswered)


def paired(messages: Sequence[AnyMessage]) -> list[Message]:
    pairing = Pairing()
    for message in messages:
        if usable := for_model(message):
            pairing.add(usable)
    return pairing.messages


class History:
    def __init__(self, log: SessionLog) -> None:
        self._log = log
        self._branch: list[Entry] | None = None
        self._folded = 0
        self._pairing = Pairing()
        self._waiting: deque[Entry] = deque()  # counted as folded, and not yet in the pairing
        self._edits: dict[str, object] = {}

    @property
    def messages(self) -> list[Message]:
        """Do not change the list."""
        return self._fold().messages

    @property
    def sources(self) -> list[str]:
        return self._fold().sources

    def tokens(self, overhead: int) -> int:
        """The provider's last count and an estimate of what came after; `overhead` is the prompt and the tools."""
        later = 0
        for entry in reversed(self._log.branch):
            if entry.type in ("compaction", "context_edit"):
                break  # an earlier count describes a history that is gone
            message = for_model(entry.message)
            if isinstance(message, AssistantMessage) and message.usage.total:
                return message.usage.total + later
            later += estimate(message) if message else 0
        return overhead + sum(map(estimate, self.messages))

    def prepare(self, entries: int) -> bool:
        """Fold at most that many entries. True if more are left."""
        self._fold(entries)
        return bool(self._waiting)

    def _fold(self, most: int = sys.maxsize) -> Pairing:
        branch, waiting, edits = self._log.branch, self._waiting, self._edits
        fresh = branch[self._folded :]
        if branch is not self._branch or any(entry.type in ("compaction", "context_edit") for entry in fresh):
            fresh, self._pairing = _since_compaction(branch), Pairing()
            edits = {str(e.data.get("targetId")): e.data.get("replacement") for e in fresh if e.type == "context_edit"}
            waiting.clear()
        waiting.extend(fresh)
        self._branch, self._folded, self._edits = branch, len(branch), edits
        for _ in range(min(most, len(waiting))):
            entry = waiting.popleft()
            message = for_model(_edited(entry, edits[entry.id]) if entry.id in edits else entry.message)
            if message:
                self._pairing.add(message, entry.id)
        return self._pairing


def _since_compaction(branch: list[Entry]) -> list[Entry]:
    at = next((at for at in range(len(branch) - 1, -1, -1) if branch[at].type == "compaction"), None)
    if at is None:
        return branch
    first_kept = branch[at].data.get("firstKeptEntryId")
    start = next((start for start in range(at, -1, -1) if branch[start].id == first_kept), at)
    return [branch[at], *(entry for entry in branch[start:at] if entry.type != "compaction"), *branch[at + 1 :]]


def _edited(entry: Entry, replacement: object) -> AnyMessage | None:
    """pi can replace or leave out an earlier message for later requests."""
    if replacement is None or entry.message is None:
        return None
    content = replacement.get("content") if isinstance(replacement, dict) else replacement
    role = entry.message.role if isinstance(entry.message, AssistantMessage) else "user"
    new = Entry({"type": "message", "id": entry.id, "message": {"role": role, "content": content}}).message
    if isinstance(entry.message, ShellMessage | SummaryMessage) or new is None:
        return entry.message
    blocks: Any = tuple(new.blocks)
    return replace(entry.message, content=blocks)
