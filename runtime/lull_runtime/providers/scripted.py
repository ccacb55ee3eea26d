"""A model that follows a script, for tests and for the demo."""

import asyncio
import inspect
import itertools
import json
import re
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import field, replace
from typing import Any

from lull_runtime.immutable import immutable
from lull_runtime.messages import AssistantMessage, Cost, Json, StopReason, Text, Thinking, ToolCall, Usage
from lull_runtime.models import BlockKind, Delta, Model, ProviderError, Request

_AFTER_A_SPACE = re.compile("(?<= )")


@immutable
class Turn:
    """One scripted reply."""

    blocks: tuple[Text | Thinking | ToolCall, ...] = ()
    stop_reason: StopReason | None = None
    usage: Usage = field(default_factory=lambda: Usage(cost=Cost()))
    error: ProviderError | None = None  # raised after the blocks have streamed
    hold: asyncio.Event | None = None  # after the blocks have streamed, wait for this


Step = Turn | Callable[[Request], Turn | Awaitable[Turn]]


def say(text: str, *, thinking: str | None = None, **options: Any) -> Turn:
    """A reply of text. `options` are the other fields of `Turn`."""
    if thinking:
        return Turn((Thinking(thinking), Text(text)), **options)
    return Turn((Text(text),), **options)


def call(tool: str, /, **arguments: Any) -> Turn:
    """A reply that calls one tool."""
    return Turn((ToolCall("", tool, arguments),))


def together(*turns: Turn) -> Turn:
    """One reply that holds all of these, such as some text and two calls."""
    return replace(turns[-1], blocks=tuple(block for turn in turns for block in turn.blocks))


def fail(message: str = "the request was refused") -> Turn:
    """A request that fails and is not retried."""
    return Turn(error=ProviderError(message))


def overloaded(retry_after: float = 0) -> Turn:
    """A request that fails and is retried after `retry_after` seconds."""
    return Turn(error=ProviderError("the server is overloaded", "transient", retry_after=retry_after))


def overflow() -> Turn:
    """A request that is refused as too long, which starts a compaction."""
    return Turn(error=ProviderError("the prompt is too long", "overflow"))


def hang(text: str = "") -> Turn:
    """A reply that starts with `text` and never ends."""
    blocks = (Text(text),) if text else ()
    return Turn(blocks, hold=asyncio.Event())


class ScriptedModel:
    """A provider that answers each request with the next step. A step may be a function of the request."""

    def __init__(
        self, *steps: Step, name: str = "scripted/model", context_window: int = 128_000, pace: float = 0
    ) -> None:
        provider, _, model_id = name.partition("/")
        self.info = Model(provider, model_id, "scripted", context_window, thinking=True)
        self.requests: list[Request] = []
        self.otherwise: Step = fail("the scripted model has no more replies; add one with script()")
        self._steps = deque(steps)
        self._pace = pace  # seconds between words
        self._call_ids = itertools.count(1)
        self._asked = asyncio.Event()

    def script(self, *steps: Step) -> None:
        """Add steps to the end of the script."""
        self._steps.extend(steps)

    async def asked(self, count: int = 1) -> Request:
        """Wait for request number `count`, and return it."""
        while len(self.requests) < count:
            self._asked.clear()
            await self._asked.wait()
        return self.requests[count - 1]

    async def stream(self, request: Request) -> AsyncGenerator[Delta | AssistantMessage, None]:
        """Record the request, and play the next step."""
        if request.before_send:
            payload: Json = {"model": request.model.id, "system": list(request.system)}
            await request.before_send(payload, {})
        if request.after_response:
            await request.after_response(200, {}, b"")
            request = replace(request, system=payload["system"])
        self.requests.append(request)
        self._asked.set()
        turn = await self._next_turn(request)
        blocks = tuple(self._with_id(block) for block in turn.blocks)
        for index, block in enumerate(blocks):
            if isinstance(block, ToolCall):
                yield Delta("tool_call", index, json.dumps(block.arguments), block.name)
                continue
            kind: BlockKind = "text" if isinstance(block, Text) else "thinking"
            words = _AFTER_A_SPACE.split(block.text) if self._pace else [block.text]
            for word in words:
                yield Delta(kind, index, word)
                await asyncio.sleep(self._pace)
        if turn.hold:
            await turn.hold.wait()
        if turn.error:
            raise turn.error
        yield AssistantMessage(blocks, "scripted", self.info.provider, self.info.id, turn.usage, _stop_reason(turn))

    async def _next_turn(self, request: Request) -> Turn:
        step = self._steps.popleft() if self._steps else self.otherwise
        if not callable(step):
            return step
        turn = step(request)
        if inspect.isawaitable(turn):
            return await turn
        return turn

    def _with_id(self, block: Text | Thinking | ToolCall) -> Text | Thinking | ToolCall:
        if isinstance(block, ToolCall) and not block.id:
            return replace(block, id=f"call_{next(self._call_ids)}")
        return block


def _stop_reason(turn: Turn) -> StopReason:
    if turn.stop_reason:
        return turn.stop_reason
    if any(isinstance(block, ToolCall) for block in turn.blocks):
        return "toolUse"
    return "stop"
