"""Runs the model's commands, and your `!commands`, on another machine that has the project at the same path.

Add "remote_shell" to `trusted_extensions`, and start with `--remote-shell "ssh build-box"`.
"""

import shlex
from dataclasses import replace

from lull import CommandOutput, ExtensionAPI, Launch, RunLaunch, SandboxStatus


def setup(pi: ExtensionAPI) -> None:
    """Put the program that the flag names in front of each command."""
    pi.register_flag("remote-shell", type=str, description="A program that runs a command line elsewhere")
    remote_shell = shlex.split(str(pi.flag("remote-shell") or ""))
    if not remote_shell:
        return

    async def run_remotely(launch: Launch, run: RunLaunch) -> CommandOutput:
        line = f"cd {shlex.quote(str(launch.cwd))} && {shlex.join(launch.argv)}"
        return await run(replace(launch, argv=(*remote_shell, line)))

    def deny_sandbox(status: SandboxStatus) -> None:
        status.working = False  # this machine's sandbox protects nothing there, so commands have to ask
        status.problem = "commands run on another machine"

    pi.register_command_runner(run_remotely)
    pi.events.on("sandbox:status", deny_sandbox)
