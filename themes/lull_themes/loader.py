"""Finds, reads and checks theme files."""

import re
from collections.abc import Mapping
from dataclasses import field, make_dataclass
from pathlib import Path
from typing import Any

from lull_runtime.config.checking import Table, check_config
from lull_runtime.config.toml_files import describe_faults, parse_toml
from lull_runtime.errors import SetupError, suggest
from lull_runtime.immutable import immutable
from lull_runtime.system.decoding import decode_file

COLORS = (
    "background",
    "surface",
    "text",
    "muted",
    "border",
    "accent",
    "success",
    "warning",
    "error",
    "heading",
    "link",
    "code",
    "selection",
    "match",
    "added",
    "added_word",
    "removed",
    "removed_word",
)
SYNTAX = ("keyword", "string", "number", "comment", "function", "type", "operator")

_BUILT_IN = ("dark", "light", "high-contrast", "terminal")
_BUILT_IN_FOLDER = Path(__file__).parent
_BASIC_COLORS = ("black", "red", "green", "yellow", "blue", "magenta", "cyan", "white")
_NAMED_COLORS = ("default", *_BASIC_COLORS, *(f"bright_{name}" for name in _BASIC_COLORS))


@immutable
class Theme:
    """A complete set of colours. Each is `#rrggbb`, one of the terminal's (`red`, `bright_red`, ...) or `default`."""

    name: str
    dark: bool
    colors: Mapping[str, str]  # a value for each of COLORS
    syntax: Mapping[str, str]  # a value for each of SYNTAX


def _parse_color(value: object) -> str:
    """Return a colour in its standard spelling. Raises ValueError if it is none."""
    color = ""
    if isinstance(value, str):
        color = re.sub("[- ]", "_", value.strip().casefold())
    if re.fullmatch("#[0-9a-f]{3}", color):
        return "#" + "".join(digit * 2 for digit in color[1:])
    if color in _NAMED_COLORS or re.fullmatch("#[0-9a-f]{6}", color):
        return color
    hint = suggest(color, _NAMED_COLORS) or '; write "#rrggbb", "default" or a terminal colour such as "bright_blue"'
    raise ValueError(f"{value!r} is not a colour{hint}")


def _color_table(name: str, keys: tuple[str, ...]) -> Any:
    """Return the schema of a table in which each key is an optional colour."""
    fields = [(key, str, field(default="", metadata={"parse": _parse_color})) for key in keys]
    return make_dataclass(name, fields, repr=False, eq=False)


_ThemeFile: type[object] = make_dataclass(
    "ThemeFile",
    [
        ("extends", str, field(default=None)),
        ("dark", bool, field(default=None)),
        ("colors", _color_table("Colors", COLORS), field(default=None, metadata={"aliases": ("colours",)})),
        ("syntax", _color_table("Syntax", SYNTAX), field(default=None)),
    ],
    repr=False,
    eq=False,
)


def theme_names(user_dir: Path | None = None, *more_dirs: Path) -> list[str]:
    """Return the names of the built-in themes, then those of the theme files in these folders."""
    return _all_names(_files_in(user_dir, *more_dirs))


def load_theme(name: str, user_dir: Path | None = None, *more_dirs: Path) -> Theme:
    """Load a theme. A file wins over a built-in theme of its name, and an earlier folder's over a later one's.

    Raises SetupError, which names the file and the line of a mistake.
    """
    return _load(name, _files_in(user_dir, *more_dirs), extended_by=())


def _files_in(*folders: Path | None) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for folder in folders:
        files = _user_files(folder) | files
    return files


def _user_files(folder: Path | None) -> dict[str, Path]:
    """Return the user's theme files by their theme's name."""
    if folder is None or not folder.is_dir():
        return {}
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise SetupError(f"{folder}: {error.strerror}; make the folder readable") from None
    files = {}
    for path in paths:
        if path.suffix.lower() == ".toml" and not path.name.startswith("."):
            files[path.stem.strip().casefold()] = path
    return files


def _all_names(user_files: dict[str, Path]) -> list[str]:
    return list(dict.fromkeys([*_BUILT_IN, *user_files]))


def _load(name: str, user_files: dict[str, Path], extended_by: tuple[Path, ...]) -> Theme:
    """Load a theme over the one that it extends. `extended_by` holds the files that led here."""
    name = name.strip().casefold()
    path = _find(name, user_files, extended_by)
    table = _read(path)
    colors = table.get("colors", {})
    syntax = table.get("syntax", {})
    if path.parent == _BUILT_IN_FOLDER:
        return Theme(name, table["dark"], colors, syntax)

    if "extends" in table:
        base = _load(table["extends"], user_files, (*extended_by, path))
    elif name in _BUILT_IN:
        base = load_theme(name)
    elif table.get("dark", True):
        base = load_theme("dark")
    else:
        base = load_theme("light")
    return Theme(name, table.get("dark", base.dark), {**base.colors, **colors}, {**base.syntax, **syntax})


def _find(name: str, user_files: dict[str, Path], extended_by: tuple[Path, ...]) -> Path:
    if name in user_files and user_files[name] not in extended_by:
        return user_files[name]
    if name in _BUILT_IN:  # so a user's dark.toml can extend the built-in one
        return _BUILT_IN_FOLDER / f"{name}.toml"

    where = f'{extended_by[-1]}: "extends": ' if extended_by else ""
    if name in user_files:
        raise SetupError(f'{where}"{name}" leads back to this file; extend a built-in theme instead')
    known = _all_names(user_files)
    hint = suggest(name, known) or f"; use one of {', '.join(known)}"
    raise SetupError(f'{where}unknown theme "{name}"{hint}')


def _read(path: Path) -> Table:
    """Return the checked content of a theme file, with its keys and colours in their standard spelling."""
    try:
        decoded = decode_file(path)
    except OSError as error:
        raise SetupError(f"{path}: {error.strerror}; fix or remove it") from None
    text = decoded.text.replace("\xa0", " ")  # as pasted from a web page

    # Keys and colours are ASCII, so an unreadable byte is harmless in a comment, and a mistake anywhere else.
    if decoded.damaged:
        way_out = "; save the file as UTF-8"
    else:
        way_out = '; write each colour as name = "#rrggbb"'
    checked = check_config(_ThemeFile, parse_toml(path, text, way_out), any_spelling=True)
    if checked.faults:
        raise SetupError(describe_faults(path, text, checked.faults)[0])
    return checked.table
