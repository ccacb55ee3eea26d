"""Adds up the tokens and the cost of a session, on every branch."""

from contextlib import suppress

from lull_runtime.messages import Cost, Usage
from lull_runtime.storage.entries import decode_usage
from lull_runtime.storage.log import SessionLog


class Totals:
    def __init__(self) -> None:
        self.input = self.output = self.cache_read = self.cache_write = self.requests = 0
        self.cost = 0.0  # US dollars, of the requests whose price is known
        self.unpriced = 0  # requests whose price is not
        self._folded = 0

    def add(self, usage: Usage) -> None:
        self.requests += 1
        self.input += usage.input
        self.output += usage.output
        self.cache_read += usage.cache_read
        self.cache_write += usage.cache_write
        self.cost += usage.cost.total if usage.cost else 0
        self.unpriced += usage.cost is None

    def as_usage(self) -> Usage:
        cost = None if self.unpriced else Cost(total=self.cost)
        return Usage(self.input, self.output, self.cache_read, self.cache_write, cost)

    def catch_up(self, log: SessionLog) -> "Totals":
        for entry in log.entries[self._folded :]:
            holder = entry.data.get("message", entry.data)
            if isinstance(holder, dict) and "usage" in holder:
                with suppress(TypeError, ValueError, AttributeError, OverflowError):  # a damaged entry
                    usage = decode_usage(holder["usage"])
                    if usage.total or holder.get("stopReason") not in ("error", "aborted"):
                        self.add(usage)
        self._folded = len(log.entries)
        return self
