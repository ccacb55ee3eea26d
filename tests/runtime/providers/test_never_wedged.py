"""No refusal of a server ends a session, and no run succeeds without an answer."""

import base64
import io
import json

import PIL.Image
import pytest

from lull_runtime.messages import Image
from support.command import lull
from support.servers import Turn, call, fail, say


def picture(kind="PNG", shade=0):
    file = io.BytesIO()
    PIL.Image.new("RGB", (4, 4), (shade, 0, 0)).save(file, kind)
    return Image(base64.b64encode(file.getvalue()).decode(), f"image/{kind.lower()}")


def refusing(needle, refusal, most=0):
    return lambda request: refusal if request.raw.count(needle.encode()) > most else say("ok", thinking="hm")


def stream(*deltas, finish="stop"):
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    chunks.append({"choices": [{"delta": {}, "finish_reason": finish}]})
    return Turn(body=b"".join(b"data: %b\n\n" % json.dumps(chunk).encode() for chunk in chunks))


@pytest.mark.parametrize(
    ("api", "model", "needle", "refusal"),
    [
        ("openai-chat", "fake", "image_url", fail(404, "No endpoints found that support image input")),
        ("openai-chat", "fake", "image_url", fail(500, "image input is not supported - hint: provide the mmproj")),
        ("openai-chat", "fake", "image_url", fail(400, "messages[1].content must be a string")),
        ("openai-chat", "fake", "image/webp", fail(400, "Unsupported image format: webp")),
        ("openai-chat", "fake", "stream_options", fail(400, "Unknown parameter: 'stream_options'.")),
        ("openai-chat", "fake", "reasoning_content", fail(400, "property 'reasoning_content' is unsupported")),
        ("openai-chat", "qwen3-8b", "reasoning_effort", fail(400, '"qwen3-8b" does not support thinking')),
        ("openai-chat", "fake", '"system"', fail(500, "System role not supported")),
        ("openai-responses", "gpt-5", '"auto"}', fail(400, "You must be verified", param="reasoning.summary")),
        (
            "anthropic",
            "claude-opus-5-5",
            "eager_input",
            fail(400, "tools.0.custom.eager_input_streaming: unknown"),
        ),
        ("anthropic", "fake", "cache_control", fail(400, "cache_control: Extra inputs are not permitted")),
        ("anthropic", "fake", '"max_tokens":32000', fail(400, "max_tokens: 32000 > 8192, which is the maximum")),
        ("gemini", "gemini-4", "thinkingLevel", fail(400, "thinking_level is not supported by this model")),
    ],
)
async def test_what_is_refused_is_left_out_said_once_and_remembered(api, model, needle, refusal, server, connect):
    server.default = refusing(needle, refusal)
    session = await connect(model, api=api, context_window=200_000)
    image = picture("WEBP")
    for _ in range(3):
        assert (await session.prompt("look", images=[image])).text == "ok"
    assert len(server.requests) == 4
    assert len(session.warnings) == 1
    assert image.data in session.path.read_text()

    later = await connect(model, api=api, context_window=200_000)
    await later.prompt("look", images=[image])
    assert len(server.requests) == 5


async def test_of_too_many_images_the_newest_are_sent(server, connect):
    server.default = refusing("data:image", fail(400, "At most 2 image(s) may be provided in one request."), most=2)
    images = [picture(shade=shade) for shade in range(4)]
    assert (await (await connect()).prompt("look", images=images)).text == "ok"
    assert [image.data.encode() in server.requests[-1].raw for image in images] == [False, False, True, True]


@pytest.mark.parametrize("words", ["Could not process image", "Bad request"])
async def test_one_bad_image_does_not_make_the_model_blind(words, server, connect):
    bad, good = picture(shade=1), picture(shade=2)
    server.default = refusing(bad.data, fail(400, words))
    session = await connect()
    await session.prompt("look", images=[bad])
    assert (await session.prompt("look", images=[good])).text == "ok"
    assert good.data.encode() in server.requests[-1].raw


async def test_a_change_that_did_not_help_is_not_remembered(server, connect):
    server.script(*[fail(400, "stream_options is fine, your account is not")] * 2, say("ok"))
    session = await connect()
    assert (await session.prompt("hi")).outcome == "error"
    await session.prompt("hi")
    assert "stream_options" in server.requests[-1].json
    assert session.warnings == []


