"""Describes tool calls, their diffs and their results as the protocol does."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from lull._acp.content_blocks import call_content, fenced
from lull_runtime.messages import Json, ToolResultMessage

USER_SHELL = "!"  # the name under which a `!command` is shown as a call
_KINDS = {
    "read": "read",
    "edit": "edit",
    "write": "edit",
    "bash": "execute",
    USER_SHELL: "execute",
    "grep": "search",
    "find": "search",
    "ls": "search",
}
_FILE_HEADER = re.compile(r"^--- (?=.*\n\+\+\+ .*\n(?:@@ |--- |\Z))", re.MULTILINE)
_HUNK_HEADER = re.compile(r"^@@ -\d.*\n", re.MULTILINE)


class CallDescriber:
    """Describes the calls of one session. `subject_of(name, args)` is the tool's own word on what a call is about."""

    def __init__(self, cwd: Path, subject_of: Callable[[str, Json], str], label_of: Callable[[str], str]) -> None:
        self._label_of = label_of
        self._cwd = cwd
        self._subject_of = subject_of

    def started(self, call_id: str, name: str, args: Json) -> Json:
        """The fields that announce a call."""
        kind = _KINDS.get(name, "other")
        subject = self._subject_of(name, args)
        title = f"{self._label_of(name)} {subject}".strip()
        if kind == "execute" and subject:  # a command speaks for itself
            title = subject
        call: Json = {"toolCallId": call_id, "title": title, "kind": kind, "rawInput": args}
        path = self._path_in(args)
        if path and name in _KINDS:  # another tool's "path" need not be on this disk
            call["locations"] = [{"path": path}]
        return call

    def finished(self, result: ToolResultMessage, args: Json) -> Json:
        """The fields that end a call: its diff if it has one, else its output."""
        diff = result.details.get("diff") if isinstance(result.details, dict) else None
        content = self.diffs(diff, args) if isinstance(diff, str) else []
        if not content:
            content.append(call_content(fenced(result.text or "(no output)")))
            content += [call_content(image) for image in result.images]
        return {
            "toolCallId": result.call_id,
            "status": "failed" if result.is_error else "completed",
            "content": content,
            "rawOutput": {"text": result.text, "details": result.details},
        }

    def diffs(self, unified_diff: str, args: Json) -> list[Json]:
        """The old and the new text of each hunk of a diff of one or more files. Any other text has none."""
        if not unified_diff.startswith("--- "):
            return []
        diffs: list[Json] = []
        for file in _FILE_HEADER.split(unified_diff)[1:]:
            header, *hunks = _HUNK_HEADER.split(file)
            old_name, _, new_name = header.removesuffix("\n").partition("\n+++ ")
            name = old_name if new_name == "/dev/null" else new_name
            path = self._path_in(args) or self._path_in({"path": name})
            for hunk in hunks:
                old_text = None if old_name == "/dev/null" else _one_side(hunk, "-")
                diffs.append({"type": "diff", "path": path, "oldText": old_text, "newText": _one_side(hunk, "+")})
        return diffs

    def _path_in(self, args: Json) -> str | None:
        """The call's `path` argument, made absolute."""
        path = args.get("path")
        if not isinstance(path, str):
            return None
        return os.path.normpath(self._cwd / os.path.expanduser(path.replace("\0", "")))


def _one_side(hunk: str, sign: str) -> str:
    """The text of a hunk before ("-") or after ("+") the change."""
    pieces = []
    # A line that starts with a backslash says that the one before it has no line end.
    for line, backslash in re.findall(rf"^[ {sign}](.*)\n(\\?)", hunk, flags=re.MULTILINE):
        pieces.append(line if backslash else f"{line}\n")
    return "".join(pieces)
