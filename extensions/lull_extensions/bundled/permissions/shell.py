"""Reads as much of a shell command as rules need. Where it is unsure, less is allowed and more is denied."""

import re
import shlex
from collections.abc import Iterator

# Quoted text in which the shell expands nothing, an escaped character, or a character with no meaning of its own.
_PLAIN = re.compile(r"""(?:'[^']*'|"(?:[^"\\$`]|\\[^\n])*"|\\[^\n]|[^'"\\;&|<>()`$#{}\x00-\x08\x0a-\x1f])*""")
_SEPARATOR = re.compile(r"[;&|()`\n]")
_ASSIGNMENT = re.compile(r"\w+=")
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
    return shlex.split(command) if _PLAIN.fullmatch(command) else None


def invocations(command: str) -> Iterator[list[str]]:
    """Everything in it that may be a program with its arguments, inside quotes too."""
    for part in _SEPARATOR.split(command.replace("\\\n", "")):
        words = re.sub(r"""["'\\]""", "", re.sub(r"[<>]", " ", part)).split()
        wrapped = bool(words) and (
            program(words[0]) in _WRAPPERS or _ASSIGNMENT.match(words[0]) or re.match(r"\s*\d*[<>]", part)
        )
        for at in range(len(words) if wrapped else min(len(words), 1)):
            yield words[at : at + 50]


def program(word: str) -> str:
    return word.rpartition("/")[2].casefold()


def mentions(command: str) -> set[str]:
    """The words that may name a file."""
    words = simple_words(command) or []
    pieces = re.split(r"[\s;&|()`<>=]+", re.sub(r"""["'\\]""", "", command))
    return {word for word in (*words, *pieces) if 0 < len(word) < 1024 and word[0] != "-" and "\0" not in word}


def everyday_prefix(command: str) -> str | None:
    found = _EVERYDAY.match(command) if simple_words(command) else None
    return found[0] if found and command[found.end() : found.end() + 1] in ("", " ") else None
