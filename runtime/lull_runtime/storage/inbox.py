"""The inbox: messages that were admitted (accepted and saved) and wait to be delivered to the model."""

import hashlib
import math
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args

from lull_runtime.errors import LullError
from lull_runtime.events import DeliverAs, PendingMessage, RemovalReason
from lull_runtime.messages import AnyMessage, CustomMessage, Json, Route, ShellMessage
from lull_runtime.storage import reader
from lull_runtime.storage.entries import Entry
from lull_runtime.storage.log import INBOX, SessionLog, is_record, record, record_data
from lull_runtime.storage.message_format import DAMAGE_ERRORS, decode_message
from lull_runtime.system.ids import short_id
from lull_runtime.system.plain_json import checked_copy

Placement = Literal["before", "after"]  # relative to the message that starts the run


def key_for(extension: str | None, message_id: str | None) -> str:
    """Make a message's key. The same id from the same sender gives the same key, so a repeat is recognised."""
    if message_id is None:
        return short_id(16)
    identity = f"{extension}\0{message_id}".encode("utf-8", "surrogatepass")
    return hashlib.sha256(identity).hexdigest()[:32]


def was_admitted(session: Path, key: str) -> bool:
    """Whether the session file holds a whole record of the message with this key. False if it cannot be read."""
    try:
        entries = reader.read_session(session).entries
    except LullError:
        return False
    return any(is_record(entry, INBOX) and entry.record_field("key") == key for entry in entries)


class InboxItem:
    """One waiting message, read from its `add` record.

    A parked item starts no run, and goes along with the next one. That is not stored, nor is being due later: whatever
    is found when a session is opened is parked.
    """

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
        self.wakes = bool(data.get("wake")) or self.deliver_as == "follow_up"  # it starts a run unless it is parked
        self.expires = float(data.get("expiresAt") or math.inf)  # seconds since the epoch
        self.parked = False
        self.from_handler = False  # sent by an event handler or a tool
        self.due = 0.0  # on the event loop's clock

    @property
    def typed(self) -> bool:
        """Whether the user typed it."""
        return self.route is None and not isinstance(self.message, ShellMessage)

    @property
    def starts_run(self) -> bool:
        """Whether it starts a run once the session is free."""
        return self.wakes and not self.parked

    def describe(self) -> PendingMessage:
        """Make the view of this item that front ends and extensions get."""
        text = self.message.text
        if isinstance(self.message, ShellMessage):
            text = f"!{self.message.command}"
        metadata = None
        display = True
        if isinstance(self.message, CustomMessage):
            metadata = checked_copy(self.message.metadata)
            display = self.message.display
        return PendingMessage(
            id=self.data.get("id", self.key),
            text=text,
            deliver_as=self.deliver_as,
            extension=self.extension,
            route=self.route,
            parked=self.parked,
            metadata=metadata,
            display=display,
            key=self.key,
            images=self.message.images,
        )


