"""Turns a theme into the styles of the transcript and the CSS variables of the app."""

from rich.style import Style
from textual.theme import Theme as TextualTheme

from lull_themes import Theme

_BACKGROUNDS = ("background", "surface", "selection", "match", "added", "added_word", "removed", "removed_word")


class Palette(dict[str, Style]):
    """Maps a style name, or several joined by spaces, to a Rich style. Rows hold names, so they outlive a theme."""

    def __init__(self, theme: Theme, *, color: bool = True) -> None:
        named: dict[str, Style] = {}
        for name, value in (*theme.colors.items(), *theme.syntax.items()):
            if not color or value == "default":
                named[name] = _colorless(name)
            else:
                named[name] = Style(bgcolor=value) if name in _BACKGROUNDS else Style(color=value)
        if color and theme.colors["added"] == "default":
            named["added"] = named["success"]
        if color and theme.colors["removed"] == "default":
            named["removed"] = named["error"]
        for name in ("selection", "match"):
            named[name] = named["text"] + named[name]
        for name in ("heading", "added_word", "removed_word"):
            named[name] += Style(bold=True)
        named["link"] += Style(underline=True)
        named["current"] = named["warning"] + named["background"] + Style(reverse=True, bold=True, underline=True)
        self._named, self._color = named, color
        self._base = named["text"] + named["background"]

    def __missing__(self, names: str) -> Style:
        if len(self) > 4096:  # each link is a style of its own
            self.clear()
        style = self[names] = self._base + self.layer(names)
        return style

    def foreign(self, style: Style) -> Style:
        return self._base + (style if self._color else style.without_color)

    def layer(self, names: str) -> Style:
        """The named styles alone, without the text and background colours beneath."""
        style = Style()
        for name in names.split():
            if name.startswith("href="):
                style += Style(link=name[5:])
            else:
                style += self._named[name] if name in self._named else Style.parse(name)
        return style


def _colorless(name: str) -> Style:
    if name in ("selection", "match", "added_word", "removed_word"):
        return Style(reverse=True)
    if name in ("muted", "border", "comment"):
        return Style(dim=True)
    return Style(color="default", bgcolor="default") if name == "background" else Style()


def textual_theme(theme: Theme) -> TextualTheme:
    """A Textual theme named `lull-NAME`. Besides Textual's variables, each colour is there as `$lull-KEY`."""
    css = {name: value if value[0] == "#" else f"ansi_{value}" for name, value in theme.colors.items()}
    plain_selection = theme.colors["selection"] == "default"
    selection = "ansi_blue" if plain_selection else css["selection"]
    on_selection = "ansi_bright_white" if plain_selection else css["text"]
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
        variables |= {f"{part}-background": selection, f"{part}-foreground": on_selection}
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
        ansi=any(value[0] != "#" for value in (*theme.colors.values(), *theme.syntax.values())),
    )
