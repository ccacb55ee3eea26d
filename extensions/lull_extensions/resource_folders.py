"""The folders of skills, prompts, themes and agents that the loaded extensions bring."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import get_args

from lull_extensions.extension import Extension
from lull_runtime.config.search_paths import ResourceFolder, ResourceKind


def resource_folders(extensions: Iterable[Extension]) -> list[ResourceFolder]:
    """In load order, the folders that each extension registered and then those in its package."""
    folders = []
    for extension in extensions:
        folders += extension.resource_folders
        registered = {folder.path for folder in extension.resource_folders}
        folders += [folder for folder in _in_package(extension) if folder.path not in registered]
    return folders


def paths_of_kind(extensions: Iterable[Extension], kind: ResourceKind) -> list[Path]:
    """The paths of the `resource_folders` of one kind."""
    return [folder.path for folder in resource_folders(extensions) if folder.kind == kind]


def _in_package(extension: Extension) -> Iterator[ResourceFolder]:
    package = extension.importer.root
    if package is None or extension.source.kind in ("core", "bundled"):
        return
    for kind in get_args(ResourceKind):
        if (package / kind).is_dir():
            yield ResourceFolder(kind, package / kind)