@pytest.mark.parametrize(("model", "refused"), [("fake", 1), ("Devstral-Small", 0)])
async def test_turns_alternate_for_a_template_that_insists(model, refused, server, connect):
    refusals = []

    def strictly(turn):
        def answer(request):
            roles = [
                item["role"] for item in request.history[1:] if item["role"] != "tool" and "tool_calls" not in item
            ]
            if all(role == ("user", "assistant")[index % 2] for index, role in enumerate(roles)):
                return turn.pop(0)
            refusals.append(request)
            return fail(500, "After the optional system message, conversation roles must alternate user/assistant")

        return answer

    server.default = strictly([fail(401), call("ls"), fail(401), say("ok")])
    session = await connect(model, context_window=100_000)
    results = [await session.prompt(text) for text in ("one", "two", "three")]
    assert results[-1].text == "ok"
    assert server.requests[-1].history[1]["content"] == "one\n\ntwo"
    assert len(refusals) == refused


async def test_an_output_limit_that_spends_the_allowance_is_lowered(server, connect):
    server.script(fail(413, "Request too large on tokens per minute (TPM): Limit 8000, Requested 9192"), say("ok"))
    session = await connect(settings="providers.custom.models.fake.max_output = 8192")
    assert (await session.prompt("hi")).text == "ok"
    assert server.requests[-1].json["max_tokens"] == 3500


async def test_an_output_limit_that_fills_the_window_is_lowered(server, connect):
    server.script(fail(400, "'max_tokens' is too large: 32000. The maximum context length is 32768 tokens"), say("ok"))
    assert (await (await connect("claude-opus-5-5")).prompt("hi")).text == "ok"
    assert server.requests[-1].json["max_tokens"] == 8192


async def test_a_field_of_the_users_that_an_earlier_run_learnt_to_drop_is_still_reported(server, connect):
    server.default = refusing("temperature", fail(400, "temperature is not supported with this model"))
    for _ in range(2):
        session = await connect(settings="providers.custom.models.fake.body.temperature = 0.2")
        await session.prompt("hi")
        (warning,) = session.warnings
        assert "temperature" in warning
    assert len(server.requests) == 3


async def test_side_requests_are_adapted_and_asked_again_too(server, connect):
    server.script(fail(422, "stream_options: Extra inputs are not permitted"), say("", thinking="hm"), say("notes"))
    session = await connect()
    assert await session._runtime.complete("hi") == "notes"


@pytest.mark.parametrize(
    "words",
    [
        "This model's maximum prompt length is 131072 but the request contains 140000 tokens.",
        "The input (140000 tokens) is longer than the model's context length (131072 tokens).",
        "Your request exceeded model token limit: 131072",
        "Range of input length should be [1, 131072]",
        "litellm.ContextWindowExceededError",
        "Prompt has 140,000 tokens, but the configured context size is 131,072 tokens",
        "Input length 140000 exceeds the maximum allowed input length of 131072 tokens",
        "invalid params, context window exceeds limit",
    ],
)
async def test_overflow_in_any_words_is_compacted(words, server, connect):
    server.script(say("first"), fail(400, words), say("the notes"), say("ok"))
    session = await connect(context_window=200_000)
    await session.prompt("one")
    assert (await session.prompt("two")).text == "ok"
    assert session.model.context_window == (131_072 if "131" in words else 200_000)


@pytest.mark.parametrize(("used", "outcome"), [(100_000, "done"), (10_000, "error")])
async def test_a_refusal_in_unknown_words_is_compacted_only_on_a_full_window(used, outcome, server, connect):
    server.script(say("first", usage=(used, 20, 0)), fail(400, "no"), say("the notes"), say("ok"))
    session = await connect()
    await session.prompt("one")
    assert (await session.prompt("two")).outcome == outcome


WRITE = '{"name": "write", "arguments": {"path": "made", "content": "x"}}'
NO_ANSWERS = [
    say(""),
    say("", thinking="hm"),
    say("<think>and so on"),
    stream({"content": "I will look."}, finish="tool_calls"),
    say("half", truncated=True),
    Turn(calls=[("write", {"path": "made", "content": "x"})], truncated=True),
    say(f"I will write it.\n<tool_call>\n{WRITE}\n</tool_call>"),
    say("<function=bash>\n<parameter=command>touch made</parameter>\n</function>"),
    say(WRITE),
    say(f"```json\n{WRITE}\n```"),
]


@pytest.mark.parametrize("turn", NO_ANSWERS)
async def test_a_reply_that_is_no_answer_is_asked_for_again_and_then_fails(turn, server, connect, tmp_path):
    server.script(turn, say("ok"))
    server.default = turn
    session = await connect()
    assert (await session.prompt("one")).text.endswith("ok")
    result = await session.prompt("two")
    assert result.outcome == "error"
    assert result.error.startswith("no answer after 3 tries")
    assert len(server.requests) == 5
    assert not server.rejected
    assert not (tmp_path / "work/made").exists()


