"""Which model and thinking level a session uses, and how that is stored in it and found again."""

from collections.abc import Callable
from dataclasses import replace

from lull_runtime.agent.bus import Bus
from lull_runtime.agent.current_session import CurrentSession
from lull_runtime.config.settings import Settings
from lull_runtime.errors import LullError, NoModelError, SetupError
from lull_runtime.events import ModelSelect
from lull_runtime.messages import Json
from lull_runtime.models import THINKING_LEVELS, Model, ProviderError, ThinkingLevel
from lull_runtime.providers.catalog import Catalog
from lull_runtime.providers.endpoints import CUSTOM
from lull_runtime.providers.unmet_settings import unmet_thinking
from lull_runtime.storage.entries import Entry
from lull_runtime.storage.log import SessionLog


def last_change(log: SessionLog, kind: str = "model_change") -> Json:
    """The last entry of this type on the current branch; empty if there is none."""
    entry = log.last_of_type(kind)
    return entry.data if entry else {}


class ModelSelection:
    """The session's model and thinking level."""

    def __init__(self, *, bus: Bus, current: CurrentSession, catalog: Catalog, is_started: Callable[[], bool]) -> None:
        self._bus = bus
        self._current = current
        self._catalog = catalog
        self._is_started = is_started  # the first choice is no change, and fires no event
        self.model: Model | None = None
        self.thinking: ThinkingLevel = catalog.settings.thinking
        self._thinking_is_asked_for = self.thinking != Settings.thinking  # else it is only the default
        self._replaced: list[Model] = []  # the chosen model, and any fallbacks after it that failed too
        self.missing = "no model is chosen; pick one with /model or --model"  # why `model` is None
        self.endpoint: Json | None = None  # of --base-url, kept so that `lull -c` needs no flags
        # What `record` last saw to, which spares reading the stored choices before each request.
        self._recorded_branch: list[Entry] | None = None
        self._recorded_choice: tuple[str, ThinkingLevel] | None = None

    def require_model(self) -> Model:
        """The model. Raises `NoModelError`, with the way out, if there is none."""
        if self.model is None:
            raise NoModelError(self.missing)
        return self.model

    async def start(self, model: str | None, thinking: ThinkingLevel | None, *, asked: bool) -> None:
        """Choose what the user `asked` for, else what the session last used, else the default."""
        await self.restore(model=not asked)
        if thinking:
            self.thinking = thinking
            self._thinking_is_asked_for = True
        if self.model is None:
            try:
                self.model = await self._catalog.resolve(model)
            except NoModelError as error:
                self.missing = str(error)

    async def restore(self, *, model: bool = True) -> None:
        """Go back to the thinking level that the session last used and, with `model`, to its model."""
        log = self._current.log
        level = last_change(log, "thinking_level_change").get("thinkingLevel")
        if level in THINKING_LEVELS:
            self.thinking = level
        if not model:
            return
        used = last_change(log)
        if not used:
            return
        name = f"{used.get('provider')}/{used.get('modelId')}"
        if self.model and self.model.name == name:
            return
        try:
            self.set(await self._catalog.resolve(name))
        except LullError as error:
            log.problems.append(f"This session last used {name}, which is not available: {error}")

    def set(self, model: Model | None = None, thinking: ThinkingLevel | None = None) -> None:
        """Change the model, the thinking level or both, and announce that. The next request stores it."""
        if thinking is not None and thinking not in THINKING_LEVELS:
            raise SetupError(f'unknown thinking level "{thinking}"; choose from {", ".join(THINKING_LEVELS)}')
        if model:
            self._replaced = []
        self._switch(model, thinking)

    def _switch(self, model: Model | None, thinking: ThinkingLevel | None = None) -> None:
        previous = self.model
        self.model = model or self.model
        self.thinking = thinking or self.thinking
        if self.model and self._is_started():
            self._bus.post(ModelSelect(self.model, previous, self.thinking))
            self._bus.changed()

    def choose(self, model: Model | None = None, thinking: ThinkingLevel | None = None) -> None:
        """Like `set`, but store the choice at once, unless that alone would create the session's file."""
        self.set(model, thinking)
        if thinking:
            self._thinking_is_asked_for = True
        writer = self._current.log.writer
        if self.model and writer and writer.exists:
            self.record()

    async def refresh(self) -> None:
        """Before a request: take in what has been learnt of the model, and warn of settings that it cannot follow."""
        before = self.require_model()
        model = await self._catalog.up_to_date(before)
        if self.model is before and model != before:  # else the user has chosen another meanwhile
            self.model = model
            self._bus.changed()
        warning = unmet_thinking(model, self.thinking) if self._thinking_is_asked_for else None
        if warning:
            self._catalog.notices.once(warning)

    def warn_of_window(self, consequences: str) -> None:
        """Say once what follows from the model's small window, and how to raise it."""
        model = self.require_model()
        text = f"{model.name} has a window of {model.context_window:,} tokens, so {consequences}."
        self._catalog.notices.once(f"{text} {self._catalog.how_to_raise_window(model)}", ("window", model.name))

    async def fallback_for(self, failed: list[Model], error: ProviderError, why: str) -> Model | None:
        """Find and announce the model that stands in for the last of `failed`, if one is set and can help."""
        model = failed[-1]
        spec = self._catalog.settings_of(model).fallback
        if not spec or error.kind not in ("transient", "quota"):
            return None
        try:
            fallback = await self._catalog.up_to_date(await self._catalog.resolve(spec))
        except LullError as problem:
            self._catalog.notices.once(f"The fallback of {model.name} cannot be used: {problem}")
            return None
        if any(fallback.name == tried.name for tried in failed):
            return None
        self._bus.notify(f"Falling back from {model.name} to {fallback.name}: {why}", "warning")
        return fallback

    async def fall_back(self, error: ProviderError, why: str) -> bool:
        """Use the model's fallback until `end_fallback`. Returns False if there is none to use."""
        failed = [*self._replaced, self.require_model()]
        fallback = await self.fallback_for(failed, error, why)
        if fallback is None:
            return False
        self._replaced = failed
        self._switch(fallback)
        return True

    def end_fallback(self) -> None:
        """Go back to the model that the user chose."""
        if self._replaced:
            self.set(self._replaced[0])

    def learn_window(self, window: int | None) -> None:
        """Shrink the model's context window to the size that its server has named in an error."""
        if self.model and window and window < self.model.context_window:
            self.model = replace(self.model, context_window=window)

    def record(self) -> None:
        """Store the model and the thinking level, where the branch does not name them already."""
        log = self._current.log
        model = self._replaced[0] if self._replaced else self.require_model()
        choice = (model.name, self.thinking)
        if self._recorded_branch is log.branch and self._recorded_choice == choice:
            return
        model_change: Json = {"type": "model_change", "provider": model.provider, "modelId": model.id}
        if self.endpoint and model.provider == CUSTOM:
            # The id shows that this machine wrote it: a copy of someone else's session has another.
            model_change["endpoint"] = self.endpoint | {"session": log.id}
        thinking_change: Json = {"type": "thinking_level_change", "thinkingLevel": self.thinking}
        for change in (model_change, thinking_change):
            stored = last_change(log, change["type"])
            if any(stored.get(name) != value for name, value in change.items()):
                log.append(change)
        self._recorded_branch = log.branch
        self._recorded_choice = choice
