"""What `write` and `edit` share: look at a file, work out its new bytes and the diff, and save it."""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from lull_runtime import limits
from lull_runtime.errors import ToolError
from lull_runtime.messages import Json
from lull_runtime.system import units
from lull_runtime.system.encodings import Encoding, declared_in, detect, has_stray_bytes, legible
from lull_runtime.system.user_files import open_regular, save
from lull_runtime.tools.diff import unified
from lull_runtime.tools.paths import resolve_path, shown
from lull_runtime.tools.seen import Seen
from lull_runtime.tools.types import ToolResult, ToolUse, Workspace

_MAX_BYTES = 32 * limits.MB
# One thread makes every change of every session, in call order, under whichever names the calls know a file.
_writer = ThreadPoolExecutor(1, thread_name_prefix="lull-write")


@dataclass(frozen=True)
class CurrentFile:
    """A file as it is now."""

    status: os.stat_result
    data: bytes
    encoding: Encoding
    text: str
    was_read: bool  # the model has seen it at some time
    is_as_read: bool  # and it has not changed since
    masked: frozenset[str]  # lines as the model saw them, where a redactor changed them


@dataclass(frozen=True)
class _Plan:
    current: CurrentFile | None
    data: bytes
    diff: str
    summary: str


# Returns the file's new text, given the call's arguments and the file (None if absent), or raises ToolError.
Revise = Callable[[Json, CurrentFile | None], str]


async def change_file(revise: Revise, args: Json, use: ToolUse) -> ToolResult:
    """Save the text that `revise` makes of the file at `args["path"]`."""
    path = resolve_path(use.workspace.cwd, args["path"])
    aborted = threading.Event()
    loop = asyncio.get_running_loop()
    try:
        return await loop.run_in_executor(_writer, _apply, revise, args, path, use.workspace, aborted)
    finally:
        aborted.set()


async def preview_change(revise: Revise, args: Json, workspace: Workspace) -> str:
    """Return the diff that `change_file` would make."""
    path = resolve_path(workspace.cwd, args["path"])
    plan = await asyncio.get_running_loop().run_in_executor(_writer, _plan, revise, args, path, workspace)
    return plan.diff


def require_unicode(text: str) -> None:
    """Raise ToolError if the model's text holds half a character."""
    if has_stray_bytes(text):
        raise ToolError("the new text holds half a surrogate pair; send the whole character")


def _apply(revise: Revise, args: Json, path: Path, workspace: Workspace, aborted: threading.Event) -> ToolResult:
    name = shown(path, workspace.cwd)
    plan = _plan(revise, args, path, workspace)
    current = plan.current
    if aborted.is_set():
        raise ToolError(f"{name}: aborted; the file is unchanged")
    details = {"diff": plan.diff, "summary": plan.summary}
    if current is None:
        save(path, name, plan.data, None)
        workspace.seen[path] = Seen.of(os.stat(path), plan.data)
        return ToolResult(f"Created {name} ({plan.summary}).", details=details)
    if current.data != plan.data:
        save(path, name, plan.data, current.status)
    text = f"Changed {name} ({plan.summary})."
    if current.is_as_read or not current.data:
        workspace.seen[path] = Seen.of(os.stat(path), plan.data, current.masked)
    elif current.was_read:
        text += " It has other changes since you read it."
    return ToolResult(text, details=details)


def _plan(revise: Revise, args: Json, path: Path, workspace: Workspace) -> _Plan:
    name = shown(path, workspace.cwd)
    if args["path"].endswith("/"):
        raise ToolError(f"{name}/: a folder, not a file; name a file in it")
    current = _look_at(path, name, workspace.seen.get(path))
    try:
        text = revise(args, current)
        data = _encode(text, current) if current else text.encode()
    except ToolError as error:
        raise ToolError(f"{name}: {error}") from None
    diff = unified(name, current.text if current else None, text)
    return _Plan(current, data, legible(diff.text), f"+{diff.added} -{diff.removed}")


def _look_at(path: Path, name: str, seen: Seen | None) -> CurrentFile | None:
    if not os.path.lexists(path):
        return None
    with open_regular(path, name) as file:
        status = os.fstat(file.fileno())
        if status.st_size > _MAX_BYTES:
            raise ToolError(f"{name}: larger than {units.size(_MAX_BYTES)}; change it with bash")
        data = file.read()
    if not status.st_mode & 0o222 or not os.access(path, os.W_OK):
        raise ToolError(f"{name}: the file is read-only, so it was not changed; ask the user")
    encoding = detect(data)
    text = _decode_exactly(data, encoding) if encoding else None
    if encoding is None or text is None:
        raise ToolError(f"{name}: not text that can be saved again without damage; change it with bash")
    if seen is None:
        return CurrentFile(status, data, encoding, text, was_read=False, is_as_read=False, masked=frozenset())
    is_as_read = seen.matches(status, data)
    return CurrentFile(status, data, encoding, text, was_read=True, is_as_read=is_as_read, masked=seen.masked)


def _decode_exactly(data: bytes, encoding: Encoding) -> str | None:
    """Return the text only if it encodes to the same bytes, so that a wrong guess changes none outside an edit."""
    try:
        text = encoding.decode(data)
        return text if encoding.encode(text) == data else None
    except UnicodeError:
        return None


def _encode(text: str, current: CurrentFile) -> bytes:
    # `read` shows U+FFFD for a byte that it cannot decode; saving that back would destroy the byte.
    if text.count("\ufffd") > current.text.count("\ufffd") and has_stray_bytes(current.text):
        raise ToolError("U+FFFD stands for bytes that could not be decoded; edit around it")
    encoding = current.encoding
    if not encoding.certain:
        added = [character for character in set(text) - set(current.text) if not character.isascii()]
        if added:
            raise ToolError(f"its encoding is unknown, so {min(added)!r} cannot be added; convert it with iconv first")
    if current.data.isascii() and not encoding.wide and not text.isascii():
        encoding = declared_in(current.data) or encoding
    try:
        return encoding.encode(text)
    except UnicodeEncodeError as error:
        raise ToolError(
            f"it is in {encoding.name}, which has no {text[error.start]!r}; use an escape, or convert it first"
        ) from None
