"""The `read` tool."""

import asyncio
import codecs
import os
import threading
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

from lull_runtime import limits
from lull_runtime.errors import LullError, ToolError
from lull_runtime.immutable import immutable
from lull_runtime.messages import Json
from lull_runtime.system import units
from lull_runtime.system.encodings import Encoding, detect
from lull_runtime.system.images import load_image, sniff
from lull_runtime.system.long_output import NOTE_BYTES, ROOM_BYTES, ROOM_LINES, head
from lull_runtime.system.user_files import open_regular
from lull_runtime.tools import documents, schemas, subjects
from lull_runtime.tools.arguments import conform
from lull_runtime.tools.notebooks import is_notebook_name
from lull_runtime.tools.paths import resolve_path, shown
from lull_runtime.tools.seen import Seen
from lull_runtime.tools.types import Tool, ToolResult, ToolUse, Workspace

_BLOCK = 1024 * 1024
_WINDOW_BYTES = 3 * ROOM_BYTES
_SCHEMA = schemas.record(
    {"path": schemas.FILE},
    offset=schemas.count("First line, counting from 1", 0),
    limit=schemas.count("Number of lines"),
    cell=schemas.count("Of a notebook, from 1", 0),
)


@immutable
class _Excerpt:
    """A file's text from the wanted line on: more than can be shown, if there is more."""

    text: str
    extent: str  # how long the whole file is, in lines or bytes
    is_encoding_known: bool


async def _run(args: Json, use: ToolUse) -> ToolResult:
    workspace = use.workspace
    path = resolve_path(workspace.cwd, args["path"])
    name = shown(path, workspace.cwd)
    first = args.get("offset") or 1
    count = min(args.get("limit", ROOM_LINES), ROOM_LINES)
    aborted = threading.Event()
    try:
        found, seen = await asyncio.to_thread(_read, path, name, first, count, args.get("cell", 0), aborted)
    finally:
        aborted.set()
    result = _present(found, first, count, workspace) if isinstance(found, _Excerpt) else found
    masked = workspace.seen.get(path, seen).masked
    redacted = workspace.redact(result.text)
    if redacted != result.text:
        masked |= set(redacted.split("\n")) - set(result.text.split("\n"))
    workspace.seen[path] = replace(seen, masked=masked)
    return result


def _read(
    path: Path, name: str, first: int, count: int, cell: int, aborted: threading.Event
) -> tuple[ToolResult | _Excerpt, Seen]:
    """Return the result for an image or a cell, or else a text's excerpt, and the state in which the file was seen."""
    with open_regular(path, name) as file:
        status = os.fstat(file.fileno())
        data = file.read(_BLOCK)
        is_whole = len(data) < _BLOCK
        seen = Seen.of(status, data if is_whole else None)
        extent = units.size(status.st_size)
        if sniff(data):
            return _image(name, data + file.read(limits.IMAGE_BYTES), extent), seen
        if documents.is_document(name, data):
            if status.st_size > documents.MAX_BYTES:
                raise ToolError(f"{name}: larger than {units.size(documents.MAX_BYTES)}; look at it with bash")
            whole = data + file.read(documents.MAX_BYTES)
            if cell and is_notebook_name(name):
                return documents.notebook_cell(name, whole, cell), seen
            blocks = documents.document_text(name, whole, aborted)
            if blocks:
                window = _window(blocks, name, first, count)
                return _Excerpt(window.decode(errors="replace"), "its text", is_encoding_known=True), seen
            file.seek(len(data))
        encoding = detect(data)
        if encoding is None:
            raise ToolError(f"{name}: a binary file of {extent}; look at it with bash")
        window = _window(_blocks(file, data, encoding, aborted), name, first, count)
    if encoding.wide:
        text = window.decode(errors="replace")
    else:
        if is_whole:
            extent = units.counted(data.removesuffix(b"\n").count(b"\n") + 1, "line")
        elif data.isascii():  # the start of the file told nothing
            encoding = detect(window) or encoding
        text = window.decode(encoding.name, "replace")
    return _Excerpt(text.replace("\r\n", "\n"), extent, encoding.certain), seen


