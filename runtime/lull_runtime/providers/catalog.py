"""Every model that can be used: finds one by name, and routes requests to its provider."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace

from lull_runtime.config.credentials import Credentials
from lull_runtime.config.settings import ModelSettings, Settings
from lull_runtime.config.settings_file import SettingsFile
from lull_runtime.errors import LullError, NoModelError, SetupError, nearest_name, suggest
from lull_runtime.immutable import immutable
from lull_runtime.messages import AssistantMessage
from lull_runtime.models import Delta, Model, Provider, ProviderError, Request
from lull_runtime.providers import local_servers, prices
from lull_runtime.providers.client import ModelClient
from lull_runtime.providers.endpoints import CUSTOM, EndpointFlags, Endpoints, ProviderInfo, require_free_name
from lull_runtime.providers.knowledge import ModelKnowledge
from lull_runtime.providers.listings import Listing
from lull_runtime.providers.model_server import SHORTEST_SECRET, ModelServer
from lull_runtime.providers.notices import ModelNotices
from lull_runtime.providers.own_servers import OwnServers
from lull_runtime.providers.presets import ALIASES, PRESETS, Preset
from lull_runtime.providers.unmet_settings import RESERVED_FIELDS, unmet_settings
from lull_runtime.system.paths import Paths

_NO_FLAGS = EndpointFlags()


@immutable
class _Registration:
    """A provider that an extension or an embedder added."""

    provider: Provider
    models: tuple[Model, ...]


class Catalog:
    """The providers and models of one session: built in, from the settings, from the flags, and from extensions."""

    def __init__(self, settings: SettingsFile, paths: Paths, flags: EndpointFlags = _NO_FLAGS) -> None:
        self.credentials = Credentials(paths.auth)
        self._settings_file = settings
        self._flags = flags
        self.notices = ModelNotices()
        self._added: dict[str, Preset] = {}  # by extensions, for servers that speak a known format
        self._client = ModelClient(paths.data / "cache", self.notices)
        self._first_model: Model | None = None  # the one that the flags are about
        self._registered: dict[str, _Registration] = {}
        self._knowledge = ModelKnowledge(paths.data / "cache", self._client, lambda: self.endpoints)
        self._chosen: dict[str, list[str]] = {}  # the ids that were resolved, by provider
        self._described: set[Model] = set()  # all that were handed out, as opposed to those that a caller made
        self._checked_fallbacks: set[str] = set()
        self._own_servers = OwnServers(self._client, self._knowledge, self.notices)
        self._secrets: list[str] = []
        self._secrets_read_from: Settings | None = None

    @property
    def settings(self) -> Settings:
        """The settings as they are now. The settings file owns them."""
        return self._settings_file.current

    @property
    def endpoints(self) -> Endpoints:
        """The providers that are reached over HTTP."""
        return Endpoints(self.settings, self._flags, self.credentials, self._added)

    def providers(self) -> list[ProviderInfo]:
        """Describe every provider but the registered ones, whether it is set up or not."""
        return [self.provider(name) for name in self.endpoints.names() if name not in self._registered]

    def provider(self, name: str) -> ProviderInfo:
        """Describe one provider."""
        return self.endpoints.info(name)

    def check_provider(self, name: str) -> None:
        """Raise SetupError if the provider's address or key is missing or malformed. Contacts nobody."""
        self.endpoints.server(name)

    def secrets(self) -> tuple[str, ...]:
        """Every key that Lull knows of, for the redactor."""
        if self._secrets_read_from is not self.settings:
            self._secrets = self.endpoints.secrets()
            self._secrets_read_from = self.settings
        keys = dict.fromkeys([*self._secrets, *self.credentials.secrets()])
        return tuple(key for key in keys if len(key) >= SHORTEST_SECRET)

    def register(self, name: str, provider: Provider, models: Sequence[Model]) -> None:
        """Add a provider that is implemented in Python. Raises RegistrationError for a bad or taken name."""
        require_free_name(name, taken=[*self._registered, *self.endpoints.taken_names()])
        self._registered[name] = _Registration(provider, tuple(replace(model, provider=name) for model in models))

    def unregister(self, name: str) -> None:
        """Remove a provider that `register` added."""
        self._registered.pop(name, None)

    def known(self) -> list[Model]:
        """The models of the providers that can be used now. Asks no server."""
        models: list[Model] = []
        for name in self._usable_providers():
            models += self._models_of(name)
        for registration in self._registered.values():
            models += registration.models
        return models

    async def discover(self) -> tuple[list[Model], list[str]]:
        """Ask each usable provider for its models. Returns `known()`, and a line for each provider that failed."""
        problems = await asyncio.gather(*(self._list_models(name) for name in self._usable_providers()))
        await self._knowledge.look_up_windows([m for m in self.known() if m.provider not in self._registered])
        return self.known(), [problem for problem in problems if problem]

    async def resolve(self, spec: str | None) -> Model:
        """Find the model that `[PROVIDER/]ID` or a provider's name means; for None, the default. Raises SetupError."""
        if self._flags.api and not self._flags.base_url:
            raise SetupError("--api says what the server at --base-url speaks; give --base-url too")
        name, model_id = self.split((spec or "").strip())
        if name in self._registered:
            model = _pick(name, model_id, self._registered[name].models)
        else:
            model = await self._find_model(name, model_id)
        if self._first_model is None:
            self._first_model = model
        return self._as_used(model)

    async def up_to_date(self, model: Model) -> Model:
        """Return the model with all that is known of it by now, and warn of settings that cannot take effect.

        Call it before a request. A model that the caller made itself is returned as it is.
        """
        name = model.provider
        if model not in self._described or name in self._registered or name not in self.endpoints.names():
            return model
        configured = self.settings_of(model)
        if self._is_hosted(name) or not (configured.context_window or self._window_flag(model)):
            await self._knowledge.learn_before_request(model)
        (described,) = self._knowledge.describe(name, [model.id])
        model = self._as_used(described)
        wanted_window = self._window_flag(model) or described.context_window
        preset = self.endpoints.preset(name)
        omitted = preset.rules.omit if preset else ()
        for warning in unmet_settings(model, wanted_window, configured, self._knowledge.facts(name, model.id), omitted):
            self.notices.once(warning)
        if configured.fallback and configured.fallback not in self._checked_fallbacks:
            self._checked_fallbacks.add(configured.fallback)
            self._check_fallback(model, configured.fallback)
        return model

    def _check_fallback(self, model: Model, spec: str) -> None:
        """Warn now, rather than when the user is away and the fallback is needed."""
        try:
            name, _ = self.split(spec)
            if name not in self._registered:
                self.check_provider(name)
        except SetupError as error:
            self.notices.once(f"The fallback of {model.name} cannot be used: {error}")

    def settings_of(self, model: Model) -> ModelSettings:
        """What the user has set for this model."""
        return self.endpoints.configured(model.provider).models.get(model.id) or ModelSettings()

    def how_to_raise_window(self, model: Model) -> str:
        """Advice for a user whose model has a small window."""
        listing = self._knowledge.listing(model.provider) if model.provider in self.endpoints.names() else None
        return local_servers.how_to_raise_window((listing and listing.software) or model.provider)

    def split(self, spec: str) -> tuple[str, str | None]:
        """Split a model's name into its provider and its id, which is None for the provider's default.

        Raises SetupError if no provider fits. Asks no server.
        """
        prefix, _, rest = spec.partition("/")
        name = self._canonical_name(prefix)
        if self._flags.base_url and name not in self._registered:
            if name == CUSTOM:
                return CUSTOM, rest or None
            if not spec and self._first_model and self._first_model.provider == CUSTOM:
                return CUSTOM, self._first_model.id
            # A gateway's ids look like "openai/gpt-6-luna", and --model beside --base-url must not leave the gateway.
            if not spec or self._first_model is None or spec in self._ids_of(CUSTOM):
                return CUSTOM, spec or None
        if not spec:
            saved = (self.settings.model or "").strip()
            if saved:
                return self.split(saved)
            return self._default_provider(), None
        # An id can begin with a provider's name too, as Groq's "openai/gpt-oss-120b" does.
        usable = self._usable_providers()
        if name in self._registered or name in usable:
            return name, rest or None
        owners = [owner for owner in usable if spec in self._ids_of(owner)]
        owners += [model.provider for added in self._registered.values() for model in added.models if model.id == spec]
        if name in self._provider_names() and not owners:
            return name, rest or None
        owners += [owner for owner, preset in PRESETS.items() if spec in preset.models]
        if owners:
            return owners[0], spec
        if self._flags.base_url:
            return CUSTOM, spec
        raise SetupError(f'unknown model "{spec}"{self._advice_for_unknown(spec)}')

    async def stream(self, request: Request) -> AsyncGenerator[Delta | AssistantMessage, None]:
        """Make one attempt: yield deltas and then the whole reply, or raise ProviderError."""
        model = request.model
        if model.provider in self._registered:
            api = model.api
            pieces = self._registered[model.provider].provider.stream(request)
        else:
            server = self._server_for(model)
            api = server.api
            pieces = self._stream_over_http(server, request)
        async with aclosing(pieces):
            async for piece in pieces:
                if isinstance(piece, AssistantMessage):
                    usage = prices.with_cost(piece.usage, model.price)
                    piece = replace(piece, api=api or piece.api, provider=model.provider, model=model.id, usage=usage)
                yield piece

    async def _stream_over_http(
        self, server: ModelServer, request: Request
    ) -> AsyncGenerator[Delta | AssistantMessage, None]:
        body = {k: v for k, v in self.settings_of(request.model).body.items() if k not in RESERVED_FIELDS}
        request = replace(request, extra_body=body | request.extra_body)
        async with aclosing(self._client.stream(server, request, self.settings.timeouts)) as pieces:
            async for piece in pieces:
                if isinstance(piece, AssistantMessage) and server.api == "openai-chat" and not server.official:
                    overflow = await self._own_servers.silent_cut(request, piece)
                    if overflow:
                        await self.up_to_date(request.model)  # tells the user which window is used from now on
                        raise overflow
                yield piece

    def prepare(self, request: Request) -> None:
        """Encode the messages ahead of time. They keep their bytes for the request that sends them."""
        if request.model.provider not in self._registered:
            self._client.prepare(self._server_for(request.model), request)

    def warm_up(self) -> None:
        """Load what the first request needs. Blocks, and contacts nobody."""
        server = None
        if self._first_model:
            if self._first_model.provider in self._registered:
                return
            with suppress(LullError):  # the request itself will report it
                server = self.endpoints.server(self._first_model.provider)
        self._client.warm_up(server)

    async def aclose(self) -> None:
        """Close the connections. A later request opens new ones."""
        await self._knowledge.aclose()
        await self._client.aclose()

    def _server_for(self, model: Model) -> ModelServer:
        if model.provider not in self.endpoints.names():
            raise ProviderError(f'the provider "{model.provider}" is no longer set up; choose a model with /model')
        try:
            return self.endpoints.server(model.provider)
        except SetupError as error:
            raise ProviderError(str(error), "auth") from None

    def _provider_names(self) -> list[str]:
        return [*self.endpoints.names(), *self._registered]

    def _canonical_name(self, typed: str) -> str:
        """Built-in names may be typed in any case, and some have aliases. The user's own names come first."""
        if typed in self.settings.providers:
            return typed
        name = typed if typed in self._registered else typed.lower()
        if name in self.settings.providers:
            return name
        return ALIASES.get(name, name)

    def _usable_providers(self) -> list[str]:
        """The providers that have a key or need none. A local server counts only once the user has chosen it."""
        saved_provider = (self.settings.model or "").partition("/")[0]
        chosen = {*self.settings.providers, *self._chosen, saved_provider}
        usable = []
        for info in self.providers():
            if info.opt_in:
                if info.name in chosen:
                    usable.append(info.name)
            elif info.key_source or not info.needs_key:
                usable.append(info.name)
        return usable

    def _default_provider(self) -> str:
        self.credentials.stored()  # raises if the file is broken, which must not pass for having no key
        for name in self._usable_providers():
            if self.provider(name).key_source:
                return name
        raise NoModelError(
            "no model is set up; set a key such as ANTHROPIC_API_KEY, name a local server"
            " (--model ollama, or --base-url URL), or try lull --demo"
        )

    def _advice_for_unknown(self, spec: str) -> str:
        prefix, _, rest = spec.partition("/")
        providers = self._provider_names()
        models = self.known()
        for name in self.endpoints.names():
            models += self._models_of(name)
        near_provider = nearest_name(prefix, providers)
        if rest and near_provider:
            return f'; did you mean "{near_provider}/{rest}"?'
        if rest:
            near = suggest(spec, providers + [model.name for model in models])
        else:
            near = suggest(spec, providers + [model.id for model in models])
        return near or "; write it as PROVIDER/ID, or see lull --list-models"

    def _is_hosted(self, name: str) -> bool:
        preset = self.endpoints.preset(name)
        return preset is not None and not preset.local

    def _ids_of(self, name: str) -> list[str]:
        preset = self.endpoints.preset(name)
        built_in = preset.models if preset else ()
        listed = (self._knowledge.listing(name) or Listing()).models
        configured = self.endpoints.configured(name).models
        return list(dict.fromkeys([*built_in, *configured, *listed, *self._chosen.get(name, ())]))

    def _models_of(self, name: str) -> list[Model]:
        return [self._as_used(model) for model in self._knowledge.describe(name, self._ids_of(name))]

    def _as_used(self, model: Model) -> Model:
        """Apply `--context-window`, but never beyond the window at which the server would cut the prompt."""
        window = self._window_flag(model) or model.context_window
        model = replace(model, context_window=min(window, self._knowledge.loaded_windows.get(model.name, window)))
        self._described.add(model)
        return model

    def _window_flag(self, model: Model) -> int | None:
        """`--context-window`, if it is about this model: one of `--base-url`'s server, or else the first model."""
        if self._flags.base_url:
            applies = model.provider == CUSTOM
        else:
            applies = self._first_model is not None and self._first_model.name == model.name
        return self._flags.context_window if applies else None

    async def _list_models(self, name: str) -> str | None:
        """Ask a provider for its models, and remember them. Returns what went wrong, if anything did."""
        try:
            server = self.endpoints.server(name)
            await asyncio.shield(self._knowledge.fetch(name))
        except ProviderError as error:
            return f"{name}: {local_servers.listing_failed(server, error)}"
        except SetupError as error:
            return f"{name}: {error}"
        return None

    async def _find_model(self, name: str, model_id: str | None) -> Model:
        server = self.endpoints.server(name)
        model_id = model_id or self.provider(name).default_model
        listing = self._knowledge.listing(name)
        if model_id is None and listing and listing.models and self._is_hosted(name):
            model_id = next(iter(listing.models))
        if model_id is None or self._must_ask_about(name, model_id):
            model_id = await self._own_servers.ask_about(server, model_id, is_local=self.provider(name).local)
        self._chosen.setdefault(name, []).append(model_id)
        return self._knowledge.describe(name, [model_id])[0]

    def _must_ask_about(self, name: str, model_id: str) -> bool:
        """What a local server has loaded can change at any time. Any other listing can come from the cache."""
        if self._is_hosted(name):
            return False
        listing = self._knowledge.listing(name)
        if name == "ollama" or (listing and listing.software == "ollama"):
            return True
        configured = self.endpoints.configured(name).models.get(model_id)
        window_in_flags = self._flags.context_window and (name == CUSTOM or self._first_model is None)
        if window_in_flags or (configured and configured.context_window):
            return False
        return listing is None or not listing.fetched or listing.software is not None


def _pick(provider: str, model_id: str | None, models: Sequence[Model]) -> Model:
    for model in models:
        if model_id is None or model.id == model_id:
            return model
    raise local_servers.no_such_model(provider, model_id, [model.id for model in models])
