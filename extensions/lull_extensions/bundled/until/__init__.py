"""`--until`, `/until` and `/goal` keep the agent at work until a check passes."""

from dataclasses import asdict, dataclass
from functools import cache
from typing import TYPE_CHECKING

from lull import CommandContext, CommandResult, Context, ExtensionAPI, SessionStart

from .last_check import LastCheck

if TYPE_CHECKING:
    from .rounds import Rounds


@dataclass
class UntilSettings:
    """The table `[extensions.until]`."""

    rounds: int = 8  # how often the agent is sent back
    timeout: float = 1800  # seconds for each run of the command; 0 for no limit


def setup(pi: ExtensionAPI) -> None:
    """Register the flags and the commands. Their code is imported on first use."""
    settings = pi.register_settings(UntilSettings)
    pi.register_flag("until", type=str, description="Send the agent back until this command passes")
    pi.register_flag("until-rounds", default=settings.rounds, description="How often to send it back")
    last_check = pi.register_session_state("last_check", LastCheck, project=asdict)

    @cache
    def rounds() -> "Rounds":
        from .rounds import Rounds

        return Rounds(pi, int(pi.flag("until-rounds") or 0), settings.timeout, last_check)

    @pi.on("session_start")
    def start(event: SessionStart, ctx: Context) -> None:
        if last_check.get().text:
            rounds().recall_last_check(tell=event.reason in ("startup", "resume"))
        if event.reason == "reload" and "condition" in pi.memory:
            rounds().go_on()
        elif event.reason == "startup" and pi.flag("until") is not None:
            rounds().set("until", str(pi.flag("until")))

    @pi.register_command(
        "until", required_scopes=["write"], complete=lambda prefix: ["off"], argument_hint="COMMAND | off"
    )
    def until(args: str, ctx: CommandContext) -> CommandResult:
        """Send the agent back to work until a command passes"""
        return rounds().run_slash_command("until", args, ctx)

    @pi.register_command("goal", required_scopes=["write"], complete=lambda prefix: ["off"], argument_hint="TEXT | off")
    def goal(args: str, ctx: CommandContext) -> CommandResult:
        """Send the agent back to work until a judge finds a goal met"""
        return rounds().run_slash_command("goal", args, ctx)
