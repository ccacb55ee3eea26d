"""Reads as much of a shell command as rules need. Where it is unsure, less is allowed and more is denied."""

import re
import shlex
from collections.abc import Iterator

# Quoted text in which the shell expands nothing, an escaped character, or a character with no meaning of its own.
_PLAIN = re.compile(r"""(?:'[^']*'|"(?:[^"\\$`]|\\[^\n])*"|\\[^\n]|[^'"\\;&|<>()`$#{}\x00-\x08\x0a-\x1f])*""")
_SEPARATOR = re.compile(r"[;&|()`\n]")
_ASSIGNMENT = re.compile(r"\w+=")
_REDIRECTION = re.compile(r"\s*\d*[<>]")
_MAX_WORDS = 50  # of one invocation
_MAX_PATH_LENGTH = 1024
_WRAPPERS = frozenset(
    {"sudo", "doas", "env", "command", "builtin", "exec", "eval", "time", "timeout", "nice", "nohup", "xargs", "find"}
    | {"sh", "bash", "zsh", "dash", "if", "then", "elif", "else", "while", "until", "do", "{", "!"}
)
# Everyday commands for which one answer should cover other arguments too. Any other is remembered word for word.
_EVERYDAY = re.compile(
    r"git (?:status|diff|log|show|add|commit)|(?:npm|pnpm|yarn|bun) (?:test|run \w[\w:-]*)"
    r"|(?:cargo|go) (?:build|check|clippy|fmt|test|vet)|(?:uv run |python3? -m )?(?:pytest|mypy|ruff)|ls"
)


def simple_words(command: str) -> list[str] | None:
    """The words of one plain command; None if it has a separator, a pipe, a redirection or a substitution."""
    command = command.strip(" \n")
    if not _PLAIN.fullmatch(command):
        return None
    return shlex.split(command)


def invocations(command: str) -> Iterator[list[str]]:
    """Everything in the command that may be a program with its arguments, inside quotes too."""
    for part in _SEPARATOR.split(command.replace("\\\n", "")):
        words = _without_quotes(re.sub(r"[<>]", " ", part)).split()
        if not words:
            continue
        first = words[0]
        if program_name(first) in _WRAPPERS or _ASSIGNMENT.match(first) or _REDIRECTION.match(part):
            # The program that really runs may be any of the later words.
            for start in range(len(words)):
                yield words[start : start + _MAX_WORDS]
        else:
            yield words[:_MAX_WORDS]


def program_name(word: str) -> str:
    """The name of a program without its folder, in lower case."""
    return word.rpartition("/")[2].casefold()


def possible_paths(command: str) -> set[str]:
    """The words of the command that may name a file."""
    words = simple_words(command) or []
    words += re.split(r"[\s;&|()`<>=]+", _without_quotes(command))
    return {word for word in words if _may_be_path(word)}


def everyday_prefix(command: str) -> str | None:
    """The first words of an everyday command, such as `git status`; None for any other command."""
    if not simple_words(command):
        return None
    match = _EVERYDAY.match(command)
    if match is None:
        return None
    rest = command[match.end() :]
    if rest and not rest.startswith(" "):
        return None
    return match[0]


def _without_quotes(text: str) -> str:
    return re.sub(r"""["'\\]""", "", text)


def _may_be_path(word: str) -> bool:
    if not word or len(word) >= _MAX_PATH_LENGTH:
        return False
    return not word.startswith("-") and "\0" not in word
