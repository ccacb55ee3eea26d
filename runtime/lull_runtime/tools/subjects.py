"""Says in a few words what a tool call is about. Every front end shows these words.

A subject is made from arguments that nobody has checked, perhaps long ago, so none of this may raise.
"""

import json
import re
from collections.abc import Callable

from lull_runtime.messages import Json
from lull_runtime.system.safe_text import one_line, reveal

# Returns None if the arguments are not of the tool's shape.
Subject = Callable[[Json], str | None]

_LONGEST = 300
_LONGEST_VALUE = 60


def call_subject(name: str, args: Json, own: Subject | None = None) -> str:
    """Return the subject of a call, safe to show. It has several lines only for a command that has.

    `own` is the live tool's way to say it. A stored call has none, and is known by its name alone.
    """
    subject = own or BUILT_IN.get(name)
    try:
        text = subject(args) if subject else None
    except Exception:  # an extension's function must not break the drawing of a call
        text = None
    if isinstance(text, str):
        return reveal(text)
    return _from_arguments(args)


def call_line(name: str, args: Json, most: int = _LONGEST, own: Subject | None = None) -> str:
    """Return the subject of a call on one line of at most `most` characters."""
    return one_line(call_subject(name, args, own), most)


def of_command(args: Json) -> str | None:
    """Return the command, whole."""
    command = args.get("command")
    return command.strip() if isinstance(command, str) else None


def of_search(args: Json) -> str | None:
    """Return "PATTERN in PATH (GLOB)", less the parts that were not given."""
    if "pattern" not in args:
        return None
    text = str(args["pattern"])
    if args.get("path"):
        text += f" in {args['path']}"
    if args.get("glob"):
        text += f" ({args['glob']})"
    return text


def of_folder(args: Json) -> str:
    """Return the path, or "." for the working directory."""
    return str(args.get("path") or ".")


def of_file(args: Json) -> str | None:
    """Return the path."""
    if "path" not in args:
        return None
    return of_folder(args)


def of_patch(args: Json) -> str | None:
    """Return the paths that a patch names."""
    paths = re.findall(r"^\*\*\* (?:\w+ File|Move to):(.*)", str(args.get("input")), re.MULTILINE)
    return ", ".join(path.strip() for path in paths) or None


def of_lines(args: Json) -> str | None:
    """Return the path and, if only some lines are wanted, their numbers: "a.py:10-19"."""
    path = of_file(args)
    first = args.get("offset") or 1
    count = args.get("limit")
    if path is None or not isinstance(first, int):
        return path
    if isinstance(count, int):
        return f"{path}:{first}-{first + count - 1}"
    if first > 1:
        return f"{path}:{first}"
    return path


BUILT_IN: dict[str, Subject] = {
    "read": of_lines,
    "write": of_file,
    "edit": of_file,
    "apply_patch": of_patch,
    "bash": of_command,
    "!": of_command,
    "grep": of_search,
    "find": of_search,
    "ls": of_folder,
}


def _from_arguments(args: Json) -> str:
    """Summarise the arguments of a tool that has no subject of its own. Lists are only counted."""
    counts = [f"({name}: {len(value)})" for name, value in args.items() if isinstance(value, list)]
    others = {name: value for name, value in args.items() if not isinstance(value, list)}
    values = list(others.values())
    if len(values) == 1 and isinstance(values[0], str):
        parts = [_first_line(values[0])]
    else:
        parts = [f"{name}={_brief(value)}" for name, value in others.items()]
    return one_line(" ".join(parts + counts)[:_LONGEST])


def _first_line(text: str) -> str:
    first, _, rest = text[:_LONGEST].strip().partition("\n")
    return f"{first} …" if rest else first


def _brief(value: object) -> str:
    if isinstance(value, str):
        value = value[:100]
    text = json.dumps(value, ensure_ascii=False, default=str)
    if len(text) > _LONGEST_VALUE:
        return text[: _LONGEST_VALUE - 1] + "…"
    return text
