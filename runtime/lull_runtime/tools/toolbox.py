"""The tools that exist, and which of them the model is offered."""

import json
import re
from collections.abc import Iterable

from lull_runtime.errors import NotFoundError, suggest
from lull_runtime.models import ToolSpec
from lull_runtime.storage.history import estimate_text
from lull_runtime.tools.types import Tool


class Toolbox:
    def __init__(self, tools: Iterable[Tool]) -> None:
        self.all = {tool.name: tool for tool in tools}
        self._allowed = re.compile(".*")
        self.inactive: frozenset[str] = frozenset()
        self._specs: tuple[list[Tool], list[ToolSpec], int] = [], [], 0

    def allow(self, patterns: Iterable[str] | None) -> None:
        """The user's --tools, which no extension can widen. A `*` covers tools that come later, such as a server's."""
        if patterns is not None:
            self._allowed = re.compile("|".join(re.escape(pattern).replace(r"\*", ".*") for pattern in patterns))

    def require(self, names: Iterable[str]) -> frozenset[str]:
        names = frozenset(names)
        for name in sorted(names - self.all.keys()):
            raise NotFoundError(f'unknown tool "{name}"' + (suggest(name, self.all) or f"; use {', '.join(self.all)}"))
        return names

    @property
    def active(self) -> list[Tool]:
        return [tool for name, tool in self.all.items() if self._allowed.fullmatch(name) and name not in self.inactive]

    def specs(self) -> list[ToolSpec]:
        return list(self._current()[1])

    def tokens(self) -> int:
        return self._current()[2]

    def _current(self) -> tuple[list[Tool], list[ToolSpec], int]:
        if (active := self.active) != self._specs[0]:
            specs = [ToolSpec(tool.name, tool.description, tool.schema) for tool in active]
            self._specs = active, specs, sum(estimate_text(s.description + json.dumps(s.schema)) + 10 for s in specs)
        return self._specs
