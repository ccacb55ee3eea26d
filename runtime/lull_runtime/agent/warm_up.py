"""Does ahead of time what the first request of a long session would wait for. It writes nothing and contacts nobody."""

from collections.abc import Iterator
from contextlib import suppress

from lull_runtime import limits
from lull_runtime.agent.context_files import ContextFiles
from lull_runtime.agent.current_session import CurrentSession
from lull_runtime.agent.model_selection import ModelSelection
from lull_runtime.errors import LullError
from lull_runtime.models import Request
from lull_runtime.providers.catalog import Catalog
from lull_runtime.system.pacing import in_slices
from lull_runtime.tokens import estimate

_BATCH = 32  # messages


class WarmUp:
    """Fills the caches that the next request would fill. Callers may share the work, and drop it at any time."""

    def __init__(
        self, current: CurrentSession, selection: ModelSelection, catalog: Catalog, context_files: ContextFiles
    ) -> None:
        self._current = current
        self._selection = selection
        self._catalog = catalog
        self._context_files = context_files

    def steps(self) -> Iterator[None]:
        """Do what is left to do, yielding wherever it may be paused."""
        while self._current.history.prepare(_BATCH) or self._encode_batch() or self._context_files.prepare(_BATCH):
            yield

    async def catch_up(self) -> None:
        """Before a request: if much is left, do it in slices, or the request would do it all with the keys held."""
        history = self._current.history
        backlog = history.backlog or len(history.messages) - history.encoded.get(self._model_name(), 0)
        if max(backlog, self._context_files.backlog) > limits.MANY_MESSAGES:
            await in_slices(self.steps())

    def _encode_batch(self) -> bool:
        """Encode a few more messages for the wire. Returns False if none was left."""
        history = self._current.history
        model = self._selection.model
        start = history.encoded.get(self._model_name(), 0)
        batch = history.messages[start : start + _BATCH]
        if model is None or not batch:
            return False
        history.encoded = {model.name: start + len(batch)}
        for message in batch:
            estimate(message)
        with suppress(LullError):  # the request itself will report it
            # Not redacted yet, for a rule may still learn of a secret. A message that one changes is encoded anew.
            self._catalog.prepare(Request(model, (), batch, (), self._selection.thinking))
        return True

    def _model_name(self) -> str:
        return self._selection.model.name if self._selection.model else ""
