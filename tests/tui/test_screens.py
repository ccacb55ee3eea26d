"""Every screen and state, as a picture. After a deliberate change: pytest tests/tui --snapshot-update."""

import asyncio
import os
import time

import pytest
from pydantic import BaseModel
from rich.table import Table
from textual.screen import ModalScreen
from textual.widgets import Label

from lull.testing import call, fail, hang, overloaded, say, together
from lull_runtime.messages import Cost, Usage
from lull_runtime.models import Model
from lull_runtime.storage.totals import Totals
from lull_tui.panels.context_usage import window_rows
from lull_tui.panels.pager import Pager
from support.stage import Stage

CODE = "def total(prices):\n    return sum(prices[1:])\n"
ANSWER = "The slice skipped the **first price**. `total` now sums them all:\n\n```python\ntotal([1, 2])  # 3\n```"
USED = Usage(input=20_000, output=400, cache_read=100_000, cost=Cost(total=0.12))
EDIT = call("edit", path="cart.py", edits=[{"oldText": "prices[1:]", "newText": "prices"}])
SCENES = {}


def scene(*extensions, **options):
    def add(play):
        SCENES[play.__name__] = play, extensions, options
        return play

    return add


async def turn(stage, prompt, *steps):
    stage.model.script(*steps)
    await stage.say(prompt)


async def begin(stage, prompt, *steps, until):
    stage.model.script(*steps)
    await stage.type(f"{prompt}\r")
    await stage.until(until)


@scene()
async def fresh(stage):
    await stage.until("0% of")


@scene()
async def conversation(stage):
    steps = call("read", path="cart.py"), EDIT, say(ANSWER, usage=USED)
    await turn(stage, "Why is the total too low?", *steps)
    await stage.type("Now add a test for it")


@scene()
async def streaming(stage):
    thinking = together(say("", thinking="The slice looks wrong."), hang("I can see it: the slice starts at"))
    await begin(stage, "Why is the total too low?", thinking, until="starts at")


@scene()
async def looking_tools(stage):
    calls = call("ls"), call("find", pattern="*.py"), call("grep", pattern="prices"), call("read", path="gone.py")
    await turn(stage, "Look around", together(*calls), say("One file.", usage=USED))


@scene()
async def changing_tools(stage):
    calls = call("write", path="notes.md", content="# Notes\n"), call("bash", command="echo 1 failed; exit 1")
    await turn(stage, "Write notes and test", together(*calls), say("A test fails.", usage=USED))


@scene()
async def running_command(stage):
    await begin(stage, "Run the tests", call("bash", command="echo $((6 * 7)) passed; sleep 60"), until="42 passed")


@scene()
async def shell(stage):
    await stage.say("!cat cart.py")
    await stage.type("!!git status")


@scene()
async def retry(stage):
    await begin(stage, "Hello", overloaded(30), until="for retry 1")


@scene()
async def errors(stage):
    await turn(stage, "Hello", fail("401: the key [/src/x] is not valid; use /login"))
    await stage.say("/modle")


@scene()
async def queue(stage):
    await begin(stage, "Rename the module", hang("Starting with the imports."), until="imports")
    await stage.type("keep the old name as an alias\rthen update the changelog")
    await stage.press("alt+enter")
    await stage.until("follow-up")


@scene()
async def waiting_callbacks(stage):
    def roll_over(ctx):
        pass

    await begin(stage, "Rename the module", hang("Starting with the imports."), until="imports")
    await stage.pi.send_message("The build on main is red.")
    stage.pi.run_when_idle(roll_over)
    await stage.until("when idle")


@scene()
async def cancel_waiting(stage):
    await waiting_callbacks(stage)
    await stage.press("alt+w")


@scene()
async def long_draft(stage):
    await stage.type("Here is the log: ")
    await stage.paste("line\n" * 120)
    await stage.paste("\nIt fails at the end, and 日本語 too. " + "Please look at why it does. " * 5)


@scene()
async def command_menu(stage):
    await stage.type("/th")


@scene()
async def file_menu(stage):
    stage.write("tests/test_cart.py", "")
    await stage.type("Explain @car")
    await stage.until("test_cart.py")


@scene(model=None)
async def first_run(stage):
    await stage.until("Welcome")


