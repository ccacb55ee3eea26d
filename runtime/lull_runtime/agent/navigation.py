"""Moves between sessions and within one: a new session, a stored one, a fork, another leaf."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from lull_runtime import limits
from lull_runtime.agent.activity import Activity
from lull_runtime.agent.admissions import Admissions
from lull_runtime.agent.bus import Bus
from lull_runtime.agent.current_session import CurrentSession, Folds
from lull_runtime.agent.error_reporter import ErrorReporter
from lull_runtime.agent.model_selection import ModelSelection
from lull_runtime.agent.summaries import Summarizer
from lull_runtime.agent.work import Work
from lull_runtime.errors import LullError, StorageError
from lull_runtime.events import (
    Cleanup,
    InboxRemoved,
    SessionBeforeFork,
    SessionBeforeSwitch,
    SessionBeforeTree,
    SessionGate,
    SessionReason,
    SessionShutdown,
    SessionStart,
    SessionTree,
)
from lull_runtime.messages import AssistantMessage, Json, Message, SummaryMessage, Text, ToolResultMessage
from lull_runtime.storage import reader, recovery
from lull_runtime.storage.entries import Entry
from lull_runtime.storage.history import paired
from lull_runtime.storage.inbox import Inbox
from lull_runtime.storage.log import POSITION, SessionLog, record
from lull_runtime.storage.message_format import encode_message
from lull_runtime.storage.session_list import save_summary
from lull_runtime.storage.store import Store
from lull_runtime.system.pacing import freeing, in_slices

TAKEN_BACK = "The user took this call back, by returning to before its result. What it did may still be in effect."


class Navigator:
    """Makes each move as a job of the driver's. A move returns False if a handler cancelled it."""

    def __init__(
        self,
        *,
        bus: Bus,
        work: Work,
        current: CurrentSession,
        store: Store,
        admissions: Admissions,
        selection: ModelSelection,
        summarizer: Summarizer,
        errors: ErrorReporter,
        before_leaving: Callable[[], Awaitable[None]],
        after_entering: Callable[[], None],
    ) -> None:
        self._bus = bus
        self._work = work
        self._current = current
        self._store = store
        self._admissions = admissions
        self._selection = selection
        self._summarizer = summarizer
        self._errors = errors
        self._before_leaving = before_leaving
        self._after_entering = after_entering

    async def new_session(self) -> bool:
        """Go on in an empty session."""
        if not await self._passes(SessionBeforeSwitch("new", None)):
            return False
        await self._switch_to(Folds(self._store.create()), "new")
        return True

    async def switch_session(self, id_or_path: str | Path) -> bool:
        """Go on in a stored session. Nothing happens if it is the current one."""
        if str(id_or_path) == self._current.log.id:
            return True
        path = self._store.find(id_or_path)
        if path == self._current.log.path:
            return True
        if not await self._passes(SessionBeforeSwitch("resume", str(path))):
            return False
        if reader.is_large(path):
            folds = await self._work.abortable(self._open_in_thread(path))
        else:
            folds = Folds(self._store.open(path))
        await self._switch_to(folds, "resume")
        return True

    async def fork(self, entry_id: str | None, *, before: bool) -> bool:
        """Go on in a copy of the branch up to and including the entry (default: the leaf), or to just `before` it."""
        source = self._current.log
        last_id = entry_id or source.leaf_id
        if last_id and before:
            last_id = source.get(last_id).parent_id
        branch = source.path_to(last_id)
        if not await self._passes(SessionBeforeFork(last_id)):
            return False
        with suppress(StorageError):
            source.check()  # if its file was overwritten, this first gathers what is left of it
        is_long = len(branch) > limits.MANY_MESSAGES
        copy = partial(self._store.copy, source, branch, source.path)
        log = await asyncio.to_thread(copy) if is_long else copy()
        await log.prepare_to_append()
        log.append(*_taken_back(branch), record(POSITION))  # a first write, which puts the fork on disk
        await self._switch_to(await _fold_in_thread(log) if is_long else Folds(log), "fork")
        return True

    async def navigate_tree(self, entry_id: str | None, *, summarize: bool) -> bool:
        """Make the entry the leaf; `None` is the place before the first. `summarize` sums up the branch left."""
        log = self._current.log
        previous_id = log.leaf_id
        kept_ids = {entry.id for entry in log.path_to(entry_id)}
        gate = SessionBeforeTree(entry_id, summarize)
        if not await self._passes(gate):
            return False
        left_behind = []
        if summarize or gate.summary:
            messages = [entry.message for entry in log.branch if entry.id not in kept_ids]
            left_behind = paired([message for message in messages if message])
        if gate.summary or (summarize and left_behind):
            self._work.set_activity(Activity("summarising_branch"))
            summary = await self._work.abortable(self._summarize_branch(gate, left_behind))
            body = encode_message(SummaryMessage("branch", summary)) | {"fromId": previous_id}
        else:
            body = record(POSITION)
        first, *rest = *_taken_back(log.path_to(entry_id)), body
        log.append(first | {"parentId": entry_id}, *rest)
        self._current.workspace.seen.clear()  # on this branch the model may never have read those files
        await self._bus.emit_all([SessionTree(log.leaf_id, previous_id)])
        return True

    async def announce_session(self, reason: SessionReason) -> None:
        """Repair what a crash left in the current session, fire `session_start`, and show the problems found."""
        log = self._current.log
        problems = log.problems
        log.problems = []
        log.warn = partial(self._bus.notify, level="warning")
        if reason in ("startup", "resume"):
            problems += recovery.recover(log)
            cwd = self._current.workspace.cwd
            if log.header.get("cwd") not in (None, str(cwd)):
                problems.append(f"This session was started in {log.header['cwd']}; it goes on in {cwd}.")
        event = SessionStart(reason, log.id)
        self._bus.show(event)  # front ends draw the branch, and the notices below it
        self._bus.changed()
        for problem in problems:
            self._bus.notify(problem, "warning")
        self._after_entering()
        await self._bus.dispatch(event)

    def close_log(self, log: SessionLog) -> None:
        """Close a session's file, and save its summary for the session list."""
        if log.writer is None:
            return
        written = log.writer.exists
        try:
            log.writer.close()
        except LullError as error:
            self._errors.report(error)
        if written:
            save_summary(log, log.writer.path)

    async def _open_in_thread(self, path: Path) -> Folds:
        return await _fold_in_thread(await self._store.open_in_thread(path))

    async def _passes(self, gate: SessionGate) -> bool:
        return await self._work.abortable(self._bus.passes(gate))

    async def _summarize_branch(self, gate: SessionBeforeTree, messages: list[Message]) -> str:
        try:
            return await self._summarizer.summarize(gate, messages, "branch_summary")
        except LullError as error:
            raise LullError(f"the branch could not be summarised, so nothing changed: {error}") from error

    async def _switch_to(self, folds: Folds, reason: SessionReason) -> None:
        """Leave the current session for that one, and free its memory a little at a time."""
        old_history = self._current.history
        old_entries = self._current.log.entries
        await self._replace_current(folds, reason)
        old_entries = old_entries.copy()  # an extension may still be reading the log's own list
        await in_slices(old_history.release())
        del old_history
        await in_slices(freeing(old_entries))

    async def _replace_current(self, folds: Folds, reason: SessionReason) -> None:
        old_log = self._current.log
        old_inbox = self._current.inbox
        await self._bus.emit(SessionShutdown(reason, old_log.id))
        if reason == "new":
            await self._bus.emit(Cleanup("reset", old_log.id))
        await self._before_leaving()
        # Nothing awaits until the prompts have moved, so no message can fall between the two sessions.
        self._current.switch_to(folds)
        self._move_typed_prompts(old_inbox)
        self.close_log(old_log)
        if reason == "resume":
            await self._selection.restore()
        await self.announce_session(reason)
        left = len(old_inbox.where(lambda item: item.wakes))
        if left:
            messages = Activity("queued_messages", count=left).text
            self._bus.notify(f"{messages} stayed in the previous session, {old_log.id[:8]}.")

    def _move_typed_prompts(self, old_inbox: Inbox) -> None:
        """What the user typed follows them to the new session. An extension's messages stay where they were sent."""
        try:
            for item in old_inbox.where(lambda item: item.typed and item.starts_run):
                moved = old_inbox.move(item, self._current.inbox)
                self._bus.post(InboxRemoved(item.describe(), "moved"))
                self._admissions.announce(moved)
        except LullError as error:
            self._errors.report(error)


async def _fold_in_thread(log: SessionLog) -> Folds:
    try:
        return await asyncio.to_thread(lambda: Folds(log).catch_up())
    except BaseException:
        log.close()
        raise


def _taken_back(branch: Sequence[Entry]) -> list[Json]:
    """Results for the calls that are left open when a branch ends in the middle of a step."""
    answered = set()
    for entry in reversed(branch):
        message = entry.message
        if isinstance(message, ToolResultMessage):
            answered.add(message.call_id)
        elif isinstance(message, AssistantMessage) and message.stop_reason not in ("error", "aborted"):
            calls = [call for call in message.calls if call.id not in answered]
            content = (Text(TAKEN_BACK),)
            details = {"taken_back": True, "summary": "taken back", "shown": ""}
            return [encode_message(ToolResultMessage(call.id, call.name, content, True, details)) for call in calls]
        elif message is not None:
            break
    return []
