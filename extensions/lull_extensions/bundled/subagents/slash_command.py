"""`/agents`: lists the subagents, and shows, steers or stops one."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from lull import (
    AnyMessage,
    AssistantMessage,
    CommandContext,
    ExtensionAPI,
    LullError,
    ToolResultMessage,
    UserMessage,
    clean_text,
    one_line,
    suggest,
)

from .reports import call_text
from .subagent import Subagent
from .team import Team

_ROW_CHARS = 72  # so that a row fits 80 columns


class ShownText(NamedTuple):
    """A piece of a subagent's conversation. `style` is "diff", or one of Rich's."""

    text: str
    style: str = ""


async def run_command(team: Team, args: str, ctx: CommandContext) -> str | None:
    """Carry out `/agents`, and return the text to show."""
    if not args.strip():
        return _listing(team)
    name, *rest = args.split(maxsplit=1)
    subagent = team.subagents.get(name)
    if subagent is None:
        raise LullError(f'there is no subagent "{name}"{suggest(name, team.subagents) or "; /agents lists them"}')

    async def tell(text: str) -> str:
        ctx.require_scope("write", "steering a subagent")
        if subagent.is_working:
            await subagent.steer(text)
            return f"{name} will read it before its next step."
        await team.start_in_background(subagent, text)
        return f"{name} is at work on it."

    def stop() -> str:
        ctx.require_scope("write", "stopping a subagent")
        if not subagent.is_working:
            return f"{name} has ended already."
        subagent.stop()
        return f"Stopped {name}."

    if rest:
        return stop() if rest[0].strip() == "stop" else await tell(rest[0])
    ctx.require_scope("read", "opening a subagent")
    messages = subagent.messages()
    if not ctx.ui.has_terminal:
        return "\n".join([heading(subagent), *(block.text for block in blocks(team.pi, messages))])

    from .screen import SubagentScreen

    await ctx.ui.custom(SubagentScreen(subagent, lambda shown: blocks(team.pi, shown), heading, ctx.ui, tell, stop))
    return None


def heading(subagent: Subagent) -> str:
    """A subagent in one line."""
    state = "stopped" if subagent.was_stopped else "ended"
    if subagent.is_working:
        state = "working"
    return one_line(f"{subagent.record.id} · {state} · {subagent.record.title}", 120)


def blocks(pi: ExtensionAPI, messages: Iterable[AnyMessage]) -> Iterator[ShownText]:
    """The prompts, answers, calls and diffs of a conversation."""
    for message in messages:
        if isinstance(message, UserMessage):
            yield ShownText(f"❯ {clean_text(message.text)}", "bold")
        elif isinstance(message, AssistantMessage):
            if message.text.strip() or message.error:
                yield ShownText(clean_text(message.error or message.text))
            for call in message.calls:
                yield ShownText(one_line(f"● {call_text(pi, call.name, call.arguments)}", 200))
        elif isinstance(message, ToolResultMessage):
            if isinstance(message.details, dict) and message.details.get("diff"):
                yield ShownText(str(message.details["diff"]), "diff")
            else:
                last_line = message.text.strip().split("\n")[-1]
                yield ShownText(f"  {one_line(last_line, 200)}", "red" if message.is_error else "dim")


def _listing(team: Team) -> str:
    lines = ["This session has had no subagent."]
    if team.subagents:
        rows = [f"  {one_line(heading(subagent), _ROW_CHARS)}" for subagent in team.subagents.values()]
        lines = ["In this session:", *rows, "/agents ID opens one; add a text to steer it, or stop to stop it."]
    lines += ["", "Named agents:"]
    lines += [f"  {agent.name}: {one_line(agent.description, 100)}" for agent in team.agents.by_name.values()]
    return "\n".join([*lines, *team.agents.problems])
