"""How one route's requests differ from the plain form of their wire format. Presets hold these as data."""

from collections.abc import Mapping
from dataclasses import field
from typing import Any

from lull_runtime.immutable import immutable


@immutable
class RequestRules:
    """What a provider wants added to, or left out of, each request."""

    path: str | None = None  # below the base URL, in place of the format's own; `{model}` stands for the model's id
    omit: tuple[str, ...] = ()  # top-level fields that are never sent, whoever sets them
    body: Mapping[str, Any] = field(default_factory=dict)  # fields that are always sent
    max_output: int | None = None  # sent when no limit is set, to a server whose own default is too low for code
    session_field: str | None = None  # the field that takes the session's id, for caching
    session_header: str | None = None  # the header that does
    free_model: str | None = None  # named to a user whose quota for another model is 0
