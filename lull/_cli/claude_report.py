"""What `lull doctor` and `lull ext install` say of hooks, plugins and `.claude` folders. It runs none of them."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from lull_extensions.bundled.claude.decisions import Decisions
from lull_extensions.bundled.claude.places import Place, find_places
from lull_extensions.bundled.claude.plugins import MANIFEST, plugin_place
from lull_extensions.bundled.claude.survey import Survey
from lull_extensions.install.inventory import Inventory
from lull_runtime.config.search_paths import ResourceFolder
from lull_runtime.system.paths import project_root
from lull_runtime.system.safe_text import escape_name
from lull_runtime.system.units import counted


def findings(inventory: Inventory) -> Iterator[tuple[Literal["ok", "note", "broken"], str]]:
    """A verdict and a line for each finding. An untrusted project is read too, so that nothing in it goes unnamed."""
    places = _places(inventory, trusted=True)
    if places and not _is_enabled(inventory):
        yield "note", f"{places[0].folder} is not used, as the extension claude is off"
        return
    survey = Survey.of(places)
    for problem in survey.problems:
        yield "broken", problem
    for note in survey.unsupported:
        yield "note", note

    decisions = Decisions(inventory.paths.data)
    for file in dict.fromkeys(hook.file for hook in survey.hooks):
        hooks = [hook for hook in survey.hooks if hook.file == file]
        off = [hook for hook in hooks if not decisions.may_run(hook)]
        if hooks[0].place.owner == "project" and not inventory.settings.trust:
            yield "note", f"{file}: {counted(len(hooks), 'hook')} will not run until you trust the project"
        elif off:
            yield "note", f"{file}: {counted(len(off), 'hook')} will not run until you allow that; see /hooks"
        else:
            yield "ok", f"{file}: {counted(len(hooks), 'hook')}"


def prompt_folders(inventory: Inventory) -> list[ResourceFolder]:
    """The folders of skills and commands that the extension would add."""
    folders = []
    if _is_enabled(inventory):
        for place in _places(inventory, trusted=bool(inventory.settings.trust)):
            folders += [ResourceFolder("skills", folder) for folder in place.skills]
            folders += [ResourceFolder("prompts", folder) for folder in place.commands]
    return folders


def describe_plugin(folder: Path) -> list[str]:
    """The hooks of the plugin in `folder`, and what of it does not work; nothing for any other extension."""
    survey = Survey.of(_plugin_in(folder))
    hooks = [f"It runs on {escape_name(hook.trigger)}: {escape_name(hook.command_line)}" for hook in survey.hooks]
    return [*hooks, *survey.problems, *survey.unsupported]


def _is_enabled(inventory: Inventory) -> bool:
    return any(source.id == "claude" and source.kind == "bundled" for source in inventory.active())


def _places(inventory: Inventory, *, trusted: bool) -> list[Place]:
    places = find_places(inventory.paths.config, project_root(inventory.cwd), inventory.cwd, trusted=trusted)
    for source in inventory.active():
        if source.kind == "installed" and source.path:
            places += _plugin_in(source.path)
    return places


def _plugin_in(folder: Path) -> list[Place]:
    if not os.path.isfile(folder / MANIFEST):
        return []
    return [plugin_place(folder, folder.name, data=folder)]  # nothing runs, so no data is written
