"""What an extension can do with the editor, the parts of the screen around it, and the terminal."""

import asyncio
import sys

import pytest
from rich.text import Text

from lull import LullError, RegistrationError
from lull.testing import ScriptedDialogs, hang, open_agent
from support.agents import write
from support.editor import open_editor
from support.servers import FakeServer, say
from support.stage import Stage
from support.terminal import Terminal


@pytest.fixture
def stage():
    return Stage()


async def test_the_editors_text_is_read_and_replaced_and_undo_brings_it_back(stage):
    async with stage.open():
        ui = stage.pi.context.ui
        await stage.type("mine")
        assert ui.editor_text == "mine"

        assert await asyncio.to_thread(ui.set_editor_text, "from a thread")
        await stage.until("❯ from a thread")
        await stage.until(lambda: "from a thread" in stage.draft)

        await stage.press(stage.view.keys.keys("undo")[0])
        assert stage.typed == "mine"


async def test_a_callback_from_setup_goes_before_a_prompt_that_was_typed_during_start_up(stage):
    def setup(pi):
        async def prepare(ctx):
            await ctx.new_session()
            await pi.send_message("prepared")

        pi.run_when_idle(prepare)

    stage.gate = asyncio.Event()
    stage.model.script(hang())
    async with stage.open(setup, ready=False):
        await stage.type("early\r")
        stage.gate.set()

        assert [message.text for message in (await stage.model.asked()).messages] == ["prepared", "early"]


async def test_a_packages_theme_is_drawn_and_its_agent_is_offered(stage):
    package = stage.write("kit/__init__.py", "def setup(pi): pi.context.ui.set_theme('sea')").parent
    stage.write("kit/themes/sea.toml", '[colors]\nbackground = "#001122"')
    stage.write("kit/agents/scout.md", "---\nname: scout\ndescription: Looks ahead\n---\nLook around.")
    stage.model.script(hang())
    async with stage.open(package, discover_extensions=True):
        await stage.until(lambda: "#001122" in stage.view.app.export_screenshot())
        await stage.type("go\r")

        assert "Looks ahead" in repr(await stage.model.asked())


async def test_header_widgets_and_footer_stand_in_order_and_go_again(stage):
    async with stage.open():
        ui = stage.pi.context.ui
        ui.set_header("the header")
        ui.set_widget("a", "over it")
        ui.set_widget("b", "moved")
        ui.set_widget("b", ["under it"], placement="below")
        ui.set_footer("the footer")
        await stage.until("the footer")
        await stage.until("the header")
        await stage.until("over it")

        rows = [row.strip() for row in stage.screen.splitlines() if "──" not in row]
        assert rows[0] == "the header"
        assert rows[-4:] == ["over it", "❯", "under it", "the footer"]

        ui.set_header(None)
        ui.set_footer(None)
        ui.set_widget("b", None)
        await stage.until("% of ")
        await stage.until(lambda: "the header" not in stage.screen and "under it" not in stage.screen)


async def test_tall_or_broken_content_leaves_the_editor_in_sight(stage):
    class Broken:
        def __rich__(self):
            raise ValueError("no")

    async with stage.open():
        ui = stage.pi.context.ui
        ui.set_header(["high"] * 100)
        ui.set_widget("w", ["low"] * 100, placement="below")
        ui.set_footer(Broken())
        await stage.type("still here")
        await stage.until("The footer of test cannot be drawn")
        await stage.until("❯ still here")
        await stage.until(lambda: "93 more lines" in stage.screen and "97 more lines" in stage.screen)


async def test_the_working_message_shows_with_the_way_to_stop_even_under_a_footer(stage):
    async with stage.open():
        stage.pi.context.ui.set_footer("the footer")
        stage.pi.context.ui.set_working_message("pondering")
        stage.model.script(hang("Hm"))
        await stage.type("go\r")
        await stage.until("● pondering · esc to stop")
        assert "the footer" in stage.screen


async def test_statuses_and_the_working_line_keep_their_styles(stage):
    async with stage.open():
        ui = stage.pi.context.ui
        ui.set_status("s", Text("late", style="#ff0001"))
        ui.set_working_indicator(Text("*", style="#ff0002"))
        ui.set_working_message(Text.assemble("deep ", ("thought", "#ff0003")))
        stage.model.script(hang("Hm"))
        await stage.type("go\r")
        await stage.until("* deep thought")

        picture = stage.view.app.export_screenshot()
        assert [color for color in ("#ff0001", "#ff0002", "#ff0003") if color not in picture] == []
        assert ui.color("accent") == stage.view.theme.colors["accent"]
        with pytest.raises(ValueError, match='no colour "acent"'):
            ui.color("acent")


