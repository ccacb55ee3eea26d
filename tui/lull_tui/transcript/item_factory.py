"""Makes the transcript's items of messages, of extensions' entries and of what is streaming."""

from lull_runtime import events
from lull_runtime.messages import (
    AnyMessage,
    AssistantMessage,
    CustomMessage,
    Json,
    ShellMessage,
    SummaryMessage,
    Text,
    Thinking,
    ToolResultMessage,
    UserMessage,
)
from lull_tui.transcript.item import EntryItem, Renderer, TranscriptItem
from lull_tui.transcript.message_items import AnswerItem, CustomMessageItem, PromptItem, SummaryItem, ThinkingItem
from lull_tui.transcript.notices import stop_notice
from lull_tui.transcript.tool_call_item import USER_SHELL, CallState, ToolCallItem
from lull_tui.transcript.tool_labels import FindTool

Streams = dict[tuple[int, str], AnswerItem | ToolCallItem]
"""The items of a reply that is streaming, by the index and the kind of their content block."""


class ItemFactory:
    """Makes items, and gives each the extensions' renderer and the way to look up its tool."""

    def __init__(self, renderer: Renderer, find_tool: FindTool) -> None:
        self._renderer = renderer
        self._find_tool = find_tool

    def for_stream(self, event: events.MessageUpdate) -> AnswerItem | ToolCallItem:
        """Return the empty item for a content block that has begun to stream."""
        if event.kind == "tool_call":
            return self.for_call(event.name or "", {}, "writing")
        if event.kind == "thinking":
            thinking = ThinkingItem()
            thinking.renderer = self._renderer
            return thinking
        return AnswerItem()

    def for_entry(self, custom_type: str, data: object) -> list[TranscriptItem]:
        """Return the item of an extension's entry, or none if no renderer draws it."""
        item = EntryItem(custom_type, data, self._renderer)
        return [item] if item.blocks(expanded=False) or item.blocks(expanded=True) else []

    def for_call(self, name: str, args: Json, state: CallState, call_id: str = "") -> ToolCallItem:
        """Return the item of a tool call, or of a `!command`."""
        if name == USER_SHELL:  # no extension draws or labels it
            return ToolCallItem(name, args, state, call_id)
        return ToolCallItem(name, args, state, call_id, self._renderer, self._find_tool)

    def for_reply(self, message: AssistantMessage, call_state: CallState, streams: Streams) -> list[TranscriptItem]:
        """Return an item for each block of a finished reply, and a notice if it was cut short."""
        if message.stop_reason in ("aborted", "error"):
            call_state = "not run"
        items: list[TranscriptItem] = []
        for index, block in enumerate(message.content):
            if isinstance(block, Text):
                items.append(_finished_item(block, streams.get((index, "text"))))
            elif isinstance(block, Thinking):
                thinking = _finished_item(block, streams.get((index, "thinking")))
                assert isinstance(thinking, ThinkingItem)
                thinking.renderer = self._renderer
                items.append(thinking)
            else:
                items.append(self.for_call(block.name, block.arguments, call_state, block.id))
        notice = stop_notice(message)
        if notice:
            items.append(notice)
        return items

    def for_message(self, message: AnyMessage) -> list[TranscriptItem]:
        """Return the items of any message but a reply."""
        match message:
            case UserMessage():
                return [PromptItem(message)]
            case CustomMessage() if message.display:
                return [CustomMessageItem(message, self._renderer)]
            case SummaryMessage():
                return [SummaryItem(message)]
            case ShellMessage():
                call = self.for_call(USER_SHELL, {}, "done")
                call.finish_shell(message)
                return [call]
            case ToolResultMessage():
                call = self.for_call(message.name, {}, "done")
                call.finish(message)
                return [call]
        return []


def _finished_item(block: Text | Thinking, streamed: TranscriptItem | None) -> AnswerItem:
    """Return the item for a reply's text or thinking. The streamed one is reused if it fits, to spare a new scan."""
    redacted = isinstance(block, Thinking) and block.redacted
    if not redacted and isinstance(streamed, AnswerItem) and streamed.finish(block.text):
        return streamed
    item = AnswerItem() if isinstance(block, Text) else ThinkingItem(redacted)
    item.finish(block.text)
    return item
