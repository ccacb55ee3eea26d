"""Works out each provider's address and key from the presets, the settings, the flags and the environment."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from lull_runtime.config.credentials import Credentials, clean_key
from lull_runtime.config.settings import ProviderSettings, Settings
from lull_runtime.errors import SetupError
from lull_runtime.models import Api
from lull_runtime.providers.model_server import SHORTEST_SECRET, ModelServer, checked_url, header_secrets
from lull_runtime.providers.presets import PRESETS, Preset

CUSTOM = "custom"  # the provider that --base-url makes
CUSTOM_KEY_VARIABLE = "LULL_API_KEY"
KeySource = Literal["env", "stored"]


@dataclass(frozen=True)
class EndpointFlags:
    """What the command line says about the server."""

    base_url: str | None = None
    api: Api | None = None
    context_window: int | None = None


@dataclass(frozen=True)
class ProviderInfo:
    """How a provider is set up, for showing to the user. It holds no key."""

    name: str
    title: str
    key_variable: str | None  # the one that is set, else the one to set
    key_source: KeySource | None  # None: there is no key
    local: bool
    base_url: str | None
    default_model: str | None
    needs_key: bool
    opt_in: bool = False  # it counts as usable only once the user has chosen it


@dataclass(frozen=True)
class Endpoints:
    """A view of every provider that is reached over HTTP."""

    settings: Settings
    flags: EndpointFlags
    credentials: Credentials
    added: dict[str, Preset] = field(default_factory=dict)  # by extensions; the catalog keeps it between views

    def preset(self, name: str) -> Preset | None:
        """What Lull or an extension knows of the provider. None for one that only the user describes."""
        return self.added.get(name) or PRESETS.get(name)

    def is_taken(self, name: str) -> bool:
        """Whether an extension may not give this name to a provider."""
        return name in self.names()

    def names(self) -> list[str]:
        """The providers' names, in the order in which a default is looked for."""
        names = [*PRESETS, *self.settings.providers]
        if self.flags.base_url:
            names.insert(0, CUSTOM)
        return list(dict.fromkeys(names))

    def configured(self, name: str) -> ProviderSettings:
        """What the user has set for this provider, in the settings or with flags."""
        configured = self.settings.providers.get(name) or ProviderSettings()
        if not self._is_from_flag(name):
            return configured
        # The key and headers that were set up for one address never go to another.
        api = self.flags.api or "openai-chat"
        return ProviderSettings(api, self.flags.base_url, CUSTOM_KEY_VARIABLE, models=configured.models)

    def api(self, name: str) -> Api:
        """The wire format that the provider speaks."""
        configured = self.configured(name)
        if configured.api:
            return configured.api
        if name in PRESETS:
            return PRESETS[name].api
        return "openai-chat"

    def info(self, name: str) -> ProviderInfo:
        """Describe a provider. Never raises: `server` reports what is wrong with the set-up."""
        preset = PRESETS.get(name)
        configured = self.configured(name)
        base_url = configured.base_url or None
        model_ids = list(configured.models)
        if preset:
            base_url = base_url or preset.base_url
            model_ids = [*preset.models, *model_ids]
        return ProviderInfo(
            name=name,
            title=preset.title if preset else name,
            key_variable=self._key_variable(name),
            key_source=self._key_source(name),
            local=preset is not None and preset.local,
            base_url=base_url,
            default_model=model_ids[0] if model_ids else None,
            needs_key=self._needs_key(name),
            opt_in=preset is not None and preset.local,
        )

    def server(self, name: str) -> ModelServer:
        """The provider's address with its key. Raises SetupError if either is missing or malformed."""
        configured = self.configured(name)
        info = self.info(name)
        api = self.api(name)
        if info.base_url is None:
            raise SetupError(f"providers.{name} has no base_url; add one in settings.toml")
        where = "--base-url" if self._is_from_flag(name) else f"providers.{name}.base_url"
        url = checked_url(info.base_url, api, where)
        key = self._stored_key(name)
        if key is None and info.key_variable and info.key_source == "env":
            key = clean_key(os.environ[info.key_variable], info.key_variable)
        if key is None and info.needs_key:
            raise SetupError(f"{info.title} needs a key; set {info.key_variable}, or start lull and use /login")
        official = name in PRESETS and not info.local and url == PRESETS[name].base_url
        headers = {} if configured.keyless else configured.headers
        return ModelServer(name, api, url, key, headers, official, self._key_hint(info))

    def secrets(self) -> list[str]:
        """The keys in the environment and in the headers of the settings."""
        variables = [CUSTOM_KEY_VARIABLE]
        for preset in PRESETS.values():
            variables += preset.key_variables
        found = []
        for configured in self.settings.providers.values():
            if configured.keyless:
                continue
            found += header_secrets(configured.headers)
            if configured.api_key_env:
                variables.append(configured.api_key_env)
        found += [os.environ.get(variable, "").strip().strip("\"'") for variable in variables]
        return [secret for secret in found if len(secret) >= SHORTEST_SECRET]

    def _is_from_flag(self, name: str) -> bool:
        return name == CUSTOM and bool(self.flags.base_url)

    def _needs_key(self, name: str) -> bool:
        configured = self.configured(name)
        if configured.keyless or self._is_from_flag(name):
            return False
        if configured.api_key_env:
            return True
        return name in PRESETS and not PRESETS[name].local and not configured.base_url

    def _key_variable(self, name: str) -> str | None:
        configured = self.configured(name)
        if configured.keyless:
            return None
        if configured.api_key_env:
            return configured.api_key_env
        if name not in PRESETS or PRESETS[name].local:
            return None
        variables = PRESETS[name].key_variables
        for variable in variables:
            if _is_set(variable):
                return variable
        return variables[0]

    def _key_source(self, name: str) -> KeySource | None:
        with suppress(SetupError):
            if self._stored_key(name):
                return "stored"
        variable = self._key_variable(name)
        if variable and _is_set(variable):
            return "env"
        return None

    def _stored_key(self, name: str) -> str | None:
        if self.configured(name).keyless or self._is_from_flag(name):
            return None
        return self.credentials.get(name)

    def _key_hint(self, info: ProviderInfo) -> str:
        """What the user can do if the server refuses the key."""
        if info.key_source == "stored":
            return f"use /login {info.name} to replace the stored key"
        if info.key_source == "env":
            return f"check {info.key_variable}"
        if self._is_from_flag(info.name):
            return f"put the key in {CUSTOM_KEY_VARIABLE}"
        if self.configured(info.name).keyless:
            return "this endpoint is keyless, so no key was sent; set it up in your own settings.toml"
        return f"use /login {info.name} to store a key"


def _is_set(variable: str) -> bool:
    return bool(os.environ.get(variable, "").strip())
