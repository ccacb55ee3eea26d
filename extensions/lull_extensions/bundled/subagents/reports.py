"""Puts what a subagent does, and how it ended, into words."""

from collections.abc import Sequence

from lull import (
    AnyMessage,
    AssistantMessage,
    CompactionStart,
    ExtensionAPI,
    Notice,
    Notification,
    Retry,
    RunResult,
    ToolExecutionEnd,
    ToolExecutionStart,
)

MAX_ACTIONS_REPORTED = 20


def is_finished(result: RunResult) -> bool:
    """Whether the subagent came to its end and gave a report."""
    return result.outcome == "done" and bool(result.text.strip())


def report_of(result: RunResult, actions: Sequence[str]) -> str:
    """Its report, or why it stopped and what it did last, because it may have changed files by then."""
    if is_finished(result):
        return result.text
    if result.outcome == "done":
        parts = ["The subagent gave no report."]
    else:
        parts = [f"The subagent did not finish: {result.error or result.outcome}"]
    if actions:
        parts.append("\n".join(["Its latest actions:", *actions[-MAX_ACTIONS_REPORTED:]]))
    if result.text.strip():
        parts.append(f"Its last words:\n{result.text}")
    return "\n\n".join(parts)


def stored_report(pi: ExtensionAPI, messages: Sequence[AnyMessage]) -> str:
    """The report of a subagent whose session ended before it could be sent, from the messages of its last task."""
    replies = [message for message in messages if isinstance(message, AssistantMessage)]
    if replies and replies[-1] is messages[-1] and replies[-1].stop_reason == "stop" and not replies[-1].calls:
        return report_of(RunResult(replies[-1].text, "done"), [])
    actions = [call_text(pi, call.name, call.arguments) for reply in replies for call in reply.calls]
    return report_of(RunResult("", "aborted", "Lull was stopped or reloaded while it worked"), actions)


def call_text(pi: ExtensionAPI, name: str, args: dict[str, object]) -> str:
    """A call in a few words."""
    tool = pi.tool(name)
    return f"{name} {tool.subject(args)}" if tool else name


def describe(pi: ExtensionAPI, event: Notice) -> str | None:
    """Put a child's event into words for the user. Returns `None` for one that is not worth showing."""
    match event:
        case ToolExecutionStart(name=name, args=args):
            return call_text(pi, name, args)
        case ToolExecutionEnd(name=name, result=result) if result.is_error:
            last_line = result.text.strip().split("\n")[-1]
            return f"{name} failed: {last_line}"
        case Retry(error=error, attempt=attempt, max_attempts=max_attempts):
            return f"Retry {attempt} of {max_attempts}: {error}"
        case CompactionStart():
            return "Compacting its context"
        case Notification(text=text):
            return text
    return None
