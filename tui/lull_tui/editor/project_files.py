"""Lists a project's files and folders, for completing @names."""

import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from lull_runtime.errors import ProgramNotFoundError
from lull_runtime.system.programs import run_program

_LIST_COMMANDS = (
    "rg --no-config --files --null --hidden --glob=!.git --no-messages --no-require-git",
    "git -c core.fsmonitor=false ls-files -z --cached --others --exclude-standard",  # a monitor is the project's code
)
_SKIPPED_FOLDERS = {".git", ".venv", "node_modules", "__pycache__"}
_MOST_FILES = 500_000
_MOST_SECONDS = 3.0


def list_files(cwd: Path) -> list[str]:
    """Return what is not ignored, the least deep first. Folders end in a slash. It can take a while: use a thread."""
    folders: set[str] = set()
    by_depth: defaultdict[int, list[str]] = defaultdict(list)
    for path in islice(_file_paths(cwd), _MOST_FILES):
        by_depth[path.count("/")].append(path)
        folder = path.rpartition("/")[0]
        while folder and folder not in folders:
            folders.add(folder)
            by_depth[folder.count("/")].append(f"{folder}/")
            folder = folder.rpartition("/")[0]
    listed: list[str] = []
    for depth in sorted(by_depth):
        listed += sorted(by_depth[depth], key=_hidden_last)
    return listed


def _hidden_last(path: str) -> str:
    return f"\U0010ffff{path}" if path.startswith(".") else path


def _file_paths(cwd: Path) -> Iterable[str]:
    """Ask the first program that knows any files. One that runs out of time still gives what it had found."""
    for command in _LIST_COMMANDS:
        try:
            output = run_program(command.split(), cwd=cwd, timeout=_MOST_SECONDS).stdout
        except (ProgramNotFoundError, OSError):
            continue
        if output:
            return os.fsdecode(output).split("\0")[:-1]
    return _walk(cwd)


def _walk(cwd: Path) -> Iterator[str]:
    deadline = time.monotonic() + _MOST_SECONDS
    for folder, subfolders, names in os.walk(cwd):
        subfolders[:] = [name for name in subfolders if name not in _SKIPPED_FOLDERS]
        if time.monotonic() >= deadline:
            subfolders.clear()
        prefix = f"{os.path.relpath(folder, cwd)}/".removeprefix("./")
        for name in names:
            yield prefix + name
