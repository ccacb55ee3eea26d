"""Every action that a key can start, its default keys, and the user's own bindings."""

import re
import string
from collections.abc import Mapping
from dataclasses import field, make_dataclass
from functools import cache
from typing import Any, NamedTuple

from lull_runtime.errors import suggest
from lull_tui.textual_adapter import symbol_key_name


class KeyAction(NamedTuple):
    """An action's default keys, separated by spaces, and what /hotkeys says about it."""

    keys: str
    description: str


# Grouped by where they apply. A key may serve in several groups; the one that has the user's attention gets it.
GROUPS: dict[str, dict[str, KeyAction]] = {
    "Prompt": {
        "submit": KeyAction("enter", "Send, or steer the run under way"),
        "follow_up": KeyAction("alt+enter ctrl+q", "Queue a message for after the run"),
        "dequeue": KeyAction("alt+up alt+q", "Take the queued messages back"),
        "interrupt": KeyAction("escape", "Stop the run; the queue returns to the editor"),
        "background": KeyAction("ctrl+b", "Move the command to the background, when the editor is empty"),
        "pending": KeyAction("alt+w", "Cancel a waiting message or callback"),
        "card": KeyAction("alt+a", "Answer an extension's card"),
        "complete": KeyAction("tab", "Complete a command, argument or path"),
        "history_search": KeyAction("ctrl+r", "Search earlier prompts"),
        "history_previous": KeyAction("", "The previous prompt, wherever the cursor is"),
        "history_next": KeyAction("", "The next prompt, wherever the cursor is"),
        "expand_paste": KeyAction("alt+e", "Expand the collapsed pastes"),
        "paste": KeyAction("ctrl+v alt+v", "Paste an image or text from the clipboard"),
        "external_editor": KeyAction("ctrl+g", "Edit the prompt in $VISUAL or $EDITOR"),
        "clear": KeyAction("ctrl+c", "Clear the editor; twice to quit"),
        "exit": KeyAction("ctrl+d", "Quit, when the editor is empty"),
        "suspend": KeyAction("ctrl+z", "Suspend to the shell"),
    },
    "Editing": {
        "new_line": KeyAction("shift+enter ctrl+j", "Break the line (or type \\ and Enter)"),
        "cursor_up": KeyAction("up", "Up a line; at the top, the previous prompt"),
        "cursor_down": KeyAction("down", "Down a line; at the bottom, the next prompt"),
        "cursor_left": KeyAction("left ctrl+b", "Back a character"),
        "cursor_right": KeyAction("right ctrl+f", "Forward a character"),
        "word_left": KeyAction("alt+b alt+left ctrl+left", "Back a word"),
        "word_right": KeyAction("alt+f alt+right ctrl+right", "Forward a word"),
        "line_start": KeyAction("ctrl+a home", "To the start of the line"),
        "line_end": KeyAction("ctrl+e end", "To the end of the line"),
        "text_start": KeyAction("alt+< ctrl+pageup", "To the start of the text"),
        "text_end": KeyAction("alt+> ctrl+pagedown", "To the end of the text"),
        "jump_forward": KeyAction("ctrl+]", "Forward to the character typed next"),
        "jump_backward": KeyAction("ctrl+alt+]", "Back to the character typed next"),
        "delete_left": KeyAction("backspace shift+backspace", "Delete the character before"),
        "delete_right": KeyAction("delete shift+delete ctrl+d", "Delete the character after"),
        "delete_word_left": KeyAction("ctrl+w alt+backspace", "Cut the word before"),
        "delete_word_right": KeyAction("alt+d alt+delete", "Cut the word after"),
        "delete_to_line_start": KeyAction("ctrl+u", "Cut to the start of the line"),
        "delete_to_line_end": KeyAction("ctrl+k", "Cut to the end of the line"),
        "yank": KeyAction("ctrl+y", "Put back what was cut"),
        "yank_pop": KeyAction("alt+y", "Then swap it for an earlier cut"),
        "undo": KeyAction("ctrl+- ctrl+_", "Undo"),
        "redo": KeyAction("alt+-", "Redo"),
    },
    "Transcript": {
        "page_up": KeyAction("pageup", "Scroll up a page"),
        "page_down": KeyAction("pagedown", "Scroll down a page"),
        "line_up": KeyAction("shift+up", "Scroll up a line"),
        "line_down": KeyAction("shift+down", "Scroll down a line"),
        "top": KeyAction("ctrl+home", "To the start"),
        "bottom": KeyAction("ctrl+end", "To the end, and follow new output"),
        "previous_prompt": KeyAction("ctrl+up ctrl+shift+up", "To the previous prompt"),
        "next_prompt": KeyAction("ctrl+down ctrl+shift+down", "To the next prompt"),
        "search": KeyAction("ctrl+s ctrl+shift+f", "Search"),
        "toggle_tools": KeyAction("ctrl+o", "Expand or collapse tool output"),
        "toggle_thinking": KeyAction("ctrl+t", "Expand or collapse thinking"),
        "copy": KeyAction("ctrl+x", "Copy the selection, or the last answer"),
    },
    "Model and session": {
        "model": KeyAction("ctrl+l", "Choose a model"),
        "next_model": KeyAction("ctrl+p", "The next model"),
        "previous_model": KeyAction("ctrl+shift+p alt+p", "The previous model"),
        "next_thinking": KeyAction("shift+tab", "The next thinking level"),
        "next_mode": KeyAction("alt+m", "The next permission mode: auto, ask, edits"),
        "new": KeyAction("", "Start a new session"),
        "resume": KeyAction("", "Resume a session"),
        "tree": KeyAction("", "Open the session tree (or Esc twice)"),
        "fork": KeyAction("", "Fork the session"),
    },
    "Lists and dialogs": {
        "select_up": KeyAction("up ctrl+p", "Up"),
        "select_down": KeyAction("down ctrl+n", "Down"),
        "select_page_up": KeyAction("pageup", "Up a page"),
        "select_page_down": KeyAction("pagedown", "Down a page"),
        "confirm": KeyAction("enter", "Choose"),
        "cancel": KeyAction("escape ctrl+c", "Close"),
    },
    "Searching the transcript": {
        "search_next": KeyAction("enter ctrl+g ctrl+s up", "The next match, further back"),
        "search_previous": KeyAction("shift+enter ctrl+shift+g down", "The match before"),
    },
    "In /model and /thinking": {"save_default": KeyAction("ctrl+s", "Choose, and make it the default")},
    "In /resume": {
        "resume_scope": KeyAction("tab", "This folder's sessions, or all"),
        "resume_named": KeyAction("ctrl+n", "Only sessions with a name"),
        "resume_delete": KeyAction("ctrl+d", "Delete the session"),
    },
    "In /tree": {
        "tree_label": KeyAction("shift+l", "Label the entry"),
        "tree_filter": KeyAction("ctrl+o tab", "The next filter"),
        "tree_no_tools": KeyAction("ctrl+t", "Hide tool calls"),
        "tree_prompts": KeyAction("ctrl+u", "Only prompts"),
        "tree_labelled": KeyAction("ctrl+l", "Only labelled entries"),
        "tree_all": KeyAction("ctrl+a", "All entries"),
        "tree_previous_branch": KeyAction("ctrl+left alt+left", "To the previous branching"),
        "tree_next_branch": KeyAction("ctrl+right alt+right", "To the next branching"),
        "tree_copy": KeyAction("ctrl+x", "Copy the entry"),
    },
}
MAIN = ("Prompt", "Transcript", "Model and session", "Editing")  # what applies while the editor has the keys
LISTS = "Lists and dialogs"

