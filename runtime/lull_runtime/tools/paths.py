"""Turns the paths that a model writes into the ones that the tools use, and back."""

import os
import unicodedata
from contextlib import suppress
from pathlib import Path

from lull_runtime.errors import ToolError
from lull_runtime.system.safe_text import escape_name
from lull_runtime.tools.edit_matching import LOOK_ALIKES


def resolve_path(cwd: Path, text: str) -> Path:
    """Return the absolute path, with every link followed, that a tool given `text` works on."""
    try:
        return Path(os.path.realpath(_meant(cwd, as_file_name(text))))
    except ValueError:
        raise ToolError(f"{text[:200]!a} is not a path: it holds a character that no file name can") from None


def as_file_name(text: str) -> str:
    """Return a name as Python knows it. One that the locale cannot spell is taken as UTF-8, as commands take it."""
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        with suppress(UnicodeEncodeError):  # half a surrogate pair is no name in any encoding
            return os.fsdecode(text.encode())
    return text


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
    bare = text.strip().removeprefix("@")  # a mention keeps its "@"
    if not bare:
        return as_written
    existing = _look_alike(as_written) or _look_alike(cwd / os.path.expanduser(bare))
    return existing or _in_existing_folder(as_written)


def _in_existing_folder(path: Path) -> Path:
    """Spell a new file's folders as they are on the disk, so that writing it makes no twin of one."""
    for folder in path.parents:
        found = _look_alike(folder)
        if found:
            return found / path.relative_to(folder)
    return path


def _look_alike(path: Path) -> Path | None:
    """Return the one existing path whose names read as these do."""
    found = Path()
    for name in path.parts:
        if os.path.lexists(found / name):
            found /= name
            continue
        wanted = plain_name(name)
        try:
            alike = [other for other in os.listdir(found) if plain_name(other) == wanted]
        except OSError:
            return None
        if len(alike) != 1:
            return None
        found /= alike[0]
    return found


def plain_name(name: str) -> str:
    """Return the name as someone would type it who had only seen it."""
    # macOS decomposes accents, and names screenshots with narrow spaces and curly apostrophes.
    if name.isascii():
        return name
    return unicodedata.normalize("NFC", name).translate(LOOK_ALIKES)
