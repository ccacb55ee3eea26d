"""Remembers when each extension was last disabled. What it stored before then is void, in every session."""

import json
import math
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from lull_runtime.config.settings_file import SettingsFile
from lull_runtime.errors import StorageError
from lull_runtime.storage.entries import Entry
from lull_runtime.storage.log import FORGET, STATE
from lull_runtime.storage.session_list import SessionInfo
from lull_runtime.system import files
from lull_runtime.system.paths import Paths

FILE = "voided-extensions.json"  # in the folder of all sessions


def voided_times(sessions_folder: Path) -> dict[str, float]:
    """When each extension was last disabled, in seconds since 1970."""
    try:
        stored = json.loads((sessions_folder / FILE).read_bytes())
        return {extension: float(when) for extension, when in stored["extensions"].items()}
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return {}


def void(sessions_folder: Path, extension: str) -> None:
    """Note that the extension is disabled as of now."""
    times = voided_times(sessions_folder) | {extension: time.time()}
    files.make_private_dir(sessions_folder)
    files.write_whole(sessions_folder / FILE, json.dumps({"version": 1, "extensions": times}).encode())


def void_disabled(paths: Paths, disabled: Iterable[str]) -> bool:
    """Void the extensions that the user's settings disable, unless that was done since the file was last changed.

    This notices a list that was edited by hand. Returns whether any was voided.
    """
    has_voided = False
    for extension in disabled:
        with suppress(OSError, StorageError):  # the next start tries again
            if voided_times(paths.sessions).get(extension, 0) < paths.settings.stat().st_mtime:
                void(paths.sessions, extension)
                has_voided = True
    return has_voided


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
