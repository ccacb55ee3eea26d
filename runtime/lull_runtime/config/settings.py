"""What can be set in `settings.toml`, with the defaults."""

from dataclasses import field
from typing import Any

from lull_runtime.immutable import immutable
from lull_runtime.models import Api, Price, ThinkingLevel

CLOUD_PARTS = ("region", "project", "location", "resource")
_PROVIDER_HINTS = {"api_key": "; use /login, or name a variable with api_key_env or a command with api_key_command"}


def _number(default: float | None, *, least: float) -> Any:
    return field(default=default, metadata={"ge": least})


@immutable
class ModelSettings:
    """`[providers.NAME.models.ID]`: facts on one model, and how to use it. None leaves a fact to Lull."""

    context_window: int | None = _number(None, least=1000)
    max_output: int | None = _number(None, least=16)
    thinking: bool | None = None
    images: bool | None = None
    price: Price | None = field(default=None, metadata={"ge": 0})
    body: dict[str, Any] = field(default_factory=dict)  # added to each request, such as a temperature
    fallback: str | None = None  # the model that stands in while this one is overloaded or out of quota


@immutable
class ProviderSettings:
    """`[providers.NAME]`: a server of the user's own, or changes to a preset."""

    api: Api | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    keyless: bool = False  # send no key; always so for an endpoint that a project's settings name
    headers: dict[str, str] = field(default_factory=dict, metadata={"secret": True})
    models: dict[str, ModelSettings] = field(default_factory=dict)
    api_key_command: str | None = None  # a shell command that prints the key
    sign_in_url: str | None = None  # in place of the provider's own sign-in server
    # The parts of a cloud's address.
    region: str | None = None
    project: str | None = None
    location: str | None = None
    resource: str | None = None


@immutable
class RetrySettings:
    """`[retry]`: how a request that failed for a passing reason is repeated. Delays are in seconds."""

    attempts: int = _number(5, least=0)  # after the first try
    base_delay: float = _number(1.0, least=0)
    max_delay: float = _number(300.0, least=0)  # a server that asks for a longer wait ends the run


@immutable
class TimeoutSettings:
    """`[timeouts]`: how many seconds a model's server may take."""

    connect: float = _number(15.0, least=0.001)
    headers: float = _number(600.0, least=0.001)  # a local server reads the whole prompt before it answers
    idle: float = _number(300.0, least=0.001)  # between two pieces of a stream


@immutable
class CompactionSettings:
    """`[compaction]`: when old history is summarised, and how much is kept."""

    enabled: bool = True
    reserve_tokens: int = _number(16_000, least=0)  # kept free for the reply; at most a quarter of the window
    keep_tokens: int = _number(20_000, least=0)  # recent history kept word for word; at most a quarter of the window


@immutable
class DetachSettings:
    """`[detach]`: when a session goes on without a terminal, and for how long."""

    on_hang_up: bool = False  # closing the terminal detaches the session, in place of ending it
    idle_minutes: float = _number(60.0, least=0)  # after which a detached, idle session closes; 0 for never


@immutable
class Settings:
    """The whole of `settings.toml`."""

    model: str | None = None
    thinking: ThinkingLevel = "medium"
    theme: str = "dark"
    notify_after: float = _number(15.0, least=0)  # seconds of work after which the terminal is notified; 0 for never
    keys: dict[str, str | list[str]] = field(default_factory=dict)
    retry: RetrySettings = RetrySettings()
    timeouts: TimeoutSettings = TimeoutSettings()
    compaction: CompactionSettings = CompactionSettings()
    detach: DetachSettings = DetachSettings()
    providers: dict[str, ProviderSettings] = field(default_factory=dict, metadata={"hints": _PROVIDER_HINTS})
    extensions: dict[str, dict[str, Any]] = field(default_factory=dict)
    disabled_extensions: list[str] = field(default_factory=list)
    trusted_extensions: list[str] = field(default_factory=list)  # read from the user's own file only
    trusted_projects: dict[str, bool] = field(default_factory=dict)  # the same
