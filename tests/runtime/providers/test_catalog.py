import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest

from lull_runtime.config.settings import ModelSettings, ProviderSettings
from lull_runtime.config.settings_file import SettingsFile
from lull_runtime.errors import NoModelError, RegistrationError, SetupError
from lull_runtime.messages import AssistantMessage, Usage
from lull_runtime.models import Model, Price
from lull_runtime.providers import prices
from lull_runtime.providers.catalog import Catalog
from lull_runtime.providers.local_servers import probe
from lull_runtime.providers.presets import PRESETS
from lull_runtime.system.paths import Paths
from support.servers import say

SAMPLE = (Path(__file__).parent / "auth-v1.json").read_text()


async def test_a_key_is_enough_and_newer_ids_work(make_catalog, monkeypatch):
    with pytest.raises(NoModelError):
        await make_catalog().resolve(None)
    monkeypatch.setenv("GEMINI_API_KEY", " some-long-key\n")
    catalog = make_catalog()
    assert (await catalog.resolve(None)).name == "google/gemini-4-argon"
    assert (await catalog.resolve("gemini/gemini-9")).thinking
    assert catalog.secrets() == ("some-long-key",)


@pytest.mark.parametrize(
    ("flags", "spec", "said"),
    [
        ((), "antropic/claude-x", '"anthropic/claude-x"'),
        ((), "claude-opus-55", '"claude-opus-5-5"'),
        ((), "gpt-6-luna", "OPENAI_API_KEY"),
        (("localhost:8080",), "m", "not a URL"),
        ((None, "gemini"), "m", "--base-url"),
    ],
)
async def test_a_mistake_names_the_way_out(flags, spec, said, make_catalog):
    with pytest.raises(SetupError, match=said):
        await make_catalog(*flags).resolve(spec)


