"""Remembers the state in which the model last saw a file, to tell when someone else has changed it."""

import os
from dataclasses import dataclass

from lull_runtime.system.user_files import Stamp, stamp


@dataclass(frozen=True)
class Seen:
    stamp: Stamp
    digest: int | None  # None for a file too large to have been read whole
    masked: frozenset[str] = frozenset()  # lines as the model saw them, where a redactor changed them

    @classmethod
    def of(cls, status: os.stat_result, data: bytes | None, masked: frozenset[str] = frozenset()) -> "Seen":
        return cls(stamp(status), None if data is None else hash(data), masked)

    def still(self, status: os.stat_result, data: bytes) -> bool:
        # Content decides where it can: times are too coarse for a quick save, and change when nothing else has.
        return self.stamp == stamp(status) if self.digest is None else self.digest == hash(data)