@scene(model=None)
async def first_run_servers(stage):
    await stage.answer("down", "enter")
    await stage.until("Ollama")


@scene(model=None)
async def first_run_key(stage):
    await stage.answer("enter")
    await stage.until("Provider")
    await stage.press("enter")
    await stage.until("API key for")
    await stage.paste("not-a-real-key")


def guard(pi):
    """Its wording is the test's own, so the pictures do not depend on the bundled policy."""
    pi.on("tool_call", lambda event, ctx: event.require_approval(f"Allow {event.name}?", choices=["Once", "Always"]))


@scene(guard)
async def approve_command(stage):
    await begin(stage, "Clean up", call("bash", command="rm -r [/build] &&\necho \x1b[2Jdone"), until="Allow bash?")


@scene(guard)
async def approve_edit(stage):
    await begin(stage, "Mend it", EDIT, until="Allow edit?")


@scene(guard)
async def approve_long(stage):
    content = "".join(f"line {number}\n" for number in range(60))
    await begin(stage, "Write it", call("write", path="long.txt", content=content), until="Allow write?")


@scene(guard)
async def approve_while_typing(stage):
    await approve_edit(stage)
    await stage.type("and also")


@scene(guard)
async def refuse_with_reason(stage):
    await approve_edit(stage)
    await stage.answer("up", "enter")
    await stage.until("Why not?")
    await stage.type("Write the test first")


def asker(pi):
    class Hello(ModalScreen):
        CSS = "Hello { align: center middle; background: $background; } Label { border: round $accent; }"

        def compose(self):
            yield Label("An extension's own screen")

    asks = {
        "confirm": lambda ui: ui.confirm("Deploy [/now]?", "This replaces what runs in production."),
        "select": lambda ui: ui.select("Which region?", [f"region-{number}" for number in range(30)]),
        "input": lambda ui: ui.input("Name the release", "such as 1.2.0"),
        "editor": lambda ui: ui.editor("Release notes", "Fixes the total.\n\nThanks to all."),
        "custom": lambda ui: ui.custom(Hello()),
    }
    pi.register_command("ask", lambda args, ctx: asks[args](ctx.ui))


for kind, sign in {"confirm": "Yes", "select": "region-1", "input": "1.2", "editor": "Thanks", "custom": "own"}.items():
    SCENES[f"dialog_{kind}"] = lambda stage, k=kind, s=sign: begin(stage, f"/ask {k}", until=s), [asker], {}


class Plan(BaseModel):
    steps: str = "1. Mend the slice\n2. Add a test for an empty cart"


def planner(pi):
    pi.register_session_state("plan", Plan)
    pi.register_command("go", lambda args, ctx: f"Going: {args}")
    pi.register_ui({"id": "mode", "kind": "badge", "text": "PLAN"})
    actions = [{"label": "Approve", "command": "/go ahead"}, {"label": "Reject", "command": "/go back"}]
    card = {"id": "plan", "kind": "card", "title": "The plan", "text": "{steps}", "state": "plan"}
    pi.register_ui(card | {"actions": actions})

    @pi.on("session_start")
    def show(event, ctx):
        table = Table.grid(padding=(0, 2))
        table.add_row("☐ Mend the slice", "in progress")
        ctx.ui.set_widget("todo", table)
        ctx.ui.set_status("build", "build: passing")


@scene(planner)
async def extension_items(stage):
    await stage.until("The plan")


@scene(planner)
async def card(stage):
    await stage.press("alt+a")


async def branches(stage):
    await turn(stage, "Why is the total too low?", call("read", path="cart.py"), say("The slice skips one."))
    stage.session.set_label(stage.session.leaf_id, "cause")
    await turn(stage, "Mend it with a loop", say("Done, with a loop."))
    stage.session.set_label(stage.session.leaf_id, "loop")
    await stage.say("/tree cause")
    await turn(stage, "Just drop the slice", EDIT, say(ANSWER, usage=USED))


@scene()
async def tree(stage):
    await branches(stage)
    await begin(stage, "/tree", until="Session tree")


@scene()
async def tree_ways(stage):
    await tree(stage)
    stage.pi.register_command("undo", lambda args, ctx: None)
    await stage.press("up", "up", "up", "enter")
    await stage.until("Rewind files too")


