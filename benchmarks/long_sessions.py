"""Writes long sessions as Lull stores them, with an inbox record before each prompt."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import fixtures
from fixtures import Json

KEPT_MESSAGES = 8


def write(path: Path, cwd: Path, messages: Iterable[Json], *, compacted: bool = True) -> Path:
    """Write a session. If it is `compacted`, one compaction at its end replaces all but the last messages."""
    header = {"type": "session", "version": 3, "lull": 1, "id": path.stem, "cwd": str(cwd)}
    ids = []
    with path.open("w") as file:
        print(json.dumps(header), file=file)
        for row in _with_inbox_records(fixtures.chain(messages)):
            print(json.dumps(row), file=file)
            if row["type"] == "message":
                ids.append(row["id"])
        if compacted:
            compaction = {"type": "compaction", "id": "summary", "parentId": ids[-1], "summary": "Much was done."}
            print(json.dumps(compaction | {"firstKeptEntryId": ids[-KEPT_MESSAGES]}), file=file)
        file.flush()
        os.fsync(file.fileno())  # as a session from an earlier day is on the disk already
    return path


def _with_inbox_records(rows: Iterable[Json]) -> Iterator[Json]:
    for row in rows:
        message = row["message"]
        if not isinstance(message, dict) or message["role"] != "user":
            yield row
            continue
        key = f"key-{row['id']}"
        admitted = {"op": "add", "key": key, "deliverAs": "steer", "entry": {"type": "message", "message": message}}
        place = {"id": f"in-{row['id']}", "parentId": row["parentId"], "timestamp": row["timestamp"]}
        yield {"type": "custom", **place, "customType": "lull.inbox", "data": admitted}
        yield row | {"inboxKey": key}
