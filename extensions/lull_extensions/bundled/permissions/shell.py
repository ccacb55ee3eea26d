"""Reads a shell command: its parts, and the programs that those start in turn, through `sudo`, `sh -c` and the like."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

from .parts import Part, Word

# Quoted text in which the shell expands nothing, an escaped character, or a character with no meaning of its own.
_PLAIN = re.compile(r"""(?:'[^']*'|"(?:[^"\\$`]|\\[^\n])*"|\\[^\n]|[^'"\\;&|<>()`$#{}\x00-\x08\x0a-\x1f])*""")
_MAX_DEPTH = 8  # of shells within shells
_MAX_GUESSED_WORDS = 50  # of one part
_SHELLS = ("sh", "bash", "zsh", "dash", "ksh", "fish", "su")
# Programs that run the command after their own options, each with those of its options that take a value.
_WRAPPERS = {
    "sudo": "-u -g -h -p -C -D -R -T --user --group",
    "doas": "-u -C",
    "env": "-u -C --unset --chdir",
    "timeout": "-k -s --kill-after --signal",
    "xargs": "-a -d -E -I -L -n -P -s --max-args --max-procs",
    "nice": "-n",
    "ionice": "-c -n",
    "stdbuf": "-i -o -e",
    "time": "-f -o",
    "exec": "-a",
    "npx": "-p --package",
    "uv run": "-p --python --with --project --directory --group --extra --env-file",
    **dict.fromkeys(("command", "builtin", "nohup", "setsid", "busybox", "coproc", "uvx", "bunx"), ""),
    **dict.fromkeys(("poetry run", "pipenv run", "pdm run", "bundle exec", "pnpm exec", "npm exec"), ""),
}
_FIND_RUNS = ("-exec", "-execdir", "-ok", "-okdir")
_GIT_OPTIONS_WITH_VALUE = ("-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env")


@dataclass
class Script:
    """A command, parsed."""

    written: list[Part] = field(default_factory=list)  # the parts as they stand in it, which allow rules must cover
    parts: list[Part] = field(default_factory=list)  # those, and all that they start
    is_understood: bool = True  # if not, `parts` holds guesses, which are good only for denying


def read_command(command: str, cwd: Path) -> Script:
    """Parse a command that starts in `cwd`."""
    script = Script()
    script.written = _add_command(script, command, (cwd,), depth=0)
    return script


def simple_words(command: str) -> list[str] | None:
    """The words of one plain command; None if it has a separator, a pipe, a redirection or a substitution.

    Rules are read with this, at start-up, so it does without the parser.
    """
    command = command.strip(" \n")
    if not _PLAIN.fullmatch(command):
        return None
    return shlex.split(command)


def git_subcommand(part: Part) -> Part:
    """Git's subcommand as a part of its own: `git -C app log -3` gives `log -3`, which runs in `app`."""
    words = list(part.arguments)
    folders = part.folders
    while words and words[0].text.startswith("-"):
        option = words.pop(0).text
        if option in _GIT_OPTIONS_WITH_VALUE and words:
            value = words.pop(0)
            if option == "-C":
                folders = tuple(value.paths(folders)) or folders
    return replace(part, words=tuple(words), folders=folders)


def commands_of_find(part: Part) -> Iterator[Part]:
    """What `find` runs for the files that it finds."""
    for index, word in enumerate(part.words):
        if word.text in _FIND_RUNS:
            words = []
            for later in part.words[index + 1 :]:
                if later.text in (";", "+"):
                    break
                words.append(later)
            yield Part(tuple(words), part.folders, part.knows_folder)


def _add_command(script: Script, command: str, folders: Sequence[Path], depth: int) -> list[Part]:
    """Add the parts of a command, and what they start. Returns the former."""
    from .grammar import NotUnderstood
    from .syntax import parse

    try:
        if depth > _MAX_DEPTH:
            raise NotUnderstood
        parts = parse(command, folders)
    except NotUnderstood:
        script.is_understood = False
        script.parts += _guess_parts(command, folders)
        return []
    for index, part in enumerate(parts):
        _add_part(script, part, parts[index - 1] if index else None, depth)
    return parts


def _add_part(script: Script, part: Part, previous: Part | None, depth: int) -> None:
    wrapped: Part | None = part
    while wrapped:
        part = wrapped
        script.parts.append(part)
        wrapped = _wrapped_command(part)
    if part.program == "find":
        for found in commands_of_find(part):
            _add_part(script, found, None, depth)
    for command in _text_given_to_shell(part, previous):
        _add_command(script, command, part.folders, depth + 1)


def _wrapped_command(part: Part) -> Part | None:
    """The command that a wrapper such as `sudo` or `timeout` runs."""
    name = part.program
    words = list(part.arguments)
    if words and f"{name} {words[0].text}" in _WRAPPERS:
        name = f"{name} {words.pop(0).text}"
    if name not in _WRAPPERS or (name == "command" and words and words[0].text in ("-v", "-V")):
        return None
    folders = part.folders
    while words and re.match(r"-|\w+=|[\d.]+[smhd]?$", words[0].text):
        option = words.pop(0).text
        if option in _WRAPPERS[name].split() and words:
            value = words.pop(0)
            if option in ("--chdir", "--directory") or (name, option) == ("env", "-C"):
                folders = tuple(value.paths(folders)) or folders
    if not words:
        return None
    more = part.gets_more_arguments or name == "xargs"
    return replace(part, words=tuple(words), folders=folders, assignments=(), redirects=(), gets_more_arguments=more)


def _text_given_to_shell(part: Part, previous: Part | None) -> list[str]:
    """The commands that a part has a shell run. `previous` may be piped into it."""
    if part.program == "eval":
        return [" ".join(part.texts)]
    if part.program == "watch":
        return [" ".join(word.text for word in part.operands(("-n", "--interval")))]
    if part.program == "ssh":
        return [" ".join(word.text for word in part.operands(("-p", "-i", "-o", "-l", "-F", "-J"))[1:])]
    if part.program == "trap":
        return [word.text for word in part.operands()[:1]]
    if part.program not in _SHELLS:
        return []
    for option, value in pairwise(part.arguments):
        if re.fullmatch(r"-[a-z]*c[a-z]*", option.text):
            return value.values
    if part.operands(("-o",)) and not part.has_option("s"):
        return []  # a script's file
    if part.input_text is not None:
        return [part.input_text]
    if previous and previous.program in ("echo", "printf"):
        return [" ".join(word.text for word in previous.operands()).replace("\\n", "\n")]
    if previous and previous.input_text is not None:
        return [previous.input_text]
    return []


def _guess_parts(command: str, folders: Sequence[Path]) -> Iterator[Part]:
    """Everything in a command that cannot be parsed that may be a program with its arguments."""
    unquoted = re.sub(r"""["'\\\0]""", "", command.replace("\\\n", ""))
    for piece in re.split(r"[;&|()`\n]", unquoted):
        words = [Word(text, (text,)) for text in re.split(r"[\s<>]+", piece) if text]
        for start in range(len(words)):
            yield Part(tuple(words[start : start + _MAX_GUESSED_WORDS]), tuple(folders))
