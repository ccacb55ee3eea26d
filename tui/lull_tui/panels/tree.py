"""Draws a session's branches, with search, labels and a preview."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, overload

from lull_runtime.messages import AssistantMessage, CustomMessage, ShellMessage, SummaryMessage, ToolResultMessage
from lull_runtime.storage.entries import Entry
from lull_runtime.system.plain_json import strings
from lull_tui.panels.picker import Picker
from lull_tui.widgets.rows import Row, one_line, rule, wrapped

FILTERS = ("conversation", "no tools", "prompts", "labelled", "all")
_FILTER_OF = {"tree_no_tools": "no tools", "tree_prompts": "prompts", "tree_labelled": "labelled", "tree_all": "all"}
_DEEPEST = 24  # cells of branch lines; deeper ones show only their end


def _role(entry: Entry) -> str:
    """Read from the stored line, so that opening a long session's tree decodes only the visible messages."""
    message: Any = entry.data.get("message")
    if not isinstance(message, dict):
        return "note" if entry.type in ("compaction", "branch_summary", "custom_message") else ""
    role, content = str(message.get("role")), message.get("content")
    if role == "assistant" and isinstance(content, list):
        kinds = {block.get("type") for block in content if isinstance(block, dict)}
        return "calls" if "toolCall" in kinds and "text" not in kinds else role
    return role


_SHOWN: dict[str, Callable[[str], bool]] = {
    "conversation": lambda role: role not in ("", "calls"),
    "no tools": lambda role: role not in ("", "calls", "toolResult"),
    "prompts": lambda role: role == "user",
    "labelled": lambda role: False,
    "all": lambda role: True,
}


class _Texts(Sequence[str]):
    def __init__(self, count: int, text: Callable[[int], str]) -> None:
        self._count, self._text = count, text

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[str]: ...
    def __getitem__(self, index: int | slice) -> str | Sequence[str]:
        chosen = range(self._count)[index]
        return self._text(chosen) if isinstance(chosen, int) else [self._text(one) for one in chosen]


def outline(parents: Sequence[int | None]) -> list[tuple[int, str]]:
    """Each node in reading order with the lines that lead to it. Only a branching indents."""
    first: dict[int | None, int] = {}
    children: dict[int | None, list[int]] = {}  # only at branchings: a list for every node would burden the collector
    for node, parent in enumerate(parents):
        if first.setdefault(parent, node) != node:
            children.setdefault(parent, [first[parent]]).append(node)
    rows: list[tuple[int, str]] = []
    stack: list[tuple[int | None, str, str]] = [(None, "", "")]
    while stack:
        at, lead, under = stack.pop()
        if at is not None:
            rows.append((at, lead))
        if below := children.get(at):
            under = under if len(under) < _DEEPEST else "…" + under[4:]
            stack.append((below[-1], under + "└─ ", under + "   "))
            stack += ((child, under + "├─ ", under + "│  ") for child in reversed(below[:-1]))
        elif at in first:
            stack.append((first[at], under, under))
    return rows


class TreeLayout(NamedTuple):
    view: str
    rows: list[tuple[Entry, str]]  # each with the lines that lead to it
    place: dict[str | None, int | None]  # for each entry, its row or that of its closest ancestor that has one
    by_id: dict[str, Entry]


def lay_out_tree(entries: Iterable[Entry], labels: Mapping[str, str], view: str) -> TreeLayout:
    shown, parents, wanted = list[Entry](), list[int | None](), _SHOWN[view]
    nearest: dict[str | None, int | None] = {}
    by_id = {entry.id: entry for entry in entries}
    for entry in by_id.values():
        # pi goes on from a file's last line, which can be a record of Lull's own that is not among the entries.
        parent = (
            entry.parent_id if entry.parent_id is None or entry.parent_id in nearest else next(reversed(nearest), None)
        )
        nearest[entry.id] = nearest.get(parent)
        if (wanted(_role(entry)) or entry.id in labels) and entry.type not in ("label", "session_info"):
            parents.append(nearest[entry.id])
            nearest[entry.id] = len(shown)
            shown.append(entry)
    order = outline(parents)
    row_of: dict[int | None, int] = {node: row for row, (node, _) in enumerate(order)}
    rows = [(shown[node], lead) for node, lead in order]
    return TreeLayout(view, rows, {key: row_of.get(node) for key, node in nearest.items()}, by_id)


