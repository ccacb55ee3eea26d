"""What a compaction replaced leaves memory, and is still there for whoever asks."""

import asyncio
import copy
import errno
import gc
import json
import os
import threading
import tracemalloc
import weakref
from itertools import count
from operator import attrgetter

import pytest

from lull.testing import say
from lull_runtime import limits
from lull_runtime.errors import StorageError
from lull_runtime.messages import AssistantMessage, Image, Text, Usage, UserMessage
from lull_runtime.storage import outlines, reader
from lull_runtime.storage.history import History
from lull_runtime.storage.inbox import Inbox
from lull_runtime.storage.message_format import encode_message
from lull_runtime.storage.store import Store
from lull_runtime.storage.totals import Totals
from lull_runtime.system import files, memory

TEXTS = [f"{number} " + "é" * 50_000 for number in range(100)]  # 10 MB on disk, and 5 MB in memory


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "sessions", tmp_path)


def fill(log):
    for text in TEXTS:
        log.append(encode_message(AssistantMessage((Text(text),), usage=Usage(3, 1))))


def compact(log):
    [kept] = log.append(encode_message(UserMessage("kept")), happened=True)
    log.append({"type": "compaction", "summary": "so far", "firstKeptEntryId": kept.id}, happened=True)


def texts(log):
    return [entry.message.text for entry in log.branch if entry.role == "assistant"]


def damage_second_entry(path):
    stored = path.read_bytes().splitlines(keepends=True)
    stored[2] = b"#" + stored[2][1:]
    path.write_bytes(b"".join(stored))


def described(log):
    """All that is asked of a session's entries, and all that is folded from them."""
    names = ("id", "parent_id", "type", "role", "timestamp", "custom_type", "inbox_key", "data", "message")
    entries = list(map(attrgetter(*names), log.entries))
    inbox = Inbox(log)
    folded = vars(Totals().catch_up(log)), log.states, list(inbox.items), inbox.admitted
    return entries, folded, log.problems, log.leaf_id, log.name


@pytest.fixture
def path(store):
    log = store.create()
    fill(log)
    compact(log)
    log.writer.close()
    return log.path


@pytest.mark.parametrize("ending", [b"", b'{"type":"mess'], ids=["whole", "torn"])
@pytest.mark.parametrize("way", ["open", "fork"])
def test_going_on_and_reading_it_all_never_holds_the_compacted_part(store, path, way, ending):
    path.write_bytes(path.read_bytes() + ending)
    tracemalloc.start()
    try:
        log = getattr(store, way)(path)
        Inbox(log)
        log.append(encode_message(UserMessage("next")))
        sent = [message.text for message in History(log).messages]
        matches = sum(entry.message.text == text for entry, text in zip(log.entries, TEXTS, strict=False))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    log.writer.close()

    assert peak < 4_000_000
    assert sent[1:] == ["kept", "next"]
    assert matches == 100
    assert Totals().catch_up(log).input == 300
    assert texts(store.read(log.path)) == TEXTS


def test_a_live_compaction_unloads_what_it_replaced(store):
    log = store.create()
    for _ in range(2):
        fill(log)
        compact(log)
    log.writer.close()

    assert [entry.type for entry in log.entries if entry.is_loaded] == ["message", "compaction"]
    assert [entry.data for entry in log.entries] == [json.loads(line) for line in log.path.open().readlines()[1:]]


def test_what_a_full_disk_holds_up_stays_in_memory(store, monkeypatch):
    def no_room(*_):
        raise OSError(28, "No space left on device")

    log = store.create()
    fill(log)
    monkeypatch.setattr(files, "write_all", no_room)
    log.append(encode_message(AssistantMessage((Text("held"),))), happened=True)
    compact(log)
    with pytest.raises(StorageError):
        log.writer.close()

    assert texts(log) == [*TEXTS, "held"]


def test_going_back_before_the_compaction_sends_the_old_messages(store, path):
    log = store.read(path)
    log.append({"type": "custom", "customType": "lull.position", "parentId": log.entries[2].id})

    assert [message.text for message in History(log).messages] == TEXTS[:3]


def test_a_file_that_is_deleted_while_open_is_still_read_and_put_back(store, path):
    log = store.open(path)
    path.unlink()
    fill(log)
    compact(log)
    log.writer.close()

    assert texts(log) == TEXTS * 2
    assert texts(store.read(path)) == TEXTS * 2


