"""What an export shows of a branch, in either format."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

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

_COLOR = re.compile(r"\x1b\[[0-9;]*[mK]")
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_ENDINGS = {"aborted": "Interrupted", "error": "The request failed", "length": "Cut off at the model's output limit"}


@dataclass(frozen=True)
class Heading:
    """Who speaks next."""

    text: str


@dataclass(frozen=True)
class Passage:
    kind: Literal["prompt", "markdown", "notice"]
    text: str


@dataclass(frozen=True)
class Listing:
    text: str
    language: str = ""


@dataclass(frozen=True)
class Fold:
    """Something that a reader may skip: a call, thinking or a summary."""

    label: str
    parts: tuple["Part", ...]
    subject: str = ""
    status: str = ""
    failed: bool = False


Part = Heading | Passage | Listing | Fold | Image


def printable(text: str) -> str:
    """Without colour codes, and with a mark for each character that could drive a terminal or reorder the text."""
    return _UNSAFE.sub("\ufffd", _COLOR.sub("", text).replace("\r\n", "\n").replace("\r", "\n"))


def outline(entries: Iterable[Entry]) -> Iterator[Part]:
    messages = [entry.message for entry in entries if entry.message]
    answers, paired = _pair(messages)
    speaker = ""
    for index, message in enumerate(messages):
        parts = [] if index in paired else list(_parts(message, answers.get(index, {})))
        name = _speaker(message) or speaker
        if parts and name != speaker:
            yield Heading(speaker := name)
        yield from parts


def _pair(messages: list[AnyMessage]) -> tuple[dict[int, dict[str, ToolResultMessage]], set[int]]:
    """The results of each reply, and where they stand. Some servers use the same call ids in every step."""
    answers: dict[int, dict[str, ToolResultMessage]] = {}
    paired: set[int] = set()
    reply, unanswered = 0, set[str]()
    for index, message in enumerate(messages):
        if isinstance(message, AssistantMessage):
            reply, unanswered = index, {call.id for call in message.calls}
        elif isinstance(message, ToolResultMessage) and message.call_id in unanswered:
            unanswered.remove(message.call_id)
            answers.setdefault(reply, {})[message.call_id] = message
            paired.add(index)
    return answers, paired


def _speaker(message: AnyMessage) -> str | None:
    if isinstance(message, AssistantMessage):
        return f"Assistant ({message.model})" if message.model else "Assistant"
    if isinstance(message, CustomMessage):
        return f"From {message.source}"
    return "User" if isinstance(message, UserMessage | ShellMessage) else None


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
            yield Fold(label, (Passage("markdown", message.content),))
        case ShellMessage():
            status = "" if message.exit_code is None else f"exit {message.exit_code}"
            failed = message.cancelled or bool(message.exit_code)
            parts = (*_command(message.command), *_output(message.content))
            label = "!!" if message.private else "!"
            yield Fold(label, parts, _gist(message.command), "cancelled" if message.cancelled else status, failed)
        case ToolResultMessage():
            yield _call(ToolCall(message.call_id, message.name, {}), message)
        case AssistantMessage():
            for block in message.content:
                if isinstance(block, ToolCall):
                    yield _call(block, results.get(block.id))
                elif isinstance(block, Text) and block.text.strip():
                    yield Passage("markdown", block.text)
                elif isinstance(block, Thinking) and block.text.strip() and not block.redacted:
                    yield Fold("Thinking", (Passage("markdown", block.text),))
            if ending := _ENDINGS.get(message.stop_reason):
                yield Passage("notice", f"{ending}: {message.error}" if message.error else f"{ending}.")


def _call(call: ToolCall, result: ToolResultMessage | None) -> Fold:
    args = call.arguments
    key = next((key for key in ("command", "pattern", "path") if isinstance(args.get(key), str)), None)
    subject = args[key] if key else ""
    details = result.details if result and isinstance(result.details, dict) else {}
    parts: list[Part] = []
    if isinstance(diff := details.get("diff"), str) and diff:
        parts.append(Listing(diff.rstrip("\n"), "diff"))
    elif set(args) == {key}:
        parts += _command(subject)
    elif args:
        parts.append(Listing(json.dumps(args, indent=2, ensure_ascii=False), "json"))
    if result is None:
        return Fold(call.name, tuple(parts), _gist(subject), "no result")
    duration = "" if result.duration is None else f"{result.duration:.2f} s"
    status = " · ".join(filter(None, ["failed" * result.is_error, _gist(str(details.get("summary") or "")), duration]))
    return Fold(call.name, (*parts, *_output(result.text), *result.images), _gist(subject), status, result.is_error)


def _command(command: str) -> list[Part]:
    return [] if _gist(command) == command else [Listing(command, "sh")]


def _output(text: str) -> list[Part]:
    return [Listing(text.rstrip())] if text.strip() else []


def _gist(text: str) -> str:
    line = " ".join(text[:400].split())
    return line if len(line) <= 120 else f"{line[:119]}…"
