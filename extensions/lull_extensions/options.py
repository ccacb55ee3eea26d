"""How a session is to be opened."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import field, fields
from typing import Any

from lull_extensions.loading.sources import Given
from lull_runtime.immutable import immutable
from lull_runtime.models import Api, Model, Provider, ThinkingLevel

StrPath = str | os.PathLike[str]


@immutable
class Options:
    """Everything that a front end or an embedding program can choose when it opens a session."""

    cwd: StrPath | None = None  # None: the current folder
    home: StrPath | None = None  # None: LULL_HOME, or the platform's folders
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
    interactive: bool = False  # someone is typing: ask about trust, and keep slow start-up work off the event loop
    in_terminal_app: bool = False
    unattended: bool = False  # nobody is there while it opens: do without what would need an answer
    tools: Sequence[str] | None = None
    trust: bool | None = None  # None: as the user decided before
    permissions: str | None = None  # short for arguments=["--permissions", mode]
    max_steps: int | None = None
    max_cost: float | None = None
    heartbeat: float | None = None
    scopes: Sequence[str] = ("admin",)
    arguments: Sequence[str] = ()  # for the flags that extensions register
    system_prompt: str | None = None  # in place of Lull's own words; skills and instruction files still follow
    append_system_prompt: str | None = None

    @classmethod
    def from_names(cls, values: Mapping[str, Any]) -> "Options":
        """Take the values whose names are options, as from parsed flags. `None` leaves an option at its default."""
        names = [option.name for option in fields(cls)]
        return cls(**{name: values[name] for name in names if values.get(name) is not None})

    @property
    def extension_arguments(self) -> list[str]:
        """The command line that is left for extensions."""
        if self.permissions:
            return ["--permissions", self.permissions, *self.arguments]
        return list(self.arguments)
