"""A program that lists and searches files as ripgrep does, for machines that lack it."""

import codecs
import io
import json
import os
import re
import subprocess
import sys
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from lull_runtime.messages import Json
from lull_runtime.system.paths import project_root

_IGNORE_FILES = (".rgignore", ".ignore", ".gitignore", ".git/info/exclude")  # the strongest first
_GIT = 2  # from this index on they are git's, and stop at the edge of a repository
_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": r" \t",
    "digit": "0-9",
    "lower": "a-z",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t\n\r\f\v",
    "upper": "A-Z",
    "word": "0-9A-Za-z_",
    "xdigit": "0-9A-Fa-f",
}

# The folder of an ignore file, and its rules, last first: the pattern, whether it ignores, whether only folders.
_Rules = tuple[str, list[tuple[re.Pattern[str], bool, bool]]]


def main() -> None:
    job = json.loads(sys.argv[-1])
    try:
        scan = _Scan(job)
    except (re.error, RecursionError, OverflowError) as error:
        print(f"the pattern is not a valid regular expression: {error}; escape it, or set literal to true")
        sys.exit(2)
    scan.run()
    sys.exit(2 if scan.troubled else 0)


class _Scan:
    def __init__(self, job: Json) -> None:
        self.troubled = False
        self._job = job
        self._pattern = _compile(job) if "pattern" in job else None
        self._root = os.getcwd().rstrip("/") + "/"
        self._in_repository = os.path.exists(project_root(Path.cwd()) / ".git")

    def run(self) -> None:
        target = self._job["target"]
        for path in self._files() if target == "." else [target]:
            try:
                if self._pattern:
                    self._search(path, self._pattern)
                else:
                    sys.stdout.buffer.write(os.fsencode(path) + b"\0")
            except OSError:
                self.troubled = True

    def _files(self) -> Iterator[str]:
        levels: list[list[_Rules]] = [[] for _ in _IGNORE_FILES]
        for parent in reversed(Path.cwd().parents):
            levels = self._enter(str(parent).rstrip("/") + "/", levels)
        return self._walk(self._root, levels, (self._root, _rules(_global_ignore_file())))

    def _enter(self, folder: str, levels: list[list[_Rules]]) -> list[list[_Rules]]:
        if self._in_repository and os.path.exists(folder + ".git"):
            levels = [level if index < _GIT else [] for index, level in enumerate(levels)]
        own = [_rules(folder + name) for name in _IGNORE_FILES]
        return [[(folder, rules), *level] if rules else level for rules, level in zip(own, levels, strict=True)]

    def _walk(self, folder: str, levels: list[list[_Rules]], everywhere: _Rules) -> Iterator[str]:
        levels = self._enter(folder, levels)
        in_force = [*(rules for level in levels for rules in level), everywhere]
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: os.fsencode(entry.name))
        except OSError:
            self.troubled = True
            return
        for entry in entries:
            is_folder = entry.is_dir(follow_symlinks=False)
            if entry.name == ".git" or _ignored(entry.path, is_folder, in_force):
                continue
            if is_folder:
                yield from self._walk(entry.path + "/", levels, everywhere)
            elif entry.is_file(follow_symlinks=False):
                yield entry.path.removeprefix(self._root)

    def _search(self, path: str, pattern: re.Pattern[str]) -> None:
        context, after = self._job["context"], 0
        before: deque[tuple[int, str]] = deque(maxlen=context)
        with open(path, "rb") as file:
            start = file.read(64 * 1024)
            wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            if b"\0" in start and not wide:
                return
            file.seek(0)
            decoding = ("utf-16", "replace") if wide else ("utf-8-sig", "surrogateescape")
            for number, ended in enumerate(io.TextIOWrapper(file, *decoding, newline="\n"), 1):
                if "\0" in ended:
                    return
                line = ended.removesuffix("\n").removesuffix("\r")
                if pattern.search(line):
                    while before:
                        self._print(path, "-", *before.popleft())
                    self._print(path, ":", number, line)
                    after = context
                elif after:
                    self._print(path, "-", number, line)
                    after -= 1
                elif context:
                    before.append((number, line))

    def _print(self, path: str, sign: str, number: int, line: str) -> None:
        text = line[: self._job["line_bytes"]].encode(errors="surrogateescape")
        sys.stdout.buffer.write(b"%s\0%d%s%s\n" % (os.fsencode(path), number, sign.encode(), text))


def _compile(job: Json) -> re.Pattern[str]:
    pattern = job["pattern"]
    if job.get("literal"):
        pattern = re.escape(pattern)
    else:
        pattern = re.sub(r"\[:(\w+):\]", lambda found: _CLASSES.get(found[1], found[0]), pattern)
    with warnings.catch_warnings(action="ignore"):
        return re.compile(pattern, re.IGNORECASE if job.get("ignoreCase") else 0)


def _ignored(path: str, is_folder: bool, in_force: list[_Rules]) -> bool:
    for folder, rules in in_force:
        relative = path[len(folder) :]
        for pattern, ignores, folders_only in rules:
            if (is_folder or not folders_only) and pattern.search(relative):
                return ignores
    return False


def _rules(path: str) -> list[tuple[re.Pattern[str], bool, bool]]:
    rules = []
    with suppress(OSError):
        for line in Path(path).read_text("utf-8", "replace").split("\n") if os.path.isfile(path) else ():
            line = line if line.endswith("\\ ") else line.rstrip()
            with suppress(ValueError, re.error):  # git skips a malformed line too
                regex, ignores = GitIgnoreSpecPattern.pattern_to_regex(line.removesuffix("/"))
                if regex and ignores is not None:
                    # pathspec also matches all that lies under a match. A walk must judge each entry by its own name.
                    own = regex.replace("(?:(?P<ps_d>/)|$)", "$")
                    rules.append((re.compile(own, re.DOTALL), ignores, line.endswith("/")))
    return rules[::-1]


def _global_ignore_file() -> str:
    with suppress(OSError):
        asked = ["git", "config", "--global", "--path", "core.excludesFile"]
        if named := subprocess.run(asked, capture_output=True).stdout.strip():
            return os.fsdecode(named)
    return os.path.join(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git", "ignore")
