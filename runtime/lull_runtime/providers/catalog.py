"""Every model that can be used: finds one by name, and routes requests to its provider."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING

from lull_runtime.config.credentials import Credentials
from lull_runtime.config.settings import Settings
from lull_runtime.config.settings_file import SettingsFile
from lull_runtime.errors import LullError, NoModelError, RegistrationError, SetupError, suggest
from lull_runtime.messages import AssistantMessage, Cost, Usage
from lull_runtime.models import Delta, Model, Price, Provider, ProviderError, Request
from lull_runtime.providers import local_servers as local
from lull_runtime.providers import prices
from lull_runtime.providers.endpoints import CUSTOM, Directory, Endpoint, ProviderInfo
from lull_runtime.providers.presets import ALIASES, PRESETS, describe
from lull_runtime.providers.server import SHORTEST_SECRET, Server
from lull_runtime.system.paths import Paths

if TYPE_CHECKING:
    from lull_runtime.providers.transport import Transport

__all__ = ["Catalog", "Endpoint", "ProviderInfo"]

_DISCOVERY_SECONDS = 10.0
_NO_FLAGS = Endpoint()


class Catalog:
    def __init__(self, settings: Settings | SettingsFile, paths: Paths, endpoint: Endpoint = _NO_FLAGS) -> None:
        self._settings = settings
        self.credentials = Credentials(paths.auth)
        self._endpoint = endpoint
        self._first: Model | None = None  # the model that the flags are about
        self._registered: dict[str, tuple[Provider, tuple[Model, ...]]] = {}
        self._listed: dict[str, dict[str, Model]] = {}  # what servers said, by provider and id
        self._prices = prices.PriceList(paths.data / "cache" / "prices.json")
        self._schedules: dict[str, asyncio.Future[prices.Schedule]] = {}
        self._warm = False
        self._secrets: tuple[Settings, list[str]] | None = None

    @property
    def settings(self) -> Settings:
        return self._settings if isinstance(self._settings, Settings) else self._settings.current

    @settings.setter
    def settings(self, settings: Settings) -> None:
        if isinstance(self._settings, Settings):
            self._settings = settings

    def check_provider(self, name: str) -> None:
        """Raise SetupError if the provider's address or key is missing or malformed. Contacts nobody."""
        self._directory.server(name)

    def provider(self, name: str) -> ProviderInfo:
        """Describe one provider."""
        return self._directory.info(name)

    def split(self, spec: str) -> tuple[str, str | None]:
        return self._split(spec)

    @property
    def _directory(self) -> Directory:
        return Directory(self.settings, self._endpoint, self.credentials)

    @cached_property
    def _transport(self) -> "Transport":
        from lull_runtime.providers.transport import Transport

        return Transport()

    def providers(self) -> list[ProviderInfo]:
        return [self._directory.info(name) for name in self._directory.names()]

    def secrets(self) -> tuple[str, ...]:
        """Every key that Lull knows of."""
        if self._secrets is None or self._secrets[0] is not self.settings:
            self._secrets = self.settings, self._directory.secrets()
        known = self._secrets[1]
        with suppress(SetupError):
            known += [key for key in self.credentials.stored().values() if key not in known]
        return tuple(key for key in known if len(key) >= SHORTEST_SECRET)

    def register(self, name: str, provider: Provider, models: Sequence[Model]) -> None:
        if not name or "/" in name:
            raise RegistrationError(f'"{name}" cannot name a provider; use a word without "/"')
        if name in self._registered or name in (CUSTOM, *ALIASES, *self._directory.names()):
            raise RegistrationError(f'there already is a provider named "{name}"; choose another name')
        self._registered[name] = provider, tuple(replace(model, provider=name) for model in models)

    def unregister(self, name: str) -> None:
        self._registered.pop(name, None)

    def known(self) -> list[Model]:
        """The models of the providers that can be used now. Asks no server."""
        registered = [model for _, models in self._registered.values() for model in models]
        return [model for name in self._usable() for model in self._models(name)] + registered

    async def discover(self) -> tuple[list[Model], list[str]]:
        """`known`, after asking each usable provider for its models; and one line for each that failed to say."""
        from lull_runtime.providers.discovery import Listing

        async def ask(name: str) -> str | None:
            try:
                server = self._directory.server(name)
                self._remember(name, await Listing(self._transport, server, _DISCOVERY_SECONDS).models())
            except ProviderError as error:
                return f"{name}: {local.listing_failed(server, error)}"
            except SetupError as error:
                return f"{name}: {error}"
            return None

        problems = await asyncio.gather(*map(ask, self._usable()))
        return self.known(), [problem for problem in problems if problem]

    async def resolve(self, spec: str | None) -> Model:
        """The model that `[PROVIDER/]ID` or a provider's name means; for None, the default. Raises SetupError."""
        if self._endpoint.api and not self._endpoint.base_url:
            raise SetupError("--api says what the server at --base-url speaks; give --base-url too")
        name, model_id = self._split((spec or "").strip())
        if name in self._registered:
            model = _pick(name, model_id, self._registered[name][1])
        else:
            model = await self._locate(name, model_id)
        self._first = self._first or model
        return self._flagged(model)

    async def stream(self, request: Request) -> AsyncGenerator[Delta | AssistantMessage, None]:
        """Make one attempt: yield deltas and then the whole reply, or raise ProviderError."""
        model, api, schedule = request.model, request.model.api, None
        if model.provider in self._registered:
            pieces = self._registered[model.provider][0].stream(request)
        else:
            if not self._warm:
                await asyncio.to_thread(self.warm_up)
            from lull_runtime.providers.exchange import exchange

            server = self._server_for(model)
            api, pieces = server.api, exchange(self._transport, server, request, self.settings.timeouts)
            if server.official and model.price is None:
                if model.name not in self._schedules:  # looked up while the model is answering
                    lookup = asyncio.get_running_loop().run_in_executor(None, self._prices.schedule, model)
                    self._schedules[model.name] = lookup
                schedule = self._schedules[model.name]
        async with aclosing(pieces):
            async for piece in pieces:
                if isinstance(piece, AssistantMessage):
                    usage = replace(piece.usage, cost=await _cost(model, piece.usage, schedule))
                    piece = replace(piece, api=api or piece.api, provider=model.provider, model=model.id, usage=usage)
                yield piece

    def prepare(self, request: Request) -> None:
        """Encode the messages, which keep their bytes for the request that sends them."""
        if request.model.provider not in self._registered:
            from lull_runtime.providers.formats import FORMATS

            server = self._server_for(request.model)
            FORMATS[server.api][0](server, request).pieces()

    def warm_up(self) -> None:
        """Load what the first request needs. Blocks, and contacts nobody."""
        if self._first and self._first.provider in self._registered:
            return
        import anyio._backends._asyncio  # noqa: F401
        import httpcore  # noqa: F401

        from lull_runtime.providers import exchange, transport  # noqa: F401

        with suppress(LullError):  # the request itself will report it
            if self._first and self._directory.server(self._first.provider).base_url.startswith("https:"):
                transport.certificates()
        self._warm = True

    async def aclose(self) -> None:
        if transport := self.__dict__.pop("_transport", None):
            await transport.aclose()

    def _server_for(self, model: Model) -> Server:
        if model.provider not in self._directory.names():
            raise ProviderError(f'the provider "{model.provider}" is no longer set up; choose a model with /model')
        try:
            return self._directory.server(model.provider)
        except SetupError as error:
            raise ProviderError(str(error), "auth") from None

    def _usable(self) -> list[str]:
        chosen = {*self.settings.providers, *self._listed, (self.settings.model or "").partition("/")[0]}
        return [
            info.name
            for info in self.providers()
            if (info.name in chosen if info.local else info.key_source or not info.needs_key)
        ]

    def _models(self, name: str) -> list[Model]:
        preset = PRESETS[name].models if name in PRESETS else ()
        ids = dict.fromkeys([*preset, *self._directory.configured(name).models, *self._listed.get(name, ())])
        return [self._flagged(self._model(name, model_id)) for model_id in ids]

    def _model(self, name: str, model_id: str) -> Model:
        own, preset = self._directory.configured(name), PRESETS.get(name)
        api = own.api or (preset.api if preset else "openai-chat")
        model = self._listed.get(name, {}).get(model_id) or describe(name, model_id, api)
        if preset and preset.local:
            model = replace(model, price=Price(0, 0))
        given = vars(own.models[model_id]) if model_id in own.models else {}
        return replace(model, **{field: value for field, value in given.items() if value is not None})

    def _flagged(self, model: Model) -> Model:
        meant = model.provider == CUSTOM if self._endpoint.base_url else self._first and self._first.name == model.name
        window = self._endpoint.context_window
        return replace(model, context_window=window) if window and meant else model

    def _remember(self, name: str, models: Sequence[Model]) -> None:
        self._listed.setdefault(name, {}).update({model.id: model for model in models})

    def _split(self, spec: str) -> tuple[str, str | None]:
        """The provider, and the id unless its default is meant."""
        prefix, _, rest = spec.partition("/")
        name = prefix if prefix in self._registered or prefix in self.settings.providers else prefix.lower()
        name = name if name in self.settings.providers else ALIASES.get(name, name)
        names = [*self._directory.names(), *self._registered]
        if self._endpoint.base_url and name not in self._registered:
            if not spec and self._first and self._first.provider == CUSTOM:
                return CUSTOM, self._first.id
            # A gateway's ids look like "openai/gpt-6-luna", and --model beside --base-url must not leave the gateway.
            if name == CUSTOM or not spec or self._first is None or spec in self._listed.get(CUSTOM, ()):
                return CUSTOM, (rest if name == CUSTOM else spec) or None
        if not spec:
            saved = (self.settings.model or "").strip()
            return self._split(saved) if saved else self._default()
        exact = next((model.provider for model in self.known() if model.id == spec), None)
        if name in names and (not exact or name in self._usable() or name in self._registered):
            return name, rest or None
        if owner := exact or next((found for found, preset in PRESETS.items() if spec in preset.models), None):
            return owner, spec
        if self._endpoint.base_url:
            return CUSTOM, spec
        models = [*self.known(), *(model for found in PRESETS for model in self._models(found))]
        near = suggest(spec, [*names, *(model.name if rest else model.id for model in models)])
        near = (rest and suggest(prefix, names).replace('"?', f'/{rest}"?')) or near
        raise SetupError(f'unknown model "{spec}"{near or "; write it as PROVIDER/ID, or see lull --list-models"}')

    def _default(self) -> tuple[str, None]:
        self.credentials.stored()  # a broken file must not pass for having no key
        usable = [self._directory.info(name) for name in self._usable()]
        if chosen := next((info for info in usable if info.key_source), None):
            return chosen.name, None
        raise NoModelError(
            "no model is set up; set a key such as ANTHROPIC_API_KEY, name a local server"
            " (--model ollama, or --base-url URL), or try lull --demo"
        )

    async def _locate(self, name: str, model_id: str | None) -> Model:
        server, info = self._directory.server(name), self._directory.info(name)
        model_id = model_id or info.default_model
        given = self._directory.configured(name).models.get(model_id or "")
        flagged = self._endpoint.context_window and (name == CUSTOM or self._first is None)
        hosted = name in PRESETS and not info.local
        if model_id is None or not (hosted or flagged or (given and given.context_window)):
            model_id = await self._ask(server, model_id, measure=not flagged)
        if model_id not in self._listed.get(name, ()):
            self._remember(name, [describe(name, model_id, server.api)])
        return self._model(name, model_id)

    async def _ask(self, server: Server, model_id: str | None, *, measure: bool) -> str:
        """Learn what the server says of the model, or of its first one, and return the id."""
        from lull_runtime.providers.discovery import Listing
        from lull_runtime.providers.transport import UnreachableError

        listing = Listing(self._transport, server, local.LISTING_SECONDS)
        try:
            models = await listing.models()
        except ProviderError as error:
            if model_id is None or isinstance(error, UnreachableError):
                raise local.listing_failed(server, error) from None
            return model_id
        self._remember(server.name, models)
        model = next(
            (found for found in models if model_id is None or found.id in (model_id, f"{model_id}:latest")), None
        )
        if model is None and model_id and listing.software == "llamacpp" and len(models) == 1:
            model = replace(models[0], id=model_id)  # it answers to any name
        if model is None:
            if model_id is None:
                raise local.no_models(server)
            # Gateways often serve more than they list.
            return _pick(server.name, model_id, models).id if listing.software else model_id
        model = await listing.measured(model) if measure else model
        self._remember(server.name, [replace(model, id=model_id or model.id)])
        return model_id or model.id


def _pick(provider: str, model_id: str | None, models: Sequence[Model]) -> Model:
    if model := next((found for found in models if model_id in (None, found.id)), None):
        return model
    ids = [model.id for model in models]
    advice = suggest(model_id or "", ids) or f"; it has {', '.join(ids[:8]) or 'none'}"
    raise SetupError(f'{provider} has no model "{model_id or "by default"}"{advice}')


async def _cost(model: Model, usage: Usage, schedule: "asyncio.Future[prices.Schedule] | None") -> Cost | None:
    if model.price is None and usage.cost:  # the provider said what it billed
        return usage.cost
    price = model.price or (schedule and prices.price_at(await asyncio.shield(schedule), usage, datetime.now(UTC)))
    if not price or (not usage.total and (price.input or price.output)):  # no price, or no count to apply it to
        return usage.cost
    return prices.cost(usage, price)
