"""The tools that exist, and which of them the model is offered."""

import json
from collections.abc import Iterable

from lull_runtime.errors import NotFoundError, suggest
from lull_runtime.models import ToolSpec
from lull_runtime.system.globs import match_name
from lull_runtime.tokens import estimate_text
from lull_runtime.tools.types import Tool

_TOKENS_AROUND_A_TOOL = 10


class Toolbox:
    """A session's tools. The model is offered those that the user allows and no extension has made inactive."""

    def __init__(self, tools: Iterable[Tool]) -> None:
        self.all = {tool.name: tool for tool in tools}
        self.inactive: frozenset[str] = frozenset()
        self._allowed: list[str] | None = None
        self._described: list[Tool] = []  # the tools that `_specs` and `_tokens` were made for
        self._specs: list[ToolSpec] = []
        self._tokens = 0

    def allow(self, patterns: Iterable[str] | None) -> None:
        """Apply the user's --tools, which no extension can widen. A glob covers later tools, such as a server's."""
        if patterns is not None:
            self._allowed = list(patterns)

    def require(self, names: Iterable[str]) -> frozenset[str]:
        """Return the names as a set. Raises NotFoundError if one is no tool's."""
        names = frozenset(names)
        unknown = names - self.all.keys()
        if unknown:
            name = min(unknown)
            hint = suggest(name, self.all) or f"; use {', '.join(self.all)}"
            raise NotFoundError(f'unknown tool "{name}"{hint}')
        return names

    @property
    def active(self) -> list[Tool]:
        """The tools that the model is offered."""
        return [tool for name, tool in self.all.items() if self._is_allowed(name) and name not in self.inactive]

    def specs(self) -> list[ToolSpec]:
        """Return the active tools as a request describes them."""
        self._describe()
        return list(self._specs)

    def tokens(self) -> int:
        """Estimate how many tokens of a request the active tools take."""
        self._describe()
        return self._tokens

    def _is_allowed(self, name: str) -> bool:
        return self._allowed is None or any(match_name(name, pattern) for pattern in self._allowed)

    def _describe(self) -> None:
        active = self.active
        if active == self._described:
            return
        self._described = active
        self._specs = [ToolSpec(tool.name, tool.description, tool.schema) for tool in active]
        self._tokens = sum(
            estimate_text(tool.description + json.dumps(tool.schema)) + _TOKENS_AROUND_A_TOOL for tool in active
        )
