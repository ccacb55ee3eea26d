"""The parts of a running session, and the session that is current."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from lull_runtime.agent.admissions import Admissions
from lull_runtime.agent.budget import Budget
from lull_runtime.agent.bus import Bus, HookError, logger
from lull_runtime.agent.driver import Driver
from lull_runtime.agent.model_selection import Selection
from lull_runtime.config.settings import Settings
from lull_runtime.errors import LullError, NoModelError
from lull_runtime.events import SessionGate, SessionReason, SessionStart
from lull_runtime.models import Model, Request
from lull_runtime.providers.catalog import Catalog
from lull_runtime.storage import recovery
from lull_runtime.storage import session_list as listing
from lull_runtime.storage.history import History, estimate_text
from lull_runtime.storage.inbox import Inbox
from lull_runtime.storage.log import SessionLog
from lull_runtime.storage.redaction import Redactor
from lull_runtime.storage.store import Store
from lull_runtime.storage.totals import Totals
from lull_runtime.system.paths import Paths
from lull_runtime.system.tasks import Home
from lull_runtime.tools.builtin import builtin_tools
from lull_runtime.tools.toolbox import Toolbox
from lull_runtime.tools.types import Workspace


@dataclass(frozen=True)
class ContextUsage:
    tokens: int  # the provider's last count, and an estimate of what was added since
    window: int  # 0 without a model

    @property
    def percent(self) -> float:
        return 100 * self.tokens / self.window if self.window else 0.0


async def _nothing() -> None:
    pass


class Runtime:
    def __init__(
        self,
        cwd: Path,
        paths: Paths,
        catalog: Catalog,
        redactor: Redactor,
        store: Store,
        log: SessionLog,
        budget: Budget,
        heartbeat: float | None = None,
    ) -> None:
        self.cwd, self.paths, self.catalog = cwd, paths, catalog
        self.redactor, self.store, self.budget = redactor, store, budget
        self.home = Home()
        self.bus = Bus(self.home, lambda: self.driver.poke())
        self.driver: Driver = Driver(self, heartbeat)
        self.admissions = Admissions(self)
        self.selection = Selection(self)
        self.toolbox = Toolbox(builtin_tools())
        self.system: Sequence[str] = ()
        self.started = False
        self.error: str | None = None  # why the last run failed or was stopped
        self.last_request: Request | None = None
        self.on_leave: Callable[[], Awaitable[None]] = _nothing  # ends what belongs to the session being left
        self.on_enter: Callable[[], None] = lambda: None
        self.adopt(log)

    @property
    def settings(self) -> Settings:
        return self.catalog.settings

    def adopt(self, log: SessionLog) -> None:
        self.log = log
        self.inbox = Inbox(log)
        self.history = History(log)
        self.workspace = Workspace(self.cwd, self.paths.output, self.redactor.lenient)
        self.last_request = None
        self._totals = Totals()

    def release(self, log: SessionLog) -> None:
        if log.writer:
            written = log.writer.exists
            try:
                log.writer.close()
            except LullError as error:
                self.report(error)
            if written:
                listing.save_summary(log, log.writer.path)

    async def announce_session(self, reason: SessionReason) -> None:
        log = self.log
        problems, log.problems = log.problems, []
        if reason in ("startup", "resume"):
            problems += recovery.recover(log)
            if log.header.get("cwd") not in (None, str(self.cwd)):
                problems.append(f"This session was started in {log.header['cwd']}; it goes on in {self.cwd}.")
        event = SessionStart(reason, log.id)
        self.bus.show(event)  # front ends draw the branch, and the notices below it
        self.bus.changed()
        for problem in problems:
            self.bus.notify(problem, "warning")
        self.on_enter()
        await self.bus.dispatch(event)

    async def passes(self, gate: SessionGate) -> bool:
        try:
            await self.bus.emit(gate)
        except HookError:
            return False
        return not gate._cancels

    def require_model(self) -> Model:
        if self.selection.model is None:
            raise NoModelError(self.selection.missing)
        return self.selection.model

    def overhead(self) -> int:
        """Tokens of the system prompt and the tools."""
        return sum(map(estimate_text, self.system)) + self.toolbox.tokens()

    def context_tokens(self) -> int:
        return self.history.tokens(self.overhead())

    def context_usage(self) -> ContextUsage:
        model = self.selection.model
        return ContextUsage(self.context_tokens(), model.context_window if model else 0)

    def totals(self) -> Totals:
        return self._totals.catch_up(self.log)

    def describe(self, error: BaseException) -> str:
        if isinstance(error, LullError):
            return self.redactor.lenient(str(error))
        logger.error("unexpected error", exc_info=error)
        return self.redactor.lenient(f"unexpected {type(error).__name__}: {error} (details are in {self.paths.logs})")

    def report(self, error: BaseException) -> None:
        self.bus.notify(self.describe(error), "error")
