"""Records a checkpoint for each call and !command that may change a project. No failure here stops the call.

A call that names the files that it writes has just those saved. Any other is a command, for the tracker. The look after
a command runs in the background, and whatever may change files next waits for it.
"""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from lull import LullError

from .git_state import read_git_state
from .journal import Checkpoint, FileChange, Version, same_version
from .room import make_room
from .settings import MEGABYTE
from .store import CheckpointStore, describe_failure, status_of
from .waiting import GIVE_WAY_SECONDS

if TYPE_CHECKING:
    from .tracker import Tracker

T = TypeVar("T")
QUICK_BYTES = 256_000  # saving this much takes less than handing it to a thread and back under load
SIGN_OF_LIFE_SECONDS = 0.5
_SLACK = 0.05  # the share of the store's cap that may be added before its size is checked again


class Recorder:
    """The checkpoints of one project. Use it on the event loop; `warn` must work from any thread."""

    def __init__(self, store: CheckpointStore, warn: Callable[[str], None]) -> None:
        self.store = store
        self.failure = ""  # why the last checkpoint failed
        self.last_change = 0.0  # when the last checkpoint ended
        self.unwritten: dict[str, Checkpoint] = {}  # by id: those that the journal could not take
        self._warn = warn
        self._warned: set[str] = set()
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="lull-rewind")
        self._tracker: Tracker | None = None
        self._writing: dict[str, Checkpoint] = {}  # by id: the calls under way that named their files
        self._postponed: list[Callable[[], None]] = []  # quick work that waits until the next request is out
        self._ending: set[asyncio.Future[None]] = set()
        self._is_awaited = threading.Event()  # something waits for those checkpoints
        self._signs_of_life: dict[str, asyncio.TimerHandle] = {}  # by the id of a running command's checkpoint
        self._has_made_room = False
        self._is_closed = False

    def in_worker(self, function: Callable[[], T]) -> "asyncio.Future[T]":
        """Run `function` in the project's thread, after all that was handed to it before."""
        if self._is_closed:
            raise LullError("the session has ended")
        return asyncio.wrap_future(self._worker.submit(function))

    def tracker(self) -> "Tracker":
        """The project's tracker, for use in the worker."""
        if self._tracker is None:
            from .tracker import Tracker

            self._tracker = Tracker(self.store, self._warn, lambda: self._is_awaited.wait(GIVE_WAY_SECONDS))
        return self._tracker

    async def settled(self) -> None:
        """Wait until the checkpoints of all calls that have ended are complete."""
        self._finish_postponed()
        self._is_awaited.set()
        if self._ending:
            await asyncio.wait(self._ending)

    def catch_up(self) -> None:
        """Look at the project in the background, so that the next command finds little left to do."""
        if not self._is_closed:
            self._worker.submit(self._catch_up)

    def begin_write(self, checkpoint: Checkpoint, paths: Sequence[Path]) -> Awaitable[None] | None:
        """Save the files that a call is about to write. If that is not quick, it returns something to await."""

        def save() -> None:
            checkpoint.started = time.time()
            with self._recording(checkpoint):
                checkpoint.git_before = checkpoint.git_after = read_git_state(self.store.root)
                for name in map(self.store.name_of, paths):
                    old = self.store.capture(name)
                    checkpoint.changes[name] = FileChange(old, old)
                self.store.journal.write(checkpoint)

        async def save_in_turn() -> None:
            await self.settled()
            await asyncio.to_thread(save)

        self._finish_postponed()
        self._writing[checkpoint.id] = checkpoint
        if self._ending or not _are_small(paths):
            return save_in_turn()
        save()
        return None

    async def begin_command(self, checkpoint: Checkpoint) -> None:
        """Bring the picture of the project up to date before a command."""

        def begin() -> None:
            with self._recording(checkpoint):
                self.tracker().begin(checkpoint)

        await self.settled()
        await asyncio.shield(self.in_worker(begin))
        self._keep_showing_life(checkpoint)

    def end(self, checkpoint: Checkpoint) -> None:
        """Complete a checkpoint. What the user could still change is noted at once, and the rest is stored later."""
        self.last_change = time.time()
        if checkpoint.exact:
            self._end_write(checkpoint, self.last_change)
        else:
            self._end_command(checkpoint, self.last_change)

    def place(self, checkpoint: Checkpoint, entry_key: str) -> None:
        """Tie the checkpoint of a !command to its entry, which is stored after it has ended."""

        def write() -> None:
            checkpoint.entry = entry_key
            with self._recording(checkpoint):
                self.store.journal.write(checkpoint)

        self._finish_in_worker(write)

    def make_room(self) -> None:
        """Have the store's size checked, if enough has been added since the last time."""
        # A command's contents are added in the worker, so only the worker can tell.
        if (self._ending or self._may_lack_room()) and not self._is_closed:
            self._worker.submit(self._make_room)

    async def close(self) -> None:
        """Finish what is under way, and stop watching the project."""
        await self.settled()
        if self._tracker:
            self._tracker.stopping = True
        closing = self.in_worker(lambda: self._tracker.close() if self._tracker else None)
        self._is_closed = True
        self._worker.shutdown(wait=False)
        await asyncio.shield(closing)

    def _end_write(self, checkpoint: Checkpoint, ended: float) -> None:
        self._writing.pop(checkpoint.id, None)
        already_read: dict[str, tuple[Version | None, bytes | None]] = {}

        def finish() -> None:
            checkpoint.ended = ended
            with self._recording(checkpoint):
                changes = {}
                for name, change in checkpoint.changes.items():
                    new, data = already_read.get(name) or self.store.read(name)
                    if data is not None:
                        self.store.contents.save(data)
                    if not same_version(change.old, new):
                        changes[name] = FileChange(change.old, new)
                checkpoint.changes = changes
                self.store.journal.write(checkpoint)

        if not _are_small([self.store.root / name for name in checkpoint.changes]):
            self._finish_in_worker(finish)
            self.make_room()
            return
        with suppress(OSError):  # `finish` tries again, and reports it
            already_read = {name: self.store.read(name) for name in checkpoint.changes}
        self._postponed.append(finish)
        asyncio.get_running_loop().call_later(GIVE_WAY_SECONDS, self._finish_postponed)

    def _finish_postponed(self) -> None:
        while self._postponed:
            finish = self._postponed.pop(0)
            finish()
            self.make_room()

    def _end_command(self, checkpoint: Checkpoint, ended: float) -> None:
        touched = self._tracker.touched() if self._tracker else None
        # A command inside another call, such as a formatter after an edit, leaves that call's files to it.
        excepted = {path for one in self._writing.values() if one.started < checkpoint.started for path in one.changes}

        def finish() -> None:
            with self._recording(checkpoint):
                self.tracker().end(checkpoint, touched, ended, excepted)

        if checkpoint.id in self._signs_of_life:
            self._signs_of_life.pop(checkpoint.id).cancel()
        self._is_awaited.clear()
        self._finish_in_worker(finish)
        self.make_room()

    def _finish_in_worker(self, function: Callable[[], None]) -> None:
        future = self.in_worker(function)
        self._ending.add(future)
        future.add_done_callback(self._ending.discard)

    def _keep_showing_life(self, checkpoint: Checkpoint) -> None:
        def show() -> None:
            if self._tracker and not self._is_closed:
                self._worker.submit(self._tracker.show_life)
                self._keep_showing_life(checkpoint)

        self._signs_of_life[checkpoint.id] = asyncio.get_running_loop().call_later(SIGN_OF_LIFE_SECONDS, show)

    def _catch_up(self) -> None:
        if not self._is_closed:
            self.tracker().catch_up()
            self._note_permissions()

    def _note_permissions(self) -> None:
        # A part at a time, so that a command that arrives meanwhile gets its turn.
        if self.tracker().note_permissions():
            with suppress(RuntimeError):  # the worker has been shut down
                self._worker.submit(self._note_permissions)

    def _may_lack_room(self) -> bool:
        slack = self.store.settings.max_total_megabytes * MEGABYTE * _SLACK
        return not self._has_made_room or self.store.contents.bytes_added >= slack

    def _make_room(self) -> None:
        if not self._may_lack_room():
            return
        limit = self.store.settings.max_total_megabytes
        self._has_made_room = True
        self.store.contents.bytes_added = 0
        with suppress(OSError):
            if self._tracker:
                self._tracker.keep_contents()
            if make_room(self.store.data_dir, int(limit * MEGABYTE * (1 - _SLACK))):
                self._warn_once(
                    f"Checkpoints have reached {limit:,} MB, so the oldest are being cleared and /undo cannot go back "
                    "as far. To keep more, raise max_total_megabytes under [extensions.rewind]."
                )

    @contextmanager
    def _recording(self, checkpoint: Checkpoint) -> Iterator[None]:
        """Turn a failure into a mark on the checkpoint and one notice."""
        try:
            yield
            self.unwritten.pop(checkpoint.id, None)
        except Exception as error:
            checkpoint.unknown = describe_failure(error)
            self.unwritten[checkpoint.id] = checkpoint
            with suppress(OSError, LullError):
                self.store.journal.write(checkpoint)
        self.failure = checkpoint.unknown
        if self.failure:
            self._warn_once(f"A checkpoint failed, so /undo may miss a change: {self.failure}.")

    def _warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._warn(text)


def _are_small(paths: Sequence[Path]) -> bool:
    try:
        statuses = [status_of(path) for path in paths]
    except OSError:
        return True
    return sum(status.st_size for status in statuses if status) <= QUICK_BYTES
