"""/settings and /theme."""

from contextlib import suppress
from operator import attrgetter

from rich.cells import cell_len, set_cell_size

from lull_extensions.context import CommandContext
from lull_extensions.session import Session
from lull_runtime.errors import LullError, SetupError
from lull_runtime.system import files
from lull_runtime.system.units import short_path
from lull_themes import load_theme, theme_names
from lull_tui.commands.models import choose_model, choose_thinking
from lull_tui.editor.external_editor import edit_file
from lull_tui.panels.picker import Picker
from lull_tui.panels.text_dialog import TextDialog
from lull_tui.terminal.driver import terminal_of
from lull_tui.view import View
from lull_tui.widgets.rows import Row

_NAME_WIDTH = 26
_NARROWEST_VALUE_COLUMN = 10
_LISTED_SETTINGS = {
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


async def choose_theme(view: View, session: Session, context: CommandContext, name: str = "") -> str | None:
    """/theme: apply and save the theme of this name, or one from a list."""
    chosen = name or await _pick_theme(view, session)
    if chosen is None:
        return None
    theme = load_theme(chosen, *session.theme_folders)
    view.apply_theme(theme)
    session.save_setting(["theme"], theme.name)
    if view.app.no_color:
        return "The theme is saved, and shows once NO_COLOR is unset."
    return None


async def _pick_theme(view: View, session: Session) -> str | None:
    """List the themes, and show each one while it is selected."""
    folders = session.theme_folders
    names = theme_names(*folders)
    current = view.theme

    def preview(index: int) -> None:
        with suppress(SetupError):  # choosing it says what is wrong
            view.apply_theme(load_theme(names[index], *folders))

    rows = Picker.columns([(name, "current" if name == current.name else "") for name in names])
    selected = names.index(current.name) if current.name in names else 0
    try:
        picked = await view.ask(Picker("Theme", names, rows, at=selected, on_move=preview))
    finally:
        view.apply_theme(current)
    return names[picked.item] if picked else None


async def change_settings(view: View, session: Session, context: CommandContext) -> None:
    """/settings: list the common settings and change them, or open the file."""
    names = list(_LISTED_SETTINGS)
    edit_file_row = len(names)

    def draw_row(index: int, width: int) -> Row:
        if index == edit_file_row:
            return [("Edit the file".ljust(_NAME_WIDTH), ""), (short_path(session.paths.settings), "muted")]
        name = names[index]
        value = _format(_read(session, name))
        value_width = _value_width(session, width)
        if cell_len(value) > value_width:  # the value matters more than its description
            return [(name.ljust(_NAME_WIDTH), ""), (value, "accent")]
        padded = set_cell_size(value, value_width + 1)
        return [(name.ljust(_NAME_WIDTH), ""), (padded, "accent"), (_LISTED_SETTINGS[name], "muted")]

    searched = [f"{name} {description}" for name, description in _LISTED_SETTINGS.items()]
    searched.append("Edit the file: keys, providers, extensions")
    selected = 0
    while True:
        picked = await view.ask(Picker("Settings", searched, draw_row, at=selected, actions={"confirm": "to change"}))
        if not picked:
            return
        selected = picked.item
        if selected == edit_file_row:
            await _edit_settings_file(view, session)
            return
        try:
            await _change(view, session, context, names[selected])
        except LullError as error:
            view.notices.show(str(error), "error")


def _value_width(session: Session, width: int) -> int:
    """The width of the column of values: that of the longest one which leaves room for every description."""
    room = width - _NAME_WIDTH - max(map(len, _LISTED_SETTINGS.values())) - 1
    widths = [cell_len(_format(_read(session, name))) for name in _LISTED_SETTINGS]
    return max([_NARROWEST_VALUE_COLUMN, *(one for one in widths if one <= room)])


def _read(session: Session, name: str) -> object:
    return attrgetter(name)(session.settings)


def _format(value: object) -> str:
    if value is None:
        return "(not set)"
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, float):
        return f"{value:g}"
    return str(value)


async def _edit_settings_file(view: View, session: Session) -> None:
    path = session.paths.settings
    files.make_private_dir(path.parent)
    await edit_file(path, terminal_of(view.app))
    await session.submit("/reload")


async def _change(view: View, session: Session, context: CommandContext, name: str) -> None:
    value = _read(session, name)
    if name == "theme":
        await choose_theme(view, session, context)
    elif name == "model":
        await choose_model(view, session, context, save=True)
    elif name == "thinking":
        await choose_thinking(view, session, context, save=True)
    elif isinstance(value, bool):
        session.save_setting(name.split("."), not value)
    else:
        await _change_number(view, session, name, _format(value))


async def _change_number(view: View, session: Session, name: str, current: str) -> None:
    typed = await view.ask(TextDialog(name, _LISTED_SETTINGS[name], placeholder=f"now {current}"))
    if typed is None or not typed.strip():
        return
    try:
        number = float(typed)
    except ValueError:
        raise SetupError(f'{name} must be a number, such as {current}, not "{typed}"') from None
    session.save_setting(name.split("."), int(number) if number.is_integer() else number)
