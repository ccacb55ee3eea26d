"""Asks a server which models it has, and how large their context windows really are."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import quote

from lull_runtime.errors import SetupError
from lull_runtime.messages import Json
from lull_runtime.models import Model, Price, ProviderError
from lull_runtime.providers.families import model_from_name
from lull_runtime.providers.model_server import ModelServer
from lull_runtime.providers.presets import PRESETS
from lull_runtime.providers.stream_parser import token_count
from lull_runtime.providers.transport import Transport

_MOST_PAGES = 50
_PAGE_SIZE = {"anthropic": "limit=1000", "gemini": "pageSize=1000"}
_SOFTWARE_BY_OWNER = {"llamacpp": "llamacpp", "library": "ollama", "organization_owner": "lmstudio", "vllm": "vllm"}
_WINDOW_FIELDS = (
    "max_model_len",
    "context_length",
    "context_window",
    "max_input_tokens",
    "max_context_length",
    "inputTokenLimit",
)
_NOT_FOR_CHAT = r"embed|rerank|moderation|whisper|transcribe|realtime|dall-e|sora|\b(tts|ocr|image|audio)\b"
_SMALLEST_WINDOW = 4_096  # the least that Ollama and LM Studio give a model that they load on demand
_LOAD_SECONDS = 60


class ModelDiscovery:
    """Reads one server's list of models and, from a local server, the details that its own API adds."""

    def __init__(self, transport: Transport, server: ModelServer, seconds: float) -> None:
        self._transport = transport
        self._server = server
        self._seconds = seconds  # to wait for each answer
        self.software: str | None = None  # of a local server, once `models` has recognised it

    async def models(self) -> list[Model]:
        """List the chat models. Raises ProviderError, or SetupError for a server that cannot drive an agent."""
        entries = await self._entries()
        self.software = self._recognise_software(entries)
        models = [self._model(entry) for entry in entries if _is_chat_model(entry)]
        match self.software:
            case "llamacpp":
                return await self._with_llamacpp_details(models)
            case "lmstudio":
                details = _index(await self._native("/api/v0/models"), "data", "id")
                return [_with_lmstudio_details(model, details.get(model.id, {})) for model in models]
            case "ollama":
                loaded = await self._loaded_by_ollama()
                return list(await asyncio.gather(*(self._with_ollama_details(model, loaded) for model in models)))
        return models

    def find(self, model_id: str, models: Sequence[Model]) -> Model | None:
        """The one of `models` that the server would answer with, if asked for `model_id`."""
        for model in models:
            if model.id in (model_id, f"{model_id}:latest"):
                return model
        if self.software == "llamacpp" and len(models) == 1:  # it answers to any name
            return models[0]
        return None

    async def measure_window(self, model: Model) -> Model:
        """Have Ollama load the model: it settles on a window only then, and silently cuts prompts that are longer."""
        if self.software != "ollama" or model.context_window != _SMALLEST_WINDOW:
            return model
        await self._native("/api/generate", {"model": model.id, "stream": False}, _LOAD_SECONDS)
        window = token_count(await self._loaded_by_ollama(), model.id, "context_length")
        return replace(model, context_window=window or model.context_window)

    async def _entries(self) -> list[Json]:
        """The entries of every page of the list."""
        entries: list[Json] = []
        cursor = None
        for _ in range(_MOST_PAGES):
            page = await self._page(cursor)
            found = page.get("data") or page.get("models") or []
            if not isinstance(found, list):
                raise ProviderError(f"{self._server.address}/models is not a list of models")
            entries += [entry for entry in found if isinstance(entry, dict)]
            following = _next_cursor(page)
            if following is None or following == cursor:
                break
            cursor = following
        return entries

    async def _page(self, cursor: str | None) -> Json:
        parameters = [parameter for parameter in (_PAGE_SIZE.get(self._server.api), cursor) if parameter]
        path = "/models"
        if parameters:
            path += "?" + "&".join(parameters)
        page = await self._transport.json(self._server, self._server.url(path), seconds=self._seconds)
        if isinstance(page, dict):
            return page
        return {"data": page}

    def _recognise_software(self, entries: list[Json]) -> str | None:
        for entry in entries:
            owner = str(entry.get("owned_by"))
            if owner in _SOFTWARE_BY_OWNER:
                return _SOFTWARE_BY_OWNER[owner]
        name = self._server.name
        if name in PRESETS and PRESETS[name].local:
            return name
        return None

    def _model(self, entry: Json) -> Model:
        model = model_from_name(self._server.name, _model_id(entry), self._server.api)
        model = replace(model, context_window=_window(entry) or model.context_window)
        if self.software:
            model = replace(model, price=Price(0, 0))
        if self._server.api == "anthropic":
            model = replace(model, max_output=token_count(entry, "max_tokens") or model.max_output)
        parameters = entry.get("supported_parameters")
        if isinstance(parameters, list):
            model = replace(model, thinking="reasoning" in parameters)
        inputs = _object(entry.get("architecture")).get("input_modalities")
        if isinstance(inputs, list):
            model = replace(model, images="image" in inputs)
        vision = _object(entry.get("capabilities")).get("vision")
        if isinstance(vision, bool):
            model = replace(model, images=vision)
        return model

    async def _native(self, path: str, body: Json | None = None, seconds: float | None = None) -> Json:
        """Fetch a page of the server's own API, or nothing: older versions lack some of them."""
        url = self._server.address.removesuffix("/v1") + path
        try:
            return _object(await self._transport.json(self._server, url, body, seconds=seconds or self._seconds))
        except ProviderError:
            return {}

    async def _with_llamacpp_details(self, models: list[Model]) -> list[Model]:
        properties = await self._native("/props")
        if _object(properties.get("chat_template_caps")).get("supports_tools") is False:
            raise SetupError(
                f"{self._server.address}: the model's chat template has no tool support, so it could not read or edit"
                " files; start llama-server with --jinja and a template that has"
            )
        window = token_count(properties, "default_generation_settings", "n_ctx")
        vision = _object(properties.get("modalities")).get("vision") is not False
        return [replace(model, context_window=window or model.context_window, images=vision) for model in models]

    async def _loaded_by_ollama(self) -> Json:
        return _index(await self._native("/api/ps"), "models", "name")

    async def _with_ollama_details(self, model: Model, loaded: Json) -> Model:
        shown = await self._native("/api/show", {"model": model.id})
        window = token_count(loaded, model.id, "context_length")
        if not window:
            fixed = re.search(r"num_ctx\s+(\d{1,9})", str(shown.get("parameters")))
            window = int(fixed[1]) if fixed else _SMALLEST_WINDOW
        capabilities = shown.get("capabilities")
        if isinstance(capabilities, list):
            model = replace(model, images="vision" in capabilities, thinking="thinking" in capabilities)
        return replace(model, context_window=window)


