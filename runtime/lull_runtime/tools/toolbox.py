"""The tools that exist, and which of them the model is offered."""

from collections.abc import Callable, Collection, Iterable

from lull_runtime.errors import NotFoundError, suggest
from lull_runtime.messages import ToolCall
from lull_runtime.models import ToolSpec
from lull_runtime.system.globs import match_name
from lull_runtime.tokens import estimate_tool
from lull_runtime.tools.types import Tool

CallResolver = Callable[[ToolCall], ToolCall | None]  # returns the call that is meant, or None to leave it as it is


class Toolbox:
    """A session's tools. The model is offered those that the user allows and no extension has made inactive."""

    def __init__(self, tools: Iterable[Tool], model_id: Callable[[], str] = str) -> None:
        self._model_id = model_id
        self.all = {tool.name: tool for tool in tools}
        self.inactive: frozenset[str] = frozenset()
        self.resolvers: list[CallResolver] = []
        self.has_outside_guards = False  # some extension that is not Lull's own judges calls
        self._allowed: list[str] | None = None
        self._described: list[Tool] = []  # the tools that `_specs` and `_tokens` were made for
        self._specs: list[ToolSpec] = []
        self._tokens = 0

    def allow(self, patterns: Iterable[str] | None) -> None:
        """Apply the user's --tools, which no extension can widen. A glob covers later tools, such as a server's."""
        if patterns is not None:
            self._allowed = list(patterns)

    @property
    def is_chosen(self) -> bool:
        """Whether the user has said which tools to offer."""
        return self._allowed is not None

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
        """The tools that the model can call."""
        return [tool for tool in self.all.values() if self.is_active(tool)]

    @property
    def described(self) -> list[Tool]:
        """The active tools that a request describes: all but those behind another active tool."""
        active = self.active
        names = {tool.name for tool in active}
        return [tool for tool in active if tool.behind not in names]

    def callable_with(self, offered: Collection[str]) -> set[str]:
        """The names that a reply may call: those that its request `offered`, and the active tools behind them."""
        return {*offered, *(tool.name for tool in self.active if tool.behind in offered)}

    def specs(self) -> list[ToolSpec]:
        """Return the described tools in a request's form."""
        self._describe()
        return list(self._specs)

    def tokens(self) -> int:
        """Estimate how many tokens of a request the described tools take."""
        self._describe()
        return self._tokens

    def is_allowed(self, tool: Tool) -> bool:
        """Whether the user's --tools lets the tool be used."""
        if self._allowed is None or tool.behind in self._allowed:
            return True
        return any(match_name(tool.name, pattern) for pattern in self._allowed)

    def is_active(self, tool: Tool) -> bool:
        """Whether the model can call it. One that is meant for other models is offered only if the user names it."""
        if tool.name in self.inactive or not self.is_allowed(tool):
            return False
        if tool.suits_model is None or tool.name in (self._allowed or ()):
            return True
        if tool.stands_in_for and self.has_outside_guards:
            return False  # a guard may know only the names of the tools that this one stands in for
        return tool.suits_model(self._model_id()) and all(map(self._has_built_in, tool.stands_in_for))

    def _has_built_in(self, name: str) -> bool:
        tool = self.all.get(name)
        return tool is not None and tool.extension is None and self.is_allowed(tool) and name not in self.inactive

    def _describe(self) -> None:
        tools = self.described
        if tools == self._described:
            return
        self._described = tools
        self._specs = [ToolSpec(tool.name, tool.description, tool.schema) for tool in tools]
        self._tokens = sum(map(estimate_tool, self._specs))
