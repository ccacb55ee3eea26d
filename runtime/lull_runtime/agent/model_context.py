"""What the model is sent (the system prompt, the history and the tools), and how many tokens that is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lull_runtime.agent.bus import Bus
from lull_runtime.agent.current_session import CurrentSession
from lull_runtime.agent.model_selection import ModelSelection
from lull_runtime.events import ContextEvent
from lull_runtime.messages import Message
from lull_runtime.models import Request, ToolSpec
from lull_runtime.storage.history import paired
from lull_runtime.system.plain_json import checked_copy
from lull_runtime.tokens import estimate_text
from lull_runtime.tools.toolbox import Toolbox


@dataclass(frozen=True)
class ContextUsage:
    """How full the model's context window is."""

    tokens: int  # the provider's last count, and an estimate of what was added since
    window: int  # 0 without a model

    @property
    def percent(self) -> float:
        """`tokens` as a percentage of `window`."""
        return 100 * self.tokens / self.window if self.window else 0.0


class ModelContext:
    """Holds the system prompt, and puts each step's request together."""

    def __init__(self, *, bus: Bus, current: CurrentSession, selection: ModelSelection, toolbox: Toolbox) -> None:
        self._bus = bus
        self._current = current
        self._selection = selection
        self._toolbox = toolbox
        self.system: Sequence[str] = ()

    def overhead(self) -> int:
        """The tokens of the system prompt and the tools."""
        return sum(map(estimate_text, self.system)) + self._toolbox.tokens()

    def tokens(self) -> int:
        """The tokens of the whole next request."""
        return self._current.history.tokens(self.overhead())

    def usage(self) -> ContextUsage:
        """Those tokens against the model's window."""
        model = self._selection.model
        return ContextUsage(self.tokens(), model.context_window if model else 0)

    def preview(self) -> Request:
        """The next request as it stands before `context` handlers."""
        model = self._selection.require_model()
        messages = list(self._current.history.messages)
        return Request(model, self.system, messages, self._toolbox.specs(), self._selection.thinking)

    async def request(self, replacements: Mapping[str, Message]) -> Request:
        """The request for a step, after `context` handlers. `replacements` stand in for messages, by entry id."""
        history = self._current.history
        messages = list(history.messages)
        if replacements:
            by_entry = zip(history.sources, messages, strict=True)
            messages = [replacements.get(entry_id, message) for entry_id, message in by_entry]
        system = list(self.system)
        tools = self._toolbox.specs()
        if self._bus.handles(ContextEvent):
            copies = {tool.name: ToolSpec(tool.name, tool.description, checked_copy(tool.schema)) for tool in tools}
            event = await self._bus.emit(ContextEvent(system, list(messages), copies))
            system = event.system
            tools = list(event.tools.values())
            if event.messages != messages:
                messages = paired(event.messages)
        model = self._selection.require_model()
        return Request(model, system, messages, tools, self._selection.thinking, cache_key=self._current.log.id)
