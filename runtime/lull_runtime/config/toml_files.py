"""Parses and edits the TOML files that people write, and says on which line a mistake is."""

import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lull_runtime.config.checking import Fault, Keys, Table, dotted
from lull_runtime.errors import SetupError

_KEY = r"""(?:[\w-]+|"(?:[^"\\]|\\.)*"|'[^']*')"""
_DEFINITION = re.compile(rf"\s*(?P<brackets>\[*)\s*(?P<keys>{_KEY}(?:\s*\.\s*{_KEY})*)\s*[=\]]")
_TYPOGRAPHIC = re.compile("[“”‘’\u00a0]")


def parse_toml(path: Path, text: str, way_out: str = "") -> Table:
    """Parse the text of `path`. Raises SetupError with the line and the likely cause, and then `way_out`."""
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        number, cause = line_and_cause(error, text)
    advice = _advice(cause, text.split("\n")[number - 1])
    raise SetupError(f"{path}:{number}: not valid TOML: {cause[:1].lower()}{cause[1:]}{advice}{way_out}")


def line_and_cause(error: Exception, text: str) -> tuple[int, str]:
    """Return the line, counting from 1, at which tomllib failed to parse `text`, and its reason."""
    # Before Python 3.14, tomllib gives the position only in its message.
    found = re.fullmatch(r"(.*) \(at (?:line (\d+), column \d+|end of document)\)", str(error), re.DOTALL)
    last_line = text.rstrip().count("\n") + 1
    if found is None:
        return last_line, str(error)
    return int(found[2] or last_line), found[1]


def describe_faults(path: Path, text: str, faults: Iterable[Fault]) -> list[str]:
    """One `path:line: cause` for each fault, in the order of the file."""
    faults = list(faults)
    if not faults:
        return []
    lines = _lines_of_keys(text)
    placed = sorted((_line_of(fault.keys, lines), fault.cause) for fault in faults)
    return [f"{path}:{line}: {cause}" for line, cause in placed]


def with_key(text: str, keys: Keys, value: object) -> str:
    """The text with one key set, or deleted if `value` is None. Comments and layout stay. Raises SetupError."""
    import tomlkit
    from tomlkit.exceptions import TOMLKitError

    if not keys:
        raise SetupError("no setting was named; give at least one key")
    try:
        document = tomlkit.parse(text)
        _set_key(document, keys, value)
        changed = tomlkit.dumps(document)
        changed.encode()  # a lone surrogate fails here
    except (TOMLKitError, TypeError, ValueError) as error:
        raise SetupError(f"{dotted(keys)} was not saved: TOML cannot hold that value ({error})") from error
    return changed


def _set_key(table: Any, keys: Keys, value: object) -> None:
    key, *inner_keys = keys
    if inner_keys and isinstance(table.get(key), dict):
        _set_key(table[key], tuple(inner_keys), value)
    elif value is not None:
        for inner_key in reversed(inner_keys):
            value = {inner_key: value}
        table[key] = value
    elif not inner_keys and key in table:
        del table[key]


def _advice(cause: str, line: str) -> str:
    if _TYPOGRAPHIC.search(line):
        return " (use straight quotes and plain spaces)"
    if "\\" in line:
        return " (put text with backslashes in 'single quotes')"
    if cause == "Invalid value":
        return ' (text needs "quotes"; true and false are lower case)'
    return ""


def _line_of(keys: Keys, lines: dict[Keys, int]) -> int:
    """The line of the key, or else of the nearest table around it."""
    while keys and keys not in lines:
        keys = keys[:-1]
    return lines.get(keys, 1)


def _lines_of_keys(text: str) -> dict[Keys, int]:
    """Where each key and table first appears. `tomllib` keeps no positions."""
    lines: dict[Keys, int] = {}
    table: Keys = ()
    for number, line in enumerate(text.split("\n"), 1):
        found = _DEFINITION.match(line)
        if not found:
            continue
        keys = tuple(key.strip("\"'") for key in re.findall(_KEY, found["keys"]))
        if found["brackets"]:
            table = keys
        else:
            keys = table + keys
        for length in range(1, len(keys) + 1):
            lines.setdefault(keys[:length], number)
    return lines
