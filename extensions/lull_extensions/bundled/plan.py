"""Plan mode: the agent looks but changes nothing, until the user approves its plan."""

import re
from dataclasses import dataclass

from lull import (
    AssistantMessage,
    CommandContext,
    CommandResult,
    Confinement,
    Context,
    ContextEvent,
    ExtensionAPI,
    IdleContext,
    Input,
    LullError,
    OnlyLooksQuery,
    PlanStatus,
    SandboxStatus,
    SessionState,
    ToolCallEvent,
    ToolError,
    ToolResult,
    TurnStart,
    UserMessage,
    one_line,
)

TOOL = "present_plan"
SCHEMA = {
    "type": "object",
    "properties": {"plan": {"type": "string", "description": "The steps, in Markdown"}},
    "required": ["plan"],
}
LIMITS = "Plan mode is on: you may read, search and run commands that change nothing."
INSTRUCTION = (
    f"{LIMITS} Work out a concrete plan, "
    f"then give it to the user with {TOOL} if you have that tool, else as your answer."
)
# A reply that is nothing but consent, such as "yes, go ahead" or "ok, do it please".
_YES = (
    r"y|yes|yeah|yep|yup|ok|okay|sure|fine|good|great|perfect|approved?|accept(?:ed)?|lgtm"
    r"|(?:(?:that|this|it|the plan) )?(?:looks|sounds) (?:good|great|fine)(?: to me)?"
    r"|(?:let's |and |now )?(?:go|go (?:ahead|on|for it)|proceed|continue|carry on|start|begin|implement|execute)"
    r"|(?:let's |and |now )?(?:do|ship|implement|execute|build|approve|with) (?:it|that|this|(?:the|that|this) plan)"
    r"|carry it out|make it so"
)
CONSENT = rf"(?:please )?(?:(?:{_YES})\b[\s,.;!-]*(?:(?:please|thanks|thank you)[\s,.!]*)?){{1,5}}"
BADGE = {"id": "mode", "kind": "badge", "text": "PLAN", "state": "plan", "when": "active"}
CARD = {
    "id": "plan",
    "kind": "card",
    "title": "Plan",
    "text": "{plan}",
    "state": "plan",
    "when": "plan",
    "opens": True,
    "actions": [
        {"label": "Approve", "command": "/plan approve"},
        {"label": "Approve in a new session", "command": "/plan approve fresh"},
        {"label": "Revise", "command": "/plan revise"},
        {"label": "Reject", "command": "/plan reject"},
    ],
}
_LONGEST_TITLE = 60
COMPLETIONS = ["approve", "approve fresh", "revise", "reject", "show", "off"]


@dataclass
class PlanState:
    """The state of plan mode, as it is stored in the session."""

    active: bool = False
    plan: str = ""  # presented, and waiting for the user's answer

    def for_listings(self) -> dict[str, bool]:
        """What a list of sessions shows of it."""
        return {"active": self.active, "waiting": bool(self.plan)}


