"""Turns the paths that a model writes into the ones that the tools use, and back."""

import os
import unicodedata
from pathlib import Path

from lull_runtime.errors import ToolError
from lull_runtime.system.safe_text import escape_name


def resolve_path(cwd: Path, text: str) -> Path:
    """Return the absolute path, with every link followed, that a tool given `text` works on."""
    try:
        return Path(os.path.realpath(_meant(cwd, text)))
    except ValueError:
        raise ToolError(f"{text[:200]!a} is not a path: it holds a character that no file name can") from None


def shown(path: Path, cwd: Path) -> str:
    """Return a resolved path as the model should write it: relative if it lies under `cwd`."""
    base = os.path.realpath(cwd)
    if path.is_relative_to(base):
        path = path.relative_to(base)
    return escape_name(str(path))


def _meant(cwd: Path, text: str) -> Path:
    """Return the path as written, unless only another spelling of it exists."""
    as_written = cwd / os.path.expanduser(text)
    if os.path.lexists(as_written):
        return as_written
    for spelling in _spellings(text):
        path = cwd / os.path.expanduser(spelling)
        if spelling and os.path.lexists(path):
            return path
    return as_written


def _spellings(text: str) -> list[str]:
    # A mention keeps its "@"; macOS decomposes accents and names screenshots with a narrow space.
    bare = text.strip().removeprefix("@")
    screenshot = bare.replace(" AM.", "\u202fAM.").replace(" PM.", "\u202fPM.")
    return [bare, unicodedata.normalize("NFD", bare), unicodedata.normalize("NFC", bare), screenshot]
