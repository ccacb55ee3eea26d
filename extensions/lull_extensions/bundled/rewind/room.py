"""Keeps the checkpoints of all projects within their age and their total size. It blocks: use it in a thread."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from lull import file_lock

DAY = 86_400
KEEP_CONTENTS_SECONDS = 30 * DAY
# Journals outlive their contents, so that /undo can say that a change is too old.
KEEP_JOURNALS_SECONDS = 365 * DAY
_BLOCK_BYTES = 512


class _Stored(NamedTuple):
    """A file of the store, and the room that it takes on disk."""

    last_needed: float
    size: int
    path: Path


def make_room(data_dir: Path, max_bytes: int) -> bool:
    """Clear what is too old, then the oldest contents until the rest fits. Returns whether recent ones had to go."""
    now = time.time()
    _clear_idle_projects(data_dir, now)
    total = 0
    for journal in _stored(data_dir, "*/journal/*.jsonl"):
        if journal.last_needed < now - KEEP_JOURNALS_SECONDS:
            journal.path.unlink(missing_ok=True)
        else:
            total += journal.size
    cleared_recent = False
    for content in sorted(_stored(data_dir, "contents/*"), reverse=True):
        total += content.size
        is_old = content.last_needed < now - KEEP_CONTENTS_SECONDS
        if is_old or total > max_bytes:
            content.path.unlink(missing_ok=True)
            cleared_recent = cleared_recent or not is_old
    return cleared_recent


def _stored(data_dir: Path, pattern: str) -> list[_Stored]:
    found = []
    for path in data_dir.glob(pattern):
        with suppress(FileNotFoundError):
            status = os.stat(path)
            found.append(_Stored(status.st_mtime, max(status.st_size, status.st_blocks * _BLOCK_BYTES), path))
    return found


def _clear_idle_projects(data_dir: Path, now: float) -> None:
    """Remove old snapshots in the first format, and what killed processes left in projects not opened since."""
    for journal in _stored(data_dir, "*/journal.jsonl"):
        if journal.last_needed < now - KEEP_CONTENTS_SECONDS:
            shutil.rmtree(journal.path.with_name("git"), ignore_errors=True)
    for look in _stored(data_dir, "*/looks/*"):
        if look.last_needed < now - KEEP_CONTENTS_SECONDS:
            with suppress(TimeoutError), file_lock(look.path / "lock", timeout=0):
                shutil.rmtree(look.path, ignore_errors=True)