def setup(pi: ExtensionAPI) -> None:
    """Register the state, the policy that blocks changes, and `/plan`."""
    state = pi.register_session_state("plan", PlanState, project=PlanState.for_listings, patch_scope="approve")
    pi.register_ui(BADGE)
    pi.register_ui(CARD)
    tool_is_registered = False
    handler_is_registered = False

    def add_instruction(event: ContextEvent, ctx: Context) -> None:
        if state.get().active:
            event.system.append(LIMITS if ctx.parent else INSTRUCTION)  # a subagent has a task of its own

    async def present_plan(plan: str, ctx: Context) -> ToolResult:
        """Show the user your finished plan for approval."""
        plan = plan.strip()
        if not plan:
            raise ToolError("The plan is empty.")
        if not state.get().active:
            raise ToolError("Plan mode has ended; go on without a plan.")
        await state.set(PlanState(active=True, plan=plan))
        if not ctx.has_ui:
            ctx.ui.notify(f"{plan}\n\nAnswer with /plan approve, /plan revise NOTES or /plan reject.")
        details = {"label": "Plan", "summary": "presented", "shown": ""}
        return ToolResult("The plan waits for an answer.", details=details, terminate=True)

    # Checked at each step, because a command, a client, another branch or another session can all change the state.
    @pi.on("turn_start")
    def follow_state(event: TurnStart, ctx: Context) -> None:
        """Register the tool and the instruction only when needed, so that other requests pay for neither."""
        nonlocal tool_is_registered, handler_is_registered
        active = state.get().active
        if active and not handler_is_registered:
            pi.on("context", add_instruction)
            handler_is_registered = True
        if active and not tool_is_registered:
            pi.register_tool(
                present_plan,
                schema=SCHEMA,
                risk="low",
                read_only=True,
                tags=["plan"],
                label="Plan",
                subject=lambda args: _title(args["plan"]),
            )
        elif tool_is_registered and not active:
            pi.unregister_tool(TOOL)
        tool_is_registered = active

    @pi.register_tool_policy
    async def prevent_changes(event: ToolCallEvent, ctx: Context) -> None:
        if not state.get().active:
            return
        tool = pi.tool(event.name)
        if tool and tool.read_only:
            return
        if tool and "sandboxed" in tool.tags:
            why = await _make_read_only(pi, event)
        else:
            why = "only tools that read are allowed"
        if why:
            advice = "Say in your report that it is needed." if ctx.parent else "Put this step in your plan."
            event.block(f"plan mode is on, so {why}. {advice}", shown=f"Plan mode is on, so {why}.")

    @pi.on("input")
    def take_consent(event: Input, ctx: Context) -> None:
        """Take a plain yes to the plan as its approval. A yes to anything else says that plan mode stays on."""
        if not state.get().active or not re.fullmatch(CONSENT, event.text.strip().lower()):
            return
        if state.get().plan and _ends_with_plan(ctx):
            pi.queue_command("/plan approve")
            event.handled()
        else:
            ctx.ui.notify("Plan mode stays on. /plan approve has the plan carried out, and /plan off ends it.")

    def report_status(status: PlanStatus) -> None:
        status["active"] = state.get().active

    pi.events.on("plan:status", report_status)

    def save_for_handoff(carried: dict[str, object]) -> None:
        carried["plan"] = state.get()

    async def restore_after_handoff(carried: dict[str, object]) -> None:
        plan = carried.get("plan")
        if isinstance(plan, PlanState) and plan.active:
            await state.set(plan)

    pi.events.on("handoff:leaving", save_for_handoff)
    pi.events.on("handoff:arrived", restore_after_handoff)

    @pi.register_command("plan", required_scopes=["write"], complete=lambda prefix: COMPLETIONS, argument_hint="[TASK]")
    async def plan(args: str, ctx: CommandContext) -> str | CommandResult | None:
        """Let the agent look and plan, but change nothing until you approve"""
        return await PlanCommand(pi, state, ctx).run(args)


def _title(plan: str) -> str:
    """The plan's first line, without the marks of a heading."""
    return one_line(plan.strip().partition("\n")[0].lstrip("# "), _LONGEST_TITLE)


async def _make_read_only(pi: ExtensionAPI, event: ToolCallEvent) -> str | None:
    """See to it that a command changes nothing. Returns why it must be refused, if that cannot be done."""
    sandbox = SandboxStatus()
    await pi.events.emit("sandbox:status", sandbox)
    if sandbox.working:
        event.confine(Confinement(read_only=True))
        return None
    query = OnlyLooksQuery(command=event.args.get("command", ""))
    await pi.events.emit("permissions:only-looks", query)
    if query.get("only_looks"):
        return None
    return "without a sandbox only commands that just look are allowed, such as git log, ls and rg"


def _ends_with_plan(ctx: Context) -> bool:
    """Whether the plan is the last thing that the agent said. After anything else, a yes may answer that."""
    for entry in reversed(ctx.session.branch()):
        if isinstance(entry.message, AssistantMessage):
            return ctx.run is None and any(call.name == TOOL for call in entry.message.calls)
    return False


