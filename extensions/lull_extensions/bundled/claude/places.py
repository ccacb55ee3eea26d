"""Finds the folders that hold hooks, skills and commands."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

# "lull" is Lull's own settings folder, and "user" is ~/.claude.
Owner = Literal["lull", "user", "project", "plugin"]


class Place(NamedTuple):
    """One folder of a set-up, and where its parts would be."""

    owner: Owner
    folder: Path
    settings: Sequence[Path]  # the files that may hold hooks
    skills: Sequence[Path] = ()
    commands: Sequence[Path] = ()
    project: Path | None = None  # the folder that it is in, if it is a project's
    plugin: str | None = None  # the id of the extension that a plugin is installed as
    variables: Mapping[str, str] = {}  # for its hooks' environment and its prompts
    agents: Sequence[Path] = ()


def find_places(config: Path, root: Path, cwd: Path, *, trusted: bool) -> list[Place]:
    """The places that exist, the nearest to `cwd` first. A project has none until it is trusted."""
    users = Path(os.path.expanduser("~/.claude"))
    places = []
    if trusted:
        for parent in (cwd, *cwd.parents):
            folder = parent / ".claude"
            if parent.is_relative_to(root) and os.path.isdir(folder) and not _is_same(folder, users):
                places.append(_claude_folder("project", folder, parent))
        if not _is_same(root / ".lull", config):
            places += _lull_folder("project", root / ".lull", root)
    places += _lull_folder("lull", config, None)
    if os.path.isdir(users):
        places.append(_claude_folder("user", users, None))
    return places


def _claude_folder(owner: Owner, folder: Path, project: Path | None) -> Place:
    settings = [folder / "settings.json", folder / "settings.local.json"]
    return Place(
        owner, folder, settings, [folder / "skills"], [folder / "commands"], project, agents=[folder / "agents"]
    )


def _lull_folder(owner: Owner, folder: Path, project: Path | None) -> list[Place]:
    settings = [folder / "hooks.json", folder / "settings.json"]
    if not any(map(os.path.lexists, settings)):
        return []
    return [Place(owner, folder, settings, project=project)]


def _is_same(one: Path, other: Path) -> bool:
    return os.path.exists(one) and os.path.realpath(one) == os.path.realpath(other)
