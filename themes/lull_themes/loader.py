"""Finds, reads and checks theme files."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lull_runtime.errors import SetupError, suggest
from lull_runtime.system.files import read_text

COLORS = (
    *("background", "surface", "text", "muted", "border", "accent", "success", "warning", "error"),
    *("heading", "link", "code", "selection", "match", "added", "added_word", "removed", "removed_word"),
)
SYNTAX = ("keyword", "string", "number", "comment", "function", "type", "operator")

_BUILT_IN = ("dark", "light", "high-contrast", "terminal")
_BASIC = ("black", "red", "green", "yellow", "blue", "magenta", "cyan", "white")
_NAMED = ("default", *_BASIC, *(f"bright_{name}" for name in _BASIC))


@dataclass(frozen=True)
class Theme:
    """Each colour is `#rrggbb`, one of the terminal's sixteen (`red`, `bright_red`, ...) or its `default`."""

    name: str
    dark: bool
    colors: Mapping[str, str]  # a value for each of COLORS
    syntax: Mapping[str, str]  # a value for each of SYNTAX


def theme_names(user_dir: Path | None = None) -> list[str]:
    """The built-in themes, then the user's. `user_dir` is the folder that holds the user's theme files."""
    return list(dict.fromkeys([*_BUILT_IN, *_user_files(user_dir)]))


def load_theme(name: str, user_dir: Path | None = None) -> Theme:
    """Raises SetupError, naming the file and the key. A user's file wins over a built-in theme of its name."""
    return _load(name, _user_files(user_dir), ())


def _user_files(folder: Path | None) -> dict[str, Path]:
    if folder is None or not folder.is_dir():
        return {}
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise SetupError(f"{folder}: {error.strerror}; make the folder readable") from None
    return {p.stem.strip().casefold(): p for p in paths if p.suffix.lower() == ".toml" and not p.name.startswith(".")}


def _load(name: str, files: dict[str, Path], children: tuple[Path, ...]) -> Theme:
    name = name.strip().casefold()
    where = f'{children[-1]}: "extends": ' if children else ""
    if name in files and files[name] not in children:
        path = files[name]
    elif name in _BUILT_IN:  # so a user's dark.toml can extend the built-in one
        path = Path(__file__).with_name(f"{name}.toml")
    elif name in files:
        raise SetupError(f'{where}"{name}" leads back to this file; extend a built-in theme instead')
    else:
        known = list(dict.fromkeys([*_BUILT_IN, *files]))
        raise SetupError(f'{where}unknown theme "{name}"{suggest(name, known) or "; use one of " + ", ".join(known)}')

    data = _table(path, "", _read(path), ("extends", "dark", "colors", "syntax"))
    colors, syntax = _colors(path, data, "colors", COLORS), _colors(path, data, "syntax", SYNTAX)
    dark, parent = data.get("dark"), data.get("extends")
    if not isinstance(dark, bool | None):
        raise SetupError(f'{path}: "dark" must be true or false, without quotes')
    if not isinstance(parent, str | None):
        raise SetupError(f'{path}: "extends" must be the name of a theme, such as "dark"')
    if parent is None and path.parent == Path(__file__).parent:
        return Theme(name, bool(dark), colors, syntax)
    if parent is not None:
        base = _load(parent, files, (*children, path))
    else:
        base = _load(name if name in _BUILT_IN else "light" if dark is False else "dark", {}, ())
    return Theme(name, base.dark if dark is None else dark, {**base.colors, **colors}, {**base.syntax, **syntax})


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path).replace("\xa0", " "))  # as pasted from a web page
    except OSError as error:
        raise SetupError(f"{path}: {error.strerror}; mend or remove it") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SetupError(f'{path}: {error}; write each colour as name = "#rrggbb", in straight quotes') from None


def _table(path: Path, prefix: str, table: dict[str, Any], known: Iterable[str]) -> dict[str, Any]:
    checked: dict[str, Any] = {}
    for written, value in table.items():
        key = _fold(written).replace("colours", "colors")
        if key not in known:
            homes = [home for home, keys in (("colors", COLORS), ("syntax", SYNTAX)) if key in keys]
            hint = f"; it belongs under [{homes[0]}]" if homes else suggest(key, known)
            if key in ("extends", "dark"):
                hint = "; it belongs above the first [table]"
            raise SetupError(f'{path}: unknown key "{prefix}{written}"{hint or "; use one of " + ", ".join(known)}')
        if key in checked:
            raise SetupError(f'{path}: "{prefix}{written}" is set twice; keep one')
        checked[key] = value
    return checked


def _colors(path: Path, data: dict[str, Any], section: str, known: Iterable[str]) -> dict[str, str]:
    table = data.get(section, {})
    if not isinstance(table, dict):
        raise SetupError(f'{path}: "{section}" must be a table; write [{section}] with the colours below it')
    colors = {}
    for key, value in _table(path, f"{section}.", table, known).items():
        color = _fold(value) if isinstance(value, str) else ""
        if re.fullmatch("#[0-9a-f]{3}", color):
            color = "#" + "".join(digit * 2 for digit in color[1:])
        if color not in _NAMED and not re.fullmatch("#[0-9a-f]{6}", color):
            hint = suggest(color, _NAMED) or '; write "#rrggbb", "default" or a terminal colour such as "bright_blue"'
            raise SetupError(f'{path}: "{section}.{key}": {value!r} is not a colour{hint}')
        colors[key] = color
    return colors


def _fold(word: str) -> str:
    return re.sub("[- ]", "_", word.strip().casefold())
