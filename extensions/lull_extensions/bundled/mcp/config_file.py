"""Reads an `mcp.json` file as people save it: with comments, trailing commas and either name for its table."""

import json
import os
import re
from pathlib import Path

from lull import LullError, read_text, suggest

from .config import ServerConfig, fold_spelling, read_server

_SHAPE = '{"mcpServers": {"NAME": {...}}}'
# The two patterns match strings too, so that nothing inside a string is taken for a comment or a comma.
_STRING = r'(?P<string>"(?:[^"\\\n]|\\.)*+"?)'
_COMMENT_OR_HARD_SPACE = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?(?:\*/|\Z)|\u00a0", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[}}\]])")


def read_config_file(path: Path, root: Path, problems: list[str], *, is_users_own: bool) -> dict[str, ServerConfig]:
    """Return the file's servers by name, and add what is wrong with the file to `problems`."""
    try:
        entries = _server_entries(_parse_json(read_text(path)))
    except OSError as error:
        if os.path.lexists(path):
            problems.append(f"{path}: cannot be read: {error.strerror}")
        return {}
    except json.JSONDecodeError as error:
        problem = f"{path}:{error.lineno}: not valid JSON, so its servers are off: {error.msg}"
        if "escape" in error.msg:
            problem += r"; write a backslash as \\"
        problems.append(problem)
        return {}
    except (LullError, ValueError, RecursionError) as error:
        problems.append(f"{path}: its servers are off: {error}")
        return {}

    variables = {"workspaceFolder": str(root), "userHome": os.path.expanduser("~"), **os.environ}
    configs = {}
    for name, entry in entries.items():
        config = read_server(name, entry, str(path), variables, problems)
        if config.trust_hints and not is_users_own:
            config.trust_hints = False
            problems.append(f'{path}: "trustReadOnlyHint" of "{config.name}" counts only in your own mcp.json')
        configs[config.name] = config
    return configs


def _parse_json(text: str) -> object:
    text = _COMMENT_OR_HARD_SPACE.sub(_blank_unless_string, text)
    text = _TRAILING_COMMA.sub(_blank_unless_string, text)
    if not text.strip():
        return {}
    return json.loads(text, object_pairs_hook=_object_with_unique_keys)


def _blank_unless_string(match: re.Match[str]) -> str:
    if match["string"]:
        return match["string"]
    return " " + "\n" * match[0].count("\n")  # line breaks stay, so that an error names the right line


def _object_with_unique_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    members: dict[str, object] = {}
    for written, value in pairs:
        key = written.strip()
        if key in members:
            raise LullError(f'"{key}" is given twice in one object; remove or rename one')
        members[key] = value
    return members


def _server_entries(document: object) -> dict[str, object]:
    """The members of `mcpServers` and `servers`. Other keys beside them belong to programs that share the file."""
    if not isinstance(document, dict):
        raise LullError(f"expected {_SHAPE}")
    tables = [value for key, value in document.items() if fold_spelling(key) in ("mcpservers", "servers")]
    keys = [key for key in document if not key.startswith("$")]
    if keys and not tables:
        hint = suggest(keys[0], ["mcpServers"]) or f"; expected {_SHAPE}"
        raise LullError(f'unknown key "{keys[0]}"{hint}')

    entries: dict[str, object] = {}
    for table in tables:
        if isinstance(table, dict):
            entries.update(table)
        elif table is not None:
            raise LullError('"mcpServers" must be an object with a member for each server')
    return entries
