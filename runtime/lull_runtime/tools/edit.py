"""The `write` and `edit` tools."""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from lull_runtime import limits
from lull_runtime.messages import Json
from lull_runtime.system.encodings import Encoding, declared_in, detect, legible
from lull_runtime.system.user_files import open_regular, save
from lull_runtime.tools import edit_matching as matching
from lull_runtime.tools.diff import unified
from lull_runtime.tools.paths import resolve_path, shown
from lull_runtime.tools.seen import Seen
from lull_runtime.tools.types import ToolError, ToolResult, ToolUse, Workspace

_MAX_BYTES = 32 * limits.MB
# One thread makes every change of every session, in call order, under whichever names the calls know a file.
_writer = ThreadPoolExecutor(1, thread_name_prefix="lull-write")


@dataclass(frozen=True)
class Current:
    """A file as it is now."""

    status: os.stat_result
    data: bytes
    encoding: Encoding
    text: str
    read: bool  # the model has seen it at some time
    known: bool  # and it has not changed since
    masked: frozenset[str]


@dataclass(frozen=True)
class _Plan:
    current: Current | None
    data: bytes
    diff: str
    summary: str


Revise = Callable[[Json, Current | None], str]


def written(args: Json, current: Current | None) -> str:
    content: str = args["content"]
    _require_unicode(content)
    if current is None or not current.data:
        return content
    if not current.known:
        cause = "it has changed since you read it" if current.read else "it exists and you have not read it"
        raise ToolError(f"{cause}, so it was not replaced; read it first")
    if any(line not in current.text for line in current.masked.intersection(content.split("\n"))):
        raise ToolError("part of it was hidden from you, and this would save the placeholder over it; use edit")
    return matching.rewrite(current.text, content.removeprefix("\ufeff") if current.encoding.mark else content)


def edited(args: Json, current: Current | None) -> str:
    if current is None:
        raise ToolError("no such file; use write to create it")
    if not (edits := [(edit["oldText"], edit["newText"]) for edit in args["edits"]]):
        raise ToolError("edits is empty; give at least one oldText and newText")
    for _, new in edits:
        _require_unicode(new)
    # A tolerant match could take the user's own change for a slip of the model's, and undo it.
    stale = current.read and not current.known
    try:
        text = matching.replace(current.text, edits, exact=stale)
    except ToolError as error:
        raise ToolError(f"{'it has changed since you read it, and ' if stale else ''}{error}") from None
    if text == current.text:
        raise ToolError("the edit changes nothing; newText must differ from oldText")
    return text


async def run(revise: Revise, args: Json, use: ToolUse) -> ToolResult:
    workspace = use.workspace
    path = resolve_path(workspace.cwd, args["path"])
    name = shown(path, workspace.cwd)
    aborted = threading.Event()

    def apply() -> ToolResult:
        plan = _plan(revise, args, path, workspace)
        current = plan.current
        if aborted.is_set():
            raise ToolError(f"{name}: aborted; the file is unchanged")
        if current is None or current.data != plan.data:
            save(path, name, plan.data, current.status if current else None)
        text = f"{'Changed' if current else 'Created'} {name} ({plan.summary})."
        if current is None or current.known or not current.data:
            workspace.seen[path] = Seen.of(os.stat(path), plan.data, current.masked if current else frozenset())
        elif current.read:
            text += " It has other changes since you read it."
        return ToolResult(text, details={"diff": plan.diff, "summary": plan.summary})

    try:
        return await asyncio.get_running_loop().run_in_executor(_writer, apply)
    finally:
        aborted.set()


async def preview(revise: Revise, args: Json, workspace: Workspace) -> str:
    path = resolve_path(workspace.cwd, args["path"])
    return (await asyncio.get_running_loop().run_in_executor(_writer, _plan, revise, args, path, workspace)).diff


def _plan(revise: Revise, args: Json, path: Path, workspace: Workspace) -> _Plan:
    name = shown(path, workspace.cwd)
    if args["path"].endswith("/"):
        raise ToolError(f"{name}/: a folder, not a file; name a file in it")
    current = _current(path, name, workspace.seen.get(path))
    try:
        text = revise(args, current)
        data = _encode(text, current) if current else text.encode()
    except ToolError as error:
        raise ToolError(f"{name}: {error}") from None
    diff, added, removed = unified(name, current.text if current else None, text)
    return _Plan(current, data, legible(diff), f"+{added} -{removed}")


def _current(path: Path, name: str, seen: Seen | None) -> Current | None:
    if not os.path.lexists(path):
        return None
    with open_regular(path, name) as file:
        status = os.fstat(file.fileno())
        if status.st_size > _MAX_BYTES:
            raise ToolError(f"{name}: larger than {_MAX_BYTES // limits.MB} MB; change it with bash")
        data = file.read()
    if not status.st_mode & 0o222 or not os.access(path, os.W_OK):
        raise ToolError(f"{name}: the file is read-only, so it was not changed; ask the user")
    try:
        encoding = detect(data)
        text = encoding.decode(data) if encoding else ""
        if encoding is None or encoding.encode(text) != data:
            raise UnicodeError
    except UnicodeError:
        raise ToolError(f"{name}: not text that can be saved again without damage; change it with bash") from None
    known = seen is not None and seen.still(status, data)
    return Current(status, data, encoding, text, seen is not None, known, seen.masked if seen else frozenset())


def _require_unicode(text: str) -> None:
    if legible(text) != text:
        raise ToolError("the new text holds half a surrogate pair; send the whole character")


def _encode(text: str, current: Current) -> bytes:
    # `read` shows U+FFFD for a byte that it cannot decode; saving that back would destroy the byte.
    if text.count("\ufffd") > current.text.count("\ufffd") and legible(current.text) != current.text:
        raise ToolError("U+FFFD stands for bytes that could not be decoded; edit around it")
    if not current.encoding.certain and (added := [c for c in set(text) - set(current.text) if not c.isascii()]):
        raise ToolError(f"its encoding is unknown, so {min(added)!r} cannot be added; convert it with iconv first")
    encoding = current.encoding
    if current.data.isascii() and not encoding.wide and not text.isascii():
        encoding = declared_in(current.data)
    try:
        return encoding.encode(text)
    except UnicodeEncodeError as error:
        raise ToolError(
            f"it is in {encoding.name}, which has no {text[error.start]!r}; use an escape, or convert it first"
        ) from None
