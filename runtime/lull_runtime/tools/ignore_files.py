"""Walks a folder as ripgrep does, leaving out what `.gitignore` and its like exclude."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from lull_runtime.errors import ProgramNotFoundError
from lull_runtime.immutable import immutable
from lull_runtime.system.decoding import decode_file
from lull_runtime.system.paths import project_root
from lull_runtime.system.programs import run_program

_GITS_OWN = (".gitignore", ".git/info/exclude")  # these stop at the edge of a repository
_NAMES = (".rgignore", ".ignore", *_GITS_OWN)  # the strongest first


class _Rule:
    """One line of an ignore file."""

    def __init__(self, line: str) -> None:
        self._pattern = GitIgnoreSpecPattern(line.removesuffix("/"))
        self._folders_only = line.endswith("/")
        self._covers_contents = line.removesuffix("/").endswith("/**")
        self.ignores = self._pattern.include  # False after "!", and None for a comment or a blank line

    def matches(self, path: str, is_folder: bool) -> bool:
        if self._folders_only and not is_folder:
            return False
        found = self._pattern.match_file(path)
        if found is None:
            return False
        # pathspec also matches all that lies under a matching folder. A walk must judge each entry by its own name.
        return self._covers_contents or not found.match[0].endswith("/")


@immutable
class _IgnoreFile:
    """The rules of one `.gitignore` or its like, and the folder that they apply in."""

    name: str
    folder: str  # ends with "/"
    rules: list[_Rule]  # the last line first


def walk(on_error: Callable[[], object]) -> Iterator[str]:
    """Yield the files under the working directory that are not ignored, sorted, as relative paths."""
    cwd = Path.cwd()
    root = _with_slash(cwd)
    in_repository = os.path.exists(project_root(cwd) / ".git")
    everywhere = _IgnoreFile("global", root, _rules(_global_ignore_file()))

    def enter(folder: str, outer: list[_IgnoreFile]) -> list[_IgnoreFile]:
        if in_repository and os.path.exists(folder + ".git"):
            outer = [file for file in outer if file.name not in _GITS_OWN]
        own = [_IgnoreFile(name, folder, _rules(folder + name)) for name in _NAMES]
        files = [file for file in own if file.rules] + outer
        return sorted(files, key=lambda file: _NAMES.index(file.name))

    def files_in(folder: str, outer: list[_IgnoreFile]) -> Iterator[str]:
        ignore_files = enter(folder, outer)
        in_force = [*ignore_files, everywhere]
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: os.fsencode(entry.name))
        except OSError:
            on_error()
            return
        for entry in entries:
            is_folder = entry.is_dir(follow_symlinks=False)
            if entry.name == ".git" or _is_ignored(entry.path, is_folder, in_force):
                continue
            if is_folder:
                yield from files_in(entry.path + "/", ignore_files)
            elif entry.is_file(follow_symlinks=False):
                yield entry.path.removeprefix(root)

    above: list[_IgnoreFile] = []
    for parent in reversed(cwd.parents):
        above = enter(_with_slash(parent), above)
    return files_in(root, above)


def _with_slash(folder: Path) -> str:
    return str(folder).rstrip("/") + "/"


def _is_ignored(path: str, is_folder: bool, in_force: list[_IgnoreFile]) -> bool:
    for file in in_force:
        relative = path.removeprefix(file.folder)
        for rule in file.rules:
            if rule.matches(relative, is_folder):
                return bool(rule.ignores)
    return False


def _rules(path: str) -> list[_Rule]:
    if not os.path.isfile(path):
        return []
    try:
        lines = decode_file(Path(path)).text.split("\n")
    except OSError:
        return []
    rules = []
    for line in reversed(lines):
        if not line.endswith("\\ "):
            line = line.rstrip()
        with suppress(ValueError, re.error):  # git skips a malformed line too
            rules.append(_Rule(line))
    return [rule for rule in rules if rule.ignores is not None]


def _global_ignore_file() -> str:
    with suppress(OSError, ProgramNotFoundError):
        # This process is under the kill watcher already, and git stays in its POSIX session.
        asked = run_program(["git", "config", "--global", "--path", "core.excludesFile"], mode="terminal")
        if asked.stdout.strip():
            return os.fsdecode(asked.stdout.strip())
    config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return os.path.join(config, "git", "ignore")
