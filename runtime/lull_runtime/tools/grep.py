"""The `grep` and `find` tools. The search runs in another process, where an abort can always stop it."""

import json
import os
import re
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from lull_runtime.messages import Json
from lull_runtime.system.encodings import detect, read_line
from lull_runtime.system.globs import search_matcher as matcher
from lull_runtime.system.long_output import ROOM_LINES
from lull_runtime.system.paths import project_root
from lull_runtime.system.processes import stream
from lull_runtime.system.user_files import failure, open_regular
from lull_runtime.tools.ls import Full, Rows
from lull_runtime.tools.paths import printable, resolve_path, shown
from lull_runtime.tools.types import ToolError, ToolResult, ToolUse

MATCHES = 100
PATHS = 1000
_LINE_CHARS = 500
_LINE_BYTES = 8000  # of a line, as the searching process passes it on
_PATH = re.compile(rb"([^\0]*)\0")
_LINE = re.compile(rb"([^\0]*)\0(\d+)([:-])([^\n]*)\n")
_BINARY_WARNING = re.compile(rb".*\(found \"\\0\" byte around offset \d+\)\n", re.DOTALL)

# Run isolated with our own import path, so that no file in the searched folder can stand in for a module.
_SCAN = "import json, sys; sys.path[:] = json.loads(sys.argv[1]); import lull_runtime.tools.scan as s; s.main()"
_TROUBLE = 2  # the exit status after a bad pattern or an unreadable file


async def grep(args: Json, use: ToolUse) -> ToolResult:
    workspace = use.workspace
    path = resolve_path(workspace.cwd, args.get("path", "."))
    folder, target = (path, ".") if os.path.isdir(path) else (path.parent, f"./{path.name}")
    if target != ".":
        with open_regular(path, name := shown(path, workspace.cwd)) as file:
            if detect(file.read(8192)) is None:
                raise ToolError(f"{name}: a binary file; search it with bash")
    if "\n" in args["pattern"]:
        raise ToolError("the pattern holds a line break, but grep searches line by line; search for one line")
    glob = args.get("glob", "") if target == "." else ""
    wanted, prefix = _filter(glob, folder, workspace.cwd), _prefix(folder, workspace.cwd)
    limit, context = args.get("limit", MATCHES), min(args.get("context", 0), ROOM_LINES // 4)
    rows = Rows(limit, "match", "matches")
    last = ("", 0)

    def take(found: re.Match[bytes]) -> None:
        nonlocal last
        file, number, hit = _relative(_BINARY_WARNING.sub(b"", found[1])), int(found[2]), found[3] == b":"
        if not wanted(file) or (not hit and rows.count == limit and (file != last[0] or number > last[1] + context)):
            return
        data = found[4].removesuffix(b"\r")[:_LINE_BYTES]
        text = read_line(data)
        if len(text) > _LINE_CHARS:
            text = workspace.redact(text)[:_LINE_CHARS] + " [cut]"  # redacted first: half a secret goes unnoticed
        sign = found[3].decode()
        rows.add(f"{prefix}{printable(file)}{sign}{number}{sign} {text}", counts=hit)
        last = (file, number) if hit else last

    options = ["--line-number", "--with-filename", "--no-heading", "--no-context-separator", "--crlf"]
    options += [f"--max-columns={_LINE_BYTES}", "--max-columns-preview", f"--context={context}", "--no-mmap"]
    options += ["--ignore-case"] * args.get("ignoreCase", False) + ["--fixed-strings"] * args.get("literal", False)
    if re.fullmatch(r"\*\.\w+", ending := glob.rpartition("/")[2]) and not re.search("[!{]", glob):
        options += [f"--type-add=wanted:{ending}", "--type=wanted"]  # saves work; --glob would override ignore files
    job = {**args, "context": context, "line_bytes": _LINE_BYTES}
    return await _search(folder, target, [*options, "--regexp", args["pattern"]], job, _LINE, take, rows)


async def find(args: Json, use: ToolUse) -> ToolResult:
    cwd = use.workspace.cwd
    folder = resolve_path(cwd, args.get("path", "."))
    try:
        os.scandir(folder).close()
    except OSError as error:
        raise failure(folder, shown(folder, cwd), error) from error
    wanted, prefix = _filter(args["pattern"], folder, cwd), _prefix(folder, cwd)
    rows = Rows(args.get("limit", PATHS), "result", "results")
    folders = {""}

    def enter(parent: str) -> None:
        new = []
        while parent not in folders:
            folders.add(parent)
            new.append(parent)
            parent = parent.rpartition("/")[0]
        for name in filter(wanted, reversed(new)):
            rows.add(f"{prefix}{printable(name)}/")

    def take(found: re.Match[bytes]) -> None:
        file = _relative(found[1])
        enter(file.rpartition("/")[0])
        if not args["pattern"].endswith("/") and wanted(file):
            rows.add(prefix + printable(file))

    return await _search(folder, ".", ["--files"], {}, _PATH, take, rows)


def _relative(path: bytes) -> str:
    return os.fsdecode(path).removeprefix("./")


def _prefix(folder: Path, cwd: Path) -> str:
    name = shown(folder, cwd)
    return "" if name == "." else name.rstrip("/") + "/"


def _filter(glob: str, folder: Path, cwd: Path) -> Callable[[str], bool]:
    """Models write a glob from the searched folder, or from the working directory, or in full."""
    if glob.startswith(inside := str(folder).rstrip("/") + "/"):
        return matcher("/" + glob.removeprefix(inside))
    if (prefix := _prefix(folder, cwd)) and glob.startswith(prefix):
        return matcher(f"{{{glob},/{glob.removeprefix(prefix)}}}")
    return matcher(glob)


async def _search(
    folder: Path,
    target: str,
    options: list[str],
    job: Json,
    record: re.Pattern[bytes],
    take: Callable[[re.Match[bytes]], None],
    rows: Rows,
) -> ToolResult:
    """Run ripgrep with `options`, or our own scan with `job`; both print the same records."""
    rest, taken = b"", False

    def feed(data: bytes) -> None:
        nonlocal rest, taken
        rest, at = rest + data, 0
        while found := record.match(rest, at):
            take(found)
            at, taken = found.end(), True
        rest = rest[at:]

    try:
        status = None
        if ripgrep := shutil.which("rg"):
            common = ["--no-config", "--null", "--hidden", "--glob=!.git", "--sort=path", "--no-messages"]
            if not os.path.exists(project_root(folder) / ".git"):
                common.append("--no-require-git")
            status = (
                await stream([ripgrep, *common, "--no-ignore-messages", *options, "--", target], folder, feed)
            ).status
        # A pattern that ripgrep refuses, such as one that looks ahead, may be fine for Python.
        if status is None or (status not in (0, 1) and rest and not taken):
            rest = b""
            path = json.dumps([entry for entry in sys.path if os.path.isabs(entry)])
            argv = [sys.executable, "-I", "-c", _SCAN, path, json.dumps({**job, "target": target})]
            status = (await stream(argv, folder, feed)).status
    except Full as full:
        return rows.result(str(full))
    if status not in (0, 1, _TROUBLE) or (status == _TROUBLE and rest and not taken):
        cause = rest.decode(errors="replace").strip().rpartition("\n")[2][-500:]
        raise ToolError(cause or f"the search ended with status {status}; try a narrower one")
    return rows.result("Some files or folders could not be read." if status == _TROUBLE else "")
