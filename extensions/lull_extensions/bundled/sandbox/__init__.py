"""Runs confined commands in the operating system's sandbox. The permission policy decides which those are."""

from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

from lull import CommandContext, CommandOutput, ExtensionAPI, Launch, RunLaunch, SandboxPath, SandboxStatus

if TYPE_CHECKING:
    from .session import SessionSandbox


@dataclass
class SandboxSettings:
    """The table `[extensions.sandbox]`."""

    allow: list[str] = field(default_factory=list)  # hosts and local ports that need no question
    writable: list[str] = field(default_factory=list)  # folders beside the project


def setup(pi: ExtensionAPI) -> None:
    """Register the command runner and `/sandbox`. The sandbox itself is imported and started on first use."""
    settings = pi.register_settings(SandboxSettings)

    @cache
    def sandbox() -> "SessionSandbox":
        from .session import SessionSandbox

        return SessionSandbox(pi, settings.allow, settings.writable)

    async def run_command(launch: Launch, run: RunLaunch) -> CommandOutput:
        if launch.confinement is None:
            return await run(launch)
        return await sandbox().run(launch, launch.confinement, run)

    async def report_status(status: SandboxStatus) -> None:
        problem = await sandbox().problem()
        status.working = problem is None
        status.problem = problem or ""

    async def locate(query: SandboxPath) -> None:
        query.outside = await sandbox().locate(query.path, create=query.changes)

    pi.register_command_runner(run_command)
    pi.events.on("sandbox:status", report_status)
    pi.events.on("sandbox:path", locate)

    @pi.register_command("sandbox", complete=lambda prefix: ["allow", "forget"], argument_hint="[allow HOST | forget]")
    async def show_or_change(args: str, ctx: CommandContext) -> str:
        """Show the sandbox's state, or change which hosts its commands may reach"""
        return await sandbox().run_slash_command(args, ctx)
