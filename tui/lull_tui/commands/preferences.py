"""Changing the theme and the other settings."""

from contextlib import suppress
from functools import reduce
from typing import TYPE_CHECKING, Any

from lull_extensions.context import CommandContext
from lull_runtime.errors import LullError, SetupError
from lull_runtime.system import files
from lull_runtime.system import units as figures
from lull_themes import load_theme, theme_names
from lull_tui.commands import models
from lull_tui.editor.outside import edit_file
from lull_tui.panels.picker import Picker
from lull_tui.panels.text_dialog import TextDialog
from lull_tui.widgets.rows import Row

if TYPE_CHECKING:
    from lull_tui.link import Link

_SETTINGS = {
    "model": "What new sessions start with",
    "thinking": "How much it thinks",
    "theme": "The colours",
    "notify_after": "Seconds of work worth a notification",
    "compaction.enabled": "Summarise when the window fills",
    "compaction.reserve_tokens": "Kept free for the reply",
    "compaction.keep_tokens": "Recent history kept word for word",
    "retry.attempts": "Tries after a request fails",
    "timeouts.idle": "Seconds that a reply may stall",
}


async def choose_theme(link: "Link", context: CommandContext, name: str = "") -> str | None:
    app, folder = link.app, link.session.paths.themes
    names, before = theme_names(folder), app.look

    def preview(index: int) -> None:
        with suppress(SetupError):  # choosing it says what is wrong
            app.wear(load_theme(names[index], folder))

    if not name:
        rows = Picker.columns([(one, "current" * (one == before.name)) for one in names])
        at = names.index(before.name) if before.name in names else 0
        try:
            picked = await link.ask(Picker("Theme", names, rows, at=at, on_move=preview))
        finally:
            app.wear(before)
        if picked is None:
            return None
        name = names[picked.item]
    app.wear(theme := load_theme(name, folder))
    link.session.save_setting(["theme"], theme.name)
    return "The theme is saved, and shows once NO_COLOR is unset." if app.no_color else None


def _value(link: "Link", name: str) -> Any:
    return reduce(getattr, name.split("."), link.session.settings)


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return "(not set)" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


async def change_settings(link: "Link", context: CommandContext) -> str | None:
    names, at, path = list(_SETTINGS), 0, link.session.paths.settings

    def row(index: int, width: int) -> Row:
        if index == len(names):
            return [(f"{'Edit the file':<26}", ""), (figures.short_path(path), "muted")]
        name = names[index]
        return [(f"{name:<26}", ""), (f"{_shown(_value(link, name)):<10} ", "accent"), (_SETTINGS[name], "muted")]

    texts = [*(f"{name} {about}" for name, about in _SETTINGS.items()), "Edit the file: keys, providers, extensions"]
    while picked := await link.ask(Picker("Settings", texts, row, at=at, actions={"confirm": "to change"})):
        if (at := picked.item) == len(names):
            files.make_private_dir(path.parent)
            await edit_file(path, link.app.controls.terminal)
            await link.run("/reload")
            break
        try:
            await _change(link, context, names[at])
        except LullError as error:
            link.app.tell(str(error), "error")
    return None


async def _change(link: "Link", context: CommandContext, name: str) -> None:
    value = _value(link, name)
    if name == "theme":
        await choose_theme(link, context)
    elif name in ("model", "thinking"):
        await (models.choose_model if name == "model" else models.choose_thinking)(link, context, save=True)
    elif isinstance(value, bool):
        link.session.save_setting(name.split("."), not value)
    elif (
        typed := await link.ask(TextDialog(name, _SETTINGS[name], placeholder=f"now {_shown(value)}"))
    ) and typed.strip():
        try:
            number = float(typed)
        except ValueError:
            raise SetupError(f'{name} must be a number, such as {_shown(value)}, not "{typed}"') from None
        link.session.save_setting(name.split("."), int(number) if number.is_integer() else number)
