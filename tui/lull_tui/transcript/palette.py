"""Turns a theme into the styles of the transcript and the CSS variables of the app."""

from rich.style import Style
from textual.theme import Theme as TextualTheme

from lull_themes import Theme

_BACKGROUNDS = ("background", "surface", "selection", "match", "added", "added_word", "removed", "removed_word")
_MAX_CACHED_STYLES = 4096  # each link is a style of its own


class Palette(dict[str, Style]):
    """Maps a style name, or several joined by spaces, to a Rich style. Rows hold names, so they outlive a theme."""

    def __init__(self, theme: Theme, *, color: bool = True) -> None:
        self._color = color
        self._named = _named_styles(theme, color)
        self._base = self._named["text"] + self._named["background"]

    def __missing__(self, names: str) -> Style:
        if len(self) > _MAX_CACHED_STYLES:
            self.clear()
        style = self._base + self.layer(names)
        self[names] = style
        return style

    def on_base(self, style: Style) -> Style:
        """Return a style that is not the theme's, such as an extension's, laid over the theme's text and background."""
        if not self._color:
            style = style.without_color
        return self._base + style

    def layer(self, names: str) -> Style:
        """Return the named styles alone, without the text and background colours beneath."""
        style = Style()
        for name in names.split():
            if name.startswith("href="):
                style += Style(link=name.removeprefix("href="))
            elif name in self._named:
                style += self._named[name]
            else:
                style += Style.parse(name)
        return style


def _named_styles(theme: Theme, color: bool) -> dict[str, Style]:
    named: dict[str, Style] = {}
    for name, value in {**theme.colors, **theme.syntax}.items():
        if not color or value == "default":
            named[name] = _style_without_color(name)
        elif name in _BACKGROUNDS:
            named[name] = Style(bgcolor=value)
        else:
            named[name] = Style(color=value)
    if color and theme.colors["added"] == "default":
        named["added"] = named["success"]
    if color and theme.colors["removed"] == "default":
        named["removed"] = named["error"]
    for name in ("selection", "match"):
        named[name] = named["text"] + named[name]
    for name in ("heading", "added_word", "removed_word"):
        named[name] += Style(bold=True)
    named["link"] += Style(underline=True)
    named["current_match"] = named["warning"] + named["background"] + Style(reverse=True, bold=True, underline=True)
    return named


def _style_without_color(name: str) -> Style:
    """Return the text style that stands in for a colour, so that nothing vanishes without it."""
    if name in ("selection", "match", "added_word", "removed_word"):
        return Style(reverse=True)
    if name in ("muted", "border", "comment"):
        return Style(dim=True)
    if name == "background":
        return Style(color="default", bgcolor="default")
    return Style()


def _is_terminal_color(color: str) -> bool:
    return not color.startswith("#")


def _css_color(color: str) -> str:
    return f"ansi_{color}" if _is_terminal_color(color) else color


def textual_theme(theme: Theme) -> TextualTheme:
    """Return a Textual theme named `lull-NAME`. Besides Textual's variables, each colour is there as `$lull-KEY`."""
    css = {name: _css_color(value) for name, value in theme.colors.items()}
    if theme.colors["selection"] == "default":
        selection = "ansi_blue"
        on_selection = "ansi_bright_white"
    else:
        selection = css["selection"]
        on_selection = css["text"]
    variables = {f"lull-{name.replace('_', '-')}": value for name, value in css.items()}
    variables |= {
        "ansi-background": "ansi_black",
        "ansi-foreground": "ansi_white",
        "text": css["text"],
        "text-muted": css["muted"],
        "border": css["accent"],
        "border-blurred": css["border"],
        "lull-muted-style": "dim" if theme.colors["muted"] == "default" else "none",
        "input-cursor-background": css["background"],
        "input-cursor-foreground": css["text"],
        "input-cursor-text-style": "reverse",
        "scrollbar": css["border"],
        "scrollbar-background": css["background"],
    }
    for part in ("block-cursor", "block-cursor-blurred", "input-selection", "screen-selection"):
        variables[f"{part}-background"] = selection
        variables[f"{part}-foreground"] = on_selection
    all_colors = [*theme.colors.values(), *theme.syntax.values()]
    return TextualTheme(
        name=f"lull-{theme.name}",
        primary=css["accent"],
        secondary=css["muted"],
        accent=css["accent"],
        warning=css["warning"],
        error=css["error"],
        success=css["success"],
        foreground=css["text"],
        background=css["background"],
        surface=css["surface"],
        panel=css["surface"],
        dark=theme.dark,
        variables=variables,
        ansi=any(_is_terminal_color(color) for color in all_colors),
    )
