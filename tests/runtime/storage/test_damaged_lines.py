"""One damaged line costs that line, and changes the meaning of no other."""

import json

import pytest

from lull.testing import call, say
from support.agents import rows, when_idle


async def damage(agent, chosen):
    """Leave the session, overwrite the first line whose row is `chosen`, and open the session again."""
    path = agent.session.path
    await when_idle(agent, lambda ctx: ctx.new_session())
    lines = path.read_text().splitlines(keepends=True)
    index = next(index for index, line in enumerate(lines) if chosen(json.loads(line)))
    lines[index] = "#" * len(lines[index]) + "\n"
    path.write_text("".join(lines))
    await when_idle(agent, lambda ctx: ctx.switch_session(path))


def says(text):
    return lambda row: row["type"] != "custom" and f'"{text}"' in json.dumps(row)


@pytest.mark.parametrize("lost", ["one", "two", "a note"])
async def test_a_delivered_message_whose_line_is_damaged_keeps_its_place_and_is_not_sent_again(agent, lost):
    agent.model.otherwise = say("ok")
    await agent.prompt("one")
    await agent.pi.send_message("a note")
    await agent.prompt("two")
    before = agent.sent()

    await damage(agent, says(lost))
    await agent.prompt("three")

    assert agent.sent() == [*before, "ok", "three"]


@pytest.mark.parametrize("role", ["assistant", "toolResult"])
async def test_a_message_that_still_waits_is_not_taken_for_the_damaged_one(agent, role):
    @agent.pi.register_tool
    async def note() -> str:
        """Leave a note for the next run."""
        await agent.pi.send_message("for later")
        return "noted"

    agent.model.script(call("note"), call("ls"), say("ok"))
    await agent.prompt("one")
    last = [row for row in rows(agent) if row.get("message", {}).get("role") == role][1]

    await damage(agent, lambda row: row["id"] == last["id"])

    assert [message.text for message in agent.session.pending_messages()] == ["for later"]


async def test_a_damaged_branch_point_brings_no_abandoned_branch_back(agent):
    agent.model.script(say("first"), say("abandoned"), say("kept"), say("last"))
    await agent.prompt("one")
    branch_point = agent.session.leaf_id
    await agent.prompt("a wrong turn")
    await agent.pi.run_when_idle(lambda ctx: ctx.navigate_tree(branch_point)).result()
    await agent.prompt("two")

    await damage(agent, says("first"))
    await agent.prompt("three")

    assert agent.sent() == ["one", "two", "kept", "three"]


async def test_an_entry_of_an_unknown_type_is_named(agent):
    agent.model.otherwise = say("ok")
    await agent.prompt("one")
    with agent.session.path.open("a") as file:
        file.write(json.dumps({"type": "hologram", "id": "x", "parentId": agent.session.leaf_id}) + "\n")
        file.write(json.dumps({"type": "message", "id": "y", "parentId": "x", "message": {"role": "voice"}}) + "\n")
    await agent.reopen()
    assert "entries of an unknown type (hologram, message of voice) are kept" in agent.notices[-1]


@pytest.mark.parametrize(
    "content", [b"", bytes(4096), b'{"type":"session","version":3,'], ids=["empty", "NULs", "torn"]
)
async def test_an_empty_newest_file_does_not_hide_the_last_session(agent, content):
    agent.model.otherwise = say("ok")
    await agent.prompt("one")
    session_id = agent.session.id
    await agent.pi.run_when_idle(lambda ctx: ctx.new_session()).result()
    agent.session.path.with_name("2999_empty.jsonl").write_bytes(content)
    await agent.reopen(continue_last=True)
    assert agent.session.id == session_id
