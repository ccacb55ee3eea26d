"""Does ahead of time what the first request of a long session would wait for. It writes nothing and contacts nobody."""

from collections.abc import Iterator
from contextlib import suppress

from lull_runtime.agent.current_session import CurrentSession
from lull_runtime.agent.model_selection import ModelSelection
from lull_runtime.errors import LullError
from lull_runtime.models import Request
from lull_runtime.providers.catalog import Catalog

_BATCH = 32  # messages


def warm_up(current: CurrentSession, selection: ModelSelection, catalog: Catalog) -> Iterator[None]:
    """Fill the caches that the next request would fill. Yields wherever it may be paused or dropped."""
    history = current.history
    while history.prepare(_BATCH):
        yield
    model = selection.model
    if model is None:
        return
    messages = history.messages
    with suppress(LullError):  # the request itself will report it
        for start in range(0, len(messages), _BATCH):
            # Not redacted yet, for a rule may still learn of a secret. A message that one changes is encoded anew.
            batch = messages[start : start + _BATCH]
            catalog.prepare(Request(model, (), batch, (), selection.thinking))
            yield
