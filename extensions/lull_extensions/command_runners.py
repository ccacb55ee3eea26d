"""Puts the command runners of extensions around a session's commands."""

from collections.abc import Sequence
from contextvars import ContextVar
from functools import partial

from lull_extensions.calling import Caller
from lull_extensions.extension import Extension
from lull_runtime.agent.tool_calls import CLEAN_UP_SECONDS
from lull_runtime.errors import LullError, ToolError
from lull_runtime.system.command_runner import CommandOutput, CommandWrapper, Launch, RunLaunch

# The runners whose code is running. A command that one starts for itself with `pi.exec` does not come back to it.
_entered: ContextVar[tuple[CommandWrapper, ...]] = ContextVar("lull_command_runners", default=())


def guarded_runner(caller: Caller, extension: Extension, runner: CommandWrapper) -> CommandWrapper:
    """Wrap a runner so that its failure fails the command, which is never run without it instead."""

    async def run_guarded(launch: Launch, run: RunLaunch) -> CommandOutput:
        if runner in _entered.get():
            return await run(launch)
        token = _entered.set((*_entered.get(), runner))
        try:
            result = await caller.call(
                extension,
                "the command runner",
                runner,
                launch,
                run,
                waited_for=False,
                interruptible=False,
                grace=CLEAN_UP_SECONDS,
            )
            if not isinstance(result, CommandOutput):
                raise LullError(f"it must return the result of `await run(launch)`, not {type(result).__name__}")
        except ToolError:
            raise
        except Exception as error:
            line = caller.report(extension, "the command runner", error)
            raise ToolError(f"the command runner of {extension.id} failed ({line})") from error
        finally:
            _entered.reset(token)
        return result

    return run_guarded


def chain(runners: Sequence[CommandWrapper]) -> CommandWrapper | None:
    """Join runners into one. The last gets a command first, so the bundled sandbox encloses what the others add."""
    if not runners:
        return None

    async def run_through_all(launch: Launch, run: RunLaunch) -> CommandOutput:
        for runner in runners:
            run = partial(_run_with, runner, run)
        return await run(launch)

    return run_through_all


async def _run_with(runner: CommandWrapper, run: RunLaunch, launch: Launch) -> CommandOutput:
    return await runner(launch, run)
