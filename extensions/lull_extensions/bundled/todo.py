"""A to-do list that the agent keeps: stored in the session, and shown above the editor while work is open."""

from dataclasses import dataclass, field
from typing import Any, Literal

from lull import (
    CommandContext,
    Context,
    Event,
    ExtensionAPI,
    LullError,
    SessionCompact,
    ToolError,
    ToolResult,
    one_line,
)

MARKS = {"pending": "○", "in_progress": "●", "done": "✓"}
MAX_ITEMS = 100
MAX_ITEM_CHARACTERS = 500
ITEMS_IN_WIDGET = 5
ITEM_SCHEMA = {
    "type": "object",
    "properties": {"text": {"type": "string"}, "status": {"type": "string", "enum": list(MARKS)}},
    "required": ["text", "status"],
}
SCHEMA = {"type": "object", "properties": {"items": {"type": "array", "items": ITEM_SCHEMA}}, "required": ["items"]}


@dataclass
class Todo:
    """One item of the list."""

    text: str
    status: Literal["pending", "in_progress", "done"] = "pending"


@dataclass
class TodoList:
    """The whole list, as it is stored in the session."""

    items: list[Todo] = field(default_factory=list)

    def counts(self) -> dict[str, int]:
        """How many items are done, and how many there are."""
        done = [item for item in self.items if item.status == "done"]
        return {"done": len(done), "total": len(self.items)}

    def summary(self) -> str:
        """The counts in words, such as "2 of 5 done"."""
        return "{done} of {total} done".format_map(self.counts())

    def is_open(self) -> bool:
        """Whether any item is not done."""
        return any(item.status != "done" for item in self.items)

    def lines(self, limit: int = MAX_ITEMS) -> list[str]:
        """A heading and up to `limit` items. A longer list is shown from just before the current item."""
        last_possible_start = len(self.items) - limit
        start = max(0, min(self._current_index() - 1, last_possible_start))
        shown = self.items[start : start + limit]
        heading = f"To do · {self.summary()}"
        if len(shown) < len(self.items):
            heading += " · /todo shows all"
        return [heading, *(f"{MARKS[item.status]} {item.text}" for item in shown)]

    def _current_index(self) -> int:
        statuses = [item.status for item in self.items]
        if "in_progress" in statuses:
            return statuses.index("in_progress")
        if "pending" in statuses:
            return statuses.index("pending")
        return 0


def setup(pi: ExtensionAPI) -> None:
    """Register the list, its widget, the `todo` tool and `/todo`."""
    state = pi.register_session_state("list", TodoList, project=TodoList.counts, patch_scope="write")

    def update_widget(ctx: Context) -> None:
        todos = state.get()
        lines = todos.lines(ITEMS_IN_WIDGET) if todos.is_open() else None
        ctx.ui.set_widget("list", lines)

    def on_possible_change(event: Event, ctx: Context) -> None:
        update_widget(ctx)

    pi.on("session_start", on_possible_change)
    pi.on("session_tree", on_possible_change)
    pi.on("agent_start", on_possible_change)  # a client may have patched the list between runs

    async def cancel_reminders() -> None:
        for reminder in pi.pending_messages():
            await pi.cancel_message(reminder.id)

    @pi.register_tool(schema=SCHEMA, read_only=True, risk="low", tags=["session"], label="To do", subject=_current_item)
    async def todo(ctx: Context, items: list[dict[str, Any]]) -> ToolResult:
        """Replace your to-do list, which the user sees. Use it for long work with several parts; keep it current."""
        todos = _checked_list(items)
        await state.set(todos)
        update_widget(ctx)
        summary = todos.summary() if items else "cleared"
        return ToolResult("Saved.", details={"summary": summary, "shown": ""})

    async def remind_model() -> None:
        todos = state.get()
        if todos.is_open():
            await cancel_reminders()
            listed = "".join(f"\n- [{item.status}] {item.text}" for item in todos.items)
            await pi.send_message(f"Your to-do list:{listed}", deliver_as="steer", display=False)

    @pi.on("session_compact")
    async def remind_after_compaction(event: SessionCompact, ctx: Context) -> None:
        await remind_model()  # the call that held the list may be among what was summarised

    def save_for_handoff(carried: dict[str, object]) -> None:
        carried["todo"] = state.get()

    async def restore_after_handoff(carried: dict[str, object]) -> None:
        todos = carried.get("todo")
        if isinstance(todos, TodoList) and todos.is_open():
            await state.set(todos)
            update_widget(pi.context)
            await remind_model()

    pi.events.on("handoff:leaving", save_for_handoff)
    pi.events.on("handoff:arrived", restore_after_handoff)

    @pi.register_command("todo", description="Show or clear the agent's to-do list", complete=lambda prefix: ["clear"])
    async def command(args: str, ctx: CommandContext) -> str:
        if args.strip() == "clear":
            await state.set(TodoList())
            update_widget(ctx)
            await cancel_reminders()
        elif args.strip():
            raise LullError("use /todo or /todo clear")
        todos = state.get()
        if not todos.items:
            return "The to-do list is empty."
        return "\n".join(todos.lines())


def _current_item(args: dict[str, Any]) -> str:
    """The subject of a call: the item that is in progress, if there is one."""
    for item in args.get("items", []):
        if item["status"] == "in_progress":
            return one_line(item["text"])
    return ""


def _checked_list(items: list[dict[str, Any]]) -> TodoList:
    """Build the list from the tool's arguments. Raises `ToolError` past a limit."""
    limits = f"the list takes up to {MAX_ITEMS} items, each of 1 to {MAX_ITEM_CHARACTERS} characters"
    if len(items) > MAX_ITEMS:
        raise ToolError(limits)
    todos = TodoList()
    for item in items:
        text = one_line(item["text"])
        if not text or len(text) > MAX_ITEM_CHARACTERS:
            raise ToolError(limits)
        todos.items.append(Todo(text, item["status"]))
    return todos
