import asyncio
import codecs
import errno
import fcntl
import json
import os
import shutil
import stat
import tempfile
from dataclasses import make_dataclass
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import lull
from lull.testing import ScriptedDialogs, call, open_agent, say
from lull_runtime.errors import SessionLockedError
from lull_runtime.storage.inbox import was_admitted
from lull_runtime.storage.store import Store
from support.agents import rows, when_idle, write

SAMPLES = Path(__file__).parent / "samples"


def texts(agent):
    return [entry.message.text for entry in agent.session.branch() if entry.message]


@pytest.fixture
async def agent(start):
    agent = await start()
    agent.model.otherwise = say("ok")
    return agent


async def test_looking_leaves_no_file_and_a_session_is_private(agent):
    await agent.reopen()
    assert not list(agent.home.rglob("*.jsonl"))

    await agent.prompt("go")
    await agent.reopen()

    assert not [path for path in agent.home.rglob("*") if stat.S_IMODE(path.stat().st_mode) & 0o077]


async def test_the_position_in_the_tree_survives_a_restart(agent):
    await agent.prompt("one")
    target = agent.session.leaf_id
    await agent.prompt("left behind")

    await agent.prompt(f"/tree {target}")
    await agent.prompt("/name a name")
    await agent.reopen(session=None, continue_last=True)
    assert (agent.session.leaf_id, agent.session.name) == (target, "a name")
    await agent.prompt("two")

    assert agent.sent() == ["one", "ok", "two"]
    assert "left behind" in agent.stored()


async def test_the_branch_left_can_be_summarised(agent):
    await agent.prompt("one")
    target = agent.session.leaf_id
    await agent.prompt("a detour")
    agent.model.script(say("the detour failed"))

    await agent.prompt(f"/tree {target} --summarize")
    await agent.prompt("two")

    assert "a detour" in agent.sent(2)[0]
    assert "[User]\none" not in agent.sent(2)[0]
    assert agent.sent()[:2] == ["one", "ok"]
    assert "the detour failed" in agent.sent()[2]


async def test_a_fork_holds_the_branch_up_to_the_entry_and_leaves_the_source_alone(agent):
    agent.model.script(call("ls"))
    await agent.prompt("one")
    calling = next(entry for entry in agent.session.branch() if getattr(entry.message, "calls", None))
    agent.session.set_label(calling.id, "here")
    source, before = agent.session.path, agent.stored()

    await when_idle(agent, lambda ctx: ctx.fork(calling.id))
    await agent.prompt("two")

    assert "took this call back" in agent.sent()[2]
    assert agent.session.labels == {calling.id: "here"}
    assert source.read_text() == before
    assert (await agent.session.list_sessions())[0].parent == str(source)
    with pytest.raises(lull.NotFoundError):
        await when_idle(agent, lambda ctx: ctx.fork("nowhere"))


async def test_a_resumed_session_keeps_its_thinking_level(agent):
    await agent.prompt("one")
    await agent.prompt("/thinking high")
    await agent.reopen()
    await agent.prompt("two")

    assert agent.requests[1].thinking == "high"


async def test_a_closed_session_is_never_written_again(agent):
    await agent.prompt("one")
    closed, before = agent.session, agent.stored()
    await agent.reopen()

    with pytest.raises(lull.StorageError, match="closed"):
        closed.set_name("late")
    assert agent.stored() == before


async def test_a_second_process_is_refused_or_offered_a_fork(agent, start):
    await agent.prompt("one")

    with pytest.raises(lull.SetupError, match="lull --fork"):
        await start(session=agent.session.id[:8])
    second = await start(session=agent.session.id, dialogs=ScriptedDialogs(True))

    assert texts(second) == ["one", "ok"]
    assert second.session.path != agent.session.path
    with pytest.raises(lull.SetupError, match="another process"):
        await second.session.delete_session(agent.session.id)


@pytest.mark.parametrize("content", ["", "just notes\n", '{"type": "session", "version": 4, "id": "x"}\n'])
async def test_a_file_that_is_no_session_is_never_touched(start, tmp_path, content):
    with pytest.raises(lull.SetupError, match=r"notes\.txt"):
        await start(session=write(tmp_path / "notes.txt", content))

    assert (tmp_path / "notes.txt").read_text() == content


async def test_a_named_pipe_is_refused(start, tmp_path):
    os.mkfifo(tmp_path / "pipe")

    with pytest.raises(lull.SetupError, match="not a session file"):
        await start(session=tmp_path / "pipe")


