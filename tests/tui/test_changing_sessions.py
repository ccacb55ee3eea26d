"""What the user sees when the session is about to change."""

import pytest

from lull.testing import hang, say
from support.stage import Stage


async def test_escape_takes_a_queued_command_back_into_the_editor():
    stage = Stage()
    stage.model.script(hang("Working"))
    async with stage.open():
        await stage.type("go\r")
        await stage.until("Working")
        session_id = stage.session.id
        await stage.type("/new\r")
        await stage.until("when idle")
        await stage.press("escape")
        await stage.until("❯ /new")
        await stage.session.wait_for_idle()
        assert stage.session.id == session_id


async def test_what_is_said_while_a_session_ends_stays_on_the_screen_of_the_next():
    def parting(pi):
        pi.on("session_shutdown", lambda event, ctx: ctx.ui.notify("The server was stopped."))

    stage = Stage()
    stage.model.otherwise = say("Done.")
    async with stage.open(parting):
        await stage.type("go\r")
        await stage.until("Done.")
        await stage.idle()
        left = stage.session.id
        await stage.say("/new")
        await stage.until(lambda: "/hotkeys for more" in stage.screen and "Done." not in stage.screen)
        await stage.until("The server was stopped.")
        assert stage.session.id != left


async def test_a_queued_command_does_not_come_back_in_front_of_a_prompt_and_swallow_it():
    stage = Stage()
    stage.model.script(hang("Working"))
    async with stage.open():
        await stage.type("go\r")
        await stage.until("Working")
        await stage.type("/reload\r")
        await stage.until("when idle")
        await stage.type("keep this\r")
        await stage.until("steer")
        await stage.press("escape")
        await stage.until("/reload was cancelled")
        await stage.until("❯ keep this")


@pytest.mark.parametrize("command", ["/clone", "/fork"])
async def test_a_copy_of_a_session_keeps_its_name(command):
    stage = Stage()
    stage.model.otherwise = say("Done.")
    async with stage.open():
        await stage.say("go")
        await stage.say("/name parser work")
        await stage.type(f"{command}\r")
        if command == "/fork":
            await stage.answer("enter")
        await stage.until("This is now a")
        await stage.press("ctrl+u")
        await stage.type("/resume\r")
        await stage.until("└ parser work (copy)")