_GROUP_OF = {name: group for group, actions in GROUPS.items() for name in actions}
_MODIFIERS = ("ctrl", "alt", "shift", "super")
_ALIASES = {
    "esc": "escape",
    "return": "enter",
    "del": "delete",
    "pgup": "pageup",
    "pgdn": "pagedown",
    "control": "ctrl",
    "meta": "alt",
    "option": "alt",
    "cmd": "super",
}
_NAMED_KEYS = {
    *("escape", "enter", "tab", "space", "backspace", "delete", "insert"),
    *("home", "end", "pageup", "pagedown", "up", "down", "left", "right"),
    *(f"f{number}" for number in range(1, 25)),
}
_SHORT_NAMES = {
    "escape": "esc",
    "up": "↑",
    "down": "↓",
    "left": "←",
    "right": "→",
    "pageup": "pgup",
    "pagedown": "pgdn",
}


def key_name(character: str) -> str:
    """Return Textual's name for the key that types `character`. A name is returned as it is."""
    if len(character) > 1 or character.isalnum():
        return character
    return symbol_key_name(character)


_SYMBOLS = {key_name(symbol): symbol for symbol in string.punctuation}


def parse_key(spelling: str) -> str:
    """Turn a key as people write it into the name under which it arrives. Raises ValueError, saying what is wrong."""
    parts = [part.strip().lower() for part in re.split(r"\+(?=.)", spelling.strip())]
    *modifiers, name = [_ALIASES.get(part, part) for part in parts]
    for modifier in modifiers:
        if modifier not in _MODIFIERS:
            raise ValueError(f'unknown modifier "{modifier}" in "{spelling}"{suggest(modifier, _MODIFIERS)}')
    if len(name) != 1 and name not in _NAMED_KEYS:
        advice = suggest(name, _NAMED_KEYS) or "; write it like ctrl+k"
        raise ValueError(f'unknown key "{spelling}"{advice}')
    if modifiers == ["shift"] and len(name) == 1:
        return key_name(name.upper())
    if modifiers == ["ctrl"] and name == "space":
        return "ctrl+@"  # terminals send the same byte for both
    return "+".join([*sorted(set(modifiers)), key_name(name)])


