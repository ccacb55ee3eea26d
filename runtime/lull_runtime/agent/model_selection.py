"""Which model and thinking level a session uses, and how that is written in it and found again."""

from dataclasses import replace
from typing import TYPE_CHECKING

from lull_runtime.errors import LullError, NoModelError, SetupError
from lull_runtime.events import ModelSelect
from lull_runtime.messages import Json
from lull_runtime.models import THINKING_LEVELS, Model, ThinkingLevel
from lull_runtime.storage.entries import Entry
from lull_runtime.storage.log import SessionLog

if TYPE_CHECKING:
    from lull_runtime.agent.runtime import Runtime


def last_change(log: SessionLog, kind: str = "model_change") -> Json:
    return next((entry.data for entry in reversed(log.branch) if entry.type == kind), {})


class Selection:
    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime
        self.model: Model | None = None
        self.thinking: ThinkingLevel = runtime.settings.thinking
        self.missing = "no model is chosen; pick one with /model or --model"
        self.endpoint: Json | None = None  # of --base-url, kept so that `lull -c` needs no flags
        self._recorded: tuple[list[Entry], str, str] | None = None

    async def start(self, model: str | None, thinking: ThinkingLevel | None, *, asked: bool) -> None:
        """What the user asked for, else what the session last used, else the default."""
        await self.restore(model=not asked)
        self.thinking = thinking or self.thinking
        if self.model is None:
            try:
                self.model = await self._runtime.catalog.resolve(model)
            except NoModelError as error:
                self.missing = str(error)

    async def restore(self, *, model: bool = True) -> None:
        runtime = self._runtime
        if (level := last_change(runtime.log, "thinking_level_change").get("thinkingLevel")) in THINKING_LEVELS:
            self.thinking = level
        used = last_change(runtime.log) if model else None
        name = f"{used.get('provider')}/{used.get('modelId')}" if used else None
        if name and name != (self.model and self.model.name):
            try:
                self.set(await runtime.catalog.resolve(name))
            except LullError as error:
                runtime.log.problems.append(f"This session last used {name}, which is not available: {error}")

    def set(self, model: Model | None = None, thinking: ThinkingLevel | None = None) -> None:
        if thinking is not None and thinking not in THINKING_LEVELS:
            raise SetupError(f'unknown thinking level "{thinking}"; choose from {", ".join(THINKING_LEVELS)}')
        previous, self.model, self.thinking = self.model, model or self.model, thinking or self.thinking
        if self.model and self._runtime.started:
            self._runtime.bus.post(ModelSelect(self.model, previous, self.thinking))
            self._runtime.bus.changed()

    def choose(self, model: Model | None = None, thinking: ThinkingLevel | None = None) -> None:
        """A choice is stored at once, unless that alone would create the session's file."""
        self.set(model, thinking)
        if self.model and (writer := self._runtime.log.writer) and writer.exists:
            self.record()

    def learn_window(self, window: int | None) -> None:
        if self.model and window and window < self.model.context_window:
            self.model = replace(self.model, context_window=window)

    def record(self) -> None:
        log, model = self._runtime.log, self._runtime.require_model()
        if self._recorded and self._recorded[0] is log.branch and self._recorded[1:] == (model.name, self.thinking):
            return
        change: Json = {"type": "model_change", "provider": model.provider, "modelId": model.id}
        if self.endpoint and model.provider == "custom":
            change["endpoint"] = self.endpoint | {"session": log.id}  # a copy of someone else's has another id
        for body in (change, {"type": "thinking_level_change", "thinkingLevel": self.thinking}):
            if not body.items() <= last_change(log, body["type"]).items():
                log.append(body)
        self._recorded = log.branch, model.name, self.thinking
