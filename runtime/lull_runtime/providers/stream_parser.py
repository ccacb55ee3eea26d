"""Assembles a reply from the bytes of an event stream. Each format supplies the meaning of its events."""

import codecs
import json
import os
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Literal

# The public iterator reads a whole response by itself: it can neither bound an event nor keep an unterminated last one.
from httpx_sse._decoders import SSEDecoder, SSELineDecoder

from lull_runtime import limits
from lull_runtime.messages import AssistantMessage, Json, StopReason, Text, Thinking, ToolCall, Usage
from lull_runtime.models import Delta, ProviderError
from lull_runtime.providers import failures
from lull_runtime.providers.request_encoder import OWN_ID_PREFIX, mend
from lull_runtime.system import plain_json

Kind = Literal["text", "thinking", "tool_call"]
_WRONG_SHAPE = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)
_BLOCK_CHARS = 1_000  # what a block counts towards the reply limit, so that empty ones cannot pile up
_ENTRY_DEPTH = 10  # arguments are stored, and sent again, inside other objects
_HEAD_BYTES = 16_000


@dataclass(slots=True, eq=False)
class Block:
    kind: Kind
    index: int
    parts: list[str] = field(default_factory=list)
    shown: int = 0  # how many parts went out as deltas
    held: str = ""  # the first half of a surrogate pair whose second half has not arrived
    signature: str = ""
    redacted: bool = False
    id: str = ""
    name: str = ""


class Reply(ABC):
    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self.usage = Usage()
        self.stop: StopReason = "stop"
        self.complete = False  # the server said that the reply is whole; usage may still follow
        self.ended = False  # nothing more will follow
        self._text = codecs.getincrementaldecoder("utf-8-sig")("replace")
        self._lines, self._events = SSELineDecoder(), SSEDecoder()
        self._changed: dict[Block, None] = {}
        self._chars = self._event_bytes = 0
        self._head: bytes | None = b""  # the start of the body, until it proves to be an event stream

    @abstractmethod
    def handle(self, event: Json) -> None:
        """Take in one event. One of the wrong shape may raise whatever it runs into."""

    def handle_done(self) -> None:
        """Take in the `[DONE]` line that some servers end with."""
        self.ended = True

    def seal(self) -> None:  # noqa: B027
        """Finish the blocks, once the reply is whole."""

    def feed(self, chunk: bytes) -> None:
        if self._head is not None and len(self._head) < _HEAD_BYTES:
            self._head += chunk[:_HEAD_BYTES]
        self._event_bytes += len(chunk)
        self._read(self._lines.decode(self._text.decode(chunk)))
        if self._event_bytes > limits.STREAM_EVENT_BYTES:
            raise ProviderError(f"one event of the reply is over {limits.STREAM_EVENT_BYTES // limits.MB} MB")

    def deltas(self) -> list[Delta]:
        """What arrived since the last call, as one delta for each block."""
        deltas = []
        for block in self._changed:
            text, block.held = block.held + "".join(block.parts[block.shown :]), ""
            block.shown = len(block.parts)
            if text and "\ud800" <= text[-1] <= "\udbff":
                text, block.held = text[:-1], text[-1]
            deltas.append(Delta(block.kind, block.index, mend(text), mend(block.name) or None))
        self._changed.clear()
        return deltas

    def finish(self) -> AssistantMessage:
        """The whole reply, once no more bytes will come."""
        self._read([*self._lines.flush(), ""], last=True)
        if not self.complete:
            raise self._unfinished()
        try:
            self.seal()
        except _WRONG_SHAPE:
            raise ProviderError("the server sent a reply that could not be read", "transient") from None
        content: list[Text | Thinking | ToolCall] = []
        ids: set[str] = set()
        for block in self.blocks:
            text, signature = mend("".join(block.parts)), mend(block.signature) or None
            if block.kind == "tool_call":
                call_id = mend(block.id) if block.id and block.id not in ids else OWN_ID_PREFIX + os.urandom(8).hex()
                ids.add(call_id)
                arguments, problem = _arguments(text)
                if self.stop == "length":
                    problem = "the reply reached the output limit, so the call may be cut short"
                elif not block.name:
                    problem = "the call names no tool"
                content.append(ToolCall(call_id, mend(block.name) or "unnamed", arguments, signature, problem))
            elif text or signature:
                content.append(
                    Text(text, signature) if block.kind == "text" else Thinking(text, signature, block.redacted)
                )
        stop = "toolUse" if ids and self.stop == "stop" else self.stop
        return AssistantMessage(tuple(content), usage=self.usage, stop_reason=stop)

    def open(self, kind: Kind, call_id: object = None, name: object = None) -> Block:
        block = Block(kind, len(self.blocks), id=string(call_id), name=string(name))
        self.spend(_BLOCK_CHARS + len(block.id) + len(block.name))
        self.blocks.append(block)
        if kind == "tool_call":
            self._changed[block] = None
        return block

    def append(self, block: Block, value: object) -> None:
        if text := string(value):
            self.spend(len(text))
            block.parts.append(text)
            self._changed[block] = None

    def sign(self, block: Block, value: object) -> None:
        block.signature = string(value)
        self.spend(len(block.signature))

    def spend(self, chars: int) -> None:
        self._chars += chars
        if self._chars > limits.REPLY_CHARS:
            raise ProviderError(f"the reply is over {limits.REPLY_CHARS:,} characters; set max_output for this model")

    def _read(self, lines: list[str], *, last: bool = False) -> None:
        for line in lines:
            event = self._events.decode(line)
            if line:
                continue
            self._event_bytes = 0
            if event is None or self.ended or not (data := event.data.strip()):
                continue
            self._head = None
            if data == "[DONE]":
                self.handle_done()
            elif event.event == "error":
                raise _stream_error(data)
            else:
                try:
                    self.handle(json.loads(data))
                except _WRONG_SHAPE:
                    # A last event may be cut short, and keep-alives need not be JSON.
                    if not last and event.event not in ("ping", "keepalive"):
                        raise ProviderError(f"the server sent an unreadable event: {data}", "transient") from None

    def _unfinished(self) -> ProviderError:
        head = (self._head or b"").decode(errors="replace").strip()
        if head.startswith(("{", "[")) and '"error"' in head:
            return _stream_error(head)
        if head.startswith(("{", "[", "<")):
            return ProviderError("the answer is not an event stream; check the base URL and the API format")
        return ProviderError("the reply ended before it was complete", "transient")


