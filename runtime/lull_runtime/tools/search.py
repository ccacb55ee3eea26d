"""What `grep` and `find` share. The search runs in another process, where an abort can always stop it."""

import asyncio
import json
import os
import re
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from lull_runtime.errors import ToolError
from lull_runtime.immutable import immutable
from lull_runtime.messages import Json
from lull_runtime.system.globs import Matcher, search_matcher
from lull_runtime.system.paths import project_root
from lull_runtime.system.processes import stream
from lull_runtime.system.safe_text import escape_name
from lull_runtime.tools.paths import plain_name, shown
from lull_runtime.tools.result_list import ListFull, ResultList
from lull_runtime.tools.types import ToolResult

# Run isolated with our own import path, so that no file in the searched folder can stand in for a module.
_SCAN = "import json, sys; sys.path[:] = json.loads(sys.argv[1]); import lull_runtime.tools.scan as s; s.main()"
_RIPGREP_OPTIONS = (
    "--no-config",
    "--null",
    "--hidden",
    "--glob=!.git",
    "--sort=path",
    "--no-messages",
    "--no-ignore-messages",
)
_FILE_NAME = re.compile(rb"(?P<path>[^\0]*)\0")
_FILES_PER_SCAN = 200  # their names must fit into one argument
_NOTE_SECONDS = 2
_FINE = (0, 1)  # the exit statuses with matches and without
_TROUBLE = 2  # the exit status after a bad pattern or an unreadable file


@immutable
class Search:
    """One search, as ripgrep and `scan.py` are each told of it. Both print the same records."""

    folder: Path
    target: str  # "." or one file in the folder
    ripgrep_options: list[str]
    scan_job: Json
    record: re.Pattern[bytes]
    file_options: tuple[str, ...] = ()  # those of ripgrep's options that choose the files
    may_have_anchors: bool = False  # whether the pattern may hold `^` or `$`


Take = Callable[[re.Match[bytes]], None]


def listing(folder: Path) -> Search:
    """Return the search that names each file in the folder."""
    return Search(folder, ".", ["--files"], {}, _FILE_NAME)


def named_folder(glob: str, folder: Path, cwd: Path) -> str | None:
    """Return the folder that a call asks for by name, in its glob or its path, relative to the searched one."""
    names = glob.removeprefix(f"{folder}/").removeprefix("./").split("/")
    for count in range(len(names), 0, -1):
        named = os.path.normpath("/".join(names[:count]))
        path = folder / named
        is_inside = path.is_relative_to(folder) and os.path.realpath(path) == str(path)
        if named != "." and ".git" not in names and is_inside and os.path.isdir(path):
            return named
    return "." if folder_prefix(folder, cwd) else None


async def run_search(search: Search, take: Take, results: ResultList, named: str | None = None) -> ToolResult:
    """Give each record of the search to `take`, which fills `results`. The folder `named` counts even if ignored."""
    result = await _run_once(search, take, results)
    if not results.is_empty or named is None or await _lists_a_file_in(search.folder, named):
        return result
    options = (*search.file_options, "--no-ignore")
    job = {**search.scan_job, "no_ignore": True}
    return await _run_once(replace(search, target=f"./{named}", file_options=options, scan_job=job), take, results)


async def _lists_a_file_in(folder: Path, named: str) -> bool:
    return await _first_file(listing(folder), lambda name: named == "." or name.startswith(f"{named}/")) is not None


