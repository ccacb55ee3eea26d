"""Runs the commands of one session (`bash`, `!` and `pi.exec`), and ends what is left of them with the session."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Literal

from lull_runtime.errors import ToolError
from lull_runtime.immutable import immutable
from lull_runtime.system import confinement
from lull_runtime.system.command_output import CommandOutput as CommandOutput
from lull_runtime.system.confinement import Confinement
from lull_runtime.system.environment import command_environment
from lull_runtime.system.foreground import ForegroundCommand
from lull_runtime.system.processes import Ending, stream
from lull_runtime.system.shell import shell_path
from lull_runtime.system.supervisor import ProcessSupervisor
from lull_runtime.system.working_folder import WorkingFolder

CommandOrigin = Literal["model", "user", "extension"]

_NO_EDITOR = {"EDITOR": "false", "VISUAL": "false"}  # so that `crontab -e` and its like fail, where they would hang
_TIMED_OUT = 124  # the exit status of the `timeout` program


@immutable
class Launch:
    """A command that is about to start. A wrapper changes how it starts with `dataclasses.replace`."""

    argv: tuple[str, ...]
    cwd: Path
    env: Mapping[str, str]  # the whole environment
    origin: CommandOrigin  # who asked for it
    call_id: str | None = None  # the tool call that it belongs to
    # What a policy demands. A sandbox that meets it sets this to None; otherwise the command is not started.
    confinement: Confinement | None = None


RunLaunch = Callable[[Launch], Awaitable[CommandOutput]]
# Stands around each command: it gets the launch and the function that runs one, and returns the result.
CommandWrapper = Callable[[Launch, RunLaunch], Awaitable[CommandOutput]]


class CommandRunner:
    """Starts a session's commands and owns their processes, those left in the background too."""

    def __init__(
        self, cwd: Path, output_dir: Path, redact: Callable[[str], str], keys: Callable[[], Collection[str]] = tuple
    ) -> None:
        self.wrapper: CommandWrapper | None = None  # a sandbox, or ssh: it decides how and where commands run
        self.foreground: list[ForegroundCommand] = []  # what the `bash` tool is waiting for
        self._folder = WorkingFolder(cwd)
        self._output_dir = output_dir
        self._redact = redact
        self._keys = keys  # the providers' keys, which no confined command is given
        self._supervisor = ProcessSupervisor()
        self._closed = False

    @property
    def is_busy(self) -> bool:
        """Whether a command, or something that one left in the background, is still running."""
        return self._supervisor.has_programs

    async def run(
        self,
        command: str | Sequence[str],
        *,
        origin: CommandOrigin = "extension",
        call_id: str | None = None,
        timeout: float | None = None,
        on_output: Callable[[str], None] | None = None,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
    ) -> CommandOutput:
        """Run a string in the shell, or a sequence as it is. `env` adds to the user's environment.

        Cancelling ends all the command's processes. Raises ToolError if it cannot be started.
        """
        if isinstance(command, str):
            command = (shell_path(), "-c", "--", command)
        place = self._folder.find()
        environment = command_environment(place.folder, {**(_NO_EDITOR if origin == "model" else {}), **(env or {})})
        demanded = confinement.CURRENT.get()
        if demanded:
            environment = _without_keys(environment, self._keys())
        launch = Launch(tuple(command), place.folder / (cwd or ""), environment, origin, call_id, demanded)
        printed = ""

        async def run_launch(launch: Launch) -> CommandOutput:
            nonlocal printed
            result = await self._run_launch(launch, timeout, on_output)
            printed = result.output.rstrip("\n")
            return result

        result = await (self.wrapper(launch, run_launch) if self.wrapper else run_launch(launch))
        if place.note and origin != "extension":  # an extension may parse the output
            result = result.with_note(place.note)
        # Whoever follows the live output would otherwise miss the notes.
        added = result.output.removeprefix(printed).strip("\n")
        if on_output and added and result.output.startswith(printed):
            on_output(f"\n{added}\n")
        return result

    async def close(self) -> None:
        """End every process that the commands left, and refuse new commands. Takes about a second at most."""
        self._closed = True
        self._folder.close()
        if self._supervisor.is_in_use:
            # Shielded, so that cancelling the close cannot leave them running.
            await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, self._supervisor.end_all))

    async def _run_launch(
        self, launch: Launch, timeout: float | None, on_output: Callable[[str], None] | None
    ) -> CommandOutput:
        from lull_runtime.system.output_capture import Capture, LiveOutput

        if self._closed:
            raise ToolError("could not start the command: the session is closed")
        if launch.confinement:
            raise ToolError("could not start the command: it may only run in a sandbox, and none took it")
        capture = Capture(self._output_dir, self._redact)
        live = LiveOutput(on_output) if on_output else None

        def feed(data: bytes) -> None:
            capture.feed(data)
            if live:
                live.feed(data)

        try:
            ending = await stream(
                launch.argv, launch.cwd, feed, env=launch.env, timeout=timeout, supervisor=self._supervisor
            )
            output, saved_at = capture.finish()
        finally:
            capture.close()
            if live:
                live.close()
        return _result(ending, output, saved_at)


def _without_keys(env: Mapping[str, str], keys: Collection[str]) -> dict[str, str]:
    """Leave out each variable that holds a key, alone or as one word of a header."""
    return {name: value for name, value in env.items() if set(keys).isdisjoint(value.strip("\"'").split())}


def _result(ending: Ending, output: str, saved_at: Path | None) -> CommandOutput:
    signal = None
    exit_code = ending.status
    if ending.status < 0:
        signal = -ending.status
        exit_code = 128 + signal
    elif ending.status == 0 and ending.timed_out:
        exit_code = _TIMED_OUT
    return CommandOutput(output, exit_code, signal, ending.timed_out, saved_at)
