"""The `bash` tool."""

import signal
from contextlib import ExitStack
from functools import partial

from lull_runtime.messages import Json
from lull_runtime.system.command_output import CommandOutput
from lull_runtime.system.foreground import ForegroundCommand, OnOutput
from lull_runtime.tools import schemas, subjects
from lull_runtime.tools.arguments import conform
from lull_runtime.tools.types import Tool, ToolResult, ToolUse, Workspace

_LONGEST_TIMEOUT = 10**7
_SCHEMA = schemas.record(
    {"command": schemas.text("The command")},
    timeout={"type": "number", "minimum": 0, "description": "Seconds (default: no limit)"},
    outside_sandbox=schemas.text("Only if the sandbox refused it: why it must run outside. The user is asked"),
)


async def _run(args: Json, use: ToolUse) -> ToolResult:
    timeout = min(args.get("timeout", 0), _LONGEST_TIMEOUT) or None
    runner = use.workspace.runner

    async def start(on_output: OnOutput) -> CommandOutput:
        return await runner.run(
            args["command"], origin="model", call_id=use.call_id, timeout=timeout, on_output=on_output
        )

    command = ForegroundCommand(args["command"], timeout, start, use.progress)
    with ExitStack() as listed:
        if use.is_the_models:  # only those may be moved to the background
            runner.foreground.append(command)
            listed.callback(runner.foreground.remove, command)
        done = await command.wait()
    if isinstance(done, str):
        text = command.output.rstrip("\n") or "(no output yet)"
        return ToolResult(f"{text}\n\n[{done}]", details={"summary": "runs in the background", "shown": command.output})
    summary = _summary(done, timeout)
    details: Json = {"summary": summary, "exit_code": done.exit_code}
    if done.full_output_path:
        details["full_output_path"] = str(done.full_output_path)
    text = done.output.rstrip("\n") or "(no output)"
    if done.exit_code != 0:
        return ToolResult(f"{text}\n\n[{summary}]", is_error=True, details=details)
    return ToolResult(text, details=details)


def _summary(done: CommandOutput, timeout: float | None) -> str:
    if done.timed_out and timeout:
        return f"timed out after {timeout:g} s"
    if not done.signal:
        return f"exit {done.exit_code}"
    try:
        return f"killed by {signal.Signals(done.signal).name}"
    except ValueError:
        return f"killed by signal {done.signal}"


async def _preview(args: Json, _workspace: Workspace) -> str:
    return str(args["command"])


TOOL = Tool(
    name="bash",
    description="Run a bash command in a new shell (cd does not last), with no input, and wait for its end. "
    "Returns the last 50 kB of output. Variables do not last either. Nothing can answer a prompt or use an editor. "
    "A server or watcher never ends: start it with bash_background or, without that, `command >log 2>&1 &`.",
    schema=_SCHEMA,
    run=_run,
    prepare=partial(conform, _SCHEMA),
    preview=_preview,
    preview_kind="command",
    tags=("sandboxed",),
    subject=subjects.of_command,
)