class Inbox:
    """The waiting messages of a session. Every change is a record in the log.

    It belongs to the session and not to a branch, so moving in the tree never delivers a message again.
    """

    def __init__(self, log: SessionLog) -> None:
        self._log = log
        self.items: dict[str, InboxItem] = {}  # by key, in the order of admission
        self.admitted: set[str] = set()  # every key ever added
        self._moving: dict[str, Path] = {}  # the session that each unfinished move was to
        for entry in self._unsettled_records():
            entry.load()
            self._fold(entry)
        self._finish_moves()
        self.park(lambda item: True)

    def add(self, data: Json, *, happened: bool = False) -> InboxItem:
        """Admit a message, and wait until it is on the disk. For `happened`, see `SessionLog.append`."""
        self._append([record(INBOX, {"op": "add", **data})], happened=happened)
        self._log.sync()
        return self.items[data["key"]]

    def remove(self, items: Iterable[InboxItem], reason: RemovalReason) -> None:
        """Withdraw messages without delivering them."""
        records = [record(INBOX, {"op": "remove", "key": item.key, "reason": reason}) for item in items]
        self._append(records, happened=True)

    def deliver(self, messages: Sequence[InboxItem | Json], *, happened: bool = False) -> list[Entry]:
        """Move items onto the branch, along with any bodies of other entries that are among them."""
        bodies = []
        for message in messages:
            if isinstance(message, InboxItem):
                # One entry holds both the message and its key, so no crash can part them.
                bodies.append(message.data["entry"] | {"inboxKey": message.key})
            else:
                bodies.append(message)
        return self._append(bodies, happened=happened)

    def move(self, item: InboxItem, target: "Inbox") -> InboxItem:
        """Move a message to another session's inbox, and return its item there."""
        # After a crash, this record tells whoever opens this session where to look for the message.
        self._append([record(INBOX, {"op": "move", "key": item.key, "to": str(target._log.path)})])
        moved = target.add(item.data)
        self.remove([item], "moved")
        return moved

    def park(self, chosen: Callable[[InboxItem], bool]) -> list[InboxItem]:
        """Keep the chosen items from starting a run. Returns those that would have."""
        parked = [item for item in self.items.values() if item.starts_run and chosen(item)]
        for item in parked:
            item.parked = True
        return parked

    def where(self, chosen: Callable[[InboxItem], object]) -> list[InboxItem]:
        """The chosen items that have not expired, in the order of admission."""
        now = time.time()
        return [item for item in self.items.values() if item.expires > now and chosen(item)]

    def next_input(self, now: float) -> InboxItem | None:
        """The item that starts the next run. Steering was meant for the run before, so it outranks follow-ups."""
        ready = self.where(lambda item: item.starts_run and item.due <= now)
        for item in ready:
            if item.deliver_as == "steer":
                return item
        return ready[0] if ready else None

    def batch_for(self, start: InboxItem) -> list[InboxItem]:
        """All that the run which `start` starts delivers at once, in order."""
        batch = self.where(lambda item: item is start or item.parked or item.deliver_as != "follow_up")
        starters = [item for item in batch if item.starts_run]
        before = [item for item in batch if not item.starts_run and item.placement != "after"]
        after = [item for item in batch if not item.starts_run and item.placement == "after"]
        return before + starters + after

    def _unsettled_records(self) -> list[Entry]:
        """The records of the messages that still wait. The others are only noted as admitted, and never read."""
        records: dict[str, list[Entry]] = {}  # by key
        for entry in self._log.entries:
            if entry.type != "custom" or entry.custom_type != INBOX:
                if records and entry.inbox_key is not None:
                    records.pop(entry.inbox_key, None)
                continue
            key = str(entry.record_field("key"))
            operation = entry.record_field("op")
            if operation == "remove":
                records.pop(key, None)
            else:
                records.setdefault(key, []).append(entry)
            if operation == "add":
                self.admitted.add(key)
        self.admitted.difference_update(records)  # until its record has proved whole
        return [entry for entries in records.values() for entry in entries]

    def _append(self, bodies: list[Json], *, happened: bool = False) -> list[Entry]:
        if not bodies:
            return []
        entries = self._log.append(*bodies, happened=happened)
        for entry in entries:
            self._fold(entry)
        return entries

    def _fold(self, entry: Entry) -> None:
        data = record_data(entry, INBOX)
        if not data:
            if entry.inbox_key is not None:  # the entry delivered that message
                self._forget(entry.inbox_key)
            return
        key = str(data.get("key"))
        match data.get("op"):
            case "add":
                try:
                    self.items[key] = InboxItem(data)
                    self.admitted.add(key)
                except DAMAGE_ERRORS:
                    self._log.problems.append(f"the queued message in entry {entry.id} is damaged and was skipped")
            case "move":
                self._moving[key] = Path(str(data.get("to")))
            case "remove":
                self._forget(key)

    def _forget(self, key: str) -> None:
        self.items.pop(key, None)
        self._moving.pop(key, None)

    def _finish_moves(self) -> None:
        """After a crash in the middle of a move, the message stays here unless it reached the other session."""
        for key, target in list(self._moving.items()):
            if key in self.items and was_admitted(target, key):
                with suppress(LullError):
                    self.remove([self.items[key]], "moved")
