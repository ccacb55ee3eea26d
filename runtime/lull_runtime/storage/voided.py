"""Remembers when each extension was last disabled. What it stored before then is void, in every session."""

import json
import math
import time
from collections.abc import Container, Iterable
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from lull_runtime.config.settings_file import SettingsFile
from lull_runtime.errors import StorageError
from lull_runtime.storage.entries import Entry
from lull_runtime.storage.log import FORGET, STATE
from lull_runtime.storage.session_list import SessionInfo
from lull_runtime.system import files
from lull_runtime.system.paths import Paths

FILE = "voided-extensions.json"  # in the folder of all sessions


class _Record(NamedTuple):
    """What the file holds."""

    times: dict[str, float]
    listed: set[str]  # the user's `disabled_extensions`, as last seen


def voided_times(sessions_folder: Path) -> dict[str, float]:
    """When each extension was last disabled, in seconds since 1970."""
    return _read(sessions_folder).times


def void(sessions_folder: Path, extension: str) -> None:
    """Note that the extension is disabled as of now."""
    times, listed = _read(sessions_folder)
    _write(sessions_folder, _Record(times | {extension: time.time()}, listed | {extension}))


def void_newly_listed(sessions_folder: Path, listed: Iterable[str], in_use: Container[str]) -> bool:
    """Void what was added by hand to the user's list of disabled extensions. Returns whether there was any.

    Each is voided once, as it may be used again through -e or a project's own list. One that is `in_use` so is spared.
    """
    before = _read(sessions_folder)
    listed = set(listed)
    if listed == before.listed:
        return False
    new_times = {extension: time.time() for extension in listed - before.listed if extension not in in_use}
    try:
        _write(sessions_folder, _Record(before.times | new_times, listed))
    except (OSError, StorageError):  # the next start tries again
        return False
    return bool(new_times)


def _read(sessions_folder: Path) -> _Record:
    try:
        stored = json.loads((sessions_folder / FILE).read_bytes())
        times = {extension: float(when) for extension, when in stored["extensions"].items()}
        return _Record(times, set(stored.get("listed", ())))
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return _Record({}, set())


def _write(sessions_folder: Path, record: _Record) -> None:
    stored = {"version": 1, "extensions": record.times, "listed": sorted(record.listed)}
    files.make_private_dir(sessions_folder)
    files.write_whole(sessions_folder / FILE, json.dumps(stored).encode())


def with_void_state(entries: Iterable[Entry], times: dict[str, float]) -> set[str]:
    """The extensions whose last state in these entries is from before they were disabled, and not yet forgotten."""
    stale: set[str] = set()
    for entry in entries:
        if entry.type != "custom" or entry.custom_type not in (STATE, FORGET):
            continue
        extension = str(entry.record_field("extension"))
        if extension not in times:
            continue
        if entry.custom_type == STATE and datetime.fromisoformat(entry.timestamp).timestamp() < times[extension]:
            stale.add(extension)
        else:
            stale.discard(extension)
    return stale


def without_void_state(sessions: Iterable[SessionInfo], paths: Paths) -> list[SessionInfo]:
    """Leave void projections out of a listing. A session that was opened since has forgotten them itself."""
    settings = SettingsFile(paths, paths.config)  # of no project
    settings.load(trusted=False)
    # No session may have started since the list was edited, and a listing changes nothing.
    times = voided_times(paths.sessions) | dict.fromkeys(settings.disabled_by_user, math.inf)
    listed = []
    for session in sessions:
        if session.state:
            kept = {name: state for name, state in session.state.items() if times.get(name, 0) < session.modified}
            session = replace(session, state=kept)
        listed.append(session)
    return listed
