"""What waits above the editor, and what extensions ask and show."""

import asyncio
import errno
from dataclasses import replace

import pytest
from textual.screen import ModalScreen
from textual.widgets import Input, Label

from lull.testing import call, hang, say
from lull_runtime.system import files
from support.stage import Stage


@pytest.fixture
def stage():
    stage = Stage()
    stage.model.otherwise = say("Done.")
    return stage


def guard(pi):
    pi.on("tool_call", lambda event, ctx: event.require_approval("Allow it?"))


async def busy(stage, turn=None):
    stage.model.script(turn or hang("Working"))
    await stage.type("go\r")
    await stage.model.asked()


async def test_enter_steers_and_a_follow_up_gets_its_own_run(stage):
    async with stage.open():
        await busy(stage, first := hang("Working"))
        await stage.type("later")
        await stage.press("ctrl+q")
        await stage.type("now\r")
        await stage.until("steer      now")
        first.hold.set()
        await stage.idle()
        assert [stage.sent(at)[-1] for at in range(3)] == ["go", "now", "later"]


async def test_queued_text_is_in_the_draft_before_it_leaves_the_inbox(stage):
    async with stage.open():
        await busy(stage)
        await stage.type("one\rtwo\rthr")
        await stage.until("steer      two")
        drafts = []
        stage.session.listen(lambda event: event.type == "inbox_removed" and drafts.append(stage.draft))
        await stage.press("alt+up")
        await stage.type("ee")
        assert drafts == ["one\n\ntwo\n\nthr"] * 2
        assert (stage.typed, stage.session.is_running) == ("one\n\ntwo\n\nthree", True)


async def test_if_the_draft_cannot_be_saved_the_queue_stays_in_the_session(stage, monkeypatch):
    def full(path, *_, **__):
        raise OSError(errno.ENOSPC, "no space left")

    async with stage.open():
        await busy(stage)
        await stage.type("keep me\r")
        await stage.until("steer      keep me")
        monkeypatch.setattr(files, "publish", full)
        await stage.press("escape")
        await stage.until("parked     keep me")
        assert "The draft is not saved: could not save" in stage.screen
        assert "no space left" in " ".join(stage.screen.split())
        assert stage.typed == ""


async def test_input_parked_by_an_extensions_abort_goes_back_to_the_editor(stage):
    async with stage.open():
        await busy(stage)
        await stage.type("keep me\r")
        await stage.until("steer      keep me")
        stage.session.abort()
        await stage.until("❯ keep me")
        assert stage.session.pending_messages() == []


async def test_the_user_can_cancel_an_extensions_message_and_callback(stage):
    async with stage.open():
        await busy(stage)
        await stage.pi.send_message("a note")
        handle = stage.pi.run_when_idle(lambda ctx: None)
        await stage.until("when idle")
        for gone in "next run", "when idle":
            await stage.press("alt+w", "enter")
            await stage.until(lambda gone=gone: "Waiting" not in stage.screen and gone not in stage.screen)
            stage.repaint()
        assert (handle.state, stage.session.pending_messages()) == ("cancelled", [])


@pytest.mark.parametrize("before", ["", "please "])
async def test_typing_never_answers_an_approval(stage, before):
    async with stage.open(guard):
        await busy(stage, turn := replace(call("bash", command="touch ran"), hold=asyncio.Event()))
        await stage.type(before)
        turn.hold.set()
        await stage.until("Allow it?")
        await stage.type("y 1 yes\r\r")
        await stage.answer("enter")
        await stage.until(lambda: stage.session.pending_messages())
        assert "Allow it?" in stage.screen
        assert not (stage.cwd / "ran").exists()
        await stage.answer("down", "enter")
        await stage.idle()
        assert (stage.cwd / "ran").exists()
        assert stage.sent()[-1] == f"{before}y 1 yes"


async def test_a_held_enter_does_not_run_on_into_an_approval(stage, monkeypatch):
    monkeypatch.setattr("lull_tui.panels.input_area._KEY_REPEAT_SECONDS", 60)  # however slowly this machine presses it
    async with stage.open(guard):
        await busy(stage, call("bash", command="touch ran"))
        await stage.until("Allow it?")
        await stage.press("down", "up")
        stage.model.script(call("bash", command="touch again"))
        await stage.press("enter")
        while "│ touch again" not in stage.screen:
            await stage.press("enter")
        await stage.press("enter", "enter")
        await stage.press("escape")
        await stage.idle()
        assert [path.name for path in stage.cwd.iterdir()] == ["ran"]


async def test_a_no_carries_its_reason_to_the_model(stage):
    async with stage.open(guard):
        await busy(stage, call("bash", command="touch ran"))
        await stage.answer("up", "enter")
        await stage.until("Why not?")
        await stage.say("use make")
        assert "use make" in stage.sent()[-1]
        assert not (stage.cwd / "ran").exists()


class Name(ModalScreen):
    def compose(self):
        yield Label("Name?")
        yield Input()

    def on_input_submitted(self, event):
        self.dismiss(event.value)


class BadCompose(ModalScreen):
    def compose(self):
        raise RuntimeError("it broke")


class BadCss(ModalScreen):
    CSS = "BadCss { colour: nope; }"


class BadKey(Name):
    def on_input_submitted(self, event):
        raise RuntimeError("it broke")


def asking(question):
    def asker(pi):
        @pi.register_command("ask")
        async def ask(args, ctx):
            return f"got {await question(ctx.ui)!r}"

    return asker


