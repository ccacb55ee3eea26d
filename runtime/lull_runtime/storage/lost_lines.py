"""What stands in for the lines that another program takes out of an open session's file, and what the user is told."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from lull_runtime.messages import Cost, Json, Usage
from lull_runtime.storage.message_format import encode_usage
from lull_runtime.system import units

if TYPE_CHECKING:
    from lull_runtime.storage.outlines import RecordOutline, UsageOutline

_NOTE = "[This message could not be read: another program took it out of the session's file.]"


def stand_in(
    entry_type: str, custom_type: str | None, about: RecordOutline | None, spent: Usage | UsageOutline | None
) -> Json:
    """Make the body of an entry whose line is gone, from what its outline knows. Its cost still counts."""
    body = _body_for(entry_type, custom_type, about)
    if spent is not None:
        cost = None if spent.cost is None else Cost(total=spent.cost.total)
        body["usage"] = encode_usage(Usage(spent.input, spent.output, spent.cache_read, spent.cache_write, cost))
    return body


def _body_for(entry_type: str, custom_type: str | None, about: RecordOutline | None) -> Json:
    if entry_type in ("message", "custom_message"):
        return {"type": "custom_message", "customType": "lull", "content": _NOTE, "display": True}
    if entry_type in ("compaction", "branch_summary"):  # or all that a compaction replaced would be sent again
        return {"type": entry_type, "summary": _NOTE}
    is_lulls_own = custom_type is not None and custom_type.startswith("lull.")
    if is_lulls_own and about and about.op != "add" and about.namespace is None:
        # It held no message and no state, but withdrew one, which must not come back.
        fields = {"op": about.op, "key": about.key, "extension": about.extension}
        return {"type": "custom", "customType": custom_type, "data": fields}
    return {"type": "custom", "customType": "lull.lost", "data": None}


def describe_loss(set_aside: Path | None, lost: int, total: int) -> str:
    """Tell the user about a file that was written again in place of the one `set_aside`, or about a copy with holes."""
    count = f"{lost:,} of its {units.counted(total, 'entry', 'entries')}"
    if set_aside is None:
        return f"Another program changed the file that this session is a copy of, so the copy lacks {count}."
    outcome = "whole" if not lost else f"but for {count}, which were only in that file and are lost"
    return (
        f"Another program overwrote this session's file. Lull saved the session again, {outcome}. "
        f"What the other program left is now {set_aside}."
    )
