"""The one way into the inbox, for the user, for extensions and for the host, and the ways out of it."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from lull_runtime import limits
from lull_runtime.agent.activity import Activity
from lull_runtime.agent.budget import Budget, Limit
from lull_runtime.agent.bus import Bus, HookError
from lull_runtime.agent.current_session import CurrentSession
from lull_runtime.agent.session_loop import SessionLoop
from lull_runtime.agent.work import Work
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
from lull_runtime.immutable import immutable
from lull_runtime.messages import AnyMessage, CustomMessage, Image, Json, Route, ShellMessage, Text, UserMessage
from lull_runtime.storage.inbox import InboxItem, Placement, key_for
from lull_runtime.storage.message_format import encode_message
from lull_runtime.storage.redaction import RedactionError
from lull_runtime.system import tasks
from lull_runtime.system.plain_json import checked_copy, frozen

HOST = "lull"  # the sender of messages that come from no extension
NO_SENDING_IN_FILTER = "a synthetic handler cannot send messages; send from a pi.run_when_idle callback instead"

# Never reset in the tasks that a filter starts: a filter that sends by way of a task would feed itself for ever.
_inside_filter: ContextVar[bool] = ContextVar("lull_inside_filter", default=False)


@immutable
class Admission:
    """The receipt for a message that was sent."""

    id: str
    enqueued: bool  # False: a message with this id was admitted before, or an `input` handler consumed the prompt


@immutable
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
    images: tuple[Image, ...] = ()


def refuse_inside_filter() -> None:
    """Raise `ReentrancyError` if the caller is a `synthetic` handler, or a task that one started."""
    if _inside_filter.get():
        raise ReentrancyError(NO_SENDING_IN_FILTER)


class Admissions:
    """Admits messages (checks, filters and stores them in the inbox), and delivers, parks or removes them."""

    def __init__(
        self,
        *,
        loop: SessionLoop,
        bus: Bus,
        work: Work,
        current: CurrentSession,
        budget: Budget,
        is_busy: Callable[[], bool],
    ) -> None:
        self._loop = loop
        self._bus = bus
        self._work = work
        self._current = current
        self._budget = budget
        self._is_busy = is_busy  # whether a run is under way or due
        self._being_filtered: dict[str, asyncio.Event] = {}  # by key; set when that send has ended
        self._typed_order = asyncio.Lock()

    # Into the inbox

    async def typed(
        self, text: str, images: Sequence[Image], deliver_as: DeliverAs, key: str | None = None
    ) -> Admission:
        """Admit a prompt of the user's, after the `input` handlers. Prompts keep the order of the calls."""
        refuse_inside_filter()
        _check_text(text, may_be_blank=bool(images))
        with self._work.hold(Activity("admitting_prompt")):
            async with self._typed_order:
                try:
                    event = await self._bus.emit(Input(text, deliver_as))
                except HookError as error:
                    raise AdmissionError(f"the prompt was not sent: {error}") from error
                if event._blocks:
                    raise AdmissionError(f"the prompt was not sent: {event._blocks[0]}")
                key = key or key_for(None, None)
                if event._handled:
                    return Admission(key, enqueued=False)
                _check_text(event.text, may_be_blank=bool(images), after="input")
                content = _with_images(event.text, images)
                await self._current.log.prepare_to_append()
                item = self._add(UserMessage(content), key, deliver_as, wake=deliver_as != "next_run")
                self._budget.reset_steps()
                self.announce(item)
                return Admission(key, enqueued=True)

    async def send(self, send: Send, still_wanted: Callable[[], None] = lambda: None) -> Admission:
        """Admit a message of an extension or the host. `still_wanted` may raise, after the filters, to stop that."""
        refuse_inside_filter()
        origin = send.origin
        key = key_for(origin.extension, send.id)
        _check_text(send.text, may_be_blank=bool(send.images))
        with self._work.hold(Activity("admitting_message", extension=origin.extension or HOST)):
            while key in self._being_filtered:  # an earlier send of the same id goes first
                await self._being_filtered[key].wait()
            if key in self._current.inbox.admitted:
                return Admission(send.id or key, enqueued=False)
            self._require_idle(send)
            self._being_filtered[key] = asyncio.Event()
            try:
                text = await self.filter(send.text, origin, send.metadata, may_be_blank=bool(send.images))
                await self._current.log.prepare_to_append()
                still_wanted()
                self._require_idle(send)
                item = self._add_sent(text, key, send)
            finally:
                self._being_filtered.pop(key).set()
            item.from_handler = tasks.is_waited_for(self._work)
            if origin.route == "continuation":
                item.due = self._loop.time() + send.delay
            self.announce(item)
            return Admission(send.id or key, enqueued=True)

    async def heartbeat(self, additions: Sequence[Addition]) -> None:
        """Admit what the `heartbeat` handlers appended, which starts a run."""
        self._budget.reset_steps()
        for addition in additions:
            await self.send(Send(addition.text, Origin(addition.extension, "heartbeat"), "steer", wake=True))

    def shell_output(self, message: ShellMessage) -> None:
        """Admit the output of a `!command`. Like steering, it waits for a place outside any batch of calls."""
        data = {"key": key_for(None, None), "deliverAs": "steer", "entry": encode_message(message)}
        self.announce(self._current.inbox.add(data, happened=True))

    def announce(self, item: InboxItem) -> None:
        """Tell listeners, handlers and the driver of a new message in the inbox."""
        self._bus.post(InboxEnqueued(item.describe()))
        self._work.wake_driver()

    async def filter(self, text: str, origin: Origin, metadata: Any = None, *, may_be_blank: bool = False) -> str:
        """Pass text through the `synthetic` handlers. Raises `AdmissionError` if one fails."""
        token = _inside_filter.set(True)
        try:
            event = await self._bus.emit(Synthetic(text, origin, frozen(metadata)))
        except HookError as error:
            raise AdmissionError(f"the message was not admitted: {error}") from error
        finally:
            _inside_filter.reset(token)
        _check_text(event.text, may_be_blank=may_be_blank, after="synthetic")
        return event.text

    async def added_text(self, text: str, extension: str | None, route: Route) -> Json:
        """Filter text that joins a run directly, without waiting in the inbox. Returns its entry, for `deliver`."""
        text = await self.filter(text, Origin(extension, route))
        return encode_message(CustomMessage(extension or HOST, text, display=False, route=route))

    # In the inbox

    def pending(self, chosen: Callable[[InboxItem], object]) -> list[InboxItem]:
        """The chosen messages that wait in the inbox and have not expired."""
        return self._current.inbox.where(chosen)

    def park(self, key: str) -> None:
        """Keep a message from starting a run. It is delivered with the next one."""
        self._current.inbox.park(lambda item: item.key == key)

    def park_all(self) -> None:
        """Park every message that would start a run."""
        self._current.inbox.park(lambda item: True)

    def park_after_abort(self, chosen: Callable[[InboxItem], bool] = lambda item: True) -> bool:
        """Park the chosen messages that would start a run, and cancel continuations. Returns whether there was one."""
        continuations = self.pending(lambda item: item.starts_run and item.route == "continuation" and chosen(item))
        self.remove(continuations, "cancelled")
        parked = self._current.inbox.park(chosen)
        return bool(parked or continuations)

    def park_at_limit(self, limit: Limit) -> None:
        """Park every message that would start a run, and tell the user of the limit."""
        self.park_all()
        self._bus.notify(limit.why[0].upper() + limit.why[1:], "warning")

    # Out of the inbox

    async def deliver(self, messages: Sequence[InboxItem | Json], *, happened: bool = False) -> None:
        """Append messages to the conversation, all or none. Those from the inbox leave it in the same write."""
        entries = self._current.inbox.deliver(messages, happened=happened)
        events: list[Notice] = []
        for message, entry in zip(messages, entries, strict=True):
            assert entry.message is not None
            if isinstance(message, InboxItem):
                events.append(InboxRemoved(message.describe(), "delivered"))
            events.append(MessageStart(entry.message))
            events.append(MessageEnd(entry.message, entry.id))
        await self._bus.emit_all(events)

    def remove(self, items: Sequence[InboxItem], reason: RemovalReason) -> None:
        """Take messages out of the inbox undelivered. The user is told of those that nobody asked to remove."""
        self._current.inbox.remove(items, reason)
        for item in items:
            self._bus.post(InboxRemoved(item.describe(), reason))
            if reason == "expired":
                self._warn_of_loss(item, "expired before it was delivered")
            elif reason == "dropped":
                self._warn_of_loss(item, "was dropped, as that is not loaded")
        self._work.wake_driver()

    def remove_expired(self) -> None:
        """Remove the messages whose `ttl` has passed."""
        now = time.time()
        expired = [item for item in self._current.inbox.items.values() if item.expires <= now]
        if expired:
            self.remove(expired, "expired")

    def _warn_of_loss(self, item: InboxItem, what_happened: str) -> None:
        self._bus.notify(f"A message from {item.extension} {what_happened}: {item.message.text[:80]}", "warning")

    def _add_sent(self, text: str, key: str, send: Send) -> InboxItem:
        origin = send.origin
        content = _with_images(text, send.images) if send.images else text
        message: AnyMessage
        if origin.route in ("user_message", "command"):
            message = UserMessage(content)
        else:
            source = origin.extension or HOST
            message = CustomMessage(source, content, send.display, checked_copy(send.metadata), origin.route)
        return self._add(
            message,
            key,
            send.deliver_as,
            wake=send.wake,
            placement=send.placement,
            id=send.id,
            extension=origin.extension,
            route=origin.route,
            sentAt=time.time(),
            expiresAt=None if send.ttl is None else time.time() + send.ttl,
        )

    def _add(self, message: AnyMessage, key: str, deliver_as: DeliverAs, **fields: object) -> InboxItem:
        inbox = self._current.inbox
        if len(inbox.items) >= limits.PENDING_MESSAGES:
            raise AdmissionError(
                f"{limits.PENDING_MESSAGES} messages are pending already; cancel some, or let them run"
            )
        present = {name: value for name, value in fields.items() if value}
        try:
            return inbox.add({"key": key, "deliverAs": deliver_as, **present, "entry": encode_message(message)})
        except (RedactionError, StorageError) as error:
            raise AdmissionError(f"the message was not admitted: {error}") from error

    def _require_idle(self, send: Send) -> None:
        if send.if_idle and self._is_busy():
            raise SessionBusyError("a run is under way or due; send without if_idle, or from pi.run_when_idle")


def _with_images(text: str, images: Sequence[Image]) -> tuple[Text | Image, ...]:
    if text.strip():
        return (Text(text), *images)
    return tuple(images)


def _check_text(text: str, *, may_be_blank: bool = False, after: str | None = None) -> None:
    """Refuse what is no text, too long or empty. `after` names the event whose handlers had it last."""
    if not isinstance(text, str):
        raise AdmissionError(f"a message must be text, not {type(text).__name__}")
    if len(text) > limits.PROMPT_CHARS:
        raise AdmissionError(
            f"the message has {len(text):,} characters and the limit is {limits.PROMPT_CHARS:,}; "
            "save it in a file and name the file instead"
        )
    if text.strip() or may_be_blank:
        return
    if after:
        raise AdmissionError(f"a handler of {after} left the message empty")
    raise AdmissionError("the message is empty")
