"""The types that the runtime and every model API share: a model, a request, a delta and an error."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from dataclasses import field
from functools import cached_property
from typing import Any, Literal, Protocol, get_args

from lull_runtime.errors import LullError
from lull_runtime.immutable import immutable
from lull_runtime.messages import AssistantMessage, Json, Message

Api = Literal["openai-chat", "openai-responses", "anthropic", "gemini"]
ThinkingLevel = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]
THINKING_LEVELS: tuple[ThinkingLevel, ...] = get_args(ThinkingLevel)
BlockKind = Literal["text", "thinking", "tool_call"]
ErrorKind = Literal["transient", "overflow", "auth", "quota", "invalid"]


@immutable
class Price:
    """What a model costs, in US dollars per million tokens."""

    input: float
    output: float
    cache_read: float | None = None  # None: as `input`
    cache_write: float | None = None


@immutable
class Model:
    """A model of one provider, with its limits and abilities."""

    provider: str
    id: str
    api: str = ""
    context_window: int = 128_000
    max_output: int | None = None  # None: left to the server
    thinking: bool = False
    images: bool = True
    price: Price | None = None  # None: looked up, and unknown if that fails

    @property
    def name(self) -> str:
        """The full name, as `PROVIDER/ID`."""
        return f"{self.provider}/{self.id}"


@immutable
class ToolSpec:
    """A tool as the model sees it."""

    name: str
    description: str
    schema: Json

    @cached_property
    def _memo(self) -> dict[object, Any]:
        """Values derived from this tool, such as its schema in a wire format's dialect."""
        return {}


AfterResponse = Callable[[int, dict[str, str], bytes], Awaitable[None]]  # given the status, the headers and the body


@immutable
class Request:
    """One request. In `messages` each call is followed by its one result, and no reply is failed or aborted."""

    model: Model
    system: Sequence[str]
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    thinking: ThinkingLevel = "off"
    cache_key: str | None = None  # None for a one-off request that is not worth caching
    max_output: int | None = None  # an upper bound below the model's own
    # May change the payload and the headers (which hold no key yet) in place. When None, no payload need be built.
    before_send: Callable[[Json, dict[str, str]], Awaitable[None]] | None = None
    extra_body: Json = field(default_factory=dict)  # the user's own fields, from the model's settings
    compacted_at: int = 0  # when the history was last compacted; earlier replies were written to another history
    after_response: AfterResponse | None = None  # when None, the body of the response need not be kept


@immutable(slots=True)
class Delta:
    """A piece of the reply. Pieces of one block share its `index`; a call's pieces are its arguments as JSON text."""

    kind: BlockKind
    index: int
    text: str
    name: str | None = None  # of the tool


class ProviderError(LullError):
    """A request failed. `transient` is retried, `overflow` is compacted and retried once, the others end the run."""

    def __init__(
        self,
        message: str,
        kind: ErrorKind = "invalid",
        *,
        retry_after: float | None = None,
        context_window: int | None = None,  # the real window, if the server named it
        status: int | None = None,  # of HTTP
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.retry_after = retry_after
        self.context_window = context_window
        self.status = status
        self._servers_words = message  # without what Lull adds for the user; never shown, as it may quote a key


class Provider(Protocol):
    """Anything that answers requests. Extensions implement it to add a provider."""

    def stream(self, request: Request, /) -> AsyncGenerator[Delta | AssistantMessage, None]:
        """Make one attempt: yield deltas and then the whole reply, or raise `ProviderError`."""
