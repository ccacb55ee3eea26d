"""Takes a snapshot before and after each change, so that what the user did in between can be told apart."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from lull import ExtensionAPI, LullError, ToolCallEvent, ToolResultMessage, resolve_path

from .journal import Journal, Span, key_of
from .store import Limits, Store, Unavailable, clear_unused, folder_for

T = TypeVar("T")
DAY = 86_400
KEEP_DAYS = 30


class Recorder:
    def __init__(self, pi: ExtensionAPI) -> None:
        self._pi = pi
        root, data_dir = pi.context.work_root, pi.data_dir
        (folder := folder_for(data_dir, root)).mkdir(exist_ok=True)
        self.store = Store(folder, root, [*pi.lull_dirs[1:], pi.lull_dirs[0] / "auth.json", data_dir], self._limits())
        self.journal = Journal(folder / "journal.jsonl")
        self.off: str | None = None  # why there are no more checkpoints
        self.open_call: str | None = None
        self._span: Span | None = None
        self._path: str | None = None  # that the open call is to write
        self._shells: deque[Span | None] = deque()
        self._turn = asyncio.Lock()
        self._tidied = False

    async def work(self, function: Callable[[], T]) -> T:
        """Run it in a thread, with the store to itself."""

        def locked() -> T:
            with self.store.locked():
                return function()

        async with self._turn:
            return await asyncio.to_thread(locked)

    async def begin_call(self, call: ToolCallEvent) -> None:
        session = self._pi.context.session
        if self.off or session.leaf_id is None:
            return
        entry, session_id = key_of(session.entry(session.leaf_id)), session.id

        def begin() -> None:
            tree = self.store.snapshot()
            self._close(tree)
            self._span = Span("call", entry, tree, session=session_id)
            self.journal.write(self._span)

        self.open_call = call.call_id
        self._path = call.args.get("path") if call.name in ("edit", "write") else None
        await self._record(begin)

    async def end_call(self, result: ToolResultMessage | None = None) -> None:
        wrote = result and not result.is_error and isinstance(self._path, str)
        path = resolve_path(self._pi.context.cwd, self._path or "") if wrote else None

        def end() -> None:
            if self._span:
                tree = self.store.snapshot()
                if path and tree == self._span.before and not self.store.holds(path):
                    self._span.missed = str(path)
                self._close(tree)

        await self._record(end)
        self.open_call = None

    async def begin_shell(self) -> None:
        tree = await self._record(self.store.snapshot)
        self._shells.append(Span("shell", "", tree) if tree else None)

    async def end_shell(self, entry_id: str) -> None:
        if not (self._shells and (span := self._shells.popleft())):
            return
        session = self._pi.context.session
        span.entry, span.session = key_of(session.entry(entry_id)), session.id

        def end() -> None:
            span.after = self.store.snapshot()
            if span.matters:
                self.journal.write(span)

        await self._record(end)

    def _close(self, tree: str) -> None:
        if span := self._span:
            span.after, self._span = tree, None
            self.journal.write(span)

    async def _record(self, function: Callable[[], T]) -> T | None:
        """A checkpoint that fails never stops the work."""
        if self.off:
            return None
        try:
            result = await self.work(function)
            if not self._tidied:
                self._tidied = True
                await self.work(self._tidy)
        except Unavailable as error:
            self.off = str(error)
            self._pi.context.ui.notify(f"Checkpoints are off, so /undo cannot restore files: {error}.", "warning")
        except LullError as error:
            self._pi.context.ui.notify(f"A checkpoint failed, so /undo may miss a change: {error}", "warning")
        else:
            return result
        return None

    def _tidy(self) -> None:
        stamp, now = self.store.folder / "tidied", time.time()
        with suppress(FileNotFoundError):
            if stamp.stat().st_mtime > now - DAY:
                return
        is_new = not stamp.exists()
        stamp.touch()
        if not is_new:
            # Lines outlive their snapshots, so that /undo can say that a change is too old.
            spans = [span for span in self.journal.read() if span.matters and span.time > now - 365 * DAY]
            self.journal.replace(spans)
            recent = (span for span in spans if span.time > now - KEEP_DAYS * DAY)
            self.store.keep_only(tree for span in recent for tree in (span.before, span.after) if tree)
        clear_unused(self.store.folder.parent, KEEP_DAYS * DAY)

    def _limits(self) -> Limits:
        given = {}
        for key, value in self._pi.settings.items():
            if key in Limits._fields and type(value) is int and value > 0:
                given[key] = value
            else:
                way = f"it takes {' and '.join(Limits._fields)}, each a whole number above 0"
                self._pi.context.ui.notify(f"{key} under [extensions.rewind] is ignored: {way}.", "warning")
        return Limits(**given)
