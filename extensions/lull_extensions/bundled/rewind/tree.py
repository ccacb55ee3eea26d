"""Keeps track of the project's files, to tell what changed between two looks. It blocks: use it in one thread.

A tracked file that is as the baseline has it costs nothing. Every other file is remembered here, and saved unless it is
ignored or too large. An ignored folder, or a nested `.git`, is remembered as one thing and never entered.
"""

import json
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from lull import LullError

from .baseline import Baseline
from .journal import FileChange, Version, append_line, same_version
from .settings import MEGABYTE
from .store import CLOCK_TICK_SECONDS, CheckpointStore, bytes_of, content_id, file_clock, identity_of, size_in
from .watcher import Watcher

LISTING_SECONDS = 10
_BLOCK_BYTES = 4096  # what the smallest file takes


class TooLargeToList(LullError):
    """Looking through the project takes so long that trying again would only cost time."""


class _Seen(NamedTuple):
    """A file as the last look found it."""

    version: Version | None
    changed_ns: int = 0  # its ctime; 0 if that is so recent that another change could share it
    ignored: bool = False


class _Listing(NamedTuple):
    """The status of each path that a look has examined, and which of them are ignored."""

    found: dict[str, os.stat_result | None]  # None for what is gone
    ignored: set[str]


class Tree:
    """The project as of the last look. It is also written to `folder`, from where it can be taken up after a kill."""

    def __init__(
        self, store: CheckpointStore, folder: Path, should_stop: Callable[[], bool], give_way: Callable[[], object]
    ) -> None:
        self._store = store
        self._root = store.root
        self._log = folder / "seen.jsonl"
        self._should_stop = should_stop
        self._give_way = give_way  # called before slow work that need not be done at once
        self._excluded = {".git", *(store.name_of(path) for path in store.private)}
        self._seen: dict[str, _Seen] = {}
        self._entered: set[str] = set()  # folders
        self._files_left = 0  # what the present look may still save
        self._bytes_left = 0
        self._newly_saved: list[str] = []  # the contents that it has added to the store
        self.left_out: set[str] = set()  # for their size or number
        self.baseline = Baseline(self._root, folder)
        self._unreliable = self.baseline.unreliable()
        self._tracked_folders = self.baseline.folders()
        self._read_log()
        self.watcher = Watcher(self._root)

    def look(self, touched: set[str] | None, *, since: float | None = None) -> dict[str, FileChange]:
        """Look at the paths that the watcher gave, or everywhere for `None`.

        With `since`, the `file_clock` when a command began, returns what has changed since the last look.
        """
        settings = self._store.settings
        self._files_left = settings.max_files
        self._bytes_left = min(
            settings.max_megabytes * MEGABYTE,
            settings.max_total_megabytes * MEGABYTE // 2,
            shutil.disk_usage(self._log.parent).free // 4,  # the session's own file needs room too
        )
        self._newly_saved = []
        try:
            return self._look(touched, since)
        except OSError:
            for content in self._newly_saved:  # nothing refers to them, and the disk may be full
                self._store.contents.remove(content)
            raise

    def keep_contents(self) -> None:
        """Mark the saved contents of the present files as needed: they are the old ones of the next change."""
        for seen in self._seen.values():
            if seen.version and seen.version.content:
                self._store.contents.refresh(seen.version.content)

    def covers(self, name: str) -> bool:
        """Whether all that is at this path, or is created there, could be restored."""
        if os.path.isabs(name) or name == "." or ".git" in Path(name).parts:
            return False
        for path, seen in self._seen.items():
            is_unsaved = seen.version is not None and not seen.version.content
            if is_unsaved and (path == name or path.startswith(f"{name}/") or name.startswith(f"{path}/")):
                return False
        return bool(self._version(name)) or not self.baseline.git.ignored([name])

    def _look(self, touched: set[str] | None, since: float | None) -> dict[str, FileChange]:
        listing = self._list(self._suspects(touched))
        updates: dict[str, _Seen] = {}
        # Small files first, so that a limit leaves out as few as possible.
        for path, status in sorted(listing.found.items(), key=lambda item: item[1].st_size if item[1] else 0):
            self._check_stop()
            seen = self._examine(path, status, ignored=path in listing.ignored)
            if seen != self._seen.get(path) and (seen.version or self._version(path)):
                updates[path] = seen
        changes = {} if since is None else self._changes(updates, listing, since)
        if updates:
            append_line(self._log, updates)
            self._seen |= updates
        return changes

    def _version(self, path: str) -> Version | None:
        if path in self._seen:
            return self._seen[path].version
        return self.baseline.version(path)

    def _suspects(self, touched: set[str] | None) -> set[str]:
        """The paths that may have changed. A folder stands for all that is in it."""
        if touched is None or any(os.path.basename(path) == ".gitignore" for path in touched):
            for folder in self._tracked_folders:
                self.watcher.watch(folder)
            # Git does not list a repository that was made in a tracked folder.
            nested = [os.path.join(folder, ".git") for folder in self._tracked_folders]
            nested = [path for path in nested if os.path.lexists(f"{self._root}/{path}")]
            return {*(touched or ()), *nested, *self.baseline.differing(), *self._unreliable, *self._seen}
        suspects = set(touched)
        for path in touched & self._tracked_folders:
            suspects.update(self.baseline.under(path))
        inside_touched = tuple(f"{path}/" for path in touched & (self._entered | self._tracked_folders))
        for path, seen in self._seen.items():
            # No watch tells of a change inside a folder that is not entered.
            if seen.version and (stat.S_ISDIR(seen.version.mode) or path.startswith(inside_touched)):
                suspects.add(path)
        return suspects

    def _list(self, suspects: set[str]) -> _Listing:
        """Find the files at these paths, a level of folders at a time, so that git is asked once for each level."""
        listing = _Listing({}, set())
        visited = set(self._excluded)
        deadline = time.monotonic() + LISTING_SECONDS

        @cache
        def is_real_folder(folder: str) -> bool:
            return not folder or (is_real_folder(os.path.dirname(folder)) and not os.path.islink(self._root / folder))

        while level := suspects - visited:
            visited |= level
            statuses = {}
            for path in level:
                self._check_stop()
                if time.monotonic() > deadline:
                    raise TooLargeToList(f"listing {self._root} takes over {LISTING_SECONDS} seconds")
                listing.found[path] = None
                with suppress(OSError):
                    if is_real_folder(os.path.dirname(path)):
                        statuses[path] = os.lstat(self._root / path)
            listing.ignored.update(self._ignored(statuses))
            suspects = set()
            for path, status in statuses.items():
                if stat.S_ISDIR(status.st_mode) and path not in listing.ignored:
                    suspects.update(self._enter(path))
                else:
                    listing.found[path] = status
        return listing

    def _ignored(self, statuses: dict[str, os.stat_result]) -> set[str]:
        """The paths that are not to be saved or entered. A file that was saved once stays covered."""
        ignored = set()
        to_ask = []
        for path, status in statuses.items():
            version = self._version(path)
            seen = self._seen.get(path)
            is_still_ignored = seen and seen.ignored and version and version.identity == identity_of(status)
            if is_still_ignored or os.path.basename(path) == ".git":
                ignored.add(path)
            elif not (version and version.content) and path not in self._tracked_folders:
                to_ask.append(path)
        return ignored | self.baseline.git.ignored(to_ask)

    def _enter(self, folder: str) -> list[str]:
        self._entered.add(folder)
        self.watcher.watch(folder)
        try:
            return [f"{folder}/{name}" for name in os.listdir(self._root / folder)]
        except OSError:
            return []

    def _examine(self, path: str, status: os.stat_result | None, *, ignored: bool) -> _Seen:
        """A path's present state. Its content is saved if that is needed and allowed."""
        if status is None:
            return _Seen(None)
        seen = self._seen.get(path)
        unsaved = Version(status.st_mode, "", identity_of(status))
        if ignored:
            return _Seen(unsaved, ignored=True)
        if seen and seen.changed_ns == status.st_ctime_ns and same_version(seen.version, unsaved):
            return seen
        is_settled = status.st_ctime < file_clock() - CLOCK_TICK_SECONDS
        changed_ns = status.st_ctime_ns if is_settled else 0
        if status.st_size > min(self._store.max_file_bytes, self._bytes_left) or self._files_left <= 0:
            self.left_out.add(path)
            return _Seen(unsaved, changed_ns)
        data = bytes_of(self._root / path, status)
        if data is None:
            return _Seen(unsaved, changed_ns)
        version = unsaved._replace(content=content_id(data))
        if not self._is_in_git(path, version):
            if not self._store.contents.refresh(version.content):
                self._newly_saved.append(self._store.contents.save(data))
            self._files_left -= 1
            self._bytes_left -= max(len(data), _BLOCK_BYTES)
        return _Seen(version, changed_ns)

    def _is_in_git(self, path: str, version: Version) -> bool:
        tracked = self.baseline.version(path)
        return tracked is not None and tracked.content == version.content and path not in self._unreliable

    def _changes(self, updates: dict[str, _Seen], listing: _Listing, since: float) -> dict[str, FileChange]:
        """The changes among the updates, with the old and the new content in the store."""
        changes = {}
        for path, seen in updates.items():
            old = self._seen[path].version if path in self._seen else self.baseline.version(path, now=seen.version)
            if same_version(old, seen.version):
                continue
            status = listing.found[path]
            has_arrived = status is not None and status.st_mtime < since - CLOCK_TICK_SECONDS
            changes[path] = FileChange(old, seen.version, "arrived" if has_arrived else "")
        self._own_old_contents(changes)
        # What was not saved, but has only been moved, has the content that was found at its new place.
        moved = {change.new.identity: change.new for change in changes.values() if change.new}
        for path, change in changes.items():
            if change.old and not change.old.content and change.old.identity in moved:
                changes[path] = change._replace(old=moved[change.old.identity])
            if change.new and self._is_in_git(path, change.new):
                self._store.capture(path)
        return {path: change for path, change in changes.items() if not same_version(change.old, change.new)}

    def _own_old_contents(self, changes: dict[str, FileChange]) -> None:
        """Copy the old contents that only git has, since the user may rewrite its history."""
        olds = {path: change.old for path, change in changes.items() if change.old and change.old.content}
        only_in_git = [path for path, old in olds.items() if self._is_in_git(path, old)]
        for old in olds.values():
            self._store.contents.refresh(old.content)
        if not only_in_git:
            return
        self._give_way()
        for path in only_in_git:
            changes[path] = changes[path]._replace(old=olds[path]._replace(content=""))
        with suppress(LullError):  # the command may have removed the repository
            sizes = self.baseline.sizes(only_in_git)
            # A file that has been read since is known better than the index knows it.
            sizes |= {path: size_in(olds[path].identity) for path in only_in_git if olds[path].identity}
            affordable = self._affordable((sizes[path], path) for path in only_in_git if path in sizes)
            for path, data in self.baseline.bytes_on_disk(affordable):
                old = olds[path]._replace(content=self._store.contents.save(data))
                changes[path] = changes[path]._replace(old=old)

    def _affordable(self, files: Iterable[tuple[int, str]]) -> dict[str, int]:
        sizes = {}
        for size, path in sorted(files):
            if size <= min(self._store.max_file_bytes, self._bytes_left):
                self._bytes_left -= size
                sizes[path] = size
            else:
                self.left_out.add(path)
        return sizes

    def _check_stop(self) -> None:
        if self._should_stop():
            raise LullError("Lull was closed before the project had been looked through")

    def _read_log(self) -> None:
        if not self._log.exists():
            return
        for line in self._log.read_bytes().splitlines():
            with suppress(ValueError):
                for path, (version, changed_ns, ignored) in json.loads(line).items():
                    self._seen[path] = _Seen(Version(*version) if version else None, changed_ns, ignored)
