"""The stored session that a runtime has open, and a read-only view of it."""

from collections.abc import Callable, Iterable
from pathlib import Path

from lull_runtime.models import Request
from lull_runtime.storage.entries import Entry
from lull_runtime.storage.history import History
from lull_runtime.storage.inbox import Inbox
from lull_runtime.storage.log import SessionLog, is_bookkeeping
from lull_runtime.storage.totals import Totals
from lull_runtime.tools.types import Workspace


class Folds:
    """A log and the values that are folded from it. Until they are current, a thread may make them."""

    def __init__(self, log: SessionLog) -> None:
        self.log = log
        self.inbox = Inbox(log)
        self.history = History(log)
        self.totals = Totals()

    def catch_up(self) -> "Folds":
        """Compute what the first screen shows, which takes a while for a long session. Returns this object."""
        self.totals.catch_up(self.log)
        self.history.find_new_entries()
        self.history.tokens(0)
        _ = self.log.states
        self.log.last_of_type("model_change")
        self.log.last_of_type("thinking_level_change")
        return self


class CurrentSession:
    """The open log and all that is derived from it. A switch replaces the attributes, so do not keep them."""

    def __init__(self, log: SessionLog, new_workspace: Callable[[], Workspace]) -> None:
        self._new_workspace = new_workspace
        self.switch_to(Folds(log))

    def switch_to(self, folds: Folds) -> None:
        """Make that log the current session. The caller closes the previous one."""
        self.folds = folds
        self.log = folds.log
        self.inbox = folds.inbox
        self.history = folds.history
        self.workspace = self._new_workspace()
        self.last_request: Request | None = None

    def totals(self) -> Totals:
        """Tokens and cost so far, on every branch."""
        return self.folds.totals.catch_up(self.log)


class SessionView:
    """The current session, read-only."""

    def __init__(self, current: CurrentSession, check: Callable[[], None] = lambda: None) -> None:
        self._current = current
        self._check = check

    @property
    def _log(self) -> SessionLog:
        self._check()
        return self._current.log

    @property
    def id(self) -> str:
        """The session's id."""
        return self._log.id

    @property
    def path(self) -> Path | None:
        """Its file, which exists from the first entry on; `None` for a session kept in memory."""
        return self._log.path

    @property
    def is_saved(self) -> bool:
        """Whether there is a file to resume."""
        path = self._log.path
        return path is not None and path.exists()

    @property
    def name(self) -> str | None:
        """The name that the user or an extension gave it."""
        return self._log.name

    @property
    def leaf_id(self) -> str | None:
        """The entry that the conversation goes on from; `None` before the first."""
        return self._log.leaf_id

    @property
    def labels(self) -> dict[str, str]:
        """The labels of entries, by entry id."""
        return dict(self._log.labels)

    def entry(self, entry_id: str) -> Entry:
        """The entry with this id. Raises `NotFoundError`."""
        return self._log.get(entry_id)

    def entries(self) -> list[Entry]:
        """The entries of every branch, in the order in which they were added."""
        return _without_bookkeeping(self._log.entries)

    def branch(self, entry_id: str | None = None) -> list[Entry]:
        """The entries from the root to the leaf, or to `entry_id`."""
        log = self._log
        path = log.branch if entry_id is None else log.path_to(entry_id)
        if log.may_pass_bookkeeping:
            return _without_bookkeeping(path)
        return path.copy()

    def totals(self) -> Totals:
        """Tokens and cost so far, on every branch."""
        self._check()
        return self._current.totals()


def _without_bookkeeping(entries: Iterable[Entry]) -> list[Entry]:
    # The first test spares a call for most entries of a long session.
    return [entry for entry in entries if entry.type != "custom" or not is_bookkeeping(entry)]