async def test_no_key_goes_to_a_base_url_or_a_keyless_endpoint(server, make_catalog, ask, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret-key-1")
    server.default = say("ok")
    keyless = ProviderSettings(base_url=server.url, keyless=True, headers={"x-token": "secret-key-2"})
    first = await ask("openai/gpt-6-luna", via=make_catalog(server.url))
    await ask("openai/gpt-6-luna", via=make_catalog(providers={"openai": keyless}))
    assert (first.provider, first.model, first.usage.cost) == ("custom", "openai/gpt-6-luna", None)
    assert not any("secret" in str(request.headers) for request in server.requests + server.lookups)


async def test_a_model_from_the_settings_needs_no_listing_and_has_its_price(server, make_catalog, ask):
    server.script(say("ok", usage=(3_000_000, 1_000_000, 2_000_000)))
    models = {"m": ModelSettings(context_window=9000, price=Price(1, 10, 0.5))}
    reply = await ask(
        "mine/m", via=make_catalog(providers={"mine": ProviderSettings(base_url=server.url, models=models)})
    )
    assert reply.usage.cost.total == 12
    assert not server.lookups


async def test_ollama_reports_the_window_of_the_loaded_model(server, make_catalog):
    def load(_):
        server.pages["/api/ps"] = {"models": [{"name": "qwen:latest", "context_length": 32_768}]}
        return {}

    server.pages = {"/v1/models": {"data": [{"id": "qwen:latest", "owned_by": "library"}]}, "/api/generate": load}
    model = await make_catalog(server.url).resolve("qwen")
    assert (model.context_window, model.price) == (32_768, Price(0, 0))
    with pytest.raises(SetupError, match="did you mean"):
        await make_catalog(server.url).resolve("qwen:lates")


async def test_listings_are_paged_and_a_dead_server_is_named(server):
    server.pages["/v1/models"] = {"data": [{"id": "a"}], "has_more": True, "last_id": "a"}
    server.pages["/v1/models?limit=1000&after_id=a"] = {"data": [{"id": "b", "max_input_tokens": 5000}]}
    assert [(m.id, m.context_window) for m in await probe(server.url, api="anthropic")] == [("a", 128_000), ("b", 5000)]
    server.close()
    with pytest.raises(SetupError, match="connection refused; start it with: ollama serve"):
        await probe(server.url, provider="ollama")


def test_list_prices_follow_tiers_and_are_kept_on_disk(tmp_path, monkeypatch):
    model, now = Model("openai", "gpt-6.2-sol"), datetime.now(UTC)
    schedule = prices.PriceList(tmp_path / "p.json").schedule(model)
    assert 0 < prices.price_at(schedule, Usage(10), now).input < prices.price_at(schedule, Usage(900_000), now).input
    assert prices.PriceList(tmp_path / "p.json").schedule(Model("openai", "unheard-of")) == []
    monkeypatch.setitem(sys.modules, "genai_prices.data_snapshot", None)
    assert prices.PriceList(tmp_path / "p.json").schedule(model) == schedule


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_stored_keys_are_read_as_saved_and_written_privately(encoding, make_catalog, tmp_path):
    (path := tmp_path / "auth.json").write_text(SAMPLE, encoding, newline="\r\n")
    credentials = make_catalog().credentials
    credentials.set("openai", ' "pasted-key"\n')
    assert credentials.stored() == {"groq": "sample-not-a-real-key", "openai": "pasted-key"}
    assert credentials.remove("openai")
    assert path.read_text() == SAMPLE
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("text", [SAMPLE[:-5], "[]", '{"version": 2}'])
async def test_a_broken_key_file_is_named_and_kept(text, make_catalog, tmp_path):
    (path := tmp_path / "auth.json").write_text(text)
    with pytest.raises(SetupError, match=r"auth\.json"):
        make_catalog().credentials.set("openai", "key")
    with pytest.raises(SetupError, match=r"auth\.json"):
        await make_catalog().resolve(None)
    assert path.read_text() == text


def test_the_catalog_imports_nothing_heavy():
    code = "import sys, lull_runtime.providers.catalog; print({'httpx', 'pydantic', 'genai_prices'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_an_embedder_keeps_the_command_line_of_httpx():
    code = "import lull, lull.testing, lull_runtime.providers.streaming, httpx; httpx.main(['--help'])"

    assert "URL" in subprocess.check_output([sys.executable, "-c", code], text=True)


async def test_the_catalog_follows_the_settings_as_they_change(tmp_path, server):
    paths = Paths(tmp_path, tmp_path)
    settings = SettingsFile(paths, tmp_path)
    catalog = Catalog(settings, paths)

    settings.save(["providers", "work", "base_url"], server.url)

    assert catalog.provider("work").base_url == server.url


async def test_llamacpp_and_lm_studio_report_the_window_in_use(server):
    server.pages["/v1/models"] = {"data": [{"id": "m", "owned_by": "organization_owner"}]}
    server.pages["/api/v0/models"] = {
        "data": [{"id": "m", "max_context_length": 99_000, "loaded_context_length": 9000}]
    }
    assert (await probe(server.url))[0].context_window == 9000
    server.pages["/v1/models"] = {"data": [{"id": "m", "owned_by": "llamacpp", "meta": {"n_ctx": 7000}}]}
    assert (await probe(server.url))[0].context_window == 7000
    server.pages["/props"] = {"chat_template_caps": {"supports_tools": False}}
    with pytest.raises(SetupError, match="no tool support"):
        await probe(server.url)


async def test_discovery_adds_listed_models_and_names_each_failure(server, make_catalog):
    providers = {"good": ProviderSettings(base_url=server.url), "bad": ProviderSettings(base_url=f"{server.url}/x")}
    catalog = make_catalog(providers=providers)
    assert catalog.known() == []
    assert not server.lookups
    models, [problem] = await catalog.discover()
    assert [model.name for model in models] == ["good/fake"]
    assert problem.startswith("bad: ")
    assert "404" in problem


async def test_a_registered_provider_answers_until_it_is_removed(make_catalog, ask):
    class Echo:
        async def stream(self, request):
            yield AssistantMessage(request.messages[-1].blocks, usage=Usage(1_000_000))

    catalog = make_catalog()
    catalog.register("echo", Echo(), [Model("echo", "one", price=Price(2, 2))])
    reply = await ask("echo/one", via=catalog)
    assert (reply.text, reply.provider, reply.usage.cost.total) == ("hi", "echo", 2)
    with pytest.raises(RegistrationError):
        catalog.register("openai", Echo(), [])
    catalog.unregister("echo")
    with pytest.raises(SetupError):
        await catalog.resolve("echo/one")


async def test_a_preset_at_its_own_address_is_priced_from_the_list(server, make_catalog, ask, monkeypatch):
    monkeypatch.setitem(PRESETS, "anthropic", replace(PRESETS["anthropic"], base_url=server.url))
    monkeypatch.setenv("ANTHROPIC_API_KEY", "secret-key-1")
    server.default = say("ok")
    assert (await ask(None, via=make_catalog())).usage.cost.total > 0
    assert (await ask("anthropic/unheard-of", via=make_catalog())).usage.cost is None