@pytest.mark.parametrize(
    "text",
    [
        f"A call looks like this:\n```\n<tool_call>{WRITE}</tool_call>\n```",
        f"Qwen writes `<tool_call>{WRITE}</tool_call>`",
        f"It writes <tool_call>{WRITE}</tool_call> and waits.",
        '{"name": "Ada", "arguments": 3}',
        "The tag closes the thought:\n```\n</think>\n```",
    ],
)
async def test_an_answer_that_quotes_a_call_or_a_tag_is_an_answer(text, server, connect, tmp_path):
    server.script(say(text))
    assert (await (await connect()).prompt("how?")).text == text
    assert not (tmp_path / "work/made").exists()


def test_print_mode_gives_a_continued_answer_whole_and_fails_without_one(server, tmp_path):
    server.script(say("one tw", truncated=True), say("o three"))
    server.default = say("")
    assert lull(*server.flags, "-p", "count", cwd=tmp_path).stdout == "one two three\n"
    assert lull(*server.flags, "-p", "count", cwd=tmp_path).returncode == 1


@pytest.mark.parametrize("piece", [1, 5, 100])
@pytest.mark.parametrize("text", ["\n<think>a < b</think>\n\nok", "a < b\n</think>\n\nok"])
async def test_thinking_in_tags_is_no_part_of_the_answer(text, piece, server, ask):
    server.script(say(text, piece=piece))
    assert [(type(block).__name__, block.text) for block in (await ask("openai-chat")).content] == [
        ("Thinking", "a < b"),
        ("Text", "ok"),
    ]


def fragment(arguments, **more):
    return {"tool_calls": [{"index": 0, "id": "a", "function": {"name": "ls", "arguments": arguments}, **more}]}


@pytest.mark.parametrize(
    "turn",
    [
        stream(fragment('{"path":'), fragment('"."}'), fragment('{"path": "."}')),
        stream(fragment("{}"), fragment('{"path":'), fragment('"."}')),
        Turn(body={"choices": [{"message": {"content": "x" * 40_000} | fragment('{"path":"."}')}]}),
    ],
)
async def test_a_call_arrives_whole_from_an_odd_stream(turn, server, ask):
    server.script(turn)
    assert [(made.name, made.arguments) for made in (await ask("openai-chat")).calls] == [("ls", {"path": "."})]


async def test_a_calls_signature_goes_back(server, connect):
    extra = {"google": {"thought_signature": "c2ln"}}
    server.script(stream(fragment("{}", extra_content=extra)), say("ok"))
    await (await connect()).prompt("go")
    assert server.requests[1].history[2]["tool_calls"][0]["extra_content"] == extra


async def test_a_sentence_without_end_is_stopped(server, connect):
    server.script(say("I will check the file. " * 4_000, piece=500, fault="stall"), say("ok"))
    assert (await (await connect()).prompt("go")).text == "ok"


async def test_a_last_event_without_an_end_counts_though_the_connection_stays_open(server, connect):
    event = b'data: {"choices": [{"delta": {"content": "ok"}, "finish_reason": "stop"}]}'
    server.script(Turn(body=event, headers={"content-length": len(event) + 1}))
    assert (await (await connect(settings="timeouts.idle = 0.2")).prompt("go")).text == "ok"


async def test_bound_thinking_is_not_replayed_through_a_gateway_after_a_compaction(server, connect):
    thinking = say("", thinking="before", calls=[("ls", {})])
    server.script(say("x " * 3_000), thinking, fail(400, "prompt is too long"), say("the notes"), say("ok"))
    session = await connect("anthropic/claude-opus-5-5", context_window=200_000)
    await session.prompt("one")
    await session.prompt("two")
    assert b'"before"' in server.requests[2].raw
    assert b"tool_calls" in server.requests[4].raw
    assert b'"before"' not in server.requests[4].raw


async def test_a_quota_of_zero_names_a_model_of_the_free_tier(server, ask):
    server.script(fail(429, "Quota exceeded for metric: free_tier_requests, limit: 0"))
    with pytest.raises(Exception, match=r"try --model google/gemini-3\.8-flash"):
        await ask("google/gemini-4-argon")


FALLBACK = "[providers.custom.models.fake]\nfallback = 'custom/spare'\nbody = { temperature = 0.2, stream = false }"


@pytest.mark.parametrize(("failure", "tries"), [(fail(529), 3), (fail(429, code="insufficient_quota"), 1)])
async def test_a_fallback_stands_in_for_one_run_and_is_announced(failure, tries, server, connect):
    server.script(*[failure] * tries, call("ls"), say("ok"), say("back"))
    session = await connect(settings=FALLBACK)
    assert (await session.prompt("one")).text == "ok"
    await session.prompt("two")
    sent = [(request.json["model"], request.json.get("temperature")) for request in server.requests]
    assert sent == [("fake", 0.2)] * tries + [("spare", None)] * 2 + [("fake", 0.2)]
    assert "body.stream is ignored" in session.warnings[0]
    assert session.warnings[1].startswith("Falling back from custom/fake to custom/spare")
    assert len(session.warnings) == 2
