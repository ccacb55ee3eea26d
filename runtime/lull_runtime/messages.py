"""The messages of a conversation. All are immutable, so they are shared and never copied."""

import time
from collections.abc import Sequence
from dataclasses import field
from typing import Any, Literal

from lull_runtime.immutable import immutable

Json = dict[str, Any]
StopReason = Literal["stop", "length", "toolUse", "error", "aborted"]
Route = Literal["message", "user_message", "continuation", "command", "run_context", "heartbeat", "summary"]


def now_ms() -> int:
    """The time in milliseconds since 1970, as messages store it."""
    return int(time.time() * 1000)


@immutable(slots=True)
class Text:
    """A block of visible text."""

    text: str
    signature: str | None = None  # opaque; replayed only to the model that wrote it


@immutable(slots=True)
class Image:
    """An image in a prompt or a tool's result."""

    data: str = field(repr=False)  # base64
    mime_type: str


@immutable(slots=True)
class Thinking:
    """A block of the model's reasoning."""

    text: str
    signature: str | None = None
    redacted: bool = False  # the provider hid the text; `signature` holds its encrypted form


@immutable(slots=True)
class ToolCall:
    """The model's request to run a tool."""

    id: str
    name: str
    arguments: Json
    signature: str | None = None
    malformed: str | None = None  # why the arguments could not be read; such a call is never run
    written: "ToolCall | None" = None  # the call as the model wrote it, if a resolver turned that into this one


@immutable(slots=True)
class Cost:
    """The price of a request, in US dollars."""

    input: float = 0.0
    output: float = 0.0
    cache_read: float = 0.0
    cache_write: float = 0.0
    total: float = 0.0


@immutable(slots=True)
class Usage:
    """Tokens of one request. `input` leaves out what the cache read or wrote; `output` includes thinking."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cost: Cost | None = None  # None: the price is unknown

    @property
    def total(self) -> int:
        """All tokens of the request, cached ones included."""
        return self.input + self.output + self.cache_read + self.cache_write


class _Content:
    """What every kind of message derives from its `content`."""

    content: Any

    @property
    def blocks(self) -> Sequence[Any]:
        """The content as blocks, also when it is a plain string."""
        return (Text(self.content),) if isinstance(self.content, str) else tuple(self.content)

    @property
    def text(self) -> str:
        """The visible text, without thinking, calls or images."""
        return "\n\n".join(block.text for block in self.blocks if isinstance(block, Text) and block.text)

    @property
    def images(self) -> tuple[Image, ...]:
        """The images among the blocks."""
        return tuple(block for block in self.blocks if isinstance(block, Image))

    @property
    def memo(self) -> dict[object, Any]:
        """Values derived from this message, such as its encoded request bytes. `replace` starts an empty one."""
        try:
            memo: dict[object, Any] = self.__dict__["_memo"]
        except KeyError:
            memo = self.__dict__["_memo"] = {}
        return memo


@immutable
class UserMessage(_Content):
    """A prompt."""

    content: str | tuple[Text | Image, ...]
    timestamp: int = field(default_factory=now_ms, compare=False)
    role = "user"


@immutable
class AssistantMessage(_Content):
    """A reply of the model, with its usage and why it ended."""

    content: tuple[Text | Thinking | ToolCall, ...]
    api: str = ""
    provider: str = ""
    model: str = ""
    usage: Usage = Usage()
    stop_reason: StopReason = "stop"
    error: str | None = None
    timestamp: int = field(default_factory=now_ms, compare=False)
    role = "assistant"

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        """The tool calls among the blocks."""
        return tuple(block for block in self.content if isinstance(block, ToolCall))


@immutable
class ToolResultMessage(_Content):
    """The result of one tool call."""

    call_id: str
    name: str
    content: tuple[Text | Image, ...]
    is_error: bool = False
    details: Any = None  # plain JSON for front ends, never sent to the model
    duration: float | None = None  # seconds
    timestamp: int = field(default_factory=now_ms, compare=False)
    role = "toolResult"

    @property
    def shown_text(self) -> str:
        """What the user reads of it: the text, unless the details have other words under "shown"."""
        shown = self.details.get("shown") if isinstance(self.details, dict) else None
        return shown if isinstance(shown, str) else self.text


@immutable
class ShellMessage(_Content):
    """A command that the user ran with `!`, or with `!!` to keep it from the model. `content` is its output."""

    command: str
    content: str
    exit_code: int | None = None
    cancelled: bool = False
    full_output_path: str | None = None
    private: bool = False
    timestamp: int = field(default_factory=now_ms, compare=False)
    role = "bashExecution"


@immutable
class CustomMessage(_Content):
    """Text from an extension or the host. The model sees it as the user's."""

    source: str  # the extension's id, or "lull"
    content: str | tuple[Text | Image, ...]
    display: bool = True
    metadata: Any = None  # never sent to the model
    route: Route = "message"
    timestamp: int = field(default_factory=now_ms, compare=False)
    role = "custom"


@immutable
class SummaryMessage(_Content):
    """Stands in for the history that a compaction replaced, or for a branch that was left."""

    kind: Literal["compaction", "branch"]
    content: str
    tokens_before: int = 0
    timestamp: int = field(default_factory=now_ms, compare=False)
    role = "summary"


Message = UserMessage | AssistantMessage | ToolResultMessage
"""What a model is sent."""

AnyMessage = Message | ShellMessage | CustomMessage | SummaryMessage
"""What a session holds."""
