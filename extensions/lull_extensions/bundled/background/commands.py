"""Runs the background commands of the current session, and keeps the end of their output."""

import asyncio
import re
from collections.abc import Awaitable, Callable

from lull import (
    AgentEnd,
    AgentStart,
    Context,
    ExtensionAPI,
    LullError,
    SessionShutdown,
    ToolError,
    ToolResult,
    one_line,
)

MAX_RUNNING = 16
MAX_REMEMBERED = 64  # ended commands included
# Both are within what one tool result may hold.
KEPT_CHARACTERS = 12_000
KEPT_LINES = 1_500
LINES_SHOWN_TO_USER = 40
MAX_WAIT_SECONDS = 3600
# Starting a command waits this long, so that one that fails at once is answered with its error.
START_WAIT_SECONDS = 0.3

_ARGUMENTS = re.compile(r"(?P<stop>stop\s+)?(?P<number>[0-9]{1,9})")


class BackgroundCommand:
    """One command: whether it still runs, and the end of its output."""

    def __init__(self, number: int, text: str) -> None:
        self.number = number
        self.text = text
        self.ending: str | None = None  # how it ended, such as "exit 0"
        self.failed = False
        self.task: asyncio.Task[None]
        # The progress functions of the tool calls that wait for its end. Their results will tell the model of it.
        self.watchers: list[Callable[[str], None]] = []
        self.end_message_id: str | None = None
        self.output = ""
        self.full_output_path = ""
        self._unread_characters = 0

    @property
    def is_running(self) -> bool:
        """Whether it has neither ended nor been stopped."""
        return self.ending is None

    @property
    def status(self) -> str:
        """How it ended, or "running"."""
        return self.ending or "running"

    @property
    def label(self) -> str:
        """The start of the command, on one line."""
        return one_line(self.text, 80)

    def add_output(self, text: str) -> None:
        """Append to the output, drop what is too old, and pass the text to the calls that wait."""
        self._unread_characters += len(text)
        output = self.output + text
        if len(output) > KEPT_CHARACTERS:
            # Cut between lines where possible, because a redactor cannot recognise half a secret.
            line_break = output.find("\n", -KEPT_CHARACTERS, -1)
            start = line_break + 1 if line_break >= 0 else -KEPT_CHARACTERS
            output = output[start:]
        self.output = "\n".join(output.split("\n")[-KEPT_LINES:])
        for watcher in self.watchers:
            watcher(text)

    def take_report(self) -> ToolResult:
        """Return the status and the output that the model has not seen, which then counts as read."""
        unread = self._unread_characters
        self._unread_characters = 0
        lines = []
        if unread > len(self.output):
            lines.append("[Earlier output was left out.]")
        new_output = self.output[-unread:] if unread else ""
        lines.append(new_output.rstrip("\n") or "(no new output)")
        if self.full_output_path:
            lines.append(f"[Full output: {self.full_output_path}]")
        summary = f"background command {self.number}: {self.status}"
        lines.append(f"[{summary}]")
        return ToolResult("\n".join(lines), is_error=self.failed, details={"summary": summary})


