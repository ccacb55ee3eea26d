"""Does ahead of time what the first request of a long session would wait for. It writes nothing and contacts nobody."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from lull_runtime.errors import LullError
from lull_runtime.models import Request

if TYPE_CHECKING:
    from lull_runtime.agent.runtime import Runtime

_BATCH = 32  # messages


def groundwork(runtime: "Runtime") -> Iterator[None]:
    """Yields wherever it may be paused or dropped: each step only fills a cache that the request would fill."""
    log, history = runtime.log, runtime.history
    while log.writer and not log.writer.exists and log.prepare_opening():
        yield
    while history.prepare(_BATCH):
        yield
    if (model := runtime.selection.model) is None:
        return
    messages = history.messages
    with suppress(LullError):  # the request itself will report it
        for start in range(0, len(messages), _BATCH):
            # Not redacted yet, for a rule may still learn of a secret. A message that one changes is encoded anew.
            batch = messages[start : start + _BATCH]
            runtime.catalog.prepare(Request(model, (), batch, (), runtime.selection.thinking))
            yield
