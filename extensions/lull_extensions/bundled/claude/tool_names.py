"""Translates tool calls and results into Claude's names, which hook scripts expect, and changed arguments back."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lull import ToolError, parse_patch, resolve_path

Json = dict[str, Any]
RULE = re.compile(r"\s*(?P<tool>[\w*-]+)\s*(?:\((?P<pattern>.*)\))?\s*", re.DOTALL)  # such as Bash(git *)


@dataclass(frozen=True)
class ClaudeCall:
    """A call as a hook sees it. One call of Lull's may be several of these."""

    name: str
    input: Json
    other_names: tuple[str, ...] = ()  # that a matcher may use for it


class Translation:
    """How one tool's calls look to hooks. This base leaves them as they are, as for an MCP tool."""

    def to_claude(self, tool: str, args: Json, cwd: Path) -> list[ClaudeCall]:
        """The calls that hooks see, in order."""
        return [ClaudeCall(tool, args)]

    def to_lull(self, args: Json, inputs: Sequence[Json]) -> Json:
        """The arguments, given an input for each of the calls from `to_claude`. Raises `ToolError`."""
        return inputs[0]

    def response(self, call: ClaudeCall, text: str) -> object:
        """The `tool_response` of a call that gave this text."""
        return text


@dataclass(frozen=True)
class _Renamed(Translation):
    """A tool that differs only in its name and in the names of its arguments."""

    name: str
    keys: Mapping[str, str] = field(default_factory=dict)  # Claude's name for each argument that has another
    other_names: tuple[str, ...] = ()

    def to_claude(self, tool: str, args: Json, cwd: Path) -> list[ClaudeCall]:
        renamed = {self.keys.get(key, key): value for key, value in _with_absolute_path(args, cwd).items()}
        return [ClaudeCall(self.name, renamed, (tool, *self.other_names))]

    def to_lull(self, args: Json, inputs: Sequence[Json]) -> Json:
        keys = {theirs: ours for ours, theirs in self.keys.items()}
        return {keys.get(key, key): value for key, value in inputs[0].items() if key != "description"}

    def response(self, call: ClaudeCall, text: str) -> object:
        return _response(call, text)


@dataclass(frozen=True)
class _Bash(Translation):
    """Claude has one tool for both kinds of command, and counts its timeout in milliseconds."""

    background: bool

    def to_claude(self, tool: str, args: Json, cwd: Path) -> list[ClaudeCall]:
        given = dict(args)
        if isinstance(given.get("timeout"), int | float):
            given["timeout"] = round(given["timeout"] * 1000)
        if self.background:
            given["run_in_background"] = True
        return [ClaudeCall("Bash", given, (tool, "bash"))]

    def to_lull(self, args: Json, inputs: Sequence[Json]) -> Json:
        changed = {key: value for key, value in inputs[0].items() if key not in ("description", "run_in_background")}
        timeout = changed.pop("timeout", None)
        if isinstance(timeout, int | float) and not self.background:
            changed["timeout"] = timeout / 1000
        return changed

    def response(self, call: ClaudeCall, text: str) -> object:
        return {"stdout": text, "stderr": "", "interrupted": False}


class _Edit(Translation):
    """Lull's edit has a list of pieces, and Claude's has one."""

    def to_claude(self, tool: str, args: Json, cwd: Path) -> list[ClaudeCall]:
        if "edits" not in args:  # an extension has replaced the tool
            return _Renamed("Edit", _FILE).to_claude(tool, args, cwd)
        path = _with_absolute_path(args, cwd)["path"]
        notebook_names = ["NotebookEdit"] if path.endswith(".ipynb") else []
        inputs = [
            _edit_input(path, piece["oldText"], piece["newText"], piece.get("replaceAll", False))
            for piece in args["edits"]
        ]
        return [ClaudeCall("Edit", given, (tool, "MultiEdit", *notebook_names)) for given in inputs]

    def to_lull(self, args: Json, inputs: Sequence[Json]) -> Json:
        path = inputs[0].get("file_path")
        if any(given.get("file_path") != path for given in inputs):
            raise ToolError("the pieces of one edit were sent to different files")
        edits = []
        pieces: list[Json] = args.get("edits") or [{}]
        for piece, given in zip(pieces, inputs, strict=True):
            edit = piece | {"oldText": given.get("old_string"), "newText": given.get("new_string")}
            if given.get("replace_all") or "replaceAll" in piece:
                edit["replaceAll"] = bool(given.get("replace_all"))
            edits.append(edit)
        return {"path": path, "edits": edits}

    def response(self, call: ClaudeCall, text: str) -> object:
        return _response(call, text)


