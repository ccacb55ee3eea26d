"""Adds up the tokens and the cost of a session, on every branch."""

from typing import TYPE_CHECKING

from lull_runtime.messages import Cost, Usage
from lull_runtime.storage.log import SessionLog

if TYPE_CHECKING:
    from lull_runtime.storage.outlines import UsageOutline


class Totals:
    """The sums of the tokens and the cost of some requests."""

    def __init__(self) -> None:
        self.input: int = 0
        self.output: int = 0
        self.cache_read: int = 0
        self.cache_write: int = 0
        self.requests: int = 0
        self.cost: float = 0.0  # US dollars, of the requests whose price is known
        self.unpriced: int = 0  # requests whose price is not known
        self._entries_seen = 0

    def add(self, usage: "Usage | UsageOutline") -> None:
        """Count one more request."""
        self.requests += 1
        self.input += usage.input
        self.output += usage.output
        self.cache_read += usage.cache_read
        self.cache_write += usage.cache_write
        cost = usage.cost
        if cost is None:
            self.unpriced += 1
        else:
            self.cost += cost.total

    def as_usage(self) -> Usage:
        """The sums as one `Usage`, whose cost is unknown if that of any request is."""
        cost = None if self.unpriced else Cost(total=self.cost)
        return Usage(self.input, self.output, self.cache_read, self.cache_write, cost)

    def catch_up(self, log: SessionLog) -> "Totals":
        """Count the entries that the log has gained since the last call. Returns this object."""
        for entry in log.entries[self._entries_seen :]:
            usage = entry.spent()
            if usage is not None:
                self.add(usage)
        self._entries_seen = len(log.entries)
        return self
