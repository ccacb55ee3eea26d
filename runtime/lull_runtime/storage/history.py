"""Turns the current branch into the messages that a model is sent, one entry at a time."""

import sys
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from lull_runtime import limits
from lull_runtime.errors import LullError
from lull_runtime.messages import (
    AnyMessage,
    AssistantMessage,
    CustomMessage,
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
from lull_runtime.system import memory, units
from lull_runtime.system.pacing import freeing
from lull_runtime.tokens import BYTES_PER_TOKEN, estimate

OUTCOME_UNKNOWN = (
    "This call was cut off and its outcome is unknown: it may or may not have run. Check before repeating it."
)
_SUMMARY_INTRODUCTIONS = {
    "compaction": "The conversation so far no longer fits, so this summary stands in for its earlier part:",
    "branch": "The user tried another line of work from this point and came back. This is what happened there:",
}
_REWRITES_HISTORY = ("compaction", "context_edit")  # the types of entry that change what came before them
_COPIES_IN_MEMORY = 4  # of a message that is being sent: itself, its encoding, the request, and the socket's buffer


def for_model(message: AnyMessage | None) -> Message | None:
    """Return a stored message as the model sees it, or None if the model never does."""
    if isinstance(message, AssistantMessage):
        if not message.content or message.stop_reason in ("error", "aborted"):
            return None
        return _as_written(message)
    if isinstance(message, CustomMessage):
        if message.route == "heartbeat":  # only the run that it starts sees its text
            return UserMessage("(A periodic check.)", timestamp=0)
        return UserMessage(message.content, timestamp=0)
    if isinstance(message, SummaryMessage):
        introduction = _SUMMARY_INTRODUCTIONS[message.kind]
        return UserMessage(f"{introduction}\n\n<summary>\n{message.content}\n</summary>", timestamp=0)
    if isinstance(message, ShellMessage):
        if message.private:
            return None
        ending = "was stopped" if message.cancelled else f"exited with status {message.exit_code}"
        output = message.content or "(no output)"
        return UserMessage(f"I ran this command, which {ending}:\n$ {message.command}\n{output}", timestamp=0)
    return message


def _as_written(reply: AssistantMessage) -> AssistantMessage:
    """Undo the resolving of its calls. A provider signs what the model wrote, and the model copies its own past."""
    content = list(reply.content)
    was_resolved = False
    for index, block in enumerate(content):
        if isinstance(block, ToolCall) and block.written:
            content[index] = block.written
            was_resolved = True
    return replace(reply, content=tuple(content)) if was_resolved else reply


def unknown_result(call: ToolCall) -> ToolResultMessage:
    """Make the result of a call that has none, because it was cut off."""
    details = {"summary": "cut off, outcome unknown", "shown": ""}
    return ToolResultMessage(call.id, call.name, (Text(OUTCOME_UNKNOWN),), is_error=True, details=details)


class PairedMessages:
    """A list of messages in which each call is followed by exactly one result, whatever order they are added in."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.sources: list[str] = []  # the id of the entry that each message came from
        self._unanswered: dict[int, ToolCall] = {}  # of the last reply, by the index of its result

    def add(self, message: Message, source: str = "") -> None:
        """Add a message. A reply gets a placeholder for each result; a result that no call waits for is dropped."""
        if isinstance(message, ToolResultMessage):
            self._answer(message, source)
            return
        self.messages.append(message)
        self.sources.append(source)
        if isinstance(message, AssistantMessage):
            self._unanswered = {}
            for call in message.calls:
                self._unanswered[len(self.messages)] = call
                self.messages.append(unknown_result(call))
                self.sources.append(source)

    def _answer(self, result: ToolResultMessage, source: str) -> None:
        for index, call in self._unanswered.items():
            if call.id == result.call_id:
                if result.name != call.name:  # the call was resolved, and Gemini pairs them by name
                    result = replace(result, name=call.name)
                self.messages[index] = result
                self.sources[index] = source
                del self._unanswered[index]
                return


def paired(messages: Sequence[AnyMessage]) -> list[Message]:
    """Make any list of messages fit to send: as the model sees them, and each call followed by one result."""
    result = PairedMessages()
    for message in messages:
        sendable = for_model(message)
        if sendable:
            result.add(sendable)
    return result.messages


class History:
    """The messages for the next request. It follows the log, and takes in only the entries that are new.

    Asking for them raises `LullError` if they would not fit in the memory that the process is allowed.
    """

    def __init__(self, log: SessionLog) -> None:
        self._log = log
        self._branch: list[Entry] | None = None
        self._entries_seen = 0
        self._waiting: deque[Entry] = deque()  # seen, and not yet turned into messages
        self._paired = PairedMessages()
        self._custom_messages: list[CustomMessage] = []
        self._originals: list[AnyMessage] = []  # as stored: while they are held, no overwritten file loses them
        self.encoded: dict[str, int] = {}  # how many of `messages` were encoded ahead of time, by the model's name
        self._bytes_too_many = 0  # the size of the waiting entries, if they do not fit
        self._replaced: list[AnyMessage] = []  # kept during a new fold, or unloaded entries would be read again
        self._edits: dict[str, object] = {}  # replacements, by the id of the entry that they replace

    @property
    def messages(self) -> list[Message]:
        """The messages since the last compaction, with its summary first. Do not change the list."""
        self._fold()
        return self._paired.messages

    @property
    def sources(self) -> list[str]:
        """The id of the entry that each of `messages` came from."""
        self._fold()
        return self._paired.sources

    @property
    def custom_messages(self) -> list[CustomMessage]:
        """Those of `messages` that Lull or an extension added, as they are stored."""
        self._fold()
        return self._custom_messages

    def tokens(self, overhead: int) -> int:
        """The provider's last count and an estimate of what came after; `overhead` is the prompt and the tools."""
        branch = self._log.branch
        for index in reversed(range(len(branch))):
            entry = branch[index]
            if entry.type in _REWRITES_HISTORY:
                break  # an earlier count describes a history that is gone
            counted = entry.spent() if entry.role == "assistant" else None
            if counted is not None and counted.total and for_model(entry.message):
                later = [for_model(entry.message) for entry in branch[index + 1 :]]
                return counted.total + sum(estimate(message) for message in later if message)
        self.find_new_entries()
        if self._bytes_too_many:
            return self._bytes_too_many // BYTES_PER_TOKEN
        return overhead + sum(map(estimate, self.messages))

    def release(self) -> Iterator[None]:
        """Free the messages one by one, yielding after each. All at once would hold up the keys in a long session."""
        messages = [*self._paired.messages, *self._originals]
        self._paired = PairedMessages()
        self._originals = []
        self._branch = None
        self._waiting.clear()
        return freeing(messages)

    def prepare(self, entries: int) -> bool:
        """Take in at most that many entries ahead of time. Returns whether more are left."""
        self._fold(entries)
        return bool(self._waiting)

    def _fold(self, most: int = sys.maxsize) -> None:
        self.find_new_entries()
        if self._bytes_too_many:
            raise LullError(
                f"this session's uncompacted messages ({units.size(self._bytes_too_many)}) do not fit in the "
                f"{units.size(memory.allowed_bytes())} of memory that Lull is allowed; "
                "allow it more, or start a new session (this one is whole)"
            )
        for _ in range(min(most, len(self._waiting))):
            entry = self._waiting.popleft()
            if entry.type == "compaction":
                entry.load()  # it is all that is left of the earlier messages, should the file be overwritten
            original = entry.message
            stored = original
            if entry.id in self._edits:
                stored = _edited(entry, self._edits[entry.id])
            if isinstance(stored, CustomMessage):
                self._custom_messages.append(stored)
            message = for_model(stored)
            if message:
                self._paired.add(message, entry.id)
            if original:
                self._originals.append(original)
        if not self._waiting:
            self._replaced = []

    def find_new_entries(self) -> None:
        """Line up the entries that are yet to be turned into messages. The first call goes over the whole branch."""
        branch = self._log.branch
        new = branch[self._entries_seen :]
        if branch is not self._branch or any(entry.type in _REWRITES_HISTORY for entry in new):
            new = _since_compaction(branch)
            self._waiting.clear()
            self._replaced = self._originals
            self._paired = PairedMessages()
            self._custom_messages = []
            self._originals = []
            self.encoded = {}
            size = sum(map(Entry.bytes_to_read, new))
            fits = size < limits.SESSION_IN_MEMORY_BYTES or size * _COPIES_IN_MEMORY < memory.allowed_bytes()
            self._bytes_too_many = 0 if fits else size
            edits = [entry.data for entry in new if entry.type == "context_edit"]
            self._edits = {str(edit.get("targetId")): edit.get("replacement") for edit in edits}
        self._waiting.extend(new)
        self._branch = branch
        self._entries_seen = len(branch)


def _since_compaction(branch: list[Entry]) -> list[Entry]:
    """The last compaction, the entries before it that it kept, and all after it."""
    for index in reversed(range(len(branch))):
        if branch[index].type == "compaction":
            return [branch[index], *_kept_by(branch, index), *branch[index + 1 :]]
    return branch


def _kept_by(branch: list[Entry], compaction_index: int) -> list[Entry]:
    first_kept = branch[compaction_index].data.get("firstKeptEntryId")
    for index in reversed(range(compaction_index)):
        if branch[index].id == first_kept:
            return [entry for entry in branch[index:compaction_index] if entry.type != "compaction"]
    return []


def _edited(entry: Entry, replacement: object) -> AnyMessage | None:
    """Apply a `context_edit`, with which pi replaces or leaves out an earlier message for later requests."""
    original = entry.message
    if replacement is None or original is None:
        return None
    if isinstance(original, ShellMessage | SummaryMessage):
        return original
    content = replacement.get("content") if isinstance(replacement, dict) else replacement
    role = "assistant" if isinstance(original, AssistantMessage) else "user"
    decoded = Entry({"type": "message", "id": entry.id, "message": {"role": role, "content": content}}).message
    if decoded is None:
        return original
    blocks: Any = tuple(decoded.blocks)
    return replace(original, content=blocks)
