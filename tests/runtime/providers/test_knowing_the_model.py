"""A model's facts come from its listing, then from genai-prices, then from its name."""

import threading

import pytest

from lull_runtime.errors import SetupError
from lull_runtime.models import Model
from lull_runtime.providers import prices
from support.agents import write
from support.command import lull
from support.servers import say

LISTED = {
    "id": "acme/reasoner",
    "context_length": 500_000,
    "top_provider": {"max_completion_tokens": 4_000},
    "architecture": {"input_modalities": ["text"]},
    "supported_parameters": ["tools", "reasoning"],
}


@pytest.fixture
def at_openrouter(server, connect):
    server.pages["/v1/models"] = {"data": [LISTED]}
    server.default = say("ok")

    def opened(model="acme/reasoner", **options):
        return connect(
            f"openrouter/{model}", f"providers.openrouter.base_url = '{server.url}'", base_url=None, **options
        )

    return opened


async def test_the_listing_is_fetched_for_the_first_request_and_then_comes_from_disk(server, at_openrouter):
    first = await at_openrouter(thinking="high")
    assert server.lookups == []
    await first.prompt("hi")
    sent = server.requests[0]
    assert (sent.json["reasoning"], sent.json["max_tokens"]) == ({"effort": "high"}, 4_000)
    assert sent.headers["x-session-id"] == first.id
    assert first.warnings == []

    later = await at_openrouter()
    assert (later.model.context_window, later.model.thinking, later.model.images) == (500_000, True, False)
    await later.prompt("hi")
    assert len(server.lookups) == 1


@pytest.mark.parametrize("damage", ["", "[]", '{"1": {"address": 3}}'])
async def test_a_damaged_cache_is_fetched_again(damage, at_openrouter, tmp_path):
    await (await at_openrouter()).prompt("hi")
    (cached,) = tmp_path.glob("home/**/listings/*.json")
    cached.write_text(damage)
    later = await at_openrouter()
    await later.prompt("hi")
    assert later.model.context_window == 500_000


async def test_a_listing_that_hangs_holds_up_neither_start_nor_answer(server, connect, monkeypatch):
    monkeypatch.setattr("lull_runtime.providers.own_servers._START_UP_SECONDS", 0)
    monkeypatch.setattr("lull_runtime.providers.knowledge._FIRST_REQUEST_SECONDS", 0)
    answer = threading.Event()
    server.pages["/v1/models"] = lambda _: answer.wait() and {"data": []}
    server.default = say("ok")
    try:
        assert (await (await connect()).prompt("hi")).text == "ok"
    finally:
        answer.set()


@pytest.mark.parametrize(("model", "window"), [("x-ai/grok-4", 256_000), ("gemini-99", 1_048_576)])
async def test_without_a_listing_the_window_comes_from_genai_prices_and_then_the_name(model, window, at_openrouter):
    session = await at_openrouter(model)
    await session.prompt("hi")
    assert session.model.context_window == window


def test_the_list_of_models_shows_what_a_run_uses(server, tmp_path):
    server.pages["/v1/models"] = {"data": [LISTED]}
    listed = lull("--base-url", server.url, "--list-models", cwd=tmp_path).stdout
    assert listed.split() == ["custom/acme/reasoner", "500,000", "tokens", "thinking"]


async def test_settings_that_cannot_take_effect_are_reported_once(server, connect):
    server.default = say("ok")
    session = await connect(settings="providers.custom.models.fake.fallback = 'anthropic'", thinking="high")
    for _ in range(2):
        await session.prompt("hi")
    fallback, thinking = session.warnings
    assert "ANTHROPIC_API_KEY" in fallback
    assert 'Thinking "high" has no effect' in thinking


@pytest.mark.parametrize("level", ["off", "high"])
async def test_a_local_qwen_gets_its_thinking_level(level, server, connect):
    server.default = say("ok")
    await (await connect("Qwen/Qwen3-8B", thinking=level, context_window=40_000)).prompt("hi")
    assert server.requests[0].json["chat_template_kwargs"] == {"enable_thinking": level == "high"}


def test_the_newest_claude_presets_have_a_price(tmp_path):
    for name in ("claude-opus-5-6", "claude-sonnet-5-6"):
        assert prices.PriceList(tmp_path / "prices.json").schedule(Model("anthropic", name))


@pytest.fixture
def ollama(server):
    trained = {"model_info": {"llama.context_length": 8_192}}
    shown = {
        "chat:latest": trained | {"capabilities": ["completion"]},
        "coder:latest": trained | {"capabilities": ["completion", "tools"], "parameters": "num_ctx   32768"},
        "big:cloud": {"capabilities": ["completion", "tools"], "model_info": {"big.context_length": 262_144}},
    }
    server.pages["/v1/models"] = {"data": [{"id": name, "owned_by": "library"} for name in shown]}
    server.pages["/api/show"] = lambda request: shown[request.json["model"]]
    return server


async def test_ollama_defaults_to_a_model_with_tools_and_its_true_window(ollama, make_catalog):
    catalog = make_catalog(ollama.url)
    model = await catalog.resolve(None)
    assert (model.id, model.context_window) == ("coder:latest", 8_192)
    assert (await catalog.resolve("big:cloud")).context_window == 262_144
    with pytest.raises(SetupError, match="no tool support"):
        await catalog.resolve("custom/chat")


async def test_a_prompt_that_ollama_cut_is_compacted_and_sent_again(ollama, connect):
    ollama.pages["/api/ps"] = {"models": [{"name": "coder:latest", "context_length": 4_096}]}
    ollama.script(say("from half a prompt", usage=(4_096, 5, 0)))
    ollama.default = say("ok")
    session = await connect("coder:latest", context_window=100_000)
    assert (await session.prompt("word " * 5_000)).text == "ok"
    assert session.model.context_window == 4_096
    assert any("window of 4,096 tokens" in warning and "100,000" in warning for warning in session.warnings)


def test_a_window_beyond_ollamas_is_lowered_and_reported(ollama, tmp_path, monkeypatch):
    monkeypatch.setenv("LULL_HOME", str(tmp_path))
    write(tmp_path / "settings.toml", f"providers.ollama.base_url = '{ollama.url}'")
    ollama.default = say("ok")
    done = lull("--model", "ollama/coder:latest", "--context-window", "64000", "-p", "hi", cwd=tmp_path)
    assert "window of 8,192 tokens and cuts longer prompts" in done.stderr
