"""Asks a server which models it has, and how large their context windows really are."""

import asyncio
import re
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote

from lull_runtime.errors import SetupError
from lull_runtime.messages import Json
from lull_runtime.models import Model, Price, ProviderError
from lull_runtime.providers.presets import PRESETS, describe
from lull_runtime.providers.server import Server
from lull_runtime.providers.stream_parser import count
from lull_runtime.providers.transport import Transport

_PAGES = 50
_OWNERS = {"llamacpp": "llamacpp", "library": "ollama", "organization_owner": "lmstudio", "vllm": "vllm"}
_WINDOWS = ("max_model_len", "context_length", "context_window", "max_input_tokens", "max_context_length")
_NOT_FOR_CHAT = r"embed|rerank|moderation|whisper|transcribe|realtime|dall-e|sora|\b(tts|ocr|image|audio)\b"
_SMALLEST_DEFAULT = 4_096  # the least that Ollama and LM Studio give a model that they load on demand
_LOAD_SECONDS = 60


@dataclass
class Listing:
    transport: Transport
    server: Server
    seconds: float
    software: str | None = None  # of a local server, once it is known

    async def models(self) -> list[Model]:
        """Raises ProviderError, or SetupError for a server that cannot drive an agent."""
        entries = await self._entries()
        preset = PRESETS.get(self.server.name)
        owners = (_OWNERS.get(str(entry.get("owned_by"))) for entry in entries)
        self.software = next(filter(None, owners), self.server.name if preset and preset.local else None)
        models = [model for entry in entries if (model := self._model(entry))]
        match self.software:
            case "llamacpp":
                return await self._llamacpp(models)
            case "lmstudio":
                details = _by(await self._native("/api/v0/models"), "data", "id")
                return [_lmstudio(model, details.get(model.id, {})) for model in models]
            case "ollama":
                loaded = _by(await self._native("/api/ps"), "models", "name")
                return list(await asyncio.gather(*(self._ollama(model, loaded) for model in models)))
        return models

    async def measured(self, model: Model) -> Model:
        """Ollama settles on a window only when it loads a model, and silently cuts prompts that are longer."""
        if self.software != "ollama" or model.context_window != _SMALLEST_DEFAULT:
            return model
        await self._native("/api/generate", {"model": model.id, "stream": False}, _LOAD_SECONDS)
        loaded = _by(await self._native("/api/ps"), "models", "name")
        return replace(model, context_window=count(loaded, model.id, "context_length") or model.context_window)

    async def _entries(self) -> list[Json]:
        entries: list[Json] = []
        first = query = {"anthropic": "?limit=1000", "gemini": "?pageSize=1000"}.get(self.server.api, "")
        for _ in range(_PAGES):
            page = await self.transport.json(self.server, self.server.url(f"/models{query}"), seconds=self.seconds)
            page = page if isinstance(page, dict) else {"data": page}
            found = page.get("data") or page.get("models") or []
            if not isinstance(found, list):
                raise ProviderError(f"{self.server.address}/models is not a list of models")
            entries += [entry for entry in found if isinstance(entry, dict)]
            name, cursor = "pageToken", page.get("nextPageToken")
            if page.get("has_more"):
                name, cursor = "after_id", page.get("last_id")
            following = f"{first}{'&' if first else '?'}{name}={quote(str(cursor), safe='', errors='replace')}"
            if not cursor or following == query:
                break
            query = following
        return entries

    def _model(self, entry: Json) -> Model | None:
        name = entry.get("id") or str(entry.get("name") or "").removeprefix("models/")
        if not isinstance(name, str) or not name or not name.isprintable() or re.search(_NOT_FOR_CHAT, name):
            return None
        if "generateContent" not in str(entry.get("supportedGenerationMethods", "generateContent")):
            return None
        model = describe(self.server.name, name, self.server.api)
        windows = (count(entry, field) for field in (*_WINDOWS, "inputTokenLimit"))
        window = count(entry, "meta", "n_ctx") or next(filter(None, windows), model.context_window)
        model = replace(model, context_window=window, price=Price(0, 0) if self.software else None)
        if self.server.api == "anthropic":
            model = replace(model, max_output=count(entry, "max_tokens") or model.max_output)
        if isinstance(parameters := entry.get("supported_parameters"), list):
            model = replace(model, thinking="reasoning" in parameters)
        if isinstance(inputs := _object(entry.get("architecture")).get("input_modalities"), list):
            model = replace(model, images="image" in inputs)
        if isinstance(vision := _object(entry.get("capabilities")).get("vision"), bool):
            model = replace(model, images=vision)
        return model

    async def _native(self, path: str, body: Json | None = None, seconds: float | None = None) -> Json:
        """A page of the server's own API, or nothing: older versions lack some of them."""
        url = self.server.address.removesuffix("/v1") + path
        try:
            return _object(await self.transport.json(self.server, url, body, seconds=seconds or self.seconds))
        except ProviderError:
            return {}

    async def _llamacpp(self, models: list[Model]) -> list[Model]:
        props = await self._native("/props")
        if _object(props.get("chat_template_caps")).get("supports_tools") is False:
            raise SetupError(
                f"{self.server.address}: the model's chat template has no tool support, so it could not read or edit"
                " files; start llama-server with --jinja and a template that has"
            )
        window = count(props, "default_generation_settings", "n_ctx")
        vision = _object(props.get("modalities")).get("vision") is not False
        return [replace(model, context_window=window or model.context_window, images=vision) for model in models]

    async def _ollama(self, model: Model, loaded: Json) -> Model:
        shown = await self._native("/api/show", {"model": model.id})
        fixed = re.search(r"num_ctx\s+(\d{1,9})", str(shown.get("parameters")))
        window = count(loaded, model.id, "context_length") or (int(fixed[1]) if fixed else _SMALLEST_DEFAULT)
        if isinstance(able := shown.get("capabilities"), list):
            model = replace(model, images="vision" in able, thinking="thinking" in able)
        return replace(model, context_window=window)


def _lmstudio(model: Model, details: Json) -> Model:
    window = count(details, "loaded_context_length") or _SMALLEST_DEFAULT
    return replace(model, context_window=window, images=details.get("type") != "llm")


def _object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _by(page: Json, field: str, key: str) -> Json:
    entries = page.get(field)
    return {str(_object(entry).get(key)): _object(entry) for entry in entries} if isinstance(entries, list) else {}
