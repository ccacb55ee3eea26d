"""Reads the files of a set-up, and lists what is wrong in them and what Lull does not support. It runs nothing."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lull import LullError, counted, read_front_matter, read_json

from .hook_config import Hook, HookTable, event_named
from .permission_rules import to_lull_rules
from .places import Place
from .plugins import MANIFEST

# Keys that set nothing, or that `plugins.py` reads.
_HARMLESS_KEYS = ("$schema", "description")
_MANIFEST_KEYS = (
    "name",
    "displayName",
    "version",
    "author",
    "homepage",
    "repository",
    "license",
    "keywords",
    "commands",
    "skills",
    "agents",
    "mcpServers",
    "hooks",
)
_UNSUPPORTED_ENTRIES = ("rules", "output-styles", ".lsp.json")
_UNSUPPORTED_FIELDS = ("allowed-tools", "model", "effort", "context", "agent", "hooks", "user-invocable", "paths")


@dataclass
class Survey:
    """All that was found. Each of `problems` and `unsupported` is one line that names its file."""

    hooks: list[Hook] = field(default_factory=list)
    rules: dict[Path, dict[str, list[str]]] = field(default_factory=dict)  # "deny" and "ask", by file
    problems: list[str] = field(default_factory=list)
    unsupported: list[str] = field(default_factory=list)
    _hooks_disabled: set[Path] = field(default_factory=set)  # the folders whose settings say so

    @classmethod
    def of(cls, places: Iterable[Place]) -> "Survey":
        """Read these places."""
        survey = cls()
        for place in places:
            for file in filter(os.path.lexists, place.settings):
                survey._read_settings(place, file)
            if place.folder in survey._hooks_disabled:
                survey.hooks = [hook for hook in survey.hooks if hook.place is not place]
            survey._name(place.folder, [*_unsupported_entries(place), *_unsupported_fields(place)])
        return survey

    def _read_settings(self, place: Place, file: Path) -> None:
        try:
            settings = read_json(file)
        except LullError as error:
            self.problems.append(f"{error}; its hooks and rules are off")
            return
        if not isinstance(settings, dict):
            self.problems.append(f'{file}: its hooks and rules are off: expected an object such as {{"hooks": ...}}')
            return
        if file == place.folder / MANIFEST:
            inline_hooks = settings.get("hooks")
            settings = {key: value for key, value in settings.items() if key not in _MANIFEST_KEYS}
            if isinstance(inline_hooks, dict):
                settings["hooks"] = inline_hooks.get("hooks", inline_hooks)

        table = HookTable(place, file)
        unsupported = []
        for key, value in settings.items():
            if key == "hooks":
                table.read({} if value is None else value)
            elif event_named(key):  # the table of events, without "hooks" around it
                table.read({key: value})
            elif key == "disableAllHooks":
                if value is True:
                    self._hooks_disabled.add(place.folder)
            elif key == "permissions" and isinstance(value, dict):
                unsupported += self._read_permissions(place, file, value)
            elif key not in _HARMLESS_KEYS:
                unsupported.append(key)
        self.hooks += table.hooks
        self.problems += table.problems
        self._name(file, [*table.unsupported, *unsupported])

    def _read_permissions(self, place: Place, file: Path, permissions: dict[str, Any]) -> list[str]:
        """Keep the rules that restrict. Returns what is not supported."""
        unsupported = []
        rules: dict[str, list[str]] = {"deny": [], "ask": []}
        for key, value in permissions.items():
            if key not in rules:
                if value:
                    unsupported.append(f"permissions.{key}")
                continue
            for rule in value if isinstance(value, list) else [value]:
                translated = to_lull_rules(rule, place.project, place.project or place.folder)
                rules[key] += translated
                if not translated:
                    unsupported.append(f"the {key} rule {rule}")
        if any(rules.values()):
            self.rules[file] = rules
        return unsupported

    def _name(self, path: Path, unsupported: list[str]) -> None:
        if unsupported:
            self.unsupported.append(f"{path}: not supported: {', '.join(dict.fromkeys(unsupported))}")


def _unsupported_entries(place: Place) -> list[str]:
    if not place.commands:  # one of Lull's own folders
        return []
    return [name for name in _UNSUPPORTED_ENTRIES if os.path.exists(place.folder / name)]


def _unsupported_fields(place: Place) -> list[str]:
    """The fields of its skills and commands that change nothing in Lull, each with where it is."""
    files = [file for folder in place.skills for file in folder.glob("*/SKILL.md")]
    files += [file for folder in place.commands for file in folder.rglob("*.md")]
    users: dict[str, list[Path]] = {}
    for file in sorted(files):
        with suppress(OSError, LullError):  # reported when it is loaded
            fields, _ = read_front_matter(file)
            for key in _UNSUPPORTED_FIELDS:
                if key in fields:
                    users.setdefault(key, []).append(file)

    found = []
    for key, (first, *others) in users.items():
        more = f" and {counted(len(others), 'other file')}" if others else ""
        found.append(f"{key} in {first.relative_to(place.folder)}{more}")
    return found
