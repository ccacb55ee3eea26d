"""Works out each provider's address and key from the presets, the settings, the flags and the environment."""

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import field, replace
from functools import cached_property
from typing import Literal

from lull_runtime.config.credentials import Credentials
from lull_runtime.config.keys import Key, aws_keys_in_environment, clean_key, secrets_of
from lull_runtime.config.settings import ProviderSettings, Settings
from lull_runtime.errors import RegistrationError, SetupError
from lull_runtime.immutable import immutable
from lull_runtime.models import Api
from lull_runtime.providers.model_server import (
    SHORTEST_SECRET,
    AwsScope,
    ChangingKey,
    ModelServer,
    checked_url,
    header_secrets,
    plain_url,
)
from lull_runtime.providers.presets import ALIASES, PRESETS, Preset
from lull_runtime.providers.sign_in.ways import SignIn

CUSTOM = "custom"  # the provider that --base-url makes
CUSTOM_KEY_VARIABLE = "LULL_API_KEY"
KeySource = Literal["command", "sign_in", "stored", "env", "aws"]  # each outranks those after it
_RESERVED = [name for name, preset in PRESETS.items() if preset.reserved]
_NOTHING_SET = ProviderSettings()


@immutable
class EndpointFlags:
    """What the command line says about the server."""

    base_url: str | None = None
    api: Api | None = None
    context_window: int | None = None


@immutable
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
    sign_in_label: str | None = None  # if there is a way of signing in

    @property
    def key_description(self) -> str:
        """Where its key comes from, in a few words. Empty if it has none."""
        descriptions = {
            "command": "a key from a command",
            "sign_in": "signed in",
            "stored": "a stored key",
            "env": f"a key in {self.key_variable}",
            "aws": "AWS keys in the environment",
            None: "",
        }
        return descriptions[self.key_source]