def _with_lmstudio_details(model: Model, details: Json) -> Model:
    window = token_count(details, "loaded_context_length") or _SMALLEST_WINDOW
    return replace(model, context_window=window, images=details.get("type") != "llm")


def _next_cursor(page: Json) -> str | None:
    """The query parameter that asks for the page after this one, if there is one."""
    if page.get("has_more"):
        name = "after_id"
        value = page.get("last_id")
    else:
        name = "pageToken"
        value = page.get("nextPageToken")
    if not value:
        return None
    return name + "=" + quote(str(value), safe="", errors="replace")


def _model_id(entry: Json) -> str:
    """Empty if the entry has no id that is text."""
    model_id = entry.get("id") or str(entry.get("name") or "").removeprefix("models/")
    return model_id if isinstance(model_id, str) else ""


def _is_chat_model(entry: Json) -> bool:
    model_id = _model_id(entry)
    if not model_id or not model_id.isprintable() or re.search(_NOT_FOR_CHAT, model_id):
        return False
    return "generateContent" in str(entry.get("supportedGenerationMethods", "generateContent"))


def _window(entry: Json) -> int:
    """The context window that the entry gives, or 0."""
    window = token_count(entry, "meta", "n_ctx")
    for field in _WINDOW_FIELDS:
        window = window or token_count(entry, field)
    return window


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _index(page: Json, field: str, key: str) -> Json:
    """The objects in the list `page[field]`, by their `key`."""
    entries = page.get(field)
    if not isinstance(entries, list):
        return {}
    return {str(entry.get(key)): entry for entry in entries if isinstance(entry, dict)}
