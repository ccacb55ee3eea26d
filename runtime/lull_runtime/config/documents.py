"""Finds and reads the Markdown files that people write for the model: instructions, skills and templates."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Protocol, TypeVar

from lull_runtime import limits
from lull_runtime.errors import LullError
from lull_runtime.system.decoding import decode_file

_MAX_BYTES = limits.MB


class _Named(Protocol):
    """A skill or a template: what is loaded from one file, under a name."""

    @property
    def name(self) -> str: ...

    @property
    def path(self) -> Path: ...


_Document = TypeVar("_Document", bound=_Named)


def read_document(path: Path, problems: list[str]) -> str:
    """The text of a file that is meant for the model. Bytes that are not text are reported. Raises OSError."""
    if path.stat().st_size > _MAX_BYTES:
        raise OSError(0, f"it is larger than {_MAX_BYTES // limits.MB} MB; shorten it")
    decoded = decode_file(path)
    if "\0" in decoded.text:
        raise OSError(0, "it is not text; save it as UTF-8")
    notice = decoded.notice(path)
    if notice:
        problems.append(notice)
    return decoded.text


def entries_named(folder: Path, *names: str) -> list[Path]:
    """The entries of `folder` with these names in any letter case, in the order of `names`, exact spellings first."""
    wanted = {name.lower() for name in names}
    try:
        entries = sorted(entry for entry in os.listdir(folder) if entry.lower() in wanted)
    except OSError:
        return []
    found = []
    for name in names:
        if name in entries:
            found.append(name)
        found += [entry for entry in entries if entry != name and entry.lower() == name.lower()]
    return [folder / entry for entry in found]


def visible_entries(folder: Path, problems: list[str]) -> list[Path]:
    """What a folder holds, less its hidden files, by name. A folder that cannot be read is added to `problems`."""
    try:
        return [folder / name for name in sorted(os.listdir(folder)) if not name.startswith(".")]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        problems.append(f"{folder}: not loaded: {error.strerror}")
        return []


def load_by_name(files: Iterable[Path], load: Callable[[Path], _Document], problems: list[str]) -> list[_Document]:
    """Load each file, and sort them by name. Of two with one name the first wins, and a differing other is reported."""
    by_name: dict[str, _Document] = {}
    for path in files:
        try:
            document = load(path)
        except OSError as error:
            problems.append(f"{path}: not loaded: {error.strerror}")
        except LullError as error:
            problems.append(str(error))
        else:
            first = by_name.setdefault(document.name, document)
            if first is not document and first.path.read_bytes() != path.read_bytes():
                problems.append(f'{path}: not loaded: {first.path} is also named "{first.name}"; rename one')
    return [by_name[name] for name in sorted(by_name)]
