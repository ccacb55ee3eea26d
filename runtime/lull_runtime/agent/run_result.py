"""What came of a prompt."""

from collections.abc import Awaitable

from lull_runtime.agent.bus import Bus
from lull_runtime.agent.driver import Driver
from lull_runtime.events import AgentEnd, MessageEnd, Notice, Outcome, ToolExecutionEnd
from lull_runtime.immutable import immutable
from lull_runtime.messages import AssistantMessage


@immutable
class RunResult:
    """The last answer and the outcome of all the runs that a prompt set off."""

    text: str  # the last answer, or the result of the tool that ended the run
    outcome: Outcome  # of the last run
    error: str | None = None


async def result_of(bus: Bus, driver: Driver, submission: Awaitable[object]) -> RunResult:
    """Wait until all that `submission` sets off has come to rest, in whichever session."""
    answer = ""
    cut_start = ""  # of an answer that reached the output limit, and that the next reply goes on with
    final_results: list[str] = []  # of the latest step's calls that end the run
    ran = False
    earlier_failures = len(driver.declared_failures)

    def listener(event: Notice) -> None:
        nonlocal answer, cut_start, ran
        if isinstance(event, AgentEnd):
            ran = True
            cut_start = ""
        elif isinstance(event, MessageEnd) and isinstance(event.message, AssistantMessage) and event.entry_id:
            reply = event.message
            answer = "" if reply.stop_reason == "error" else cut_start + reply.text
            cut_start = answer if reply.stop_reason == "length" and not reply.calls else ""
            final_results.clear()
        elif isinstance(event, ToolExecutionEnd) and event.terminate:
            final_results.append(event.result.text)
            answer = "\n".join(final_results)

    stop_listening = bus.listen(listener)
    try:
        await submission
        was_due = driver.run_is_due
        await driver.wait_for_rest()
    finally:
        stop_listening()
    failures = driver.declared_failures[earlier_failures:]
    if failures and driver.outcome in ("done", "error"):
        return RunResult(answer, "error", failures[-1])
    if driver.outcome is None or not (ran or was_due):
        return RunResult(answer, "done")  # any outcome that the driver holds is an earlier prompt's
    if driver.outcome in ("done", "aborted"):
        return RunResult(answer, driver.outcome)
    return RunResult(answer, driver.outcome, driver.error)
