"""Runs a command that the user typed after `!`, and records it in the conversation."""

import asyncio
import time
from dataclasses import replace

from lull_runtime.agent.activity import Activity
from lull_runtime.agent.admissions import Admissions
from lull_runtime.agent.bus import Bus, HookError
from lull_runtime.agent.current_session import CurrentSession
from lull_runtime.agent.session_loop import SessionLoop
from lull_runtime.agent.tool_calls import KEPT_OF_LIVE_OUTPUT, filter_result
from lull_runtime.agent.work import Work
from lull_runtime.errors import AdmissionError, LullError
from lull_runtime.events import ToolExecutionEnd, ToolExecutionStart, ToolExecutionUpdate, UserBash
from lull_runtime.messages import ShellMessage, Text, ToolResultMessage, now_ms
from lull_runtime.storage import recovery
from lull_runtime.system.aliases import read_aliases, with_aliases
from lull_runtime.system.ids import short_id
from lull_runtime.tools.types import ToolResult

TOOL_NAME = "!"  # in events, a `!command` looks like a call of a tool of this name
COULD_NOT_START = 127  # the exit status that shells use for that
_CHANGE_THE_SHELL = ("cd", "pushd", "export", "unset", "alias", "source", ".")


class UserShell:
    """Runs `!commands` beside whatever the driver is doing. The session is not idle until they are recorded."""

    def __init__(
        self, *, loop: SessionLoop, bus: Bus, work: Work, current: CurrentSession, admissions: Admissions
    ) -> None:
        self._loop = loop
        self._bus = bus
        self._work = work
        self._current = current
        self._admissions = admissions
        self._tasks: set[asyncio.Task[ShellMessage]] = set()  # asyncio holds tasks only weakly
        self._aliases: dict[str, str] | None = None  # read for the first command

    async def run(self, command: str, *, private: bool) -> ShellMessage:
        """Run and record the command. An abort stops it, and its output so far is kept; cancelling this does not."""
        with self._work.hold(Activity("starting_shell")):
            command = await self._pass_gate(command)
            task = self._loop.spawn(self._run_and_record(command, private))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            await asyncio.sleep(0)  # by then the task holds the session itself
        return await asyncio.shield(task)

    async def _pass_gate(self, command: str) -> str:
        """Return the command as the `user_bash` handlers leave it. Raises `AdmissionError` if one blocks or fails."""
        try:
            event = await self._bus.emit(UserBash(command))
        except HookError as error:
            raise AdmissionError(f"the command was not run: {error}") from error
        if event._blocks:
            raise AdmissionError(f"the command was not run: {event._blocks[0]}")
        return event.command

    async def _run_and_record(self, command: str, private: bool) -> ShellMessage:
        call_id = f"shell-{short_id()}"
        started_at = time.monotonic()
        with recovery.running(self._current.log, self._current.workspace.redact(command)[:200]):
            unfiltered = await self._execute(call_id, command)
            with self._work.hold(Activity("recording_shell")):
                result = ToolResult(unfiltered.content, is_error=unfiltered.exit_code != 0)
                result = await filter_result(self._bus, call_id, TOOL_NAME, {"command": command}, result)
                message = replace(unfiltered, content=result.text, private=private, timestamp=now_ms())
                details = {"summary": "stopped" if message.cancelled else f"exit {message.exit_code}"}
                duration = time.monotonic() - started_at
                shown = ToolResultMessage(call_id, TOOL_NAME, (Text(result.text),), result.is_error, details, duration)
                self._bus.post(ToolExecutionEnd(call_id, TOOL_NAME, shown))
                self._admissions.shell_output(message)
        if message.exit_code == 0 and _only_changes_the_shell(command):
            self._bus.notify("That does not last: each command has a new shell. Join commands with &&.", "warning")
        return message

    async def _execute(self, call_id: str, command: str) -> ShellMessage:
        live_output = ""

        def on_output(text: str) -> None:
            nonlocal live_output
            live_output = (live_output + text)[-KEPT_OF_LIVE_OUTPUT:]
            self._bus.post(ToolExecutionUpdate(call_id, text))

        try:
            with self._work.hold(Activity("shell", command[:60]), abortable=True):
                # Awaited, as a handler may have to see the files before the command changes them.
                await self._bus.emit(ToolExecutionStart(call_id, TOOL_NAME, {"command": command}))
                if self._aliases is None:
                    self._aliases = await read_aliases()
                done = await self._current.workspace.runner.run(
                    with_aliases(command, self._aliases), origin="user", call_id=call_id, on_output=on_output
                )
        except asyncio.CancelledError:
            return ShellMessage(command, live_output, cancelled=True)
        except (LullError, OSError) as error:
            return ShellMessage(command, str(error), COULD_NOT_START)
        full_output_path = str(done.full_output_path) if done.full_output_path else None
        return ShellMessage(command, done.output, done.exit_code, full_output_path=full_output_path)


def _only_changes_the_shell(command: str) -> bool:
    name, _, arguments = command.strip().partition(" ")
    if any(separator in arguments for separator in ";&|\n"):
        return False
    return name == "cd" or (name in _CHANGE_THE_SHELL and bool(arguments))  # alone, the others only list