async def note_on_ignored(folder: Path, wanted: Matcher, prefix: str) -> str:
    """For a search that found nothing: say so if only ignored files match its glob. It gives up in a large tree."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_NOTE_SECONDS):
            if await _first_file(listing(folder), wanted) is not None:
                return ""
            everything = replace(listing(folder), file_options=("--no-ignore",), scan_job={"no_ignore": True})
            name = await _first_file(everything, wanted)
            if name is not None:
                return f"Only ignored files match, such as {prefix}{escape_name(name)}. Name its folder as path."
    return ""


async def _first_file(search: Search, wanted: Matcher) -> str | None:
    names = []

    def take(record: re.Match[bytes]) -> None:
        name = relative_name(record["path"])
        if wanted(name):
            names.append(name)
            raise ListFull

    await _run_once(search, take, ResultList(1, "file", "files"))
    return names[0] if names else None


async def _run_once(search: Search, take: Take, results: ResultList) -> ToolResult:
    records = _Records(search.record, take)
    try:
        status = await _by_ripgrep(search, records)
        # A pattern that ripgrep refuses, such as one that looks ahead, may be fine for Python.
        if status is None or (status not in _FINE and records.only_complained):
            records = _Records(search.record, take)
            status = await _by_scan(search, records)
        elif search.may_have_anchors:
            await _scan_files_with_bare_returns(search, take, records.paths)
    except ListFull as full:
        return results.result(str(full))
    if status in _FINE:
        return results.result()
    if status == _TROUBLE and not records.only_complained:
        return results.result("Some files or folders could not be read.")
    last_line = records.rest.decode(errors="replace").strip().rpartition("\n")[2]
    raise ToolError(last_line[-500:] or f"the search ended with status {status}; try a narrower one")


async def _scan_files_with_bare_returns(search: Search, take: Take, matched: set[bytes]) -> None:
    """Search again where lines end with CR alone, at which ripgrep's `^` and `$` do not match."""
    options = ["--sort=none", "--files-with-matches", "--regexp", r"(?-u)\r[^\r]"]
    found = _Records(_FILE_NAME, lambda record: None)
    await _by_ripgrep(replace(search, ripgrep_options=options), found)
    files = sorted(map(os.fsdecode, found.paths - matched))
    for start in range(0, len(files), _FILES_PER_SCAN):
        job = {**search.scan_job, "files": files[start : start + _FILES_PER_SCAN]}
        await _by_scan(replace(search, scan_job=job), _Records(search.record, take))


def relative_name(path: bytes) -> str:
    """Return a record's path as text, relative to the searched folder."""
    return os.fsdecode(path).removeprefix("./").removeprefix("./")


def folder_prefix(folder: Path, cwd: Path) -> str:
    """Return what goes before a name in `folder` to make a path that the model can use."""
    name = shown(folder, cwd)
    if name == ".":
        return ""
    return name.rstrip("/") + "/"


def glob_filter(glob: str, folder: Path, cwd: Path) -> Matcher:
    """Compile a glob for names in `folder`. Models write one from there, from the working directory, or in full."""
    readings = [_compile_glob(glob, folder, cwd)]
    if "[" in glob:  # web frameworks have folders with names such as [id]
        readings.append(_compile_glob(re.sub(r"(?<!\\)[][]", r"\\\g<0>", glob), folder, cwd))
    agree = all if glob.startswith("!") else any

    def matches(name: str) -> bool:
        if name.isascii() and len(readings) == 1:
            return readings[0](name)
        return agree(reading(spelling) for reading in readings for spelling in (name, plain_name(name)))

    return matches


def _compile_glob(glob: str, folder: Path, cwd: Path) -> Matcher:
    absolute = str(folder).rstrip("/") + "/"
    if glob.startswith(absolute):
        return search_matcher("/" + glob.removeprefix(absolute))
    from_folder = search_matcher(glob)
    prefix = folder_prefix(folder, cwd)
    if not prefix or not glob.startswith(prefix):
        return from_folder
    from_cwd = search_matcher("/" + glob.removeprefix(prefix))
    return lambda name: from_folder(name) or from_cwd(name)


class _Records:
    """Cuts a program's output into records."""

    def __init__(self, record: re.Pattern[bytes], take: Callable[[re.Match[bytes]], None]) -> None:
        self.rest = b""
        self.paths: set[bytes] = set()  # of the records so far
        self._record = record
        self._take = take

    @property
    def only_complained(self) -> bool:
        return bool(self.rest) and not self.paths

    def feed(self, data: bytes) -> None:
        data = self.rest + data
        at = 0
        found = self._record.match(data)
        while found:
            self._take(found)
            self.paths.add(found["path"])
            at = found.end()
            found = self._record.match(data, at)
        self.rest = data[at:]


async def _by_ripgrep(search: Search, records: _Records) -> int | None:
    """Return ripgrep's exit status, or None if it is not installed."""
    ripgrep = shutil.which("rg")
    if ripgrep is None:
        return None
    argv = [ripgrep, *_RIPGREP_OPTIONS, *search.file_options, *search.ripgrep_options]
    if not os.path.exists(project_root(search.folder) / ".git"):
        argv.append("--no-require-git")
    ending = await stream([*argv, "--", search.target], search.folder, records.feed)
    return ending.status


async def _by_scan(search: Search, records: _Records) -> int:
    import_path = json.dumps([entry for entry in sys.path if os.path.isabs(entry)])
    job = json.dumps({**search.scan_job, "target": search.target})
    ending = await stream([sys.executable, "-I", "-c", _SCAN, import_path, job], search.folder, records.feed)
    return ending.status
