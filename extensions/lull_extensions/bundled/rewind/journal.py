"""The journal: for each change to the project, the session entry that made it and the snapshots before and after.

It lies beside the snapshots and not in the session, so that a call that changes nothing leaves no entry there. Forks
keep their entries' ids, and with them their checkpoints.
"""

import json
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Literal

from lull import Entry, ToolResultMessage, save_file, short_id


@dataclass
class Span:
    """One change to the project, from one snapshot to another. Its fields are the keys of a line of the journal."""

    kind: Literal["call", "shell", "restore"]
    entry: str  # a key: of the entry that a call follows, of a !command's own, of the leaf that a restore left
    before: str
    after: str | None = None  # None while it runs, and if Lull was killed meanwhile
    session: str = ""
    missed: str | None = None  # a file that it changed and that no snapshot holds
    reverted: bool = False  # of a restore
    time: float = field(default_factory=time.time)
    id: str = field(default_factory=lambda: short_id(12))

    @property
    def matters(self) -> bool:
        """Whether it is worth keeping: it changed something, or `/redo` needs it."""
        return self.before != self.after or self.missed is not None or self.kind == "restore"


def key_of(entry: Entry) -> str:
    """How the journal names an entry. An id alone is unique only within its session."""
    return f"{entry.id}@{entry.data.get('timestamp')}"


def entry_id_in(key: str) -> str | None:
    """The entry's id in a key. The empty key stands for the place before the first entry."""
    return key.partition("@")[0] or None


class Journal:
    """One JSON object a line; a later line with the same id replaces an earlier one. Use it under the store's lock."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def write(self, span: Span) -> None:
        """Add a span, or a newer version of one."""
        with self._path.open("a", encoding="utf-8") as file:
            file.write(_line(span))

    def read(self) -> list[Span]:
        """Every span, oldest first. Damaged lines are passed over."""
        if not self._path.exists():
            return []
        spans: dict[str, Span] = {}
        known_keys = {one.name for one in fields(Span)}
        for line in self._path.read_bytes().split(b"\n"):
            with suppress(ValueError, TypeError, AttributeError):
                values = {key: value for key, value in json.loads(line).items() if key in known_keys}
                span = Span(**values)
                spans[span.id] = span
        return sorted(spans.values(), key=lambda span: span.time)

    def replace(self, spans: Iterable[Span]) -> None:
        """Make these the only spans, atomically."""
        text = "".join(_line(span) for span in spans)
        save_file(self._path, text.encode())


def _line(span: Span) -> str:
    return "\n" + json.dumps(asdict(span))  # the break comes first, to close a line that was cut off


def on_branch(spans: Iterable[Span], branch: Sequence[Entry]) -> list[Span]:
    """The changes that have happened by the end of `branch`. A call's change counts once its result is there."""
    reached: set[tuple[str, str]] = set()  # the kind and the entry of each span that may count
    next_message_is_result = False
    for entry in reversed(branch):
        key = key_of(entry)
        reached.add(("shell", key))
        if next_message_is_result:
            reached.add(("call", key))
        if entry.message is not None:
            next_message_is_result = isinstance(entry.message, ToolResultMessage)
    return [span for span in spans if span.matters and (span.kind, span.entry) in reached]
