"""Reads the servers in an `mcp.json` file, under either name for their table, or in a plugin's file."""

import os
from collections.abc import Mapping
from pathlib import Path

from lull import LullError, read_json, suggest

from .config import ServerConfig, fold_spelling, read_server

_SHAPE = '{"mcpServers": {"NAME": {...}}}'


def read_config_file(path: Path, root: Path, problems: list[str], *, is_users_own: bool) -> dict[str, ServerConfig]:
    """Return the file's servers by name, and add what is wrong with the file to `problems`."""
    if not os.path.lexists(path):
        return {}
    try:
        entries = server_entries(path, read_json(path, any_encoding=True))
    except LullError as error:
        problems.append(f"{error}; its servers are off")
        return {}
    return _read_entries(entries, path, variables_in(root), problems, is_users_own=is_users_own)


def read_plugin_servers(
    path: Path, root: Path, variables: Mapping[str, str], inline: object, problems: list[str]
) -> dict[str, ServerConfig]:
    """Return the servers in a plugin's file, or those given `inline`. A plugin may leave out `mcpServers`."""
    try:
        document = read_json(path, any_encoding=True) if inline is None else inline
        if isinstance(document, dict) and not any(map(is_table_key, document)):
            document = {"mcpServers": {key: value for key, value in document.items() if not key.startswith("$")}}
        entries = server_entries(path, document)
    except LullError as error:
        problems.append(f"{error}; its servers are off")
        return {}
    return _read_entries(entries, path, {**variables_in(root), **variables}, problems, is_users_own=False)


def variables_in(root: Path) -> dict[str, str]:
    """What `${NAME}` can stand for in that project."""
    return {"workspaceFolder": str(root), "userHome": os.path.expanduser("~"), **os.environ}


def is_table_key(key: str) -> bool:
    """Whether this key of the file holds the servers."""
    return fold_spelling(key) in ("mcpservers", "servers")


def server_entries(path: Path, document: object) -> dict[str, object]:
    """The members of `mcpServers` and `servers`. Other keys beside them belong to programs that share the file."""
    if not isinstance(document, dict):
        raise LullError(f"{path}: expected {_SHAPE}")
    tables = [value for key, value in document.items() if is_table_key(key)]
    keys = [key for key in document if not key.startswith("$")]
    if keys and not tables:
        hint = suggest(keys[0], ["mcpServers"]) or f"; expected {_SHAPE}"
        raise LullError(f'{path}: unknown key "{keys[0]}"{hint}')

    entries: dict[str, object] = {}
    for table in tables:
        if isinstance(table, dict):
            entries.update(table)
        elif table is not None:
            raise LullError(f'{path}: "mcpServers" must be an object with a member for each server')
    return entries


def _read_entries(
    entries: dict[str, object], path: Path, variables: Mapping[str, str], problems: list[str], *, is_users_own: bool
) -> dict[str, ServerConfig]:
    configs = {}
    for name, entry in entries.items():
        config = read_server(name, entry, str(path), variables, problems)
        if config.trust_hints and not is_users_own:
            config.trust_hints = False
            problems.append(f'{path}: "trustReadOnlyHint" of "{config.name}" counts only in your own mcp.json')
        configs[config.name] = config
    return configs