def test_a_line_that_an_editor_takes_out_costs_that_line_only(store, path):
    log = store.read(path)
    header, _, *rest = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join([header, *rest]))

    assert "could not be read: another program took it out" in texts(log)[0]
    assert texts(log)[1:] == TEXTS[1:]


def test_no_copy_is_made_of_a_file_that_cannot_be_read_again(store, path, monkeypatch):
    copy = store.fork(path)

    def fail(*arguments):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "pread", fail)
    with pytest.raises(StorageError, match="Input/output error"):
        copy.append({"type": "custom", "customType": "next"})
    assert not copy.writer.path.exists()


def test_a_passing_read_error_costs_neither_the_session_nor_its_fork_a_summary(store, monkeypatch):
    monkeypatch.setattr(limits, "SESSION_IN_MEMORY_BYTES", 0)
    written = store.create()
    compact(written)
    written.close()
    log = store.read(written.path)

    def fail(*arguments):
        raise OSError(errno.EIO, "Input/output error")

    with monkeypatch.context() as failing:
        failing.setattr(os, "pread", fail)
        History(log).prepare(10)
    fork = store.copy(log, log.branch, log.path)
    fork.append({"type": "custom", "customType": "next"})
    fork.close()

    assert b'"summary":"so far"' in fork.path.read_bytes()


async def test_those_who_wait_for_a_long_sessions_copy_go_on_in_order(store, path):
    copy = store.fork(path)
    order = []

    async def prepare(number):
        await copy.prepare_to_append()
        order.append(number)

    await asyncio.gather(*map(prepare, range(8)))

    assert order == list(range(8))


def test_the_child_of_a_damaged_line_is_forked_with_its_new_parent(store, path):
    damage_second_entry(path)
    first, child = store.fork(path).entries[:2]

    assert child.data["parentId"] == first.id


def test_an_unloaded_entry_can_be_copied_and_keeps_its_message_while_that_is_in_use(store, path):
    entry = store.read(path).entries[0]
    message = entry.message

    assert not entry.is_loaded
    assert entry.message is message
    assert copy.deepcopy(entry).message == message


def test_a_copy_is_whole_when_the_first_try_at_writing_it_fails_halfway(store, path, monkeypatch):
    write_all = files.write_all
    writes = count()

    def fail_once(descriptor, data):
        if next(writes) == 3:
            raise OSError(28, "No space left on device")
        write_all(descriptor, data)

    monkeypatch.setattr(files, "write_all", fail_once)
    log = store.fork(path)
    log.append(encode_message(UserMessage("next")), happened=True)
    log.writer.close()

    assert texts(store.read(log.path)) == TEXTS


ODD_LINES = [
    b'{"type":"message","message":{"role":"hookMessage","customType":"old","content":"x"}}',
    b'{"type":"message","message":{"role":"user","content":"half \\ud800, caf\xe9"}}',
    b'{"type":"message","message":{"role":"user","content":"caf\xe9"},"inboxKey":"sent"}',
    b'{"type":"message","message":{"role":"assistant","content":[],"usage":{"input":1.0,"cost":{"input":2}}}}',
    b'{"type":"message","message":{"role":"assistant","content":[],"usage":{"cost":{"total":2}},"stopReason":"error"}}',
    b'{"type":"message","message":{"role":"assistant","content":[],"usage":{"cost":{"total":0},"costUnknown":true}}}',
    b'{"type":"message","message":7,"timestamp":7}',
    b'{"type":"usage","usage":{"input":5,"cost":{"total":0.5}}}',
    b'{"type":"custom","customType":"theirs","data":[1e999,123456789012345678901234567890]}',
    b'{"type":"custom","customType":"lull.state","data":{"extension":"a","namespace":"n","value":1}}',
    b'{"type":"custom","customType":"lull.state","data":{"extension":"b","namespace":"n","value":2}}',
    b'{"type":"custom","customType":"lull.forget","data":{"extension":"b"}}',
    b'{"type":"custom","customType":"lull.inbox","data":{"op":"add","key":"broken"}}',
    b'{"type":"custom","customType":"lull.inbox","data":{"op":"add","key":"waits","deliverAs":"steer",'
    b'"entry":{"type":"message","message":{"role":"user","content":"later"}}}}',
    b'{"type":"session_info","name":"named"}',
    b'{"type":"of the future"}',
    b'{"type":"message",',
]


