"""The `bash` tool."""

import signal

from lull_runtime.messages import Json
from lull_runtime.tools.types import ToolResult, ToolUse, Workspace

_LONGEST_TIMEOUT = 10**7


async def run(args: Json, use: ToolUse) -> ToolResult:
    timeout = min(args.get("timeout", 0), _LONGEST_TIMEOUT) or None
    done = await use.workspace.runner.run(
        args["command"], origin="model", call_id=use.call_id, timeout=timeout, on_output=use.progress
    )
    if done.timed_out:
        summary = f"timed out after {timeout:g} s"
    elif done.signal:
        summary = f"killed by {next((s.name for s in signal.Signals if s == done.signal), f'signal {done.signal}')}"
    else:
        summary = f"exit {done.exit_code}"
    text = done.output.rstrip("\n") or "(no output)"
    details: Json = {"summary": summary, "exit_code": done.exit_code}
    if done.full_output_path:
        details["full_output_path"] = str(done.full_output_path)
    failed = done.exit_code != 0
    return ToolResult(f"{text}\n\n[{summary}]" if failed else text, is_error=failed, details=details)


async def preview(args: Json, _workspace: Workspace) -> str:
    return str(args["command"])
