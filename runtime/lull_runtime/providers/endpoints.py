"""Joins the presets, the settings, the flags and the keys into one view of each provider."""

import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from lull_runtime.config.credentials import Credentials, clean_key
from lull_runtime.config.settings import ProviderSettings, Settings
from lull_runtime.errors import SetupError
from lull_runtime.models import Api
from lull_runtime.providers.presets import PRESETS
from lull_runtime.providers.server import SHORTEST_SECRET, Server, checked_url, header_secrets

CUSTOM = "custom"
CUSTOM_KEY_VARIABLE = "LULL_API_KEY"


@dataclass(frozen=True)
class Endpoint:
    """What the command line says about the server."""

    base_url: str | None = None
    api: Api | None = None
    context_window: int | None = None


@dataclass(frozen=True)
class ProviderInfo:
    name: str
    title: str
    key_variable: str | None
    key_source: Literal["env", "stored"] | None
    local: bool
    base_url: str | None
    default_model: str | None
    needs_key: bool


@dataclass(frozen=True)
class Directory:
    settings: Settings
    endpoint: Endpoint
    credentials: Credentials

    def names(self) -> list[str]:
        return list(dict.fromkeys([*([CUSTOM] if self.endpoint.base_url else []), *PRESETS, *self.settings.providers]))

    def configured(self, name: str) -> ProviderSettings:
        own = self.settings.providers.get(name) or ProviderSettings()
        if not self._from_flag(name):
            return own
        # The key and headers that were set up for one address never go to another.
        api = self.endpoint.api or "openai-chat"
        return ProviderSettings(api, self.endpoint.base_url, CUSTOM_KEY_VARIABLE, models=own.models)

    def info(self, name: str) -> ProviderInfo:
        """Never raises: `server` reports what is wrong with the set-up."""
        preset, own = PRESETS.get(name), self.configured(name)
        variables = self._variables(name)
        variable = next((found for found in variables if os.environ.get(found, "").strip()), None)
        source: Literal["env", "stored"] | None = "env" if variable else None
        with suppress(SetupError):
            source = "stored" if self._stored(name) else source
        hosted = bool(preset and not preset.local and not own.base_url)
        return ProviderInfo(
            name,
            preset.title if preset else name,
            variable or next(iter(variables), None),
            source,
            bool(preset and preset.local),
            own.base_url or (preset.base_url if preset else None),
            next(iter((preset.models if preset else ()) or own.models), None),
            not own.keyless and not self._from_flag(name) and (hosted or bool(own.api_key_env)),
        )

    def server(self, name: str) -> Server:
        preset, own, info = PRESETS.get(name), self.configured(name), self.info(name)
        api = own.api or (preset.api if preset else "openai-chat")
        if info.base_url is None:
            raise SetupError(f"providers.{name} has no base_url; add one in settings.toml")
        where = "--base-url" if self._from_flag(name) else f"providers.{name}.base_url"
        url = checked_url(info.base_url, api, where)
        key, variable = self._stored(name), info.key_variable
        hint = f"use /login {name} to {'replace the stored' if key else 'store a'} key"
        if key is None and variable and info.key_source == "env":
            key, hint = clean_key(os.environ[variable], variable), f"check {variable}"
        elif self._from_flag(name):
            hint = f"put the key in {CUSTOM_KEY_VARIABLE}"
        elif own.keyless:
            hint = "this endpoint is keyless, so no key was sent; set it up in your own settings.toml"
        if key is None and info.needs_key:
            raise SetupError(f"{info.title} needs a key; set {variable}, or start lull and use /login")
        official = bool(preset and not preset.local and url == preset.base_url)
        return Server(name, api, url, key, {} if own.keyless else own.headers, official, hint)

    def secrets(self) -> list[str]:
        variables = [CUSTOM_KEY_VARIABLE, *(name for preset in PRESETS.values() for name in preset.key_variables)]
        found = []
        for own in self.settings.providers.values():
            if not own.keyless:
                variables.append(own.api_key_env or "")
                found += header_secrets(own.headers)
        found += [os.environ.get(name, "").strip().strip("\"'") for name in variables if name]
        return [secret for secret in found if len(secret) >= SHORTEST_SECRET]

    def _from_flag(self, name: str) -> bool:
        return name == CUSTOM and bool(self.endpoint.base_url)

    def _variables(self, name: str) -> tuple[str, ...]:
        own = self.configured(name)
        if own.keyless:
            return ()
        return (own.api_key_env,) if own.api_key_env else PRESETS[name].key_variables if name in PRESETS else ()

    def _stored(self, name: str) -> str | None:
        return None if self.configured(name).keyless or self._from_flag(name) else self.credentials.get(name)
