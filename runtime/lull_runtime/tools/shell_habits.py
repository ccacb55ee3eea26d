"""Translates the forms that other agents' shell tools take into calls of Lull's own tools."""

import re
import shlex
from collections.abc import Collection

from lull_runtime.messages import Json

_MOST_MS = 10**12
_FOLDER_ARGUMENTS = ("workdir", "cwd", "directory")
_BACKGROUND_ARGUMENTS = ("run_in_background", "is_background", "background")
_PATCH_COMMAND = re.compile(r"\s*apply_patch *<< *(['\"]?)(\w+)\1\n(?P<patch>\*\*\* Begin Patch\n.*)\n\2\s*", re.DOTALL)


def meant_by_shell_call(given: Json, tools: Collection[str]) -> tuple[str, Json]:
    """Return the tool and the arguments that a call of `bash` means. What is unclear stays, and gets its error."""
    args = dict(given)
    if isinstance(args.get("command"), list):
        args["command"] = _as_command(args["command"])
    if not isinstance(args.get("command"), str):
        return "bash", given

    patch = _PATCH_COMMAND.fullmatch(args["command"])
    if patch and "apply_patch" in tools and len(args) == 1:
        return "apply_patch", {"input": patch["patch"]}

    if type(args.get("timeout_ms")) in (int, float) and abs(args["timeout_ms"]) < _MOST_MS and "timeout" not in args:
        args["timeout"] = args.pop("timeout_ms") / 1000
    folders = [name for name in _FOLDER_ARGUMENTS if isinstance(args.get(name), str)]
    if len(folders) == 1:
        args["command"] = _in_folder(args.pop(folders[0]), args["command"])
    for name in _BACKGROUND_ARGUMENTS:
        if args.get(name) is False:
            del args[name]
        elif args.get(name) is True and "bash_background" in tools and "timeout" not in args:
            del args[name]
            return "bash_background", args
    return "bash", args


def _as_command(words: list[object]) -> str | None:
    match words:
        case ["bash" | "sh", "-c" | "-lc", str(script)]:
            return script
        case [str(), _, *_] if all(isinstance(word, str) for word in words):
            return shlex.join(map(str, words))
    return None


def _in_folder(folder: str, command: str) -> str:
    if folder in ("", "."):
        return command
    return f"cd -- {shlex.quote(folder)} && {{\n{command}\n}}"
