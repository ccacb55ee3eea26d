"""Remembers which hooks the user has allowed or refused, and which notes they have been shown."""

import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from lull import LullError, check_config, file_lock, read_json, save_file

from .hook_config import Hook

FORMAT_VERSION = 1


@dataclass
class _DecisionsFile:
    """The whole of `decisions.json`."""

    version: int = FORMAT_VERSION
    hooks: dict[str, bool] = field(default_factory=dict)  # whether each may run, by fingerprint
    told: list[str] = field(default_factory=list)  # a digest of each note


class Decisions:
    """The file `decisions.json`. If it is damaged, nothing counts as decided, so the user is asked again."""

    def __init__(self, data_folder: Path) -> None:
        # Not through `pi.data_dir`, since `lull doctor` reads it too, and has no session.
        self._path = data_folder / "extension-data" / "claude" / "decisions.json"
        self._stored = self._read()
        self._fingerprints: dict[Hook, str] = {}  # as each hook was when it was first looked at

    def may_run(self, hook: Hook) -> bool | None:
        """What the user said of the hook as it is now; `None` if they have not seen it."""
        if hook.place.owner in ("lull", "plugin"):  # they wrote it for Lull, or installed it
            return True
        return self._stored.hooks.get(self._fingerprint(hook))

    def decide(self, hooks: Iterable[Hook], may_run: bool) -> None:
        """Keep an answer. If saving it raises `OSError`, it still holds for this run."""
        self._update({self._fingerprint(hook): may_run for hook in hooks}, [])

    def not_yet_shown(self, notes: Iterable[str]) -> list[str]:
        """The notes that the user has not been shown."""
        return [note for note in notes if _digest(note) not in self._stored.told]

    def mark_shown(self, notes: Iterable[str]) -> None:
        """Keep the notes from being shown again. Raises `OSError`."""
        self._update({}, [_digest(note) for note in notes])

    def _fingerprint(self, hook: Hook) -> str:
        if hook not in self._fingerprints:
            self._fingerprints[hook] = hook.fingerprint()
        return self._fingerprints[hook]

    def _update(self, hooks: dict[str, bool], told: list[str]) -> None:
        self._stored.hooks.update(hooks)
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with file_lock(self._path.with_suffix(".lock")):
            latest = self._read()  # another Lull may have written since
            latest.hooks.update(hooks)
            latest.told += told
            save_file(self._path, json.dumps(asdict(latest), indent=1).encode())
        self._stored.told += told

    def _read(self) -> _DecisionsFile:
        try:
            table = read_json(self._path) if os.path.exists(self._path) else {}
        except LullError:
            return _DecisionsFile()
        stored = check_config(_DecisionsFile, table).value if isinstance(table, dict) else None
        return stored or _DecisionsFile()


def _digest(note: str) -> str:
    return hashlib.sha256(note.encode("utf-8", "replace")).hexdigest()[:16]
