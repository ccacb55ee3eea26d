"""The picker of /tree: draws a session's branches, with search, filters, labels and a preview."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import NamedTuple, overload

from lull_runtime.messages import AssistantMessage, CustomMessage, ShellMessage, SummaryMessage, ToolResultMessage
from lull_runtime.storage.entries import Entry
from lull_tui.panels.picker import Picker
from lull_tui.transcript.tool_labels import FindTool, ToolLabel, no_tool
from lull_tui.widgets.rows import GUTTER, Row, blank_rows, excerpt, rule, width_of, wrapped

FILTERS = ("conversation", "no tools", "prompts", "labelled", "all")
"""The views of the tree, in the order that the filter key goes through them."""

_FILTER_ACTIONS = {
    "tree_no_tools": "no tools",
    "tree_prompts": "prompts",
    "tree_labelled": "labelled",
    "tree_all": "all",
}
_OTHER_MESSAGE_TYPES = ("compaction", "branch_summary", "custom_message")
_NEVER_SHOWN_TYPES = ("label", "session_info")
_MAX_LINES_WIDTH = 24  # deeper branch lines show only their end
_FORK = "├─ "
_LAST_FORK = "└─ "


class TreeLayout(NamedTuple):
    """The rows of a session's tree in one view."""

    view: str
    rows: list[tuple[Entry, str]]  # each entry, and the branch lines that lead to it
    row_of: dict[str | None, int | None]  # by an entry's id: its row, or that of its closest ancestor that has one
    by_id: dict[str, Entry]


def lay_out_tree(entries: Iterable[Entry], labels: Mapping[str, str], view: str) -> TreeLayout:
    """Arrange the entries that one of `FILTERS` shows. No message is decoded, so a long session stays quick."""
    by_id = {entry.id: entry for entry in entries}
    # A node is an index into these two lists.
    shown: list[Entry] = []
    parents: list[int | None] = []
    nearest_node: dict[str | None, int | None] = {}
    previous_id = None
    for entry in by_id.values():
        parent_id = entry.parent_id
        # pi goes on from a file's last line, which can be a record of Lull's own that is not among the entries.
        if parent_id is not None and parent_id not in nearest_node:
            parent_id = previous_id
        node = nearest_node.get(parent_id)
        if entry.type not in _NEVER_SHOWN_TYPES and (entry.id in labels or _is_in_view(entry, view)):
            parents.append(node)
            node = len(shown)
            shown.append(entry)
        nearest_node[entry.id] = node
        previous_id = entry.id

    order = _outline(parents)
    rows = [(shown[node], lines) for node, lines in order]
    row_of_node: dict[int | None, int] = {node: row for row, (node, _) in enumerate(order)}
    row_of = {entry_id: row_of_node.get(node) for entry_id, node in nearest_node.items()}
    return TreeLayout(view, rows, row_of, by_id)


def _is_in_view(entry: Entry, view: str) -> bool:
    """Return whether a view shows an entry that has no label."""
    if view == "all":
        return True
    if view == "labelled":
        return False
    role = entry.role
    if view == "prompts":
        return role == "user"
    if role is None:
        return entry.type in _OTHER_MESSAGE_TYPES
    if role == "toolResult":
        return view != "no tools"
    if role == "assistant":
        return not entry.is_calls_only  # the rows of its results stand for it
    return True


def _outline(parents: Sequence[int | None]) -> list[tuple[int, str]]:
    """Return each node in reading order, with the branch lines that lead to it. Only a fork indents."""
    first_child: dict[int | None, int] = {}
    forks: dict[int | None, list[int]] = {}  # a list for every node would burden the garbage collector
    for child, parent in enumerate(parents):
        if parent in first_child:
            forks.setdefault(parent, [first_child[parent]]).append(child)
        else:
            first_child[parent] = child

    rows: list[tuple[int, str]] = []
    stack: list[tuple[int | None, str, str]] = [(None, "", "")]
    while stack:
        node, lines, lines_below = stack.pop()
        if node is not None:
            rows.append((node, lines))
        if node in forks:
            if len(lines_below) >= _MAX_LINES_WIDTH:
                lines_below = "…" + lines_below[4:]
            *others, last = forks[node]
            stack.append((last, lines_below + _LAST_FORK, lines_below + "   "))
            for child in reversed(others):
                stack.append((child, lines_below + _FORK, lines_below + "│  "))
        elif node in first_child:
            stack.append((first_child[node], lines_below, lines_below))
    return rows


class _Description(NamedTuple):
    """An entry in words: who it is from, and what it says."""

    speaker: str
    text: str


