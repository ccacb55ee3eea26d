"""The `task` tool: hands work to child sessions, which run side by side."""

import asyncio

from lull import (
    CompactionStart,
    Context,
    ExtensionAPI,
    Notice,
    Notification,
    Retry,
    ToolError,
    ToolExecutionEnd,
    ToolExecutionStart,
    ToolResult,
)

AT_ONCE = 4
# A tool with one of these tags acts on the user's own session, or talks to the user.
WITHHELD = frozenset({"session", "plan", "runtime"})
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
    places = asyncio.Semaphore(AT_ONCE)

    # Read-only in itself, so that the calls of one step run together. Each call of a child is judged on its own.
    @pi.register_tool(schema=SCHEMA, read_only=True, risk="low", tags=["session"])
    async def task(ctx: Context, prompt: str) -> ToolResult:
        """Give a separate task to a subagent with your tools and a fresh context. Calls run in parallel."""
        if not prompt.strip():
            raise ToolError("the prompt is empty; describe the task")
        if places.locked():
            ctx.progress(f"Waiting: {AT_ONCE} subagents are at work.")
        async with places:
            return await _run(ctx, prompt, [tool.name for tool in pi.active_tools() if WITHHELD.isdisjoint(tool.tags)])


async def _run(ctx: Context, prompt: str, tools: list[str]) -> ToolResult:
    trail: list[str] = []

    def hear(event: Notice) -> None:
        if line := _progress(event):
            trail.append(line := " ".join(line[:160].split()))
            ctx.progress(line)

    async with ctx.child_session(instructions=INSTRUCTIONS, tools=tools) as child:
        child.listen(hear)
        result = await child.prompt(prompt)
        steps = child.session.totals().requests
    summary = f"{steps} step{'s' * (steps != 1)}"
    if result.outcome == "done" and result.text.strip():
        return ToolResult(result.text, details={"summary": summary})
    # It may have changed files before it stopped, and the parent must know.
    parts = [
        "The subagent gave no report."
        if result.outcome == "done"
        else f"The subagent did not finish: {result.error or result.outcome}",
        "\n".join(["Its latest actions:", *trail[-20:]]) if trail else "",
        f"Its last words:\n{result.text}" if result.text.strip() else "",
    ]
    return ToolResult("\n\n".join(filter(None, parts)), is_error=True, details={"summary": f"stopped after {summary}"})


def _progress(event: Notice) -> str | None:
    match event:
        case ToolExecutionStart(name=name, args=args):
            subject = args.get("command") or args.get("pattern") or args.get("path") or next(iter(args.values()), "")
            return f"{name} {subject}"
        case ToolExecutionEnd(name=name, result=result) if result.is_error:
            return f"{name} failed: {result.text.strip().rpartition(chr(10))[2]}"
        case Retry(error=error, attempt=attempt, max_attempts=most):
            return f"Retry {attempt} of {most}: {error}"
        case CompactionStart():
            return "Compacting its context"
        case Notification(text=text):
            return text
    return None
