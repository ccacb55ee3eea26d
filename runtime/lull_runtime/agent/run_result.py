"""What came of a prompt."""

from collections.abc import Awaitable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lull_runtime.events import AgentEnd, MessageEnd, Notice, Outcome
from lull_runtime.messages import AssistantMessage

if TYPE_CHECKING:
    from lull_runtime.agent.runtime import Runtime


@dataclass(frozen=True)
class RunResult:
    text: str  # the last answer
    outcome: Outcome  # of the last run
    error: str | None = None


async def result_of(runtime: "Runtime", submission: Awaitable[object]) -> RunResult:
    """Wait until all that `submission` sets off has come to rest, in whichever session."""
    text, ran = "", False

    def listener(event: Notice) -> None:
        nonlocal text, ran
        ran = ran or isinstance(event, AgentEnd)
        if isinstance(event, MessageEnd) and isinstance(event.message, AssistantMessage) and event.entry_id:
            text = "" if event.message.stop_reason == "error" else event.message.text

    stop = runtime.bus.listen(listener)
    try:
        await submission
        was_due = runtime.driver.run_is_due
        await runtime.driver.rest()
    finally:
        stop()
    outcome = (runtime.driver.outcome if ran or was_due else None) or "done"
    return RunResult(text, outcome, runtime.error if outcome not in ("done", "aborted") else None)
