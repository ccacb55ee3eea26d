"""Themes: named colours for the whole app and for syntax, read from TOML files."""

from lull_themes.loader import COLORS, SYNTAX, Theme, load_theme, theme_names

__all__ = ["COLORS", "SYNTAX", "Theme", "load_theme", "theme_names"]
