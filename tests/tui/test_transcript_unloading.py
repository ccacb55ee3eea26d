"""The transcript lets go of live messages that were compacted away, and shows the same as before."""

import gc
import weakref

from lull_runtime import events
from lull_runtime.messages import Image, UserMessage
from lull_runtime.storage.message_format import encode_message
from lull_runtime.storage.store import Store
from lull_tui.transcript.history import TranscriptHistory
from lull_tui.transcript.tool_labels import no_tool
from support.transcript import answer, used


def drawn(history):
    return [[block.text for item in history[slot] for block in item.blocks(True)] for slot in range(len(history))]


def test_compacted_live_messages_leave_memory_and_are_drawn_as_before(tmp_path):
    log = Store(tmp_path, tmp_path).create()
    history = TranscriptHistory([], lambda *_: None, no_tool)
    prompt = UserMessage((Image("A" * 2_000_000, "image/png"),))
    for message in (prompt, *used("read", {"path": "a.py"}, "the file's text"), answer("done")):
        [entry] = log.append(encode_message(message))
        history.apply(events.MessageEnd(entry.message, entry.id))
        history.apply(events.Notification("a notice", "info"))
    before = drawn(history)
    held = [weakref.ref(log.entries[0].message), weakref.ref(log.entries[2].message)]

    log.append({"type": "compaction", "summary": "so far", "firstKeptEntryId": entry.id})
    log.writer.close()
    history.unload(log.branch)
    gc.collect()

    assert [message() for message in held] == [None, None]
    assert "the file's text" in str(before)
    assert drawn(history) == before
