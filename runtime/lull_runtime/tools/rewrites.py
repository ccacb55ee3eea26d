"""Tells the model when a formatter rewrites a file that it has just changed. That is not the user's change."""

import os
from contextlib import suppress
from pathlib import Path

from lull_runtime import limits
from lull_runtime.errors import LullError
from lull_runtime.immutable import immutable
from lull_runtime.system.encodings import Encoding, detect
from lull_runtime.system.files import read_regular
from lull_runtime.tools.diff import unified
from lull_runtime.tools.paths import resolve_path, shown
from lull_runtime.tools.seen import Seen
from lull_runtime.tools.types import Workspace

_MAX_BYTES = 4 * limits.MB


@immutable
class WrittenFile:
    """A file as a tool left it, and as the model knows it."""

    path: Path
    data: bytes


def files_as_written(paths: list[str], workspace: Workspace) -> list[WrittenFile]:
    """Return those of the files that are just as the model knows them."""
    files = []
    for spelled in paths:
        with suppress(LullError, OSError):
            path = resolve_path(workspace.cwd, spelled)
            seen = workspace.seen.get(path)
            if seen and seen.stamp.size <= _MAX_BYTES:
                data = read_regular(path)
                if seen.matches(os.stat(path), data):
                    files.append(WrittenFile(path, data))
    return files


def accept_rewrites(files: list[WrittenFile], workspace: Workspace) -> list[str]:
    """Count what the files hold now as seen, and return a note for each that has changed."""
    notes = []
    for file in files:
        with suppress(OSError):
            data = read_regular(file.path)
            if data == file.data:
                continue
            name = shown(file.path, workspace.cwd)
            encoding = detect(data) or Encoding()
            diff = unified(name, encoding.read(file.data), encoding.read(data))
            workspace.seen[file.path] = Seen.of(os.stat(file.path), data, workspace.seen[file.path].masked)
            notes.append(f"{name} was then reformatted (+{diff.added} -{diff.removed}); its lines may differ.")
    return notes