@pytest.mark.parametrize("version", [1, 2, 3])
async def test_pis_sessions_go_on_in_a_copy_that_keeps_what_lull_does_not_know(start, tmp_path, version):
    original = Path(shutil.copy(SAMPLES / f"pi-v{version}.jsonl", tmp_path))
    agent = await start(session=original)
    agent.model.script(say("ok"))

    await agent.prompt("next")

    assert "Set up the project." in agent.sent()[0]
    assert agent.sent()[1:] == ["Read a", "", "text", "a note", "next"]
    assert original.read_bytes() == (SAMPLES / original.name).read_bytes()
    assert agent.stored().count('"future"') == 3
    assert rows(agent)[0]["version"] == 3


async def test_the_branch_leaves_out_a_record_of_lulls_own_that_pi_went_on_from(start, tmp_path):
    lines = [
        {"type": "session", "version": 3, "id": "shared", "lull": 1},
        {"type": "message", "id": "one", "parentId": None, "message": {"role": "user", "content": "in Lull"}},
        {"type": "custom", "id": "record", "parentId": "one", "customType": "lull.position"},
        {"type": "message", "id": "two", "parentId": "record", "message": {"role": "user", "content": "in pi"}},
    ]
    path = write(tmp_path / "shared.jsonl", "".join(json.dumps(line) + "\n" for line in lines))

    agent = await start(session=path)

    assert [entry.id for entry in agent.session.branch()] == ["one", "two"]
    assert [entry.id for entry in agent.session.branch("two")] == ["one", "two"]


async def test_the_sample_of_lulls_first_format_opens_whole(start, tmp_path):
    def notes(pi):
        states.append(pi.register_session_state("mode", Mode))

    Mode, states = make_dataclass("Mode", [("on", bool, False)]), []
    agent = await start(notes, session=shutil.copy(SAMPLES / "lull-v1.jsonl", tmp_path))
    agent.model.script(say("ok"))

    assert not (await agent.pi.send_message("again", id="kept")).enqueued
    await agent.prompt("next")

    assert agent.session.name == "sample"
    assert list(agent.session.labels.values()) == ["here"]
    assert states[0].get().on
    assert agent.sent()[:2] == ["a note", "one"]
    assert agent.sent()[-3:] == ["still pending", "parked", "next"]
    assert "left behind" not in agent.sent()
    assert agent.session.path == tmp_path / "lull-v1.jsonl"


SAVED_AS = {
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf and blank lines": lambda text: ("\n" + text.replace("\n", "\r\n \r\n")).encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "cp1252": lambda text: text.encode("cp1252"),
    "no last line end": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("how", SAVED_AS)
async def test_a_session_that_an_editor_saved_again_goes_on(agent, how):
    await agent.prompt("café")
    path, text = agent.session.path, agent.stored()
    await agent.reopen(session=None)
    path.write_bytes(SAVED_AS[how](text))

    await agent.reopen(session=path)
    await agent.prompt("two")
    await agent.reopen()

    assert texts(agent) == ["café", "ok", "two", "ok"]
    assert not agent.notices


@pytest.mark.parametrize("damage", [b"{not json", b"[" * 100_000, b"\xff\xfe\0", b"42", b'{"type": "message"}'])
async def test_a_damaged_line_costs_that_line_only(agent, damage):
    for text in ("one", "two", "three"):
        await agent.prompt(text)
    path = agent.session.path
    await agent.reopen(session=None)
    lines = path.read_bytes().split(b"\n")
    at = max(at for at, line in enumerate(lines[:-7]) if b'"assistant"' in line)
    path.write_bytes(b"\n".join([*lines[:at], damage, *lines[at + 1 :]]))

    await agent.reopen(session=path)

    assert texts(agent) == ["one", "two", "ok", "three", "ok"]
    assert f"damaged line {at + 1};" in agent.notices[0]


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "id", "op", "text"]), inner),
    max_leaves=4,
)


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield value, key
        yield from places(item)


