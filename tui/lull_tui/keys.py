"""Every action that a key can start, its default keys, and the user's own choices."""

import re
import string
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from textual.keys import KEY_NAME_REPLACEMENTS, _character_to_key

from lull_runtime.errors import suggest


class Action(NamedTuple):
    keys: str
    description: str


# Grouped by where they apply. A key may serve in several groups; the one that has the user's attention gets it.
GROUPS: dict[str, dict[str, Action]] = {
    "Prompt": {
        "submit": Action("enter", "Send, or steer the run under way"),
        "follow_up": Action("alt+enter ctrl+q", "Queue a message for after the run"),
        "dequeue": Action("alt+up alt+q", "Take the queued messages back"),
        "interrupt": Action("escape", "Stop the run; the queue returns to the editor"),
        "pending": Action("alt+w", "Cancel a waiting message or callback"),
        "card": Action("alt+a", "Answer an extension's card"),
        "complete": Action("tab", "Complete a command, argument or path"),
        "history_search": Action("ctrl+r", "Search earlier prompts"),
        "history_previous": Action("", "The previous prompt, wherever the cursor is"),
        "history_next": Action("", "The next prompt, wherever the cursor is"),
        "expand_paste": Action("alt+e", "Expand the collapsed pastes"),
        "paste": Action("ctrl+v alt+v", "Paste an image or text from the clipboard"),
        "external_editor": Action("ctrl+g", "Edit the prompt in $VISUAL or $EDITOR"),
        "clear": Action("ctrl+c", "Clear the editor; twice to quit"),
        "exit": Action("ctrl+d", "Quit, when the editor is empty"),
        "suspend": Action("ctrl+z", "Suspend to the shell"),
    },
    "Editing": {
        "new_line": Action("shift+enter ctrl+j", "Break the line (or type \\ and Enter)"),
        "cursor_up": Action("up", "Up a line; at the top, the previous prompt"),
        "cursor_down": Action("down", "Down a line; at the bottom, the next prompt"),
        "cursor_left": Action("left ctrl+b", "Back a character"),
        "cursor_right": Action("right ctrl+f", "Forward a character"),
        "word_left": Action("alt+b alt+left ctrl+left", "Back a word"),
        "word_right": Action("alt+f alt+right ctrl+right", "Forward a word"),
        "line_start": Action("ctrl+a home", "To the start of the line"),
        "line_end": Action("ctrl+e end", "To the end of the line"),
        "text_start": Action("alt+< ctrl+pageup", "To the start of the text"),
        "text_end": Action("alt+> ctrl+pagedown", "To the end of the text"),
        "jump_forward": Action("ctrl+]", "Forward to the character typed next"),
        "jump_backward": Action("ctrl+alt+]", "Back to the character typed next"),
        "delete_left": Action("backspace shift+backspace", "Delete the character before"),
        "delete_right": Action("delete shift+delete ctrl+d", "Delete the character after"),
        "delete_word_left": Action("ctrl+w alt+backspace", "Cut the word before"),
        "delete_word_right": Action("alt+d alt+delete", "Cut the word after"),
        "delete_to_line_start": Action("ctrl+u", "Cut to the start of the line"),
        "delete_to_line_end": Action("ctrl+k", "Cut to the end of the line"),
        "yank": Action("ctrl+y", "Put back what was cut"),
        "yank_pop": Action("alt+y", "Then swap it for an earlier cut"),
        "undo": Action("ctrl+- ctrl+_", "Undo"),
        "redo": Action("alt+-", "Redo"),
    },
    "Transcript": {
        "page_up": Action("pageup", "Scroll up a page"),
        "page_down": Action("pagedown", "Scroll down a page"),
        "line_up": Action("shift+up", "Scroll up a line"),
        "line_down": Action("shift+down", "Scroll down a line"),
        "top": Action("ctrl+home", "To the start"),
        "bottom": Action("ctrl+end", "To the end, and follow new output"),
        "previous_prompt": Action("ctrl+up ctrl+shift+up", "To the previous prompt"),
        "next_prompt": Action("ctrl+down ctrl+shift+down", "To the next prompt"),
        "search": Action("ctrl+s ctrl+shift+f", "Search"),
        "toggle_tools": Action("ctrl+o", "Expand or collapse tool output"),
        "toggle_thinking": Action("ctrl+t", "Expand or collapse thinking"),
        "copy": Action("ctrl+x", "Copy the selection, or the last answer"),
    },
    "Model and session": {
        "model": Action("ctrl+l", "Choose a model"),
        "next_model": Action("ctrl+p", "The next model"),
        "previous_model": Action("ctrl+shift+p alt+p", "The previous model"),
        "next_thinking": Action("shift+tab", "The next thinking level"),
        "new": Action("", "Start a new session"),
        "resume": Action("", "Resume a session"),
        "tree": Action("", "Open the session tree (or Esc twice)"),
        "fork": Action("", "Fork the session"),
    },
    "Lists and dialogs": {
        "select_up": Action("up ctrl+p", "Up"),
        "select_down": Action("down ctrl+n", "Down"),
        "select_page_up": Action("pageup", "Up a page"),
        "select_page_down": Action("pagedown", "Down a page"),
        "confirm": Action("enter", "Choose"),
        "cancel": Action("escape ctrl+c", "Close"),
    },
    "Searching the transcript": {
        "search_next": Action("enter ctrl+g ctrl+s up", "The next match, further back"),
        "search_previous": Action("shift+enter ctrl+shift+g down", "The match before"),
    },
    "In /model and /thinking": {"save_default": Action("ctrl+s", "Choose, and make it the default")},
    "In /resume": {
        "resume_scope": Action("tab", "This folder's sessions, or all"),
        "resume_named": Action("ctrl+n", "Only sessions with a name"),
        "resume_delete": Action("ctrl+d", "Delete the session"),
    },
    "In /tree": {
        "tree_label": Action("shift+l", "Label the entry"),
        "tree_filter": Action("ctrl+o tab", "The next filter"),
        "tree_no_tools": Action("ctrl+t", "Hide tool calls"),
        "tree_prompts": Action("ctrl+u", "Only prompts"),
        "tree_labelled": Action("ctrl+l", "Only labelled entries"),
        "tree_all": Action("ctrl+a", "All entries"),
        "tree_previous_branch": Action("ctrl+left alt+left", "To the previous branching"),
        "tree_next_branch": Action("ctrl+right alt+right", "To the next branching"),
        "tree_copy": Action("ctrl+x", "Copy the entry"),
    },
}
MAIN = ("Prompt", "Transcript", "Model and session", "Editing")  # what applies while the editor has the keys
LISTS = "Lists and dialogs"
_GROUP_OF = {name: group for group, actions in GROUPS.items() for name in actions}
_MODIFIERS = ("ctrl", "alt", "shift", "super")
_ALIASES = {"esc": "escape", "return": "enter", "del": "delete", "pgup": "pageup", "pgdn": "pagedown"}
_ALIASES |= {"control": "ctrl", "meta": "alt", "option": "alt", "cmd": "super"}
_NAMED = {"escape", "enter", "tab", "space", "backspace", "delete", "insert", "home", "end", "pageup", "pagedown"}
_NAMED |= {"up", "down", "left", "right", *(f"f{number}" for number in range(1, 25))}
_SHOWN = {"escape": "esc", "up": "↑", "down": "↓", "left": "←", "right": "→", "pageup": "pgup", "pagedown": "pgdn"}