def string(value: object) -> str:
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    raise TypeError("expected text")


def count(source: Any, *path: str) -> int:
    """The number of tokens at `path`, or 0: odd usage figures are no reason to lose a reply."""
    for name in path:
        source = source.get(name) if isinstance(source, dict) else None
    return int(source) if isinstance(source, int | float) and 0 < source < 1e12 else 0


def as_text(arguments: object) -> str:
    """Arguments as JSON text, which some servers send already parsed."""
    return string(arguments) if arguments is None or isinstance(arguments, str) else json.dumps(arguments)


def _stream_error(data: str) -> ProviderError:
    try:
        return failures.classify(json.loads(data))
    except (ValueError, RecursionError):
        return failures.classify(data)


def _arguments(text: str) -> tuple[Json, str | None]:
    try:
        value = json.loads(text.strip() or "{}", strict=False)
        if isinstance(value, str) and value.lstrip().startswith("{"):  # encoded twice
            value = json.loads(value, strict=False)
        if not isinstance(value, dict):
            return {}, None if value is None else "the arguments are not a JSON object"
        if any(mend(found) != found for found in plain_json.strings(plain_json.checked_copy(value, _ENTRY_DEPTH))):
            return {}, "the arguments hold half of a surrogate pair"
    except RecursionError:
        return {}, "the arguments are nested too deep"
    except ValueError as error:
        return {}, f"the arguments are not valid JSON: {error}"
    return value, None
