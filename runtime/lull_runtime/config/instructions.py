"""Finds the AGENTS.md files that apply in a folder."""

import os
from pathlib import Path

from lull_runtime.config.documents import entries_named, read_document
from lull_runtime.system.paths import Paths, project_root

_NAMES = ("AGENTS.md", "CLAUDE.md")


def load_instructions(paths: Paths, cwd: Path) -> tuple[list[tuple[Path, str]], list[str]]:
    """Read the user's instructions, then those of each folder from the project's root down to `cwd`.

    Returns the files with their text, and one line for each that could not be used in full.
    """
    root = project_root(cwd)
    project_folders = [folder for folder in reversed((cwd, *cwd.parents)) if folder.is_relative_to(root)]
    loaded: list[tuple[Path, str]] = []
    problems: list[str] = []
    for folder in dict.fromkeys([paths.config, *project_folders]):
        for path in entries_named(folder, *_NAMES):
            try:
                if any(path.samefile(earlier) for earlier, _ in loaded):
                    break
                if folder != paths.config:
                    _refuse_link_to_private_file(path, root)
                text = read_document(path, problems).strip()
            except OSError as error:
                problems.append(f"{path}: not loaded: {error.strerror}")
                continue
            if text:
                loaded.append((path, text))
                break
    return loaded, problems


def _refuse_link_to_private_file(path: Path, root: Path) -> None:
    """Instructions load without trust, so a link in a cloned project must not send a private file to the model."""
    target = Path(os.path.realpath(path, strict=True))
    inside = target.is_relative_to(os.path.realpath(root)) and ".git" not in target.parts
    if not inside and target.suffix.lower() != ".md":
        raise OSError(0, "it links out of the project to a file that is not Markdown")
