"""Reads the theme and the key bindings for the first paint, before the session checks the settings in full."""

import tomllib
from typing import Any

from lull_runtime.errors import SetupError
from lull_runtime.system.decoding import decode_file
from lull_runtime.system.paths import Paths
from lull_themes import Theme, load_theme
from lull_tui.keys import Keymap

_DEFAULT_THEME = "dark"


def read_theme_and_keys(paths: Paths, theme_flag: str | None) -> tuple[Theme, Keymap]:
    """Return the theme and the keys to start with.

    A wrong `theme_flag` raises `SetupError`. Mistakes in the settings give the defaults, and are reported later.
    """
    try:
        settings = tomllib.loads(decode_file(paths.settings).text)
    except (OSError, ValueError, RecursionError):
        settings = {}
    return _theme(settings, paths, theme_flag), _keys(settings)


def _theme(settings: dict[str, Any], paths: Paths, theme_flag: str | None) -> Theme:
    if theme_flag:
        return _load(theme_flag, paths)
    try:
        return _load(str(settings.get("theme", _DEFAULT_THEME)), paths)
    except SetupError:
        return load_theme(_DEFAULT_THEME)


def _load(name: str, paths: Paths) -> Theme:
    """The user's extensions are searched only for a theme that is found nowhere else."""
    try:
        return load_theme(name, paths.themes)
    except SetupError:
        from lull_extensions.loading.sources import find_sources, package_folders

        sources = find_sources(paths, paths.config, (), trusted=False, discover=True)
        return load_theme(name, paths.themes, *package_folders(sources, "themes"))


def _keys(settings: dict[str, Any]) -> Keymap:
    chosen = settings.get("keys")
    if chosen and isinstance(chosen, dict):
        return Keymap(chosen)
    return Keymap.default()
