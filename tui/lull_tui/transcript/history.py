"""The items of the transcript, in order: built from stored entries when first needed, and from events as they come."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence

from lull_runtime import events
from lull_runtime.messages import (
    AnyMessage,
    AssistantMessage,
    CustomMessage,
    ShellMessage,
    SummaryMessage,
    Text,
    Thinking,
    ToolResultMessage,
    UserMessage,
)
from lull_runtime.storage.entries import Entry
from lull_tui.transcript.calls import Call, State
from lull_tui.transcript.items import (
    CUT_OFF,
    Answer,
    Item,
    Note,
    Question,
    Renderer,
    Summary,
    Thought,
    ending,
    notice,
    patch,
)

_KEPT_SLOTS = 512
_SHOWN = frozenset(("message", "custom_message", "compaction", "branch_summary"))
_Streams = dict[tuple[int, str], Answer | Call]


class History:
    """A row of slots. Each holds the items of one message, and keeps its number for good."""

    def __init__(self, entries: Sequence[Entry], renderer: Renderer) -> None:
        self._slots: list[Entry | list[Item]] = [entry for entry in entries if entry.type in _SHOWN]
        self._entries = len(self._slots)
        self._renderer = renderer
        self._built: OrderedDict[int, list[Item]] = OrderedDict()
        self._empty: set[int] = set()  # kept apart, so that hidden messages do not push out what is on screen
        self._reply: list[Item] | None = None
        self._streams: _Streams = {}
        self._calls: dict[str, Call] = {}  # those whose result is not stored yet
        self._shells: list[Call] = []
        self._answer: str | None = None

    def __len__(self) -> int:
        return len(self._slots)

    def __getitem__(self, index: int) -> list[Item]:
        slot = self._slots[index]
        if isinstance(slot, list):
            return slot
        if index in self._empty:
            return []
        if index not in self._built:
            if not (items := self._stored(index)):
                self._empty.add(index)
                return []
            self._built[index] = items
            if len(self._built) > _KEPT_SLOTS:
                self._built.popitem(last=False)
        self._built.move_to_end(index)
        return self._built[index]

    def add(self, *items: Item) -> None:
        self._slots.append(list(items))

    def is_prompt(self, index: int) -> bool:
        slot = self._slots[index]
        return any(isinstance(item, Question) for item in slot) if isinstance(slot, list) else _role(slot) == "user"

    def may_hold(self, index: int, word: str) -> bool:
        """A quick test, on the stored text, that spares a search from building most items."""
        slot = self._slots[index]
        if isinstance(slot, list):
            return True
        if _role(slot) == "assistant":
            return _holds([slot.data, *(entry.data for entry in self._results(index))], word)
        return _holds(slot.data, word)

    def last_answer(self) -> str | None:
        if self._answer is not None:
            return self._answer
        for slot in reversed(self._slots):
            message = slot.message if isinstance(slot, Entry) and _role(slot) == "assistant" else None
            if isinstance(message, AssistantMessage) and message.text.strip():
                return message.text
        return None

    def apply(self, event: events.Event) -> bool:
        """Returns whether anything changed."""
        match event:
            case events.MessageUpdate():
                self._stream(event)
            case events.ToolExecutionUpdate() if event.call_id in self._calls:
                self._calls[event.call_id].output(event.delta)
            case events.MessageStart(message=AssistantMessage()):
                self._reply, self._streams = None, {}
            case events.MessageEnd():
                self._end(event.message, stored=event.entry_id is not None)
            case events.ToolExecutionStart():
                call = self._call(event.call_id, event.name)
                call.args = event.args
                call.advance("running")
            case events.ToolExecutionEnd():
                self._call(event.call_id, event.name).end(event.result)
            case events.AgentEnd():
                self._settle()
            case events.Retry():
                attempt = f"{event.attempt} of {event.max_attempts}"
                self.add(notice(f"{event.error.rstrip('. ')}. Retrying in {event.delay:.3g} s ({attempt}).", "warning"))
            case events.Notification(extension=None) if event.text == CUT_OFF:
                return False  # meant for front ends that do not draw the reply's own ending
            case events.Notification() if event.text.startswith("diff --git "):
                self.add(patch(event.text))
            case events.Notification():
                self.add(notice(f"{event.extension}: {event.text}" if event.extension else event.text, event.level))
            case events.ExtensionError():
                when = "to load" if event.during == "load" else f"in {event.during}"
                self.add(notice(f"Extension {event.extension} failed {when}: {event.error}", "error"))
            case _:
                return False
        return True

    def hold(self, call_id: str, held: bool) -> None:
        if (call := self._calls.get(call_id)) and call.state in ("running", "needs approval"):
            call.advance("needs approval" if held else "running")

    def _stream(self, event: events.MessageUpdate) -> None:
        item = self._streams.get((event.index, event.kind))
        if item is None:
            if event.kind == "tool_call":
                item = Call(event.name or "", {}, "writing", self._renderer)
            else:
                item = Thought() if event.kind == "thinking" else Answer()
            self._streams[event.index, event.kind] = item
            self._open_reply().append(item)
        item.append(event.delta)

    def _open_reply(self) -> list[Item]:
        if self._reply is None:
            self._reply = []
            self._slots.append(self._reply)
        return self._reply

    def _end(self, message: AnyMessage, *, stored: bool) -> None:
        if isinstance(message, AssistantMessage):
            reply = self._open_reply()
            reply[:] = self._reply_items(message, "waiting", self._streams) if stored else []
            self._calls |= {item.id: item for item in reply if isinstance(item, Call)}
            self._reply, self._streams = None, {}
            if stored and message.text.strip():
                self._answer = message.text
        elif isinstance(message, ToolResultMessage):
            call = self._call(message.call_id, message.name)
            if call.result is not message:
                call.end(message)
            del self._calls[message.call_id]
        elif isinstance(message, ShellMessage) and self._shells:
            call = next((call for call in self._shells if call.args.get("command") == message.command), self._shells[0])
            call.args = {"command": message.command}
            call.end_shell(message)
            self._shells.remove(call)
            self._calls.pop(call.id, None)
        else:
            self.add(*self._items(message))

    def _call(self, call_id: str, name: str) -> Call:
        if call_id not in self._calls:
            call = self._stored_call(call_id)
            if call is None:
                self.add(call := Call(name, {}, "waiting", self._renderer, call_id))
            if name == "!":
                self._shells.append(call)
            self._calls[call_id] = call
        return self._calls[call_id]

    def _stored_call(self, call_id: str) -> Call | None:
        """The call may be in the last stored reply: the branch can be loaded in the middle of a step."""
        index = self._reply_before(self._entries)
        if index is None:
            return None
        for item in self[index]:
            if isinstance(item, Call) and item.id == call_id and item.result is None:
                self._slots[index] = self[index]
                return item
        return None

    def _settle(self) -> None:
        for call in [call for call in self._calls.values() if call.name != "!"]:
            if call.result is None:
                call.advance("no result" if call.state == "running" else "not run")
            del self._calls[call.id]

    def _stored(self, index: int) -> list[Item]:
        slot = self._slots[index]
        message = slot.message if isinstance(slot, Entry) else None
        if isinstance(message, AssistantMessage):
            items = self._reply_items(message, "no result", {})
            found = (entry.message for entry in self._results(index))
            results = {result.call_id: result for result in found if isinstance(result, ToolResultMessage)}
            for item in items:
                if isinstance(item, Call) and item.id in results:
                    item.end(results[item.id])
            return items
        if isinstance(message, ToolResultMessage) and (reply := self._reply_before(index)) is not None:
            drawn = any(isinstance(item, Call) and item.result is message for item in self[reply])
            return [] if drawn else self._items(message)
        return self._items(message) if message else []

    def _results(self, index: int) -> Iterator[Entry]:
        """The results that follow the stored reply at `index`."""
        for later in range(index + 1, self._entries):
            slot = self._slots[later]
            if isinstance(slot, list) or (role := _role(slot)) in ("assistant", "user"):
                return
            if role == "toolResult":
                yield slot

    def _reply_before(self, index: int) -> int | None:
        for earlier in range(index - 1, -1, -1):
            slot = self._slots[earlier]
            role = "assistant" if isinstance(slot, list) else _role(slot)
            if role in ("assistant", "user"):
                return earlier if role == "assistant" else None
        return None

    def _reply_items(self, message: AssistantMessage, state: State, streams: _Streams) -> list[Item]:
        state = "not run" if message.stop_reason in ("aborted", "error") else state
        items: list[Item] = []
        for index, block in enumerate(message.content):
            if isinstance(block, Text | Thinking):
                redacted = isinstance(block, Thinking) and block.redacted
                item = streams.get((index, "text" if isinstance(block, Text) else "thinking"))
                if redacted or not (isinstance(item, Answer) and item.finish(block.text)):
                    item = Answer() if isinstance(block, Text) else Thought(redacted)
                    item.finish(block.text)
                items.append(item)
            else:
                items.append(Call(block.name, block.arguments, state, self._renderer, block.id))
        return items + ending(message)

    def _items(self, message: AnyMessage) -> list[Item]:
        match message:
            case UserMessage():
                return [Question(message)]
            case CustomMessage() if message.display:
                return [Note(message, self._renderer)]
            case SummaryMessage():
                return [Summary(message)]
            case ShellMessage():
                call = Call("!", {"command": message.command}, "done", None)
                call.end_shell(message)
                return [call]
            case ToolResultMessage():
                call = Call(message.name, {}, "done", self._renderer)
                call.end(message)
                return [call]
        return []


def _role(entry: Entry) -> object:
    """Read without decoding the message."""
    stored = entry.data.get("message") if entry.type == "message" else None
    return stored.get("role") if isinstance(stored, dict) else None


def _holds(data: object, word: str) -> bool:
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
