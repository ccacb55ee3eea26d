"""The `ls` tool."""

import asyncio
import os
from functools import partial
from pathlib import Path

from lull_runtime.messages import Json
from lull_runtime.system.safe_text import escape_name
from lull_runtime.system.user_files import failure
from lull_runtime.tools import schemas, subjects
from lull_runtime.tools.arguments import conform
from lull_runtime.tools.paths import resolve_path, shown
from lull_runtime.tools.result_list import ListFull, ResultList
from lull_runtime.tools.types import Tool, ToolResult, ToolUse

_ENTRIES = 500
_SCHEMA = schemas.record({}, path=schemas.FOLDER, limit=schemas.count(f"Most entries (default {_ENTRIES})"))


async def _run(args: Json, use: ToolUse) -> ToolResult:
    path = resolve_path(use.workspace.cwd, args.get("path", "."))
    return await asyncio.to_thread(_list, path, shown(path, use.workspace.cwd), args.get("limit", _ENTRIES))


def _list(path: Path, name: str, limit: int) -> ToolResult:
    results = ResultList(limit, "entry", "entries")
    try:
        for entry in sorted(os.listdir(path), key=lambda entry: (entry.casefold(), entry)):
            row = escape_name(entry)
            if os.path.isdir(os.path.join(path, entry)):
                row += "/"
            results.add(row)
    except OSError as error:
        raise failure(path, name, error) from error
    except ListFull as full:
        return results.result(str(full))
    return results.result()


TOOL = Tool(
    name="ls",
    description="List a folder, hidden entries included. Folders end with /.",
    schema=_SCHEMA,
    run=_run,
    prepare=partial(conform, _SCHEMA),
    read_only=True,
    risk="low",
    subject=subjects.of_folder,
)