@pytest.mark.parametrize(
    ("question", "keys", "answer"),
    [
        (lambda ui: ui.confirm("Q?"), ["enter"], True),
        (lambda ui: ui.confirm("Q?"), ["escape"], False),
        (lambda ui: ui.confirm("Q?", default=False), ["enter"], False),
        (lambda ui: ui.confirm("Q?", default=False), ["up", "enter"], True),
        (lambda ui: ui.select("Q?", ["a", "b"]), ["down", "enter"], "b"),
        (lambda ui: ui.select("Q?", [f"n{at}" for at in range(100_000)]), [*"n99998", "enter"], "n99998"),
        (lambda ui: ui.input("Q?"), ["a", "enter"], "a"),
        (lambda ui: ui.editor("Q?", "a"), ["ctrl+j", "b", "enter"], "a\nb"),
    ],
)
async def test_a_dialog_gives_the_extension_the_answer(stage, question, keys, answer):
    async with stage.open(asking(question)):
        await stage.type("/ask\r")
        await stage.answer(*keys)
        await stage.until(f"got {answer!r}")


async def test_an_extensions_screen_gets_the_keys_and_escape_leaves_it(stage):
    async with stage.open(asking(lambda ui: ui.custom(Name()))):
        await stage.type("/ask\r")
        await stage.until(lambda: isinstance(stage.app.focused, Input))
        await stage.type("Ada\r")
        await stage.until("got 'Ada'")
        await stage.type("/ask\r")
        await stage.until("Name?")
        await stage.press("escape")
        await stage.until("got None")


@pytest.mark.parametrize("screen", [BadCompose, BadCss, BadKey, str])
async def test_a_broken_screen_does_not_take_the_app_down(stage, screen):
    async with stage.open(asking(lambda ui: ui.custom(screen()))):
        await stage.type("/ask\r")
        if screen is BadKey:
            await stage.until(lambda: isinstance(stage.app.focused, Input))
            await stage.press("enter")
        await stage.until("Extension asker failed")
        await stage.say("/theme light")
        await stage.say("hello")
        await stage.until("Done.")


async def test_a_broken_widget_is_named_and_a_shortcut_runs_unless_its_key_is_taken(stage):
    class Broken:
        def __rich__(self):
            raise SystemExit(1)

    def toys(pi):
        pi.on("session_start", lambda event, ctx: ctx.ui.set_widget("w", Broken()))
        pi.register_shortcut("ctrl+alt+p", lambda ctx: ctx.ui.notify("pressed"))
        pi.register_shortcut("ctrl+k", lambda ctx: None)

    async with stage.open(toys):
        await stage.until("The widget of toys cannot be drawn")
        await stage.until("The shortcut ctrl+k of toys is off")
        await stage.press("ctrl+alt+p")
        await stage.until("toys: pressed")


async def test_a_calls_lists_are_counted_until_it_is_expanded(stage):
    async def poll(question: str, options: list[str]) -> str:
        """Ask."""
        return "ok"

    async with stage.open(lambda pi: pi.register_tool(poll) and None):
        await busy(stage, call("poll", question="Which one?", options=["left", "right"]))
        await stage.until("✓ poll Which one? (options: 2)")
        await stage.press("ctrl+o")
        await stage.until('options: ["left", "right"]')


async def test_a_cards_action_runs_its_command(stage):
    def planner(pi):
        pi.register_command("go", lambda args, ctx: f"going {args}")
        pi.register_ui({"id": "c", "kind": "card", "text": "Plan", "actions": [{"label": "Yes", "command": "/go on"}]})

    async with stage.open(planner):
        await stage.press("alt+a", "enter")
        await stage.until("going on")


async def test_escape_frees_a_start_that_an_extension_holds_up(stage):
    async def stuck(pi):
        await asyncio.Event().wait()

    async with stage.open(stuck, ready=False):
        await stage.until("the setup of stuck")
        await stage.press("escape")
        await stage.ready()
        await stage.say("hello")
        assert stage.sent() == ["hello"]


async def test_a_projects_extensions_load_only_once_it_is_trusted(stage):
    stage.write(".lull/extensions/own.py", "def setup(pi):\n    pi.register_command('own', lambda args, ctx: 'ours')\n")
    async with stage.open(ready=False, discover_extensions=True):
        await stage.until("can run any code")
        await stage.answer("down", "enter")
        await stage.ready()
        await stage.say("/own")
        await stage.until("own: ours")


async def test_a_recovered_draft_does_not_take_the_answer_to_a_question_at_the_start(stage):
    async with stage.open():
        await stage.type("half a thought")
    (draft,) = stage.paths.data.glob("drafts/*")
    draft.rename(draft.with_stem(draft.stem.partition("-")[0] + "-99999999"))  # of a process that has ended
    stage.write(".lull/prompts/own.md", "Hello")

    async with stage.open(ready=False):
        await stage.until("Load this project's own files?")
        await stage.press("enter")
        await stage.ready()

        assert stage.typed == "half a thought"
        assert not stage.model.requests


async def test_the_approval_of_a_move_shows_where_the_file_goes(stage):
    stage.write("docs/notes.txt", "one\n")
    rows = "*** Update File: docs/notes.txt\n*** Move to: notes.txt\n@@\n-one\n+two"
    async with stage.open(discover_extensions=True, tools=["apply_patch"], arguments=["--permissions", "ask"]):
        stage.model.script(call("apply_patch", input=f"*** Begin Patch\n{rows}\n*** End Patch"))
        await stage.type("go\r")
        await stage.until("+two")
        assert "+++ notes.txt" in stage.screen
        await stage.answer("escape")
