"""Finds the theme and the keys to start with, before the settings are read in earnest."""

import tomllib
from contextlib import suppress

from lull_runtime.errors import SetupError
from lull_runtime.system.files import read_text
from lull_runtime.system.paths import Paths
from lull_themes import Theme, load_theme
from lull_tui.keys import Keymap


def first_look(paths: Paths, theme: str | None) -> tuple[Theme, Keymap]:
    """A wrong `theme` raises SetupError. Mistakes in the settings are reported later, with the rest."""
    try:
        settings = tomllib.loads(read_text(paths.settings))
    except (OSError, ValueError, RecursionError):
        settings = {}
    keys = Keymap.default()
    with suppress(AttributeError, TypeError):
        keys = Keymap(settings["keys"]) if "keys" in settings else keys
    if theme:
        return load_theme(theme, paths.themes), keys
    with suppress(SetupError):
        return load_theme(str(settings.get("theme", "dark")), paths.themes), keys
    return load_theme("dark"), keys
