"""The one way into the inbox, for the user, for extensions and for the host, and the ways out of it."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from lull_runtime import limits
from lull_runtime.agent.activity import Activity
from lull_runtime.agent.budget import Limit
from lull_runtime.agent.bus import HookError
from lull_runtime.errors import AdmissionError, ReentrancyError, SessionBusyError, StorageError
from lull_runtime.events import (
    Addition,
    DeliverAs,
    InboxEnqueued,
    InboxRemoved,
    Input,
    MessageEnd,
    MessageStart,
    Notice,
    Origin,
    RemovalReason,
    Synthetic,
)
from lull_runtime.messages import AnyMessage, CustomMessage, Image, Json, Route, ShellMessage, Text, UserMessage
from lull_runtime.storage.entries import encode_message
from lull_runtime.storage.inbox import Item, Placement, key_for
from lull_runtime.storage.redaction import RedactionError
from lull_runtime.system import tasks
from lull_runtime.system.plain_json import checked_copy, frozen

if TYPE_CHECKING:
    from lull_runtime.agent.runtime import Runtime

HOST = "lull"

# Never reset in the tasks that a filter starts: a filter that sends by way of a task would feed itself for ever.
_filtering: ContextVar[bool] = ContextVar("lull_filtering", default=False)


@dataclass(frozen=True)
class Admission:
    id: str
    enqueued: bool  # False: a message with this id was admitted before


@dataclass(frozen=True)
class Send:
    """A message from an extension or the host."""

    text: str
    origin: Origin
    deliver_as: DeliverAs
    wake: bool = False
    id: str | None = None
    metadata: Any = None
    placement: Placement = "before"
    ttl: float | None = None
    if_idle: bool = False
    display: bool = True
    delay: float = 0.0


def refuse_inside_filter() -> None:
    if _filtering.get():
        raise ReentrancyError("a synthetic handler cannot send messages; send from a pi.run_when_idle callback instead")


class Admissions:
    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime
        self._filtering: dict[str, asyncio.Event] = {}  # keys whose first send is in the filter
        self._typed_order = asyncio.Lock()

    async def typed(
        self, text: str, images: Sequence[Image], deliver_as: DeliverAs, key: str | None = None
    ) -> Admission:
        refuse_inside_filter()
        runtime = self._runtime
        self._check(text, may_be_blank=bool(images))
        with runtime.driver.hold(Activity("admitting_prompt")):
            async with self._typed_order:
                try:
                    text = (await runtime.bus.emit(Input(text))).text
                except HookError as error:
                    raise AdmissionError(f"the prompt was not sent: {error}") from error
                self._check(text, may_be_blank=bool(images), after="input")
                content: tuple[Text | Image, ...] = (Text(text), *images) if text.strip() else tuple(images)
                key = key or key_for(None, None)
                item = self._add(UserMessage(content), key, deliver_as, wake=deliver_as != "next_run")
                runtime.budget.steps = 0
                return self.announce(item)

    async def send(self, send: Send, still_wanted: Callable[[], None] = lambda: None) -> Admission:
        refuse_inside_filter()
        runtime, origin = self._runtime, send.origin
        key = key_for(origin.extension, send.id)
        self._check(send.text)
        with runtime.driver.hold(Activity("admitting_message", extension=origin.extension or HOST)):
            while first := self._filtering.get(key):
                await first.wait()
            if key in runtime.inbox.admitted:
                return Admission(send.id or key, enqueued=False)
            self._require_idle(send)
            self._filtering[key] = asyncio.Event()
            try:
                text = await self.filter(send.text, origin, send.metadata)
                still_wanted()
                self._require_idle(send)
                message = _message(text, send)
                expires = None if send.ttl is None else time.time() + send.ttl
                fields = {"id": send.id, "extension": origin.extension, "route": origin.route, "expiresAt": expires}
                item = self._add(message, key, send.deliver_as, wake=send.wake, placement=send.placement, **fields)
            finally:
                self._filtering.pop(key).set()
            item.from_handler = tasks.is_waited_for(runtime.driver)
            if origin.route == "continuation":
                item.due = runtime.home.loop.time() + send.delay
            return replace(self.announce(item), id=send.id or key)

    async def heartbeat(self, additions: Sequence[Addition]) -> None:
        self._runtime.budget.steps = 0
        for addition in additions:
            await self.send(Send(addition.text, Origin(addition.extension, "heartbeat"), "steer", wake=True))

    def shell_output(self, message: ShellMessage) -> None:
        """It waits for a place outside any batch of calls, as steering does."""
        data = {"key": key_for(None, None), "deliverAs": "steer", "entry": encode_message(message)}
        self.announce(self._runtime.inbox.add(data, happened=True))

    async def filter(self, text: str, origin: Origin, metadata: Any = None) -> str:
        token = _filtering.set(True)
        try:
            text = (await self._runtime.bus.emit(Synthetic(text, origin, frozen(metadata)))).text
        except HookError as error:
            raise AdmissionError(f"the message was not admitted: {error}") from error
        finally:
            _filtering.reset(token)
        self._check(text, after="synthetic")
        return text

    async def added_text(self, text: str, extension: str | None, route: Route) -> Json:
        """The entry for text that joins a run directly, without waiting in the inbox."""
        text = await self.filter(text, Origin(extension, route))
        return encode_message(CustomMessage(extension or HOST, text, display=False, route=route))

    def pending(self, chosen: Callable[[Item], object]) -> list[Item]:
        """The chosen messages that wait in the inbox and have not expired."""
        return self._runtime.inbox.where(chosen)

    def park(self, key: str) -> None:
        """Keep a message from starting a run. It is delivered with the next one."""
        self._runtime.inbox.park(lambda item: item.key == key)

    def remove(self, items: Sequence[Item], reason: RemovalReason) -> None:
        runtime = self._runtime
        runtime.inbox.remove(items, reason)
        for item in items:
            runtime.bus.post(InboxRemoved(item.describe(), reason))
            if reason in ("expired", "dropped"):
                why = "expired before it was delivered" if reason == "expired" else "was dropped, as that is not loaded"
                runtime.bus.notify(f"A message from {item.extension} {why}: {item.message.text[:80]}", "warning")
        runtime.driver.poke()

    async def deliver(self, messages: Sequence[Item | Json], *, happened: bool = False) -> None:
        runtime = self._runtime
        events: list[Notice] = []
        for sent, entry in zip(messages, runtime.inbox.deliver(messages, happened=happened), strict=True):
            assert entry.message is not None
            events += [InboxRemoved(sent.describe(), "delivered")] if isinstance(sent, Item) else []
            events += [MessageStart(entry.message), MessageEnd(entry.message, entry.id)]
        await runtime.bus.emit_all(events)

    def park_after_abort(self, chosen: Callable[[Item], bool] = lambda item: True) -> bool:
        """Whether any run was due."""
        inbox = self._runtime.inbox
        continuations = inbox.where(lambda item: item.starts_run and item.route == "continuation" and chosen(item))
        self.remove(continuations, "cancelled")
        return bool(inbox.park(chosen) or continuations)

    def park_at_limit(self, limit: Limit) -> None:
        self._runtime.inbox.park(lambda item: True)
        self._runtime.error = limit.why
        self._runtime.bus.notify(limit.why[0].upper() + limit.why[1:], "warning")

    def _add(self, message: AnyMessage, key: str, deliver_as: DeliverAs, **fields: object) -> Item:
        runtime = self._runtime
        if len(runtime.inbox.items) >= limits.PENDING_MESSAGES:
            raise AdmissionError(
                f"{limits.PENDING_MESSAGES} messages are pending already; cancel some, or let them run"
            )
        data = {"key": key, "deliverAs": deliver_as, **{name: value for name, value in fields.items() if value}}
        try:
            return runtime.inbox.add(data | {"entry": encode_message(message)})
        except (RedactionError, StorageError) as error:
            raise AdmissionError(f"the message was not admitted: {error}") from error

    def announce(self, item: Item) -> Admission:
        self._runtime.bus.post(InboxEnqueued(item.describe()))
        self._runtime.driver.poke()
        return Admission(item.key, enqueued=True)

    def _require_idle(self, send: Send) -> None:
        driver = self._runtime.driver
        if send.if_idle and (driver.run or driver.run_is_due):
            raise SessionBusyError("a run is under way or due; send without if_idle, or from pi.run_when_idle")

    def _check(self, text: str, *, may_be_blank: bool = False, after: str | None = None) -> None:
        if not isinstance(text, str):
            raise AdmissionError(f"a message must be text, not {type(text).__name__}")
        if len(text) > limits.PROMPT_CHARS:
            raise AdmissionError(
                f"the message has {len(text):,} characters and the limit is {limits.PROMPT_CHARS:,}; "
                "save it in a file and name the file instead"
            )
        if not (text.strip() or may_be_blank):
            raise AdmissionError(f"a handler of {after} left the message empty" if after else "the message is empty")


def _message(text: str, send: Send) -> AnyMessage:
    if send.origin.route in ("user_message", "command"):
        return UserMessage(text)
    source = send.origin.extension or HOST
    return CustomMessage(source, text, send.display, checked_copy(send.metadata), send.origin.route)
