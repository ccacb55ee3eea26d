"""Crash recovery: saves what is in progress, and repairs a session whose process died in the middle of a run."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lull_runtime.errors import LullError
from lull_runtime.messages import AssistantMessage, ToolCall, ToolResultMessage, UserMessage
from lull_runtime.storage.history import unknown_result
from lull_runtime.storage.log import POSITION, SessionLog
from lull_runtime.storage.message_format import encode_message
from lull_runtime.storage.redaction import Redactor
from lull_runtime.storage.store import side_file
from lull_runtime.system import files
from lull_runtime.system.plain_json import to_line


def save_partial(log: SessionLog, reply: AssistantMessage, redactor: Redactor) -> None:
    """Save as much of a reply as has arrived, beside the session's file."""
    if log.path:
        with suppress(LullError):  # a full disk is reported when the reply itself is stored
            saved = {"after": _last_message_id(log), "entry": redactor.entry(encode_message(reply))}
            files.write_whole(side_file(log.path, "partial"), to_line(saved), sync=False)


def forget_partial(log: SessionLog) -> None:
    """Delete what `save_partial` saved."""
    if log.path:
        with suppress(OSError):
            side_file(log.path, "partial").unlink()


@contextmanager
def running(log: SessionLog, command: str) -> Iterator[None]:
    """Note that a `!command` is running. It is stored only when it ends, so a crash would leave no trace of it."""
    if log.writer and not log.writer.exists:
        log.writer.write_or_hold(b"")  # creates the file, or there would be no session to report the crash in
    _save_commands(log, [*_saved_commands(log), command])
    try:
        yield
    finally:
        commands = _saved_commands(log)
        if command in commands:
            commands.remove(command)
            _save_commands(log, commands)


def recover(log: SessionLog) -> list[str]:
    """Close whatever a crash left open, and return the notices for the user. Nothing is run again."""
    commands = _saved_commands(log)
    if commands:
        _save_commands(log, [])
    notices = [f"Lull was stopped during !{one}. Its outcome is unknown, and it was not run again." for one in commands]
    run_notice = _recover_run(log)
    if run_notice:
        notices.append(run_notice)
    return notices


def _saved_commands(log: SessionLog) -> list[str]:
    if log.path is None:
        return []
    try:
        return [str(command) for command in json.loads(side_file(log.path, "commands").read_bytes())]
    except (OSError, ValueError, TypeError):
        return []


def _save_commands(log: SessionLog, commands: list[str]) -> None:
    if log.writer is None or not log.writer.exists:
        return
    path = side_file(log.writer.path, "commands")
    with suppress(OSError, LullError):
        if commands:
            files.write_whole(path, to_line(commands), sync=False)
        else:
            path.unlink()


def _recover_run(log: SessionLog) -> str | None:
    if log.writer is None or not log.writer.exists:
        return None
    if log.entries and log.entries[-1].data.get("customType") == POSITION:
        return None  # the user moved to this place in the tree, so no run was cut off here
    restored = _restore_partial(log, log.writer.path)
    forget_partial(log)
    if restored:
        return "Lull was stopped in the middle of a reply; what had arrived is shown. Send a prompt to go on."
    return _close_last_step(log)


def _restore_partial(log: SessionLog, path: Path) -> bool:
    """Append the saved part of a reply, if it belongs at the leaf. Returns whether it did."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        saved = json.loads(side_file(path, "partial").read_bytes())
        if saved["after"] == _last_message_id(log):
            log.append(saved["entry"], happened=True)
            return True
    return False


def _close_last_step(log: SessionLog) -> str | None:
    """Look at how the branch ends, and give any call that lacks a result one."""
    is_fork = bool(log.header.get("parentSession"))  # a fork may end anywhere
    answered = []
    ended_on_purpose = False
    for entry in reversed(log.branch):
        message = entry.message
        if message is None:
            continue
        if isinstance(message, ToolResultMessage):
            answered.append(message.call_id)
            ended_on_purpose = ended_on_purpose or "endsRun" in entry.data
            continue
        if isinstance(message, AssistantMessage) and message.stop_reason not in ("error", "aborted"):
            cut_off = [call for call in message.calls if call.id not in answered]
            if cut_off:
                return _close_calls(log, cut_off)
            if answered and not is_fork and not ended_on_purpose:
                return "The last run stopped after a tool call. Send a prompt to go on."
        elif isinstance(message, UserMessage) and "inboxKey" in entry.data and not is_fork:
            return "The last prompt has had no reply. Send a prompt to go on."
        break
    return None


def _close_calls(log: SessionLog, calls: list[ToolCall]) -> str:
    results = [encode_message(unknown_result(call)) for call in calls]
    log.append(*results, happened=True)
    names = ", ".join(call.name for call in calls)
    return f"Lull was stopped during a call ({names}). Its outcome is unknown, and it was not run again."


def _last_message_id(log: SessionLog) -> str | None:
    for entry in reversed(log.branch):
        if entry.message:
            return entry.id
    return None