@immutable
class Endpoints:
    """A view of every provider that is reached over HTTP."""

    settings: Settings
    flags: EndpointFlags
    credentials: Credentials
    added: dict[str, Preset] = field(default_factory=dict)  # by extensions; the catalog keeps it between views

    def names(self) -> list[str]:
        """The providers' names, in the order in which a default is looked for."""
        names = [*_RESERVED, *self.settings.providers, *PRESETS, *self.added]
        if self.flags.base_url:
            names.insert(0, CUSTOM)
        return list(dict.fromkeys(names))

    def preset(self, name: str) -> Preset | None:
        """What Lull or an extension knows of the provider. None for one that only the user describes."""
        if name in self.added:
            return self.added[name]
        own = self.settings.providers.get(name)
        if own and own.base_url and own.api_key_env and name not in _RESERVED:
            return None  # a whole description, which a preset that comes to have its name must not change
        return PRESETS.get(name)

    def taken_names(self) -> list[str]:
        """The names that a provider which is written in Python may not have."""
        return [*_RESERVED, *self.settings.providers, *self.added]

    def add(self, name: str, preset: Preset) -> None:
        """Add an extension's provider, which the settings can change like any preset. Raises RegistrationError."""
        require_free_name(name, taken=[*_RESERVED, *self.added])
        self.added[name] = preset
        for secret in [*map(_variable, preset.key_variables), *header_secrets(preset.headers)]:
            self.credentials.note_secret(secret)

    def remove(self, name: str) -> None:
        """Remove what `add` added."""
        self.added.pop(name, None)

    def configured(self, name: str) -> ProviderSettings:
        """What the user has set for this provider, in the settings or with flags, and an extension for its own."""
        if self._is_from_flag(name):
            return self._configured_by_flags
        configured = self.settings.providers.get(name, _NOTHING_SET)
        if name in self.added:
            return _laid_over(self.added[name], configured)
        return configured

    def api(self, name: str) -> Api:
        """The wire format that the provider speaks."""
        preset = self.preset(name)
        return self.configured(name).api or (preset.api if preset else "openai-chat")

    def sign_in(self, name: str) -> SignIn | None:
        """The provider's way of signing in, at the address that the settings give. Raises SetupError."""
        preset = self.preset(name)
        if preset is None or preset.sign_in is None:
            return None
        own_url = self.configured(name).sign_in_url
        if own_url is None:
            return preset.sign_in
        return replace(preset.sign_in, url=plain_url(own_url, f"providers.{name}.sign_in_url").rstrip("/"))

    def info(self, name: str) -> ProviderInfo:
        """Describe a provider. Never raises: `server` reports what is wrong with the set-up."""
        preset = self.preset(name)
        configured = self.configured(name)
        base_url = configured.base_url or None
        model_ids = list(configured.models)
        if preset:
            base_url = base_url or preset.base_url
            model_ids = [*preset.models, *model_ids]
        key_source = self._key_source(name)
        general_key = key_source == "aws" or (key_source == "env" and preset is not None and preset.general_key)
        local = preset is not None and preset.local
        return ProviderInfo(
            name=name,
            title=preset.title if preset else name,
            key_variable=self._key_variable(name),
            key_source=key_source,
            local=local,
            base_url=base_url,
            default_model=model_ids[0] if model_ids else None,
            needs_key=self._needs_key(name),
            opt_in=local or general_key,
            sign_in_label=preset.sign_in.label if preset and preset.sign_in else None,
        )

    def server(self, name: str) -> ModelServer:
        """The provider's address with its key. Raises SetupError if either is missing or malformed."""
        configured = self.configured(name)
        preset = self.preset(name)
        info = self.info(name)
        url = self._url(info)
        key = self._fixed_key(info)
        if info.key_source is None and info.needs_key:
            raise SetupError(self.missing_key(info))
        server = ModelServer(
            name,
            self.api(name),
            url,
            key,
            headers={} if configured.keyless else configured.headers,
            key_hint=self._key_hint(info),
            changing_key=self._changing_key(info),
        )
        if preset is None:
            return server
        own_address = not configured.base_url or url == preset.base_url
        is_cloud_token = preset.cloud is not None and info.key_source == "command"
        return replace(
            server,
            official=own_address and not preset.local and name not in self.added,
            rules=preset.rules,
            lists_models=preset.lists_models,
            key_header="authorization" if is_cloud_token else preset.key_header,
            aws_scope=self._aws_scope(info),
        )

    def missing_key(self, info: ProviderInfo) -> str:
        """Say that the provider has no key, and how to give it one."""
        preset = self.preset(info.name)
        if preset and preset.cloud:
            ways = f'providers.{info.name}.api_key_command = "{preset.cloud.key_command}"'
            if info.key_variable:
                ways = f"{info.key_variable} or {ways}"
            return f"{info.title} needs a key; set {ways}, or start lull and use /login {info.name}"
        if info.key_variable is None:
            cause = self.credentials.why_ended(info.name) or f"you are not signed in to {info.title}"
            return f"{cause}; start lull and use /login {info.name}"
        return f"{info.title} needs a key; set {info.key_variable}, or start lull and use /login"

    def secrets(self) -> list[str]:
        """The keys in the environment and in the headers of the settings."""
        variables = [CUSTOM_KEY_VARIABLE]
        for preset in PRESETS.values():
            variables += preset.key_variables
        found = secrets_of(aws_keys_in_environment())
        for configured in self.settings.providers.values():
            if configured.keyless:
                continue
            found += header_secrets(configured.headers)
            if configured.api_key_env:
                variables.append(configured.api_key_env)
        found += map(_variable, variables)
        return [secret for secret in dict.fromkeys(found) if len(secret) >= SHORTEST_SECRET]

    @cached_property
    def _configured_by_flags(self) -> ProviderSettings:
        # The key and headers that were set up for one address never go to another.
        models = self.settings.providers.get(CUSTOM, _NOTHING_SET).models
        api = self.flags.api or "openai-chat"
        return ProviderSettings(api, self.flags.base_url, CUSTOM_KEY_VARIABLE, models=models)

    def _is_from_flag(self, name: str) -> bool:
        return name == CUSTOM and bool(self.flags.base_url)

    def _url(self, info: ProviderInfo) -> str:
        name = info.name
        if info.base_url is None:
            raise SetupError(f"providers.{name} has no base_url; add one in settings.toml")
        where = "--base-url" if self._is_from_flag(name) else f"providers.{name}.base_url"
        preset = self.preset(name)
        if preset is None or preset.cloud is None:
            return checked_url(info.base_url, self.api(name), where)
        from lull_runtime.providers.cloud_addresses import cloud_url

        plain_url(info.base_url, where)
        return cloud_url(name, preset.cloud, preset.base_url, self.configured(name))

    def _aws_scope(self, info: ProviderInfo) -> AwsScope | None:
        preset = self.preset(info.name)
        if not (preset and preset.cloud and preset.cloud.aws_service):
            return None
        from lull_runtime.providers.cloud_addresses import given_part

        region = given_part(preset.cloud, self.configured(info.name), "region")
        return AwsScope(preset.cloud.aws_service, region) if region else None

    def _takes_aws_keys(self, name: str) -> bool:
        preset = self.preset(name)
        return bool(preset and preset.cloud and preset.cloud.aws_service)

    def _needs_key(self, name: str) -> bool:
        configured = self.configured(name)
        if configured.keyless or self._is_from_flag(name):
            return False
        if configured.api_key_env:
            return True
        preset = self.preset(name)
        if preset is None:
            return False
        if preset.sign_in and not preset.key_variables:
            return True
        # A gateway in the provider's place may hold the key itself.
        return bool(preset.key_variables or preset.cloud) and not configured.base_url

    def _key_variable(self, name: str) -> str | None:
        configured = self.configured(name)
        if configured.keyless:
            return None
        if configured.api_key_env:
            return configured.api_key_env
        preset = self.preset(name)
        if preset is None or not preset.key_variables:
            return None
        return next(filter(_variable, preset.key_variables), preset.key_variables[0])

    def _key_source(self, name: str) -> KeySource | None:
        configured = self.configured(name)
        if configured.keyless:
            return None
        if configured.api_key_command:
            return "command"
        with suppress(SetupError):
            if self._stored_key(name):
                return "sign_in" if self.credentials.grant(name) else "stored"
        variable = self._key_variable(name)
        if variable and os.environ.get(variable, "").strip():
            return "env"
        if self._takes_aws_keys(name) and aws_keys_in_environment():
            return "aws"
        return None

    def _stored_key(self, name: str) -> str | None:
        if self.configured(name).keyless or self._is_from_flag(name):
            return None
        return self.credentials.get(name)

    def _fixed_key(self, info: ProviderInfo) -> Key | None:
        """The key, as far as it is known without running a command or asking a server."""
        if info.key_source == "command":
            return None
        stored = self._stored_key(info.name)  # raises if the file is broken, which must not pass for having no key
        if info.key_source == "env" and info.key_variable:
            return clean_key(os.environ[info.key_variable], info.key_variable)
        if info.key_source == "aws":
            return aws_keys_in_environment()
        return stored

    def _changing_key(self, info: ProviderInfo) -> ChangingKey | None:
        command = self.configured(info.name).api_key_command
        if info.key_source == "command" and command:
            from lull_runtime.providers.key_commands import CommandKey

            return CommandKey(info.name, command, self.credentials, self._takes_aws_keys(info.name))
        preset = self.preset(info.name)
        if info.key_source == "sign_in" and preset and preset.sign_in:
            from lull_runtime.providers.sign_in.tokens import SignedInKey

            return SignedInKey(info.name, preset.sign_in, self.credentials)
        return None

    def _key_hint(self, info: ProviderInfo) -> str:
        """What the user can do if the server refuses the key."""
        match info.key_source:
            case "command":
                return f"check what providers.{info.name}.api_key_command prints"
            case "sign_in":
                return f"use /login {info.name} to sign in again"
            case "stored":
                return f"use /login {info.name} to replace the stored key"
            case "env":
                return f"check {info.key_variable}"
            case "aws":
                return "check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN"
        if self._is_from_flag(info.name):
            return f"put the key in {CUSTOM_KEY_VARIABLE}"
        if self.configured(info.name).keyless:
            return "this endpoint is keyless, so no key was sent; set it up in your own settings.toml"
        return f"use /login {info.name} to store a key"


def require_free_name(name: str, taken: Collection[str]) -> None:
    """Raise RegistrationError unless a new provider may have this name."""
    if not name or "/" in name:
        raise RegistrationError(f'"{name}" cannot name a provider; use a word without "/"')
    if name in (CUSTOM, *ALIASES, *taken):
        raise RegistrationError(f'there already is a provider named "{name}"; choose another name')


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip().strip("\"'")


def _laid_over(preset: Preset, configured: ProviderSettings) -> ProviderSettings:
    """The user's settings, with what an extension says of its provider wherever they are silent."""
    models = dict(preset.facts)
    for model_id, own in configured.models.items():
        given = {name: value for name, value in vars(own).items() if value is not None}
        models[model_id] = replace(models.get(model_id, own), **given)
    return replace(configured, headers={**preset.headers, **configured.headers}, models=models)
