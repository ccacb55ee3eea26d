"""What `write`, `edit` and `apply_patch` share: look at a file, work out its new bytes and the diff, and save it."""

import asyncio
import os
import stat
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from lull_runtime import limits
from lull_runtime.errors import ToolError
from lull_runtime.immutable import immutable
from lull_runtime.messages import Json
from lull_runtime.system import units
from lull_runtime.system.encodings import Encoding, declared_in, detect, has_stray_bytes
from lull_runtime.system.user_files import failure, open_regular, save, stamp
from lull_runtime.tools.diff import ChangedLines, Diff, unified
from lull_runtime.tools.notebooks import as_cells, describe_change, is_notebook_name
from lull_runtime.tools.paths import resolve_path, shown
from lull_runtime.tools.seen import Seen
from lull_runtime.tools.syntax import new_syntax_errors
from lull_runtime.tools.types import ToolResult, ToolUse, Workspace

if TYPE_CHECKING:
    from lull_runtime.tools.excerpts import Excerpt

T = TypeVar("T")

_PLACES_LISTED = 20
_MAX_BYTES = 32 * limits.MB
_WHOLE_BYTES = 4 * limits.MB  # of a larger file, which is past the syntax check too, an edit decodes only an excerpt
# One thread makes every change of every session, in call order, under whichever names the calls know a file.
_writer = ThreadPoolExecutor(1, thread_name_prefix="lull-write")


@immutable
class CurrentFile:
    """A file as it is now."""

    status: os.stat_result
    data: bytes
    encoding: Encoding
    text: str  # of the excerpt, if there is one
    excerpt: "Excerpt | None"
    was_read: bool  # the model has seen it at some time
    is_as_read: bool  # and it has not changed since
    masked: frozenset[str]  # lines as the model saw them, where a redactor changed them

    @property
    def is_stale(self) -> bool:
        """Whether it has changed since it was read. A tolerant match could then undo the user's own change."""
        return self.was_read and not self.is_as_read

    @contextmanager
    def explaining_staleness(self) -> Iterator[None]:
        """Add to a ToolError that the file has changed since it was read, if it has."""
        try:
            yield
        except ToolError as error:
            if self.is_stale:
                raise ToolError(f"it has changed since you read it, and {error}") from None
            raise


@immutable
class FilePlan:
    """A change to one file that is worked out, and not yet saved."""

    path: Path
    name: str
    current: CurrentFile | None
    text: str | None  # None deletes the file
    data: bytes | None
    diff: Diff
    places: str  # where the changes are, as in " at line 3"
    is_move: bool = False  # `path` is new, and `current` is the file that it comes from

    @property
    def summary(self) -> str:
        """How many lines it adds and removes."""
        return f"+{self.diff.added} -{self.diff.removed}"

    def syntax_errors(self) -> str:
        """Describe the syntax errors that it brings in."""
        if self.text is None or (self.current and self.current.excerpt):
            return ""
        return new_syntax_errors(self.path, self.current.text if self.current else None, self.text, self.diff.changes)


# Returns the file's new text, given the call's arguments and the file (None if absent), or raises ToolError.
Revise = Callable[[Json, CurrentFile | None], str]
# The texts that a change looks for. It touches nothing else but the file's end. None: it needs the whole file.
Sought = Sequence[str] | None


async def in_turn(work: Callable[[threading.Event], T]) -> T:
    """Run `work` on the thread that makes all changes. Its event is set if the call is aborted."""
    aborted = threading.Event()
    try:
        return await asyncio.get_running_loop().run_in_executor(_writer, work, aborted)
    finally:
        aborted.set()


async def change_file(revise: Revise, args: Json, use: ToolUse, sought: Sought = None) -> ToolResult:
    """Save the text that `revise` makes of the file at `args["path"]`."""

    def change(aborted: threading.Event) -> ToolResult:
        plan = plan_change(partial(revise, args), args["path"], use.workspace, sought)
        if aborted.is_set():
            raise ToolError(f"{plan.name}: aborted; the file is unchanged")
        return result_of([plan], [carry_out(plan, use.workspace)])

    return await in_turn(change)


def result_of(plans: list[FilePlan], reports: list[str]) -> ToolResult:
    """Return the result of plans that were carried out: their reports, then any new syntax errors."""
    routine = "\n".join(reports)
    lines = [routine]
    for plan in plans:
        errors = plan.syntax_errors()
        if errors:
            lines.append(errors if len(plans) == 1 else f"{plan.name}: {errors}")
    added = sum(plan.diff.added for plan in plans)
    removed = sum(plan.diff.removed for plan in plans)
    diff = "".join(plan.diff.text for plan in plans)
    return ToolResult("\n".join(lines), details={"diff": diff, "summary": f"+{added} -{removed}", "routine": routine})


