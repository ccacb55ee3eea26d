"""Turns the paths that a model writes into the ones that the tools use, and back."""

import os
import unicodedata
from pathlib import Path

from lull_runtime.tools.types import ToolError


def resolve_path(cwd: Path, text: str) -> Path:
    """The absolute path, with every link followed, that a tool given `text` works on."""
    try:
        meant = cwd / os.path.expanduser(text)
        if not os.path.lexists(meant):
            others = (cwd / os.path.expanduser(other) for other in _spellings(text) if other and other != text)
            meant = next((other for other in others if os.path.lexists(other)), meant)
        return Path(os.path.realpath(meant))
    except ValueError:
        raise ToolError(f"{text[:200]!a} is not a path: it holds a character that no file name can") from None


def _spellings(text: str) -> list[str]:
    # A mention keeps its "@"; macOS decomposes accents and names screenshots with a narrow space.
    bare = text.strip().removeprefix("@")
    screenshot = bare.replace(" AM.", "\u202fAM.").replace(" PM.", "\u202fPM.")
    return [bare, unicodedata.normalize("NFD", bare), unicodedata.normalize("NFC", bare), screenshot]


def shown(path: Path, cwd: Path) -> str:
    """A resolved path as the model should write it: relative if it lies under `cwd`."""
    base = os.path.realpath(cwd)
    return printable(str(path.relative_to(base) if path.is_relative_to(base) else path))


def printable(name: str) -> str:
    """A file name on one line, whatever bytes it holds."""
    return name if name.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in name)
