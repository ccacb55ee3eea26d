"""Does ahead of time what the first request of a long session would wait for. It writes nothing and contacts nobody."""

from collections.abc import Iterator
from contextlib import suppress

from lull_runtime.agent.context_files import ContextFiles
from lull_runtime.agent.current_session import CurrentSession
from lull_runtime.agent.model_selection import ModelSelection
from lull_runtime.errors import LullError
from lull_runtime.models import Request
from lull_runtime.providers.catalog import Catalog
from lull_runtime.tokens import estimate

_BATCH_ENTRIES = 8
_BATCH_TOKENS = 8_000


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
        current = self._current
        while current.history.prepare(_BATCH_ENTRIES) or self._context_files.prepare(_BATCH_ENTRIES):
            yield
        while current.history.prepare(_BATCH_ENTRIES) or self._encode_batch():
            yield

    def _encode_batch(self) -> bool:
        """Encode a few more messages for the wire. Returns False if none was left."""
        model = self._selection.model
        if model is None:
            return False
        history = self._current.history
        messages = history.messages
        start = history.encoded.get(model.name, 0)
        end = start
        tokens = 0
        while end < len(messages) and tokens < _BATCH_TOKENS:
            tokens += estimate(messages[end])
            end += 1
        if end == start:
            return False
        history.encoded = {model.name: end}
        with suppress(LullError):  # the request itself will report it
            # Not redacted yet, for a rule may still learn of a secret. A message that one changes is encoded anew.
            self._catalog.prepare(Request(model, (), messages[start:end], (), self._selection.thinking))
        return True
