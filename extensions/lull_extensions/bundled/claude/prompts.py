"""Makes the prompt of a command or a skill, with Claude's placeholders and the output of its commands."""

import re
from collections.abc import Mapping
from pathlib import Path

from lull import CommandContext, LullError, one_line, read_front_matter, split_arguments

from .places import Place

_COMMAND = re.compile(r"^```![ \t]*\n(?P<block>.*?)\n```[ \t]*$|(?<![\w`\\])!`(?P<inline>[^`\n]+)`", re.DOTALL | re.M)
_PLACEHOLDER = re.compile(
    r"(?P<escape>\\)?\$(?:ARGUMENTS\[(?P<index>\d{1,4})\]|(?P<number>\d{1,4})(?!\w)|(?P<all>ARGUMENTS)\b"
    r"|\{(?P<variable>CLAUDE_\w+)\})"
)


async def expand(place: Place, path: Path, args: str, ctx: CommandContext) -> str:
    """The file's text with its arguments filled in and its commands run. Raises `LullError` if one is refused."""
    try:
        _, body = read_front_matter(path)
    except OSError as error:
        raise LullError(f"{path}: cannot be read: {error.strerror}") from None
    variables = {
        "CLAUDE_PROJECT_DIR": str(place.project or ctx.project_root),
        "CLAUDE_SKILL_DIR": str(path.parent),
        "CLAUDE_SESSION_ID": ctx.session.id,
        **place.variables,
    }
    placeholders = _Placeholders(body, args, variables)

    # Commands are found before anything is filled in, so neither an argument nor an output is ever run as one.
    parts = []
    position = 0
    for found in _COMMAND.finditer(body):
        parts.append(placeholders.fill(body[position : found.start()]))
        parts.append(await _output(placeholders.fill(found["inline"] or found["block"]), path, ctx))
        position = found.end()
    parts.append(placeholders.fill(body[position:]))
    if args and not placeholders.took_an_argument:
        parts.append(f"\n\nARGUMENTS: {args}")
    return "".join(parts)


async def _output(command: str, path: Path, ctx: CommandContext) -> str:
    result = await ctx.call_tool("bash", {"command": command})
    has_run = "exit_code" in (result.details or {})
    if result.is_error and not has_run:
        raise LullError(f"{path.name} was not sent, as it needs `{one_line(command, 80)}`. {result.text}")
    return result.text


class _Placeholders:
    """Fills in the placeholders of one file."""

    def __init__(self, body: str, args: str, variables: Mapping[str, str]) -> None:
        self.took_an_argument = False
        self._args = args
        self._words = split_arguments(args)
        self._variables = variables
        # Claude Code counts from $0, but its guides taught $1, and files of both kinds are in use.
        used = [found for found in _PLACEHOLDER.finditer(body) if not found["escape"]]
        counts_from_zero = any(found["number"] == "0" or found["index"] for found in used)
        self._first_number = 0 if counts_from_zero else 1

    def fill(self, text: str) -> str:
        """The text with each placeholder that has a value replaced."""
        return _PLACEHOLDER.sub(self._value, text)

    def _value(self, placeholder: re.Match[str]) -> str:
        if placeholder["escape"]:
            return placeholder[0][1:]
        if placeholder["variable"]:
            return self._variables.get(placeholder["variable"], placeholder[0])
        if placeholder["all"]:
            self.took_an_argument = True
            return self._args
        if placeholder["index"]:
            index = int(placeholder["index"])
        else:
            index = int(placeholder["number"]) - self._first_number
        if not 0 <= index < len(self._words):
            return placeholder[0]
        self.took_an_argument = True
        return self._words[index]
