"""A long session's first request is prepared ahead, and is what it would have been otherwise. These count work."""

import asyncio
import json
from collections import Counter

import pytest

from lull_extensions.opening import create_session
from lull_extensions.options import Options
from lull_runtime.providers import request_encoder as encoding
from lull_runtime.providers import transport
from lull_runtime.storage import entries
from lull_runtime.system import pacing
from lull_runtime.system.paths import Paths
from support.servers import FakeServer, call, say

KEY = 'sk-12345678"90abcdef'


@pytest.fixture
def server():
    with FakeServer("openai-chat") as server:
        server.default = say("Done.")
        yield server


@pytest.fixture
async def resume(server, tmp_path):
    """Opens a file of pi's with 2,000 messages."""
    rows = [{"type": "session", "version": 3, "id": "theirs", "cwd": str(tmp_path)}]
    for number in range(2000):
        text = f"message {number}" + f" holds {KEY} and a password" * (number == 1234)
        message = {"role": "assistant" if number % 2 else "user", "content": [{"type": "text", "text": text}]}
        parent = str(number - 1) if number else None
        rows.append({"type": "message", "id": str(number), "parentId": parent, "message": message})
    (path := tmp_path / "pi.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    sessions = []

    async def resume(*extensions):
        model = {"base_url": server.url, "api": "openai-chat", "model": "fake", "context_window": 10_000_000}
        sessions.append(await create_session(Options(tmp_path, session=str(path), extensions=extensions, **model)))
        await sessions[-1].start()
        return sessions[-1]

    yield resume
    for session in sessions:
        await session.close()


@pytest.fixture
def work(monkeypatch):
    counts = Counter()

    def count(module, name):
        original = getattr(module, name)
        monkeypatch.setattr(module, name, lambda value: counts.update([name]) or original(value))

    for module, name in (entries, "decode_message"), (encoding, "to_json"):
        count(module, name)
    return counts


def stored():
    return "".join(path.read_text() for path in Paths.locate().sessions.rglob("*.jsonl"))


async def test_after_warming_up_no_request_goes_over_the_old_messages_again(resume, server, work):
    session = await resume()
    await session.warm_up()
    assert min(work.values()) >= 2000
    assert len(work) == 2
    assert not stored()
    assert not server.requests

    work.clear()
    server.script(call("ls"), call("ls", path="."))
    await session.prompt("go on")

    assert len(server.requests) == 3
    assert b"message 1999" in server.requests[-1].raw
    assert max(work.values()) < 50
    assert stored().count('"text":"message ') == 2000


async def test_warming_up_does_not_change_the_request(resume, server):
    cold, warm = await resume(), await resume()
    await warm.warm_up()

    await cold.prompt("go on")
    await warm.prompt("go on")

    assert server.requests[0].raw == server.requests[1].raw


async def test_a_key_stored_after_warming_up_stays_out_of_the_copy(resume):
    session = await resume()
    await session.warm_up()
    session.catalog.credentials.set("openai", KEY)

    await session.prompt("go on")

    assert "message 1234 holds [redacted key] and" in stored()


async def test_a_secret_that_a_redactor_learns_after_warming_up_reaches_neither_disk_nor_wire(resume, server):
    secrets = []

    def learner(pi):
        pi.register_redactor(lambda text: text.replace(secrets[0], "[secret]") if secrets else text)

    session = await resume(learner)
    await session.warm_up()
    secrets.append("a password")

    await session.prompt("go on")

    for text in stored(), server.requests[0].raw.decode():
        assert "and [secret]" in text
        assert "a password" not in text


async def test_other_work_goes_on_while_the_history_is_redacted_to_be_shown(resume, monkeypatch):
    monkeypatch.setattr(pacing, "SLICE", 0)
    order = []

    def hide(text):
        if text == "message 0":
            asyncio.get_running_loop().call_soon(order.append, "a key")
        elif text == "message 1999":
            order.append("the last message")
        return text.replace("a password", "[secret]")

    session = await resume(lambda pi: pi.register_redactor(hide))
    next_request, last_request = await session.next_and_last_request()

    assert order[:2] == ["a key", "the last message"]
    assert next_request.messages[1234].text.endswith("and [secret]")
    assert last_request is None


async def test_a_request_that_is_sent_in_parts_arrives_whole(resume, server, monkeypatch):
    whole, in_parts = await resume(), await resume()

    await whole.prompt("go on")
    monkeypatch.setattr(transport, "_PART_BYTES", 1000)
    await in_parts.prompt("go on")

    assert server.requests[1].raw == server.requests[0].raw
    assert server.requests[1].headers == server.requests[0].headers
