"""Runs the background commands of the current session, and keeps the end of their output."""

import asyncio
import re
from collections.abc import Callable

from lull import AgentEnd, Context, ExtensionAPI, LullError, SessionShutdown, SessionState, ToolError, ToolResult

from . import Started

MOST_RUNNING, MOST_KEPT = 16, 64
KEPT_CHARACTERS, KEPT_LINES = 12_000, 1_500  # within what one tool result may hold
LONGEST_WAIT = 3600
EARLY_END = 0.3  # seconds; a command that fails at once is answered with its error


class Command:
    def __init__(self, number: int, text: str) -> None:
        self.number, self.text = number, text
        self.state = "running"
        self.failed = False
        self.task: asyncio.Task[None]
        self.watchers: list[Callable[[str], None]] = []  # calls that wait for its end, and will tell the model of it
        self.notice: str | None = None  # the id of the message that tells of its end
        self.output = ""
        self.full_output = ""
        self._unread = 0

    @property
    def label(self) -> str:
        line = " ".join(self.text.split())
        return line if len(line) <= 80 else f"{line[:79]}…"

    def add(self, text: str) -> None:
        output, self._unread = self.output + text, self._unread + len(text)
        if len(output) > KEPT_CHARACTERS:
            # At the start of a line where there is one: a redactor cannot know half a secret.
            output = output[output.find("\n", -KEPT_CHARACTERS, -1) + 1 or -KEPT_CHARACTERS :]
        self.output = "\n".join(output.split("\n")[-KEPT_LINES:])
        for watcher in self.watchers:
            watcher(text)

    def report(self) -> ToolResult:
        unread, self._unread = self._unread, 0
        parts = [
            "[Earlier output was left out.]" if unread > len(self.output) else "",
            (self.output[-unread:].rstrip("\n") if unread else "") or "(no new output)",
            f"[Full output: {self.full_output}]" if self.full_output else "",
            f"[{(summary := f'background command {self.number}: {self.state}')}]",
        ]
        return ToolResult("\n".join(filter(None, parts)), is_error=self.failed, details={"summary": summary})


class Commands:
    def __init__(self, pi: ExtensionAPI, state: SessionState[Started]) -> None:
        self._pi, self._state = pi, state
        self._all: dict[int, Command] = {}
        self._may_wake = True
        pi.on("agent_start", lambda *_: setattr(self, "_may_wake", True))
        pi.on("agent_end", self._note_outcome)
        pi.on("session_shutdown", self._end_session)

    @property
    def _running(self) -> list[Command]:
        return [command for command in self._all.values() if command.state == "running"]

    async def start(self, text: str, ctx: Context) -> ToolResult:
        if not text.strip():
            raise ToolError("the command is empty")
        if len(running := self._running) >= MOST_RUNNING:
            numbers = ", ".join(str(command.number) for command in running)
            raise ToolError(f"{MOST_RUNNING} background commands are running ({numbers}); stop one first")
        if len(self._all) >= MOST_KEPT:
            del self._all[next(number for number, command in self._all.items() if command.state != "running")]
        command = Command(max([self._state.get().last, *self._all]) + 1, text)
        self._all[command.number] = command
        command.task = self._pi.spawn(self._run(command))
        try:
            await self._record()
            return await self.read(command.number, EARLY_END, ctx)
        except asyncio.CancelledError:
            await self._halt(command, "stopped")  # the model never learns its number
            raise

    async def read(self, number: int, wait: float, ctx: Context) -> ToolResult:
        command = self._find(number)
        if wait:
            command.watchers.append(ctx.progress)
            try:
                await asyncio.wait([command.task], timeout=min(wait, LONGEST_WAIT))
            finally:
                command.watchers.remove(ctx.progress)
        return await self._report(command)

    async def stop(self, number: int) -> ToolResult:
        await self._halt(command := self._find(number), "stopped")
        return await self._report(command)

    def arguments(self) -> list[str]:
        return [*map(str, self._all), *(f"stop {command.number}" for command in self._running)]

    async def answer(self, args: str) -> str:
        if not args.strip():
            rows = (f"{command.number}  {command.state}  {command.label}" for command in self._all.values())
            return "\n".join(rows) or "There are no background commands."
        if not (asked := re.fullmatch(r"(stop\s+)?([0-9]{1,9})", args.strip())):
            raise LullError("use /background, /background NUMBER or /background stop NUMBER")
        command = self._find(int(asked[2]))
        if not asked[1]:
            return "\n".join(command.output.rstrip("\n").split("\n")[-40:]) or "(no output)"
        if command.state == "running":
            await self._halt(command, "stopped by the user")
            await self._tell(command, wake=False)
        return f"Background command {command.number}: {command.state}."

    def _find(self, number: int) -> Command:
        if number not in self._all:
            known = ", ".join(map(str, self._all))
            way_out = f"there are {known}" if known else "they end with the session, and at a reload"
            raise ToolError(f"there is no background command {number}; {way_out}")
        return self._all[number]

    async def _run(self, command: Command) -> None:
        try:
            # The shell stays until what it started with `&` has ended, so that this can still be read and stopped.
            done = await self._pi.exec(f"trap wait EXIT; {command.text}", on_output=command.add)
            command.state, command.failed = f"exit {done.exit_code}", done.exit_code != 0
            command.full_output = str(done.full_output_path or "")
        except ToolError as error:
            command.state, command.failed = str(error), True
        await self._record()
        if not command.watchers:
            await self._tell(command, wake=self._may_wake)

    async def _halt(self, command: Command, state: str) -> None:
        if command.state == "running":
            command.state = state
            command.task.cancel()
            await self._record()
            await asyncio.wait([command.task])

    async def _tell(self, command: Command, *, wake: bool) -> None:
        text = f"Background command {command.number} ({command.label}) has ended: {command.state}."
        text += " background_output has its output."
        command.notice = (await self._pi.send_message(text, deliver_as="steer", wake=wake)).id

    async def _report(self, command: Command) -> ToolResult:
        if command.notice:
            await self._pi.cancel_message(command.notice)  # this result says as much
        return command.report()

    async def _record(self) -> None:
        running = {str(command.number): command.label for command in self._running}
        self._pi.context.ui.set_status("running", f"{len(running)} in background" if running else None)
        await self._state.set(Started(max(self._all, default=0), running))

    def _note_outcome(self, event: AgentEnd, ctx: Context) -> None:
        self._may_wake = event.outcome == "done"  # after Esc, an error or a limit, the next move is the user's

    async def _end_session(self, event: SessionShutdown, ctx: Context) -> None:
        running, self._all = self._running, {}
        ctx.ui.set_status("running", None)
        for command in running:
            command.task.cancel()
            ctx.ui.notify(f"Background command {command.number} ({command.label}) was stopped.")
        if running:
            await asyncio.wait([command.task for command in running])