class TreePicker(Picker):
    """Picks an entry of the session. `branch` holds the ids on the current branch, which ends at `leaf`."""

    def __init__(
        self,
        branch: Container[str],
        labels: Mapping[str, str],
        *,
        leaf: str | None,
        drawing: TreeLayout,
        selected: str | None = None,
        find_tool: FindTool = no_tool,
    ) -> None:
        actions = {"confirm": "to go there", "tree_label": "to label", "tree_filter": "to filter"}
        super().__init__("", [], group="In /tree", actions=actions, ranked=False)
        self._branch = branch
        self._labels = labels
        self._leaf = leaf
        self._find_tool = find_tool
        self._tools: dict[str, ToolLabel] = {}
        self._set_layout(drawing, selected or leaf)

    @property
    def view(self) -> str:
        """The one of `FILTERS` that is shown."""
        return self._layout.view

    def entry(self, index: int) -> Entry:
        """Return the entry for a `Picked.item`."""
        entry, _ = self._layout.rows[index]
        return entry

    def act(self, action: str) -> None:
        if action == "tree_filter":
            following = (FILTERS.index(self.view) + 1) % len(FILTERS)
            self._set_view(FILTERS[following])
        elif action in _FILTER_ACTIONS:
            view = _FILTER_ACTIONS[action]
            self._set_view(FILTERS[0] if view == self.view else view)  # its key again turns a filter off
        elif action == "tree_next_branch":
            self._go_to_branch(range(self.listing.at + 1, len(self.found)))
        elif action == "tree_previous_branch":
            self._go_to_branch(range(self.listing.at - 1, -1, -1))
        elif self.found:
            super().act(action)

    def row(self, index: int, width: int) -> Row:
        entry, lines = self._layout.rows[index]
        speaker, text = self._describe(entry)
        label = self._labels.get(entry.id)
        on_branch = entry.id in self._branch
        if index == self._layout.row_of.get(self._leaf):
            mark = "◆ "
        elif on_branch:
            mark = "• "
        else:
            mark = "  "
        return [
            ("" if self.query else lines, "muted"),
            (mark, "accent"),
            (f"[{excerpt(label, 30)}] " if label else "", "warning"),
            (f"{speaker} ", "accent" if speaker == "you" else "muted"),
            (excerpt(text), "" if on_branch else "muted"),
        ]

    def preview(self, width: int, height: int) -> list[Row]:
        if height < 14:
            return []
        count = max(3, height // 8)
        text = self._describe(self.entry(self.current)).text if self.found else ""
        rows = [row for row in wrapped(text[: count * width], width) if width_of(row) > width_of([GUTTER])]
        rows = rows[:count]
        legend = rule(width, right=[("◆ you are here · • on this branch", "muted")], share=0.9)
        return [legend, *rows, *blank_rows(count - len(rows))]

    def _set_view(self, view: str) -> None:
        selected = self.entry(self.current).id if self.found else self._leaf
        self._set_layout(lay_out_tree(self._layout.by_id.values(), self._labels, view), selected)

    def _set_layout(self, layout: TreeLayout, selected: str | None) -> None:
        self._layout = layout
        self.title = f"Session tree · {layout.view}"
        self.show(_LazyTexts(len(layout.rows), self._searched_text), layout.row_of.get(selected) or 0)

    def _go_to_branch(self, positions: range) -> None:
        """Select the first of these rows of the list that starts a branch, or else the last of them."""
        found = self.found
        for position in positions:
            self.listing.at = position
            _, lines = self._layout.rows[found[position]]
            if lines.endswith((_FORK, _LAST_FORK)):
                return

    def _searched_text(self, index: int) -> str:
        entry = self.entry(index)
        speaker, text = self._describe(entry)
        return f"{self._labels.get(entry.id, '')} {speaker} {text}"

    def _describe(self, entry: Entry) -> _Description:
        message = entry.message
        match message:
            case None:
                return _Description(entry.type.replace("_", " "), entry.detail)
            case AssistantMessage():
                return _Description("lull", self._reply_text(message))
            case ToolResultMessage():
                subject = self._subject(entry, message.call_id)
                return _Description(self._tool(message.name).label, f"{subject} →\n{_outcome(message)}")
            case ShellMessage():
                return _Description("$", f"{message.command}\n{message.text}")
            case CustomMessage() if not message.display:
                return _Description(message.source, f"(told the model) {message.text}")
            case CustomMessage():
                return _Description(message.source, message.text)
            case SummaryMessage():
                return _Description(f"{message.kind} summary", message.text)
        return _Description("you", message.text or "(an image)")

    def _reply_text(self, reply: AssistantMessage) -> str:
        text = reply.text or reply.error
        if text:
            return text
        if reply.calls:
            return "calls " + ", ".join(self._tool(call.name).label for call in reply.calls)
        return f"({reply.stop_reason})"

    def _subject(self, result: Entry, call_id: str) -> str:
        """Return the subject of the call that a result answers, which is in the nearest reply above it."""
        by_id = self._layout.by_id
        entry = result
        while not isinstance(entry.message, AssistantMessage):
            if entry.parent_id not in by_id:
                return ""
            entry = by_id[entry.parent_id]
        for call in entry.message.calls:
            if call.id == call_id:
                return self._tool(call.name).subject(call.arguments)
        return ""

    def _tool(self, name: str) -> ToolLabel:
        if name not in self._tools:
            self._tools[name] = ToolLabel(name, self._find_tool)
        return self._tools[name]


def _outcome(result: ToolResultMessage) -> str:
    """Return what the user reads of a result or, if that is nothing, its summary."""
    if result.shown_text or not isinstance(result.details, dict):
        return result.shown_text
    return str(result.details.get("summary") or "done")


class _LazyTexts(Sequence[str]):
    """Texts that are made only when they are read, so that opening the tree decodes just the visible messages."""

    def __init__(self, count: int, text_at: Callable[[int], str]) -> None:
        self._indexes = range(count)
        self._text_at = text_at

    def __len__(self) -> int:
        return len(self._indexes)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[str]: ...
    def __getitem__(self, index: int | slice) -> str | Sequence[str]:
        if isinstance(index, slice):
            return [self._text_at(each) for each in self._indexes[index]]
        return self._text_at(self._indexes[index])
