"""Closes the gaps that damaged lines leave in a session's tree, in memory. The file stays as it is."""

from lull_runtime.messages import Json
from lull_runtime.storage.entries import Entry
from lull_runtime.storage.log import INBOX, is_record, leaf_after, record_data


def close_gaps(entries: list[Entry]) -> list[Entry]:
    """Return the entries with a parent for each.

    An entry whose line was damaged hung from what was then the leaf, so its children go there, however late they
    come. If it delivered a message, it is rebuilt from the inbox's record, or the message would be sent again.
    """
    undelivered = _undelivered_messages(entries)
    waiting: list[Json] = []  # those of them that were admitted before the current entry
    stand_ins: dict[str, str | None] = {}  # by the id of the lost entry
    known: set[str] = set()
    whole: list[Entry] = []
    leaf_id: str | None = None
    last_message: Entry | None = None
    for index, entry in enumerate(entries):
        parent_id = entry.parent_id
        if isinstance(parent_id, str) and parent_id not in known:
            if parent_id not in stand_ins:
                delivered = _delivered_in_gap(waiting, last_message, _next_message(entries, index))
                stand_ins[parent_id] = parent_id if delivered else leaf_id
                if delivered:
                    waiting.remove(delivered)
                    place = {"id": parent_id, "parentId": leaf_id, "timestamp": entry.timestamp}
                    whole.append(Entry(delivered["entry"] | place | {"inboxKey": delivered["key"]}))
            whole.append(entry.with_parent(stand_ins[parent_id]))
        else:
            whole.append(entry)
        known.add(entry.id)
        leaf_id = leaf_after(whole[-1])
        if _is_message(entry):
            last_message = entry
        if entry.id in undelivered:
            waiting.append(undelivered[entry.id])
    return whole


def _undelivered_messages(entries: list[Entry]) -> dict[str, Json]:
    """The `add` records that no later entry settles, by the id of their entry."""
    added: dict[str | None, Entry] = {}
    for entry in entries:
        if not is_record(entry, INBOX):
            added.pop(entry.inbox_key, None)
        elif entry.record_field("op") == "add":
            added[entry.record_field("key")] = entry
        else:
            added.pop(entry.record_field("key"), None)
    undelivered = {}
    for entry in added.values():
        data = record_data(entry, INBOX) or {}
        if "key" in data and isinstance(data.get("entry"), dict) and "type" in data["entry"]:
            undelivered[entry.id] = data
    return undelivered


def _delivered_in_gap(waiting: list[Json], before: Entry | None, after: Entry | None) -> Json | None:
    """The waiting message that must have stood between two others, if there is one."""
    if after is None:
        return None
    if before and _makes_calls(before):
        return None  # the gap held a tool's result
    ways: tuple[str, ...]
    if after.role == "assistant":
        # After a tool's result, only steering is delivered.
        ways = ("steer",) if before and before.role == "toolResult" else ("steer", "follow_up", "next_run")
    elif after.inbox_key is not None:
        ways = ("next_run",)  # it goes just before the input of a run
    else:
        return None
    return next((message for message in waiting if message.get("deliverAs") in ways), None)


def _next_message(entries: list[Entry], start: int) -> Entry | None:
    return next((entries[index] for index in range(start, len(entries)) if _is_message(entries[index])), None)


def _is_message(entry: Entry) -> bool:
    return entry.type in ("message", "custom_message")


def _makes_calls(entry: Entry) -> bool:
    return entry.role == "assistant" and entry.data.get("message", {}).get("stopReason") == "toolUse"
