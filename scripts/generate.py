"""Writes what is derived from the code: the overloads of `pi.on`, and the reference's tables of events and types.

Run it after changing one of them. With --check it changes nothing, and fails if a file is out of date.
"""

import ast
import dataclasses
import inspect
import sys
import textwrap
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

import lull
from lull_runtime.events import EVENTS, Event

ROOT = Path(__file__).parents[1]
CLASSES = (
    lull.UserMessage,
    lull.AssistantMessage,
    lull.ToolResultMessage,
    lull.ShellMessage,
    lull.CustomMessage,
    lull.SummaryMessage,
    lull.Text,
    lull.Image,
    lull.Thinking,
    lull.ToolCall,
    lull.Usage,
    lull.Cost,
    lull.Entry,
    lull.Totals,
    lull.ContextUsage,
    lull.Model,
    lull.Price,
    lull.Request,
    lull.ToolSpec,
    lull.Delta,
    lull.CommandOutput,
    lull.ToolResult,
    lull.ToolInfo,
    lull.PendingMessage,
    lull.UiItem,
)
CHOICES = ("Level", "DeliverAs", "Risk", "ThinkingLevel", "Outcome")
OVERLOADS = '''\
"""Types `pi.on` by event name. Written by scripts/generate.py from the event classes."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from lull_extensions.context import Context
from lull_runtime import events as e

E = TypeVar("E")
Hears = Callable[[E, Context], object]
Decides = Callable[[E, Context], Awaitable[None] | None]
Decorator = Callable[[E], E]


class TypedOn:
    """Gives `pi.on` an overload for each event, so that type checkers know what a handler receives."""

    def _on(self, name: str, handler: Any, /) -> Any:
        raise NotImplementedError

    # fmt: off
    if TYPE_CHECKING:
{overloads}
        def on(self, name: str, handler: Any = None) -> Any: ...
    else:
        def on(self, name, handler=None):
            """Await `handler(event, ctx)` for each event of that name. A call or a decorator."""
            return self._on(name, handler)
    # fmt: on
'''


def overloads() -> str:
    """The source of event_types.py."""
    lines = []
    for name, event in EVENTS.items():
        handler = f"{'Hears' if event.category == 'notice' else 'Decides'}[e.{event.__name__}]"
        lines += ["@overload", f'def on(self, name: Literal["{name}"]) -> Decorator[{handler}]: ...']
        lines += ["@overload", f'def on(self, name: Literal["{name}"], handler: {handler}) -> object: ...']
    body = "\n".join(f"        {line}" + ("  # noqa: E501" if len(line) > 112 else "") for line in lines)
    return OVERLOADS.format(overloads=body)


def row(name: str, event: type[Event]) -> str:
    """One event's row in the table."""
    fields = [field.name for field in dataclasses.fields(event) if not field.name.startswith("_")]  # type: ignore[arg-type]
    members = [f"**`{field}`**" if field in event.writable else f"`{field}`" for field in fields]
    members += [f"`{method}()`" for method, _ in inspect.getmembers(event, inspect.isfunction) if method[0] != "_"]
    kind = event.category + (", fails closed" if event.fails_closed and event.category == "change" else "")
    return f"| `{name}` | `{event.__name__}` | {kind} | {', '.join(members)} | {inspect.getdoc(event)} |"


def events_table() -> str:
    """The table of all events."""
    rows = ["| Event | Class | Kind | Fields and methods | Meaning |", "|---|---|---|---|---|"]
    return "\n".join(rows + [row(name, event) for name, event in EVENTS.items()])


def field_row(name: str, annotation: str, meaning: str) -> str:
    """One field's row, with its type as the source writes it."""
    annotation = annotation.replace("|", "\\|")
    return f"| `{name}` | `{annotation}` | {meaning} |"


def class_section(kind: type[Any]) -> str:
    """A class's fields, each with the comment on its line, and its properties."""
    source = inspect.getsource(kind)
    lines = source.splitlines()
    rows = ["| Field | Type | |", "|---|---|---|"]
    fields = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.AnnAssign)]
    for field in fields:
        name = ast.unparse(field.target).removeprefix("self.")
        if not name.startswith("_"):
            comment = lines[field.lineno - 1].partition("  # ")[2]
            rows.append(field_row(name, ast.unparse(field.annotation).strip("'"), comment))
    for name, member in vars(kind).items():
        if isinstance(member, property | cached_property) and not name.startswith("_"):
            getter = member.fget if isinstance(member, property) else member.func
            returns = ast.parse(textwrap.dedent(inspect.getsource(getter))).body[0].returns
            rows.append(field_row(name, ast.unparse(returns), summary(getter)))
    if len(rows) == 2:
        raise SystemExit(f"{kind.__name__} would have an empty table; annotate its fields")
    return "\n".join([f"## {kind.__name__}", "", summary(kind), "", *rows])


def summary(documented: object) -> str:
    """The first line of a docstring."""
    return (inspect.getdoc(documented) or "").partition("\n")[0]


def types_sections() -> str:
    """The values of each choice, and then a section for each class."""
    rows = ["| Type | Values |", "|---|---|"]
    for name in CHOICES:
        values = ", ".join(f'`"{value}"`' for value in get_args(getattr(lull, name)))
        rows.append(f"| `{name}` | {values} |")
    return "\n\n".join(["\n".join(rows), *map(class_section, CLASSES)])


def filled(page: Path, content: str) -> str:
    """The page's text, with `content` between the two comments that bear its name."""
    before, opening, rest = page.read_text().partition(f"<!-- {page.stem} -->\n")
    _, closing, after = rest.partition(f"<!-- /{page.stem} -->")
    return f"{before}{opening}{content}\n{closing}{after}"


def main() -> int:
    """Write or check the files, and return the exit status."""
    events = ROOT / "docs/extensions/events.md"
    types = ROOT / "docs/extensions/types.md"
    wanted = {
        ROOT / "extensions/lull_extensions/event_types.py": overloads(),
        events: filled(events, events_table()),
        types: filled(types, types_sections()),
    }
    stale = [path for path, text in wanted.items() if not path.exists() or path.read_text() != text]
    for path in stale:
        if "--check" in sys.argv:
            print(f"{path.relative_to(ROOT)} is out of date; run scripts/generate.py")
        else:
            path.write_text(wanted[path])
    return bool(stale and "--check" in sys.argv)


if __name__ == "__main__":
    sys.exit(main())
