"""Finds the syntax errors that a change brings into a file. Each parser is imported on first use."""

import ast
import importlib
import json
import re
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from lull_runtime import limits
from lull_runtime.errors import LullError
from lull_runtime.system.encodings import legible
from lull_runtime.system.programs import run_program
from lull_runtime.system.safe_text import one_line
from lull_runtime.tools.diff import ChangedLines
from lull_runtime.tools.notebooks import is_notebook_name, parse_notebook, python_cells

_MAX_CHARS = limits.MB
_PYTHON_CHARS_IN_PROCESS = 100_000  # `ast.parse` lets no other thread run, so keys would wait for a longer text
_PARSE_PYTHON = "import ast, sys; ast.parse(sys.stdin.buffer.read().decode())"
_LISTED = 5
_JSON_WITH_COMMENTS = re.compile(r"/([tj]sconfig[^/]*|\.?devcontainer|\.eslintrc|\.(vscode|zed)/[^/]*)\.json$")


class _Error(NamedTuple):
    """One syntax error in a file."""

    line: int  # counting from 1
    message: str


def new_syntax_errors(path: Path, old: str | None, new: str, changes: list[ChangedLines]) -> str:
    """Describe the errors that `new` has and `old` had not. Returns "" if there are none, or no parser fits."""
    suffix = path.suffix.lower()
    if is_notebook_name(path.name) and parse_notebook(new):
        return _in_notebook(old or "", new)
    parse = _STOP_AT_FIRST_ERROR.get(suffix) or _FIND_ALL_ERRORS.get(suffix)
    if parse is None or max(len(new), len(old or "")) > _MAX_CHARS or _JSON_WITH_COMMENTS.search(str(path)):
        return ""
    new = legible(new)
    try:
        errors = parse(new)
        earlier = parse(legible(old)) if errors and old else []
    except (RecursionError, MemoryError, ValueError):  # past one of the parser's own limits
        return ""
    has_macros = suffix in _WITH_MACROS
    if earlier and has_macros:  # they have misled the parser, and any change can move what it reports
        return ""
    for before in earlier:
        place = _place_now(before.line, changes)
        errors = [error for error in errors if not (error.line in place and error.message == before.message)]
        if suffix in _STOP_AT_FIRST_ERROR:  # one further down may have been there all along
            errors = [error for error in errors if error.line < place.stop or _is_changed(error.line, changes)]
    if not errors:
        return ""
    lines = new.split("\n")
    heading = "New syntax error" if len(errors) == 1 else "New syntax errors"
    rows = [f"{heading}, unless a macro misleads the parser:" if has_macros else f"{heading}:"]
    for error in errors[:_LISTED]:
        rows.append(f"line {error.line}: {error.message}")
        if error.line <= len(lines) and lines[error.line - 1].strip():
            rows.append(f"    {one_line(lines[error.line - 1].strip(), 200)}")
    if len(errors) > _LISTED:
        rows.append(f"and {len(errors) - _LISTED} more")
    return "\n".join(rows)


def _in_notebook(old: str, new: str) -> str:
    """Describe the errors of the changed cells, less those that some cell had before."""
    old_sources = set(python_cells(old).values())
    cells = python_cells(new)
    try:
        earlier = {error.message for source in old_sources - set(cells.values()) for error in _python(source)}
        errors = [(number, _python(source)) for number, source in cells.items() if source not in old_sources]
    except (RecursionError, MemoryError, ValueError):
        return ""
    return "\n".join(
        f"New syntax error in cell {number}, line {error.line}: {error.message}"
        for number, found in errors
        for error in found
        if error.message not in earlier
    )


def _place_now(line: int, changes: list[ChangedLines]) -> range:
    """Return the numbers of the lines that stand where the old line of this number stood."""
    shift = 0
    for change in changes:
        if line <= change.old_start:
            break
        if line <= change.old_end:
            return range(change.new_start + 1, max(change.new_end, change.new_start + 1) + 1)
        shift = change.new_end - change.old_end
    return range(line + shift, line + shift + 1)


