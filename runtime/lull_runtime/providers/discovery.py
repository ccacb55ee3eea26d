"""Asks a server which models it has, and how large their context windows really are."""

import asyncio
import re
import time
from dataclasses import replace
from urllib.parse import quote

from lull_runtime.errors import SetupError
from lull_runtime.messages import Json
from lull_runtime.models import ProviderError
from lull_runtime.providers.listings import Facts, Listing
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
_OUTPUT_PATHS = (("top_provider", "max_completion_tokens"), ("max_completion_tokens",), ("outputTokenLimit",))
_NOT_FOR_CHAT = r"embed|rerank|moderation|whisper|transcribe|realtime|dall-e|sora|\b(tts|ocr|image|audio)\b"
_SMALLEST_WINDOW = 4_096  # the least that Ollama and LM Studio give a model that they load on demand
_LOAD_SECONDS = 60


class ModelDiscovery:
    """Reads one server's list of models and, from a local server, the details that its own API adds."""

    def __init__(self, transport: Transport, server: ModelServer, seconds: float) -> None:
        self._transport = transport
        self._server = server
        self._seconds = seconds  # to wait for each answer

    async def listing(self) -> Listing:
        """List the chat models. Raises ProviderError, or SetupError for a server that cannot drive an agent."""
        entries = await self._entries()
        software = self._recognise_software(entries)
        models = {_model_id(entry): self._facts(entry) for entry in entries if _is_chat_model(entry)}
        match software:
            case "llamacpp":
                models = await self._with_llamacpp_details(models)
            case "lmstudio":
                details = _index(await self._native("/api/v0/models"), "data", "id")
                models = {name: _with_lmstudio_details(facts, details.get(name, {})) for name, facts in models.items()}
            case "ollama":
                models = await self._ollama_models(list(models))
        return Listing(models, software, time.time())

    async def loaded_window(self, model_id: str, *, load: bool) -> int | None:
        """The window that Ollama runs the model with. It settles on one only when it loads the model."""
        if load:
            await self._native("/api/generate", {"model": model_id, "stream": False}, _LOAD_SECONDS)
        loaded = await self._loaded_by_ollama()
        window = token_count(loaded.get(model_id) or loaded.get(f"{model_id}:latest"), "context_length")
        if not window:
            return None
        trained = _trained_window(await self._native("/api/show", {"model": model_id}))
        return min(window, trained or window)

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

    def _facts(self, entry: Json) -> Facts:
        capabilities = _object(entry.get("capabilities"))
        parameters = entry.get("supported_parameters")
        inputs = _object(entry.get("architecture")).get("input_modalities") or entry.get("input_modalities")
        output_limits = [token_count(entry, *path) for path in _OUTPUT_PATHS]
        if self._server.api == "anthropic":
            output_limits.append(token_count(entry, "max_tokens"))
        return Facts(
            context_window=_window(entry) or None,
            max_output=max(output_limits) or None,
            thinking=_first_answer(
                _holds(parameters, "reasoning"),
                capabilities.get("thinking"),
                capabilities.get("reasoning"),
                entry.get("thinking"),
            ),
            images=_first_answer(_holds(inputs, "image"), capabilities.get("vision"), capabilities.get("image_input")),
        )

    async def _native(self, path: str, body: Json | None = None, seconds: float | None = None) -> Json:
        """Fetch a page of the server's own API, or nothing: older versions lack some of them."""
        url = self._server.address.removesuffix("/v1") + path
        try:
            return _object(await self._transport.json(self._server, url, body, seconds=seconds or self._seconds))
        except ProviderError:
            return {}

    async def _with_llamacpp_details(self, models: dict[str, Facts]) -> dict[str, Facts]:
        properties = await self._native("/props")
        if _object(properties.get("chat_template_caps")).get("supports_tools") is False:
            raise SetupError(
                f"{self._server.address}: the model's chat template has no tool support, so it could not read or edit"
                " files; start llama-server with --jinja and a template that has"
            )
        window = token_count(properties, "default_generation_settings", "n_ctx")
        vision = _object(properties.get("modalities")).get("vision") is not False
        thinks = True if "enable_thinking" in str(properties.get("chat_template")) else None
        return {
            name: replace(facts, context_window=window or facts.context_window, images=vision, thinking=thinks)
            for name, facts in models.items()
        }

    async def _loaded_by_ollama(self) -> Json:
        return _index(await self._native("/api/ps"), "models", "name")

    async def _ollama_models(self, names: list[str]) -> dict[str, Facts]:
        loaded = await self._loaded_by_ollama()
        shown = await asyncio.gather(*(self._native("/api/show", {"model": name}) for name in names))
        models = [(name, _ollama_facts(name, details, loaded)) for name, details in zip(names, shown, strict=True)]
        return dict(sorted(models, key=lambda model: model[1].tools is False))  # the first is the default


def _trained_window(shown: Json) -> int:
    """The longest context that an Ollama model was trained for, or 0."""
    model_info = _object(shown.get("model_info"))
    sizes = [token_count(model_info, key) for key in model_info if key.endswith(".context_length")]
    return max(sizes, default=0)


def _ollama_facts(name: str, shown: Json, loaded: Json) -> Facts:
    trained = _trained_window(shown)
    window = token_count(loaded, name, "context_length")
    fixed = re.search(r"num_ctx\s+(\d{1,9})", str(shown.get("parameters")))
    is_in_cloud = bool(shown.get("remote_host")) or name.endswith((":cloud", "-cloud"))
    is_guess = False
    if is_in_cloud:
        window = trained
    elif not window:
        window = int(fixed[1]) if fixed else _SMALLEST_WINDOW
        is_guess = not fixed
    if trained:
        window = min(window, trained)  # Ollama lowers it to that, and says so only in its log
    capabilities = shown.get("capabilities")
    return Facts(
        context_window=window or None,
        thinking=_holds(capabilities, "thinking"),
        images=_holds(capabilities, "vision"),
        tools=_holds(capabilities, "tools"),
        window_is_guess=is_guess,
    )


def _with_lmstudio_details(facts: Facts, details: Json) -> Facts:
    window = token_count(details, "loaded_context_length")
    images = details.get("type") != "llm"
    return replace(facts, context_window=window or _SMALLEST_WINDOW, window_is_guess=not window, images=images)


def _holds(items: object, item: str) -> bool | None:
    """Whether a list holds the item, or None if there is no list."""
    return item in items if isinstance(items, list) else None


def _first_answer(*answers: object) -> bool | None:
    """The first that is a yes or a no, which Anthropic writes as `{"supported": true}`."""
    for answer in answers:
        value = answer.get("supported") if isinstance(answer, dict) else answer
        if isinstance(value, bool):
            return value
    return None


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
    model_id = entry.get("id") or entry.get("slug") or str(entry.get("name") or "").removeprefix("models/")
    return model_id if isinstance(model_id, str) else ""


def _is_chat_model(entry: Json) -> bool:
    model_id = _model_id(entry)
    if not model_id or not model_id.isprintable() or re.search(_NOT_FOR_CHAT, model_id):
        return False
    if "slug" in entry and entry.get("visibility", "list") != "list":  # as a ChatGPT plan lists them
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
