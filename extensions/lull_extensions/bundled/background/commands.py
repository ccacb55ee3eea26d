"""Runs the background commands of the current session."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import replace

from lull import (
    AgentEnd,
    AgentStart,
    CommandOutput,
    Context,
    ExtensionAPI,
    ForegroundCommand,
    LullError,
    SessionShutdown,
    SessionTree,
    ToolError,
    ToolResult,
    code_block,
    counted,
    format_duration,
    one_line,
)

from .one_command import BackgroundCommand

MAX_RUNNING = 16
MAX_REMEMBERED = 64  # ended commands included
LINES_SHOWN_TO_USER = 40
MAX_WAIT_SECONDS = 3600
PATTERN_WAIT_SECONDS = 60  # if the call gives no time of its own
POLL_SECONDS = 0.25
# Starting a command waits this long, so that one that fails at once is answered with its error.
START_WAIT_SECONDS = 0.3

_ARGUMENTS = re.compile(r"(?P<stop>stop\s+)?(?P<number>[0-9]{1,9})")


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
        pi.on("session_tree", self._on_session_tree)
        pi.on("session_shutdown", self._on_session_shutdown)

    async def start(self, text: str, ctx: Context, pattern: str = "") -> ToolResult:
        """Start a shell command, and report on its first moment, or once it has printed the pattern."""
        if not text.strip():
            raise ToolError("the command is empty")
        command = self._add(text)
        # The shell stays until what it started with `&` has ended, so that this can still be read and stopped.
        script = f"trap wait EXIT; {text}"
        command.task = self._pi.spawn(
            self._follow(command, lambda: self._pi.exec(script, on_output=command.add_output))
        )
        try:
            await self._record()
            seconds = PATTERN_WAIT_SECONDS if pattern else START_WAIT_SECONDS
            report = await self.read(command.number, seconds, ctx, pattern)
        except asyncio.CancelledError:
            await self._halt(command, "stopped")  # the model never learns its number
            raise
        return _with_summary(report, f"number {command.number} · {command.status}")

    async def move(self, running: ForegroundCommand, why: str) -> BackgroundCommand:
        """Take over a command that `bash` is waiting for, whose call then returns."""
        command = self._add(running.text)
        command.add_output(running.output)
        command.take_report()  # the call's own result has that much
        result = running.take_over(f"Still running, as background command {command.number}: {why}.", command.add_output)
        command.task = self._pi.spawn(self._follow(command, lambda: result))
        command.task.add_done_callback(lambda _: result.cancel())  # even if the task never took its first step
        await self._record()
        return command

    async def move_for_steering(self, message_key: str, after: float) -> None:
        """While the user's message waits, move each command that has run for `after` seconds and has no timeout."""
        pi = self._pi
        while pi.context.run and any(message.key == message_key for message in pi.pending_messages(everyone=True)):
            await self._move_older_than(after, "it was moved there for the user's message")
            await asyncio.sleep(POLL_SECONDS)

    async def move_when_stuck(self, after: float) -> None:
        """Until cancelled, move each command that has run for `after` seconds and has no timeout."""
        why = f"it has not ended in {format_duration(after, whole=True)}. If it should, wait with background_output"
        while True:
            is_due = any(running.seconds >= after for running in self._pi.foreground_commands())
            if is_due and any(tool.name == "background_output" for tool in self._pi.active_tools()):
                await self._move_older_than(after, why)
            await asyncio.sleep(POLL_SECONDS)

    async def _move_older_than(self, seconds: float, why: str) -> None:
        for running in self._pi.foreground_commands():
            if running.timeout is None and running.seconds >= seconds and len(self._running()) < MAX_RUNNING:
                await self.move(running, why)

    def describe(self, number: int) -> str:
        """Name a command for the user."""
        command = self._commands.get(number)
        if command is None:
            return f"background command {number}"
        return f"background command {number} ({one_line(command.text, 40)})"

    def _add(self, text: str) -> BackgroundCommand:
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
        return command

    async def read(self, number: int, wait: float, ctx: Context, pattern: str = "") -> ToolResult:
        """Wait up to `wait` seconds for the command to end or to print the pattern, and report its new output."""
        command = self._find(number)
        wanted = _compiled(pattern) if pattern else None
        found: asyncio.Future[None] = asyncio.get_running_loop().create_future()

        def look() -> None:
            if wanted and not found.done() and command.take_match(wanted):
                found.set_result(None)

        def watch(text: str) -> None:
            ctx.progress(text)
            look()

        look()
        if wait or wanted:
            command.watchers.append(watch)
            try:
                seconds = min(wait or PATTERN_WAIT_SECONDS, MAX_WAIT_SECONDS)
                await asyncio.wait([command.task, found], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            finally:
                command.watchers.remove(watch)
        report = await self._report(command)
        if wanted:
            verdict = "has appeared" if found.done() else "has not appeared"
            report = replace(report, text=f"[The pattern {verdict}.]\n{report.text}")
            return _with_summary(report, f"{command.status} · the pattern {verdict}")
        return report

    async def stop(self, number: int) -> ToolResult:
        """End the command, and report its last output."""
        command = self._find(number)
        await self._halt(command, "stopped")
        return await self._report(command)

    def completions(self) -> list[str]:
        """The arguments that `/background` takes now."""
        show = [str(number) for number in self._commands]
        stop = [f"stop {command.number}" for command in self._running()]
        move = ["move"] if self._pi.foreground_commands() else []
        return show + stop + move

    async def run_slash_command(self, args: str) -> str:
        """Carry out `/background`, and return the text to show."""
        args = args.strip()
        if not args:
            return self._listing()
        if args == "move":
            return await self._move_for_user()
        parsed = _ARGUMENTS.fullmatch(args)
        if parsed is None:
            raise LullError("use /background, /background NUMBER, /background stop NUMBER or /background move")
        command = self._find(int(parsed["number"]))
        if not parsed["stop"]:
            lines = command.output.rstrip("\n").split("\n")
            return "\n".join(lines[-LINES_SHOWN_TO_USER:]) or "(no output)"
        if command.is_running:
            await self._halt(command, "stopped by the user")
            await self._tell_model_of_end(command, wake=False)
        return f"Background command {command.number}: {command.status}."

    def _listing(self) -> str:
        commands = self._commands.values()
        if not commands:
            return "There are no background commands."
        width = max(len(command.status) for command in commands)
        rows = [f"{command.number:>2}  {command.status:<{width}}  {command.label}" for command in commands]
        return "\n".join([counted(len(rows), "command"), *rows])

    async def _move_for_user(self) -> str:
        waited_for = self._pi.foreground_commands()
        if not waited_for:
            return "No command is running in the foreground."
        try:
            command = await self.move(waited_for[0], "the user moved it there")
        except ToolError as error:
            raise LullError(str(error)) from None  # a limit, and no fault of this extension
        return f"It goes on in the background; /background {command.number} shows its output."

    def _running(self) -> list[BackgroundCommand]:
        return [command for command in self._commands.values() if command.is_running]

    def _find(self, number: int) -> BackgroundCommand:
        if number in self._commands:
            return self._commands[number]
        known = ", ".join(map(str, self._commands))
        hint = f"there are {known}" if known else "they end with the session, and at a reload"
        raise ToolError(f"there is no background command {number}; {hint}")

    async def _follow(self, command: BackgroundCommand, run: Callable[[], Awaitable[CommandOutput]]) -> None:
        try:
            result = await run()
        except ToolError as error:
            command.ending = str(error)
            command.failed = True
        else:
            command.ending = "timed out" if result.timed_out else f"exit {result.exit_code}"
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
        text = f"Background command {command.number} ({command.label}) has ended: {command.status}."
        if command.last_lines():
            text += f" Its last lines:\n\n{code_block(command.last_lines())}"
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

    def _on_session_tree(self, event: SessionTree, ctx: Context) -> None:
        self._may_wake = False  # after /undo or /tree too

    async def _on_session_shutdown(self, event: SessionShutdown, ctx: Context) -> None:
        running = self._running()
        self._commands = {}
        ctx.ui.set_status("running", None)
        for command in running:
            command.task.cancel()
            ctx.ui.notify(f"Background command {command.number} ({command.label}) was stopped.")
        if running:
            await asyncio.wait([command.task for command in running])


def _with_summary(report: ToolResult, summary: str) -> ToolResult:
    return replace(report, details={**(report.details or {}), "summary": summary})


def _compiled(pattern: str) -> re.Pattern[str]:
    """The pattern as a regular expression or, if it is none, as plain text."""
    try:
        return re.compile(pattern, re.MULTILINE)
    except re.error:
        return re.compile(re.escape(pattern))
