"""`/plan`: turns the mode on and off, and takes the user's answer to a plan."""

from lull import (
    AssistantMessage,
    CommandContext,
    CommandResult,
    ExtensionAPI,
    IdleContext,
    LullError,
    SessionState,
    UserMessage,
)

from . import TOOL, Plan


class PlanCommand:
    def __init__(self, pi: ExtensionAPI, state: SessionState[Plan], ctx: CommandContext) -> None:
        self._pi, self._state, self._ctx = pi, state, ctx

    async def run(self, args: str) -> str | CommandResult | None:
        match args.lower().split():
            case ["approve"]:
                return await self._approve(fresh=False)
            case ["approve", "fresh"]:
                return await self._approve(fresh=True)
            case ["revise", *notes] if not notes or self._state.get().plan:
                return await self._revise(args[len("revise") :].strip())
            case ["reject"]:
                return await self._reject()
            case ["show"]:
                return self._waiting()
            case ["off"]:
                return await self._leave()
            case ["approve" | "reject" as word, *_] if self._state.get().plan:
                raise LullError(f"/plan {word} takes no notes; to ask for changes, use /plan revise NOTES")
            case _:
                return await self._enter(args)

    async def _enter(self, task: str) -> str | None:
        if task or not self._state.get().active:
            await self._state.set(Plan(active=True))
        if not task:
            return "Plan mode is on: the agent can look, but not change anything. /plan off ends it."
        await self._pi.send_user_message(task, literal=True)
        return None

    async def _leave(self) -> str:
        self._ctx.require_scope("approve", "leaving plan mode")
        if not self._state.get().active:
            return "Plan mode is off already."
        await self._state.set(Plan())
        return "Plan mode is off."

    async def _approve(self, *, fresh: bool) -> str | CommandResult:
        self._ctx.require_scope("approve", "approving a plan")
        plan = self._waiting()

        async def approve(ctx: IdleContext) -> None:
            if self._waiting() != plan:
                raise LullError("the plan changed before your approval took effect; read it and approve again")
            before = self._state.get()
            await self._state.set(Plan())
            moved = False
            try:
                moved = fresh and await ctx.new_session()
            finally:
                if fresh and not moved:
                    await self._state.set(before)
            if fresh and not moved:
                raise LullError("an extension stopped the new session; /plan approve goes on in this one")
            # With the plan itself, which a new session lacks and a compaction may have cut short.
            await self._pi.send_user_message(f"The plan is approved and plan mode is off. Carry it out:\n\n{plan}")

        await self._ctx.when_idle(approve)
        return CommandResult()

    async def _revise(self, notes: str) -> str | None:
        self._waiting()
        if not notes and not self._ctx.has_ui:
            raise LullError("say what should change: /plan revise NOTES")
        notes = notes or (await self._ctx.ui.input("What should change in the plan?") or "").strip()
        if not notes:
            return "The plan stays as it is."
        await self._state.set(Plan(active=True))
        await self._pi.send_user_message(f"Revise the plan: {notes}")
        return None

    async def _reject(self) -> str:
        self._waiting()
        await self._state.set(Plan(active=True))
        await self._pi.send_message("The user rejected that plan.", display=False)
        return "The plan is rejected. Plan mode stays on; /plan off ends it."

    def _waiting(self) -> str:
        """The plan that was presented. A model that never calls the tool gives its plan as its last answer."""
        now = self._state.get()
        if now.plan:
            return now.plan
        if not now.active:
            raise LullError("there is no plan; ask for one with /plan TASK")
        for entry in reversed(self._ctx.session.branch()):
            message = entry.message
            if isinstance(message, AssistantMessage) and message.stop_reason == "stop" and message.text.strip():
                if self._is_answer_to_a_prompt(entry.id):
                    return message.text.strip()
                break
            if message or entry.data.get("customType") == "lull.state":
                break
        raise LullError("no plan is waiting; ask the agent for one, or leave plan mode with /plan off")

    def _is_answer_to_a_prompt(self, entry_id: str) -> bool:
        """Not the closing words after a plan that was presented."""
        for entry in reversed(self._ctx.session.branch(entry_id)):
            if isinstance(entry.message, UserMessage):
                return True
            if isinstance(entry.message, AssistantMessage) and any(c.name == TOOL for c in entry.message.calls):
                return False
        return False
