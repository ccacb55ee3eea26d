"""The `apply_patch` tool, for the models that were trained on it."""

import os
import re
import stat
import threading
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from lull_runtime.errors import ToolError
from lull_runtime.messages import Json
from lull_runtime.system.user_files import save
from lull_runtime.tools import schemas, subjects
from lull_runtime.tools.arguments import conform
from lull_runtime.tools.diff import Diff, unified
from lull_runtime.tools.file_change import (
    CurrentFile,
    FilePlan,
    carry_out,
    in_turn,
    plan_change,
    require_unicode,
    result_of,
)
from lull_runtime.tools.patches import FilePatch, apply_chunks, parse_patch
from lull_runtime.tools.paths import resolve_path, shown
from lull_runtime.tools.types import Tool, ToolResult, ToolUse, Workspace
from lull_runtime.tools.write import whole_text

_SCHEMA = schemas.record({"input": {"type": "string"}})
_GPT = re.compile(r"(?<![a-z])(gpt-?([4-9]|oss)|codex)", re.IGNORECASE)


def _prepare(args: Json) -> Json:
    args = conform(_SCHEMA, args)
    require_unicode(args["input"])
    parse_patch(args["input"])
    return args


def _written_paths(args: Json) -> list[str]:
    return [path for file in parse_patch(args["input"]) for path in (file.path, file.move_to) if path]


async def _run(args: Json, use: ToolUse) -> ToolResult:
    return await in_turn(partial(_apply, args, use.workspace))


async def _preview(args: Json, workspace: Workspace) -> str:
    plans = await in_turn(lambda aborted: _plan_all(args, workspace))
    return "".join(plan.diff.text for plan in plans)


def _plan_all(args: Json, workspace: Workspace) -> list[FilePlan]:
    paths = [resolve_path(workspace.cwd, path) for path in _written_paths(args)]
    for path in paths:
        if paths.count(path) > 1:
            raise ToolError(f"{shown(path, workspace.cwd)}: the patch names it twice; join its changes")
    return [plan for file in parse_patch(args["input"]) for plan in _plan_file(file, workspace)]


def _plan_file(file: FilePatch, workspace: Workspace) -> list[FilePlan]:
    if file.action == "add":
        return [plan_change(partial(whole_text, file.content), file.path, workspace)]
    if file.action == "update" and not file.move_to:
        return [_plan_update(file, workspace)]
    if os.path.islink(workspace.cwd / os.path.expanduser(file.path)):
        raise ToolError(f"{file.path}: a link; move or remove it with bash")
    if not file.move_to:
        return [plan_change(_deleted, file.path, workspace)]
    if os.path.lexists(resolve_path(workspace.cwd, file.move_to)):
        raise ToolError(f"{file.move_to}: it exists, so {file.path} was not moved there")
    return _plan_move(file, resolve_path(workspace.cwd, file.move_to), workspace)


def _plan_move(file: FilePatch, target: Path, workspace: Workspace) -> list[FilePlan]:
    """Plan the new file and the removal of the old one. The diff holds only the lines that change on the way."""
    update = _plan_update(file, workspace)
    assert update.current is not None
    name = shown(target, workspace.cwd)
    diff = unified(name, update.current.text, update.text, moved_from=update.name)
    return [
        replace(update, path=target, name=name, diff=diff, is_move=True),
        replace(update, text=None, data=None, diff=Diff("", 0, 0, [])),
    ]


def _plan_update(file: FilePatch, workspace: Workspace) -> FilePlan:
    sought = ["\n".join(chunk.old) for chunk in file.chunks if chunk.old]
    sought += [anchor for chunk in file.chunks for anchor in chunk.anchors]
    return plan_change(partial(_updated, file), file.path, workspace, sought)


def _updated(file: FilePatch, current: CurrentFile | None) -> str:
    if current is None:
        raise ToolError("no such file; use *** Add File to create it")
    with current.explaining_staleness():
        text = apply_chunks(current.text, file.chunks, exact=current.is_stale)
    if text == current.text and not file.move_to:
        raise ToolError("the patch changes nothing")
    return text


def _deleted(current: CurrentFile | None) -> None:
    if current is None:
        raise ToolError("no such file")
    if current.is_stale:
        raise ToolError("it has changed since you read it, so it was not deleted; read it first")


def _apply(args: Json, workspace: Workspace, aborted: threading.Event) -> ToolResult:
    plans = _plan_all(args, workspace)
    if aborted.is_set():
        raise ToolError("aborted; no file is changed")
    seen_before = dict(workspace.seen)
    reports: list[str] = []
    try:
        for plan in plans:
            reports.append(carry_out(plan, workspace))
    except ToolError as error:
        left = [plan.name for plan in reversed(plans[: len(reports)]) if not _take_back(plan)]
        workspace.seen.clear()
        workspace.seen.update(seen_before)
        outcome = f"These stay changed: {', '.join(left)}" if left else "No file is changed"
        raise ToolError(f"{error}. {outcome}.") from error
    return result_of(plans, reports)


def _take_back(plan: FilePlan) -> bool:
    """Put the file back as it was before the plan was carried out. Returns whether that worked."""
    path = plan.path
    with suppress(OSError, ToolError):
        if plan.current is None or plan.is_move:
            path.unlink()
        else:
            save(path, plan.name, plan.current.data, None if plan.data is None else os.stat(path))
            if plan.data is None:
                path.chmod(stat.S_IMODE(plan.current.status.st_mode))
        return True
    return False


TOOL = Tool(
    name="apply_patch",
    description="Change files with a patch; all of it applies or none. Between *** Begin Patch and *** End Patch: "
    "*** Add File: PATH, *** Delete File: PATH, or *** Update File: PATH (and maybe *** Move to: PATH) "
    "with @@ chunks.",
    schema=_SCHEMA,
    run=_run,
    prepare=_prepare,
    preview=_preview,
    risk="medium",
    subject=subjects.of_patch,
    writes=_written_paths,
    suits_model=lambda model_id: _GPT.search(model_id) is not None,
    stands_in_for=("edit", "write"),
)
