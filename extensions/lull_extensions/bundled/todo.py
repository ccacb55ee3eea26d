"""A to-do list that the agent keeps: stored in the session, and shown above the editor while work is open."""

from dataclasses import dataclass, field
from typing import Literal

from lull import CommandContext, Context, ExtensionAPI, LullError, ToolError, ToolResult

MARKS = {"pending": "○", "in_progress": "●", "done": "✓"}
MOST_ITEMS, LONGEST_ITEM, MOST_SHOWN = 100, 500, 5
ITEM = {
    "type": "object",
    "properties": {"text": {"type": "string"}, "status": {"type": "string", "enum": list(MARKS)}},
    "required": ["text", "status"],
}
SCHEMA = {"type": "object", "properties": {"items": {"type": "array", "items": ITEM}}, "required": ["items"]}


@dataclass
class Item:
    text: str
    status: Literal["pending", "in_progress", "done"] = "pending"


@dataclass
class Todos:
    items: list[Item] = field(default_factory=list)

    def counts(self) -> dict[str, int]:
        return {"done": sum(item.status == "done" for item in self.items), "total": len(self.items)}

    def summary(self) -> str:
        return "{done} of {total} done".format_map(self.counts())

    def is_open(self) -> bool:
        return any(item.status != "done" for item in self.items)

    def lines(self, most: int = MOST_ITEMS) -> list[str]:
        """A list longer than `most` is shown from just before the item in hand."""
        statuses = [item.status for item in self.items]
        current = next((statuses.index(status) for status in ("in_progress", "pending") if status in statuses), 0)
        first = max(0, min(current - 1, len(statuses) - most))
        shown = self.items[first : first + most]
        heading = f"To do · {self.summary()}" + (" · /todo shows all" if len(shown) < len(statuses) else "")
        return [heading, *(f"{MARKS[item.status]} {item.text}" for item in shown)]


def setup(pi: ExtensionAPI) -> None:
    state = pi.register_session_state("list", Todos, project=Todos.counts, patch_scope="write")

    def show(_: object, ctx: Context) -> None:
        todos = state.get()
        ctx.ui.set_widget("list", todos.lines(MOST_SHOWN) if todos.is_open() else None)

    for name in ("session_start", "session_tree", "agent_start"):  # a client may have patched it between runs
        pi.on(name, show)

    @pi.register_tool(schema=SCHEMA, read_only=True, risk="low", tags=["session"])
    async def todo(ctx: Context, items: list[dict[str, str]]) -> ToolResult:
        """Replace your to-do list, which the user sees. Use it for work of several steps, and keep it current."""
        todos = Todos([Item(" ".join(item["text"].split()), item["status"]) for item in items])  # type: ignore[arg-type]
        if len(items) > MOST_ITEMS or not all(0 < len(item.text) <= LONGEST_ITEM for item in todos.items):
            raise ToolError(f"the list takes up to {MOST_ITEMS} items, each of 1 to {LONGEST_ITEM} characters")
        await state.set(todos)
        show(None, ctx)
        return ToolResult("Saved.", details={"summary": todos.summary() if items else "cleared"})

    @pi.on("session_compact")
    async def remind(_: object, ctx: Context) -> None:
        # The call that held the list may be among what was summarised.
        if (todos := state.get()).is_open():
            for earlier in pi.pending_messages():
                await pi.cancel_message(earlier.id)
            listed = "".join(f"\n- [{item.status}] {item.text}" for item in todos.items)
            await pi.send_message(f"Your to-do list:{listed}", deliver_as="steer", display=False)

    @pi.register_command("todo", description="Show or clear the agent's to-do list", complete=lambda _: ["clear"])
    async def command(args: str, ctx: CommandContext) -> str:
        if args.strip() == "clear":
            await state.set(Todos())
            show(None, ctx)
            for reminder in pi.pending_messages():
                await pi.cancel_message(reminder.id)
        elif args.strip():
            raise LullError("use /todo or /todo clear")
        todos = state.get()
        return "\n".join(todos.lines()) if todos.items else "The to-do list is empty."