class PlanCommand:
    """One use of `/plan`: it turns the mode on or off, or takes the user's answer to a plan."""

    def __init__(self, pi: ExtensionAPI, state: SessionState[PlanState], ctx: CommandContext) -> None:
        self._pi = pi
        self._state = state
        self._ctx = ctx

    async def run(self, args: str) -> str | CommandResult | None:
        """Carry out the subcommand that `args` names. Any other text is a task to plan."""
        is_presented = bool(self._state.get().plan)
        match args.lower().split():
            case ["approve"]:
                return await self._approve(in_new_session=False)
            case ["approve", "fresh"]:
                return await self._approve(in_new_session=True)
            case ["revise", *notes] if is_presented or not notes:
                return await self._revise(args[len("revise") :].strip())
            case ["reject"]:
                return await self._reject()
            case ["show"]:
                return CommandResult(self._require_plan(), kind="markdown")
            case ["off"]:
                return await self._turn_off()
            case ["approve" | "reject" as word, *_] if is_presented:
                raise LullError(f"/plan {word} takes no notes; to ask for changes, use /plan revise NOTES")
            case _:
                return await self._turn_on(args)

    async def _turn_on(self, task: str) -> str | None:
        if task or not self._state.get().active:
            await self._state.set(PlanState(active=True))
        if not task:
            return "Plan mode is on: the agent can look, but not change anything. /plan off ends it."
        await self._pi.send_user_message(task, literal=True)
        return None

    async def _turn_off(self) -> str:
        self._ctx.require_scope("approve", "leaving plan mode")
        if not self._state.get().active:
            return "Plan mode is off already."
        await self._state.set(PlanState())
        return "Plan mode is off."

    async def _approve(self, *, in_new_session: bool) -> CommandResult:
        self._ctx.require_scope("approve", "approving a plan")
        plan = self._require_plan()

        async def approve(ctx: IdleContext) -> None:
            if self._require_plan() != plan:
                raise LullError("the plan changed before your approval took effect; read it and approve again")
            if in_new_session:
                await self._move_to_new_session(ctx)
                self._pi.set_session_name(_title(plan))  # lists would otherwise show the same first prompt for each
            else:
                await self._state.set(PlanState())
            # The plan is repeated, because a new session lacks it and a compaction may have cut it short.
            await self._pi.send_user_message(f"The plan is approved and plan mode is off. Carry it out:\n\n{plan}")

        await self._ctx.when_idle(approve)
        return CommandResult()

    async def _move_to_new_session(self, ctx: IdleContext) -> None:
        """End plan mode and start a new session. If none starts, the plan goes on waiting in this one."""
        before = self._state.get()
        await self._state.set(PlanState())
        moved = False
        try:
            moved = await ctx.new_session()
        finally:
            if not moved:
                await self._state.set(before)
        if not moved:
            raise LullError("an extension stopped the new session; /plan approve goes on in this one")

    async def _revise(self, notes: str) -> str | None:
        plan = self._require_plan()
        if not notes:
            if not self._ctx.has_ui:
                raise LullError("say what should change: /plan revise NOTES")
            if self._ctx.ui.has_terminal:  # the question takes the place of the plan's dialog
                self._ctx.ui.notify(plan, kind="markdown")
            answer = await self._ctx.ui.input("What should change in the plan?")
            notes = (answer or "").strip()
        if not notes:
            return "The plan stays as it is."
        await self._state.set(PlanState(active=True))
        await self._pi.send_user_message(f"Revise the plan: {notes}")
        return None

    async def _reject(self) -> str:
        self._require_plan()
        await self._state.set(PlanState(active=True))
        await self._pi.send_message("The user rejected that plan.", display=False)
        return "The plan is rejected. Plan mode stays on; /plan off ends it."

    def _require_plan(self) -> str:
        """Return the plan that waits for an answer. Raises `LullError` if there is none."""
        state = self._state.get()
        if state.plan:
            return state.plan
        if not state.active:
            raise LullError("there is no plan; ask for one with /plan TASK")
        plan = self._plan_in_last_answer()
        if plan is None:
            raise LullError("no plan is waiting; ask the agent for one, or leave plan mode with /plan off")
        return plan

    def _plan_in_last_answer(self) -> str | None:
        """A model that never calls the tool gives its plan as its last answer."""
        for entry in reversed(self._ctx.session.branch()):
            if self._state.changed_in(entry):
                return None  # every answer is older than plan mode, or than the user's last verdict
            message = entry.message
            if message is None:
                continue
            if not isinstance(message, AssistantMessage) or message.stop_reason != "stop":
                return None
            if self._follows_presented_plan(entry.id):
                return None
            return message.text.strip() or None
        return None

    def _follows_presented_plan(self, entry_id: str) -> bool:
        """Whether the answer is only the closing words after a call of the tool, and so no reply to a prompt."""
        for entry in reversed(self._ctx.session.branch(entry_id)):
            message = entry.message
            if isinstance(message, UserMessage):
                return False
            if isinstance(message, AssistantMessage) and any(call.name == TOOL for call in message.calls):
                return True
        return True