async def preview_change(revise: Revise, args: Json, workspace: Workspace, sought: Sought = None) -> str:
    """Return the diff that `change_file` would make."""
    plan = await in_turn(lambda aborted: plan_change(partial(revise, args), args["path"], workspace, sought))
    return plan.diff.text


def require_unicode(text: str) -> None:
    """Raise ToolError if the model's text holds half a character."""
    if has_stray_bytes(text):
        raise ToolError("the new text holds half a surrogate pair; send the whole character")


def plan_change(
    new_text: Callable[[CurrentFile | None], str | None], spelled: str, workspace: Workspace, sought: Sought = None
) -> FilePlan:
    """Work out what `new_text` does to the file at a path as the model spelled it. Raises ToolError."""
    path = resolve_path(workspace.cwd, spelled)
    name = shown(path, workspace.cwd)
    if spelled.endswith("/"):
        raise ToolError(f"{name}/: a folder, not a file; name a file in it")
    current = _look_at(path, name, workspace.seen.get(path), None if is_notebook_name(name) else sought)
    data = None
    try:
        text = new_text(current)
        if text is not None:
            data = _encode(text, current) if current else text.encode()
    except ToolError as error:
        raise ToolError(f"{name}: {error}") from None
    old_text = current.text if current else None
    cells = as_cells(name, old_text or "", text or "")
    if cells:
        places = describe_change(old_text or "", text or "")
        return FilePlan(path, name, current, text, data, unified(name, *cells), places)
    diff = unified(name, old_text, text)
    if current and current.excerpt and data is not None:
        if not current.excerpt.is_untouched_by(diff):
            return plan_change(new_text, spelled, workspace)
        data = current.excerpt.filled(data)
    return FilePlan(path, name, current, text, data, diff, _places(diff.changes))


def carry_out(plan: FilePlan, workspace: Workspace) -> str:
    """Save or delete the file, and return what the model is told. Raises ToolError."""
    if plan.data is None or plan.text is None:
        _delete(plan)
        workspace.seen.pop(plan.path, None)
        return f"Deleted {plan.name}."
    current = plan.current
    if current is None or plan.is_move:
        save(plan.path, plan.name, plan.data, None)
        if current:
            plan.path.chmod(stat.S_IMODE(current.status.st_mode))
        verb = "Moved a file to" if plan.is_move else "Created"
        report = f"{verb} {plan.name} ({plan.summary})."
    else:
        if current.data != plan.data:
            save(plan.path, plan.name, plan.data, current.status)
        report = f"Changed {plan.name} ({plan.summary}){plan.places}."
    if current is None or current.is_as_read or not current.data:
        masked = current.masked if current else frozenset()
        workspace.seen[plan.path] = Seen.of(os.stat(plan.path), plan.data, masked)
    elif current.was_read:
        report += " It has other changes since you read it."
    return report


def _delete(plan: FilePlan) -> None:
    try:
        if plan.current is None or stamp(os.stat(plan.path)) != stamp(plan.current.status):
            raise ToolError(f"{plan.name}: something else changed it just now, so it was not deleted; read it again")
        plan.path.unlink()
    except OSError as error:
        raise failure(plan.path, plan.name, error) from error


def _places(changes: list[ChangedLines]) -> str:
    """Say where the changes are in the new text: " at lines 3-4, 10"."""
    places = []
    for change in changes[:_PLACES_LISTED]:
        first = change.new_start + 1
        places.append(f"{first}-{change.new_end}" if change.new_end > first else str(first))
    if len(changes) > _PLACES_LISTED:
        places.append(f"and {units.counted(len(changes) - _PLACES_LISTED, 'more place')}")
    listed = ", ".join(places)
    if not listed:
        return ""
    return f" at line {listed}" if listed.isdigit() else f" at lines {listed}"


def _look_at(path: Path, name: str, seen: Seen | None, sought: Sought) -> CurrentFile | None:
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
    excerpt = None
    if encoding and sought is not None and len(data) > _WHOLE_BYTES:
        from lull_runtime.tools.excerpts import excerpt_for

        excerpt = excerpt_for(sought, data, encoding)
    text = _decode_exactly(excerpt.data if excerpt else data, encoding) if encoding else None
    if encoding is None or text is None:
        raise ToolError(f"{name}: not text that can be saved again without damage; change it with bash")
    if seen is None:
        return CurrentFile(status, data, encoding, text, excerpt, was_read=False, is_as_read=False, masked=frozenset())
    is_as_read = seen.matches(status, data)
    return CurrentFile(status, data, encoding, text, excerpt, was_read=True, is_as_read=is_as_read, masked=seen.masked)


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
