"""Background commands: the tools that start, read and stop a command that keeps running while the agent works."""

import asyncio
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any

from lull import (
    AgentEnd,
    AgentStart,
    CommandContext,
    Context,
    ExtensionAPI,
    InboxEnqueued,
    SessionStart,
    ToolResult,
    call_line,
)

if TYPE_CHECKING:
    from .commands import BackgroundCommands

START_SCHEMA = {
    "properties": {
        "command": {"type": "string"},
        "pattern": {"type": "string", "description": "A regex to wait for, such as a server's ready line"},
        "outside_sandbox": {"type": "string", "description": "As for bash"},
    },
    "required": ["command"],
}
OUTPUT_SCHEMA = {
    "properties": {
        "id": {"type": "integer"},
        "wait": {"type": "number", "minimum": 0, "description": "Seconds to wait for its end, or for the pattern"},
        "pattern": {"type": "string"},
    },
    "required": ["id"],
}
STOP_SCHEMA = {"properties": {"id": {"type": "integer"}}, "required": ["id"]}


@dataclass
class Started:
    """The commands that the session has started. Stored, so that a reopened session can say which ones it lost."""

    last: int = 0  # the highest number given to a command
    running: dict[str, str] = field(default_factory=dict)  # each command's first words, by number


@dataclass
class BackgroundSettings:
    """The table `[extensions.background]`."""

    move_after: float = 120  # seconds after which steering moves a command without a timeout to the background
    stuck_after: float = 600  # and after which it moves there unasked; 0 for never


def setup(pi: ExtensionAPI) -> None:
    """Register the three tools and `/background`. The code that runs commands is imported on first use."""
    settings = pi.register_settings(BackgroundSettings)
    state = pi.register_session_state("commands", Started)

    def last_number() -> int:
        return state.get().last

    async def save(last: int, running: dict[str, str]) -> None:
        await state.set(Started(last, running))

    @cache
    def commands() -> "BackgroundCommands":
        from .commands import BackgroundCommands

        return BackgroundCommands(pi, last_number, save)

    async def tell_model_of_lost(running: dict[str, str]) -> None:
        listed = ", ".join(f"{number} ({label})" for number, label in running.items())
        await pi.send_message(f"These background commands are no longer running: {listed}.", deliver_as="steer")

    @pi.on("session_start")
    async def report_lost_commands(event: SessionStart, ctx: Context) -> None:
        started = state.get()
        if started.running:
            await tell_model_of_lost(started.running)
            await state.set(Started(started.last))

    def note_before_handoff(carried: dict[str, Any]) -> None:
        carried["background"] = state.get().running

    async def report_after_handoff(carried: dict[str, Any]) -> None:
        if carried.get("background"):  # the summary will speak of them as running
            await tell_model_of_lost(carried["background"])

    pi.events.on("handoff:leaving", note_before_handoff)
    pi.events.on("handoff:arrived", report_after_handoff)

    @pi.on("inbox_enqueued")
    def let_steering_through(event: InboxEnqueued, ctx: Context) -> None:
        message = event.message
        if ctx.run and message.route is None and message.deliver_as == "steer":
            pi.spawn(commands().move_for_steering(message.key, settings.move_after))

    watching: list[asyncio.Task[None]] = []

    async def move_stuck_commands() -> None:
        await asyncio.sleep(settings.stuck_after)  # most runs are over by then
        await commands().move_when_stuck(settings.stuck_after)

    @pi.on("agent_start")
    def start_watching(event: AgentStart, ctx: Context) -> None:
        if settings.stuck_after > 0:
            watching.append(pi.spawn(move_stuck_commands()))

    @pi.on("agent_end")
    def stop_watching(event: AgentEnd, ctx: Context) -> None:
        while watching:
            watching.pop().cancel()

    def command_of(args: dict[str, Any]) -> str:
        """What a call on a background command is about: its number, and the command while that is known."""
        return commands().describe(args["id"])

    @pi.register_tool(
        schema=START_SCHEMA,
        tags=["shell", "sandboxed", "session"],
        label="Start in background",
        subject=lambda args: call_line("bash", args),
    )
    async def bash_background(ctx: Context, command: str, pattern: str = "", outside_sandbox: str = "") -> ToolResult:
        """Start a server, watcher or long command and go on working. You are told when it ends; do not poll."""
        return await commands().start(command, ctx, pattern)

    @pi.register_tool(
        schema=OUTPUT_SCHEMA, read_only=True, risk="low", tags=["session"], label="Output of", subject=command_of
    )
    async def background_output(ctx: Context, id: int, wait: float = 0, pattern: str = "") -> ToolResult:
        """Read the new output of a background command. Wait with this, not with sleep."""
        return await commands().read(id, wait, ctx, pattern)

    @pi.register_tool(schema=STOP_SCHEMA, risk="low", tags=["session"], label="Stop", subject=command_of)
    async def background_stop(id: int) -> ToolResult:
        """Stop a background command."""
        return await commands().stop(id)

    @pi.register_command(
        "background",
        description="List, show or stop background commands, or move the running one there",
        argument_hint="[NUMBER | stop NUMBER | move]",
        required_scopes=["write"],
        complete=lambda prefix: commands().completions(),
    )
    async def background(args: str, ctx: CommandContext) -> str:
        return await commands().run_slash_command(args)
