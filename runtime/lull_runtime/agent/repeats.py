"""Notices a model that is stuck in a loop, making the same calls and getting the same results."""

from collections.abc import Sequence
from dataclasses import replace

from lull_runtime.errors import LullError
from lull_runtime.messages import ToolCall, ToolResultMessage

REPEATS_TO_WARN = 10
REPEATS_TO_STOP = 20


class RepeatDetector:
    """Counts how many steps in a row were the same."""

    def __init__(self) -> None:
        self._last_step: list[tuple[ToolCall, str]] | None = None
        self._repeats = 0

    def add_step(self, calls: Sequence[ToolCall], results: Sequence[ToolResultMessage]) -> str | None:
        """Count a step. Returns a warning for the model if one is due. Raises `LullError` if the run should stop."""
        # Ids and signatures differ each time, so they are left out of the comparison.
        step = [
            (replace(call, id="", signature=None), result.text) for call, result in zip(calls, results, strict=True)
        ]
        if step and step == self._last_step:
            self._repeats += 1
        else:
            self._repeats = 1
        self._last_step = step
        times = self._repeats
        if times == REPEATS_TO_STOP:
            raise LullError(f"stopped: the same call gave the same result {times} times; a new prompt goes on")
        if times == REPEATS_TO_WARN:
            return f"That call has now given the same result {times} times. Try another way, or stop and explain."
        return None
