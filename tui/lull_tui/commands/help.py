"""/help and /hotkeys: the lists of commands and of keys."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from lull_extensions.commands import Command
from lull_extensions.context import CommandContext
from lull_extensions.session import Session
from lull_tui.keys import GROUPS, Keymap, show_key
from lull_tui.panels.pager import Pager
from lull_tui.panels.picker import Picker
from lull_tui.shortcuts import sort_shortcuts
from lull_tui.view import View
from lull_tui.widgets.rows import GUTTER, Row, blank_rows, excerpt, fit, rule, spread, width_of, wrapped

_HOW_TO_REBIND = 'To change one, put a line such as new_line = "ctrl+j" under [keys] in the settings.'
_KEYS_WIDTH = 23
_WIDEST_LIST = 110
_DESCRIPTION_ROWS = 2


async def list_commands(view: View, session: Session, context: CommandContext) -> None:
    """/help: list the commands, and put the chosen one in the editor."""
    commands = session.commands()
    picked = await view.ask(_CommandPicker(commands))
    if picked:
        view.editor.buffer.replace(0, 0, f"/{commands[picked.item].name} ")


class _CommandPicker(Picker):
    """The commands, and below them the selected one's usage and whole description."""

    def __init__(self, commands: Sequence[Command]) -> None:
        rows = [(f"/{command.name}", command.description) for command in commands]
        searched = [f"{command.name} {command.description} {command.extension or ''}" for command in commands]
        super().__init__("Commands", searched, Picker.columns(rows), actions={"confirm": "to use"})
        self._commands = commands

    def preview(self, width: int, height: int) -> list[Row]:
        if height < 14:
            return []
        if not self.found:
            return [rule(width), *blank_rows(_DESCRIPTION_ROWS)]
        command = self._commands[self.current]
        usage = [(excerpt(f"/{command.name} {command.argument_hint}"), "accent")]
        owner = [(command.extension, "muted")] if command.extension else []
        description = wrapped(excerpt(command.description), width)[:_DESCRIPTION_ROWS]
        return [rule(width, usage, owner), *description, *blank_rows(_DESCRIPTION_ROWS - len(description))]


class _KeyLine(NamedTuple):
    """One line of /hotkeys. `name` is the action's, or the extension's."""

    keys: str
    description: str
    name: str


async def list_keys(view: View, session: Session, context: CommandContext) -> None:
    """/hotkeys: list the keys in force, extensions' included."""
    groups = _app_keys(view.keys)
    shortcuts = _extension_keys(session, view.keys)
    if shortcuts:
        groups["Extensions"] = shortcuts
    await view.ask(Pager("Keys", partial(_key_rows, groups)))


def _app_keys(keys: Keymap) -> dict[str, list[_KeyLine]]:
    groups: dict[str, list[_KeyLine]] = {}
    for group, actions in GROUPS.items():
        groups[group] = []
        for name, action in actions.items():
            bound = ", ".join(keys.keys(name)) or "(none)"
            groups[group].append(_KeyLine(bound, action.description, name))
    return groups


def _extension_keys(session: Session, keys: Keymap) -> list[_KeyLine]:
    commands = session.shortcuts()
    lines = []
    for key, spelling in sort_shortcuts(session, keys).usable.items():
        command = commands[spelling]
        lines.append(_KeyLine(show_key(key), excerpt(command.description), command.extension or ""))
    return lines


def _key_rows(groups: dict[str, list[_KeyLine]], width: int) -> list[Row]:
    rows = wrapped(_HOW_TO_REBIND, width, "muted")
    for group, lines in groups.items():
        rows += [[], [GUTTER, (group, "bold")]]
        for line in lines:
            rows += _rows_of(line, min(width, _WIDEST_LIST))
    return rows


def _rows_of(line: _KeyLine, width: int) -> list[Row]:
    """Draw the keys, the description wrapped beside them, and the name at the right of its last row or below."""
    rows: list[Row] = []
    keys = line.keys
    for gutter, description in wrapped(line.description, width - _KEYS_WIDTH):
        rows.append([gutter, (f"{keys} ".ljust(_KEYS_WIDTH), "accent"), description])
        keys = ""
    name = [(line.name, "muted")]
    has_room = width_of(rows[-1]) + width_of(name) + 4 <= width
    last = rows.pop() if has_room else []
    return [*(fit(row, width) for row in rows), spread(last, name, width)]
