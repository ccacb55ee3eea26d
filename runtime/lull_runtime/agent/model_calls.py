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
from lull_runtime.events import BeforeProviderRequest, Retry
from lull_runtime.messages import AssistantMessage, Json, UserMessage
from lull_runtime.models import Delta, ProviderError, Request
from lull_runtime.providers.catalog import Catalog
from lull_runtime.storage.entries import encode_usage
from lull_runtime.storage.redaction import Redactor
from lull_runtime.system.plain_json import map_strings, strings

LONGEST_BACKOFF = 30  # seconds; a server may still ask for more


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
        request = self._redactor.request(request)
        if self._bus.handles(BeforeProviderRequest):
            request = replace(request, before_send=self._before_send)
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
        try_once: Callable[[], Awaitable[AssistantMessage]],
        before_retry: Callable[[ProviderError, Activity], Awaitable[None]] | None = None,
    ) -> AssistantMessage:
        """Await `try_once`, and again after a growing delay while it fails with a transient error."""
        settings = self._catalog.settings.retry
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
                if delay > settings.max_delay:
                    message = f"{error} (it asks for a wait of {delay:.0f} s; try again then)"
                    raise ProviderError(message, "quota") from error
                if before_retry:
                    await before_retry(error, Activity("retry", count=tried, limit=settings.attempts, seconds=delay))
                await self._bus.emit(Retry(tried, settings.attempts, delay, self._errors.describe(error)))
                await asyncio.sleep(delay)

    async def side_request(self, kind: str, system: str, prompt: str, max_output: int | None = None) -> str:
        """Ask the model something outside the conversation. Only the usage is stored, under `kind`."""
        limit = self._budget.out_of_money()
        if limit:
            raise LullError(limit.why)
        log = self._current.log
        request = Request(self._selection.require_model(), [system], [UserMessage(prompt)], max_output=max_output)
        reply = await self.with_retries(partial(self.attempt, request))
        if log is self._current.log:  # else the session was left meanwhile, and its file is closed
            body = {"type": "usage", "kind": kind, "provider": reply.provider, "model": reply.model}
            log.append(body | {"usage": encode_usage(reply.usage)}, happened=True)
        if reply.stop_reason == "length":
            raise LullError("the model's answer was cut off")
        if reply.stop_reason == "error" or not reply.text.strip():
            raise LullError(reply.error or "the model's answer was empty")
        return reply.text.strip()

    async def _before_send(self, payload: Json, headers: dict[str, str]) -> None:
        """Let handlers change the payload and the headers in place, and redact what they add."""
        redacted = set(strings([payload, headers])) if self._redactor.rules else None
        event = await self._bus.emit(BeforeProviderRequest(payload, headers))
        self._take_changes(payload, event.payload, redacted)
        self._take_changes(headers, event.headers, redacted)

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