class TreePicker(Picker):
    def __init__(
        self,
        branch: Container[str],
        labels: Mapping[str, str],
        *,
        leaf: str | None,
        drawing: TreeLayout,
        selected: str | None = None,
    ) -> None:
        actions = {
            "confirm": "to go there",
            "tree_label": "to label",
            "tree_filter": "to filter",
        }
        super().__init__("", [], group="In /tree", actions=actions, ranked=False)
        self._branch, self._leaf = branch, leaf
        self._labels = labels
        self._use(drawing, selected or self._leaf)

    def entry(self, index: int) -> Entry:
        return self._nodes[index][0]

    def act(self, action: str) -> None:
        selected = self.entry(self.current).id if self.found else self._leaf
        if action == "tree_filter":
            self._show_view(FILTERS[(FILTERS.index(self.view) + 1) % len(FILTERS)], selected)
        elif action in _FILTER_OF:
            self._show_view(FILTERS[0] if self.view == _FILTER_OF[action] else _FILTER_OF[action], selected)
        elif action in ("tree_previous_branch", "tree_next_branch"):
            at, found = self.listing.at, self.found
            onward = range(at + 1, len(found)) if action == "tree_next_branch" else range(at - 1, -1, -1)
            starts = (row for row in onward if self._nodes[found[row]][1].endswith("─ "))
            self.listing.at = next(starts, onward[-1] if onward else at)
        elif self.found:
            super().act(action)

    def row(self, index: int, width: int) -> Row:
        entry, lead = self._nodes[index]
        who, text = self.describe(entry)
        on_branch, label = entry.id in self._branch, self._labels.get(entry.id)
        mark = "◆ " if index == self._here else "• " if on_branch else "  "
        return [
            ("" if self.query else lead, "muted"),
            (mark, "accent"),
            (f"[{one_line(label, 30)}] " if label else "", "warning"),
            (f"{who} ", "accent" if who == "you" else "muted"),
            (one_line(text), "" if on_branch else "muted"),
        ]

    def preview(self, width: int, height: int) -> list[Row]:
        if height < 14:
            return []
        room = max(3, height // 8)
        text = self.describe(self.entry(self.current))[1][: room * width] if self.found else ""
        rows = [row for row in wrapped(text, width) if row[1][0]][:room]
        return [
            rule(width, right=[("◆ you are here · • on this branch", "muted")], share=0.9),
            *rows,
            *[[]] * (room - len(rows)),
        ]

    def describe(self, entry: Entry) -> tuple[str, str]:
        """Who speaks, and what they say."""
        match message := entry.message:
            case AssistantMessage():
                calls = ", ".join(call.name for call in message.calls)
                return "lull", message.text or message.error or (
                    f"calls {calls}" if calls else f"({message.stop_reason})"
                )
            case ToolResultMessage():
                return message.name, f"{self._subject(entry, message.call_id)} →\n{message.text}"
            case ShellMessage():
                return "$", f"{message.command}\n{message.text}"
            case CustomMessage():
                return message.source, message.text
            case SummaryMessage():
                return f"{message.kind} summary", message.text
            case None:
                named = (entry.data.get(field) for field in ("modelId", "thinkingLevel", "customType"))
                return entry.type.replace("_", " "), str(next(filter(None, named), ""))
        return "you", message.text or "(an image)"

    def _subject(self, entry: Entry, call_id: str) -> str:
        """The first text among the arguments of the call that a result answers."""
        while not isinstance(entry.message, AssistantMessage) and entry.parent_id in self._by_id:
            entry = self._by_id[entry.parent_id]
        calls = (call for call in getattr(entry.message, "calls", ()) if call.id == call_id)
        return next((text for call in calls for text in strings(list(call.arguments.values()))), "")

    def _show_view(self, view: str, selected: str | None) -> None:
        self._use(lay_out_tree(self._by_id.values(), self._labels, view), selected)

    def _use(self, drawing: TreeLayout, selected: str | None) -> None:
        self.view, self._nodes, place, self._by_id = drawing
        self.title, self._here, nodes = f"Session tree · {self.view}", place.get(self._leaf), self._nodes

        def text(index: int) -> str:
            return " ".join((self._labels.get(nodes[index][0].id, ""), *self.describe(nodes[index][0])))

        self.show(_Texts(len(nodes), text), place.get(selected) or 0)
