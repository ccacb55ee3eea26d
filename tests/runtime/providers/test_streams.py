import json
from dataclasses import replace
from http.server import BaseHTTPRequestHandler

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lull_runtime import limits
from lull_runtime.messages import UserMessage
from lull_runtime.models import ProviderError, Request
from lull_runtime.providers.formats import wire_format
from support.servers import APIS, Turn
from support.servers_streams import events, frame

every_api = pytest.mark.parametrize("api", APIS)
JUNK = [None, True, -1, 1e999, "", "\ud800", "error", [], [None], [{}], {}, {"type": []}]


def read(api, *chunks):
    """Parse a body that arrives in these chunks. Returns the reply, and the text that its deltas showed."""
    parser = wire_format(api).parser()
    deltas = []
    for chunk in chunks:
        parser.feed(chunk)
        deltas.extend(parser.take_deltas())
    parser.end_body()
    return parser.finish(), "".join(delta.text for delta in deltas if delta.kind == "text")


@every_api
@given(st.text(max_size=30), st.sampled_from([b"\n", b"\r\n", b"\r"]), st.integers(1, 200))
def test_any_chunking_and_line_end_gives_the_same_reply(api, text, line_end, size):
    text += "\u2028é😀"
    body = b"".join(events(api, Turn(text, [("read", {"path": text})], text, piece=3))).replace(b"\n", line_end)

    reply, shown = read(api, *(body[start : start + size] for start in range(0, len(body), size)))

    assert (reply.content[0].text, reply.text, shown, reply.calls[0].arguments) == (text, text, text, {"path": text})
    whole = read(api, body.rstrip())[0]
    assert replace(whole, content=whole.content[:-1]) == replace(reply, content=reply.content[:-1])


def damaged(value):
    yield from JUNK
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        for other in damaged(item):
            yield value | {key: other} if isinstance(value, dict) else [*value[:key], other, *value[key + 1 :]]


@every_api
def test_junk_in_any_field_gives_a_storable_reply_or_a_provider_error(api):
    frames, refused = list(events(api, Turn("hi", [("read", {})], "hm"))), 0
    for position, original in enumerate(frames):
        if b"data: {" not in original:
            continue
        for event in damaged(json.loads(original.partition(b"data: ")[2])):
            try:
                reply, _ = read(
                    api, *frames[:position], f"data: {json.dumps(event)}\n\n".encode(), *frames[position + 1 :]
                )
            except ProviderError:
                refused += 1
            else:
                assert reply.text.encode() is not None
                assert all(type(c.arguments) is dict and c.id for c in reply.calls)
    assert refused


@every_api
@pytest.mark.parametrize("arguments", ['{"path": "a', "[1]", '{"n": NaN}', '{"s": "\\ud83d"}', '{"a":' * 3000])
def test_unreadable_arguments_mark_the_call(api, arguments):
    [call] = read(api, *events(api, Turn(calls=[("write", arguments)], piece=5000)))[0].calls
    assert call.malformed
    assert call.arguments == {}


@every_api
def test_no_call_of_a_truncated_reply_can_run(api):
    reply, _ = read(api, *events(api, Turn(calls=[("write", {"path": "a"})], truncated=True)))
    assert reply.stop_reason == "length"
    assert reply.calls[0].malformed


@every_api
def test_a_surrogate_pair_split_between_deltas_is_joined(api):
    reply, shown = read(api, *events(api, Turn("\ud83d\ude00 \ud83d!", piece=1)))
    assert shown == "😀 \ufffd!" == reply.text


def chat_calls(*fragments):
    calls = (
        {"index": index, "id": id_, "function": {"name": name, "arguments": text}}
        for index, id_, name, text in fragments
    )
    frames = [frame({"choices": [{"delta": {"tool_calls": [call]}}]}) for call in calls]
    return [call.arguments for call in read("openai-chat", *frames, b"data: [DONE]\n\n")[0].calls]


@pytest.mark.parametrize(
    "fragments",
    [
        [(0, "a", "f", '{"n":'), (1, "b", "f", '{"n":'), (0, None, None, "1}"), (1, "changed", None, "2}")],
        [(0, "a", "f", '{"n":1}'), (0, "b", "f", '{"n":'), (0, None, None, "2}")],
        [(None, None, "f", '{"n":1}'), (None, None, "f", '{"n":'), (None, None, None, "2}")],
        [(0, "same", "f", {"n": 1}), (1, "same", "f", {"n": 2})],
    ],
)
def test_fragments_find_their_call(fragments):
    assert chat_calls(*fragments) == [{"n": 1}, {"n": 2}]


