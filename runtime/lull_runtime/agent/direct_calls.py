"""Runs a tool that an extension calls, through the gates and filters that a model's call passes."""

from collections.abc import Callable
from dataclasses import replace

from lull_runtime.agent.bus import Bus, HookError
from lull_runtime.agent.tool_calls import confinement_of, filter_result
from lull_runtime.errors import LullError
from lull_runtime.events import ToolCallEvent
from lull_runtime.messages import Json
from lull_runtime.system import confinement
from lull_runtime.system.ids import short_id
from lull_runtime.tools.types import Tool, ToolResult, ToolUse, Workspace


async def call_directly(
    bus: Bus, tool: Tool, args: Json, workspace: Workspace, progress: Callable[[str], None]
) -> ToolResult:
    """Judge the call, run it and filter its result. A refusal or a failure is an error result."""
    use = ToolUse(f"call_{short_id()}", workspace, progress, is_the_models=False)
    try:
        args = tool.prepare(args)
        gate = await bus.emit(ToolCallEvent(use.call_id, tool.name, args))
    except HookError as error:
        result = ToolResult(f"The call was not run, because {error}", is_error=True)
    except LullError as error:
        result = ToolResult(str(error), is_error=True)
    else:
        args = gate.args
        if gate._blocks:
            result = ToolResult(f"The call was not run: {' '.join(gate._blocks)}", is_error=True)
        else:
            token = confinement.CURRENT.set(confinement_of(gate))
            try:
                result = await run_tool(tool, args, replace(use, file_filters=tuple(gate._file_filters)))
            finally:
                confinement.CURRENT.reset(token)
    return await filter_result(bus, use.call_id, tool.name, args, result)


async def run_tool(tool: Tool, args: Json, use: ToolUse) -> ToolResult:
    """Run a call that has been judged. The tool's failure is an error result."""
    try:
        return await tool.run(tool.prepare(args), use)
    except (LullError, OSError) as error:
        return ToolResult(str(error), is_error=True)
