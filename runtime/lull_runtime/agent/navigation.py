"""Changes of the session's shape: a new session, another one, a fork, another leaf. Only the driver calls these."""

from pathlib import Path
from typing import TYPE_CHECKING

from lull_runtime.agent.activity import Activity
from lull_runtime.agent.summaries import summarize
from lull_runtime.errors import LullError
from lull_runtime.events import (
    Cleanup,
    InboxRemoved,
    Origin,
    SessionBeforeFork,
    SessionBeforeSwitch,
    SessionBeforeTree,
    SessionReason,
    SessionShutdown,
    SessionTree,
)
from lull_runtime.messages import SummaryMessage
from lull_runtime.storage.entries import encode_message
from lull_runtime.storage.history import paired
from lull_runtime.storage.log import POSITION, SessionLog, record

if TYPE_CHECKING:
    from lull_runtime.agent.runtime import Runtime


async def new_session(runtime: "Runtime") -> bool:
    if not await runtime.driver.abortable(runtime.passes(SessionBeforeSwitch("new", None))):
        return False
    await _replace(runtime, runtime.store.create(), "new")
    return True


async def switch_session(runtime: "Runtime", id_or_path: str | Path) -> bool:
    if str(id_or_path) == runtime.log.id or (path := runtime.store.find(id_or_path)) == runtime.log.path:
        return True
    if not await runtime.driver.abortable(runtime.passes(SessionBeforeSwitch("resume", str(path)))):
        return False
    await _replace(runtime, runtime.store.open(path), "resume")
    return True


async def fork(runtime: "Runtime", entry_id: str | None) -> bool:
    """`entry_id` None is the place before the first entry."""
    source = runtime.log
    branch = source.path_to(entry_id)
    if not await runtime.driver.abortable(runtime.passes(SessionBeforeFork(entry_id))):
        return False
    log = runtime.store.copy(source, branch, source.path)
    log.append(record(POSITION))  # a first write, which puts the fork on disk
    await _replace(runtime, log, "fork")
    return True


async def navigate_tree(runtime: "Runtime", entry_id: str | None, summarize_branch: bool) -> bool:
    log, previous = runtime.log, runtime.log.leaf_id
    kept = {entry.id for entry in log.path_to(entry_id)}
    gate = SessionBeforeTree(entry_id, summarize_branch)
    if not await runtime.driver.abortable(runtime.passes(gate)):
        return False
    left = paired([entry.message for entry in log.branch if entry.id not in kept and entry.message])

    async def summary() -> str:
        try:
            text = gate.summary or await summarize(runtime, left, "branch_summary")
            return await runtime.admissions.filter(text, Origin(gate._author if gate.summary else None, "summary"))
        except LullError as error:
            raise LullError(f"the branch could not be summarised, so nothing changed: {error}") from error

    body = record(POSITION)
    if gate.summary or (summarize_branch and left):
        runtime.driver.set_doing(Activity("summarising_branch"))
        body = encode_message(SummaryMessage("branch", await runtime.driver.abortable(summary()))) | {
            "fromId": previous
        }
    log.append(body | {"parentId": entry_id})
    runtime.workspace.seen.clear()  # on this branch the model may never have read them
    await runtime.bus.emit_all([SessionTree(log.leaf_id, previous)])
    return True


async def _replace(runtime: "Runtime", log: SessionLog, reason: SessionReason) -> None:
    old, old_inbox = runtime.log, runtime.inbox
    await runtime.bus.emit(SessionShutdown(reason, old.id))
    if reason == "new":
        await runtime.bus.emit(Cleanup("reset", old.id))
    await runtime.on_leave()
    await runtime.driver.quiet()
    # From here to the end of the move nothing awaits, so no message can fall between the two sessions.
    runtime.current.switch_to(log)
    try:
        for item in old_inbox.where(lambda item: item.typed and item.starts_run):
            moved = old_inbox.move(item, runtime.inbox)
            runtime.bus.post(InboxRemoved(item.describe(), "moved"))
            runtime.admissions.announce(moved)
    except LullError as error:
        runtime.report(error)
    runtime.release(old)
    if reason == "resume":
        await runtime.selection.restore()
    await runtime.announce_session(reason)
    if left := len(old_inbox.where(lambda item: item.wakes)):
        runtime.bus.notify(f"{left} queued message{'s' * (left > 1)} stayed in the previous session, {old.id[:8]}.")
