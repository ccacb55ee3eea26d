"""Extensions draw calls, results, messages, entries and thinking, and choose the theme and the working mark."""

from lull.testing import call, hang, open_agent, say
from support.stage import Stage


def drawing(pi):
    pi.register_call_renderer("ls", lambda args, expanded: f"call {args['path']} {expanded}")
    pi.register_result_renderer("ls", lambda result, expanded: f"result {result.name} {expanded}")
    pi.register_message_renderer(lambda message, expanded: f"message {message.text} {expanded}")
    pi.register_entry_renderer("mark", lambda data, expanded: f"entry {data} {expanded}")
    pi.register_thinking_renderer(lambda line, expanded: f"pondering {line}")

    @pi.on("input")
    async def add(event, ctx):
        pi.append_entry("mark", 7)
        await pi.send_message("note")


async def test_each_kind_is_drawn_closed_and_open_and_again_from_the_file():
    async with Stage().open(drawing) as stage:
        stage.model.script(call("ls", path="."), say("Finished.", thinking="hm"))
        await stage.type("go\r")
        await stage.until("pondering hm")
        items = ("call .", "result ls", "message note", "entry 7")
        for item in items:
            await stage.until(f"{item} False")

        await stage.pi.run_when_idle(lambda ctx: ctx.fork()).result()
        await stage.press(stage.view.keys.keys("toggle_tools")[0])
        for item in items:
            await stage.until(f"{item} True")


async def test_a_renderer_that_can_match_nothing_is_reported():
    def typo(pi):
        pi.register_result_renderer("bsh", lambda result, expanded: "")

    async with open_agent(typo) as agent:
        assert agent.notices == ['The renderer of typo for "bsh" matches no tool; did you mean "bash"?']


async def test_the_theme_and_the_indicator_are_set_and_no_key_handler_keeps_esc_from_stopping_work():
    async with Stage().open() as stage:
        stage.pi.context.ui.set_theme("light")
        stage.pi.context.ui.set_working_indicator("<*>")
        stage.model.script(hang())
        await stage.type("go\r")
        await stage.model.asked()
        await stage.until("<*> ")
        await stage.until(lambda: stage.view.theme.name == "light")

        stage.pi.register_editor_keys(lambda key, editor: True)
        await stage.press("escape")
        await stage.until(lambda: stage.pi.context.is_idle)


async def test_highlighted_words_are_coloured_letter_by_letter():
    async with Stage().open() as stage:
        await stage.type("a Hot one")
        stage.pi.context.ui.set_editor_highlights({"hot": ["#ff0001", "#00ff01"]})

        await stage.until(lambda: "#00ff01" in stage.view.app.export_screenshot())
        await stage.until("a Hot one")


async def test_a_call_that_an_extension_draws_still_shows_that_it_failed():
    async with Stage().open(drawing) as stage:
        stage.model.script(call("ls", path="."), call("ls", path="missing"), say("Finished."))
        await stage.type("go\r")
        await stage.until("Finished.")

        assert "call missing" in stage.screen
        assert "✗ ls missing" in stage.screen.lower()
        assert "✓" not in stage.screen


async def test_the_greeting_stands_above_an_extensions_entries():
    async with Stage().open(drawing) as stage:
        stage.pi.append_entry("mark", 7)
        await stage.pi.run_when_idle(lambda ctx: ctx.fork()).result()
        await stage.until("entry 7")
        await stage.until(lambda: stage.screen.index("/ commands") < stage.screen.index("entry 7"))
