"""Which entry of which session changed the project from which snapshot to which.

It lies beside the snapshots and not in the session, so that a call that changes nothing leaves no entry there. Forks
keep their entries' ids, and with them their checkpoints.
"""

import json
import os
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Literal

from lull import Entry, ToolResultMessage


@dataclass
class Span:
    kind: Literal["call", "shell", "restore"]
    entry: str  # a key: of the entry that a call follows, of a !command's own, of the leaf that a restore left
    before: str
    after: str | None = None  # None while it runs, and if Lull was killed meanwhile
    session: str = ""
    missed: str | None = None  # a file that it changed and that no snapshot holds
    reverted: bool = False  # of a restore
    time: float = field(default_factory=time.time)
    id: str = field(default_factory=lambda: os.urandom(6).hex())

    @property
    def matters(self) -> bool:
        return self.before != self.after or self.missed is not None or self.kind == "restore"


def key_of(entry: Entry) -> str:
    """An id alone is unique only within its session."""
    return f"{entry.id}@{entry.data.get('timestamp')}"


class Journal:
    """One JSON object a line; a later line with the same id replaces an earlier one. Use it under the store's lock."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def write(self, span: Span) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(f"\n{json.dumps(asdict(span))}")  # the break comes first, to close a line that was cut off

    def read(self) -> list[Span]:
        spans: dict[str, Span] = {}
        known = {one.name for one in fields(Span)}
        for line in self._path.read_bytes().split(b"\n") if self._path.exists() else ():
            with suppress(ValueError, TypeError, AttributeError):
                span = Span(**{name: value for name, value in json.loads(line).items() if name in known})
                spans[span.id] = span
        return sorted(spans.values(), key=lambda span: span.time)

    def replace(self, spans: Iterable[Span]) -> None:
        draft = self._path.with_suffix(".new")
        draft.write_text("".join(f"\n{json.dumps(asdict(span))}" for span in spans), encoding="utf-8")
        draft.replace(self._path)


def on_branch(spans: Iterable[Span], branch: Sequence[Entry]) -> list[Span]:
    """The changes that have happened by the end of `branch`. A call's has once its result is there."""
    reached: set[tuple[str, str]] = set()
    answered = False
    for entry in reversed(branch):
        key = key_of(entry)
        reached.add(("shell", key))
        if answered:
            reached.add(("call", key))
        if entry.message is not None:
            answered = isinstance(entry.message, ToolResultMessage)
    return [span for span in spans if span.matters and (span.kind, span.entry) in reached]
