"""Approvals, plan mode and rewind in the terminal app. After a deliberate change, run with --snapshot-update."""

import asyncio

import pytest

from lull.testing import call, say
from support.stage import Stage

CODE = "def total(prices):\n    return sum(prices[1:])\n"
EDIT = call("edit", path="cart.py", edits=[{"oldText": "prices[1:]", "newText": "prices"}])
PLAN = "1. Sum every price in cart.py.\n2. Add a test for an empty cart.\n3. Run the tests."


async def ask(stage, turn):
    stage.model.script(turn)
    await stage.type("fix the total\r")
    await stage.until("Allow once")


async def approval_of_a_command(stage):
    await ask(stage, call("bash", command="pytest -q tests/test_cart.py"))


async def approval_of_an_edit(stage):
    await stage.say("/permissions ask")
    await ask(stage, EDIT)


async def approval_of_a_secret(stage):
    await ask(stage, call("read", path=".env"))


async def plan_answers(stage):
    stage.model.script(EDIT, call("present_plan", plan=PLAN))
    await stage.say("/plan fix the total")
    await stage.until("/plan reject")


async def plan_card(stage):
    await plan_answers(stage)
    await stage.press("escape")
    await stage.until("alt+a to answer")


async def work(stage):
    stage.model.script(EDIT, call("write", path="test_cart.py", content="assert total([]) == 0\n"), say("Fixed."))
    await stage.say("fix the total")
    stage.write("test_cart.py", "assert total([1]) == 1\n")


async def diff(stage):
    await work(stage)
    await stage.say("/diff .")
    await stage.until("Includes edits")


async def undo_question(stage):
    await work(stage)
    await stage.type("/undo\r")
    await stage.until("Warning")


async def undone(stage):
    await undo_question(stage)
    await stage.answer("enter")
    await stage.until("Went back")
    await stage.idle()


SCENES = [approval_of_a_command, approval_of_an_edit, approval_of_a_secret, plan_card, plan_answers]
SCENES += [diff, undo_question, undone]


@pytest.mark.parametrize("play", SCENES)
def test_screen(play, snap_compare, monkeypatch):
    monkeypatch.setattr("lull_tui.transcript.tool_call_item.duration", lambda seconds: "12 ms")
    stage = Stage()
    stage.write("cart.py", CODE)

    async def run(pilot):
        await stage.ready()
        await play(stage)
        await asyncio.sleep(0)
        stage.repaint()

    assert snap_compare(stage.build(discover_extensions=True, arguments=[]), terminal_size=(80, 24), run_before=run)
