"""Plan mode: the agent looks but changes nothing, until the user approves its plan."""

from dataclasses import dataclass

from lull import CommandContext, CommandResult, Context, ContextEvent, ExtensionAPI, ToolCallEvent, ToolError

TOOL = "present_plan"
SCHEMA = {
    "type": "object",
    "properties": {"plan": {"type": "string", "description": "The steps, in Markdown"}},
    "required": ["plan"],
}
INSTRUCTION = (
    "Plan mode is on: you may read and search, but not change files or run commands. "
    f"Work out a concrete plan, then give it to the user with {TOOL} if you have that tool, else as your answer."
)
ACTIONS = {
    "Approve": "/plan approve",
    "Approve in a new session": "/plan approve fresh",
    "Revise": "/plan revise",
    "Reject": "/plan reject",
}


@dataclass
class Plan:
    active: bool = False
    plan: str = ""  # presented, and waiting for the user's answer


def setup(pi: ExtensionAPI) -> None:
    state = pi.register_session_state(
        "plan", Plan, project=lambda now: {"active": now.active, "waiting": bool(now.plan)}, patch_scope="approve"
    )
    pi.register_ui({"id": "mode", "kind": "badge", "text": "PLAN", "state": "plan", "when": "active"})
    actions = [{"label": label, "command": command} for label, command in ACTIONS.items()]
    card = {"id": "plan", "kind": "card", "title": "Plan", "text": "{plan}", "state": "plan", "when": "plan"}
    pi.register_ui(card | {"actions": actions})
    offered = instructing = False

    def instruct(event: ContextEvent, ctx: Context) -> None:
        if state.get().active:
            event.system.append(INSTRUCTION)

    async def present_plan(plan: str, ctx: Context) -> str:
        """Show the user your finished plan for approval. End your turn after calling it."""
        if not plan.strip():
            raise ToolError("The plan is empty.")
        if not state.get().active:
            raise ToolError("Plan mode has ended; go on without a plan.")
        await state.set(Plan(True, plan.strip()))
        if not ctx.has_ui:
            ctx.ui.notify(f"{plan.strip()}\n\nAnswer with /plan approve, /plan revise NOTES or /plan reject.")
        return "The user has the plan. End your turn now, without repeating it."

    def follow_state(event: object, ctx: Context) -> None:
        """Outside plan mode no request carries the tool, or waits for a handler."""
        nonlocal offered, instructing
        active = state.get().active
        if active and not instructing:
            pi.on("context", instruct)
            instructing = True
        if active and not offered:
            pi.register_tool(present_plan, schema=SCHEMA, risk="low", read_only=True, tags=["plan"])
        elif offered and not active:
            pi.unregister_tool(TOOL)
        offered = active

    pi.on("turn_start", follow_state)  # however it changed: a command, a client, another branch or another session

    @pi.register_tool_policy
    def only_look(event: ToolCallEvent, ctx: Context) -> None:
        if state.get().active and not ((tool := pi.tool(event.name)) and tool.read_only):
            event.block("plan mode is on, so only tools that read are allowed. Put this step in your plan.")

    async def arrive(carried: dict[str, object]) -> None:
        if isinstance(plan := carried.get("plan"), Plan) and plan.active:
            await state.set(plan)

    pi.events.on("handoff:leaving", lambda carried: carried.update(plan=state.get()))
    pi.events.on("handoff:arrived", arrive)

    words = [*(command.removeprefix("/plan ") for command in ACTIONS.values()), "show", "off"]

    @pi.register_command("plan", required_scopes=["write"], complete=lambda prefix: words)
    async def plan(args: str, ctx: CommandContext) -> str | CommandResult | None:
        """Let the agent look and plan, but change nothing until you approve: /plan [task]"""
        from .command import PlanCommand

        return await PlanCommand(pi, state, ctx).run(args)