def test_a_fragment_that_fits_two_calls_fails_the_reply():
    with pytest.raises(ProviderError, match="of which"):
        chat_calls((None, "a", "f", '{"n":'), (None, "b", "f", '{"n":'), (None, None, None, "1}"))


@every_api
def test_an_endless_event_or_reply_is_refused(api, monkeypatch):
    monkeypatch.setattr(limits, "STREAM_EVENT_BYTES", 5000)
    monkeypatch.setattr(limits, "REPLY_CHARS", 5000)
    with pytest.raises(ProviderError, match="one event"):
        read(api, b"data: ", *[b"x" * 1000] * 6)
    with pytest.raises(ProviderError, match="reply is over"):
        read(api, *events(api, Turn("x" * 6000, piece=500)))


def test_openrouter_reasoning_fragments_merge_but_encrypted_entries_do_not():
    text, sealed = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted", "index": 0, "data": "x"}
    details = [text | {"text": "a"}, text | {"text": "b", "signature": "s"}, sealed, sealed]
    frames = [frame({"choices": [{"delta": {"reasoning_details": [detail]}}]}) for detail in details]
    reply, _ = read("openai-chat", *frames, frame({"usage": {"cost": 0.5}}), b"data: [DONE]\n\n")
    assert json.loads(reply.content[0].signature) == [text | {"text": "ab", "signature": "s"}, sealed, sealed]
    assert reply.usage.cost.total == 0.5


@every_api
def test_a_byte_order_mark_and_comments_are_ignored(api):
    first, *rest = events(api, Turn("hi"))

    reply, _ = read(api, b"\xef\xbb", b"\xbf" + first, b": keep-alive\n\n", *rest)

    assert reply.text == "hi"


@pytest.mark.parametrize("blank_line", [b"\n\n", b"\r\r", b"\r\n\r\n", b"\r\n\n", b"\n\r\n", b"\n\r"])
def test_an_event_shows_as_soon_as_it_has_ended(blank_line):
    event = frame({"choices": [{"delta": {"content": "hi"}}]}).rstrip() + blank_line
    parser = wire_format("openai-chat").parser()
    for _ in range(2):
        for byte in event:
            parser.feed(bytes([byte]))
        assert [delta.text for delta in parser.take_deltas()] == ["hi"]


def test_two_values_in_one_event_are_refused_and_not_read_in_half():
    with pytest.raises(ProviderError, match="unreadable event"):
        read("openai-chat", b"data: {}{}\n\n")


async def test_a_burst_comes_whole_in_few_deltas(server, ask):
    text = " ".join(map(str, range(3000)))
    frames = list(events("openai-chat", Turn(text, piece=4)))
    chunked = b"".join(b"%x\r\n%b\r\n" % (len(one), one) for one in [*filter(None, frames), b""])
    server.script(Turn(body=chunked, headers={"transfer-encoding": "chunked"}))
    deltas = []

    reply = await ask("openai-chat", deltas=deltas)

    assert reply.text == text
    assert "".join(delta.text for delta in deltas) == text
    assert 1 < len(deltas) < len(frames) / 10


async def test_the_words_before_an_error_in_the_same_read_are_delivered(server, catalog):
    server.script(Turn(body=frame({"choices": [{"delta": {"content": "hi"}}]}) + b"data: {\n\n"))
    stream = catalog.stream(Request(await catalog.resolve("openai-chat/fake"), [], [UserMessage("go")]))

    assert (await anext(stream)).text == "hi"
    with pytest.raises(ProviderError, match="unreadable event"):
        await anext(stream)


@pytest.mark.parametrize(("name", "connections"), [("other", 1), ("llama.cpp", 2)])
async def test_a_connection_is_reused_unless_its_server_drops_them(server, ask, monkeypatch, name, connections):
    monkeypatch.setattr(BaseHTTPRequestHandler, "version_string", lambda _: name)
    server.default = Turn("hi")

    replies = [await ask("openai-chat") for _ in range(2)]

    assert [reply.text for reply in replies] == ["hi", "hi"]
    assert len({request.port for request in server.requests}) == connections
