"""A program that lists and searches files as ripgrep does, for machines that lack it."""

import codecs
import io
import json
import os
import re
import sys
import warnings
from collections import deque
from collections.abc import Iterable, Iterator

from lull_runtime.messages import Json
from lull_runtime.tools.ignore_files import walk

_TROUBLE = 2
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


def main() -> None:
    """Do the job that the last argument holds as JSON, and exit with ripgrep's status."""
    job = json.loads(sys.argv[-1])
    try:
        scan = _Scan(job)
    except (re.error, RecursionError, OverflowError) as error:
        print(f"the pattern is not a valid regular expression: {error}; escape it, or set literal to true")
        sys.exit(_TROUBLE)
    scan.run()
    if scan.had_trouble:
        sys.exit(_TROUBLE)


class _Scan:
    """Prints the names of the files or, if the job has a pattern, their matching lines."""

    def __init__(self, job: Json) -> None:
        self.had_trouble = False
        self._job = job
        self._pattern = _compile(job) if "pattern" in job else None

    def run(self) -> None:
        for path in self._paths():
            try:
                if self._pattern:
                    self._search(path, self._pattern)
                else:
                    sys.stdout.buffer.write(os.fsencode(path) + b"\0")
            except OSError:
                self._note_trouble()

    def _paths(self) -> Iterable[str]:
        target = self._job["target"]
        if "files" in self._job:
            return list(self._job["files"])
        if self._job.get("no_ignore"):
            return _all_files(target)
        return walk(self._note_trouble) if target == "." else [target]

    def _note_trouble(self) -> None:
        self.had_trouble = True

    def _search(self, path: str, pattern: re.Pattern[str]) -> None:
        context = self._job["context"]
        before: deque[tuple[int, str]] = deque(maxlen=context)
        still_to_show = 0
        with open(path, "rb") as file:
            # The encodings are ripgrep's, so that both find the same.
            start = file.read(64 * 1024)
            file.seek(0)
            if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                lines = io.TextIOWrapper(file, "utf-16", "replace", newline="\n")
            elif b"\0" in start:
                return
            else:
                lines = io.TextIOWrapper(file, "utf-8-sig", "surrogateescape", newline="\n")
            for number, ended in enumerate(lines, 1):
                if "\0" in ended:
                    return
                line = ended.removesuffix("\n").removesuffix("\r")
                at = _match_start(pattern, line)
                if at is not None:
                    while before:
                        self._print(path, "-", *before.popleft())
                    column = len(line[:at].encode(errors="surrogateescape")) + 1
                    self._print(path, f":{column}:", number, line)
                    still_to_show = context
                elif still_to_show:
                    self._print(path, "-", number, line)
                    still_to_show -= 1
                elif context:
                    before.append((number, line))

    def _print(self, path: str, sign: str, number: int, line: str) -> None:
        text = line[: self._job["line_bytes"]].encode(errors="surrogateescape")
        sys.stdout.buffer.write(b"%s\0%d%s%s\n" % (os.fsencode(path), number, sign.encode(), text))


def _all_files(target: str) -> Iterator[str]:
    for folder, folders, names in os.walk(target):
        folders[:] = sorted(set(folders) - {".git"})
        for name in sorted(names):
            path = os.path.join(folder, name)
            if os.path.isfile(path) and not os.path.islink(path):
                yield path


def _match_start(pattern: re.Pattern[str], line: str) -> int | None:
    """Return where the pattern matches. For `^` and `$`, a carriage return alone ends a line too."""
    at = 0
    for piece in line.split("\r"):
        found = pattern.search(piece)
        if found:
            return at + found.start()
        at += len(piece) + 1
    return None


def _compile(job: Json) -> re.Pattern[str]:
    pattern = job["pattern"]
    if job.get("literal"):
        pattern = re.escape(pattern)
    else:
        pattern = re.sub(r"\[:(\w+):\]", lambda found: _CLASSES.get(found[1], found[0]), pattern)
    flags = re.IGNORECASE if job.get("ignoreCase") else re.NOFLAG
    with warnings.catch_warnings(action="ignore"):
        return re.compile(pattern, flags)
