"""Assembles a reply from a stream of server-sent events. Each format supplies the meaning of its events."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import httpx
from httpx_sse import EventSource, ServerSentEvent

from lull_runtime import limits
from lull_runtime.messages import AssistantMessage, Json, StopReason, Text, Thinking, ToolCall, Usage
from lull_runtime.models import BlockKind, Delta, ProviderError
from lull_runtime.providers import server_errors
from lull_runtime.providers.request_encoder import OWN_ID_PREFIX, fix_surrogates
from lull_runtime.system import plain_json, units
from lull_runtime.system.ids import short_id

_WRONG_SHAPE = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)
_BLOCK_CHARS = 1_000  # what a block counts towards the reply limit, so that empty ones cannot pile up
_ENTRY_DEPTH = 10  # arguments are stored, and sent again, inside other objects
_HEAD_BYTES = 16_000
_JSON = json.JSONDecoder()
_BLANK_LINES = (b"\n\n", b"\n\r", b"\r\r")  # one of these ends an event, whichever line ends the server uses


@dataclass(slots=True, eq=False)
class PartialBlock:
    """A text, a thought or a tool call that is still arriving."""

    kind: BlockKind
    index: int
    parts: list[str] = field(default_factory=list)
    parts_shown: int = 0  # how many parts went out as deltas
    held_back: str = ""  # the first half of a surrogate pair whose second half has not arrived
    signature: str = ""
    redacted: bool = False
    id: str = ""
    name: str = ""


class _EventStreamResponse(httpx.Response):
    """Presents text to httpx-sse, which reads only a response that is labelled as an event stream.

    Not every server gives that label.
    """

    def __init__(self) -> None:
        super().__init__(200, headers={"content-type": "text/event-stream"})
        self._whole_events = ""

    def events(self, data: bytearray) -> Iterator[ServerSentEvent]:
        """The events in a part of a body that begins and ends between two."""
        self._whole_events = data.decode("utf-8-sig", "replace")
        return EventSource(self).iter_sse()

    def iter_text(self, chunk_size: int | None = None) -> Iterator[str]:
        """The text that `events` was given."""
        yield self._whole_events


class StreamParser(ABC):
    """Builds one reply. A format's subclass implements `handle`, and fills blocks with `open_block` and `append`."""

    def __init__(self) -> None:
        self.blocks: list[PartialBlock] = []
        self.usage = Usage()
        self.stop_reason: StopReason = "stop"
        self.complete = False  # the server said that the reply is whole; usage may still follow
        self.ended = False  # nothing more will follow
        self._changed: dict[PartialBlock, None] = {}  # an ordered set
        self._reply_chars = 0
        self._event_bytes = 0  # since the last event
        self._response = _EventStreamResponse()
        self._unread = bytearray()  # the start of an event whose end has not arrived
        self._body_is_over = False
        self._head: bytearray | None = bytearray()  # the start of the body, until it proves to be an event stream

    @abstractmethod
    def handle(self, event: Json) -> None:
        """Take in one event. One of the wrong shape may raise whatever it runs into."""

    def handle_done(self) -> None:
        """Take in the `[DONE]` line that some servers end with."""
        self.ended = True

    def handle_whole(self, reply: Json) -> None:
        """Take in a reply that came as one JSON document, from a server that does not stream."""
        self.handle(reply)

    def finish_blocks(self) -> None:  # noqa: B027
        """Make the last changes to the blocks, once the reply is whole."""

    def feed(self, data: bytes) -> None:
        """Take in the next part of the body. Raises ProviderError."""
        if self._head is not None and (len(self._head) < _HEAD_BYTES or self._head_is_json()):
            self._head += data
        self._event_bytes += len(data)
        searched = max(len(self._unread) - 1, 0)
        self._unread += data
        blank_line = max(self._unread.rfind(ends, searched) for ends in _BLANK_LINES)
        if blank_line >= 0:
            self._take_events(blank_line + 2)
        if self._event_bytes > limits.STREAM_EVENT_BYTES:
            raise ProviderError(f"one event of the reply is over {units.size(limits.STREAM_EVENT_BYTES)}")

    def end_body(self) -> None:
        """Take in a last event that the server never terminated. Raises ProviderError."""
        self._body_is_over = True
        if self._unread:
            self._unread += b"\n\n"
            self._take_events(len(self._unread))

    def take_deltas(self) -> list[Delta]:
        """Return what arrived since the last call, as one delta for each block."""
        deltas = []
        for block in self._changed:
            text = block.held_back + "".join(block.parts[block.parts_shown :])
            block.parts_shown = len(block.parts)
            block.held_back = ""
            if text and _starts_surrogate_pair(text[-1]):
                block.held_back = text[-1]
                text = text[:-1]
            deltas.append(Delta(block.kind, block.index, fix_surrogates(text), fix_surrogates(block.name) or None))
        self._changed.clear()
        return deltas

    def finish(self) -> AssistantMessage:
        """Return the whole reply, once no more bytes will come. Raises ProviderError if it is not whole."""
        if not self.complete and self._head_is_json():
            with suppress(*_WRONG_SHAPE):
                self.handle_whole(json.loads(self._head or b""))
        if not self.complete:
            raise self._why_incomplete()
        try:
            self.finish_blocks()
        except _WRONG_SHAPE:
            raise ProviderError("the server sent a reply that could not be read", "transient") from None
        content: list[Text | Thinking | ToolCall] = []
        call_ids: set[str] = set()
        for block in self.blocks:
            text = fix_surrogates("".join(block.parts))
            signature = fix_surrogates(block.signature) or None
            if block.kind == "tool_call":
                call = self._tool_call(block, text, signature, call_ids)
                call_ids.add(call.id)
                content.append(call)
            elif not text and not signature:
                continue
            elif block.kind == "text":
                content.append(Text(text, signature))
            else:
                content.append(Thinking(text, signature, block.redacted))
        stop_reason = self.stop_reason
        if call_ids and stop_reason == "stop":
            stop_reason = "toolUse"
        return AssistantMessage(tuple(content), usage=self.usage, stop_reason=stop_reason)

    def open_block(self, kind: BlockKind, call_id: object = None, name: object = None) -> PartialBlock:
        """Add an empty block to the reply."""
        block = PartialBlock(kind, len(self.blocks), id=string(call_id), name=string(name))
        self.count_chars(_BLOCK_CHARS + len(block.id) + len(block.name))
        self.blocks.append(block)
        if kind == "tool_call":
            self._changed[block] = None
        return block

    def append(self, block: PartialBlock, value: object) -> None:
        """Add a piece of text, or of a call's arguments, to a block."""
        text = string(value)
        if text:
            self.count_chars(len(text))
            block.parts.append(text)
            self._changed[block] = None

    def set_signature(self, block: PartialBlock, value: object) -> None:
        """Keep the signature that must be sent back with this block."""
        block.signature = string(value)
        self.count_chars(len(block.signature))

    def count_chars(self, chars: int) -> None:
        """Count characters towards the limit on one reply, and raise ProviderError past it."""
        self._reply_chars += chars
        if self._reply_chars > limits.REPLY_CHARS:
            raise ProviderError(f"the reply is over {limits.REPLY_CHARS:,} characters; set max_output for this model")

    def _head_is_json(self) -> bool:
        return self._head is not None and self._head[:_HEAD_BYTES].lstrip().startswith(b"{")

    def _take_events(self, size: int) -> None:
        events = self._response.events(self._unread[:size])
        del self._unread[:size]
        for event in events:
            self._take_event(event)

    def _take_event(self, event: ServerSentEvent) -> None:
        self._event_bytes = 0
        data = event.data.strip()
        if self.ended or not data:
            return
        self._head = None
        if data == "[DONE]":
            self.handle_done()
            return
        if event.event == "error":
            raise server_errors.from_event(data)
        try:
            self.handle(_parse_event(data))
        except _WRONG_SHAPE:
            # A last event may be cut short, and keep-alives need not be JSON.
            if not self._body_is_over and event.event not in ("ping", "keepalive"):
                raise ProviderError(f"the server sent an unreadable event: {data}", "transient") from None

    def _tool_call(self, block: PartialBlock, text: str, signature: str | None, used_ids: set[str]) -> ToolCall:
        call_id = fix_surrogates(block.id)
        if not call_id or call_id in used_ids:
            call_id = OWN_ID_PREFIX + short_id(16)
        arguments, problem = _parse_arguments(text)
        if self.stop_reason == "length":
            problem = "the reply reached the output limit, so the call may be cut short"
        elif not block.name:
            problem = "the call names no tool"
        return ToolCall(call_id, fix_surrogates(block.name) or "unnamed", arguments, signature, problem)

    def _why_incomplete(self) -> ProviderError:
        head = (self._head or b"").decode(errors="replace").strip()
        if head.startswith(("{", "[")) and '"error"' in head:
            return server_errors.from_event(head)
        if head.startswith(("{", "[", "<")):
            return ProviderError("the answer is not an event stream; check the base URL and the API format")
        return ProviderError("the reply ended before it was complete", "transient")