class BackgroundCommands:
    """The background commands of the current session, by number.

    `last_number` reads the highest number that the session has stored. `save` stores that number, and the labels of
    the commands that are running.
    """

    def __init__(
        self,
        pi: ExtensionAPI,
        last_number: Callable[[], int],
        save: Callable[[int, dict[str, str]], Awaitable[None]],
    ) -> None:
        self._pi = pi
        self._last_number = last_number
        self._save = save
        self._commands: dict[int, BackgroundCommand] = {}
        self._may_wake = True  # whether the end of a command may start a run
        pi.on("agent_start", self._on_agent_start)
        pi.on("agent_end", self._on_agent_end)
        pi.on("session_shutdown", self._on_session_shutdown)

    async def start(self, text: str, ctx: Context) -> ToolResult:
        """Start a shell command, and report on its first moment."""
        if not text.strip():
            raise ToolError("the command is empty")
        running = self._running()
        if len(running) >= MAX_RUNNING:
            numbers = ", ".join(str(command.number) for command in running)
            raise ToolError(f"{MAX_RUNNING} background commands are running ({numbers}); stop one first")
        if len(self._commands) >= MAX_REMEMBERED:
            oldest_ended = next(command for command in self._commands.values() if not command.is_running)
            del self._commands[oldest_ended.number]

        number = max([self._last_number(), *self._commands]) + 1
        command = BackgroundCommand(number, text)
        self._commands[number] = command
        command.task = self._pi.spawn(self._run(command))
        try:
            await self._record()
            return await self.read(number, START_WAIT_SECONDS, ctx)
        except asyncio.CancelledError:
            await self._halt(command, "stopped")  # the model never learns its number
            raise

    async def read(self, number: int, wait: float, ctx: Context) -> ToolResult:
        """Wait up to `wait` seconds for the command to end, and report its new output."""
        command = self._find(number)
        if wait:
            command.watchers.append(ctx.progress)
            try:
                await asyncio.wait([command.task], timeout=min(wait, MAX_WAIT_SECONDS))
            finally:
                command.watchers.remove(ctx.progress)
        return await self._report(command)

    async def stop(self, number: int) -> ToolResult:
        """End the command, and report its last output."""
        command = self._find(number)
        await self._halt(command, "stopped")
        return await self._report(command)

    def completions(self) -> list[str]:
        """The arguments that `/background` takes now."""
        show = [str(number) for number in self._commands]
        stop = [f"stop {command.number}" for command in self._running()]
        return show + stop

    async def run_slash_command(self, args: str) -> str:
        """Carry out `/background`, and return the text to show."""
        args = args.strip()
        if not args:
            rows = [f"{command.number}  {command.status}  {command.label}" for command in self._commands.values()]
            return "\n".join(rows) or "There are no background commands."
        parsed = _ARGUMENTS.fullmatch(args)
        if parsed is None:
            raise LullError("use /background, /background NUMBER or /background stop NUMBER")
        command = self._find(int(parsed["number"]))
        if not parsed["stop"]:
            lines = command.output.rstrip("\n").split("\n")
            return "\n".join(lines[-LINES_SHOWN_TO_USER:]) or "(no output)"
        if command.is_running:
            await self._halt(command, "stopped by the user")
            await self._tell_model_of_end(command, wake=False)
        return f"Background command {command.number}: {command.status}."

    def _running(self) -> list[BackgroundCommand]:
        return [command for command in self._commands.values() if command.is_running]

    def _find(self, number: int) -> BackgroundCommand:
        if number in self._commands:
            return self._commands[number]
        known = ", ".join(map(str, self._commands))
        hint = f"there are {known}" if known else "they end with the session, and at a reload"
        raise ToolError(f"there is no background command {number}; {hint}")

    async def _run(self, command: BackgroundCommand) -> None:
        # The shell stays until what it started with `&` has ended, so that this can still be read and stopped.
        script = f"trap wait EXIT; {command.text}"
        try:
            result = await self._pi.exec(script, on_output=command.add_output)
        except ToolError as error:
            command.ending = str(error)
            command.failed = True
        else:
            command.ending = f"exit {result.exit_code}"
            command.failed = result.exit_code != 0
            command.full_output_path = str(result.full_output_path or "")
        await self._record()
        if not command.watchers:
            await self._tell_model_of_end(command, wake=self._may_wake)

    async def _halt(self, command: BackgroundCommand, ending: str) -> None:
        if command.is_running:
            command.ending = ending
            command.task.cancel()
            await self._record()
            await asyncio.wait([command.task])

    async def _tell_model_of_end(self, command: BackgroundCommand, *, wake: bool) -> None:
        text = (
            f"Background command {command.number} ({command.label}) has ended: {command.status}. "
            "background_output has its output."
        )
        admission = await self._pi.send_message(text, deliver_as="steer", wake=wake)
        command.end_message_id = admission.id

    async def _report(self, command: BackgroundCommand) -> ToolResult:
        if command.end_message_id:
            await self._pi.cancel_message(command.end_message_id)  # this result says the same
        return command.take_report()

    async def _record(self) -> None:
        """Show in the footer, and store in the session, which commands are running."""
        labels = {str(command.number): command.label for command in self._running()}
        status = f"{len(labels)} in background" if labels else None
        self._pi.context.ui.set_status("running", status)
        await self._save(max(self._commands, default=0), labels)

    def _on_agent_start(self, event: AgentStart, ctx: Context) -> None:
        self._may_wake = True

    def _on_agent_end(self, event: AgentEnd, ctx: Context) -> None:
        # After Esc, an error or a limit, the next move is the user's.
        self._may_wake = event.outcome == "done"

    async def _on_session_shutdown(self, event: SessionShutdown, ctx: Context) -> None:
        running = self._running()
        self._commands = {}
        ctx.ui.set_status("running", None)
        for command in running:
            command.task.cancel()
            ctx.ui.notify(f"Background command {command.number} ({command.label}) was stopped.")
        if running:
            await asyncio.wait([command.task for command in running])
