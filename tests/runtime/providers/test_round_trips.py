import base64
import io
import itertools
import json
import os
import re
import socket
import subprocess
from dataclasses import replace

import PIL.Image
import pytest

from lull_runtime.messages import AssistantMessage, Image, Text, ToolResultMessage, Usage, UserMessage
from lull_runtime.models import ProviderError
from lull_runtime.storage.message_format import decode_message, encode_message
from support.servers import APIS, Turn, call, say

every_api = pytest.mark.parametrize("api", APIS)
TWO_CALLS = Turn("Looking.", [("read", {"path": "a"}), ("read", {"path": "é"})], "Hm, two files.", (100, 20, 60))


def answered(reply, *content, **options):
    stored = decode_message(json.loads(json.dumps(encode_message(reply))))
    results = (
        ToolResultMessage(c.id, c.name, content or (Text(f"in {c.arguments['path']}"),), **options) for c in reply.calls
    )
    return [stored, *results]


@every_api
async def test_a_tool_round_trip_returns_signatures_to_their_model(api, server, ask):
    server.script(TWO_CALLS, say("Done."))
    history, deltas = [UserMessage("go")], []

    reply = await ask(api, history, deltas=deltas)
    final = await ask(api, history + answered(reply))

    assert (reply.api, reply.stop_reason, reply.usage) == (api, "toolUse", Usage(40, 20, 60))
    assert "".join(delta.text for delta in deltas if delta.kind == "thinking") == "Hm, two files."
    assert server.requests[1].results == ["in a", "in é"]
    assert re.search(rb"sig[0-9a-f]{21}|reasoning_content", server.requests[1].raw)
    assert final.text == "Done."
    assert server.requests[0].port == server.requests[1].port


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations([*APIS, "mistral", "deepseek", "groq"], 2)))
async def test_history_replays_after_a_switch_and_back(first, second, server, ask):
    server.default, history = TWO_CALLS, [UserMessage("go")]

    for name in (first, first, second, first):
        server.dialect = name
        history += [*answered(await ask(name, history)), UserMessage("more")]

    assert server.requests[3].results == ["in a", "in é"] * 3
    assert b"two files" not in server.requests[2].raw


@every_api
async def test_the_fake_refuses_unpaired_calls_and_foreign_signatures(api, server, ask):
    server.default = TWO_CALLS
    steps = [UserMessage("go"), *answered(await ask(api))]
    with pytest.raises(ProviderError, match="400"):
        await ask(api, steps[:-1])
    if api != "openai-chat":
        await ask(f"{api}/other", [steps[0], replace(steps[1], model="other"), *steps[2:]])
        assert re.search("signature|encrypted", server.rejected[-1])


@every_api
async def test_each_request_starts_with_the_bytes_of_the_one_before(api, server, ask):
    server.default, history = TWO_CALLS, [UserMessage("go")]
    for _ in range(3):
        history += answered(await ask(api, history, cache_key="session"))
    await ask(api, [replace(message) for message in history], cache_key="session")

    for before, after in itertools.pairwise(server.requests):
        assert after.raw.startswith(before.raw[:-2])


@every_api
@pytest.mark.parametrize("is_error", [False, True])
async def test_images_reach_the_model_and_bad_items_do_not_poison_the_request(api, is_error, server, ask):
    PIL.Image.new("RGB", (2, 2)).save(png := io.BytesIO(), "PNG")
    image = Image(base64.b64encode(png.getvalue()).decode(), "image/png")
    server.default = TWO_CALLS
    history = [UserMessage((Text("half \ud83d"), Text(" "), Image("AAAA", "image/png")))]
    history += answered(await ask(api, history), image, is_error=is_error)
    await ask(api, history)
    await ask(f"{api}/gpt-oss-20b", history)

    assert "half \ufffd".encode() in server.requests[0].raw
    assert b"Image left out" in server.requests[0].raw
    assert [request.raw.count(image.data.encode()) for request in server.requests] == [0, 2, 0]


@pytest.mark.parametrize(
    ("spec", "level", "sent"),
    [
        ("anthropic/claude-opus-5-5", "off", '"effort":"low"'),
        ("anthropic/claude-opus-5-5", "max", '"prefix_mismatch_behavior":"drop_block"'),
        ("anthropic/claude-haiku-4-5", "medium", '"budget_tokens":8192'),
        ("openai-responses/gpt-6-luna", "off", '"effort":"none"'),
        ("gemini/gemini-4-argon", "max", '"thinkingLevel":"HIGH"'),
        ("gemini/gemini-2.5-flash", "off", '"thinkingBudget":0'),
        ("deepseek/deepseek-v4-pro", "off", '"thinking":{"type":"disabled"}'),
    ],
)
async def test_a_thinking_level_becomes_one_that_the_model_accepts(spec, level, sent, server, ask):
    server.script(say("ok"))
    await ask(spec, thinking=level)
    assert sent.encode() in server.requests[0].raw


async def test_a_hook_changes_the_request_and_never_sees_the_key(server, catalog, ask):
    async def hook(payload, headers):
        payload["seen"], headers["x-trace"] = str(headers), "1"

    catalog.credentials.set("anthropic", "secret-key-1")
    server.script(call("read", path="a"))
    await ask("anthropic", before_send=hook)

    assert "secret" not in server.requests[0].json["seen"]
    assert server.requests[0].headers.items() >= {"x-trace": "1", "x-api-key": "secret-key-1"}.items()


@pytest.fixture(scope="module")
def aimock(tmp_path_factory):
    if not (package := os.environ.get("LULL_TEST_AIMOCK")):
        pytest.skip("LULL_TEST_AIMOCK is not set")
    steps = [{"toolCalls": [{"name": "read", "arguments": {"path": "notes.txt"}}]}, {"content": "Done."}]
    fixtures = [{"match": {"hasToolResult": bool(n)}, "response": step} for n, step in enumerate(steps)]
    (path := tmp_path_factory.mktemp("aimock") / "fixtures.json").write_text(json.dumps({"fixtures": fixtures}))
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = ["node", f"{package}/dist/cli.js", "-h", "127.0.0.1", "-p", str(port), "-f", path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert any("listening" in line for line in process.stdout)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


async def read_notes(ask, catalog, spec):
    history = [UserMessage("Read the file notes.txt")]
    reply = await ask(spec, history, via=catalog, max_output=80)
    assert [(c.name, c.arguments, c.malformed) for c in reply.calls] == [("read", {"path": "notes.txt"}, None)]
    return await ask(spec, history + answered(reply, Text("Buy milk.")), via=catalog, max_output=24)


@every_api
async def test_a_tool_round_trip_against_aimock(api, aimock, make_catalog, ask):
    assert (await read_notes(ask, make_catalog(aimock, api), "custom/mock")).text == "Done."


@pytest.mark.skipif(not os.environ.get("LULL_TEST_REAL_MODEL"), reason="LULL_TEST_REAL_MODEL is not set")
@pytest.mark.parametrize("api", APIS[:3])
async def test_a_tool_round_trip_against_a_real_model(api, make_catalog, ask):
    catalog = make_catalog(os.environ["LULL_TEST_REAL_MODEL"], api)
    final = await read_notes(ask, catalog, None)
    chat = [UserMessage("Hi"), AssistantMessage((Text("Hello."),)), UserMessage("Bye")]
    assert (await ask(None, chat, via=catalog, max_output=16)).usage.output
    assert final.text or final.calls
    assert final.usage.output
    assert final.usage.cost.total == 0
    assert (await catalog.resolve(None)).context_window == 8192