def string(value: object) -> str:
    """Read a field that must be text or null. Raises TypeError for anything else."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    raise TypeError("expected text")


def token_count(source: Any, *path: str) -> int:
    """Read the number of tokens at `path`, or 0: odd usage figures are no reason to lose a reply."""
    for name in path:
        if not isinstance(source, dict):
            return 0
        source = source.get(name)
    if isinstance(source, int | float) and 0 < source < 1e12:
        return int(source)
    return 0


def arguments_text(arguments: object) -> str:
    """A call's arguments as JSON text. Some servers send them already parsed."""
    if arguments is None or isinstance(arguments, str):
        return string(arguments)
    return json.dumps(arguments)


def _parse_event(data: str) -> Any:
    """Like `json.loads` for stripped text, without the search for spaces that is a third of its cost on an event."""
    event, end = _JSON.raw_decode(data)
    if end < len(data):
        raise ValueError("more than one value")
    return event


def _starts_surrogate_pair(character: str) -> bool:
    return ord(character) in range(0xD800, 0xDC00)


def _parse_arguments(text: str) -> tuple[Json, str | None]:
    """Returns the arguments or, if they cannot be used, an empty object and the reason."""
    try:
        value = json.loads(text.strip() or "{}", strict=False)
        if isinstance(value, str) and value.lstrip().startswith("{"):  # encoded twice
            value = json.loads(value, strict=False)
        if value is None:
            return {}, None
        if not isinstance(value, dict):
            return {}, "the arguments are not a JSON object"
        storable = plain_json.checked_copy(value, _ENTRY_DEPTH)
        if any(fix_surrogates(found) != found for found in plain_json.strings(storable)):
            return {}, "the arguments hold half of a surrogate pair"
    except RecursionError:
        return {}, "the arguments are nested too deep"
    except ValueError as error:
        return {}, f"the arguments are not valid JSON: {error}"
    return value, None
