"""The `find` tool."""

import os
import re
from functools import partial

from lull_runtime.messages import Json
from lull_runtime.system.safe_text import escape_name
from lull_runtime.system.user_files import failure
from lull_runtime.tools import schemas, subjects
from lull_runtime.tools.arguments import conform
from lull_runtime.tools.paths import as_file_name, resolve_path, shown
from lull_runtime.tools.result_list import ResultList
from lull_runtime.tools.search import (
    folder_prefix,
    glob_filter,
    listing,
    named_folder,
    note_on_ignored,
    relative_name,
    run_search,
)
from lull_runtime.tools.types import Tool, ToolResult, ToolUse

_RESULTS = 1000
_SCHEMA = schemas.record(
    {"pattern": schemas.text("Glob, such as *.py or src/**/test_*")},
    path=schemas.FOLDER,
    limit=schemas.count(f"Most results (default {_RESULTS})"),
)


async def _run(args: Json, use: ToolUse) -> ToolResult:
    cwd = use.workspace.cwd
    folder = resolve_path(cwd, args.get("path", "."))
    try:
        os.scandir(folder).close()
    except OSError as error:
        raise failure(folder, shown(folder, cwd), error) from error
    glob = as_file_name(args["pattern"])
    wanted = glob_filter(glob, folder, cwd)
    wants_files = not glob.endswith("/")
    prefix = folder_prefix(folder, cwd)
    results = ResultList(args.get("limit", _RESULTS), "result", "results")
    known_folders = {""}

    def take(record: re.Match[bytes]) -> None:
        file = relative_name(record["path"])
        for name in _new_folders(file, known_folders):
            if wanted(name):
                results.add(f"{prefix}{escape_name(name)}/")
        if wants_files and wanted(file):
            results.add(prefix + escape_name(file))

    result = await run_search(listing(folder), take, results, named_folder(glob, folder, cwd))
    note = await note_on_ignored(folder, wanted, prefix) if results.is_empty else ""
    return results.result(note) if note else result


def _new_folders(file: str, known: set[str]) -> list[str]:
    """Return the folders above `file` that are not in `known`, from the top down, and add them to it."""
    new: list[str] = []
    parent = file.rpartition("/")[0]
    while parent not in known:
        known.add(parent)
        new.insert(0, parent)
        parent = parent.rpartition("/")[0]
    return new


TOOL = Tool(
    name="find",
    description="Find files and folders by name. Skips ignored files.",
    schema=_SCHEMA,
    run=_run,
    prepare=partial(conform, _SCHEMA),
    read_only=True,
    risk="low",
    subject=subjects.of_search,
)
