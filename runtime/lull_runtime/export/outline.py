"""Turns a branch into the headings, passages, code blocks and sections that an export shows, in either format."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from lull_runtime.immutable import immutable
from lull_runtime.messages import (
    AnyMessage,
    AssistantMessage,
    CustomMessage,
    Image,
    ShellMessage,
    SummaryMessage,
    Text,
    Thinking,
    ToolCall,
    ToolResultMessage,
    UserMessage,
)
from lull_runtime.storage.entries import Entry
from lull_runtime.system import units
from lull_runtime.system.safe_text import one_line, reveal
from lull_runtime.tools.subjects import call_subject

_LINE_CHARS = 120
_ENDINGS = {"aborted": "Interrupted", "error": "The request failed", "length": "Cut off at the model's output limit"}


@immutable
class Heading:
    """Who speaks next."""

    text: str


@immutable
class Passage:
    """Running text: a prompt as it was typed, Markdown, or a notice."""

    kind: Literal["prompt", "markdown", "notice"]
    text: str


@immutable
class CodePassage:
    """Text whose layout is kept: a command, its output, arguments or a diff."""

    text: str
    language: str = ""


@immutable
class Section:
    """Something that a reader may skip: a call, thinking or a summary."""

    label: str
    parts: tuple["Part", ...]
    subject: str = ""
    status: str = ""
    failed: bool = False


Part = Heading | Passage | CodePassage | Section | Image


@dataclass
class _WithResults:
    """A message and, if it is a reply, the results of its calls by their ids."""

    message: AnyMessage
    results: dict[str, ToolResultMessage] = field(default_factory=dict)


def outline(entries: Iterable[Entry]) -> Iterator[Part]:
    """Yield the parts of an export in order, with a heading wherever the speaker changes."""
    current_speaker = None
    for item in _attach_results(entries):
        parts = list(_parts(item.message, item.results))
        speaker = _speaker(item.message)
        if parts and speaker and speaker != current_speaker:
            current_speaker = speaker
            yield Heading(speaker)
        yield from parts


def _attach_results(entries: Iterable[Entry]) -> Iterator[_WithResults]:
    """A result belongs to the last reply before it: some servers use the same call ids in every step."""
    items: list[_WithResults] = []  # a reply whose results may still come, and what has followed it
    unanswered: dict[str, _WithResults] = {}
    for entry in entries:
        message = entry.message
        if message is None:
            continue
        if isinstance(message, ToolResultMessage) and message.call_id in unanswered:
            reply = unanswered.pop(message.call_id)
            reply.results[message.call_id] = message
            continue
        item = _WithResults(message)
        if isinstance(message, AssistantMessage) or not unanswered:
            yield from items
            items = []
        items.append(item)
        if isinstance(message, AssistantMessage):
            unanswered = {call.id: item for call in message.calls}
    yield from items


def _speaker(message: AnyMessage) -> str | None:
    if isinstance(message, AssistantMessage):
        return f"Assistant ({message.model})" if message.model else "Assistant"
    if isinstance(message, CustomMessage):
        return f"From {message.source}"
    if isinstance(message, UserMessage | ShellMessage):
        return "User"
    return None


def _parts(message: AnyMessage, results: dict[str, ToolResultMessage]) -> Iterator[Part]:
    match message:
        case UserMessage():
            yield Passage("prompt", message.text)
            yield from message.images
        case CustomMessage() if message.display:
            yield Passage("markdown", message.text)
            yield from message.images
        case SummaryMessage():
            label = "Summary of earlier history" if message.kind == "compaction" else "Summary of the branch left"
            yield Section(label, (Passage("markdown", message.content),))
        case ShellMessage():
            yield _shell_section(message)
        case ToolResultMessage():
            yield _call_section(ToolCall(message.call_id, message.name, {}), message)
        case AssistantMessage():
            yield from _reply_parts(message, results)


def _reply_parts(reply: AssistantMessage, results: dict[str, ToolResultMessage]) -> Iterator[Part]:
    for block in reply.content:
        if isinstance(block, ToolCall):
            yield _call_section(block, results.get(block.id))
        elif isinstance(block, Text) and block.text.strip():
            yield Passage("markdown", block.text)
        elif isinstance(block, Thinking) and block.text.strip() and not block.redacted:
            yield Section("Thinking", (Passage("markdown", block.text),))
    ending = _ENDINGS.get(reply.stop_reason)
    if ending:
        yield Passage("notice", f"{ending}: {reply.error}" if reply.error else f"{ending}.")


def _shell_section(message: ShellMessage) -> Section:
    status = ""
    if message.cancelled:
        status = "cancelled"
    elif message.exit_code is not None:
        status = f"exit {message.exit_code}"
    return Section(
        label="!!" if message.private else "!",
        parts=(*_in_full(message.command), *_output(message.content)),
        subject=one_line(message.command, _LINE_CHARS),
        status=status,
        failed=message.cancelled or bool(message.exit_code),
    )


def _call_section(call: ToolCall, result: ToolResultMessage | None) -> Section:
    subject = call_subject(call.name, call.arguments) if call.arguments else ""
    short_subject = one_line(subject, _LINE_CHARS)
    if result is None:
        return Section(call.name, tuple(_arguments(call, subject)), short_subject, "no result")
    details = result.details if isinstance(result.details, dict) else {}
    diff = details.get("diff")
    if isinstance(diff, str) and diff:
        parts: list[Part] = [CodePassage(diff.rstrip("\n"), "diff")]
    else:
        parts = _arguments(call, subject)
    parts += _output(result.text)
    parts += result.images
    return Section(call.name, tuple(parts), short_subject, _status(result, details.get("summary")), result.is_error)


def _arguments(call: ToolCall, subject: str) -> list[Part]:
    """The arguments as JSON, unless there is only one and it is the subject."""
    if not call.arguments:
        return []
    values = list(call.arguments.values())
    if len(values) == 1 and isinstance(values[0], str) and values[0].strip() == subject:
        return _in_full(subject)
    return [CodePassage(json.dumps(call.arguments, indent=2, ensure_ascii=False), "json")]


def _status(result: ToolResultMessage, summary: object) -> str:
    words = []
    if result.is_error:
        words.append("failed")
    if summary:
        words.append(one_line(str(summary), _LINE_CHARS))
    if result.duration is not None:
        words.append(units.duration(result.duration))
    return " · ".join(words)


def _in_full(command: str) -> list[Part]:
    """The whole command, unless the section's one line shows it whole."""
    if one_line(command, _LINE_CHARS) == command:
        return []
    return [CodePassage(reveal(command), "sh")]


def _output(text: str) -> list[Part]:
    if not text.strip():
        return []
    return [CodePassage(text.rstrip())]