def key_name(character: str) -> str:
    """Textual's name for the key that types `character`."""
    if len(character) > 1 or character.isalnum():
        return character
    name = _character_to_key(character)
    return KEY_NAME_REPLACEMENTS.get(name, name)


_SYMBOLS = {key_name(symbol): symbol for symbol in string.punctuation}


def parse_key(spelling: str) -> str:
    """The name under which the key arrives. Raises ValueError, saying what is wrong."""
    parts = [part.strip().lower() for part in re.split(r"\+(?=.)", spelling.strip())]
    *modifiers, name = (_ALIASES.get(part, part) for part in parts)
    for modifier in modifiers:
        if modifier not in _MODIFIERS:
            raise ValueError(f'unknown modifier "{modifier}" in "{spelling}"{suggest(modifier, _MODIFIERS)}')
    if len(name) != 1 and name not in _NAMED:
        raise ValueError(f'unknown key "{spelling}"{suggest(name, _NAMED) or "; write it like ctrl+k"}')
    if modifiers == ["shift"] and len(name) == 1:
        return key_name(name.upper())
    return "ctrl+@" if (modifiers, name) == (["ctrl"], "space") else "+".join([*sorted({*modifiers}), key_name(name)])


def show_key(key: str) -> str:
    *modifiers, name = key.split("+")
    if len(name) == 1 and name.isupper():
        modifiers, name = ["shift"], name.lower()
    shown = name if name in _NAMED else _SYMBOLS.get(name, name)
    return "+".join([*sorted(modifiers, key=_MODIFIERS.index), _SHOWN.get(shown, shown)])


class Keymap:
    """A choice replaces the action's defaults, and takes its key from any action beside it. Mistakes go to `errors`."""

    def __init__(self, chosen: Mapping[str, str | Sequence[str]] | None = None) -> None:
        self.errors: list[str] = []
        own = self._read(chosen or {})
        taken = {(_place(name), key) for name, keys in own.items() for key in keys}
        self._keys: dict[str, list[str]] = {}
        self._actions: dict[tuple[str, str], str] = {}
        for name, group in _GROUP_OF.items():
            defaults = map(parse_key, GROUPS[group][name].keys.split())
            self._keys[name] = own.get(name, [key for key in defaults if (_place(name), key) not in taken])
            self._actions |= {(group, key): name for key in self._keys[name]}

    @staticmethod
    @cache
    def default() -> "Keymap":
        return Keymap()

    def action(self, key: str, *groups: str) -> str | None:
        return next((name for group in groups if (name := self._actions.get((group, key)))), None)

    def keys(self, action: str) -> list[str]:
        return [show_key(key) for key in self._keys[action]]

    def hint(self, action: str, text: str) -> str:
        """Such as "esc to stop", or nothing if the action has no key."""
        return next((f"{key} {text}" for key in self.keys(action)), "")

    def _read(self, chosen: Mapping[str, str | Sequence[str]]) -> dict[str, list[str]]:
        own: dict[str, list[str]] = {}
        for written, spellings in chosen.items():
            name = written.strip().lower().replace("-", "_")
            try:
                if name not in _GROUP_OF:
                    raise ValueError(f"no such action{suggest(name, _GROUP_OF) or '; /hotkeys lists them'}")
                keys = [parse_key(one) for one in ([spellings] if isinstance(spellings, str) else spellings) if one]
                for other, others in own.items():
                    if _place(other) == _place(name) and (shared := set(keys) & set(others)):
                        raise ValueError(f'"{show_key(min(shared))}" is also given to {other}; choose another key')
                own[name] = keys
            except ValueError as error:
                self.errors.append(f"keys.{written} in the settings: {error}")
        return own


def _place(action: str) -> str:
    return "main" if _GROUP_OF[action] in MAIN else _GROUP_OF[action]