@given(
    st.sampled_from(["lull-v1", "pi-v1", "pi-v3"]),
    st.lists(st.tuples(st.integers(0), json_values), min_size=1, max_size=6),
)
def test_whatever_a_field_holds_the_session_opens_and_goes_on(sample, changes):
    header, *entries = map(json.loads, (SAMPLES / f"{sample}.jsonl").read_text().splitlines())
    for number, value in changes:
        holder, key = (found := list(places(entries)))[number * 7919 % len(found)]
        holder[key] = value

    async def go_on(path):
        async with open_agent(session=path) as agent:
            agent.model.otherwise = say("ok")
            assert (await agent.prompt("next")).text == "ok"
            assert "next" in agent.sent()
            assert [(await agent.prompt(command)).error for command in ("/session", "/clone", "/export")] == [None] * 3
            assert (await agent.session.list_sessions())[0].error is None

    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(
            go_on(write(Path(folder, "s.jsonl"), "".join(json.dumps(row) + "\n" for row in [header, *entries])))
        )


@given(
    st.lists(
        st.text(st.characters() | st.sampled_from("\u2028\u2029\x85\r\n\0\ud83d"), max_size=20), min_size=1, max_size=3
    )
)
def test_any_text_comes_back_as_it_was_stored(prompts):
    prompts = [f"<{text}>" for text in prompts]

    async def round_trip():
        async with open_agent() as agent:
            agent.model.otherwise = lambda request: say(request.messages[-1].text)
            for text in prompts:
                await agent.prompt(text)
            await agent.reopen()
            assert len(agent.stored().splitlines()) == len(rows(agent))
            return texts(agent)

    assert asyncio.run(round_trip()) == [text for text in prompts for _ in "12"]


async def test_a_very_long_session_opens_without_recursion(start, tmp_path):
    message = {"role": "user", "content": "x"}
    entries = [
        {"type": "message", "id": str(n), "parentId": str(n - 1) if n else None, "message": message}
        for n in range(30_000)
    ]
    text = "\n".join(map(json.dumps, [{"type": "session", "version": 3, "id": "long"}, *entries]))
    agent = await start(session=write(tmp_path / "long.jsonl", text), persist=False)

    await agent.prompt("/fork 29000")

    assert len(agent.session.branch()) == 29_000


async def test_a_session_file_that_is_deleted_while_open_is_put_back(agent):
    await agent.prompt("one")
    shutil.rmtree(agent.home / "sessions")
    await agent.prompt("two")
    await agent.reopen()

    assert texts(agent) == ["one", "ok", "two", "ok"]


async def test_on_a_full_disk_a_prompt_is_refused_and_a_finished_result_is_kept(agent, monkeypatch):
    real_write, full = os.write, []

    def write_until_full(descriptor, data):
        if full and os.fstat(descriptor).st_ino == agent.session.path.stat().st_ino:
            real_write(descriptor, bytes(data[:10]))
            raise OSError(errno.ENOSPC, "No space left on device")
        return real_write(descriptor, data)

    monkeypatch.setattr(os, "write", write_until_full)
    agent.pi.register_tool(lambda: full.append(True) or "finished", name="fill")
    agent.model.script(call("fill"))

    assert "No space left" in (await agent.prompt("one")).error
    assert len(agent.requests) == 1
    with pytest.raises(lull.AdmissionError, match="No space left"):
        await agent.session.submit("refused")
    full.clear()
    await agent.prompt("two")
    await agent.reopen()

    assert texts(agent) == ["one", "", "finished", "two", "ok"]
    assert not any("damaged" in text for text in agent.notices)


def can_flock(path):
    """Take and free the lock as the first release does: `flock` on the session file itself."""
    with open(path, "ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


async def test_the_lock_excludes_an_earlier_release_both_ways(agent):
    await agent.prompt("one")
    path = agent.session.path
    assert not can_flock(path)

    await agent.reopen(session=path)
    assert not can_flock(path)

    await agent.reopen(session=None)
    with open(path, "ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with pytest.raises(SessionLockedError):
            Store(path.parent.parent, path.parent).open(path)


async def test_a_key_counts_as_admitted_only_in_a_whole_inbox_record(agent, tmp_path):
    await agent.prompt("one")
    path = agent.session.path
    lines = path.read_text().splitlines()
    at = next(at for at, line in enumerate(lines) if '"op":"add"' in line)
    key = json.loads(lines[at])["data"]["key"]
    cut_short = tmp_path / "cut.jsonl"
    cut_short.write_text("\n".join(lines[: at + 1])[:-1])

    assert was_admitted(path, key)
    assert not was_admitted(path, "another")
    assert not was_admitted(cut_short, key)
    assert not was_admitted(tmp_path / "missing.jsonl", key)
