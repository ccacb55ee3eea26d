"""Finds the words of a command that name the files which it changes. What a script or a build does is not seen."""

import os
import re
from dataclasses import replace
from itertools import dropwhile, pairwise, takewhile
from pathlib import Path

from .parts import Part, Word
from .places import NOT_WALKED, walk
from .shell import commands_of_find, git_subcommand

_DELETERS = ("rm", "unlink", "shred", "rimraf", "trash")
_CHANGE_ALL_OPERANDS = ("tee", "sponge", "touch", "rmdir", "chmod", "chown", "chgrp")
_COPIERS = ("cp", "mv", "install", "ln", "rsync")
# The option with which each rewrites its files. Only letters that take no value can come before it in a group.
_IN_PLACE_OPTIONS = {
    **dict.fromkeys(("sed", "gsed"), r"-[nErsuz]*[iI].*|--in-place(?:=.*)?"),
    **dict.fromkeys(("perl", "ruby"), r"-[\dalnpsw]*i.*"),
    **dict.fromkeys(("awk", "gawk"), r"(?:-i|--include=)?inplace"),
    "yq": r"-[yYP]*i[yYP]*|--in-?place",
}
_EDITORS = ("ed", "ex", "dos2unix", "unix2dos")
# The short and the long option that name the file to write.
_OUTPUT_OPTIONS = {
    **dict.fromkeys(("sort", "shuf", "iconv", "curl"), ("o", "--output")),
    "wget": ("O", "--output-document"),
}
_OPTIONS_WITH_VALUE = {
    **dict.fromkeys(("cp", "mv", "ln"), ("-S", "--suffix")),
    **dict.fromkeys(("sed", "gsed"), ("-e", "--expression", "-f", "--file")),
    **dict.fromkeys(("perl", "ruby"), ("-e", "-E", "-I")),
    **dict.fromkeys(("awk", "gawk"), ("-f", "-i", "-v", "-F")),
    "install": ("-m", "-o", "-g", "-S"),
    "rsync": ("-e", "--exclude", "--include", "--exclude-from", "--files-from", "--filter"),
    "truncate": ("-s", "--size", "-r", "--reference"),
    "touch": ("-d", "--date", "-t", "-r", "--reference"),
    "uniq": ("-f", "-s", "-w"),
    "patch": ("-i", "--input", "-p", "-d", "--directory", "-r", "-F"),
}


def changed_paths(part: Part) -> list[Path]:
    """The paths that the part makes, changes, moves or deletes, with what the moved and deleted folders hold."""
    words = [redirect.target for redirect in part.redirects if redirect.writes]
    words += overwritten_by(part)
    if part.program == "git":
        return _paths(words, part) + _changed_by_git(git_subcommand(part))
    if part.program in _CHANGE_ALL_OPERANDS:
        words += _operands(part)
    elif part.program == "find" and deletes(part):
        words += starts_of_find(part)
    paths = _paths(words, part)
    if part.program == "mkdir":
        paths += [path for path in _paths(_operands(part), part) if not os.path.isdir(path)]
    for path in _paths(_taken_away_by(part), part):
        paths.append(path)
        if not os.path.islink(path) and path.name not in NOT_WALKED:
            paths += walk(path)
    return paths


def deletes(part: Part) -> bool:
    """Whether the part is a command for deleting files."""
    if part.program == "find":
        return "-delete" in part.texts or any(command.program in _DELETERS for command in commands_of_find(part))
    return part.program in _DELETERS


def starts_of_find(part: Part) -> list[Word]:
    """The places in which a `find` looks."""
    starts = takewhile(lambda word: not word.text.startswith(("-", "(", "!")), part.arguments)
    return list(starts) or [Word.plain(".")]


def emptied_by(part: Part) -> list[Word]:
    """The words that name what the part deletes, or deletes from as it copies."""
    if part.program in _DELETERS:
        return part.operands()
    if part.program == "rsync" and any(text.startswith("--delete") for text in part.texts):
        return _operands(part)[-1:]
    return []


