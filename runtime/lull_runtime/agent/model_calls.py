"""Sends a request to the model, and retries it when waiting can help."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import replace
from functools import partial

from lull_runtime.agent.activity import Activity
from lull_runtime.agent.budget import Budget
from lull_runtime.agent.bus import Bus
from lull_runtime.agent.current_session import CurrentSession
from lull_runtime.agent.error_reporter import ErrorReporter
from lull_runtime.agent.model_selection import ModelSelection
from lull_runtime.errors import LullError
from lull_runtime.events import AfterProviderResponse, BeforeProviderRequest, Retry
from lull_runtime.messages import AssistantMessage, Json, UserMessage
from lull_runtime.models import Delta, Model, ProviderError, Request, ThinkingLevel
from lull_runtime.providers.catalog import Catalog
from lull_runtime.storage.message_format import encode_usage
from lull_runtime.storage.redaction import Redactor
from lull_runtime.system.plain_json import map_strings, strings
from lull_runtime.system.units import duration

LONGEST_BACKOFF = 30  # seconds; a server may still ask for more
RETRIES_BEFORE_FALLBACK = 2
LONGEST_WAIT_BEFORE_FALLBACK = 10  # seconds
_SIDE_TRIES = 2


class ModelCalls:
    """The one way to a provider: every request is redacted here, and its cost counted."""

    def __init__(
        self,
        *,
        bus: Bus,
        current: CurrentSession,
        catalog: Catalog,
        selection: ModelSelection,
        redactor: Redactor,
        budget: Budget,
        errors: ErrorReporter,
    ) -> None:
        self._bus = bus
        self._current = current
        self._catalog = catalog
        self._selection = selection
        self._redactor = redactor
        self._budget = budget
        self._errors = errors

    async def attempt(
        self, request: Request, on_delta: Callable[[Delta], Awaitable[None]] | None = None
    ) -> AssistantMessage:
        """Send the request once, and return the whole reply. Raises `ProviderError`."""
        request = await self._redactor.request_in_slices(request)
        if self._bus.handles(BeforeProviderRequest):
            request = replace(request, before_send=self._before_send)
        if self._bus.handles(AfterProviderResponse):
            request = replace(request, after_response=self._after_response)
        reply = None
        async with aclosing(self._catalog.stream(request)) as stream:
            async for piece in stream:
                if isinstance(piece, AssistantMessage):
                    reply = piece
                elif on_delta:
                    await on_delta(piece)
        if reply is None:
            raise ProviderError(f"{request.model.name} ended its reply early", "transient")
        self._budget.spend(reply)
        return reply

    async def with_retries(
        self,
        model: Model,
        try_once: Callable[[], Awaitable[AssistantMessage]],
        before_retry: Callable[[ProviderError, Activity], Awaitable[None]] | None = None,
    ) -> AssistantMessage:
        """Await `try_once`, and again after a growing delay while it fails with a transient error."""
        settings = self._catalog.settings.retry
        has_fallback = bool(self._catalog.settings_of(model).fallback)
        if has_fallback:
            settings = replace(settings, attempts=min(settings.attempts, RETRIES_BEFORE_FALLBACK))
        tried = 0
        while True:
            tried += 1
            try:
                return await try_once()
            except ProviderError as error:
                if error.kind != "transient" or tried > settings.attempts:
                    raise
                delay = error.retry_after
                if delay is None:
                    delay = _backoff(tried, settings.base_delay, settings.max_delay)
                if has_fallback and delay > LONGEST_WAIT_BEFORE_FALLBACK:
                    raise
                if delay > settings.max_delay:
                    message = f"{error} (it asks for a wait of {duration(delay)}; try again then)"
                    raise ProviderError(message, "quota") from error
                if before_retry:
                    await before_retry(error, Activity("retry", count=tried, limit=settings.attempts, seconds=delay))
                await self._bus.emit(Retry(tried, settings.attempts, delay, self._errors.describe(error)))
                await asyncio.sleep(delay)

    async def side_request(
        self,
        kind: str,
        system: str,
        prompt: str,
        max_output: int | None = None,
        *,
        model: Model | None = None,
        thinking: ThinkingLevel = "off",
    ) -> str:
        """Ask the model something outside the conversation. Only the usage is stored, under `kind`."""
        limit = self._budget.out_of_money()
        if limit:
            raise LullError(limit.why)
        model = await self._catalog.up_to_date(model or self._selection.require_model())
        request = Request(model, [system], [UserMessage(prompt)], thinking=thinking, max_output=max_output)
        for _ in range(_SIDE_TRIES):
            reply = await self._side_reply(kind, request)
            if reply.stop_reason == "error":
                raise LullError(reply.error or "the model gave up on its answer")
            if reply.stop_reason != "length" and reply.text.strip():
                return reply.text.strip()
            # Thinking counts towards the limit too, and some models cannot do without it.
            again = UserMessage(f"{prompt}\n\nAnswer at once, and briefly.")
            request = replace(request, messages=[again], max_output=max_output and max_output * 2)
        raise LullError(f"the model's answer was {'cut off' if reply.stop_reason == 'length' else 'empty'}")

    async def _side_reply(self, kind: str, request: Request) -> AssistantMessage:
        """Get a reply from the request's model or its fallback, and store the usage."""
        log = self._current.log
        failed: list[Model] = []
        reply = None
        while reply is None:
            try:
                reply = await self.with_retries(request.model, partial(self.attempt, request))
            except ProviderError as error:
                failed.append(request.model)
                fallback = await self._selection.fallback_for(failed, error, self._errors.describe(error))
                if fallback is None:
                    raise
                request = replace(request, model=fallback)
        if log is self._current.log:  # else the session was left meanwhile, and its file is closed
            body = {"type": "usage", "kind": kind, "provider": reply.provider, "model": reply.model}
            log.append(body | {"usage": encode_usage(reply.usage)}, happened=True)
        return reply

    async def _before_send(self, payload: Json, headers: dict[str, str]) -> None:
        """Let handlers change the payload and the headers in place, and redact what they add."""
        redacted = set(strings([payload, headers])) if self._redactor.rules else None
        event = await self._bus.emit(BeforeProviderRequest(payload, headers))
        self._take_changes(payload, event.payload, redacted)
        self._take_changes(headers, event.headers, redacted)

    async def _after_response(self, status: int, headers: dict[str, str], body: bytes) -> None:
        text = self._redactor.lenient(body.decode("utf-8", "replace"))  # a refusal may quote the key
        await self._bus.emit(AfterProviderResponse(status, headers, text))

    def _take_changes(self, original: Json, changed: Json, redacted: set[str] | None) -> None:
        if redacted is not None:
            changed = map_strings(changed, lambda text: text if text in redacted else self._redactor.text(text))
        if changed is not original:
            original.clear()
            original.update(changed)


def _backoff(tried: int, base_delay: float, max_delay: float) -> float:
    """Seconds to wait: twice as long each time, less a random part so that clients do not retry in step."""
    doublings = min(tried - 1, 30)  # the power must fit a float
    delay: float = min(base_delay * 2**doublings, LONGEST_BACKOFF, max_delay)
    return delay * random.uniform(0.75, 1)
