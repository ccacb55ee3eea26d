"""Works out what commands changed, by looking at the project before and after each. It blocks: use it in one thread."""

import shutil
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from lull import LullError, counted, escape_name, file_lock, short_id

from .git_state import read_git_state
from .journal import LATE_SECONDS, Checkpoint, FileChange, same_version
from .replacing import replacing
from .store import CheckpointStore, changed_at, describe_failure, file_clock
from .tree import TooLargeToList, Tree

_NEW_FOLDER_SECONDS = 60


class Tracker:
    """Gives each change to the command that was running. What changes between commands is someone else's."""

    def __init__(self, store: CheckpointStore, warn: Callable[[str], None], give_way: Callable[[], object]) -> None:
        self._store = store
        self._warn = warn
        self._give_way = give_way
        self._folder = store.folder / "looks" / short_id(12)
        self._on_close = ExitStack()
        self._tree: Tree | None = None
        self._running: list[Checkpoint] = []
        self._began = 0.0  # the `file_clock` when the last of them began
        self._is_up_to_date = False  # but for what the watcher has to tell
        self._has_named_limits = False
        self.why_off = ""
        self.stopping = False  # any thread may set it, to cut the first look short

    def touched(self) -> set[str] | None:
        """The paths that have changed since this was last asked; `None` if unknown. Any thread may call it."""
        tree = self._tree
        return tree.watcher.changed() if tree else None

    def catch_up(self) -> None:
        """Do now, while nothing waits for it, what the next command would otherwise have to."""
        if self._tree is None or self._tree.watcher.works:
            self._look(self.touched())

    def note_permissions(self) -> bool:
        """Go on with the part of the first look that no command waits for. Returns whether more is left."""
        return (
            self._tree is not None and not (self.stopping or self._running) and self._tree.baseline.note_permissions()
        )

    def keep_contents(self) -> None:
        """Keep what the next checkpoint will need from being cleared first."""
        if self._tree:
            self._tree.keep_contents()

    def begin(self, checkpoint: Checkpoint) -> None:
        """Take in what others have changed, and give what changes from now on to this command."""
        checkpoint.unknown = self._look(self.touched())
        checkpoint.git_before = read_git_state(self._store.root)
        checkpoint.started = time.time()
        self._began = file_clock()
        self._running.append(checkpoint)
        self._store.journal.write(checkpoint)
        self.show_life()

    def end(self, checkpoint: Checkpoint, touched: set[str] | None, ended: float, excepted: set[str]) -> None:
        """Record what the command changed, but for `excepted`. `touched` is what `touched()` said when it ended."""
        self._look(touched)
        for path in excepted:
            checkpoint.changes.pop(path, None)
        self._running = [other for other in self._running if other is not checkpoint]
        checkpoint.git_after = read_git_state(self._store.root)
        checkpoint.ended = ended
        self._store.journal.write(checkpoint)
        self.show_life()

    def show_life(self) -> None:
        """Note which commands are running now, for whoever finds this folder after a kill."""
        if self._tree:
            with suppress(OSError), replacing(self._folder / "running") as scratch:
                scratch.write_text(" ".join(checkpoint.id for checkpoint in self._running))

    def uncovered(self, paths: list[Path]) -> list[Path]:
        """Those paths at which a command could destroy something that no checkpoint holds."""
        if self._look(self.touched()) or self._tree is None:
            return paths
        return [path for path in paths if not self._tree.covers(self._store.name_of(path))]

    def recover(self) -> None:
        """Close the checkpoints of commands during which a Lull was killed, and clear away what it left."""
        for folder in self._folder.parent.glob("*"):
            if folder == self._folder:
                continue
            with suppress(OSError, LullError):  # TimeoutError too, while its Lull lives
                is_new = folder.stat().st_mtime > time.time() - _NEW_FOLDER_SECONDS
                if is_new and not (folder / "running").exists():
                    continue
                with file_lock(folder / "lock", timeout=0):
                    self._close_interrupted(folder)
                    shutil.rmtree(folder)

    def close(self) -> None:
        """Stop watching, and remove this tracker's folder."""
        self._tree = None
        self._is_up_to_date = False
        self._on_close.close()

    def _look(self, touched: set[str] | None) -> str:
        """Look at the project. Returns why that failed, or else the empty string."""
        if self.why_off:
            return self.why_off
        try:
            if self._tree and not self._folder.exists():  # the store was deleted
                self.close()
            tree = self._tree or self._open_tree()
            command = self._running[-1] if self._running else None
            suspects = touched if self._is_up_to_date else None
            self._is_up_to_date = False
            changes = tree.look(suspects, since=self._began if command and not command.unknown else None)
            self._is_up_to_date = True
        except (OSError, LullError) as error:
            return self._fail(error)
        if command:
            _add_changes(command, changes)
        self._name_limits(tree)
        return ""

    def _fail(self, error: Exception) -> str:
        cause = describe_failure(error)
        if isinstance(error, TooLargeToList):
            self.why_off = cause
        for checkpoint in self._running:
            checkpoint.unknown = cause
        if self._tree is None or self.why_off:
            self.close()
        return cause

    def _open_tree(self) -> Tree:
        for checkpoint in self._running:
            checkpoint.unknown = checkpoint.unknown or "the checkpoints were deleted while it ran"
        self._folder.mkdir(parents=True, exist_ok=True)
        self._on_close.callback(shutil.rmtree, self._folder, ignore_errors=True)
        self._on_close.enter_context(file_lock(self._folder / "lock"))
        self.recover()
        tree = Tree(self._store, self._folder, lambda: self.stopping and not self._running, self._give_way)
        self._on_close.callback(tree.watcher.close)
        tree.baseline.note_permissions()
        self._tree = tree
        self.show_life()
        return tree

    def _name_limits(self, tree: Tree) -> None:
        if tree.left_out and not self._has_named_limits:
            self._has_named_limits = True
            named = escape_name(min(tree.left_out))
            if len(tree.left_out) > 1:
                named = f"such as {named}"
            self._warn(
                f"Checkpoints leave out {counted(len(tree.left_out), 'file')} ({named}), so "
                "/undo cannot restore what commands do there. The limits are the disk's free space, and "
                "max_file_megabytes, max_megabytes and max_files under [extensions.rewind]."
            )

    def _close_interrupted(self, folder: Path) -> None:
        running = folder / "running"
        ids = running.read_text().split() if running.exists() else []
        if not ids:
            return
        last_alive = running.stat().st_mtime
        interrupted = [one for one in self._store.journal.read() if one.id in ids and one.ended is None]
        if not interrupted:
            return
        tree = Tree(self._store, folder, should_stop=lambda: False, give_way=lambda: None)
        tree.watcher.close()
        changes = tree.look(None, since=interrupted[-1].started)
        for path, change in changes.items():
            if changed_at(self._store.root / path) > last_alive + LATE_SECONDS:
                changes[path] = change._replace(doubt="late")
        _add_changes(interrupted[-1], changes)
        for checkpoint in interrupted:
            checkpoint.ended = last_alive + LATE_SECONDS
            checkpoint.interrupted = True
            checkpoint.git_after = read_git_state(self._store.root)
            self._store.journal.write(checkpoint)


def _add_changes(checkpoint: Checkpoint, changes: dict[str, FileChange]) -> None:
    for path, change in changes.items():
        earlier = checkpoint.changes.pop(path, change)
        if not same_version(earlier.old, change.new):
            checkpoint.changes[path] = change._replace(old=earlier.old)
