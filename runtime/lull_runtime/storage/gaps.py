"""Closes the gaps that damaged lines leave in a session's tree, in memory. The file stays as it is."""

from lull_runtime.messages import Json
from lull_runtime.storage.entries import Entry
from lull_runtime.storage.log import INBOX, leaf_after, record_data


def close_gaps(rows: list[Json]) -> list[Json]:
    """Return the rows with a parent for each.

    An entry whose line was damaged hung from what was then the leaf, so its children go there, however late they
    come. If it delivered a message, it is rebuilt from the inbox's record, or the message would be sent again.
    """
    undelivered = _undelivered_messages(rows)
    waiting: list[Json] = []  # those of them that were admitted before the current row
    stand_ins: dict[str, str | None] = {}  # by the id of the lost entry
    known: set[str] = set()
    whole: list[Json] = []
    leaf_id: str | None = None
    last_message: Json = {}
    for index, row in enumerate(rows):
        parent_id = row.get("parentId")
        if isinstance(parent_id, str) and parent_id not in known:
            if parent_id not in stand_ins:
                delivered = _delivered_in_gap(waiting, last_message, _next_message(rows, index))
                stand_ins[parent_id] = parent_id if delivered else leaf_id
                if delivered:
                    waiting.remove(delivered)
                    place = {"id": parent_id, "parentId": leaf_id, "timestamp": row.get("timestamp")}
                    whole.append(delivered["entry"] | place | {"inboxKey": delivered["key"]})
            row["parentId"] = stand_ins[parent_id]
        whole.append(row)
        known.add(row["id"])
        leaf_id = leaf_after(Entry(row))
        if _is_message(row):
            last_message = row
        if row["id"] in undelivered:
            waiting.append(undelivered[row["id"]])
    return whole


def _undelivered_messages(rows: list[Json]) -> dict[str, Json]:
    """The `add` records that no later row settles, by the id of their row."""
    added: dict[str, tuple[str, Json]] = {}
    for row in rows:
        data = record_data(Entry(row), INBOX) or {}
        if data.get("op") == "add" and isinstance(data.get("entry"), dict) and "type" in data["entry"]:
            added[str(data.get("key"))] = (row["id"], data)
        else:
            added.pop(str(data.get("key", row.get("inboxKey"))), None)
    return {row_id: data for row_id, data in added.values() if "key" in data}


def _delivered_in_gap(waiting: list[Json], before: Json, after: Json) -> Json | None:
    """The waiting message that must have stood between two others, if there is one."""
    if _makes_calls(before):
        return None  # the gap held a tool's result
    ways: tuple[str, ...]
    if _role(after) == "assistant":
        # After a tool's result, only steering is delivered.
        ways = ("steer",) if _role(before) == "toolResult" else ("steer", "follow_up", "next_run")
    elif "inboxKey" in after:
        ways = ("next_run",)  # it goes just before the input of a run
    else:
        return None
    return next((message for message in waiting if message.get("deliverAs") in ways), None)


def _next_message(rows: list[Json], start: int) -> Json:
    return next((rows[index] for index in range(start, len(rows)) if _is_message(rows[index])), {})


def _is_message(row: Json) -> bool:
    return row["type"] in ("message", "custom_message")


def _role(row: Json) -> object:
    message = row.get("message")
    return message.get("role") if isinstance(message, dict) else None


def _makes_calls(row: Json) -> bool:
    return _role(row) == "assistant" and row["message"].get("stopReason") == "toolUse"
