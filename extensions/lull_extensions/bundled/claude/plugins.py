"""Reads a plugin in Claude's layout: its manifest, and where that says its parts are."""

import os
from pathlib import Path
from typing import Any

from lull import LullError, McpServerFile, read_json

from .places import Place

MANIFEST = ".claude-plugin/plugin.json"


def read_manifest(folder: Path) -> dict[str, Any]:
    """The plugin's manifest; empty if it has none. Raises `LullError`."""
    path = folder / MANIFEST
    manifest = read_json(path) if os.path.lexists(path) else {}
    if not isinstance(manifest, dict):
        raise LullError(f'{path}: expected an object such as {{"name": "NAME"}}')
    return manifest


def plugin_place(folder: Path, plugin: str, data: Path) -> Place:
    """The place of the plugin in `folder`, whose own files go to `data`. Raises `LullError`."""
    manifest = read_manifest(folder)
    return Place(
        "plugin",
        folder,
        settings=[*_paths(folder, manifest, "hooks", "hooks/hooks.json"), folder / MANIFEST],
        skills=_paths(folder, manifest, "skills", "skills"),
        commands=_paths(folder, manifest, "commands", "commands"),
        agents=_paths(folder, manifest, "agents", "agents"),
        plugin=plugin,
        variables={"CLAUDE_PLUGIN_ROOT": str(folder), "CLAUDE_PLUGIN_DATA": str(data)},
    )


def mcp_files(place: Place) -> list[McpServerFile]:
    """What to send to the channel `mcp:add_file` for each of the plugin's tables of servers."""
    manifest = read_manifest(place.folder)
    paths = filter(os.path.lexists, _paths(place.folder, manifest, "mcpServers", ".mcp.json"))
    variables = dict(place.variables)
    files = [McpServerFile(path=str(path), variables=variables) for path in paths]
    if isinstance(manifest.get("mcpServers"), dict):
        files.append(
            McpServerFile(path=str(place.folder / MANIFEST), variables=variables, servers=manifest["mcpServers"])
        )
    return files


def _paths(folder: Path, manifest: dict[str, Any], key: str, default: str) -> list[Path]:
    """The default path, and those that the manifest adds. An object in their place is the part itself."""
    added = manifest.get(key) or []
    if isinstance(added, dict) and key in ("hooks", "mcpServers"):
        added = []
    paths = [folder / default]
    for written in added if isinstance(added, list) else [added]:
        relative = str(written).removeprefix("${CLAUDE_PLUGIN_ROOT}/")
        path = Path(os.path.normpath(folder / relative))
        if not isinstance(written, str) or not path.is_relative_to(folder) or not os.path.exists(path):
            raise LullError(f'{folder / MANIFEST}: "{key}" names {written!r}, which is no path inside the plugin')
        paths.append(path)
    return list(dict.fromkeys(paths))
