"""The built-in tools as the model sees them: names, descriptions and arguments."""

from functools import partial
from typing import Any

from lull_runtime.messages import Json
from lull_runtime.tools import bash, read
from lull_runtime.tools import edit as change
from lull_runtime.tools import grep as search
from lull_runtime.tools import ls as listing
from lull_runtime.tools.arguments import conform
from lull_runtime.tools.types import Tool


def builtin_tools() -> list[Tool]:
    path = _text("File path, relative or absolute")
    folder = _text("Folder (default: the working directory)")
    replacement = _object(
        {"oldText": _text("Exact text that occurs once in the file"), "newText": _text("Text to put in its place")}
    )
    edit = _object({"path": path, "edits": {"type": "array", "items": replacement}})
    return [
        _looking(
            "read",
            "Read a text file or an image. Long files come in parts of up to 2000 lines or 50 kB.",
            _object({"path": path}, offset=_count("First line, counting from 1", 0), limit=_count("Number of lines")),
            read.run,
        ),
        _tool(
            "write",
            "Create a file, and its folders, or replace all of a file that you have read.",
            _object({"path": path, "content": _text("The whole content")}),
            partial(change.run, change.written),
            preview=partial(change.preview, change.written),
            risk="medium",
        ),
        _tool(
            "edit",
            "Replace text in a file. Every oldText is looked up in the file as it is now, and they must not overlap. "
            "Either all edits apply or none.",
            edit,
            partial(change.run, change.edited),
            prepare=lambda args: conform(edit, _as_edits(args)),
            preview=partial(change.preview, change.edited),
            risk="medium",
        ),
        _tool(
            "bash",
            "Run a bash command in the working directory, with no input. Returns the end of stdout and stderr. "
            "Start servers in the background: `command >log 2>&1 & echo $!`.",
            _object(
                {"command": _text("The command")},
                timeout={"type": "number", "minimum": 0, "description": "Seconds (default: no limit)"},
            ),
            bash.run,
            preview=bash.preview,
        ),
        _looking(
            "grep",
            "Search file contents; returns path:line: text. Skips ignored and binary files.",
            _object(
                {"pattern": _text("Regular expression")},
                path=_text("Folder or file (default: the working directory)"),
                glob=_text("Only files that match, such as *.py or src/**/*.{js,ts}"),
                ignoreCase={"type": "boolean"},
                literal={"type": "boolean", "description": "Take the pattern as plain text"},
                context=_count("Lines to show around each match", 0),
                limit=_count(f"Most matches (default {search.MATCHES})"),
            ),
            search.grep,
        ),
        _looking(
            "find",
            "Find files and folders by name. Skips ignored files.",
            _object(
                {"pattern": _text("Glob, such as *.py or src/**/test_*")},
                path=folder,
                limit=_count(f"Most results (default {search.PATHS})"),
            ),
            search.find,
        ),
        _looking(
            "ls",
            "List a folder, hidden entries included. Folders end with /.",
            _object({}, path=folder, limit=_count(f"Most entries (default {listing.ENTRIES})")),
            listing.run,
        ),
    ]


def _tool(name: str, description: str, schema: Json, run: Any, **options: Any) -> Tool:
    return Tool(name, description, schema, run, **{"prepare": partial(conform, schema), **options})


_looking = partial(_tool, read_only=True, risk="low")


def _object(required: Json, **optional: Json) -> Json:
    schema = {"type": "object", "properties": {**required, **optional}}
    return {**schema, "required": list(required)} if required else schema


def _text(description: str) -> Json:
    return {"type": "string", "description": description}


def _count(description: str, least: int = 1) -> Json:
    return {"type": "integer", "minimum": least, "description": description}


def _as_edits(args: Json) -> Json:
    """Models that learned an older form of this tool put a single edit beside the path."""
    single = {key: args[key] for key in ("oldText", "newText") if args.get(key) is not None}
    if not single or args.get("edits"):
        return args
    return {key: value for key, value in args.items() if key not in single} | {"edits": [single]}