class _Patch(Translation):
    """Each chunk of a patch is an Edit. Adding, deleting or moving a file is a Write."""

    def to_claude(self, tool: str, args: Json, cwd: Path) -> list[ClaudeCall]:
        if "input" not in args:  # an extension has replaced the tool
            return super().to_claude(tool, args, cwd)
        calls = []
        for file in parse_patch(args["input"]):
            for spelled in filter(None, [file.path, file.move_to]):
                path = _with_absolute_path({"path": spelled}, cwd)["path"]
                if file.action != "update" or file.move_to:
                    calls.append(ClaudeCall("Write", {"file_path": path, "content": file.content}, (tool, "write")))
                if file.action == "update":
                    for chunk in file.chunks:
                        given = _edit_input(path, "\n".join(chunk.old), "\n".join(chunk.new), False)
                        calls.append(ClaudeCall("Edit", given, (tool, "edit", "MultiEdit")))
        return calls

    def to_lull(self, args: Json, inputs: Sequence[Json]) -> Json:
        raise ToolError("a hook cannot change a patch; use edit or write")

    def response(self, call: ClaudeCall, text: str) -> object:
        return _response(call, text)


def _edit_input(path: str, old: str, new: str, everywhere: bool) -> Json:
    return {"file_path": path, "old_string": old, "new_string": new, "replace_all": everywhere}


class _Todo(Translation):
    """The items have other keys, and a finished one has another status."""

    def to_claude(self, tool: str, args: Json, cwd: Path) -> list[ClaudeCall]:
        todos = []
        for item in args.get("items", []):
            status = "completed" if item["status"] == "done" else item["status"]
            todos.append({"content": item["text"], "status": status, "activeForm": item["text"]})
        return [ClaudeCall("TodoWrite", {"todos": todos}, (tool,))]

    def to_lull(self, args: Json, inputs: Sequence[Json]) -> Json:
        todos = inputs[0].get("todos")
        if not isinstance(todos, list) or not all(isinstance(todo, dict) for todo in todos):
            raise ToolError("todos must be a list of objects")
        items = []
        for todo in todos:
            status = "done" if todo.get("status") == "completed" else todo.get("status")
            items.append({"text": todo.get("content"), "status": status})
        return {"items": items}


_FILE = {"path": "file_path"}
_TRANSLATIONS: dict[str, Translation] = {
    "bash": _Bash(background=False),
    "bash_background": _Bash(background=True),
    "read": _Renamed("Read", _FILE),
    "write": _Renamed("Write", _FILE),
    "edit": _Edit(),
    "apply_patch": _Patch(),
    "grep": _Renamed("Grep", {"ignoreCase": "-i", "context": "-C", "limit": "head_limit"}),
    "find": _Renamed("Glob"),
    "ls": _Renamed("LS"),
    "task": _Renamed("Agent", {"agent": "subagent_type", "background": "run_in_background"}, other_names=("Task",)),
    "todo": _Todo(),
    "web_fetch": _Renamed("WebFetch"),
}


def translation_of(tool: str) -> Translation:
    """The translation for the tool of this name."""
    return _TRANSLATIONS.get(tool, Translation())


def lull_tools(claude_name: str) -> list[str]:
    """The tools of Lull's that one of Claude's stands for; empty if there is none."""
    if claude_name.startswith("mcp__"):
        is_whole_server = claude_name.count("__") == 1 and "*" not in claude_name
        return [f"{claude_name}__*" if is_whole_server else claude_name]
    special = {"Bash": ["bash"], "Edit": ["edit"], "MultiEdit": ["edit"], "TodoWrite": ["todo"]}
    renamed = [
        tool
        for tool, translation in _TRANSLATIONS.items()
        if isinstance(translation, _Renamed) and claude_name in (translation.name, *translation.other_names)
    ]
    return special.get(claude_name, renamed)


def _with_absolute_path(args: Json, cwd: Path) -> Json:
    """The path is the file that the tool would open, so that a link or a `..` cannot slip past a guard."""
    path = args.get("path")
    if not isinstance(path, str):
        return args
    absolute = os.path.join(cwd, path)
    with suppress(ToolError):  # the tool will refuse it too
        absolute = str(resolve_path(cwd, path))
    return args | {"path": absolute}


def _response(call: ClaudeCall, text: str) -> Json:
    response: Json = {"success": True, "output": text}
    if "file_path" in call.input:
        response["filePath"] = call.input["file_path"]
    return response
