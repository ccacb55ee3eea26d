"""Saves the reply that is streaming, and mends a session whose process died in mid-run."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from lull_runtime.errors import LullError
from lull_runtime.messages import AssistantMessage, ToolResultMessage, UserMessage
from lull_runtime.storage.entries import Entry, encode_message
from lull_runtime.storage.history import unknown_result
from lull_runtime.storage.log import POSITION, SessionLog
from lull_runtime.storage.redaction import Redactor
from lull_runtime.storage.store import side_file
from lull_runtime.system import files
from lull_runtime.system.plain_json import to_line


def save_partial(log: SessionLog, reply: AssistantMessage, redactor: Redactor) -> None:
    if log.path:
        with suppress(LullError):  # a full disk is reported when the reply itself is stored
            saved = {"after": _last_message_id(log), "entry": redactor.entry(encode_message(reply))}
            files.write_whole(side_file(log.path, "partial"), to_line(saved), sync=False)


def forget_partial(log: SessionLog) -> None:
    if log.path:
        with suppress(OSError):
            side_file(log.path, "partial").unlink()


@contextmanager
def running(log: SessionLog, command: str) -> Iterator[None]:
    """A `!command` is stored when it ends. Until then, this is what tells of it after a crash."""
    if log.writer and not log.writer.exists:
        log.writer.keep(b"")  # or there would be no session to tell it in
    _save_commands(log, [*_commands(log), command])
    try:
        yield
    finally:
        if command in (commands := _commands(log)):
            commands.remove(command)
            _save_commands(log, commands)


def recover(log: SessionLog) -> list[str]:
    """Close what was left open, and say what that was. Nothing is run again."""
    if commands := _commands(log):
        _save_commands(log, [])
    told = [f"Lull was stopped during !{one}. Its outcome is unknown, and it was not run again." for one in commands]
    return told + _recover_run(log)


def _commands(log: SessionLog) -> list[str]:
    if log.path:
        with suppress(OSError, ValueError, TypeError):
            return list(map(str, json.loads(side_file(log.path, "commands").read_bytes())))
    return []


def _save_commands(log: SessionLog, commands: list[str]) -> None:
    if log.writer and log.writer.exists:
        with suppress(OSError, LullError):
            if commands:
                files.write_whole(side_file(log.writer.path, "commands"), to_line(commands), sync=False)
            else:
                side_file(log.writer.path, "commands").unlink()


def _recover_run(log: SessionLog) -> list[str]:
    if not (log.writer and log.writer.exists) or (log.entries and log.entries[-1].data.get("customType") == POSITION):
        return []
    with suppress(OSError, ValueError, KeyError, TypeError):
        saved = json.loads(side_file(log.writer.path, "partial").read_bytes())
        if saved["after"] == _last_message_id(log):
            log.append(saved["entry"], happened=True)
            forget_partial(log)
            return ["Lull was stopped in the middle of a reply; what had arrived is shown. Send a prompt to go on."]
    forget_partial(log)
    answered = []
    for entry in reversed(log.branch):
        message = entry.message
        if isinstance(message, ToolResultMessage):
            answered.append(message.call_id)
        elif isinstance(message, AssistantMessage) and message.stop_reason not in ("error", "aborted"):
            cut_off = [call for call in message.calls if call.id not in answered]
            if not cut_off:
                unanswered = answered and not log.header.get("parentSession")
                return ["The last run stopped after a tool call. Send a prompt to go on."] * bool(unanswered)
            log.append(*(encode_message(unknown_result(call)) for call in cut_off), happened=True)
            names = ", ".join(call.name for call in cut_off)
            return [f"Lull was stopped during a call ({names}). Its outcome is unknown, and it was not run again."]
        elif isinstance(message, UserMessage) and "inboxKey" in entry.data and not log.header.get("parentSession"):
            return ["The last prompt has had no reply. Send a prompt to go on."]
        elif message is not None:
            break
    return []


def _last_message_id(log: SessionLog) -> str | None:
    last: Entry | None = next((entry for entry in reversed(log.branch) if entry.message), None)
    return last.id if last else None
