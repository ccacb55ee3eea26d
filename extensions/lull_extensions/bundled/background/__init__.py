"""Commands that run on while the agent works: tools to start, read and stop them."""

from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

from lull import CommandContext, Context, ExtensionAPI, ToolResult

if TYPE_CHECKING:
    from .commands import Commands

ID = {"id": {"type": "integer"}}
WAIT = {"wait": {"type": "number", "minimum": 0, "description": "Seconds to wait for it to end"}}


@dataclass
class Started:
    """Stored, so that a session that is opened again, after a crash too, knows what it has lost."""

    last: int = 0
    running: dict[str, str] = field(default_factory=dict)  # each command's first words, by number


def setup(pi: ExtensionAPI) -> None:
    state = pi.register_session_state("commands", Started)

    @pi.on("session_start")
    async def tell_of_lost_commands(_: object, ctx: Context) -> None:
        if (started := state.get()).running:
            listed = ", ".join(f"{number} ({label})" for number, label in started.running.items())
            await pi.send_message(f"These background commands are no longer running: {listed}.", deliver_as="steer")
            await state.set(Started(started.last))

    @cache
    def commands() -> "Commands":
        from .commands import Commands

        return Commands(pi, state)

    @pi.register_tool(
        schema={"properties": {"command": {"type": "string"}}, "required": ["command"]}, tags=["shell", "session"]
    )
    async def bash_background(ctx: Context, command: str) -> ToolResult:
        """Start a server, watcher or long command and go on working. You are told when it ends."""
        return await commands().start(command, ctx)

    @pi.register_tool(
        schema={"properties": ID | WAIT, "required": ["id"]}, read_only=True, risk="low", tags=["session"]
    )
    async def background_output(ctx: Context, id: int, wait: float = 0) -> ToolResult:
        """Read the new output of a background command."""
        return await commands().read(id, wait, ctx)

    @pi.register_tool(schema={"properties": ID, "required": ["id"]}, risk="low", tags=["session"])
    async def background_stop(id: int) -> ToolResult:
        """Stop a background command."""
        return await commands().stop(id)

    @pi.register_command(
        "background",
        description="List the background commands, show the output of one, or stop it",
        required_scopes=["write"],
        complete=lambda _: commands().arguments(),
    )
    async def background(args: str, ctx: CommandContext) -> str:
        return await commands().answer(args)