def show_key(key: str) -> str:
    """Turn the name under which a key arrives into the short form that hints use."""
    *modifiers, name = key.split("+")
    if len(name) == 1 and name.isupper():
        modifiers = ["shift"]
        name = name.lower()
    if name not in _NAMED_KEYS:
        name = _SYMBOLS.get(name, name)
    return "+".join([*sorted(modifiers, key=_MODIFIERS.index), _SHORT_NAMES.get(name, name)])


class Keymap:
    """The key bindings in force: the defaults, and the `[keys]` table of the settings.

    A chosen binding replaces the action's defaults, and takes its key from any action that applies in the same place.
    """

    def __init__(self, chosen: Mapping[str, object] | None = None) -> None:
        self.errors: list[str] = []
        """The mistakes in `chosen`. An action with a mistake keeps its defaults."""
        own = self._check(chosen) if chosen else {}
        taken = {(_place(name), key) for name, keys in own.items() for key in keys}
        self._keys: dict[str, list[str]] = {}
        self._actions: dict[tuple[str, str], str] = {}  # by group and key
        for name, group in _GROUP_OF.items():
            defaults = [parse_key(key) for key in GROUPS[group][name].keys.split()]
            free_defaults = [key for key in defaults if (_place(name), key) not in taken]
            self._keys[name] = own.get(name, free_defaults)
            for key in self._keys[name]:
                self._actions[group, key] = name

    @staticmethod
    @cache
    def default() -> "Keymap":
        """Return the default bindings, which are built once."""
        return Keymap()

    def action(self, key: str, *groups: str) -> str | None:
        """Return the action that the key starts in the first of `groups` that binds it."""
        for group in groups:
            name = self._actions.get((group, key))
            if name:
                return name
        return None

    def keys(self, action: str) -> list[str]:
        """Return the action's keys, as hints show them."""
        return [show_key(key) for key in self._keys[action]]

    def hint(self, action: str, text: str) -> str:
        """Return a hint such as "esc to stop", or nothing if the action has no key."""
        keys = self._keys[action]
        return f"{show_key(keys[0])} {text}" if keys else ""

    def _check(self, chosen: Mapping[str, object]) -> dict[str, list[str]]:
        """Return the sound bindings of `chosen`, and add the others to `errors`."""
        from lull_runtime.config.checking import check_config, dotted

        checked = check_config(_keys_schema(), chosen, at=("keys",), any_spelling=True)
        causes = []
        for fault in checked.faults:
            if fault.unknown_key:  # the checker's own advice would list every action
                advice = suggest(fault.keys[-1], _GROUP_OF) or "; /hotkeys lists them"
                causes.append(f"{dotted(fault.keys)}: no such action{advice}")
            else:
                causes.append(fault.cause)
        own: dict[str, list[str]] = {}
        for name, keys in checked.table.items():
            clash = _clash(name, keys, own)
            if clash:
                causes.append(f"keys.{name}: {clash}")
            else:
                own[name] = keys
        self.errors = [f"settings.toml: {cause}" for cause in causes]
        return own


@cache
def _keys_schema() -> type[Any]:
    """Return the schema of the `[keys]` table, which has one optional field for each action."""
    fields = [(name, Any, field(default=None, metadata={"parse": _parse_binding})) for name in _GROUP_OF]
    return make_dataclass("Keys", fields, repr=False, eq=False)


def _parse_binding(value: object) -> list[str]:
    spellings = value if isinstance(value, list) else [value]
    keys = []
    for spelling in spellings:
        if not isinstance(spelling, str):
            raise ValueError('write a key in quotes, such as "ctrl+k", or a list of them')
        if spelling:
            keys.append(parse_key(spelling))
    return keys


def _clash(action: str, keys: list[str], bound: Mapping[str, list[str]]) -> str | None:
    """Say so if one of the keys is bound to another action that applies in the same place."""
    for other, other_keys in bound.items():
        shared = set(keys) & set(other_keys)
        if shared and _place(other) == _place(action):
            return f'"{show_key(min(shared))}" is also given to {other}; choose another key'
    return None


def _place(action: str) -> str:
    """Name where the action applies. The groups of `MAIN` all apply at once, so they are one place."""
    group = _GROUP_OF[action]
    return "main" if group in MAIN else group
