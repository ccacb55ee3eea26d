import pytest

from lull_runtime.errors import SetupError
from lull_themes import COLORS, SYNTAX, load_theme, theme_names

MINE = 'extends = "light"\n\n[colors]\naccent = "#aa3300"\nerror = "bright_red"\n'


@pytest.mark.parametrize("name", theme_names())
def test_a_built_in_theme_has_every_colour(name):
    theme = load_theme(name)

    assert (tuple(theme.colors), tuple(theme.syntax)) == (COLORS, SYNTAX)


def contrast(*colors):
    def luminance(color):
        channels = [int(color[n : n + 2], 16) / 255 for n in (1, 3, 5)]
        red, green, blue = (c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels)
        return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05

    return max(map(luminance, colors)) / min(map(luminance, colors))


@pytest.mark.parametrize(("name", "least"), [("dark", 4.5), ("light", 4.5), ("high-contrast", 7)])
def test_text_meets_the_wcag_contrast(name, least):
    theme = load_theme(name)
    colors = {**theme.colors, **theme.syntax}
    inks = ("text", "muted", "accent", "success", "warning", "error", "heading", "link", "code")
    pairs = [(ink, "background") for ink in (*inks, *SYNTAX)] + [(ink, "surface") for ink in inks]
    pairs += [("text", fill) for fill in ("selection", "match", "added", "added_word", "removed", "removed_word")]

    assert [(ink, fill) for ink, fill in pairs if contrast(colors[ink], colors[fill]) < least] == []


def test_a_users_theme_changes_only_what_it_names(tmp_path):
    (tmp_path / "mine.toml").write_text(MINE)
    (tmp_path / "ours.toml").write_text('extends = "mine"\nsyntax.string = "#0A0"')

    theme = load_theme("ours", tmp_path)

    assert theme_names(tmp_path) == ["dark", "light", "high-contrast", "terminal", "mine", "ours"]
    assert theme.colors == {**load_theme("light").colors, "accent": "#aa3300", "error": "bright_red"}
    assert (theme.dark, theme.syntax["string"]) == (False, "#00aa00")


def test_a_file_named_after_a_built_in_theme_adjusts_it(tmp_path):
    (tmp_path / "light.toml").write_text(MINE)

    assert load_theme("light", tmp_path).colors["accent"] == "#aa3300"


@pytest.mark.parametrize(
    "saved",
    [
        MINE.encode("utf-8-sig"),
        MINE.replace(" ", "\xa0").encode(),
        MINE.replace("\n", "\r\n").encode("utf-16"),
        f"# café\n{MINE}".encode("cp1252"),
        MINE.upper().replace("COLORS", "Colours").replace("BRIGHT_", " bright ").encode(),
    ],
)
def test_a_file_reads_alike_however_it_was_saved(tmp_path, saved):
    (tmp_path / "clean.toml").write_text(MINE)
    (tmp_path / "Saved.TOML").write_bytes(saved)

    assert load_theme("Saved", tmp_path).colors == load_theme("clean", tmp_path).colors


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ('[colors]\nacent = "red"', ":2", 'unknown key colors.acent; did you mean "accent"?'),
        ('[colors]\nkeyword = "red"', ":2", "it belongs under [syntax]"),
        ('[colors]\nextends = "dark"', ":2", "move it above the first [table]"),
        ('[colors]\ntext = "#12345"', ":2", "colors.text: '#12345' is not a colour"),
        ("[syntax]\nstring = 5", ":2", "syntax.string: 5 is not a colour"),
        ('[colors]\ntext = "red"\nText = "blue"', ":3", "colors.Text is set twice"),
        ("[colors]\ntext = #ffffff", ":2", 'write each colour as name = "#rrggbb"'),
        ('colors = "red"', ":1", "colors must be a table"),
        ('dark = "yes"', ":1", "dark must be true or false"),
        ('extends = "ligt"', "", '"extends": unknown theme "ligt"; did you mean "light"?'),
        ('extends = "mine"', "", '"mine" leads back to this file'),
    ],
)
def test_a_mistake_is_reported_with_its_file_and_key(tmp_path, text, line, message):
    (tmp_path / "mine.toml").write_text(text)

    with pytest.raises(SetupError) as raised:
        load_theme("mine", tmp_path)

    assert str(raised.value).startswith(f"{tmp_path / 'mine.toml'}{line}: ")
    assert message in str(raised.value)


def test_a_file_in_an_unreadable_encoding_says_how_to_save_it(tmp_path):
    (tmp_path / "mine.toml").write_bytes(MINE.encode("utf-16-le"))

    with pytest.raises(SetupError, match=r"mine\.toml:1: .*save the file as UTF-8"):
        load_theme("mine", tmp_path)


def test_an_unknown_name_lists_the_choices(tmp_path):
    with pytest.raises(SetupError, match="use one of dark, light, high-contrast, terminal"):
        load_theme("../../x", tmp_path / "missing")
