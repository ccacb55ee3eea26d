"""The items of the transcript, in order: built from stored entries when first needed, and from events as they come."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence

from lull_runtime import events
from lull_runtime.messages import (
    AnyMessage,
    AssistantMessage,
    ShellMessage,
    ToolResultMessage,
)
from lull_runtime.storage.entries import Entry
from lull_tui.transcript.item import Renderer, TranscriptItem
from lull_tui.transcript.item_factory import ItemFactory, Streams
from lull_tui.transcript.message_items import PromptItem
from lull_tui.transcript.notices import extension_error_notice, notification_item, retry_notice
from lull_tui.transcript.tool_call_item import USER_SHELL, ToolCallItem
from lull_tui.transcript.tool_labels import FindTool

_CACHED_SLOTS = 512
_SHOWN_TYPES = frozenset(("message", "custom_message", "compaction", "branch_summary"))


class TranscriptHistory:
    """A list of slots. Each holds the items of one message, and keeps its index for good.

    The first slots are the stored entries of the branch. They are decoded only when they come near the screen, which
    is why a session of any length opens at once. A tool's result is drawn in the slot of the reply that called it.
    """

    def __init__(
        self, entries: Sequence[Entry], renderer: Renderer, find_tool: FindTool, heading: TranscriptItem | None = None
    ) -> None:
        self._slots: list[Entry | list[TranscriptItem]] = [
            entry for entry in entries if entry.type in _SHOWN_TYPES or _is_extensions_record(entry)
        ]
        if heading:
            self._slots.insert(0, [heading])
        self._stored_count = len(self._slots)
        self._factory = ItemFactory(renderer, find_tool)
        self._cache: OrderedDict[int, list[TranscriptItem]] = OrderedDict()
        self._empty_slots: set[int] = set()  # not in the cache, so that they do not push out what is on screen

        self._reply_slot: list[TranscriptItem] | None = None  # of the reply that is streaming
        self._streams: Streams = {}
        self._open_calls: dict[str, ToolCallItem] = {}  # those whose result is not stored yet
        self._open_shells: list[ToolCallItem] = []
        self._last_live_answer: str | None = None

        self._live_entry_ids: dict[int, list[str]] = {}  # by slot: the entry of its message, then those of its results
        self._unloaded_results: dict[int, list[Entry]] = {}  # by slot, for the live ones that were unloaded

    def __len__(self) -> int:
        return len(self._slots)

    def __getitem__(self, index: int) -> list[TranscriptItem]:
        slot = self._slots[index]
        if isinstance(slot, list):
            return slot
        if index in self._cache:
            self._cache.move_to_end(index)
            return self._cache[index]
        if index in self._empty_slots:
            return []
        items = self._stored_items(index, slot)
        if not items:
            self._empty_slots.add(index)
            return []
        self._cache[index] = items
        if len(self._cache) > _CACHED_SLOTS:
            self._cache.popitem(last=False)
        return items

    def add(self, *items: TranscriptItem) -> None:
        """Append one slot that holds these items."""
        self._slots.append(list(items))

    def is_prompt(self, index: int) -> bool:
        """Return whether a slot holds a prompt of the user's."""
        slot = self._slots[index]
        if isinstance(slot, list):
            return any(isinstance(item, PromptItem) for item in slot)
        return slot.role == "user"

    def may_contain(self, index: int, word: str) -> bool:
        """Return False if a slot cannot show a lower-case word. This spares a search from building most items."""
        slot = self._slots[index]
        if isinstance(slot, list):
            return True
        stored = [slot.data]
        if slot.role == "assistant":
            stored += [entry.data for entry in self._results_after(index)]
        return _may_contain(stored, word)

    def last_answer(self) -> str | None:
        """Return the text of the last reply that has any."""
        if self._last_live_answer is not None:
            return self._last_live_answer
        for slot in reversed(self._slots):
            if isinstance(slot, Entry) and slot.role == "assistant":
                message = slot.message
                if isinstance(message, AssistantMessage) and message.text.strip():
                    return message.text
        return None

    def unload(self, branch: Sequence[Entry]) -> None:
        """Drop the live items whose entries have left memory. From now on they are built as stored ones are."""
        entries = {entry.id: entry for entry in branch}
        for index, entry_ids in list(self._live_entry_ids.items()):
            found = [entries[entry_id] for entry_id in entry_ids if entry_id in entries]
            if len(found) == len(entry_ids) and not found[0].is_loaded:
                self._slots[index] = found[0]
                self._unloaded_results[index] = found[1:]
                del self._live_entry_ids[index]

    # Live events

    def apply(self, event: events.Event) -> bool:
        """Show an event of the session. Returns whether anything changed."""
        match event:
            case events.MessageUpdate():
                self._stream(event)
            case events.ToolExecutionUpdate() if event.call_id in self._open_calls:
                self._open_calls[event.call_id].add_output(event.delta)
            case events.MessageStart(message=AssistantMessage()):
                self._forget_streams()
            case events.MessageEnd():
                self._end_message(event.message, event.entry_id)
            case events.ToolExecutionStart():
                call = self._open_call(event.call_id, event.name)
                call.args = event.args
                call.set_state("running")
            case events.ToolExecutionEnd():
                self._open_call(event.call_id, event.name).finish(event.result)
            case events.AgentEnd():
                self._end_run()
            case events.EntryAppended():
                self.add(*self._factory.for_entry(event.custom_type, event.data))
            case events.Retry():
                self.add(retry_notice(event))
            case events.Notification(kind="cut_off"):
                return False  # the reply's own stop notice says it, and does so after resuming too
            case events.Notification():
                self.add(notification_item(event))
            case events.ExtensionError():
                self.add(extension_error_notice(event))
            case _:
                return False
        return True

    def set_needs_approval(self, call_id: str, needed: bool) -> None:
        """Show that a running call waits for approval, or no longer does."""
        call = self._open_calls.get(call_id)
        if call and call.state in ("running", "needs approval"):
            call.set_state("needs approval" if needed else "running")

    def _stream(self, event: events.MessageUpdate) -> None:
        item = self._streams.get((event.index, event.kind))
        if item is None:
            item = self._factory.for_stream(event)
            self._streams[event.index, event.kind] = item
            self._open_reply_slot().append(item)
        item.append(event.delta)

    def _open_reply_slot(self) -> list[TranscriptItem]:
        if self._reply_slot is None:
            self._reply_slot = []
            self._slots.append(self._reply_slot)
        return self._reply_slot

    def _forget_streams(self) -> None:
        self._reply_slot = None
        self._streams = {}

    def _end_message(self, message: AnyMessage, entry_id: str | None) -> None:
        if isinstance(message, AssistantMessage):
            slot = self._open_reply_slot()
            self._end_reply(message, stored=entry_id is not None)
            self._note_entry(slot, entry_id)
        elif isinstance(message, ToolResultMessage):
            call = self._open_call(message.call_id, message.name)
            if call.result is not message:
                call.finish(message)
            del self._open_calls[message.call_id]
            self._note_result(call, entry_id)
        elif isinstance(message, ShellMessage) and self._open_shells:
            self._end_shell(message)
        else:
            slot = self._factory.for_message(message)
            self._slots.append(slot)
            self._note_entry(slot, entry_id)

    def _note_entry(self, slot: list[TranscriptItem], entry_id: str | None) -> None:
        if entry_id is not None:
            index = next(index for index in reversed(range(len(self))) if self._slots[index] is slot)
            self._live_entry_ids[index] = [entry_id]

    def _note_result(self, call: ToolCallItem, entry_id: str | None) -> None:
        for index in reversed(self._live_entry_ids):
            if entry_id is not None and call in self[index]:
                self._live_entry_ids[index].append(entry_id)
                return

    def _end_reply(self, message: AssistantMessage, *, stored: bool) -> None:
        """Replace what streamed with the final reply, or with nothing if it was a failed attempt."""
        slot = self._open_reply_slot()
        slot.clear()
        if stored:
            slot += self._factory.for_reply(message, "waiting", self._streams)
            if message.text.strip():
                self._last_live_answer = message.text
        for item in slot:
            if isinstance(item, ToolCallItem):
                self._open_calls[item.id] = item
        self._forget_streams()

    def _end_shell(self, message: ShellMessage) -> None:
        # The message has no call id. If a handler changed its command, it belongs to the oldest call.
        same_command = (call for call in self._open_shells if call.args.get("command") == message.command)
        call = next(same_command, self._open_shells[0])
        call.finish_shell(message)
        self._open_shells.remove(call)
        self._open_calls.pop(call.id, None)

    def _end_run(self) -> None:
        """Leave no call of the run looking busy. A `!command` is not part of the run, and goes on."""
        for call in list(self._open_calls.values()):
            if call.name == USER_SHELL:
                continue
            if call.result is None:
                call.set_state("no result" if call.state == "running" else "not run")
            del self._open_calls[call.id]

    def _open_call(self, call_id: str, name: str) -> ToolCallItem:
        """Return the item of a call that has no stored result, adding one if there is none."""
        if call_id in self._open_calls:
            return self._open_calls[call_id]
        call = self._take_stored_call(call_id)
        if call is None:
            call = self._factory.for_call(name, {}, "waiting", call_id)
            self.add(call)
        if name == USER_SHELL:
            self._open_shells.append(call)
        self._open_calls[call_id] = call
        return call

    def _take_stored_call(self, call_id: str) -> ToolCallItem | None:
        """Find a call in the last stored reply, as the branch can be loaded in the middle of a step."""
        index = self._reply_before(self._stored_count)
        if index is None:
            return None
        items = self[index]
        for item in items:
            if isinstance(item, ToolCallItem) and item.id == call_id and item.result is None:
                self._slots[index] = items  # it will change, so it must not be rebuilt from its entry
                return item
        return None

    # Stored entries

    def _stored_items(self, index: int, entry: Entry) -> list[TranscriptItem]:
        if entry.type == "custom":
            return self._factory.for_entry(entry.detail, entry.data.get("data"))
        message = entry.message
        if message is None:
            return []
        if isinstance(message, AssistantMessage):
            return self._stored_reply_items(index, message)
        if isinstance(message, ToolResultMessage) and self._is_drawn_with_its_call(index, message):
            return []
        return self._factory.for_message(message)

    def _stored_reply_items(self, index: int, message: AssistantMessage) -> list[TranscriptItem]:
        results = {}
        for entry in self._results_after(index):
            if isinstance(entry.message, ToolResultMessage):
                results[entry.message.call_id] = entry.message
        items = self._factory.for_reply(message, "no result", {})
        for item in items:
            if isinstance(item, ToolCallItem) and item.id in results:
                item.finish(results[item.id])
        return items

    def _is_drawn_with_its_call(self, index: int, result: ToolResultMessage) -> bool:
        reply = self._reply_before(index)
        if reply is None:
            return False
        return any(isinstance(item, ToolCallItem) and item.result is result for item in self[reply])

    def _results_after(self, index: int) -> Iterator[Entry]:
        """Yield the stored results that follow the reply at `index`."""
        yield from self._unloaded_results.get(index, ())
        for later in range(index + 1, self._stored_count):
            slot = self._slots[later]
            if isinstance(slot, list):
                return
            role = slot.role
            if role in ("assistant", "user"):
                return
            if role == "toolResult":
                yield slot

    def _reply_before(self, index: int) -> int | None:
        """Return the slot of the nearest stored reply before `index`, unless a prompt lies between."""
        for earlier in reversed(range(index)):
            slot = self._slots[earlier]
            if isinstance(slot, list) or slot.role == "assistant":  # among stored slots, only a reply becomes a list
                return earlier
            if slot.role == "user":
                return None
        return None


def _is_extensions_record(entry: Entry) -> bool:
    return entry.type == "custom" and not entry.detail.startswith("lull.")


def _may_contain(data: object, word: str) -> bool:
    """Look for a lower-case word anywhere in stored JSON. When in doubt, the answer is yes."""
    stack = [data]
    while stack:
        value = stack.pop()
        if isinstance(value, str):
            if word in value.lower() or "\x1b" in value:  # a colour code can split a word
                return True
        elif isinstance(value, dict):
            if "arguments" in value and word in str(value["arguments"]).lower():  # names and numbers are drawn too
                return True
            stack += value.values()
        elif isinstance(value, list):
            stack += value
    return False
