"""Writes what is derived from the event classes: the overloads of `pi.on`, and the table in the reference.

Run it after changing an event. With --check it changes nothing, and fails if a file is out of date.
"""

import dataclasses
import inspect
import re
import sys
from pathlib import Path

from lull_runtime.events import EVENTS, Event

ROOT = Path(__file__).parents[1]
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


def reference(text: str) -> str:
    """The page `text` with a fresh table of events."""
    rows = ["| Event | Class | Kind | Fields and methods | Meaning |", "|---|---|---|---|---|"]
    table = "\n".join(rows + [row(name, event) for name, event in EVENTS.items()])
    return re.sub(r"(<!-- events -->\n).*?(<!-- /events -->)", lambda m: f"{m[1]}{table}\n{m[2]}", text, flags=re.S)


def main() -> int:
    """Write or check the files, and return the exit status."""
    page = ROOT / "docs/extensions.md"
    wanted = {ROOT / "extensions/lull_extensions/event_types.py": overloads(), page: reference(page.read_text())}
    stale = [path for path, text in wanted.items() if not path.exists() or path.read_text() != text]
    for path in stale:
        if "--check" in sys.argv:
            print(f"{path.relative_to(ROOT)} is out of date; run scripts/generate.py")
        else:
            path.write_text(wanted[path])
    return bool(stale and "--check" in sys.argv)


if __name__ == "__main__":
    sys.exit(main())
