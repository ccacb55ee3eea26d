"""The providers that Lull knows by name. Their data is in `presets.toml`."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Any

from lull_runtime.config.settings import ModelSettings
from lull_runtime.immutable import immutable
from lull_runtime.models import Api
from lull_runtime.providers.request_rules import RequestRules
from lull_runtime.providers.sign_in.ways import BUILT_IN, SignIn


@immutable
class Cloud:
    """What sets a company cloud apart: its address has parts, such as `{region}`, that each user fills in."""

    variables: Mapping[str, Sequence[str]]  # for each part, the environment variables that can give it
    key_command: str  # the vendor's command that prints a token; it runs only if the user's settings name it
    defaults: Mapping[str, str] = field(default_factory=dict)  # by part
    hosts: Mapping[str, str] = field(default_factory=dict)  # by location, where the host breaks the pattern
    aws_service: str | None = None  # the name under which requests can be signed with AWS keys


@immutable
class Preset:
    """A provider that needs no description from the user: where it is, what it speaks, and where its key is found."""

    title: str
    api: Api
    base_url: str
    key_variables: Sequence[str] = ()
    models: Sequence[str] = ()  # the first is the default; with none, the first that the server lists is
    rules: RequestRules = field(default_factory=RequestRules)
    key_header: str | None = None  # in place of the format's own; "authorization" sends a bearer token
    lists_models: bool = True
    local: bool = False  # a server that users run themselves
    general_key: bool = False  # its variable is often set for other purposes, so it does not choose the provider
    reserved: bool = False  # the name is Lull's; any other gives way to the user's or an extension's own provider
    cloud: Cloud | None = None
    sign_in: SignIn | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    facts: Mapping[str, ModelSettings] = field(default_factory=dict)  # what an extension says of its models, by id


def _preset(name: str, table: dict[str, Any]) -> Preset:
    table.setdefault("api", "openai-chat")
    table["rules"] = RequestRules(**table.get("rules", {}))
    if "cloud" in table:
        table["cloud"] = Cloud(**table["cloud"])
    return Preset(**table, sign_in=BUILT_IN.get(name))


_TABLES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
PRESETS = {name: _preset(name, table) for name, table in _TABLES.items()}
ALIASES = {"gemini": "google", "llama.cpp": "llamacpp", "lm-studio": "lmstudio"}
