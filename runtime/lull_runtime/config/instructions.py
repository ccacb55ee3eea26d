"""Finds the AGENTS.md files that apply in a folder."""

import os
from pathlib import Path

from lull_runtime import limits
from lull_runtime.system.files import read_text
from lull_runtime.system.paths import Paths, project_root

_NAMES = ("AGENTS.md", "CLAUDE.md")
_MAX_BYTES = limits.MB


def load_instructions(paths: Paths, cwd: Path) -> tuple[list[tuple[Path, str]], list[str]]:
    """The files with their text, the most general first; and one line for each that could not be used."""
    root = project_root(cwd)
    folders = [paths.config, *(folder for folder in reversed((cwd, *cwd.parents)) if folder.is_relative_to(root))]
    loaded: list[tuple[Path, str]] = []
    problems: list[str] = []
    seen: set[tuple[int, int]] = set()
    for folder in dict.fromkeys(folders):
        for path in named(folder, *_NAMES):
            try:
                status = path.stat()
                if (identity := (status.st_dev, status.st_ino)) in seen:
                    break
                # These load without trust, so a cloned link must not send a private file to the model.
                target = Path(os.path.realpath(path))
                inside = target.is_relative_to(os.path.realpath(root)) and ".git" not in target.parts
                if folder != paths.config and not inside and target.suffix.lower() != ".md":
                    raise OSError(0, "it links out of the project to a file that is not Markdown")
                text = read_document(path).strip()
            except OSError as error:
                problems.append(f"{path}: not loaded: {error.strerror}")
                continue
            if text:
                seen.add(identity)
                loaded.append((path, text))
                break
    return loaded, problems


def named(folder: Path, *names: str) -> list[Path]:
    """The entries of `folder` with these names in any letter case, in the order of `names`, exact spellings first."""
    try:
        entries = os.listdir(folder)
    except OSError:
        return []
    found = []
    for name in names:
        spellings = [entry for entry in entries if entry.lower() == name.lower()]
        found += sorted(spellings, key=lambda entry: (entry != name, entry))
    return [folder / entry for entry in found]


def read_document(path: Path) -> str:
    """The text of a file that is meant for the model. Raises OSError."""
    if path.stat().st_size > _MAX_BYTES:
        raise OSError(0, f"it is larger than {_MAX_BYTES // limits.MB} MB; shorten it")
    if "\0" in (text := read_text(path)):
        raise OSError(0, "it is not text; save it as UTF-8")
    return text
