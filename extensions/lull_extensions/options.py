"""How a session is to be opened."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from lull_extensions.loading.sources import Given
from lull_runtime.models import Api, Model, Provider, ThinkingLevel

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Options:
    cwd: StrPath | None = None  # the current folder
    home: StrPath | None = None  # LULL_HOME, or the platform's folders
    model: str | None = None
    thinking: ThinkingLevel | None = None
    base_url: str | None = None
    api: Api | None = None
    context_window: int | None = None
    providers: Mapping[str, tuple[Provider, Sequence[Model]]] = field(default_factory=dict)
    session: StrPath | None = None  # a path or an id to open
    fork: StrPath | None = None  # the same, to go on in a copy
    continue_last: bool = False
    persist: bool = True
    extensions: Sequence[Given] = ()  # paths, `setup` functions, or (id, setup) pairs
    discover_extensions: bool = True
    strict: bool = True  # an extension that fails to load is an error, as it may have been a guard
    tools: Sequence[str] | None = None
    trust: bool | None = None  # None: as the user decided before
    max_steps: int | None = None
    max_cost: float | None = None
    heartbeat: float | None = None
    scopes: Sequence[str] = ("admin",)
    arguments: Sequence[str] = ()  # for the flags that extensions register, such as ["--permissions", "all"]
