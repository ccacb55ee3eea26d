"""A session whose file is overwritten while it is open keeps all that can be kept, and says what cannot."""

import pytest

from lull.testing import say
from lull_runtime import limits
from lull_runtime.messages import AssistantMessage, ShellMessage, Text, Usage, UserMessage
from lull_runtime.storage.log import STATE, record
from lull_runtime.storage.message_format import encode_message
from lull_runtime.storage.store import Store
from support.agents import when_idle

FOREIGN = b"something else entirely\n"
NOTE = "[This message could not be read: another program took it out of the session's file.]"


def texts(agent):
    return [entry.message.text for entry in agent.session.branch() if entry.message]


def write_over_the_start(path):
    with path.open("r+b") as file:
        file.write(FOREIGN)


def replace(path):
    path.unlink()
    path.write_bytes(FOREIGN)


@pytest.fixture
async def agent(start):
    agent = await start()
    agent.model.otherwise = say("ok")
    return agent


@pytest.fixture
async def path(agent, tmp_path, monkeypatch):
    """The file of a compacted session that is open, and too large to be kept in memory."""
    monkeypatch.setattr(limits, "SESSION_IN_MEMORY_BYTES", 0)
    log = Store(tmp_path / "stored", agent.session.cwd).create()
    log.append(encode_message(UserMessage("old")), encode_message(AssistantMessage((Text("older"),), usage=Usage(7))))
    log.set_name("named")
    log.append(record(STATE, {"extension": "some", "namespace": "n", "version": 1, "value": 5}))
    [kept] = log.append(encode_message(UserMessage("kept")))
    log.set_label(kept.id, "marked")
    log.append({"type": "compaction", "summary": "so far", "firstKeptEntryId": kept.id})
    log.append(encode_message(ShellMessage("ls", "files", 0)))
    log.close()
    await when_idle(agent, lambda ctx: ctx.switch_session(log.path))
    await agent.session.warm_up()
    return log.path


@pytest.mark.parametrize("goes_on", [True, False], ids=["goes on", "quits"])
@pytest.mark.parametrize("overwrite", [lambda path: path.write_bytes(FOREIGN), write_over_the_start, replace])
async def test_a_small_session_is_saved_again_whole(agent, overwrite, goes_on):
    await agent.prompt("one")
    path = agent.session.path
    overwrite(path)
    left = path.read_bytes()
    if goes_on:
        await agent.prompt("two")
    await agent.reopen()

    [set_aside] = path.parent.glob("*.bak")
    [warning] = agent.notices
    assert set_aside.read_bytes() == left
    assert "Lull saved the session again, whole." in warning
    assert str(set_aside) in warning
    assert texts(agent) == (["one", "ok", "two", "ok"] if goes_on else ["one", "ok"])


async def test_a_change_that_takes_nothing_out_is_left_alone(agent):
    await agent.prompt("one")
    path = agent.session.path
    path.write_bytes(path.read_bytes().replace(b'"one"', b'"edited"').rstrip())
    await agent.prompt("two")
    await agent.reopen()

    assert texts(agent) == ["edited", "ok", "two", "ok"]
    assert not agent.notices


async def test_a_large_session_keeps_what_is_in_memory_and_counts_the_rest(agent, path):
    path.write_bytes(FOREIGN)
    await agent.prompt("next")
    sent = agent.sent()
    await agent.reopen()
    await agent.prompt("again")

    [warning] = agent.notices
    assert "but for 2 of its 8 entries, which were only in that file and are lost" in warning
    assert texts(agent)[:7] == [NOTE, NOTE, "kept", "so far", "files", "next", "ok"]
    assert agent.sent()[: len(sent)] == sent
    assert NOTE not in sent
    assert agent.session.name == "named"
    assert list(agent.session.labels.values()) == ["marked"]
    assert agent.session.totals().input >= 7
    assert Store(path.parent, path.parent).read(path).states["some", "n"]["value"] == 5


async def test_lines_that_are_still_there_are_kept(agent, path):
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[2:4]))
    await agent.prompt("next")
    await agent.reopen()

    assert "but for 1 of its 8 entries" in agent.notices[0]
    assert texts(agent)[:4] == [NOTE, "older", "kept", "so far"]


async def test_a_fork_reads_its_own_file_once_the_one_that_it_came_from_is_overwritten(agent, path):
    await when_idle(agent, lambda ctx: ctx.fork())
    path.write_bytes(FOREIGN)

    assert texts(agent) == ["old", "older", "kept", "so far", "files"]


async def test_a_copy_that_is_made_too_late_says_what_it_lacks(agent, path):
    theirs = path.with_name("theirs.jsonl")
    theirs.write_bytes(path.read_bytes().replace(b',"lull":1', b""))
    await when_idle(agent, lambda ctx: ctx.switch_session(theirs))
    await agent.session.warm_up()
    theirs.write_bytes(FOREIGN)
    await agent.prompt("next")

    assert "so the copy lacks" in agent.notices[0]
    assert "kept" in agent.sent()
    assert theirs.read_bytes() == FOREIGN