@pytest.mark.parametrize("lead", [b"", b"\xef\xbb\xbf", b"\r\n\r\n\0\0"], ids=["clean", "marks", "blank lines"])
def test_skimming_a_file_gives_the_same_session_and_fork_as_parsing_it(store, tmp_path, monkeypatch, lead):
    path = tmp_path / "odd.jsonl"
    stored = [b'{"type":"session","version":3,"id":"odd"}']
    for number, line in enumerate(ODD_LINES):
        stored.append(b'{"id":"%d","parentId":"%d",' % (number, number - 1) + line[1:])
    path.write_bytes(b"\n".join(lead + line for line in [*stored, stored[1]]))

    def read_and_copy():
        fork = store.open(path)
        fork.writer.write(b"")
        fork.writer.close()
        return described(store.read(path)), [json.loads(line) for line in fork.path.read_text().splitlines()[1:]]

    parsed = read_and_copy()
    monkeypatch.setattr(limits, "SESSION_IN_MEMORY_BYTES", 0)

    assert not any(entry.is_loaded for entry in store.read(path).entries)
    assert read_and_copy() == parsed


@pytest.mark.parametrize("meanwhile", ["nothing", "a write", "cancelled"])
async def test_a_long_copy_that_is_written_in_a_thread_has_each_entry_once(store, path, meanwhile):
    log = store.fork(path)
    preparing = asyncio.create_task(log.prepare_to_append())
    await asyncio.sleep(0)
    if meanwhile == "a write":
        log.set_name("named")
    elif meanwhile == "cancelled":
        preparing.cancel()
    await asyncio.wait([preparing])
    await asyncio.get_running_loop().shutdown_default_executor()
    assert log.writer.exists
    log.append(encode_message(UserMessage("next")))
    log.writer.close()

    assert described(store.read(log.path)) == described(log)
    assert not list(log.path.parent.glob("*.tmp"))


async def switch_to(agent, path):
    return await agent.pi.run_when_idle(lambda ctx: ctx.switch_session(path)).result()


async def test_a_large_session_is_read_off_the_event_loop_and_freed_when_it_is_left(agent, path, monkeypatch):
    threads = []
    read_session = reader.read_session
    monkeypatch.setattr(reader, "read_session", lambda at: threads.append(threading.get_ident()) or read_session(at))
    agent.model.otherwise = say("ok")
    gc.disable()  # the app freezes what a long session holds, so no cycle may keep it
    try:
        await switch_to(agent, path)
        await agent.prompt("next")
        entry = weakref.ref(agent.session.entries()[0])
        await agent.pi.run_when_idle(lambda ctx: ctx.new_session()).result()
        await agent.prompt("afresh")
        assert entry() is None
    finally:
        gc.enable()

    assert len(threads) == 1
    assert threading.get_ident() not in threads


async def test_the_first_prompt_leaves_the_compacted_part_unread(agent, store, monkeypatch):
    agent.model.otherwise = say("ok")
    for number in range(30):
        await agent.prompt(f"{number} " + "x" * 20_000)
    path = agent.session.path
    await agent.pi.run_when_idle(lambda ctx: ctx.new_session()).result()
    log = store.open(path)
    compact(log)
    log.close()
    read = set()
    read_line = outlines.LineSource.read
    monkeypatch.setattr(outlines.LineSource, "read", lambda *args: read.add(args[1]) or read_line(*args))

    await switch_to(agent, path)
    await agent.prompt("next")

    assert agent.sent()[-2:] == ["kept", "next"]
    assert 0 < len(read) < 15  # of over 90 entries


async def test_messages_that_cannot_fit_in_memory_are_refused_and_a_new_session_works(agent, store, monkeypatch):
    log = store.create()
    fill(log)
    log.close()
    monkeypatch.setattr(memory, "allowed_bytes", lambda: 20_000_000)
    agent.model.otherwise = say("ok")

    await switch_to(agent, log.path)
    result = await agent.session.prompt("next")
    assert "do not fit in the 20" in result.error
    assert not agent.requests

    await agent.pi.run_when_idle(lambda ctx: ctx.new_session()).result()
    await agent.prompt("afresh")
    assert agent.sent() == ["afresh"]


async def test_a_compaction_of_much_lets_go_of_the_last_request(agent, store):
    log = store.create()
    for _ in range(6):
        log.append(encode_message(UserMessage((Image("A" * 3_000_000, "image/png"),))))
        log.append(encode_message(AssistantMessage((Text("seen"),))))
    log.close()
    agent.model.otherwise = say("ok")
    await switch_to(agent, log.path)
    await agent.prompt("next")
    assert len(agent.session.last_request.messages) == 13

    await agent.pi.run_when_idle(lambda ctx: ctx.compact()).result()

    assert agent.session.last_request is None
