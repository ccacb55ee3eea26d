"""Pictures of every kind of item."""

import pytest
from rich.table import Table

from lull_runtime import events
from lull_runtime.messages import (
    AssistantMessage,
    CustomMessage,
    Image,
    ShellMessage,
    SummaryMessage,
    Text,
    Thinking,
    ToolCall,
    UserMessage,
)
from support.transcript import Stage, answer, begin, end, entries, play, used

DIFF = """--- a/shop/cart.py
+++ b/shop/cart.py
@@ -8,3 +8,4 @@
 def total(items, discount=0):
-    price = sum(item.price for item in items)
+    price = sum(item.price * item.count for item in items)
+    price = max(price, 0)
     return price - discount
@@ -40,1 +41,1 @@
-LIMIT = 10
+LIMIT = 25
"""

REPORT = """## The total ignored quantities

`total()` added each price **once**, however many were ordered. See the [pricing notes](https://example.com/pricing).

```python
def total(items, discount=0):
    # Each line counts as often as it was ordered.
    return sum(item.price * item.count for item in items) - discount
```

| Case | Before | After |
|:--|--:|--:|
| One book | 12.00 | 12.00 |
| Three pens | 1.50 | 4.50 |
"""

MARKDOWN = """# Title

Some *emphasis*, **strength**, ~~regret~~, `code` and https://example.com/a_b.

### Steps

1. Install it:
   ```sh
   make install PREFIX="$HOME/.local"  # a comment that is long enough to need wrapping in this window
   ```
1. Check it
   - [x] on Linux
   - [ ] on macOS, where the line is long enough that it has to go on in a second row

> A quotation
> - with a list

---

| Option | Meaning |
|---|---|
| `--fast` | Skips the checks that take longest, which is fine on a laptop but not before a release |
| `--wide` | 日本語の文章も正しい幅で折り返されます |
"""

TESTS = "".join(f"tests/test_cart.py::test_{n} \x1b[32mPASSED\x1b[0m\n" for n in range(9)) + "9 passed in 0.31s\n"


def session(view):
    thought = Thinking("The failing case has three pens.\n\nSo the count is probably dropped.")
    edit = {"path": "shop/cart.py", "edits": []}
    view.load(
        entries(
            UserMessage("The cart total is wrong when I order more than one of something. Fix it."),
            AssistantMessage((thought, Text("I'll look at how the total is computed."))),
            *used("grep", {"pattern": "def total", "path": "shop"}, "cart.py:8: def total", summary="1 match"),
            *used("read", {"path": "shop/cart.py"}, "...", summary="52 lines"),
            *used("edit", edit, "Edited shop/cart.py", diff=DIFF, summary="+3 -2"),
            *used("bash", {"command": "pytest -v"}, TESTS, duration=1.42, summary="exit 0"),
            answer(REPORT),
        )
    )


def markdown(view):
    play(view, answer(MARKDOWN))


def tools(view):
    written = "--- /dev/null\n+++ b/notes.md\n@@ -0,0 +1,2 @@\n+# Notes\n+Count every item.\n"
    play(
        view,
        *used("ls", {}, "shop/\ntests/", summary="2 entries"),
        *used("find", {"pattern": "*.py", "path": "shop"}, "cart.py", summary="1 file"),
        *used("grep", {"pattern": "TODO", "glob": "*.py"}, "No matches.", summary="0 matches"),
        *used("read", {"path": "shop/cart.py", "offset": 8, "limit": 2}, "def total():\n\tpass", summary="2 lines"),
        *used("write", {"path": "notes.md", "content": "# Notes"}, "Wrote notes.md", diff=written, summary="2 lines"),
        *used("edit", {"path": "shop/tax.py"}, "shop/tax.py: oldText was not found; read the file again", error=True),
        *used("bash", {"command": "make lint"}, "make: no rule for 'lint'", error=True, duration=75, summary="exit 2"),
        *used("weather", {"city": "Oslo", "days": 2}, "Rain\nMore rain"),
        ShellMessage("git status --short", " M shop/cart.py\n?? notes.md\n", 0, private=True),
    )


def tools_open(view):
    tools(view)
    view.toggle_tools()


def streaming(view):
    calls = (ToolCall("a", "bash", {"command": "pytest -v"}), ToolCall("b", "read", {"path": "README.md"}))
    play(view, UserMessage("Run the tests"), AssistantMessage(calls))
    view.apply(events.ToolExecutionStart("a", "bash", calls[0].arguments))
    view.apply(events.ToolExecutionUpdate("a", TESTS[:-20]))
    begin(view)
    view.apply(events.MessageUpdate("thinking", 0, "They pass.\nNow the notes"))
    view.apply(events.MessageUpdate("text", 1, "Writing it down:\n```python\nprint('unfini"))
    view.apply(events.MessageUpdate("tool_call", 2, '{"path": "notes.md", "content": "' + "x" * 4000, "write"))


def notices(view):
    end(view, UserMessage((Text("What is this?\nA second line."), Image("A" * 40_000, "image/png"))))
    view.apply(events.Retry(1, 5, 2.0, "The server is overloaded"))
    play(view, answer("It looks like", stop_reason="aborted"), answer("A long", stop_reason="length"))
    play(view, AssistantMessage((), stop_reason="error", error="401: the key was refused"))
    view.apply(events.Notification("Reloaded 3 extensions."))
    view.apply(events.Notification("Two skills share a name:\nreview, review", "warning", "skills"))
    view.apply(events.ExtensionError("guard", "tool_call", "guard.py:4: KeyError: 'path'"))
    end(view, CustomMessage("monitor", "The **build** finished."))
    end(view, SummaryMessage("compaction", "The cart was fixed.", 84_000))
    end(view, SummaryMessage("branch", "Tried rounding; it did not help."))
    play(view, AssistantMessage((Thinking("", "x", redacted=True),)))
    table = Table("Key", "Action", box=None, pad_edge=False)
    table.add_row("Esc", "Abort")
    view.add(table)


async def searching(pilot):
    view = pilot.app.view
    view.toggle_thinking()
    view.search("count")
    while "+" in view.search_status or "…" in view.search_status:
        await pilot.pause()
    view.search_previous()


@pytest.mark.parametrize("theme", ["dark", "light", "high-contrast", "terminal"])
def test_a_session_in_each_theme(snap_compare, theme):
    assert snap_compare(Stage(theme, session), terminal_size=(80, 42))


def test_a_session_in_a_narrow_window(snap_compare):
    assert snap_compare(Stage("dark", session), terminal_size=(40, 52))


@pytest.mark.parametrize("script", [markdown, tools, tools_open, streaming, notices])
def test_each_kind_of_item(snap_compare, script):
    assert snap_compare(Stage("dark", script), terminal_size=(80, 42 if script is tools_open else 32))


def test_search_matches(snap_compare):
    assert snap_compare(Stage("dark", session), terminal_size=(80, 24), run_before=searching)
