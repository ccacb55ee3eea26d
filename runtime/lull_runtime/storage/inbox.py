"""Messages that were admitted and wait for the model, folded from the log."""

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args

from lull_runtime.errors import LullError
from lull_runtime.events import DeliverAs, PendingMessage, RemovalReason
from lull_runtime.messages import AnyMessage, CustomMessage, Json, Route, ShellMessage
from lull_runtime.storage import reader
from lull_runtime.storage.entries import Entry, decode_message
from lull_runtime.storage.log import INBOX, SessionLog, record, record_data
from lull_runtime.system.plain_json import checked_copy

Placement = Literal["before", "after"]


def key_for(extension: str | None, message_id: str | None) -> str:
    if message_id is None:
        return os.urandom(8).hex()
    return hashlib.sha256(f"{extension}\0{message_id}".encode("utf-8", "surrogatepass")).hexdigest()[:32]


class InboxItem:
    """One `add` record. Being parked or due later is not stored: whatever is found on opening is parked."""

    def __init__(self, data: Json) -> None:
        message = decode_message(data["entry"])
        if message is None or data["deliverAs"] not in get_args(DeliverAs):
            raise ValueError("not an inbox record")
        self.data = data
        self.message: AnyMessage = message
        self.key = str(data["key"])
        self.deliver_as: DeliverAs = data["deliverAs"]
        self.extension: str | None = data.get("extension")
        self.route: Route | None = data.get("route")
        self.placement: Placement = data.get("placement", "before")
        self.wakes = bool(data.get("wake")) or self.deliver_as == "follow_up"
        self.expires = float(data.get("expiresAt") or "inf")
        self.parked = False
        self.from_handler = False  # or from a tool
        self.due = 0.0  # on the event loop's clock

    @property
    def typed(self) -> bool:
        """Whether the user typed it."""
        return self.route is None and not isinstance(self.message, ShellMessage)

    @property
    def starts_run(self) -> bool:
        return self.wakes and not self.parked

    def describe(self) -> PendingMessage:
        custom = self.message if isinstance(self.message, CustomMessage) else None
        return PendingMessage(
            id=self.data.get("id", self.key),
            text=f"!{self.message.command}" if isinstance(self.message, ShellMessage) else self.message.text,
            deliver_as=self.deliver_as,
            extension=self.extension,
            route=self.route,
            parked=self.parked,
            metadata=checked_copy(custom.metadata) if custom else None,
            display=custom.display if custom else True,
            key=self.key,
            images=self.message.images,
        )


Item = InboxItem


def was_admitted(session: Path, key: str) -> bool:
    """Whether the session file holds a whole record of the message with this key. False if it cannot be read."""
    try:
        rows = reader.read_session(session).entries
    except LullError:
        return False
    for row in rows:
        data = record_data(Entry(row), INBOX)
        if data and data.get("key") == key:
            return True
    return False


class Inbox:
    """It belongs to the session and not to a branch, so moving in the tree never delivers a message again."""

    def __init__(self, log: SessionLog) -> None:
        self._log = log
        self.items: dict[str, InboxItem] = {}  # in the order of admission
        self.admitted: set[str] = set()
        self._moving: dict[str, Path] = {}
        for entry in log.entries:
            if entry.type == "custom" or "inboxKey" in entry.data:
                self._fold(entry)
        self._finish_moves()
        self.park(lambda item: True)

    def add(self, data: Json, *, happened: bool = False) -> InboxItem:
        self._append(record(INBOX, {"op": "add", **data}), happened=happened)
        self._log.sync()
        return self.items[data["key"]]

    def remove(self, items: Iterable[InboxItem], reason: RemovalReason) -> None:
        self._append(*(record(INBOX, {"op": "remove", "key": i.key, "reason": reason}) for i in items), happened=True)

    def deliver(self, messages: Sequence[InboxItem | Json], *, happened: bool = False) -> list[Entry]:
        """One record holds both a message and its key, so no crash can part them."""
        bodies = (m.data["entry"] | {"inboxKey": m.key} if isinstance(m, InboxItem) else m for m in messages)
        return self._append(*bodies, happened=happened)

    def move(self, item: InboxItem, target: "Inbox") -> InboxItem:
        """The first record lets whoever opens this session after a crash look whether the second was written."""
        self._append(record(INBOX, {"op": "move", "key": item.key, "to": str(target._log.path)}))
        moved = target.add(item.data)
        self.remove([item], "moved")
        return moved

    def park(self, chosen: Callable[[InboxItem], bool]) -> list[InboxItem]:
        parked = [item for item in self.items.values() if item.starts_run and chosen(item)]
        for item in parked:
            item.parked = True
        return parked

    def where(self, chosen: Callable[[InboxItem], object]) -> list[InboxItem]:
        now = time.time()
        return [item for item in self.items.values() if item.expires > now and chosen(item)]

    def next_input(self, now: float) -> InboxItem | None:
        """What starts the next run. Steering was meant for the run before, so it outranks follow-ups."""
        ready = self.where(lambda item: item.starts_run and item.due <= now)
        return min(ready, key=lambda item: item.deliver_as != "steer", default=None)

    def batch_for(self, start: InboxItem) -> list[InboxItem]:
        """All that a run delivers as it starts, in order."""
        batch = self.where(lambda item: item is start or item.parked or item.deliver_as != "follow_up")
        return sorted(batch, key=lambda item: 1 if item.wakes and not item.parked else 2 * (item.placement == "after"))

    def _append(self, *bodies: Json, happened: bool = False) -> list[Entry]:
        entries = self._log.append(*bodies, happened=happened) if bodies else []
        for entry in entries:
            self._fold(entry)
        return entries

    def _fold(self, entry: Entry) -> None:
        data = record_data(entry, INBOX) or {"op": "remove", "key": entry.data.get("inboxKey")}
        key = str(data.get("key"))
        if data.get("op") == "add":
            try:
                self.items[key] = InboxItem(data)
                self.admitted.add(key)
            except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
                self._log.problems.append(f"the queued message in entry {entry.id} is damaged and was skipped")
        elif data.get("op") == "move":
            self._moving[key] = Path(str(data.get("to")))
        elif data.get("op") == "remove":
            self.items.pop(key, None)
            self._moving.pop(key, None)

    def _finish_moves(self) -> None:
        for key, target in list(self._moving.items()):
            with suppress(LullError):  # the other session was never written, so the message is still ours
                records = (record_data(Entry(row), INBOX) for row in reader.read_session(target).entries)
                if key in self.items and any(data and data.get("key") == key for data in records):
                    self.remove([self.items[key]], "moved")
