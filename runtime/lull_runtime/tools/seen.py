"""Remembers the state in which the model last saw a file, to tell when someone else has changed it."""

import os

from lull_runtime.immutable import immutable
from lull_runtime.system.user_files import Stamp, stamp


@immutable
class Seen:
    """A file as the model last saw it."""

    stamp: Stamp
    digest: int | None  # None for a file too large to have been read whole
    masked: frozenset[str] = frozenset()  # lines as the model saw them, where a redactor changed them

    @classmethod
    def of(cls, status: os.stat_result, data: bytes | None, masked: frozenset[str] = frozenset()) -> "Seen":
        """Record a file with this status and, if it was read whole, this content."""
        digest = None if data is None else hash(data)
        return cls(stamp(status), digest, masked)

    def matches(self, status: os.stat_result, data: bytes) -> bool:
        """Return whether the file is still as it was seen."""
        if self.digest is None:
            return self.stamp == stamp(status)
        # Content decides where it can: times are too coarse for a quick save, and change when nothing else has.
        return self.digest == hash(data)
