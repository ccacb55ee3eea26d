"""Tells the words of a command that name files from those that are only text, such as a pattern or a message."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from .parts import Part, Word
from .shell import git_subcommand

_MAX_PATH_LENGTH = 1024
_GREPS = ("grep", "egrep", "fgrep", "rg", "ag")
_PATTERN_COMES_FIRST = (*_GREPS, "sed", "awk", "gawk", "jq")
_SEARCH_OPTIONS_WITH_TEXT = (
    *("-e", "--regexp", "--expression", "-A", "-B", "-C", "-m", "--max-count"),
    *("--exclude", "--exclude-dir", "--include", "--glob", "--type"),
)
# Options whose value is text in whichever program has them, and then those of single programs.
_OPTIONS_WITH_TEXT = ("--message", "--grep", "--exclude", "--exclude-dir", "--ignore", "--title", "--body", "--format")
_OWN_OPTIONS_WITH_TEXT = {
    **dict.fromkeys(("grep", "egrep", "fgrep", "ag"), _SEARCH_OPTIONS_WITH_TEXT),
    "rg": (*_SEARCH_OPTIONS_WITH_TEXT, "-g", "-t", "-T"),
    "sed": ("-e", "--expression"),
    "find": ("-name", "-iname", "-path", "-ipath", "-regex", "-wholename"),
    "commit": ("-m", "-am"),
    "tag": ("-m",),
    "stash": ("-m",),
    "log": ("-S", "-G"),
    "tree": ("-I", "-P"),
    "pytest": ("-k", "-m"),
}


def named_files(part: Part) -> list[Path]:
    """The paths that a part may open. Quoted text counts only if there is such a file."""
    paths = [path for redirect in part.redirects for path in redirect.target.paths(part.folders)]
    words = [*part.assignments, *part.words[:1]]
    if part.program == "git":
        words += [word for word in part.arguments if word.text.startswith(("--git-dir", "--work-tree"))]
        part = git_subcommand(part)
    for word in [*words, *_arguments_but_text(part)]:
        for reading in _readings(word):
            found = reading.paths(part.folders)
            paths += [path for path in found if not word.is_quoted or os.path.lexists(path)]
    return paths


def searched_folders(part: Part) -> list[Path]:
    """The folders whose files a recursive search would show."""
    if part.program == "git":
        part = git_subcommand(part)
        is_recursive = part.program == "grep"
    elif part.program in ("rg", "ag"):
        is_recursive = "--files" not in part.texts
    else:
        is_recursive = part.program in (*_GREPS, "diff") and part.has_option("rR", "--recursive")
    if not is_recursive:
        return []
    places = [word for word in _arguments_but_text(part) if not word.text.startswith("-")]
    paths = list(part.folders)
    if places:
        paths = [path for word in places for path in word.paths(part.folders)]
    return [Path(os.path.realpath(path)) for path in paths if os.path.isdir(path)]


def _arguments_but_text(part: Part) -> Iterator[Word]:
    with_text = (*_OPTIONS_WITH_TEXT, *_OWN_OPTIONS_WITH_TEXT.get(part.program, ()))
    awaits_pattern = part.program in _PATTERN_COMES_FIRST and not any(
        re.match(r"-[ef]|--(?:regexp|expression|file|files)(?:=|$)", text) for text in part.texts
    )
    remaining = iter(part.arguments)
    for word in remaining:
        if word.text in with_text:
            next(remaining, None)
        elif word.text.partition("=")[0] in with_text:
            continue
        elif awaits_pattern and not word.text.startswith("-"):
            awaits_pattern = False
        elif not (word.is_quoted and part.program in ("echo", "printf")):
            yield word


def _readings(word: Word) -> Iterator[Word]:
    """The word, and the path in `--file=PATH`, `HEAD:PATH` or `@PATH`."""
    if not word.text or len(word.text) >= _MAX_PATH_LENGTH or "\n" in word.text:
        return
    # Of "$dir/.env", the name is known.
    patterns = word.patterns or (re.sub(r"[\\*?[{]", "", word.text),)
    if not word.text.startswith("-"):
        yield replace(word, patterns=patterns)
    ends = [re.split(r"[=:@]", pattern)[-1] for pattern in patterns]
    inner = tuple(end for end in ends if end and end not in patterns)
    if inner:
        yield replace(word, patterns=inner)
