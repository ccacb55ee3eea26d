"""Turns a call that is slightly off into the one that it can only mean, before anything judges or shows it."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace

from lull_runtime.messages import Json, ToolCall
from lull_runtime.tools.shell_habits import meant_by_shell_call
from lull_runtime.tools.types import Tool

# Other agents' names, as `_plain` spells them.
_OTHER_TOOL_NAMES = {
    "glob": "find",
    "multiedit": "edit",
    "readfile": "read",
    "writefile": "write",
    "editfile": "edit",
    "listdir": "ls",
    "listdirectory": "ls",
    "shell": "bash",
    "shellcommand": "bash",
    "runshellcommand": "bash",
}
_OTHER_ARGUMENT_NAMES = {
    **dict.fromkeys(("filepath", "file", "filename", "targetfile", "absolutepath", "dirpath"), "path"),
    **dict.fromkeys(("contents", "filetext"), "content"),
    "include": "glob",
    "oldstring": "oldText",
    "oldstr": "oldText",
    "newstring": "newText",
    "newstr": "newText",
    "cmd": "command",
    "patch": "input",
    "patchtext": "input",
    "headlimit": "limit",
    "i": "ignoreCase",
    "c": "context",
}
# They say why a call is made, and change nothing about it.
_REMARKS = ("description", "explanation", "reason", "justification")
# By tool: arguments of other agents' tools, with the value that asks for what Lull's does anyway.
_NEEDLESS: dict[str, Json] = {"grep": {"-n": True, "output_mode": "content", "multiline": False}}


def meant_call(call: ToolCall, tools: Mapping[str, Tool]) -> ToolCall | None:
    """Return the call under its tool's real names, or None if it has them or could mean several things."""
    tool = tools.get(call.name) or _meant_tool(call.name, tools)
    if tool is None:
        return None
    args = _meant_arguments(tool, call.arguments)
    name = tool.name
    if name == "bash" and tool.extension is None:
        name, args = meant_by_shell_call(args, tools)
    if name == call.name and args == call.arguments:
        return None
    return replace(call, name=name, arguments=args)


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()


def _meant_tool(written: str, tools: Mapping[str, Tool]) -> Tool | None:
    # Some servers leave a piece of the chat template in the name.
    name = _plain(written.partition("<|")[0].removeprefix("functions."))
    alike = [tool for tool in tools.values() if _plain(tool.name) == name]
    if len(alike) == 1:
        return alike[0]
    if alike or name not in _OTHER_TOOL_NAMES:
        return None
    return tools.get(_OTHER_TOOL_NAMES[name])


def _meant_arguments(tool: Tool, args: Json) -> Json:
    known = tool.schema.get("properties")
    if not isinstance(known, dict) or not known or tool.schema.get("additionalProperties"):
        return args
    if tool.from_user or "mcp" in tool.tags:  # such a schema may take names that it does not list
        return args
    names = list(known)
    edits = known.get("edits")
    if tool.name == "edit" and tool.extension is None and edits:
        piece_names = list(edits["items"]["properties"])
        names += piece_names  # a single edit may stand beside the path
        if isinstance(args.get("edits"), list):
            pieces = [_renamed(piece, piece_names) if isinstance(piece, dict) else piece for piece in args["edits"]]
            args = args | {"edits": pieces}
    needless = _NEEDLESS.get(tool.name, {}).items()
    args = _renamed({name: value for name, value in args.items() if (name, value) not in needless}, names)
    if tool.name == "web_fetch":
        args.pop("prompt", None)  # what the model means to look for; it gets the page itself
    is_json_file = str(args.get("path")).lower().endswith((".json", ".ipynb"))
    if tool.name == "write" and is_json_file and isinstance(args.get("content"), dict | list):
        args["content"] = json.dumps(args["content"], indent=2, ensure_ascii=False) + "\n"
    return args


def _renamed(given: Json, names: list[str]) -> Json:
    """Give each member its real name, unless another has that name already, and drop remarks."""
    by_plain_name = {_plain(name): name for name in names}
    members: Json = {}
    for name, value in given.items():
        if name in _REMARKS and name not in names:
            continue
        real = by_plain_name.get(_plain(name)) or _OTHER_ARGUMENT_NAMES.get(_plain(name))
        if name not in names and real in names and real not in given and real not in members:
            members[real] = value
        else:
            members[name] = value
    return members
