"""Lists a project's files and folders for completion."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

_LISTERS = (
    "rg --no-config --files --null --hidden --glob=!.git --no-messages --no-require-git",
    "git -c core.fsmonitor=false ls-files -z --cached --others --exclude-standard",  # a monitor is the project's code
)
_SKIPPED = {".git", ".venv", "node_modules", "__pycache__"}
_MOST_FILES = 500_000
_SECONDS = 3.0


def list_files(cwd: Path) -> list[str]:
    """What is not ignored, the least deep first. Folders end in a slash. It can take a while: use a thread."""
    folders: set[str] = set()
    by_depth: dict[int, list[str]] = {}
    for path in islice(_paths(cwd), _MOST_FILES):
        by_depth.setdefault(depth := path.count("/"), []).append(path)
        while (path := path.rpartition("/")[0]) and path not in folders:
            folders.add(path)
            by_depth.setdefault(depth := depth - 1, []).append(f"{path}/")
    return [path for depth in sorted(by_depth) for path in sorted(by_depth[depth], key=_hidden_last)]


def _hidden_last(path: str) -> str:
    return f"\U0010ffff{path}" if path[0] == "." else path


def _paths(cwd: Path) -> Iterator[str]:
    for lister in _LISTERS:
        with suppress(OSError):
            try:
                output = subprocess.run(
                    lister.split(), cwd=cwd, input=b"", capture_output=True, timeout=_SECONDS
                ).stdout
            except subprocess.TimeoutExpired as slow:
                output = slow.stdout or b""
            if output:
                yield from os.fsdecode(output).split("\0")[:-1]
                return
    deadline = time.monotonic() + _SECONDS
    for folder, children, names in os.walk(cwd):
        children[:] = [child for child in children if child not in _SKIPPED and time.monotonic() < deadline]
        prefix = os.path.relpath(folder, cwd) + "/"
        yield from (prefix.removeprefix("./") + name for name in names)
