"""Describes tool calls, their diffs and their results as the protocol does."""

import os
import re
from pathlib import Path

from lull_runtime.messages import Image, Json, Text, ToolResultMessage

_KINDS = {"read": "read", "edit": "edit", "write": "edit", "bash": "execute", "!": "execute"}
_KINDS |= dict.fromkeys(("grep", "find", "ls"), "search")


def block(content: str | Text | Image) -> Json:
    if isinstance(content, Image):
        return {"type": "image", "data": content.data, "mimeType": content.mime_type}
    return {"type": "text", "text": content if isinstance(content, str) else content.text}


def fenced(text: str) -> str:
    """Clients draw text as Markdown."""
    fence = "`" * (max(map(len, re.findall("``+", text)), default=2) + 1)
    return f"{fence}\n{text.rstrip()}\n{fence}"


def shown(content: str | Image) -> Json:
    return {"type": "content", "content": block(content)}


def describe(call_id: str, name: str, args: Json, cwd: Path) -> Json:
    subject = next((args[key] for key in ("command", "pattern", "path") if isinstance(args.get(key), str)), "")
    kind = _KINDS.get(name, "other")
    title = subject if kind == "execute" and subject else f"{name} {subject}".strip()
    call = {"toolCallId": call_id, "title": title, "kind": kind, "rawInput": args}
    if name in _KINDS and isinstance(path := args.get("path"), str):
        call["locations"] = [{"path": _absolute(path, cwd)}]
    return call


def finished(result: ToolResultMessage, args: Json, cwd: Path) -> Json:
    diff = result.details.get("diff") if isinstance(result.details, dict) else None
    content = diffs(diff, args, cwd) if isinstance(diff, str) else []
    return {
        "toolCallId": result.call_id,
        "status": "failed" if result.is_error else "completed",
        "content": content or [shown(fenced(result.text or "(no output)")), *map(shown, result.images)],
        "rawOutput": {"text": result.text, "details": result.details},
    }


def diffs(unified: str, args: Json, cwd: Path) -> list[Json]:
    """The old and new text of each hunk of one file's diff; nothing for any other text."""
    head, *hunks = re.split(r"^@@ -\d.*\n", unified, flags=re.MULTILINE)
    if not (head.startswith("--- ") and isinstance(path := args.get("path"), str)):
        return []
    is_new, path = head.startswith("--- /dev/null\n"), _absolute(path, cwd)
    return [
        {"type": "diff", "path": path, "oldText": None if is_new else _side(hunk, "-"), "newText": _side(hunk, "+")}
        for hunk in hunks
    ]


def _side(hunk: str, sign: str) -> str:
    lines = re.findall(rf"^[ {sign}](.*)\n(\\?)", hunk, flags=re.MULTILINE)
    return "".join(text if unended else f"{text}\n" for text, unended in lines)


def _absolute(path: str, cwd: Path) -> str:
    return os.path.normpath(cwd / os.path.expanduser(path.replace("\0", "")))