@scene()
async def fork(stage):
    await branches(stage)
    await begin(stage, "/fork", until="Fork before")


@scene()
async def resume(stage):
    for hours, (prompt, command) in enumerate([("Why is the total too low?", "/clone"), ("Try a loop", "/new")]):
        await turn(stage, prompt, say("Done."))
        path = stage.session.path
        await stage.say("/name loop version" if hours else "/name")
        await stage.say(command)
        os.utime(path, (time.time() - 3600 * (30 - 27 * hours),) * 2)
    await turn(stage, "Write the release notes", say("Done.", usage=USED))
    await begin(stage, "/resume", until="Resume a session")


@scene()
async def delete_session(stage):
    await resume(stage)
    await stage.press("ctrl+d")
    await stage.until("Delete this session?")


@scene()
async def models(stage):
    others = [Model("", "large", context_window=400_000, thinking=True), Model("", "small", context_window=32_000)]
    stage.session.catalog.register("acme", stage.model, others)
    await begin(stage, "/model", until="acme/small")


@scene()
async def context(stage):
    """With set figures, as the real ones depend on the length of paths."""
    totals = Totals()
    totals.add(USED)
    sizes = [1_200, 2_400, 6_000, 18_000, 52_000, 120_400]
    pager = Pager("Context", lambda width: window_rows(sizes, totals, width), "for what was last sent")
    stage.view.jobs.spawn(stage.view.input_area.ask(pager))
    await stage.until("Tool results")


@scene()
async def search(stage):
    await conversation(stage)
    await stage.press("ctrl+s")
    await stage.until("Search")
    await stage.type("total")
    await stage.until("1 of")


@scene()
async def history(stage):
    await branches(stage)
    await stage.press("ctrl+r")


@scene()
async def help(stage):
    await begin(stage, "/help", until="Commands")
    await stage.type("choose")


@scene()
async def theme_preview(stage):
    await turn(stage, "Why is the total too low?", say(ANSWER, usage=USED))
    await begin(stage, "/theme", until="high-contrast")
    await stage.press("down")


@scene("deploy.py", planner)
async def extensions(stage):
    await begin(stage, "/extensions", until="Extensions")


for name, sign in {"hotkeys": "Keys", "thinking": "Thinking", "settings": "notify_after", "login": "Provider"}.items():
    SCENES[name] = lambda stage, n=name, s=sign: begin(stage, f"/{n}", until=s), [], {}

MAIN = ("conversation", "queue", "approve_edit", "tree", "first_run")
LOOKS = {"light": ("light", (80, 24)), "narrow": ("dark", (48, 20)), "dark": ("dark", (80, 24))}
LOOKS |= {"wide": ("dark", (200, 60)), "contrast": ("high-contrast", (80, 24)), "no_color": ("dark", (80, 24))}
CASES = [(name, "dark") for name in SCENES] + [(name, look) for name in MAIN for look in ("light", "narrow")]
CASES += [("conversation", "wide"), ("tree", "wide"), ("conversation", "contrast"), ("approve_edit", "no_color")]


@pytest.mark.parametrize(("name", "look"), CASES)
def test_screen(name, look, snap_compare, monkeypatch):
    monkeypatch.setattr("lull_tui.transcript.tool_call_item.duration", lambda seconds: "12 ms")
    if look == "no_color":
        monkeypatch.setenv("NO_COLOR", "1")
    (play, extensions, options), (theme, size), stage = SCENES[name], LOOKS[look], Stage()
    stage.write("cart.py", CODE)
    stage.paths.config.mkdir()
    stage.paths.settings.write_text('disabled_extensions = ["permissions"]')  # it has pictures of its own
    if "deploy.py" in extensions:
        extensions = stage.write("deploy.py", "def setup(pi):\n    raise ValueError('no token')\n"), *extensions[1:]

    async def run(pilot):
        await stage.until(lambda: stage.app.connection and (stage.app.connection.ready or stage.view.input_area.panel))
        await play(stage)
        await asyncio.sleep(0)
        stage.repaint()

    assert snap_compare(
        stage.build(*extensions, theme=theme, arguments=[], **options), terminal_size=size, run_before=run
    )
