"""Finds the files that a command must not read, and writes the stand-ins that keep npm and git working."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from lull import save_file, short_id

from .repository import git

# Beside those that the permission policy names.
IN_HOME = (".bash_history", ".zsh_history", ".claude.json", ".config/chromium", ".config/google-chrome", ".mozilla")
IN_LULLS_FOLDERS = ("auth.json", "extension-data/mcp", "live")  # keys, tokens, and the sockets of sessions
# What lies in these is other people's code, whose certificates and test keys programs need.
_DEPENDENCIES = ("node_modules", "site-packages", "target", "vendor", "__pycache__", ".git")
_MOST_FILES = 20_000
_NPM_LOGIN = re.compile(rb"^[^=\n]*(_auth|_authToken|_password|\bkey)\s*=.*$", re.MULTILINE | re.IGNORECASE)
_GIT_WILDCARD = re.compile(rb"[\\*?\[ ]")

IsHidden = Callable[[Path], bool]


class ProjectSecrets:
    """The project's untracked secret files. Hiding a tracked one would break git, whose history shows it anyway."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._searched_for: object = None
        self._found: list[Path] = []

    def find(self, is_hidden: IsHidden, occasion: object) -> list[Path]:
        """Search the project again if the occasion or the files in its top folder have changed. It blocks."""
        key = (occasion, frozenset(os.listdir(self._root)))
        if key != self._searched_for:
            self._found = [path for path in islice(self._untracked(), _MOST_FILES) if is_hidden(path)]
            self._searched_for = key
        return self._found

    def _untracked(self) -> Iterator[Path]:
        exclusions = [f"--exclude={name}/" for name in _DEPENDENCIES]
        listing = git(self._root, ["ls-files", "-z", "--others", *exclusions])
        if listing is None:
            yield from self._all_files()
            return
        names = listing.split(b"\0")[:-1]
        for name in sorted(names, key=lambda name: name.count(b"/")):
            yield self._root / os.fsdecode(name)

    def _all_files(self) -> Iterator[Path]:
        for parent, folders, files in os.walk(self._root):
            folders[:] = [name for name in folders if name not in _DEPENDENCIES]
            for name in files:
                yield Path(parent, name)


class StandIns:
    """Files that commands are shown in place of others, in a folder that they cannot write to."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._written: dict[bytes, Path] = {}

    def without_logins(self, npmrc: Path) -> Path:
        """A copy of npm's settings that keeps the registries and drops the tokens."""
        return self._holding(_NPM_LOGIN.sub(b"", npmrc.read_bytes()))

    def also_excluding(self, exclude_file: Path, root: Path, hidden: Sequence[Path]) -> Path:
        """A copy of git's `info/exclude` that ignores the hidden files, over which `git add -A` would fail."""
        lines = [exclude_file.read_bytes()]
        for path in hidden:
            lines.append(b"/" + _GIT_WILDCARD.sub(rb"\\\g<0>", os.fsencode(path.relative_to(root))))
        return self._holding(b"\n".join(lines))

    def _holding(self, data: bytes) -> Path:
        if data not in self._written or not self._written[data].exists():
            self._folder.mkdir(exist_ok=True)
            path = self._folder / short_id(16)
            save_file(path, data)
            self._written[data] = path
        return self._written[data]