def test_an_alert_reaches_the_terminal(tmp_path):
    source = 'def setup(pi): pi.register_command("ring", lambda args, ctx: ctx.ui.alert("Tea; now"))'
    with FakeServer() as server:
        argv = [sys.executable, "-m", "lull", *server.flags, "-e", str(write(tmp_path / "ring.py", source)), "/ring"]
        terminal = Terminal(argv, tmp_path)
        try:
            terminal.until(lambda: b"Tea, now\x07" in terminal.output)
        finally:
            terminal.close()


async def test_a_trigger_opens_the_menu_and_the_choice_goes_into_the_prompt(stage):
    async def people(prefix):
        return ["ada", "@team:grace"]

    def setup(pi):
        pi.register_completion("#", lambda prefix: ["12\tSlow start", "34"])
        pi.register_completion("@team:", people)

    async with stage.open(setup):
        await stage.type("fix #3")
        await stage.until("#34")
        await stage.type("\rwith (@team:gr")
        await stage.until("@team:grace")
        await stage.press("tab")
        await stage.type("C#")
        assert stage.typed == "fix #34 with (@team:grace C#"
        assert stage.view.editor.completion.kind is None

        await stage.type(" #slow")
        await stage.until("#12  Slow start")
        await stage.press("tab")
        assert stage.typed.endswith("C# #12 ")


async def test_a_provider_that_fails_is_reported_and_typing_goes_on(stage):
    async with stage.open(lambda pi: pi.register_completion("#", lambda prefix: 1 / 0)):
        await stage.type("#")
        await stage.until("ZeroDivisionError")
        await stage.type("x")
        assert stage.typed == "#x"


@pytest.mark.parametrize("trigger", ["", "a", "@", "/x", "!", "# ", None, "#"])
async def test_a_trigger_that_is_unusable_or_taken_is_refused(trigger):
    async with open_agent(lambda pi: pi.register_completion("#", lambda prefix: [])) as agent:
        with pytest.raises(RegistrationError, match="taken"):
            agent.pi.register_completion(trigger, lambda prefix: [])


class OnlyDialogs:
    async def confirm(self, title, message):
        return True


@pytest.mark.parametrize("dialogs", [None, OnlyDialogs()])
async def test_a_front_end_without_an_editor_or_a_terminal_says_so(dialogs):
    async with open_agent(dialogs=dialogs) as agent:
        ui = agent.pi.context.ui
        assert ui.set_editor_text("text") is False
        assert ui.editor_text == ""
        assert not ui.has_terminal
        with pytest.raises(LullError, match="only in the terminal app"):
            async with ui.terminal():
                pass


async def test_scripted_dialogs_have_an_editor():
    dialogs = ScriptedDialogs()
    async with open_agent(dialogs=dialogs) as agent:
        agent.pi.context.ui.set_editor_text("text")
        assert dialogs.editor_text == "text"


async def test_an_acp_client_is_shown_the_text_that_was_meant_for_the_editor(tmp_path):
    source = 'def setup(pi):\n    pi.on("agent_end", lambda event, ctx: ctx.ui.set_editor_text("try again"))\n'
    extension = write(tmp_path / "suggest.py", source)
    with FakeServer("openai-chat") as server:
        server.default = say("Done.")
        async with open_editor(tmp_path, *server.flags, "-e", str(extension)) as editor:
            await editor.prompt(await editor.new(), "go")
            assert "> For your next prompt:\n> try again" in editor.text()


LENDER = """
import asyncio

def setup(pi):
    pi.on("session_start", lambda event, ctx: ctx.ui.set_title("my\\x07 title"))

    async def ask(args, ctx):
        async with ctx.ui.terminal():
            print("printed")
            shell = await asyncio.create_subprocess_exec("sh", "-c", "test -t 1 && echo Name?; read -r a; echo $a > a")
            await shell.wait()
            raise ValueError("after the program")

    pi.register_command("ask", ask)
"""


def test_a_program_gets_the_real_terminal_and_the_app_takes_it_back(tmp_path):
    lender = write(tmp_path / "lender.py", LENDER)
    with FakeServer("openai-chat") as server:
        terminal = Terminal([sys.executable, "-m", "lull", *server.flags, "-e", str(lender)], tmp_path)
        try:
            terminal.until(lambda: "\x1b]2;my␇ title\x07".encode() in terminal.output)
            terminal.send("/ask\r")
            terminal.until("Name?")
            assert "printed" in terminal.text
            assert terminal.restored

            terminal.send("Ada\r")
            terminal.until("after the program")
            terminal.send("typing")
            terminal.until("❯ typing")
            assert (tmp_path / "a").read_text() == "Ada\n"
        finally:
            terminal.close()
