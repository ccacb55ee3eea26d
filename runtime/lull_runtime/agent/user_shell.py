"""Runs a command that the user typed after `!`, and records it in the conversation."""

import asyncio
import os
import time
from typing import TYPE_CHECKING

from lull_runtime.agent.activity import Activity
from lull_runtime.agent.tool_calls import KEPT_OF_LIVE_OUTPUT, filter_result
from lull_runtime.errors import LullError
from lull_runtime.events import ToolExecutionEnd, ToolExecutionStart, ToolExecutionUpdate
from lull_runtime.messages import ShellMessage, Text, ToolResultMessage
from lull_runtime.storage import recovery
from lull_runtime.system.processes import run_command
from lull_runtime.tools.types import ToolResult

if TYPE_CHECKING:
    from lull_runtime.agent.runtime import Runtime


async def run_shell(runtime: "Runtime", command: str, *, private: bool) -> ShellMessage:
    """Await it in a task of its own: an abort cancels that task, and the output so far is recorded."""
    with recovery.running(runtime.log, runtime.redactor.lenient(command)[:200]):
        return await _run(runtime, command, private)


async def _run(runtime: "Runtime", command: str, private: bool) -> ShellMessage:
    call_id, args, live, started = f"shell-{os.urandom(4).hex()}", {"command": command}, "", time.monotonic()

    def on_output(text: str) -> None:
        nonlocal live
        live = (live + text)[-KEPT_OF_LIVE_OUTPUT:]
        runtime.bus.post(ToolExecutionUpdate(call_id, text))

    status, saved_at, cancelled = None, None, False
    try:
        with runtime.driver.hold(Activity("shell", command[:60]), abortable=True):
            await runtime.bus.emit(ToolExecutionStart(call_id, "!", args))  # a handler may have to look first
            done = await run_command(command, runtime.workspace, on_output=on_output)
        live, status = done.output, done.exit_code
        saved_at = str(done.full_output_path) if done.full_output_path else None
    except asyncio.CancelledError:
        cancelled = True
    except (LullError, OSError) as error:
        live, status = str(error), 127
    with runtime.driver.hold(Activity("recording_shell")):
        result = await filter_result(runtime, call_id, "!", args, ToolResult(live, is_error=status != 0))
        message = ShellMessage(command, result.text, status, cancelled, saved_at, private)
        details = {"summary": "stopped" if cancelled else f"exit {status}"}
        ended = ToolResultMessage(
            call_id, "!", (Text(result.text),), result.is_error, details, time.monotonic() - started
        )
        runtime.bus.post(ToolExecutionEnd(call_id, "!", ended))
        runtime.admissions.shell_output(message)
    return message