def _image(name: str, data: bytes, size: str) -> ToolResult:
    try:
        image = load_image(data)
    except LullError as error:
        raise ToolError(f"{name}: {error}") from error
    summary = f"image, {size}"
    return ToolResult(f"{os.path.basename(name)}: {summary}", images=(image,), details={"summary": summary})


def _blocks(file: BinaryIO, start: bytes, encoding: Encoding, aborted: threading.Event) -> Iterator[bytes]:
    """Yield the file in blocks in which a byte 10 is a line feed: UTF-16 and UTF-32 come as UTF-8."""
    decoder = codecs.getincrementaldecoder(encoding.name)("replace")
    block = start.removeprefix(encoding.mark)
    while block and not aborted.is_set():
        yield decoder.decode(block).encode() if encoding.wide else block
        block = file.read(_BLOCK)


def _window(blocks: Iterator[bytes], name: str, first: int, count: int) -> bytes:
    """Return the bytes from line `first` on, more than `count` lines need. Raises ToolError if there are none."""
    window = b""
    skipped = 0
    is_inside_line = False
    for block in blocks:
        to_skip = first - 1 - skipped
        if to_skip:
            line_ends = block.count(b"\n")
            if line_ends < to_skip:
                skipped += line_ends
                is_inside_line = not block.endswith(b"\n")
                continue
            block = block.split(b"\n", to_skip)[-1]
            skipped += to_skip
            is_inside_line = False
        window += block[:_WINDOW_BYTES]
        if len(window) >= _WINDOW_BYTES or window.count(b"\n") > count:
            break
    if is_inside_line:
        skipped += 1
    if not window and first > 1:
        raise ToolError(f"{name}: offset {first} is past the end; it has {units.counted(skipped, 'line')}")
    return window


def _present(excerpt: _Excerpt, first: int, count: int, workspace: Workspace) -> ToolResult:
    """Cut the excerpt to `count` lines and to what fits, and tell the model how to go on."""
    text = excerpt.text
    if not text:
        return ToolResult("(empty file)", details={"summary": "empty"})
    notes = []
    if not excerpt.is_encoding_known:
        notes.append("The file's encoding is unknown, so letters outside ASCII are shown wrongly.")
    lines = text.split("\n", count)
    has_more = len(lines) > count and lines[count] != ""
    wanted = "\n".join(lines[:count]) if has_more else text
    room = min(ROOM_BYTES, workspace.result_bytes - NOTE_BYTES)
    kept = head(wanted, room)
    if len(kept) < len(wanted.removesuffix("\n")):
        has_more = True
        if room < ROOM_BYTES:
            workspace.was_cut_for_window = True
        is_cut_inside_line = wanted[len(kept)] != "\n"
        if is_cut_inside_line and "\n" in kept:
            kept = kept.rpartition("\n")[0]
        elif is_cut_inside_line:
            kept = head(workspace.redact(lines[0]), room)  # before the cut, which could leave half a secret
            notes.append(f"Line {first} is too long and is cut off; use bash for the rest of it.")
            has_more = text.partition("\n")[2] != "" or len(text) > ROOM_BYTES * 2
    last = first + kept.count("\n")
    if has_more:
        notes.append(f"Lines {first}-{last} of {excerpt.extent}. Continue with offset={last + 1}.")
    elif kept.endswith("\n"):
        last -= 1
    summary = units.counted(last - first + 1, "line")
    if has_more or first > 1:
        summary += f" of {excerpt.extent.removesuffix(' lines')}"
    if notes:
        kept += f"\n\n[{' '.join(notes)}]"
    return ToolResult(kept, details={"summary": summary})


TOOL = Tool(
    name="read",
    description="Read a text file, image, PDF or notebook. Long ones come in parts of up to 2000 lines or 50 kB.",
    schema=_SCHEMA,
    run=_run,
    prepare=partial(conform, _SCHEMA),
    read_only=True,
    risk="low",
    subject=subjects.of_lines,
)
