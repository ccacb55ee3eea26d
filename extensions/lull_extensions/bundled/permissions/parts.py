"""What a shell command is made of, once it is parsed: parts, their words and their redirections."""

import glob
import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

_MAX_EXPANSIONS = 5000  # of one word
_NO_FILES = ("/dev/null", "/dev/stdout", "/dev/stderr")


def escape(text: str) -> str:
    """Write text as a pattern that matches only itself."""
    return re.sub(r"[\\*?[\]{},~]", r"\\\g<0>", text)


def unescape(pattern: str) -> str:
    """Take out the backslashes that protect a character."""
    return re.sub(r"\\(.)", r"\1", pattern, flags=re.DOTALL)


def _as_file_name(text: str) -> str:
    """The name that the shell gets. Text that the locale cannot spell, as Latin-1 cannot "✓", reaches it in UTF-8."""
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        return os.fsdecode(text.encode("utf-8", "replace"))
    return text


@dataclass(frozen=True)
class Word:
    """One word of a command."""

    text: str  # without its quotes; a variable or a substitution stands as it was written
    # What it may be once variables are filled in, as shell patterns. None if only running it would tell.
    patterns: tuple[str, ...] | None
    is_quoted: bool = False
    is_literal: bool = True  # it has no variable and no substitution

    @classmethod
    def plain(cls, text: str) -> "Word":
        """A word that stands for just this text."""
        return cls(text, (escape(text),))

    @property
    def values(self) -> list[str]:
        """The texts that it may stand for, with braces expanded and wildcards left alone."""
        if self.patterns is None:
            return [self.text]
        return [unescape(pattern) for pattern in self._without_braces()]

    def paths(self, folders: Sequence[Path]) -> list[Path]:
        """The paths that it may name, from any of the folders. Wildcards are looked up on the disk."""
        return list(islice(self._paths(folders), _MAX_EXPANSIONS))

    def _paths(self, folders: Sequence[Path]) -> Iterator[Path]:
        for pattern in map(_as_file_name, self._without_braces()):
            if pattern.startswith("~"):
                home, slash, rest = pattern.partition("/")
                pattern = escape(os.path.expanduser(home)) + slash + rest
            as_glob = re.sub(r"\\(.)", lambda match: glob.escape(match[1]), pattern.replace("[^", "[!"))
            has_wildcard = re.search(r"[*?[]", re.sub(r"\\.", "", pattern))
            for folder in folders:
                matches = glob.iglob(as_glob, root_dir=folder) if has_wildcard else iter(())
                yield folder / next(matches, unescape(pattern))  # the shell leaves a pattern that matches nothing
                yield from (folder / match for match in matches)

    def _without_braces(self) -> Iterator[str]:
        for pattern in self.patterns or ():
            if "{" not in re.sub(r"\\.", "", pattern):
                yield pattern
                continue
            import bracex

            try:
                yield from bracex.expand(pattern, keep_escapes=True, limit=_MAX_EXPANSIONS)
            except bracex.ExpansionLimitException:
                yield re.sub(r"(?<!\\)\{.*\}", "*", pattern)


@dataclass(frozen=True)
class Redirection:
    """A file that the shell opens for a part."""

    operator: str
    target: Word

    @property
    def writes(self) -> bool:
        """Whether the file is written."""
        return ">" in self.operator

    @property
    def overwrites(self) -> bool:
        """Whether what the file held is lost."""
        return self.writes and ">>" not in self.operator

    @property
    def is_file(self) -> bool:
        """False for `2>&1` and `>/dev/null`."""
        if self.operator.endswith("&") and (self.target.text.isdigit() or self.target.text == "-"):
            return False
        return self.target.text not in _NO_FILES


@dataclass(frozen=True)
class Part:
    """One program with its arguments. It has no words if it only sets variables or opens files."""

    words: tuple[Word, ...]
    folders: tuple[Path, ...]  # each folder that it may run in, since a `cd` may fail or be skipped
    knows_folder: bool = True  # False after a `cd` to a place that only running it would tell
    assignments: tuple[Word, ...] = ()  # NAME=value, before the program
    redirects: tuple[Redirection, ...] = ()  # only those of files
    input_text: str | None = None  # a here-document
    gets_more_arguments: bool = False  # from xargs or find

    @property
    def program(self) -> str:
        """The program's name, without its folder and in lower case."""
        if not self.words:
            return ""
        return program_name(next(iter(self.words[0].values), ""))

    @property
    def arguments(self) -> tuple[Word, ...]:
        """The words after the program."""
        return self.words[1:]

    @property
    def texts(self) -> list[str]:
        """Each text that an argument may stand for."""
        return [value for word in self.arguments for value in word.values]

    def has_option(self, letters: str = "", *long_names: str) -> bool:
        """Whether it is given one of the short options, alone or in a group, or a long one, shortened or not."""
        for text in self.texts:
            if text.startswith("--"):
                name = text.partition("=")[0]
                if len(name) > 2 and any(long_name.startswith(name) for long_name in long_names):
                    return True
            elif text.startswith("-") and not set(letters).isdisjoint(text[1:]):
                return True
        return False

    def operands(self, options_with_value: Collection[str] = ()) -> list[Word]:
        """The arguments that are neither options nor the values of those options."""
        operands: list[Word] = []
        remaining = iter(self.arguments)
        for word in remaining:
            if word.text == "--":
                operands.extend(remaining)
            elif word.text in options_with_value:
                next(remaining, None)
            elif not word.text.startswith("-") or word.text == "-":
                operands.append(word)
        return operands


def program_name(word: str) -> str:
    """The name of a program without its folder, in lower case."""
    return word.rpartition("/")[2].casefold()
