"""What the model is sent (the system prompt, the history and the tools), and how many tokens that is."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from lull_runtime import limits
from lull_runtime.agent.bus import Bus
from lull_runtime.agent.current_session import CurrentSession
from lull_runtime.agent.model_selection import ModelSelection
from lull_runtime.agent.model_window import SMALL_WINDOW, PromptAndTools, fit_to_window, result_bytes
from lull_runtime.agent.session_facts import SessionFacts
from lull_runtime.events import ContextEvent
from lull_runtime.immutable import immutable
from lull_runtime.messages import Message
from lull_runtime.models import Request, ToolSpec
from lull_runtime.storage.history import paired
from lull_runtime.system.plain_json import checked_copy
from lull_runtime.tokens import estimate_text, estimate_tool
from lull_runtime.tools.toolbox import Toolbox

_NEARLY_FULL = 0.7  # of the window; the count is an estimate, and the reply needs room too


@immutable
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

    def __init__(
        self, *, bus: Bus, current: CurrentSession, selection: ModelSelection, toolbox: Toolbox, facts: SessionFacts
    ) -> None:
        self._bus = bus
        self._current = current
        self._selection = selection
        self._toolbox = toolbox
        self._facts = facts
        self.prompt: Sequence[str] = ()  # the system prompt without the session's facts

    @property
    def system(self) -> Sequence[str]:
        """The parts of the system prompt."""
        return self._facts.in_prompt(self.prompt)

    def system_in(self, folder: Path) -> Sequence[str]:
        """The parts of the system prompt, with the facts of `folder`."""
        return self._facts.in_prompt(self.prompt, folder)

    def overhead(self) -> int:
        """The tokens of the system prompt and the tools."""
        if self._window() >= SMALL_WINDOW:
            return sum(map(estimate_text, self.system)) + self._toolbox.tokens()
        fitted = self._prompt_and_tools()
        return sum(map(estimate_text, fitted.system)) + sum(map(estimate_tool, fitted.tools))

    def tokens(self) -> int:
        """The tokens of the whole next request."""
        return self._current.history.tokens(self.overhead())

    def usage(self) -> ContextUsage:
        """The tokens of the next request, and the size of the model's window."""
        model = self._selection.model
        return ContextUsage(self.tokens(), model.context_window if model else 0)

    def preview(self) -> Request:
        """The next request as it stands before `context` handlers."""
        model = self._selection.require_model()
        messages = list(self._current.history.messages)
        fitted = self._prompt_and_tools()
        return Request(model, fitted.system, messages, fitted.tools, self._selection.thinking)

    async def request(self, replacements: Mapping[str, Message]) -> Request:
        """The request for a step, after `context` handlers. `replacements` stand in for messages, by entry id."""
        history = self._current.history
        messages = list(history.messages)
        if replacements:
            by_entry = zip(history.sources, messages, strict=True)
            messages = [replacements.get(entry_id, message) for entry_id, message in by_entry]
        fitted = self._prompt_and_tools()
        if fitted.left_out:
            offered = ", ".join(tool.name for tool in fitted.tools)
            self._warn_of_small_window(f"only these tools are offered: {offered} (--tools chooses others)")
        system = list(fitted.system)
        tools = list(fitted.tools)
        if self._bus.handles(ContextEvent):
            copies = {tool.name: ToolSpec(tool.name, tool.description, checked_copy(tool.schema)) for tool in tools}
            event = await self._bus.emit(ContextEvent(system, list(messages), copies))
            system = event.system
            tools = list(event.tools.values())
            if event.messages != messages:
                messages = paired(event.messages)
        model = self._selection.require_model()
        return Request(
            model,
            system,
            messages,
            tools,
            self._selection.thinking,
            cache_key=self._current.log.id,
            compacted_at=self._compacted_at(),
        )

    @contextmanager
    def results_fitted(self, calls: int) -> Iterator[None]:
        """While a step's calls run, keep their results small enough for the model to see them."""
        workspace = self._current.workspace
        window = self._selection.require_model().context_window
        workspace.result_bytes = result_bytes(window, calls)
        workspace.was_cut_for_window = False
        yield
        # Many calls in one step share the room in any window, which is no reason to get a larger one.
        if workspace.was_cut_for_window and result_bytes(window, 1) < limits.TOOL_OUTPUT_BYTES:
            self._warn_of_small_window()

    def is_nearly_full(self) -> bool:
        """Whether a refusal in unknown words may well be about the request's size."""
        return self.tokens() > self._window() * _NEARLY_FULL

    def _warn_of_small_window(self, consequence: str | None = None) -> None:
        """Tell the user, once for each model, what its window costs them and how to raise it."""
        consequences = " and ".join(filter(None, ["long results are cut to fit", consequence]))
        self._selection.warn_of_window(consequences)

    def _window(self) -> int:
        model = self._selection.model
        return model.context_window if model else SMALL_WINDOW

    def _prompt_and_tools(self) -> PromptAndTools:
        window = self._window()
        if window >= SMALL_WINDOW:
            return PromptAndTools(self.system, self._toolbox.specs())
        return fit_to_window(window, self.system, self._toolbox.described, tools_are_chosen=self._toolbox.is_chosen)

    def _compacted_at(self) -> int:
        sources = self._current.history.sources
        first = self._current.log.get(sources[0]) if sources else None
        if first and first.type == "compaction":
            with suppress(ValueError, OverflowError):
                return round(datetime.fromisoformat(str(first.data.get("timestamp"))).timestamp() * 1000)
        return 0