def _is_changed(line: int, changes: list[ChangedLines]) -> bool:
    return any(change.new_start < line <= change.new_end for change in changes)


def _python(text: str) -> list[_Error]:
    if len(text) > _PYTHON_CHARS_IN_PROCESS and _passes([sys.executable, "-I", "-S", "-c", _PARSE_PYTHON], text):
        return []
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(text)
    except SyntaxError as error:
        # A line number in the message would make an error that has only moved look new.
        message = re.sub(r" \(detected at line \d+\)| on line \d+", "", error.msg)
        return [_Error(error.lineno or 1, message)]
    return []


def _json(text: str) -> list[_Error]:
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        return [_Error(error.lineno, error.msg.removesuffix(" at"))]
    return []


def _toml(text: str) -> list[_Error]:
    import tomllib

    from lull_runtime.config.toml_files import line_and_cause

    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        return [_Error(*line_and_cause(error, text))]
    return []


def _yaml(text: str) -> list[_Error]:
    import yaml

    try:
        for _ in yaml.parse(text, yaml.SafeLoader):  # events only, so a program's own tags are fine
            pass
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        return [_Error(line, error.problem or "invalid syntax")]
    except yaml.reader.ReaderError as error:
        return [_Error(text.count("\n", 0, error.position) + 1, error.reason)]
    return []


def _shell(text: str) -> list[_Error]:
    """The grammar stumbles over some valid scripts and an old bash over others, so both must object."""
    errors = _by_tree_sitter("bash", text)
    if errors and _passes(["bash", "-n", "-O", "extglob"], text):
        return []
    return errors


def _passes(checker: list[str], text: str) -> bool:
    try:
        return run_program(checker, input=text.encode(), timeout=5).ok
    except (LullError, OSError):
        return False


def _by_tree_sitter(grammar: str, text: str, function: str = "language") -> list[_Error]:
    from tree_sitter import Language, Parser

    language = Language(getattr(importlib.import_module(f"tree_sitter_{grammar}"), function)())
    data = text.encode()
    tree = Parser(language).parse(data)
    errors = set()
    waiting = [tree.root_node]
    while waiting:
        node = waiting.pop()
        if not node.has_error and not node.is_missing:
            continue
        faulty = [child for child in node.children if child.has_error or child.is_missing]
        waiting += faulty
        if not faulty:
            message = f'missing "{node.type}"' if node.is_missing else "invalid syntax, here or soon after"
            errors.add(_Error(data.count(b"\n", 0, node.start_byte) + 1, message))
    return sorted(errors)


_Parse = Callable[[str], list[_Error]]
_STOP_AT_FIRST_ERROR: dict[str, _Parse] = {
    ".py": _python,
    ".pyi": _python,
    ".json": _json,
    ".ipynb": _json,
    ".toml": _toml,
    ".yaml": _yaml,
    ".yml": _yaml,
}
_WITH_MACROS: dict[str, _Parse] = {
    ".c": partial(_by_tree_sitter, "c"),
    **dict.fromkeys((".h", ".cc", ".cpp", ".cxx", ".hh", ".hpp"), partial(_by_tree_sitter, "cpp")),
}
_FIND_ALL_ERRORS: dict[str, _Parse] = {
    **_WITH_MACROS,
    **dict.fromkeys((".js", ".jsx", ".mjs", ".cjs"), partial(_by_tree_sitter, "javascript")),
    **dict.fromkeys((".ts", ".mts", ".cts"), partial(_by_tree_sitter, "typescript", function="language_typescript")),
    **dict.fromkeys((".sh", ".bash"), _shell),
    ".tsx": partial(_by_tree_sitter, "typescript", function="language_tsx"),
    ".go": partial(_by_tree_sitter, "go"),
    ".rs": partial(_by_tree_sitter, "rust"),
    ".java": partial(_by_tree_sitter, "java"),
    ".rb": partial(_by_tree_sitter, "ruby"),
    ".cs": partial(_by_tree_sitter, "c_sharp"),
    ".php": partial(_by_tree_sitter, "php", function="language_php"),
}
