"""What is known of each model. The settings outrank its server's listing, then come genai-prices and its name."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from lull_runtime.models import Model, Price, ProviderError
from lull_runtime.providers import prices
from lull_runtime.providers.client import ModelClient
from lull_runtime.providers.endpoints import Endpoints
from lull_runtime.providers.families import model_from_name
from lull_runtime.providers.listings import Facts, Listing, ListingCache
from lull_runtime.providers.model_server import without_query

LISTING_SECONDS = 10.0  # to wait for each answer of a server
_FIRST_REQUEST_SECONDS = 2.0  # that a request waits for a listing that has never been fetched
_AMPLE_OUTPUT = 32_000  # tokens
_SET_IN_SETTINGS = ("context_window", "max_output", "thinking", "images", "price")


class ModelKnowledge:
    """Describes models from what is at hand, and fetches what is missing."""

    def __init__(self, cache: Path, client: ModelClient, endpoints: Callable[[], Endpoints]) -> None:
        self._client = client
        self._endpoints = endpoints
        self._listings = ListingCache(cache / "listings")
        self._windows = prices.WindowList(cache / "windows.json")
        self._fetches: dict[str, asyncio.Task[Listing]] = {}  # the latest for each provider
        self.loaded_windows: dict[str, int] = {}  # by the model's name, of servers that cut longer prompts silently

    def listing(self, provider: str) -> Listing | None:
        """The provider's last listing, or None if it has never been asked. Contacts nobody."""
        return self._listings.get(self._address(provider))

    def facts(self, provider: str, model_id: str) -> Facts:
        """What that listing says of one model."""
        return (self.listing(provider) or Listing()).find(model_id) or Facts()

    def describe(self, provider: str, model_ids: list[str]) -> list[Model]:
        """Describe some models of one provider. Contacts nobody."""
        endpoints = self._endpoints()
        api = endpoints.api(provider)
        preset = endpoints.preset(provider)
        configured = endpoints.configured(provider).models
        listing = self.listing(provider) or Listing()
        models = []
        for model_id in model_ids:
            model = model_from_name(provider, model_id, api)
            model = replace(model, context_window=self._windows.get(model.name) or model.context_window)
            model = _with_modest_output(listing.apply(model), preset.rules.max_output if preset else None)
            if preset and preset.local:
                model = replace(model, price=Price(0, 0))
            if model_id in configured:
                settings = {name: getattr(configured[model_id], name) for name in _SET_IN_SETTINGS}
                model = replace(model, **{name: value for name, value in settings.items() if value is not None})
            models.append(model)
        return models

    def fetch(self, provider: str) -> "asyncio.Task[Listing]":
        """Start asking the provider for its models, unless that is under way. The task raises LullError."""
        task = self._fetches.get(provider)
        if task is None or task.done():
            task = asyncio.create_task(self._fetch(provider))
            task.add_done_callback(lambda done: done.cancelled() or done.exception())  # nobody need wait for it
            self._fetches[provider] = task
        return task

    async def learn_before_request(self, model: Model) -> None:
        """Refresh an old listing in the background. Only one that has never been fetched is waited for, briefly."""
        provider = model.provider
        listing = self.listing(provider)
        is_hosted = self._endpoints().preset(provider) is not None
        is_due = listing is None or not listing.is_fresh or not is_hosted or listing.find(model.id) is None
        if is_due and provider not in self._fetches:
            self.fetch(provider)
        if listing is None:
            await asyncio.wait([self._fetches[provider]], timeout=_FIRST_REQUEST_SECONDS)
            if self.listing(provider) is None:
                self._listings.put(self._address(provider), Listing())  # so that no later request waits again
        await self.look_up_windows([model])

    async def look_up_windows(self, models: list[Model]) -> None:
        """Find in genai-prices the windows that no listing gives."""
        unknown = [
            model
            for model in models
            if not self._windows.has(model.name) and not self.facts(model.provider, model.id).context_window
        ]
        if unknown:
            await asyncio.to_thread(self._windows.look_up, unknown)

    async def measure_ollama_window(self, provider: str, model_id: str, *, load: bool) -> int | None:
        """Ask Ollama for the window that the model runs with, after making it `load` the model if need be."""
        server = self._endpoints().server(provider)
        window = None
        with suppress(ProviderError):
            discovery = self._client.discovery(await server.authorized(), LISTING_SECONDS)
            window = await discovery.loaded_window(model_id, load=load)
        if window is None:
            return None
        self.loaded_windows[f"{provider}/{model_id}"] = window
        listing = self.listing(provider)
        if listing and listing.software == "ollama":
            measured = listing.find(model_id)
            models = {
                listed_id: replace(facts, context_window=window) if facts is measured else facts
                for listed_id, facts in listing.models.items()
            }
            self._listings.put(self._address(provider), replace(listing, models=models))
        return window

    async def aclose(self) -> None:
        """Stop the fetches that are under way."""
        for task in self._fetches.values():
            task.cancel()
        await asyncio.gather(*self._fetches.values(), return_exceptions=True)
        self._fetches.clear()

    def _address(self, provider: str) -> str:
        """The provider is part of it, because a plan and a key list different models at one address."""
        endpoints = self._endpoints()
        preset = endpoints.preset(provider)
        base_url = endpoints.configured(provider).base_url or (preset.base_url if preset else "")
        return f"{provider} {without_query(base_url)}"

    async def _fetch(self, provider: str) -> Listing:
        server = self._endpoints().server(provider)
        if not server.lists_models:
            return Listing()
        listing = await self._client.listing(server, LISTING_SECONDS)
        for model_id, facts in listing.models.items():
            measured_before = self.facts(provider, model_id).context_window
            if facts.window_is_guess and listing.software == "ollama" and measured_before:
                listing.models[model_id] = replace(facts, context_window=measured_before)
        self._listings.put(self._address(provider), listing)
        return listing


def _with_modest_output(model: Model, route_limit: int | None) -> Model:
    """Most chat servers count the whole limit against the window, the credit or the minute's allowance."""
    if model.api != "openai-chat" or model.max_output is None:
        return model
    most = min(model.max_output, route_limit or _AMPLE_OUTPUT, model.context_window // 4)
    return replace(model, max_output=most)
