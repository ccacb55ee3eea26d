"""Asks before costly tools once the session has spent its budget. `/budget 2.50` sets the budget.

A policy needs trust: add "budget_gate" to `trusted_extensions` in your settings.
"""

from pydantic import BaseModel, Field

from lull import CommandContext, Context, ExtensionAPI, ToolCallEvent


class Budget(BaseModel):
    """What the session may spend before costly tools ask first."""

    dollars: float = Field(default=1.0, ge=0)


def total_cost(ctx: Context) -> float:
    """What the session has spent. In a subagent, that includes the sessions above it."""
    cost = ctx.session.totals().cost
    if ctx.parent is not None:
        cost += total_cost(ctx.parent)
    return cost


def setup(pi: ExtensionAPI) -> None:
    """Register the budget, the policy that enforces it, and `/budget`."""
    state = pi.register_session_state("budget", Budget, project=lambda budget: {"limit": f"${budget.dollars:.2f}"})
    pi.register_ui({"id": "budget", "kind": "status", "state": "budget", "text": "budget {limit}"})
    for name in ("bash", "edit", "write"):
        pi.register_tool_metadata(name, tags=["costly"])

    def gate(event: ToolCallEvent, ctx: Context) -> None:
        tool = pi.tool(event.name)
        if tool is None or "costly" not in tool.tags:
            return
        spent = total_cost(ctx)
        budget = state.get().dollars
        if spent >= budget:
            event.require_approval("Go over the budget?", f"${spent:.2f} of ${budget:.2f} is spent.")

    pi.register_tool_policy(gate)

    @pi.register_command("budget", required_scopes=["approve"])
    async def budget(args: str, ctx: CommandContext) -> str:
        """Show or set this session's budget, in dollars"""
        if args:
            await state.set(Budget(dollars=float(args)))
        return f"The budget is ${state.get().dollars:.2f}."
