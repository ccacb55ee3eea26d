"""The `task` tool: hands work to child sessions, which run side by side."""

import asyncio

from lull import (
    ChildSession,
    CompactionStart,
    Context,
    ExtensionAPI,
    Notice,
    Notification,
    Retry,
    RunResult,
    ToolError,
    ToolExecutionEnd,
    ToolExecutionStart,
    ToolResult,
    counted,
    one_line,
)

MAX_RUNNING = 4
MAX_ACTIONS_REPORTED = 20
# A tool with one of these tags acts on the user's own session, or talks to the user.
WITHHELD_TAGS = frozenset({"session", "plan", "runtime"})
INSTRUCTIONS = (
    "You are a subagent, and cannot ask questions. Do the task, then end with a report that stands alone: "
    "it is all that the agent who sent you will see. Other agents may be working in the same files."
)
SCHEMA = {
    "type": "object",
    "properties": {"prompt": {"type": "string", "description": "The whole task; it sees nothing else"}},
    "required": ["prompt"],
}


def setup(pi: ExtensionAPI) -> None:
    """Register the tool."""
    slots = asyncio.Semaphore(MAX_RUNNING)

    # Read-only in itself, so that the calls of one step run together. Each call of a child is judged on its own.
    @pi.register_tool(schema=SCHEMA, read_only=True, risk="low", tags=["session"])
    async def task(ctx: Context, prompt: str) -> ToolResult:
        """Give a separate task to a subagent with your tools and a fresh context. Calls run in parallel."""
        if not prompt.strip():
            raise ToolError("the prompt is empty; describe the task")
        if slots.locked():
            ctx.progress(f"Waiting: {MAX_RUNNING} subagents are at work.")
        async with slots:
            return await _run_subagent(pi, ctx, prompt)


async def _run_subagent(pi: ExtensionAPI, ctx: Context, prompt: str) -> ToolResult:
    """Run the prompt in a child session, show what the child does as progress, and return its report."""
    tools = [tool.name for tool in pi.active_tools() if WITHHELD_TAGS.isdisjoint(tool.tags)]
    actions: list[str] = []

    def show_progress(event: Notice) -> None:
        description = _describe(pi, event)
        if description:
            line = one_line(description, 160)
            actions.append(line)
            ctx.progress(line)

    async with ctx.child_session(instructions=INSTRUCTIONS, tools=tools, name=one_line(prompt, 60)) as child:
        child.listen(show_progress)
        result = await _work_until_done(pi, child, prompt)
        steps = counted(child.session.totals().requests, "step")
    if result.outcome == "done" and result.text.strip():
        return ToolResult(result.text, details={"summary": steps})
    return ToolResult(_failure_report(result, actions), is_error=True, details={"summary": f"stopped after {steps}"})


async def _work_until_done(pi: ExtensionAPI, child: ChildSession, prompt: str) -> RunResult:
    """A handler of the channel `subagent:stop` sends the subagent back to work by adding to `continue_with`."""
    times_continued = 0
    while True:
        result = await child.prompt(prompt)
        if result.outcome != "done":
            return result
        continue_with: list[str] = []
        stop = {"session_id": child.session.id, "agent_type": "general-purpose", "report": result.text}
        await pi.events.emit(
            "subagent:stop", {**stop, "times_continued": times_continued, "continue_with": continue_with}
        )
        if not continue_with:
            return result
        prompt = "\n\n".join(continue_with)
        times_continued += 1


def _failure_report(result: RunResult, actions: list[str]) -> str:
    """Say why the subagent stopped and what it did last, because it may have changed files by then."""
    if result.outcome == "done":
        parts = ["The subagent gave no report."]
    else:
        parts = [f"The subagent did not finish: {result.error or result.outcome}"]
    if actions:
        parts.append("\n".join(["Its latest actions:", *actions[-MAX_ACTIONS_REPORTED:]]))
    if result.text.strip():
        parts.append(f"Its last words:\n{result.text}")
    return "\n\n".join(parts)


def _describe(pi: ExtensionAPI, event: Notice) -> str | None:
    """Put a child's event into words for the user. Returns `None` for one that is not worth showing."""
    match event:
        case ToolExecutionStart(name=name, args=args):
            tool = pi.tool(name)
            if tool is None:
                return name
            return f"{name} {tool.subject(args)}"
        case ToolExecutionEnd(name=name, result=result) if result.is_error:
            last_line = result.text.strip().split("\n")[-1]
            return f"{name} failed: {last_line}"
        case Retry(error=error, attempt=attempt, max_attempts=max_attempts):
            return f"Retry {attempt} of {max_attempts}: {error}"
        case CompactionStart():
            return "Compacting its context"
        case Notification(text=text):
            return text
    return None
