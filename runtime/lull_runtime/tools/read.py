"""The `read` tool."""

import asyncio
import codecs
import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from lull_runtime import limits
from lull_runtime.errors import LullError
from lull_runtime.messages import Json
from lull_runtime.system import units
from lull_runtime.system.encodings import Encoding, detect
from lull_runtime.system.images import load_image, sniff
from lull_runtime.system.long_output import ROOM_BYTES, ROOM_LINES, head
from lull_runtime.system.user_files import open_regular
from lull_runtime.tools.paths import resolve_path, shown
from lull_runtime.tools.seen import Seen
from lull_runtime.tools.types import ToolError, ToolResult, ToolUse

_BLOCK = 1024 * 1024


async def run(args: Json, use: ToolUse) -> ToolResult:
    workspace = use.workspace
    path = resolve_path(workspace.cwd, args["path"])
    first, count = args.get("offset") or 1, min(args.get("limit", ROOM_LINES), ROOM_LINES)
    aborted = threading.Event()
    try:
        found, seen = await asyncio.to_thread(_read, path, shown(path, workspace.cwd), first, count, aborted)
    finally:
        aborted.set()
    result = found if isinstance(found, ToolResult) else _present(*found, first, count, workspace.redact)
    masked = workspace.seen.get(path, seen).masked
    if (redacted := workspace.redact(result.text)) != result.text:
        masked |= set(redacted.split("\n")) - set(result.text.split("\n"))
    workspace.seen[path] = replace(seen, masked=masked)
    return result


def _read(
    path: Path, name: str, first: int, count: int, aborted: threading.Event
) -> tuple[ToolResult | tuple[str, str, str], Seen]:
    """An image, or the text from line `first` on with the size of the file and a note on its encoding."""
    with open_regular(path, name) as file:
        status = os.fstat(file.fileno())
        data = file.read(_BLOCK)
        whole = len(data) < _BLOCK
        seen = Seen.of(status, data if whole else None)
        if sniff(data[:32]):
            try:
                image = load_image(data + file.read(limits.IMAGE_BYTES))
            except LullError as error:
                raise ToolError(f"{name}: {error}") from error
            summary = f"image, {units.size(status.st_size)}"
            return ToolResult(f"{name}: {summary}", images=(image,), details={"summary": summary}), seen
        if (encoding := detect(data)) is None:
            raise ToolError(f"{name}: a binary file of {units.size(status.st_size)}; look at it with bash")
        window, passed = _window(_blocks(file, data, encoding, aborted), first, count)
    if not window and first > 1:
        raise ToolError(f"{name}: offset {first} is past the end; it has {units.counted(passed, 'line')}")
    if not encoding.wide:
        encoding = (not whole and data.isascii() and detect(window)) or encoding
        text = window.decode(encoding.name, "replace")
    else:
        text = window.decode()
    extent = units.size(status.st_size)
    if whole and not encoding.wide:
        extent = units.counted(data.count(b"\n") + (not data.endswith(b"\n")), "line")
    warning = "" if encoding.certain else "The file's encoding is unknown, so letters outside ASCII are shown wrongly."
    return (text.replace("\r\n", "\n"), extent, warning), seen


def _blocks(file: BinaryIO, start: bytes, encoding: Encoding, aborted: threading.Event) -> Iterator[bytes]:
    """The file in blocks in which a byte 10 is a line feed: UTF-16 and UTF-32 come as UTF-8."""
    decoder = codecs.getincrementaldecoder(encoding.name)("replace")
    block = start.removeprefix(encoding.mark)
    while block and not aborted.is_set():
        yield decoder.decode(block).encode() if encoding.wide else block
        block = file.read(_BLOCK)


def _window(blocks: Iterator[bytes], first: int, count: int) -> tuple[bytes, int]:
    """From line `first` on, more than can be shown if there is more; and how many lines came before."""
    window, passed, open_line = b"", 0, False
    for block in blocks:
        if passed < first - 1:
            ends = block.count(b"\n")
            if passed + ends < first - 1:
                passed, open_line = passed + ends, not block.endswith(b"\n")
                continue
            block, passed, open_line = block.split(b"\n", first - 1 - passed)[-1], first - 1, False
        window += block[: 3 * ROOM_BYTES]
        if len(window) >= 3 * ROOM_BYTES or window.count(b"\n") > count:
            break
    return window, passed + open_line


def _present(text: str, extent: str, warning: str, first: int, count: int, redact: Callable[[str], str]) -> ToolResult:
    if not text:
        return ToolResult("(empty file)", details={"summary": "empty"})
    lines = text.split("\n", count)
    more = len(lines) > count and bool(lines.pop())
    wanted = "\n".join(lines) if more else text
    kept = head(wanted)
    notes = [warning] if warning else []
    if len(kept) < len(wanted.removesuffix("\n")):
        more = True
        if wanted[len(kept)] != "\n" and "\n" in kept:
            kept = kept.rpartition("\n")[0]
        elif wanted[len(kept)] != "\n":
            kept = head(redact(lines[0]))  # before the cut, which could leave half a secret
            notes.append(f"Line {first} is too long and is cut off; use bash for the rest of it.")
            more = any(text.split("\n", 1)[1:]) or len(text) > ROOM_BYTES * 2
    last = first + kept.count("\n") - (not more and kept.endswith("\n"))
    if more:
        notes.append(f"Lines {first}-{last} of {extent}. Continue with offset={last + 1}.")
    summary = f"lines {first}-{last}" if more or first > 1 else units.counted(last, "line")
    return ToolResult(f"{kept}\n\n[{' '.join(notes)}]" if notes else kept, details={"summary": summary})