def overwritten_by(part: Part) -> list[Word]:
    """The words that name the files whose content the part replaces, if they exist."""
    words = [redirect.target for redirect in part.redirects if redirect.overwrites]
    if part.program in ("tee", "sponge", "truncate"):
        if not part.has_option("a", "--append"):
            words += _operands(part)
    elif part.program == "uniq":
        words += _operands(part)[1:2]
    elif part.program == "dd":
        words += [Word.plain(text.removeprefix("of=")) for text in part.texts if text.startswith("of=")]
    elif part.program in _OUTPUT_OPTIONS:
        words += _option_values(part, *_OUTPUT_OPTIONS[part.program])
    elif part.program in _COPIERS:
        words += _overwritten_by_copy(part)
    else:
        paths = _paths(_edited_in_place(part), part)
        words += [Word.plain(str(path)) for path in paths if os.path.isfile(path)]
    return words


def _taken_away_by(part: Part) -> list[Word]:
    if part.program == "mv":
        sources, _ = _sources_and_destinations(part)
        return sources
    return emptied_by(part)


def _changed_by_git(git: Part) -> list[Path]:
    if git.program in ("rm", "mv") and not git.has_option("n", "--dry-run", "--cached"):
        return changed_paths(replace(git, redirects=()))  # they read like the programs of those names
    if git.program == "restore" and (not git.has_option("S", "--staged") or git.has_option("W", "--worktree")):
        return _paths(git.operands(("-s", "--source")), git)
    if git.program == "checkout" and "--" in git.texts:  # without it, a word may be a branch
        return _paths(list(dropwhile(lambda word: word.text != "--", git.arguments))[1:], git)
    return []


def _paths(words: list[Word], part: Part) -> list[Path]:
    return [path for word in words for path in word.paths(part.folders)]


def _operands(part: Part) -> list[Word]:
    return part.operands(_OPTIONS_WITH_VALUE.get(part.program, ()))


def _option_values(part: Part, letter: str, long_name: str) -> list[Word]:
    """The values in `-o FILE`, `-uo FILE`, `-oFILE`, `--output FILE` and `--output=FILE`."""
    option = re.compile(rf"-[a-zA-Z]*?{letter}|{long_name}(?:=|$)")
    values = [value for word, value in pairwise(part.arguments) if _is_all_of(option, word.text)]
    for text in part.texts:
        match = option.match(text)
        if match and match.end() < len(text):
            values.append(Word.plain(text[match.end() :]))
    return values


def _is_all_of(option: re.Pattern[str], text: str) -> bool:
    match = option.match(text)
    return match is not None and match.end() == len(text)


def _edited_in_place(part: Part) -> list[Word]:
    """The words that may name a file for an editor to rewrite. Some may be its script instead."""
    if part.program in _EDITORS and not part.has_option("ni", "--newfile", "--info"):
        return _operands(part)
    if part.program == "sd" and not part.has_option("p", "--preview"):
        return _operands(part)[2:]
    if part.program == "patch" and not part.has_option("o", "--output", "--dry-run"):
        return _operands(part)[:1]
    in_place = _IN_PLACE_OPTIONS.get(part.program)
    if in_place is None or not any(re.fullmatch(in_place, text) for text in part.texts):
        return []
    script_comes_first = not any(re.match(r"-[efE]|--expression|--file", text) for text in part.texts)
    return _operands(part)[1:] if script_comes_first else _operands(part)


def _sources_and_destinations(part: Part) -> tuple[list[Word], list[Word]]:
    operands = _operands(part)
    if part.program != "rsync":  # whose -t keeps the times
        folders = _option_values(part, "t", "--target-directory")
        if folders:
            return [word for word in operands if word not in folders], folders
    if len(operands) < 2:
        return [], []
    return operands[:-1], operands[-1:]


def _overwritten_by_copy(part: Part) -> list[Word]:
    sources, destinations = _sources_and_destinations(part)
    folders = [path for path in _paths(destinations, part) if os.path.isdir(path)]
    if not folders:
        return destinations
    names = [path.name for path in _paths(sources, part)]
    return [Word.plain(str(folder / name)) for folder in folders for name in names if name]
