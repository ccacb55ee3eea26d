"""The `grep` tool."""

import os
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from lull_runtime.errors import ToolError
from lull_runtime.messages import Json
from lull_runtime.system.encodings import HEAD_BYTES, is_text, read_line
from lull_runtime.system.long_output import ROOM_LINES
from lull_runtime.system.safe_text import escape_name
from lull_runtime.system.units import counted
from lull_runtime.system.user_files import open_regular
from lull_runtime.tools import schemas, subjects
from lull_runtime.tools.arguments import conform
from lull_runtime.tools.paths import as_file_name, resolve_path, shown
from lull_runtime.tools.result_list import ResultList
from lull_runtime.tools.search import (
    Search,
    folder_prefix,
    glob_filter,
    named_folder,
    note_on_ignored,
    relative_name,
    run_search,
)
from lull_runtime.tools.types import Tool, ToolResult, ToolUse

_MATCHES = 100
_WITHHELD_NOTES = 10
_LINE_CHARS = 500
_CHARS_BEFORE_MATCH = 100
_REDACTED_BYTES = 8000  # on each side of a match in a long line
_LINE_BYTES = 1_000_000  # of a line, as the searching process passes it on
_RECORD = re.compile(rb"(?P<path>[^\0]*)\0(?P<number>\d+)(?:-|:(?P<column>\d+):)(?P<line>[^\n]*)\n")
_ANCHOR = re.compile(r"(?<!\[)\^|\$")  # it may find one too many, which costs only time
_BINARY_WARNING = re.compile(rb".*\(found \"\\0\" byte around offset \d+\)\n", re.DOTALL)
_SCHEMA = schemas.record(
    {"pattern": schemas.text("Regular expression")},
    path=schemas.text("Folder or file (default: the working directory)"),
    glob=schemas.text("Only files that match, such as *.py or src/**/*.{js,ts}"),
    ignoreCase={"type": "boolean"},
    literal={"type": "boolean", "description": "Take the pattern as plain text"},
    context=schemas.count("Lines to show around each match", 0),
    limit=schemas.count(f"Most matches (default {_MATCHES})"),
)


