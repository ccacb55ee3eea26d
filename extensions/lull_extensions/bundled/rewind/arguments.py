"""Parses what is typed after /undo, /redo and /diff."""

import os
import shlex
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from lull import LullError, resolve_path


@dataclass
class Arguments:
    """The plain words, the flags, and the values of `--keep`."""

    words: list[str] = field(default_factory=list)
    flags: set[str] = field(default_factory=set)
    kept: list[str] = field(default_factory=list)


def parse(args: str, usage: str, flags: Collection[str]) -> Arguments:
    """Split the text as a shell would. After `--`, everything is a plain word."""
    try:
        given = iter(shlex.split(args))
    except ValueError:
        raise LullError(f'"{args}" has an open quote; put a name with spaces or quotes in double quotes') from None
    arguments = Arguments()
    for word in given:
        flag = "--yes" if word == "-y" else word
        if word == "--":
            arguments.words.extend(given)
        elif not word.startswith("-"):
            arguments.words.append(word)
        elif flag not in flags:
            raise LullError(f'"{word}" is not understood; use {usage}')
        elif flag == "--keep":
            arguments.kept.append(next(given, ""))
        else:
            arguments.flags.add(flag)
    if "" in arguments.words + arguments.kept:
        raise LullError(f"a path is missing; use {usage}")
    return arguments


def meanings(word: str, cwd: Path, root: Path) -> list[Path]:
    """The paths that a word may mean, the likeliest first. Lists show paths from the root, and links by their name."""
    bare = os.path.expanduser(word.removeprefix("@"))
    real_cwd = os.path.realpath(cwd)
    spellings = [os.path.join(real_cwd, word), os.path.join(real_cwd, bare), os.path.join(root, bare)]
    paths = [Path(os.path.normpath(spelling)) for spelling in spellings]
    try:
        return [*paths, resolve_path(cwd, word)]
    except LullError as error:
        raise LullError(str(error)) from None
