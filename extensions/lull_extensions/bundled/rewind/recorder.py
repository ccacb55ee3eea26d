"""Takes a snapshot before and after each change, so that what the user did in between can be told apart."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from lull import ExtensionAPI, LullError, ToolCallEvent, ToolResultMessage, resolve_path

from .journal import Journal, Span, key_of
from .store import CheckpointsUnavailable, Limits, SnapshotStore, clear_unused, folder_for

T = TypeVar("T")
DAY = 86_400
KEEP_SNAPSHOTS_SECONDS = 30 * DAY
# Lines outlive their snapshots, so that /undo can say that a change is too old.
KEEP_JOURNAL_SECONDS = 365 * DAY


class Recorder:
    """Writes a span to the journal for each tool call and !command that may change the project.

    A subagent's calls are recorded against the user's session (`pi.context`), because that is where `/undo` looks.
    """

    def __init__(self, pi: ExtensionAPI, limits: Limits) -> None:
        self._pi = pi
        root = pi.context.work_root
        folder = folder_for(pi.data_dir, root)
        folder.mkdir(exist_ok=True)
        config_dir, lull_data_dir = pi.lull_dirs
        excluded = [lull_data_dir, config_dir / "auth.json", pi.data_dir]
        self.store = SnapshotStore(folder, root, excluded, limits)
        self.journal = Journal(folder / "journal.jsonl")
        self.why_off: str | None = None  # set once there can be no more checkpoints
        self.open_call_id: str | None = None
        self._open_span: Span | None = None
        self._open_call_path: object = None  # the file that the open call is to write
        self._open_shells: deque[Span | None] = deque()  # None for one whose checkpoint failed
        self._lock = asyncio.Lock()
        self._has_pruned = False

    async def with_store(self, function: Callable[[], T]) -> T:
        """Run `function` in a thread, while nothing else uses the store or the journal."""

        def locked() -> T:
            with self.store.locked():
                return function()

        async with self._lock:
            return await asyncio.to_thread(locked)

    async def begin_call(self, call: ToolCallEvent) -> None:
        """Take the snapshot before a tool call. It also ends the span of a call that is still open."""
        session = self._pi.context.session
        if self.why_off or session.leaf_id is None:
            return
        entry_key = key_of(session.entry(session.leaf_id))
        session_id = session.id

        def begin() -> None:
            tree = self.store.snapshot()
            self._close_span(tree)
            self._open_span = Span("call", entry_key, tree, session=session_id)
            self.journal.write(self._open_span)

        self.open_call_id = call.call_id
        self._open_call_path = call.args.get("path") if call.name in ("edit", "write") else None
        await self._record(begin)

    async def end_call(self, result: ToolResultMessage | None = None) -> None:
        """Take the snapshot after the open call, and note a file that it wrote but that no snapshot holds."""
        written = None
        if result and not result.is_error and isinstance(self._open_call_path, str):
            written = resolve_path(self._pi.context.cwd, self._open_call_path)

        def end() -> None:
            span = self._open_span
            if span is None:
                return
            tree = self.store.snapshot()
            if written and tree == span.before and not self.store.holds(written):
                span.missed = str(written)
            self._close_span(tree)

        await self._record(end)
        self.open_call_id = None

    async def begin_shell(self) -> None:
        """Take the snapshot before a !command."""
        tree = await self._record(self.store.snapshot)
        self._open_shells.append(Span("shell", "", tree) if tree else None)

    async def end_shell(self, entry_id: str) -> None:
        """Take the snapshot after the oldest open !command, whose output is now stored as that entry."""
        if not self._open_shells:
            return
        span = self._open_shells.popleft()
        if span is None:
            return
        session = self._pi.context.session
        span.entry = key_of(session.entry(entry_id))
        span.session = session.id

        def end() -> None:
            span.after = self.store.snapshot()
            if span.matters:
                self.journal.write(span)

        await self._record(end)

    def _close_span(self, tree: str) -> None:
        span = self._open_span
        if span is not None:
            self._open_span = None
            span.after = tree
            self.journal.write(span)

    async def _record(self, function: Callable[[], T]) -> T | None:
        """Take a checkpoint. A failure is reported and gives `None`, so that it never stops the work."""
        if self.why_off:
            return None
        try:
            result = await self.with_store(function)
            if not self._has_pruned:
                self._has_pruned = True
                await self.with_store(self._prune)
        except CheckpointsUnavailable as error:
            self.why_off = str(error)
            self._pi.context.ui.notify(f"Checkpoints are off, so /undo cannot restore files: {error}.", "warning")
        except LullError as error:
            self._pi.context.ui.notify(f"A checkpoint failed, so /undo may miss a change: {error}", "warning")
        else:
            return result
        return None

    def _prune(self) -> None:
        """Free old snapshots and lines of the journal, at most once a day."""
        stamp = self.store.folder / "tidied"
        now = time.time()
        with suppress(FileNotFoundError):
            if stamp.stat().st_mtime > now - DAY:
                return
        is_new_store = not stamp.exists()
        stamp.touch()
        if not is_new_store:
            spans = [span for span in self.journal.read() if span.matters and span.time > now - KEEP_JOURNAL_SECONDS]
            self.journal.replace(spans)
            recent = [span for span in spans if span.time > now - KEEP_SNAPSHOTS_SECONDS]
            trees = [span.before for span in recent]
            trees += [span.after for span in recent if span.after]
            self.store.keep_only(trees)
        clear_unused(self.store.folder.parent, KEEP_SNAPSHOTS_SECONDS)
