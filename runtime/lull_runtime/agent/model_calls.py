"""Sends a request to the model, and tries again when waiting can help."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from lull_runtime.agent.activity import Activity
from lull_runtime.errors import LullError
from lull_runtime.events import BeforeProviderRequest, Retry
from lull_runtime.messages import AssistantMessage, Json, UserMessage
from lull_runtime.models import Delta, ProviderError, Request
from lull_runtime.storage.entries import encode_usage
from lull_runtime.system.plain_json import map_strings, strings

if TYPE_CHECKING:
    from lull_runtime.agent.runtime import Runtime


async def attempt(
    runtime: "Runtime", request: Request, on_delta: Callable[[Delta], Awaitable[None]] | None = None
) -> AssistantMessage:
    request = runtime.redactor.request(request)
    if runtime.bus.handles(BeforeProviderRequest):
        request = replace(request, before_send=partial(_before_send, runtime))
    reply = None
    async with aclosing(runtime.catalog.stream(request)) as stream:
        async for piece in stream:
            if isinstance(piece, AssistantMessage):
                reply = piece
            elif on_delta:
                await on_delta(piece)
    if reply is None:
        raise ProviderError(f"{request.model.name} ended its reply early", "transient")
    runtime.budget.spend(reply)
    return reply


async def with_retries(
    runtime: "Runtime",
    try_once: Callable[[], Awaitable[AssistantMessage]],
    before_retry: Callable[[ProviderError, Activity], Awaitable[None]] | None = None,
) -> AssistantMessage:
    settings = runtime.settings.retry
    tried = 0
    while True:
        tried += 1
        try:
            return await try_once()
        except ProviderError as error:
            if error.kind != "transient" or tried > settings.attempts:
                raise
            backoff = min(settings.base_delay * 2 ** min(tried - 1, 30), 30, settings.max_delay)
            delay = backoff * random.uniform(0.75, 1) if error.retry_after is None else error.retry_after
            if delay > settings.max_delay:
                raise ProviderError(
                    f"{error} (it asks for a wait of {delay:.0f} s; try again then)", "quota"
                ) from error
            if before_retry:
                await before_retry(error, Activity("retry", count=tried, limit=settings.attempts, seconds=delay))
            await runtime.bus.emit(Retry(tried, settings.attempts, delay, runtime.describe(error)))
            await asyncio.sleep(delay)


async def side_request(runtime: "Runtime", kind: str, system: str, prompt: str, max_output: int | None = None) -> str:
    """A request outside the conversation. Only its usage is stored."""
    if limit := runtime.budget.out_of_money():
        raise LullError(limit.why)
    log, request = runtime.log, Request(runtime.require_model(), [system], [UserMessage(prompt)], max_output=max_output)
    reply = await with_retries(runtime, partial(attempt, runtime, request))
    if log is runtime.log:
        record_usage(runtime, kind, reply)
    if reply.stop_reason == "length":
        raise LullError("the model's answer was cut off")
    if reply.stop_reason == "error" or not reply.text.strip():
        raise LullError(reply.error or "the model's answer was empty")
    return reply.text.strip()


def record_usage(runtime: "Runtime", kind: str, reply: AssistantMessage) -> None:
    body = {"type": "usage", "kind": kind, "provider": reply.provider, "model": reply.model}
    runtime.log.append(body | {"usage": encode_usage(reply.usage)}, happened=True)


async def _before_send(runtime: "Runtime", payload: Json, headers: dict[str, str]) -> None:
    clean = set(strings([payload, headers])) if runtime.redactor.rules else None
    event = await runtime.bus.emit(BeforeProviderRequest(payload, headers))
    for ours, theirs in ((payload, event.payload), (headers, event.headers)):
        if clean is not None:
            theirs = map_strings(theirs, lambda text: text if text in clean else runtime.redactor.text(text))
        if theirs is not ours:
            ours.clear()
            ours.update(theirs)
