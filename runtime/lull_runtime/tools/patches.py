"""Parses the patches that GPT models write, and applies one file's part to its text."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from lull_runtime.errors import ToolError
from lull_runtime.system.encodings import legible
from lull_runtime.tools.edit_matching import LOOK_ALIKES, nearest_text
from lull_runtime.tools.line_ends import with_line_ends_of, with_line_feeds

Action = Literal["add", "update", "delete"]
_HEADERS: dict[str, Action] = {"*** Add File:": "add", "*** Update File:": "update", "*** Delete File:": "delete"}
_MOVE = "*** Move to:"
# The ways of comparing lines, from the strictest.
_COMPARISONS: tuple[Callable[[str], str], ...] = (
    str,
    str.rstrip,
    str.strip,
    lambda line: line.translate(LOOK_ALIKES).strip(),
)


@dataclass
class Chunk:
    """One change to a file: rows that start with " ", "-" or "+"."""

    anchors: list[str] = field(default_factory=list)  # lines to find first, each below the one before
    rows: list[str] = field(default_factory=list)
    is_at_end: bool = False

    @property
    def old(self) -> list[str]:
        """The lines before the change."""
        return [row[1:] for row in self.rows if row[0] != "+"]

    @property
    def new(self) -> list[str]:
        """The lines after the change."""
        return [row[1:] for row in self.rows if row[0] != "-"]


@dataclass
class FilePatch:
    """What a patch does to one file."""

    action: Action
    path: str
    move_to: str | None = None
    chunks: list[Chunk] = field(default_factory=list)

    @property
    def content(self) -> str:
        """The text of an added file."""
        return "".join(f"{line}\n" for chunk in self.chunks for line in chunk.new)


def parse_patch(text: str) -> list[FilePatch]:
    """Return the parts of an `apply_patch` call's `input`, one for each file. Raises `ToolError`."""
    lines = with_line_feeds(text).strip().split("\n")
    if lines[0].strip() != "*** Begin Patch" or lines[-1].strip() != "*** End Patch":
        raise ToolError('a patch starts with the line "*** Begin Patch" and ends with "*** End Patch"')
    files: list[FilePatch] = []
    for number, line in enumerate(lines[1:-1], 2):
        try:
            _take_line(files, line, is_last_of_file=lines[number].startswith("*** "))
        except ToolError as error:
            raise ToolError(f"line {number} of the patch, {line[:80]!r}: {error}") from None
    if not files:
        raise ToolError("the patch names no file")
    for file in files:
        if file.action == "update" and not file.move_to and not any(chunk.rows for chunk in file.chunks):
            raise ToolError(f"the patch has no changes for {file.path}")
    return files


def with_patch_path(text: str, old: str, new: str) -> str:
    """Return the patch with the path `new` in each header that names `old`."""
    lines = with_line_feeds(text).split("\n")
    for number, line in enumerate(lines):
        for header in (*_HEADERS, _MOVE):
            if line.startswith(header) and _path_after(header, line) == old:
                lines[number] = f"{header} {new}"
    return "\n".join(lines)


def _take_line(files: list[FilePatch], line: str, *, is_last_of_file: bool) -> None:
    for header, action in _HEADERS.items():
        if line.startswith(header):
            files.append(FilePatch(action, _path_after(header, line)))
            return
    if not line and is_last_of_file:
        return
    if not files or files[-1].action == "delete":
        raise ToolError(f"expected one of {', '.join(_HEADERS)}")
    file = files[-1]
    if file.action == "add" and line[:1] not in ("+", ""):
        raise ToolError('each line of a new file starts with "+"')
    if line.startswith(_MOVE):
        file.move_to = _path_after(_MOVE, line)
        return
    if not file.chunks or (line.startswith("@@") and file.chunks[-1].rows):
        file.chunks.append(Chunk())
    chunk = file.chunks[-1]
    if line.startswith("@@"):
        anchor = line.removeprefix("@@").strip()
        if anchor:
            chunk.anchors.append(anchor)
    elif line.strip() == "*** End of File":
        chunk.is_at_end = True
    elif line[:1] in ("", " ", "-", "+"):
        chunk.rows.append(line or " ")
    else:
        raise ToolError('each line of a change starts with " ", "-" or "+"')


def _path_after(header: str, line: str) -> str:
    path = line.removeprefix(header).strip()
    if not path:
        raise ToolError("the path is missing")
    return path


def apply_chunks(text: str, chunks: list[Chunk], *, exact: bool) -> str:
    """Return the text with the chunks applied from the top down, or raise ToolError."""
    if "\r" in text and "\n" not in text:
        return apply_chunks(text.replace("\r", "\n"), chunks, exact=exact).replace("\n", "\r")
    view = with_line_feeds(legible(text))
    lines = view.removesuffix("\n").split("\n") if view else []
    result: list[str] = []
    at = 0
    for chunk in chunks:
        start = _find_chunk(lines, at, chunk, exact)
        result += lines[at:start]
        at = start
        for row in chunk.rows:
            if row[0] == "+":
                result.append(row[1:])
                continue
            if row[0] == " ":  # as the file has it, which a tolerant match may not be
                result.append(lines[at])
            at += 1
    result += lines[at:]
    ending = "\n" if result and (view.endswith("\n") or not view) else ""
    return with_line_ends_of(text, "\n".join(result) + ending)


def _find_chunk(lines: list[str], at: int, chunk: Chunk, exact: bool) -> int:
    """Return the index of the chunk's first line, which is `at` or more."""
    for anchor in chunk.anchors:
        found = _matches(lines, [anchor], at, _COMPARISONS[2:])
        if not found:
            raise ToolError(f'the line "{anchor[:200]}" after @@ was not found; changes go from the top down')
        at = found[0]
    if not chunk.old:
        return at + 1 if chunk.anchors and not chunk.is_at_end else len(lines)
    if chunk.is_at_end:
        at = max(at, len(lines) - len(chunk.old))
    found = _matches(lines, chunk.old, at, _COMPARISONS[:1] if exact else _COMPARISONS)
    if not found:
        hint = nearest_text("\n".join(lines), "\n".join(chunk.old))
        raise ToolError(f"the change at {chunk.old[0][:80]!r} was not found from line {at + 1} on. {hint}")
    if len(found) > 1 and at == 0 and not chunk.anchors:
        places = ", ".join(str(index + 1) for index in found[:10])
        raise ToolError(f"a change fits at lines {places}; add neighbouring lines, or an @@ line")
    return found[0]


def _matches(lines: list[str], sought: list[str], at: int, comparisons: tuple[Callable[[str], str], ...]) -> list[int]:
    """Return where the lines are, by the first way of comparing that finds them."""
    for plain in comparisons:
        wanted = [plain(line) for line in sought]
        have = [plain(line) for line in lines]
        starts = [index for index in range(at, len(have)) if have[index] == wanted[0]]
        found = [index for index in starts if have[index : index + len(wanted)] == wanted]
        if found:
            return found
    return []