async def _run(args: Json, use: ToolUse) -> ToolResult:
    workspace = use.workspace
    path = resolve_path(workspace.cwd, args.get("path", "."))
    if os.path.isdir(path):
        folder = path
        target = "."
        glob = as_file_name(args.get("glob", ""))
        named = named_folder(glob, folder, workspace.cwd)
    else:
        _require_text(path, shown(path, workspace.cwd))
        named = None
        folder = path.parent
        target = f"./{path.name}"
        glob = ""
    if "\n" in args["pattern"]:
        raise ToolError("the pattern holds a line break, but grep searches line by line; search for one line")
    context = min(args.get("context", 0), ROOM_LINES // 4)
    matches = _Matches(use, folder, glob, context, args.get("limit", _MATCHES))
    scan_job = {**args, "context": context, "line_bytes": _LINE_BYTES}
    may_have_anchors = not args.get("literal") and _ANCHOR.search(args["pattern"]) is not None
    options = _ripgrep_options(args, context)
    search = Search(folder, target, options, scan_job, _RECORD, _file_options(glob), may_have_anchors)
    result = await run_search(search, matches.take, matches.results, named)
    if matches.withheld:
        return replace(result, text="\n".join([result.text, *_notes_on_withheld(matches.withheld)]))
    if not matches.results.is_empty or not glob or named:  # a folder that is named has been searched, ignored or not
        return result
    note = await note_on_ignored(folder, matches.wanted, matches.prefix)
    return matches.results.result(note) if note else result


def _notes_on_withheld(withheld: list[tuple[str, str]]) -> list[str]:
    notes = [f"[Matches in {name} are withheld: {why}.]" for name, why in withheld[:_WITHHELD_NOTES]]
    if len(withheld) > _WITHHELD_NOTES:
        notes.append(f"[So are those in {counted(len(withheld) - _WITHHELD_NOTES, 'more file')}.]")
    return notes


def _require_text(path: Path, name: str) -> None:
    with open_regular(path, name) as file:
        start = file.read(HEAD_BYTES)
    if not is_text(start):
        raise ToolError(f"{name}: a binary file; search it with bash")


def _ripgrep_options(args: Json, context: int) -> list[str]:
    options = ["--column", "--line-number", "--with-filename", "--no-heading", "--no-context-separator", "--crlf"]
    options += [f"--max-columns={_LINE_BYTES}", "--max-columns-preview", f"--context={context}", "--no-mmap"]
    if args.get("ignoreCase"):
        options.append("--ignore-case")
    if args.get("literal"):
        options.append("--fixed-strings")
    return [*options, "--regexp", args["pattern"]]


def _file_options(glob: str) -> tuple[str, ...]:
    ending = glob.rpartition("/")[2]
    if re.fullmatch(r"\*\.\w+", ending) and not re.search("[!{]", glob):
        return (f"--type-add=wanted:{ending}", "--type=wanted")  # saves work; --glob would override ignore files
    return ()


class _Matches:
    """Turns the search's records into rows: `path:line: text` for a match, `path-line- text` for context."""

    def __init__(self, use: ToolUse, folder: Path, glob: str, context: int, limit: int) -> None:
        workspace = use.workspace
        self.results = ResultList(limit, "match", "matches")
        self._redact = workspace.redact
        self.wanted = glob_filter(glob, folder, workspace.cwd)
        self.prefix = folder_prefix(folder, workspace.cwd)
        self.withheld: list[tuple[str, str]] = []  # the name of each file that a policy keeps out, and why
        self._use = use
        self._folder = folder
        self._may_show: dict[str, bool] = {}
        self._context = context
        self._last_file = ""
        self._last_number = 0

    def take(self, record: re.Match[bytes]) -> None:
        file = relative_name(_BINARY_WARNING.sub(b"", record["path"]))
        if not self.wanted(file) or not self._is_allowed(file):
            return
        number = int(record["number"])
        is_match = record["column"] is not None
        sign = ":" if is_match else "-"
        follows_last_match = file == self._last_file and number <= self._last_number + self._context
        if not is_match and self.results.is_at_limit and not follows_last_match:
            return  # the context of a match that will not be shown
        text = self._excerpt(record["line"].removesuffix(b"\r"), int(record["column"] or 1) - 1)
        self.results.add(f"{self.prefix}{escape_name(file)}{sign}{number}{sign} {text}", counts=is_match)
        if is_match:
            self._last_file = file
            self._last_number = number

    def _is_allowed(self, file: str) -> bool:
        """Ask the policies, once for each file."""
        if file not in self._may_show:
            why = self._use.why_withheld(self._folder / file)
            self._may_show[file] = why is None
            if why:
                self.withheld.append((self.prefix + escape_name(file), why))
                self.results.in_place_of_rows = "(no matches that may be shown)"
        return self._may_show[file]

    def _excerpt(self, line: bytes, at: int) -> str:
        """Return the line or, of a long one, the part around the byte `at`."""
        if at >= _LINE_BYTES:
            return f"[the match is at byte {at + 1} of this line; look at it with bash]"
        start = max(at - _REDACTED_BYTES, 0)
        text = read_line(line[start : at + _REDACTED_BYTES])
        if len(text) <= _LINE_CHARS:
            return text
        # Redacted before the cut: half a secret goes unnoticed.
        text = self._redact(text)
        before = len(self._redact(read_line(line[start:at])))
        first = before - _CHARS_BEFORE_MATCH if before > _LINE_CHARS - _CHARS_BEFORE_MATCH else 0
        opening = "[cut] " if first else ""
        closing = " [cut]" if first + _LINE_CHARS < len(text) else ""
        return opening + text[first : first + _LINE_CHARS] + closing


TOOL = Tool(
    name="grep",
    description="Search file contents; returns path:line: text. Skips ignored and binary files.",
    schema=_SCHEMA,
    run=_run,
    prepare=partial(conform, _SCHEMA),
    read_only=True,
    risk="low",
    subject=subjects.of_search,
)
