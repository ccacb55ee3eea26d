"""What a compaction replaced leaves memory, and is still there for whoever asks."""

import copy
import json
import tracemalloc

import pytest

from lull_runtime.errors import StorageError
from lull_runtime.messages import AssistantMessage, Text, Usage, UserMessage
from lull_runtime.storage import lines
from lull_runtime.storage.entries import encode_message
from lull_runtime.storage.history import History
from lull_runtime.storage.inbox import Inbox
from lull_runtime.storage.store import Store, side_file
from lull_runtime.storage.totals import Totals
from lull_runtime.system import files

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
    entries = [(one.id, one.parent_id, one.type, one.role, one.timestamp, one.usage, one.data) for one in log.entries]
    return entries, log.problems, log.leaf_id, log.name


def open_and_close(store, path):
    log = store.open(path)
    log.writer.close()
    return log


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

    assert "could not be read" in texts(log)[0]
    assert texts(log)[1:] == TEXTS[1:]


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


@pytest.mark.parametrize("damaged", [False, True])
def test_the_second_opening_parses_no_compacted_line_and_gives_the_same_session(store, path, monkeypatch, damaged):
    if damaged:
        damage_second_entry(path)
    first = described(open_and_close(store, path))
    parsed = []
    parse_line = lines.parse_line
    monkeypatch.setattr(lines, "parse_line", lambda line: parsed.append(line) or parse_line(line))

    log = open_and_close(store, path)

    assert len(parsed) < 5
    assert described(log) == first


@pytest.mark.parametrize("change", ["edited log", "longer log", "cut index", "wrong index", "empty index"])
def test_an_index_never_changes_what_is_opened(store, path, change):
    open_and_close(store, path)
    index = side_file(path, "index")
    saved = index.read_bytes()
    if change == "edited log":
        damage_second_entry(path)
    elif change == "longer log":
        log = store.open(path)
        log.set_name("named")
        fill(log)
        compact(log)
        log.writer.close()
    else:
        changed = {"cut index": saved[:500], "wrong index": saved.replace(b"assistant", b"user"), "empty index": b""}
        index.write_bytes(changed[change])

    for _ in range(2):
        assert described(open_and_close(store, path)) == described(store.read(path))


def test_the_index_holds_no_text_and_is_deleted_with_its_session(store, path):
    open_and_close(store, path)
    index = side_file(path, "index")
    assert "é" not in index.read_text()

    store.delete(path)

    assert not index.exists()
